"""The processes that train together. A lone process is a group of one."""

import atexit
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from glotfit.errors import PeerLost

Value = TypeVar("Value")

# The others wait while the first process checks and tokenizes a large corpus.
PATIENCE = timedelta(hours=12)
# The variable by which `--processes` tells its workers where to meet.
RENDEZVOUS = "GLOTFIT_RENDEZVOUS"
_PEER_GONE = re.compile("(closed|reset) by peer|Broken pipe|remote process exited", re.IGNORECASE)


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

    def any(self, flag: bool) -> bool:
        return flag if self.size == 1 else bool(self.sum(torch.tensor(int(flag))))

    def gather(self, value: Value) -> list[Value]:
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def first(self, value: Value) -> Value:
        """The first process's value."""
        return self.gather(value)[0]


def launched() -> bool:
    """Whether this process is one of a job's workers."""
    names = os.environ.keys()
    return names >= {"RANK", "WORLD_SIZE"} and bool(
        names & {RENDEZVOUS, "MASTER_ADDR"} or dist.is_initialized()
    )


@contextmanager
def join_group() -> Iterator[Group]:
    """Join the processes that `--processes` or a launcher such as torchrun started, if there are any."""
    if not launched():
        yield Group()
        return
    group = Group(*(int(os.environ.get(name, "0")) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")))
    if not dist.is_initialized():
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        dist.init_process_group(backend, os.environ.get(RENDEZVOUS), PATIENCE, group.size, group.rank)
        # It stays up for a second command, as a launcher's rendezvous cannot be used twice.
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
    try:
        yield group
    except RuntimeError as error:
        if not _PEER_GONE.search(str(error)):
            raise
        raise PeerLost(
            "Another process of this job has ended. Nothing saved is harmed: repeat the command to go on."
        ) from None
