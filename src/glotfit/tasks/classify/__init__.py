"""Text classification, with a pretrained encoder or an LSTM."""
