"""From a table's columns to their roles."""
