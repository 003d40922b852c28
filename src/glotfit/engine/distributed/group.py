"""The processes that train together. A lone process is a group of one, which needs no torch."""

import atexit
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from glotfit.errors import GlotfitError, PeerLost

if TYPE_CHECKING:
    from torch import Tensor

Value = TypeVar("Value")

# The others wait while the first process checks and tokenizes a large corpus.
TIMEOUT = timedelta(hours=12)
# The variable by which `--processes` tells its workers where to meet.
RENDEZVOUS = "GLOTFIT_RENDEZVOUS"
_PEER_GONE = re.compile("(closed|reset) by peer|Broken pipe|remote process exited", re.IGNORECASE)


@dataclass(frozen=True)
class Group:
    """This process's place in the group. Every process must call the methods in the same order."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0

    @property
    def is_main_process(self) -> bool:
        """The first process writes the files, draws progress and reads the clock."""
        return self.rank == 0

    def sum(self, tensor: "Tensor") -> "Tensor":
        """Sum in place over the processes."""
        if self.size > 1:
            import torch.distributed as dist

            dist.all_reduce(tensor)
        return tensor

    def any(self, flag: bool) -> bool:
        """Whether the flag is set in any process."""
        if self.size == 1:
            return flag
        import torch

        return bool(self.sum(torch.tensor(int(flag))))

    def gather(self, value: Value) -> list[Value]:
        """Every process's value, by rank."""
        if self.size == 1:
            return [value]
        import torch.distributed as dist

        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def broadcast(self, value: Value) -> Value:
        """The first process's value."""
        return self.gather(value)[0]

    @contextmanager
    def sharing_errors(self) -> Iterator[None]:
        """Every process waits at the end of the block, and raises the error that any of them met in it."""
        own = None
        try:
            yield
        except GlotfitError as error:
            own = error
        if first := next(filter(None, self.gather(own)), None):
            raise first


def launched() -> bool:
    """Whether this process is one of a job's workers."""
    if "RANK" not in os.environ or "WORLD_SIZE" not in os.environ:
        return False
    import torch.distributed as dist

    return RENDEZVOUS in os.environ or "MASTER_ADDR" in os.environ or dist.is_initialized()


@contextmanager
def join_group() -> Iterator[Group]:
    """Join the processes that `--processes` or a launcher such as torchrun started, if there are any."""
    if not launched():
        yield Group()
        return
    group = Group(
        rank=int(os.environ["RANK"]),
        size=int(os.environ["WORLD_SIZE"]),
        local_rank=int(os.environ.get("LOCAL_RANK", "0")),
    )
    import torch
    import torch.distributed as dist

    if not dist.is_initialized():
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        dist.init_process_group(backend, os.environ.get(RENDEZVOUS), TIMEOUT, group.size, group.rank)
        # It stays up for a second command, as a launcher's rendezvous cannot be used twice.
        atexit.register(_leave_group)
    try:
        yield group
    except RuntimeError as error:
        if not _PEER_GONE.search(str(error)):
            raise
        raise PeerLost(
            "Another process of this job has ended. Nothing saved is harmed: repeat the command to go on."
        ) from None


def _leave_group() -> None:
    import torch.distributed as dist

    if dist.is_initialized():
        dist.destroy_process_group()
