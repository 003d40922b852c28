"""How many threads this process can really run. It needs no torch.

The count never follows the machine's load: it decides how sums are split, and so a run's last bits.
"""

import ctypes
import math
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
_OMP_PAUSE_SOFT = 1


def usable_cores() -> int:
    """Cores within the affinity mask and the cgroup's quota, which torch does not see."""
    cores = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    return min([cores, *_quotas()])


def default_threads() -> int:
    """For an engine other than torch, by torch's rule: `OMP_NUM_THREADS`, or else the physical cores."""
    import psutil

    asked = os.environ.get("OMP_NUM_THREADS", "")
    threads = int(asked) if asked.isdecimal() else 0
    return min(threads or psutil.cpu_count(logical=False) or usable_cores(), usable_cores())


@contextmanager
def torch_threads(wanted: int | None, cores: int) -> Iterator[None]:
    """Give torch the `wanted` threads within the block. By default it keeps its own, up to the `cores`."""
    import torch

    before = torch.get_num_threads()
    threads = wanted or min(before, cores)
    if threads == before:
        yield
        return
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def using_threads(wanted: int | None) -> Iterator[None]:
    """The setting `threads`, for all the work of a command that runs torch."""
    with torch_threads(wanted, usable_cores()), limited_libraries(wanted):
        yield


@contextmanager
def limited_libraries(threads: int | None) -> Iterator[None]:
    """Hold numpy's and the tokenizers' own pools to the `--threads` that the user gave, if any."""
    with ExitStack() as undo:
        if threads:
            from threadpoolctl import threadpool_limits

            undo.enter_context(threadpool_limits(threads, user_api="blas"))
            # These are for the pools that have not started yet.
            for name in {"RAYON_NUM_THREADS", "OPENBLAS_NUM_THREADS"} - os.environ.keys():
                os.environ[name] = str(threads)
                undo.callback(os.environ.pop, name, None)
        yield


def release_workers() -> None:
    """End the OpenMP threads that this thread has started. Its next operator starts them again.

    GNU OpenMP keeps a team for each thread that has run torch. Once they outnumber the cores, all of them
    sleep between operators instead of spinning, and a short text takes up to twice as long.
    """
    if sys.platform == "linux" and (pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)):
        pause(_OMP_PAUSE_SOFT)


def _quotas() -> Iterator[int]:
    """In cores. A container's is at the root, and that of a systemd unit or a batch job further down."""
    for group in _own_groups():
        # The quota and its period are in one file under cgroup v2, and in two under v1.
        version_1 = [_CGROUPS / "cpu" / group / f"cpu.cfs_{part}_us" for part in ("quota", "period")]
        for files in ([_CGROUPS / group / "cpu.max"], version_1):
            with suppress(OSError, ValueError):  # the file is absent, or the quota is "max"
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0:
                    yield math.ceil(quota / period)


def _own_groups() -> set[PurePosixPath]:
    """This process's cgroup for processor time and all above it, relative to the root."""
    groups = {PurePosixPath()}
    with suppress(OSError, ValueError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = PurePosixPath(path.lstrip("/"))
                groups |= {group, *group.parents}
    return groups
