"""Writing a safetensors file one tensor at a time. The library's writer needs all of them on the host."""

import json
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch
from torch import Tensor

_DTYPES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.int64: "I64",
    torch.int32: "I32",
}
_ALIGNMENT = 8


def write_tensors(tensors: Mapping[str, Tensor], path: Path) -> int:
    """Write tensors that may lie on any device, and return the file's CRC-32."""
    checksum = 0
    with path.open("wb") as file:
        for block in _blocks(tensors):
            file.write(block)
            checksum = zlib.crc32(block, checksum)
            del block  # or it would live on beside the next one
    return checksum


def _blocks(tensors: Mapping[str, Tensor]) -> Iterator[bytes | memoryview]:
    # With the widest types first, every tensor is aligned.
    names = sorted(tensors, key=lambda name: (-tensors[name].element_size(), name))
    entries = {}
    offset = 0
    for name in names:
        tensor = tensors[name]
        end = offset + tensor.numel() * tensor.element_size()
        entries[name] = {"dtype": _DTYPES[tensor.dtype], "shape": tensor.shape, "data_offsets": [offset, end]}
        offset = end
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % _ALIGNMENT)
    yield len(header).to_bytes(8, "little") + header
    for name in names:
        yield tensors[name].detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data
