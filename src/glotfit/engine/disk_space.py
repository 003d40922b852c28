from glotfit.engine.checkpoints import (
    _size,  # noqa: F401  # MOVED
    disk_space_warning,  # noqa: F401  # MOVED
)
