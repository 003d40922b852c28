"""The operations that a training step would launch on a GPU, counted on the meta device.

A batch of 32 short texts keeps a GPU waiting for these launches. The count covers the forward and backward
passes, as the optimizer is the same on both paths. The meta device has no autocast, so for bf16 the weights
themselves are cast.
"""

from collections import Counter
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import transformers as hf
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from glotfit.models.heads import stock_network
from glotfit.models.sequences import BatchLayout, Sequences

META = torch.device("meta")
XLM_R_BASE = {"vocab_size": 250_002, "max_position_embeddings": 514, "type_vocab_size": 1}
_WITHOUT_KERNEL = ("empty", "new_empty", "_unsafe_view", "_local_scalar_dense")


class _Launches(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = operator.overloadpacket.__name__
        if not operator.is_view and not name.startswith(_WITHOUT_KERNEL):
            self.counts[name] += 1
        if name == "_local_scalar_dense":
            return False  # transformers asks whether the batch is free of padding
        return operator(*args, **kwargs or {})


class _CudaKernels(TorchFunctionMode):
    """Pick the fused kernels that torch picks on CUDA, and that it would write out on the meta device."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        fused = {F.scaled_dot_product_attention: _attention, F.dropout: _dropout}
        return fused.get(function, function)(*args, **kwargs or {})


def _attention(query: Any, key: Any, value: Any, attn_mask: Any, dropout_p: float, **options: Any) -> Any:
    if attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, -torch.inf)
    bias = attn_mask.expand(*query.shape[:-1], key.shape[-2])
    efficient = torch.ops.aten._scaled_dot_product_efficient_attention
    return efficient(query, key, value, bias, True, dropout_p, scale=options["scale"])[0]


def _dropout(values: Any, p: float, training: bool = True, inplace: bool = False) -> Any:
    return torch.native_dropout(values, p, training)[0]


def launches(path: str, dtype: torch.dtype = torch.bfloat16) -> Counter[str]:
    """By operator, for XLM-R base as a classifier. `path` is "stock", "flash" or "padded"."""
    with META:
        model = hf.XLMRobertaForSequenceClassification(hf.XLMRobertaConfig(**XLM_R_BASE)).to(dtype)
    network = stock_network(model, pad_id=1, fast_path=path != "stock").train()
    rows = [np.full(length, 5) for length in range(20, 180, 5)]
    with _CudaKernels(), _Launches() as counter:
        network(Sequences(rows, BatchLayout(META, variable_length=path == "flash"))).sum().backward()
    return counter.counts


if __name__ == "__main__":
    for name in ("stock", "flash", "padded"):
        print(f"{name}: {launches(name).total()}")
