"""Writing rows of results."""
