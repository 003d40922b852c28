"""Scores, from what a model gave for each example."""
