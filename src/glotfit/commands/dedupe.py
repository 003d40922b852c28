from glotfit.commands.search import dedupe  # noqa: F401  # MOVED
