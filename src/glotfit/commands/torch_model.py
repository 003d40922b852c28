"""A loaded model that runs on torch: its device, its threads and its worker processes."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from glotfit.commands.model import LoadedModel
from glotfit.commands.model_files import FoundModel
from glotfit.commands.session import memory_errors, model_session
from glotfit.config.commands import LoadOptions
from glotfit.config.train import DeviceOptions
from glotfit.engine import xla_device
from glotfit.engine.distributed.group import Group
from glotfit.engine.distributed.launch import workers_to_start
from glotfit.engine.process import private_random_state
from glotfit.engine.runtime import Runtime
from glotfit.engine.self_check import fallback_notice, prove_fast_path
from glotfit.engine.threads import release_workers, torch_threads, usable_cores, using_threads
from glotfit.events import Notice
from glotfit.models import inference
from glotfit.models.loading.hub import is_unchanged
from glotfit.models.loading.pretrained import only_answering, quiet_imported_libraries
from glotfit.predictor import Predictor
from glotfit.report.terminal.screen import Screen
from glotfit.runs.records import ModelInfo
from glotfit.tokens import encode

# Loading and a trial call often come from one thread, and all later calls from others.
_CALLS_TO_KEEP_WORKERS = 3


class TorchModel(LoadedModel):
    def __init__(self, found: FoundModel, options: LoadOptions, group: Group) -> None:
        predictor, info = _open_quietly(found, options)
        super().__init__(found, predictor, info, options, group)
        self._found = found
        self._cores = usable_cores()  # so that no call has to read the quota
        # Where the weights are, and the options of the call that put them there.
        self._runtime: Runtime | None = None
        self._placement: dict[str, Any] = {}
        self._products: tuple[object, str] | None = None  # the device and precision that they are for
        self._callers: deque[int] = deque(maxlen=_CALLS_TO_KEEP_WORKERS)  # the latest calls' threads

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._cores = usable_cores()  # a copy may be on another machine
        self._runtime = self._products = None  # and has none of the prepacked weights

    @contextmanager
    def running(self, options: DeviceOptions, screen: Screen) -> Iterator[Runtime]:
        """The model on the device that `options` name."""
        with self._turn, memory_errors(), torch_threads(options.threads, self._cores):
            if options.precision == "auto" and is_unchanged(self.info):
                # A model that glotfit did not train is to answer as it does in its own library.
                options = options.model_copy(update={"precision": "fp32"})
            placement = options.model_dump(include=set(DeviceOptions.model_fields))
            if self._runtime is None or placement != self._placement:
                self._runtime = None  # in case the move fails halfway
                self._runtime = self._move(options, screen)
                self._placement = placement
            yield self._runtime
            self._callers.append(threading.get_ident())
            if self._callers.count(threading.get_ident()) < _CALLS_TO_KEEP_WORKERS:
                release_workers()  # as the next call may come from another thread

    def _move(self, options: DeviceOptions, screen: Screen) -> Runtime:
        """Put the weights on their device, and build its kernels.

        If the fast path fails its check there, the model is opened again on the plain one.
        """
        runtime = Runtime(options, self.group)
        runtime.adapt(self.predictor, screen.show)
        if fault := prove_fast_path(self.predictor, runtime, screen.show, learns=False):
            screen.show(fallback_notice(fault, runtime))
            self.predictor, _ = _open_quietly(self._found, self.options.model_copy(update={"plain": True}))
        network = self.predictor.torch_backend.network
        network.to(runtime.layout.device).eval()
        if self._products != (runtime.device, runtime.precision):  # quantizing takes a second
            self._products = None
            self._choose_products(runtime, screen)
            self._products = runtime.device, runtime.precision
        if tokens := inference.batch_tokens(network):
            runtime.cpu_inference_tokens = tokens
        return runtime

    def _choose_products(self, runtime: Runtime, screen: Screen) -> None:
        network = self.predictor.torch_backend.network
        inference.reset(network)
        if runtime.precision == "int8" and (reason := inference.use_int8(network, self._tokenize)):
            runtime.precision = "fp32"
            screen.show(Notice(f"Running in fp32, not int8: {reason}.", warning=True))
        if runtime.device.type == "cpu" and runtime.precision != "int8":
            inference.use_floats(network)

    def _tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        predictor: Any = self.predictor
        owner = predictor if hasattr(predictor, "tokenizer") else predictor.backend  # as for a tagger
        ids, _ = encode(owner.tokenizer, texts, predictor.longest)
        return ids

    def session(self) -> AbstractContextManager[None]:
        return model_session(only_answers=True)

    def workers_to_start(self, options: DeviceOptions) -> int:
        return workers_to_start(options.processes)


def _open_quietly(found: FoundModel, options: LoadOptions) -> tuple[Predictor, ModelInfo]:
    """Without the libraries' logs, and without drawing from the caller's random generator."""
    plain = options.plain or xla_device.is_meant(options.device)
    with (
        quiet_imported_libraries(),
        only_answering(not plain),
        memory_errors(),
        private_random_state(),
        using_threads(options.threads),
    ):
        return found.open(plain)
