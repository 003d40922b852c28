from glotfit.commands.evaluate import evaluate_by, with_by_column  # noqa: F401  # MOVED
