"""What a translator does around its model: sentences, markers, verifying and counting faults."""
