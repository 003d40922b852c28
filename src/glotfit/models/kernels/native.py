"""Compiling the C kernels beside this file on first use, and calling them."""

import ctypes
import hashlib
import os
import shlex
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from glotfit.errors import RunError, first_line
from glotfit.storage import disk

_FLAGS = ("-march=native", "-fno-strict-aliasing", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC")
_COMPILE_SECONDS = 120

# Why the latest attempt to build a kernel failed, by the kernel's name.
build_failures: dict[str, str] = {}


class _BuildFailed(Exception):
    """Says why, and what to do."""


@cache
def cpu_features() -> frozenset[str]:
    """The processor's instruction sets. Empty where the system does not list them."""
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        return frozenset()
    features = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return frozenset(features.split())


def compiled(name: str, *flags: str) -> ctypes.CDLL | None:
    """The kernel in `name`.c. None where it cannot be built, and then `build_failures` says why."""
    if not cpu_features():
        return None  # unlike machines may share a cache folder, and could not be told apart
    try:
        library = _load(Path(__file__).with_name(f"{name}.c"), [*flags, *_FLAGS])
    except _BuildFailed as failure:
        build_failures[name] = str(failure)
        return None
    build_failures.pop(name, None)
    return library


def call(library: ctypes.CDLL | None, name: str, *arguments: int | float | Tensor | None) -> int:
    """Call a function that takes the number of threads, and then longs, floats and pointers."""
    function = getattr(library, name)
    return int(function(*map(_to_c, (torch.get_num_threads(), *arguments))))


def _to_c(value: int | float | Tensor | None) -> object:
    if value is None:
        return ctypes.c_void_p(None)
    if isinstance(value, int):
        return ctypes.c_long(value)
    if isinstance(value, float):
        return ctypes.c_float(value)
    return ctypes.c_void_p(value.data_ptr())


def _load(source: Path, flags: list[str]) -> ctypes.CDLL:
    try:
        key = hashlib.sha256(source.read_bytes() + " ".join([*flags, *sorted(cpu_features())]).encode())
        library = disk.cache_folder() / "kernels" / f"{source.stem}-{key.hexdigest()[:16]}.so"
        if not library.exists():
            content = _compile(source, flags)
            with disk.new_file(library, binary=True) as file:
                file.write(content)
        return ctypes.CDLL(str(library))
    except (OSError, RunError) as error:
        reason = first_line(error).rstrip(".")
        raise _BuildFailed(f"{reason}. Set GLOTFIT_CACHE to a folder that may hold programs.") from None


def _compile(source: Path, flags: list[str]) -> bytes:
    compiler = os.environ.get("CC") or "cc"
    advice = "Install a C compiler with OpenMP, such as gcc, or name one in CC."
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "kernel.so")
        try:
            command = [*shlex.split(compiler), *flags, str(source), "-o", str(output)]
            done = subprocess.run(
                command, capture_output=True, text=True, errors="replace", timeout=_COMPILE_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise _BuildFailed(f"{compiler} did not finish in {_COMPILE_SECONDS} seconds.") from None
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise _BuildFailed(f"{compiler} cannot be run ({reason}). {advice}") from None
        if done.returncode != 0 or not output.exists():
            lines = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
            complaint = next((line for line in lines if "error" in line), lines[0])
            raise _BuildFailed(f"{compiler} failed ({complaint.strip()[:300]}). {advice}")
        return output.read_bytes()
