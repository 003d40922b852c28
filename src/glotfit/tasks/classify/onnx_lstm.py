from glotfit.tasks.classify.export import write_lstm as write  # noqa: F401  # MOVED
