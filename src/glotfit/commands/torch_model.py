"""A loaded model that runs on torch: its device, its threads and its worker processes."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from torch import nn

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
from glotfit.engine.threads import torch_threads, usable_cores, using_threads
from glotfit.events import Notice
from glotfit.models.loading.hub import is_unchanged
from glotfit.models.loading.pretrained import only_answering, quiet_imported_libraries
from glotfit.models.packed.prepacked import dequantize, prepack, quantize
from glotfit.models.quantized import has_onednn
from glotfit.predictor import Predictor
from glotfit.report.terminal.screen import Screen
from glotfit.runs.records import ModelInfo


class TorchModel(LoadedModel):
    def __init__(self, found: FoundModel, options: LoadOptions, group: Group) -> None:
        predictor, info = _open_quietly(found, options)
        super().__init__(found, predictor, info, options, group)
        self._found = found
        self._cores = usable_cores()  # so that no call has to read the quota
        # Where the weights are, and the options of the call that put them there.
        self._runtime: Runtime | None = None
        self._placement: dict[str, Any] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._cores = usable_cores()  # a copy may be on another machine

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
        dequantize(network)  # an earlier call may have asked for int8
        if runtime.device.type == "cpu":
            prepack(network)
        if runtime.precision == "int8" and (reason := _quantize(network)):
            runtime.precision = "fp32"
            screen.show(Notice(f"Running in fp32, not int8: {reason}.", warning=True))
        network.to(runtime.layout.device).eval()
        return runtime

    def session(self) -> AbstractContextManager[None]:
        return model_session(only_answers=True)

    def workers_to_start(self, options: DeviceOptions) -> int:
        return workers_to_start(options.processes)


def _quantize(network: nn.Module) -> str | None:
    """Have the network multiply in 8 bits, or say why it cannot."""
    if not has_onednn():
        return "torch has fast 8-bit products only for x86 processors with AVX2"
    if not quantize(network):
        return "this model has no transformer layers that glotfit can quantize"
    return None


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
