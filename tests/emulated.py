"""A CUDA GPU or Apple's MPS, emulated on a CPU.

Tensors really lie on the CPU, but those that were sent to the device say that they are there, and follow the
device's rules. That tests glotfit's side. It says nothing of the real kernels.
"""

import os
import weakref
from contextlib import ExitStack, contextmanager
from unittest import mock

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

import glotfit

_READS = {"item", "tolist", "cpu", "__int__", "__float__", "__bool__", "nonzero", "unique", "masked_select"}
_WITH_LENGTHS_ON_HOST = {"_pack_padded_sequence", "_pad_packed_sequence", "lstm"}
_INDEXING = {"__getitem__", "__setitem__"}
_MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "backward", "grad", *_INDEXING}


def attend_to_row(query, key, value, scale, dropout_p, causal, window):
    """Attention by its definition. The inputs and the result are [length, heads, head_size]."""
    ahead = torch.arange(len(key)) - torch.arange(len(query))[:, None]
    hidden = (ahead > 0) & causal
    if window is not None:
        hidden |= ahead.abs() > window
    scores = torch.einsum("qhd,khd->hqk", query.float(), key.float()) * scale
    weights = F.dropout(scores.masked_fill(hidden, -torch.inf).softmax(-1), dropout_p)
    return torch.einsum("hqk,khd->qhd", weights, value.float()).to(query.dtype)


class Device(TorchFunctionMode):
    def __init__(self, kind):
        super().__init__()
        self.device = torch.device(kind, 0)
        self.has_flash = kind == "cuda"
        self.flash_dropouts = []  # of each call of the flash kernel
        self.waits = []  # the calls in which the host waited for the device
        self.shapes = None  # a set here collects each call's name with the shapes of its inputs
        self.fetched = weakref.WeakSet()  # the storages that came from the device and are still held
        self.most_fetched = 0  # bytes in them at one time
        self._storages = weakref.WeakSet()

    def holds(self, value):
        return isinstance(value, torch.Tensor) and value.untyped_storage() in self._storages

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = function.__name__
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        held = [tensor for tensor in tensors if self.holds(tensor)]
        if name == "_parse_to":
            return function(*args, **kwargs)
        if name == "__deepcopy__":
            return self._placed(function(*args)) if self.holds(args[0]) else function(*args)
        if name == "pin_memory":
            return args[0]
        if name in ("to", "cpu"):
            return self._move(function, *args, **kwargs)
        if self._is_meant(kwargs.get("device")):
            if name in ("tensor", "as_tensor") and not held:
                self.waits.append(name)
            return self._placed(function(*args, **kwargs | {"device": "cpu"}))
        if not held:
            return function(*args, **kwargs)

        if name == "__get__":
            where = {"device": self.device, "is_cpu": False, f"is_{self.device.type}": True}
            if (attribute := getattr(function.__self__, "__name__", None)) in where:
                return where[attribute]
        if name in _WITH_LENGTHS_ON_HOST:
            result = function(*args, **kwargs)
            self._placed([part for part in result if part.is_floating_point()])
            return result
        self._follow_rules(name, args, kwargs, tensors, held)
        if name == "_flash_attention_forward":
            function = self._flash
        result = function(*args, **kwargs)
        return result if name == "copy_" else self._placed(result)

    def _follow_rules(self, name, args, kwargs, tensors, held):
        if name == "numpy":
            raise TypeError(f"can't convert {self.device} device type tensor to numpy")
        if name not in _MAY_MIX and any(tensor.ndim and not self.holds(tensor) for tensor in tensors):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device")
        if name in _READS or (name in _INDEXING and any(map(self._stalls_as_index, tree_leaves(args[1])))):
            self.waits.append(name)
        if self.shapes is not None and name not in ("__get__", "__len__"):
            self.shapes.add((name, *(tuple(tensor.shape) for tensor in held)))
        if self.device.type == "mps" and name == "scaled_dot_product_attention":
            dropout_p = args[4] if len(args) > 4 else kwargs.get("dropout_p")
            if dropout_p and not (torch.is_grad_enabled() and any(x.requires_grad for x in args[:3])):
                raise NotImplementedError("scaled_dot_product_attention for MPS does not support dropout.")

    def _stalls_as_index(self, index):
        """An array must be copied first, and the result of a mask has a size that only the device knows."""
        if isinstance(index, torch.Tensor):
            return index.dtype == torch.bool or not self.holds(index)
        return hasattr(index, "__len__")

    def _is_meant(self, device):
        return isinstance(device, str | torch.device) and torch.device(device).type == self.device.type

    def _placed(self, result):
        tree_map_only(torch.Tensor, lambda tensor: self._storages.add(tensor.untyped_storage()), result)
        return result

    def _move(self, function, tensor, *args, **kwargs):
        targets = [x for x in (*args, *kwargs.values()) if isinstance(x, str | torch.device | torch.Tensor)]
        arrives = self.holds(tensor) and function.__name__ == "to"
        if targets:
            arrives = self._is_meant(targets[0]) or self.holds(targets[0])
        args = ["cpu" if self._is_meant(arg) else arg for arg in args]
        kwargs = {key: "cpu" if self._is_meant(arg) else arg for key, arg in kwargs.items()}
        result = function(tensor, *args, **kwargs)
        if arrives != self.holds(tensor):
            result = result.clone()
            if not arrives:
                self.fetched.add(result.untyped_storage())
                self.most_fetched = max(self.most_fetched, sum(held.nbytes() for held in self.fetched))
            if not kwargs.get("non_blocking"):
                self.waits.append(function.__name__)
        if arrives and self.device.type == "mps" and result.dtype == torch.float64:
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
        return self._placed(result) if arrives else result

    def _flash(
        self, query, key, value, query_bounds, key_bounds, _q, _k, dropout_p, causal, _debug, **options
    ):
        if not self.has_flash:
            raise RuntimeError("USE_FLASH_ATTENTION was not enabled for build.")
        assert query.dtype == key.dtype == value.dtype != torch.float32
        assert query_bounds.dtype == key_bounds.dtype == torch.int32
        self.flash_dropouts.append(dropout_p)
        bounds = (query_bounds, key_bounds, key_bounds)
        rows = [x.split(b.diff().tolist()) for x, b in zip((query, key, value), bounds, strict=True)]
        settings = (options["scale"], dropout_p, causal, options["window_size_left"])
        with torch._C._DisableAutocast():
            return (torch.cat([attend_to_row(*row, *settings) for row in zip(*rows, strict=True)]),)


