"""The fast path: transformers over packed tokens, with no padding."""
