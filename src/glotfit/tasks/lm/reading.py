from glotfit.tasks.lm.data import held_runs  # noqa: F401  # MOVED
