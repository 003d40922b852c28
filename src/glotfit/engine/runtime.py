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
from glotfit.engine.batching import Buckets, bucket_lengths, by_length
from glotfit.engine.distributed.group import Group
from glotfit.engine.memory import in_halves
from glotfit.engine.process import Signals, Stop
from glotfit.errors import SettingsError
from glotfit.events import Notice, Notify
from glotfit.models.backends import Item, Result
from glotfit.models.kernels.needs import build_attention_kernel
from glotfit.models.sequences import ON_CPU, BatchLayout
from glotfit.predictor import Predictor
from glotfit.progress import phase

CPU_INFERENCE_TOKENS = 2048
ACCELERATOR_TOKENS = 16384
STATIC_INFERENCE_ROWS = 64

_AUTOCAST_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def seed_torch(*keys: int) -> int:
    """Seed torch with a number that follows from all the keys, and return that number."""
    seed = int(np.random.SeedSequence(keys).generate_state(1, np.uint64)[0])
    torch.manual_seed(seed)
    return seed


class Runtime:
    """The device, precision and group of one command or loaded model. It is the tasks' `Executor`."""

    def __init__(self, options: DeviceOptions, group: Group | None = None) -> None:
        self.group = group or Group()
        self.device = hardware.choose_device(options.device, self.group.local_rank)
        self.precision = hardware.choose_precision(options.precision, self.device)
        self.compiles = self.device.type == "xla"  # a program for each shape
        self.layout = BatchLayout(self.device)  # of inference
        self.signals = Signals()
        self.cpu_inference_tokens = CPU_INFERENCE_TOKENS
        self._training_layout = self.layout
        self._micro_batch_tokens = options.micro_batch_tokens
        if self.group.size > 1:
            self._claim_device(options.device)

    def _claim_device(self, requested: str) -> None:
        """Each process of a group needs a device of its own."""
        if self.device.type in ("xla", "mps"):
            raise SettingsError(
                f"One process drives all of an {self.device.type} device. Start one, or use --device cpu."
            )
        if requested.startswith("cuda:"):
            raise SettingsError(
                f"Several processes cannot share {requested}. Choose GPUs with CUDA_VISIBLE_DEVICES."
            )
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)  # NCCL works on the current device

    @property
    def processes(self) -> int:
        return self.group.size

    def adapt(self, predictor: Predictor, notify: Notify) -> None:
        """Settle the precision, the kernels and the shapes that this model can have on this device."""
        if self.precision == "fp16" and predictor.torch_backend.overflows_in_fp16:
            self.precision = hardware.choose_precision("auto", self.device)
            notify(Notice(f"This model overflows in fp16, so it runs in {self.precision}.", warning=True))
        if self.device.type == "cpu" and (problem := build_attention_kernel(predictor.torch_backend.network)):
            notify(Notice(problem))
        if self.compiles:
            self._use_static_shapes(predictor, notify)

    def _use_static_shapes(self, predictor: Predictor, notify: Notify) -> None:
        if predictor.torch_backend.fast_path:
            raise SettingsError(
                "XLA needs the plain forward pass, and this model was opened on the fast path. Give the\n"
                "device to glotfit.load, or start a new run from this one with --model RUN --device xla."
            )
        lengths = bucket_lengths(predictor.longest) if predictor.longest else ()
        self._training_layout = BatchLayout(self.device, lengths, xla_device.sharder())
        if predictor.torch_backend.static:
            self.layout = self._training_layout
        else:
            self.layout = ON_CPU
            notify(Notice("This task scores and predicts on the CPU: XLA would compile for every shape."))

    def use_layout(self, layout: BatchLayout) -> None:
        """For training and inference alike, once the fast path has proved itself with it."""
        self.layout = self._training_layout = layout

    def training_layout(self, buckets: Buckets | None) -> BatchLayout:
        """The layout of training batches, which may use fewer static lengths than inference."""
        if buckets is None:
            return self._training_layout
        return replace(self._training_layout, static_lengths=buckets.lengths)

    def buckets(self, budget: int, most_rows: int) -> Buckets | None:
        """The shapes of micro-batches, where they must be static."""
        if not self.layout.static_lengths:
            return None
        return Buckets(self.layout.static_lengths, budget, most_rows, xla_device.chips())

    def seed(self, *keys: int) -> None:
        """Make the device's next random draws follow from the keys."""
        seed = seed_torch(*keys)
        if self.compiles:
            xla_device.seed(seed)

    def describe(self) -> str:
        """Such as "cpu (AMD EPYC), 2 threads, bf16"."""
        parts = [f"{self.device} ({hardware.device_name(self.device)})"]
        if self.device.type == "cpu":
            parts.append(counted(torch.get_num_threads(), "thread"))
        parts.append(self.precision)
        if self.group.size > 1:
            parts.append(f"{self.group.size} processes")
        return ", ".join(parts)

    def token_budget(self, on_cpu: int) -> int:
        """The most tokens in one forward pass. `on_cpu` is the default for a CPU."""
        if self._micro_batch_tokens:
            return self._micro_batch_tokens
        return on_cpu if self.device.type == "cpu" else ACCELERATOR_TOKENS

    @property
    def autocast_dtype(self) -> torch.dtype:
        """The type that a forward pass multiplies matrices in."""
        return _AUTOCAST_DTYPES.get(self.precision, torch.float32)

    def autocast(self) -> AbstractContextManager[Any]:
        """Encloses a forward pass."""
        if self.precision not in _AUTOCAST_DTYPES:  # between 8-bit products, all is fp32
            return nullcontext()
        return torch.autocast(self.device.type, self.autocast_dtype)

    def stop_if_signalled(self) -> None:
        """Raise Stop in every process if any has had a signal."""
        if number := max(self.group.gather(self.signals.received)):
            raise Stop(number)

    def map(
        self, function: Callable[[list[Item]], Iterable[Result]], items: Sequence[Item], tokens: Sequence[int]
    ) -> list[Result]:
        """See `Executor.map`. The batches do not depend on the number of processes."""
        batches = self._inference_batches(tokens)
        own_results: dict[int, Result] = {}
        with torch.no_grad(), self.autocast(), phase("Running the model", len(items)) as progress:
            # In each turn, every process takes one batch.
            for first in range(0, len(batches), self.group.size):
                self.stop_if_signalled()
                turn = batches[first : first + self.group.size]
                if self.group.rank < len(turn):
                    positions = turn[self.group.rank]
                    batch_results = in_halves(function, [items[position] for position in positions])
                    own_results.update(zip(positions, batch_results, strict=True))
                progress.advance(sum(len(set(positions)) for positions in turn))  # static shapes repeat rows

        results: dict[int, Result] = {}
        for results_of_process in self.group.gather(own_results):
            results |= results_of_process
        return [results[position] for position in range(len(items))]

    def _inference_batches(self, tokens: Sequence[int]) -> list[list[int]]:
        budget = self.token_budget(self.cpu_inference_tokens)
        if buckets := self.buckets(budget, STATIC_INFERENCE_ROWS):
            return [micro_batch.positions.tolist() for micro_batch in buckets.cut(np.asarray(tokens))]
        return [positions.tolist() for positions in by_length(tokens, budget, padded=True)]
