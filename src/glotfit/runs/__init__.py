"""The run folder: its records, its remote mirror, atomic writes, and reading its results back."""
