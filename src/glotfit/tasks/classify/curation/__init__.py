"""Improving the data: `audit` finds labels that are probably wrong, and `suggest` rows worth labelling."""
