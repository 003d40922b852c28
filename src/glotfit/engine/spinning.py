"""How threads wait for each other. `import glotfit` sets this, so nothing here may import torch."""

import os

# How long an OpenMP thread spins for the next piece of work before it sleeps: in rounds for GNU's library,
# and in milliseconds for Intel's and LLVM's. Their defaults are 300,000 and 200.
_SHORT_SPIN = {"GOMP_SPINCOUNT": "3000", "KMP_BLOCKTIME": "1"}


def spin_briefly() -> None:
    """On a busy machine, a spinning thread keeps the core from the one that it waits for.

    OpenMP reads these variables once, when torch is imported. The user's own choice stays.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        for name, value in _SHORT_SPIN.items():
            os.environ.setdefault(name, value)
