"""Getting a start onto this machine within the time, and whether it fits there."""

import subprocess
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager

import psutil

from glotfit.errors import ModelError
from glotfit.progress import phase
from glotfit.tasks.tuning import Candidate

_WEIGHT_FILES = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")
_DOWNLOAD = """
import sys
from glotfit.errors import ModelError, first_line
from glotfit.models.loading.hub import locate
try:
    locate(sys.argv[1], say=lambda message: None)
except ModelError as error:
    print(first_line(error))
    sys.exit(1)
"""


def is_here(name: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    return any(isinstance(try_to_load_from_cache(name, file), str) for file in _WEIGHT_FILES)


def downloads(candidates: Iterable[Candidate]) -> str:
    """Those that are not here, with their sizes. Empty if there are none."""
    missing = [candidate for candidate in candidates if not is_here(candidate.name)]
    return ", ".join(f"{own.name} ({own.download_bytes / 1e9:.1f} GB)" for own in missing)


def fits_in_memory(candidate: Candidate) -> bool:
    # Loading and saving hold the weights twice. Those that learn have gradients, two moments and two copies.
    needed = 4 * (2 * candidate.weights + 5 * candidate.layer_weights)
    return bool(needed <= psutil.virtual_memory().available)


class Download(AbstractContextManager["Download"]):
    """It runs beside the trials, in a process of its own, as only that can be stopped when time is up."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._process = None
        if not is_here(name):
            # -P, so that no file in the working folder is taken for a module.
            command = [sys.executable, "-P", "-c", _DOWNLOAD, name]
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
            )

    def wait(self, seconds: float) -> None:
        if self._process is None:
            return
        try:
            with phase(f"Downloading {self.name}"):
                reason, _ = self._process.communicate(timeout=max(seconds, 0.1))
        except subprocess.TimeoutExpired:
            self._process.kill()
            raise ModelError("its download did not end in time") from None
        if self._process.returncode:
            raise ModelError(reason.strip() or "its download failed")

    def __exit__(self, *_: object) -> None:
        if self._process:
            with self._process:
                self._process.kill()
