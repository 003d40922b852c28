"""Networks: loading pretrained ones, the packed forward pass, heads and recurrent nets."""
