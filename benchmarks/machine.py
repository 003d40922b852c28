"""What the machine can do, and what a child process costs on it. Linux only."""

import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path


def cpu_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), "unknown")


def has_bf16() -> bool:
    return bool({"avx512_bf16", "amx_bf16"} & set(Path("/proc/cpuinfo").read_text().split()))


def ceiling_gflops() -> float:
    """The best rate of a large matrix multiply, in the precision that `auto` picks."""
    import torch

    size = 2048
    matrix = torch.randn(size, size, dtype=torch.bfloat16 if has_bf16() else torch.float32)
    best, until = (
        float("inf"),
        time.perf_counter() + 2,
    )  # a new process can start with both threads on one core
    while time.perf_counter() < until:
        start = time.perf_counter()
        matrix @ matrix
        best = min(best, time.perf_counter() - start)
    return 2 * size**3 / best / 1e9


@dataclass(frozen=True)
class Measured:
    stdout: str
    seconds: float
    processor_seconds: float  # over all its threads
    peak_gb: float
    disturbance: float  # share of the processors that other programs used meanwhile


def _busy_seconds() -> float:
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK")


def measure(command: list[str], env: dict[str, str] | None = None) -> Measured:
    busy, start = _busy_seconds(), time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env={**os.environ, **(env or {})})
    assert child.stdout is not None
    stdout = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise SystemExit(f"{' '.join(command)} failed with status {child.returncode}")
    seconds = time.perf_counter() - start
    own = usage.ru_utime + usage.ru_stime
    others = _busy_seconds() - busy - own
    disturbance = max(0.0, others / seconds / (os.cpu_count() or 1))
    return Measured(stdout, seconds, own, usage.ru_maxrss / 2**20, disturbance)


if __name__ == "__main__":
    print(ceiling_gflops())
