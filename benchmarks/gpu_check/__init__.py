"""`make gpu-check`: what anyone with a GPU runs once, to learn whether glotfit is right and quick on it."""
