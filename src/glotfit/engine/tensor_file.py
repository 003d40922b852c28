from glotfit.engine.checkpoints import (
    _ALIGNMENT,  # noqa: F401  # MOVED
    _DTYPES,  # noqa: F401  # MOVED
    _blocks,  # noqa: F401  # MOVED
    write_tensors,  # noqa: F401  # MOVED
)
