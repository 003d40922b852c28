"""Cross-lingual sentence embeddings."""
