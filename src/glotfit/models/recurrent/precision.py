"""The precision of torch's recurrent layers on a GPU."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch


def without_unscaled_fp16() -> AbstractContextManager[Any]:
    """Encloses an LSTM or a GRU, which under bf16 then runs in fp32 on CUDA.

    Autocast gives cuDNN's kernel fp16 whatever type was asked for. A bf16 run has no loss scaling, so
    small gradients would vanish.
    """
    if torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda") == torch.bfloat16:
        return torch.autocast("cuda", enabled=False)
    return nullcontext()
