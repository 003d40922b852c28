"""The processes that train together. A lone process is a group of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

Value = TypeVar("Value")

# The others wait while the first process checks and tokenizes a large corpus.
PATIENCE = timedelta(hours=12)


@dataclass(frozen=True)
class Group:
    rank: int = 0
    size: int = 1
    local_rank: int = 0

    @property
    def leads(self) -> bool:
        """The first process writes the files, draws progress and reads the clock."""
        return self.rank == 0

    def sum(self, tensor: Tensor) -> Tensor:
        """Sum in place over the processes."""
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def gather(self, value: Value) -> list[Value]:
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def first(self, value: Value) -> Value:
        """The first process's value."""
        return self.gather(value)[0]


@contextmanager
def join_group() -> Iterator[Group]:
    """Join the processes that a launcher such as torchrun started, if there are any."""
    size = int(os.environ.get("WORLD_SIZE", "1"))
    if size == 1 or "RANK" not in os.environ:
        yield Group()
        return
    group = Group(int(os.environ["RANK"]), size, int(os.environ.get("LOCAL_RANK", "0")))
    if dist.is_initialized():
        yield group
        return
    dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo", timeout=PATIENCE)
    try:
        yield group
    finally:
        dist.destroy_process_group()
