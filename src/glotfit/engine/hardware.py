"""Which device and precision to use."""

import platform
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

from glotfit.engine import xla_device
from glotfit.errors import SettingsError


def choose_device(name: str, local_rank: int = 0) -> torch.device:
    """The device for the setting `device`. With "cuda", each local process takes a GPU of its own."""
    if xla_device.is_meant(name):
        return xla_device.open_device()
    if name == "auto":
        name = _best_device_type()
    if name == "cuda":
        name = f"cuda:{local_rank}"
    device = torch.device(name)
    if device.type == "cuda" and device.index >= usable_gpus():
        raise SettingsError(_why_no_gpu(device))
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise SettingsError("--device mps needs a Mac with Apple silicon. Use --device cpu.")
    return device


def usable_gpus() -> int:
    """torch's own count comes from the driver, and includes GPUs whose driver is too old for its CUDA."""
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _why_no_gpu(device: torch.device) -> str:
    if torch.cuda.device_count() > usable_gpus():
        return (
            f"{device} was asked for, but torch {torch.__version__} cannot start CUDA on this GPU.\n"
            "Its driver may be too old. Update it, install a torch for an older CUDA, or use --device cpu."
        )
    return (
        f"{device} was asked for, but torch {torch.__version__} sees {usable_gpus()} GPUs.\n"
        "Start one process for each GPU, install a CUDA build of torch, or use --device cpu."
    )


def choose_precision(name: str, device: torch.device) -> str:
    """The precision for the setting `precision` on this device."""
    if name == "auto":
        return "bf16" if has_bf16(device) else "fp32"
    if name == "fp16" and device.type != "cuda":
        raise SettingsError("--precision fp16 needs a CUDA device. Use bf16 or fp32 here.")
    if name == "int8" and device.type != "cpu":
        raise SettingsError(
            f"--precision int8 runs on a CPU, not on {device.type}. Use --precision auto, or --device cpu."
        )
    return name


def has_int8() -> bool:
    """Whether the CPU sums 8-bit products in 32 bits: VNNI or AMX. Without, x86 sums pairs in 16 bits."""
    return bool({"avx512_vnni", "avx_vnni", "amx_int8"} & set(_cpu_info().split()))


def is_amd_with_avx512() -> bool:
    """MKL, which torch calls for fp32, leaves AVX-512 unused there. oneDNN is about twice as fast."""
    return {"AuthenticAMD", "avx512f"} <= set(_cpu_info().split())


def has_bf16(device: torch.device) -> bool:
    """True only for bf16 in hardware: emulated, it is about four times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8  # Ampere
    if device.type == "xla":
        return xla_device.kind() == "TPU"
    if device.type == "cpu":
        return "avx512_bf16" in _cpu_info() or "amx_bf16" in _cpu_info()
    return False


def has_flash_attention(device: torch.device) -> bool:
    """Windows builds, GPUs before Ampere and most ROCm cards have no flash kernel."""
    if device.type != "cuda":
        return False
    states = torch.empty(1, 2, 8, 64, dtype=torch.float16, device=device)
    inputs = torch.backends.cuda.SDPAParams(states, states, states, None, 0.0, False, False)
    return torch.backends.cuda.can_use_flash_attention(inputs)


def device_name(device: torch.device) -> str:
    """The maker's name for the device."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "xla":
        return f"{xla_device.chips()} x {xla_device.kind()}"
    for line in _cpu_info().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _best_device_type() -> str:
    if usable_gpus():
        return "cuda"
    if torch.backends.mps.is_available():
        return "mps"
    return "cpu"


@cache
def _cpu_info() -> str:
    with suppress(OSError):
        return Path("/proc/cpuinfo").read_text()
    return ""
