"""Opening the XLA device. With several chips, one process drives them all and batches are split by row."""

import os
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

from glotfit.errors import SettingsError


def is_meant(device: str) -> bool:
    """`auto` means a TPU. Judged without torch_xla, whose import is slow and asks the cloud where it runs."""
    if device != "auto":
        return device == "xla"
    if not find_spec("torch_xla"):
        return False
    if requested := os.environ.get("PJRT_DEVICE"):
        return requested == "TPU"
    return find_spec("libtpu") is not None


@cache
def open_device() -> torch.device:
    """The XLA device, which stands for all the chips of this host."""
    try:
        import torch_xla
        from torch_xla import runtime
    except ImportError as error:
        raise SettingsError(
            f"--device xla needs torch_xla, with the torch of the same version ({error}).\n"
            "On a TPU: pip install torch==2.9.0 'torch_xla[tpu]==2.9.0'"
        ) from None
    if chips() > 1:
        runtime.use_spmd()
    return torch.device(torch_xla.device())


def chips() -> int:
    """How many chips the device has."""
    from torch_xla import runtime

    return int(runtime.global_runtime_device_count())


def kind() -> str:
    """Such as "TPU" or "CPU"."""
    from torch_xla import runtime

    return str(runtime.device_type())


def seed(value: int) -> None:
    """Seed the device's own generator."""
    import torch_xla

    torch_xla.manual_seed(value % 2**31)


def sharder() -> Callable[[Tensor, bool], None] | None:
    """See `BatchLayout.shard`. A batch that does not divide among the chips is left whole on each."""
    from torch_xla.distributed import spmd

    count = chips()
    if count == 1:
        return None
    mesh = spmd.Mesh(np.arange(count), (count,), ("rows",))

    def shard(tensor: Tensor, by_row: bool) -> None:
        if len(tensor) % count != 0:
            return
        mesh_axes: list[str | None] = [None] * tensor.ndim  # for each of the tensor's axes
        if by_row:
            mesh_axes[0] = "rows"
        spmd.mark_sharding(tensor, mesh, tuple(mesh_axes))

    return shard
