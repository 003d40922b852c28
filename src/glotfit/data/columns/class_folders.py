from glotfit.data.columns.combine import (
    _SHOWN_GUESSES,  # noqa: F401  # MOVED
    _UNREADABLE,  # noqa: F401  # MOVED
    _whole,  # noqa: F401  # MOVED
    class_folders,  # noqa: F401  # MOVED
)
