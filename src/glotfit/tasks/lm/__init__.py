"""Recurrent language models over characters or words."""
