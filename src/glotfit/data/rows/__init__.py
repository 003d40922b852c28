"""Rows, labels, splits and the hold-out."""
