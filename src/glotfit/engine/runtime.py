"""Where the work runs: the device, the precision and the group, and inference spread over them."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch

from glotfit.config.train import DeviceOptions
from glotfit.data.findings import counted
from glotfit.engine import hardware
from glotfit.engine.batching import by_length
from glotfit.engine.group import Group
from glotfit.engine.process import Signals, Stop
from glotfit.events import Notice, Notify
from glotfit.task import Item, Predictor, Result

CPU_INFERENCE_TOKENS = 2048
ACCELERATOR_TOKENS = 16384


def seed_torch(*keys: int) -> None:
    torch.manual_seed(int(np.random.SeedSequence(keys).generate_state(1, np.uint64)[0]))


class Runtime:
    def __init__(self, options: DeviceOptions, group: Group | None = None) -> None:
        self.group = group or Group()
        self.device = hardware.choose_device(options.device, self.group.local_rank)
        self.precision = hardware.choose_precision(options.precision, self.device)
        self.signals = Signals()
        self._tokens = options.micro_batch_tokens
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)

    def limit_precision(self, predictor: Predictor, notify: Notify) -> None:
        if self.precision == "fp16" and predictor.overflows_in_fp16:
            self.precision = hardware.choose_precision("auto", self.device)
            notify(Notice(f"This model overflows in fp16, so it runs in {self.precision}.", warning=True))

    def describe(self) -> str:
        where = f"{self.device} ({hardware.device_name(self.device)})"
        if self.device.type == "cpu":
            where += f", {counted(torch.get_num_threads(), 'thread')}"
        return f"{where}, {self.precision}" + (
            f", {self.group.size} processes" if self.group.size > 1 else ""
        )

    def token_budget(self, on_cpu: int) -> int:
        return self._tokens or (on_cpu if self.device.type == "cpu" else ACCELERATOR_TOKENS)

    def autocast(self) -> AbstractContextManager[Any]:
        dtype = torch.float16 if self.precision == "fp16" else torch.bfloat16
        return torch.autocast(self.device.type, dtype, enabled=self.precision != "fp32")

    def stop_if_signalled(self) -> None:
        """Raise Stop in every process if any has had a signal."""
        if number := max(self.group.gather(self.signals.received)):
            raise Stop(number)

    def map(
        self, function: Callable[[list[Item]], Iterable[Result]], items: Sequence[Item], tokens: Sequence[int]
    ) -> list[Result]:
        """See `Executor.map`. The batches do not depend on the number of processes."""
        batches = by_length(tokens, self.token_budget(CPU_INFERENCE_TOKENS), padded=True)
        mine: dict[int, Result] = {}
        with torch.no_grad(), self.autocast():
            for turn in range(0, len(batches), self.group.size):
                self.stop_if_signalled()
                if turn + self.group.rank < len(batches):
                    positions = batches[turn + self.group.rank].tolist()
                    mine.update(zip(positions, function([items[p] for p in positions]), strict=True))
        results = {position: result for part in self.group.gather(mine) for position, result in part.items()}
        return [results[position] for position in range(len(items))]
