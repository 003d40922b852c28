from glotfit.tasks.embed.sentence import Dense, Normalize, Recipe, write_recipe  # noqa: F401  # MOVED
