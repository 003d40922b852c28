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
    if device != "auto" or not find_spec("torch_xla"):
        return device == "xla"
    asked = os.environ.get("PJRT_DEVICE")
    return asked == "TPU" if asked else bool(find_spec("libtpu"))


@cache
def open_device() -> torch.device:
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
    from torch_xla import runtime

    return int(runtime.global_runtime_device_count())


def kind() -> str:
    from torch_xla import runtime

    return str(runtime.device_type())


def seed(value: int) -> None:
    import torch_xla

    torch_xla.manual_seed(value % 2**31)


def marker() -> Callable[[Tensor, bool], None] | None:
    """See `BatchLayout.mark`. A batch that does not divide among the chips is left whole on each."""
    from torch_xla.distributed import spmd

    count = chips()
    if count == 1:
        return None
    mesh = spmd.Mesh(np.arange(count), (count,), ("rows",))

    def mark(tensor: Tensor, split: bool) -> None:
        if len(tensor) % count == 0:
            spmd.mark_sharding(tensor, mesh, ("rows" if split else None, *[None] * (tensor.ndim - 1)))

    return mark
