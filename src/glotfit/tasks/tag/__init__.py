"""Tagging: entities, slots and parts of speech, as spans in the characters of a text."""
