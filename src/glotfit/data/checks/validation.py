from glotfit.data.checks.rows import (
    _MIN_ROWS_PER_LABEL,  # noqa: F401  # MOVED
    _SMALL,  # noqa: F401  # MOVED
    _TINY,  # noqa: F401  # MOVED
    labels_not_held_out,  # noqa: F401  # MOVED
    short_hold_out,  # noqa: F401  # MOVED
    tiny_validation_set,  # noqa: F401  # MOVED
    uneven_folds,  # noqa: F401  # MOVED
)
