"""Which device and precision to use, and how many cores this process really has."""

import math
import os
import platform
from contextlib import suppress
from pathlib import Path

import torch

from glotfit.engine import xla_device
from glotfit.errors import SettingsError


def _cpu_info() -> str:
    with suppress(OSError):
        return Path("/proc/cpuinfo").read_text()
    return ""


def choose_device(name: str, local_rank: int = 0) -> torch.device:
    if xla_device.is_meant(name):
        return xla_device.open_device()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    device = torch.device(f"cuda:{local_rank}" if name == "cuda" else name)
    if device.type == "cuda" and device.index >= torch.cuda.device_count():
        raise SettingsError(
            f"{device} was asked for, but torch {torch.__version__} sees {torch.cuda.device_count()} GPUs.\n"
            "Start one process for each GPU, install a CUDA build of torch, or use --device cpu."
        )
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise SettingsError("--device mps needs a Mac with Apple silicon. Use --device cpu.")
    return device


def has_bf16(device: torch.device) -> bool:
    """True only for bf16 in hardware: emulated, it is about four times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    if device.type == "xla":
        return xla_device.kind() == "TPU"
    return device.type == "cpu" and bool({"avx512_bf16", "amx_bf16"} & set(_cpu_info().split()))


def choose_precision(name: str, device: torch.device) -> str:
    if name == "auto":
        return "bf16" if has_bf16(device) else "fp32"
    if name == "fp16" and device.type != "cuda":
        raise SettingsError("--precision fp16 needs a CUDA device. Use bf16 or fp32 here.")
    return name


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "xla":
        return f"{xla_device.chips()} x {xla_device.kind()}"
    names = (
        line.split(":", 1)[1].strip() for line in _cpu_info().splitlines() if line.startswith("model name")
    )
    return next(names, platform.processor() or platform.machine())


def usable_cores() -> int:
    """Cores within the affinity mask and a container's quota, which torch does not see."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # absent, or "max"
            quota, period = map(int, " ".join(Path("/sys/fs/cgroup", f).read_text() for f in files).split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores
