from glotfit.vectors.neighbors import SAMPLE_QUERIES  # noqa: F401  # MOVED
