from glotfit.engine.batching import (
    SHORTEST,  # noqa: F401  # MOVED
    SURVEYED_STEPS,  # noqa: F401  # MOVED
    Buckets,  # noqa: F401  # MOVED
    bucket_lengths,  # noqa: F401  # MOVED
)
