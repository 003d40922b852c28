from glotfit.data.columns.label_columns import (
    _PAIRINGS,  # noqa: F401  # MOVED
    _TITLES,  # noqa: F401  # MOVED
    _by_names,  # noqa: F401  # MOVED
    _holds_text,  # noqa: F401  # MOVED
    _is_category,  # noqa: F401  # MOVED
    infer_text_pair,  # noqa: F401  # MOVED
    warn_of_lone_text,  # noqa: F401  # MOVED
)
