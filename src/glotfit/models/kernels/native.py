"""Compiling the C kernels beside this file on first use, and calling them."""

import ctypes
import hashlib
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from glotfit.runs import disk

_FLAGS = ("-march=native", "-fno-strict-aliasing", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC")


@cache
def cpu_features() -> frozenset[str]:
    """Empty where the system does not list them."""
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        return frozenset()
    return frozenset(next((line for line in lines if line.startswith(("flags", "Features"))), "").split())


def compiled(name: str, *flags: str) -> ctypes.CDLL | None:
    """The kernel in `name`.c, or None where it cannot be built."""
    if not cpu_features():
        return None
    source, flags = Path(__file__).with_name(f"{name}.c"), (*flags, *_FLAGS)
    try:
        # Unlike machines may share a cache folder.
        key = hashlib.sha256(source.read_bytes() + " ".join([*flags, *sorted(cpu_features())]).encode())
        built = disk.cache_folder() / "kernels" / f"{name}-{key.hexdigest()[:16]}.so"
        if not built.exists():
            built.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=built.parent) as scratch:
                partial = Path(scratch, built.name)
                command = [os.environ.get("CC", "cc"), *flags, str(source), "-o", str(partial)]
                subprocess.run(command, check=True, capture_output=True, timeout=120)
                disk.sync(partial)
                partial.replace(built)
        return ctypes.CDLL(str(built))
    except (OSError, subprocess.SubprocessError):
        return None


def call(library: ctypes.CDLL | None, name: str, *arguments: int | float | Tensor | None) -> int:
    """The function takes the number of threads, and then longs, floats and pointers. It gives an int."""

    def converted(value: int | float | Tensor | None) -> object:
        if isinstance(value, int | float):
            return ctypes.c_long(value) if isinstance(value, int) else ctypes.c_float(value)
        return ctypes.c_void_p(None if value is None else value.data_ptr())

    return int(getattr(library, name)(*map(converted, (torch.get_num_threads(), *arguments))))
