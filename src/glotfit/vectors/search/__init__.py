"""The search of a corpus: its stored rows, the index of its passages, and the ranking of its hits."""