@contextmanager
def emulated(kind):
    """Within the block, `device=kind` is there. Yields the `Device`."""
    device = Device(kind)
    patches = {"torch.backends.mps.is_available": lambda: True, "torch.mps.empty_cache": lambda: None}
    if kind == "cuda":
        # Only glotfit sees the GPU. torch and transformers would try to start it.
        patches = {
            "glotfit.engine.hardware.usable_gpus": lambda: 1,
            "torch.cuda.set_device": lambda _: None,
            "torch.cuda.get_device_capability": lambda _: (9, 0),
            "torch.cuda.get_device_name": lambda _: "emulated",
            "torch.backends.cuda.can_use_flash_attention": lambda _: device.has_flash,
            "torch.autocast": _cuda_autocast,
            "torch.is_autocast_enabled": lambda kind="cuda": (
                kind == "cuda" and torch._C.is_autocast_enabled("cpu")
            ),
            "torch.get_autocast_dtype": lambda _: torch._C.get_autocast_dtype("cpu"),
        }
    with ExitStack() as stack:
        for target, replacement in patches.items():
            stack.enter_context(mock.patch(target, replacement))
        yield stack.enter_context(device)


def train_with_a_fault_in_one_process(job):
    """For a worker on a CPU, which is made to check its fast path. Only the second one's is broken."""
    with ExitStack() as stack:
        stack.enter_context(mock.patch("glotfit.engine.self_check.TESTED_DEVICES", ()))
        if os.environ["RANK"] == "1":
            stack.enter_context(
                mock.patch("glotfit.models.packed.layers.FeedForward.forward", lambda _, x: x)
            )
        return glotfit.train(**job)


@contextmanager
def _cuda_autocast(device_type, dtype=torch.bfloat16, enabled=True):
    """The CPU's autocast stands in for CUDA's."""
    before = torch._C.is_autocast_enabled("cpu")
    if device_type == "cuda":
        torch.set_autocast_enabled("cpu", enabled)
    try:
        yield
    finally:
        torch.set_autocast_enabled("cpu", before)
        torch.clear_autocast_cache()
