from glotfit.commands.search import mine  # noqa: F401  # MOVED
