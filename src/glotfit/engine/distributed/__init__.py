"""Process groups, starting local workers, and the back ends that share a model among them."""
