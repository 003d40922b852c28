"""Writing a model for other tools: one file for each format, and what they share."""
