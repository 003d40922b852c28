"""Translation and summarization with a pretrained encoder-decoder."""
