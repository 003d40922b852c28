"""Where the work runs: the device, the precision and the group, and inference spread over them."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from glotfit.config.train import DeviceOptions
from glotfit.data.findings import counted
from glotfit.engine import hardware, xla_device
from glotfit.engine.batching import by_length
from glotfit.engine.buckets import Buckets, bucket_widths
from glotfit.engine.distributed.group import Group
from glotfit.engine.process import Signals, Stop
from glotfit.errors import SettingsError
from glotfit.events import Notice, Notify
from glotfit.models.sequences import BatchLayout
from glotfit.tasks.base import Item, Predictor, Result

CPU_INFERENCE_TOKENS = 2048
ACCELERATOR_TOKENS = 16384
STATIC_INFERENCE_ROWS = 64


def seed_torch(*keys: int) -> int:
    seed = int(np.random.SeedSequence(keys).generate_state(1, np.uint64)[0])
    torch.manual_seed(seed)
    return seed


class Runtime:
    def __init__(self, options: DeviceOptions, group: Group | None = None) -> None:
        self.group = group or Group()
        self.device = hardware.choose_device(options.device, self.group.local_rank)
        self.precision = hardware.choose_precision(options.precision, self.device)
        self.compiles = self.device.type == "xla"  # a program for each shape
        self.layout = BatchLayout(self.device)  # of inference
        self.signals = Signals()
        self._tokens, self._static_layout = options.micro_batch_tokens, self.layout
        if self.group.size > 1 and self.device.type in ("xla", "mps"):
            raise SettingsError(
                f"One process drives all of an {self.device.type} device. Start one, or use --device cpu."
            )
        if self.group.size > 1 and options.device.startswith("cuda:"):
            raise SettingsError(
                f"Several processes cannot share {options.device}. Choose GPUs with CUDA_VISIBLE_DEVICES."
            )
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)

    @property
    def processes(self) -> int:
        return self.group.size

    def adapt(self, predictor: Predictor, notify: Notify) -> None:
        """Settle the precision and the shapes that this model can have on this device."""
        if self.precision == "fp16" and predictor.overflows_in_fp16:
            self.precision = hardware.choose_precision("auto", self.device)
            notify(Notice(f"This model overflows in fp16, so it runs in {self.precision}.", warning=True))
        if self.compiles:
            if predictor.fast_path:
                raise SettingsError(
                    "XLA needs the plain forward pass, and this model was opened on the fast path. Give the\n"
                    "device to glotfit.load, or start a new run from this one with --model RUN --device xla."
                )
            widths = bucket_widths(predictor.longest) if predictor.longest else ()
            self._static_layout = BatchLayout(self.device, widths, xla_device.marker())
            self.layout = self._static_layout if predictor.static else BatchLayout(torch.device("cpu"))
            if not predictor.static:
                notify(Notice("This task scores and predicts on the CPU: XLA would compile for every shape."))

    def training_layout(self, buckets: Buckets | None) -> BatchLayout:
        return replace(self._static_layout, widths=buckets.widths) if buckets else self._static_layout

    def buckets(self, budget: int, most_rows: int) -> Buckets | None:
        """The shapes of micro-batches, where they must be static."""
        widths = self.layout.widths
        return Buckets(widths, budget, most_rows, xla_device.chips()) if widths else None

    def seed(self, *keys: int) -> None:
        seed = seed_torch(*keys)
        if self.compiles:
            xla_device.seed(seed)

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
        if self.precision == "fp32":
            return nullcontext()
        return torch.autocast(self.device.type, torch.float16 if self.precision == "fp16" else torch.bfloat16)

    def stop_if_signalled(self) -> None:
        """Raise Stop in every process if any has had a signal."""
        if number := max(self.group.gather(self.signals.received)):
            raise Stop(number)

    def map(
        self, function: Callable[[list[Item]], Iterable[Result]], items: Sequence[Item], tokens: Sequence[int]
    ) -> list[Result]:
        """See `Executor.map`. The batches do not depend on the number of processes."""
        budget = self.token_budget(CPU_INFERENCE_TOKENS)
        if buckets := self.buckets(budget, STATIC_INFERENCE_ROWS):
            batches = [piece.positions for piece in buckets.cut(np.asarray(tokens))]
        else:
            batches = by_length(tokens, budget, padded=True)
        mine: dict[int, Result] = {}
        with torch.no_grad(), self.autocast():
            for turn in range(0, len(batches), self.group.size):
                self.stop_if_signalled()
                if turn + self.group.rank < len(batches):
                    positions = batches[turn + self.group.rank].tolist()
                    mine.update(
                        zip(positions, _in_halves(function, [items[p] for p in positions]), strict=True)
                    )
        results = {position: result for part in self.group.gather(mine) for position, result in part.items()}
        return [results[position] for position in range(len(items))]


def _in_halves(function: Callable[[list[Item]], Iterable[Result]], batch: list[Item]) -> list[Result]:
    """The whole batch at once, unless the device runs out of memory."""
    try:
        return list(function(batch))
    except torch.OutOfMemoryError:
        if len(batch) == 1:
            raise
    middle = len(batch) // 2
    return _in_halves(function, batch[:middle]) + _in_halves(function, batch[middle:])
