"""Finding and loading pretrained models."""
