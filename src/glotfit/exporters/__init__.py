"""Writing a model for other tools: one file for each format, and the check of what was written."""
