from glotfit.tasks.embed.metrics import pair_scores as retrieval  # noqa: F401  # MOVED
