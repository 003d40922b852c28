"""A model in memory. `predict`, `evaluate` and `generate` bring it their inputs.

torch is imported only for a model that uses it, which an export for ONNX does not.
"""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

from glotfit.commands.find_model import FoundModel, find_model
from glotfit.commands.request import given
from glotfit.config.base import Options
from glotfit.config.commands import EvaluateOptions, LoadOptions, task_only_options
from glotfit.config.train import DeviceOptions
from glotfit.engine.distributed.group import Group, join_group, launched
from glotfit.engine.serial import SerialExecutor
from glotfit.engine.threads import (
    default_threads,
    limited_libraries,
    torch_threads,
    usable_cores,
    using_threads,
)
from glotfit.errors import SettingsError
from glotfit.events import Notice
from glotfit.models.backends import Executor
from glotfit.models.loading.origin import UNCHANGED
from glotfit.predictor import Predictor
from glotfit.report.terminal.screen import Screen
from glotfit.runs.records import ModelInfo

CallOptions = TypeVar("CallOptions", bound=EvaluateOptions)


class LoadedModel:
    """A predictor, the device that it runs on, and the processes that share its work."""

    def __init__(self, run: str | os.PathLike[str], options: dict[str, Any], group: Group | None = None):
        self.options = LoadOptions.parse(given(options))
        self.run = os.fsdecode(run)
        self.group = group or Group()
        screen = self.screen()
        with screen.watching():
            found = find_model(run, self.options, screen.say)
        standalone = found.open_standalone(self.options.threads or default_threads())
        self.predictor, self.info = standalone or _open_in_torch(found, self.options)
        self._found = found
        self.folder = found.folder
        self._placed: tuple[dict[str, Any], Executor] | None = None  # for the options of the latest call
        self._turn = threading.RLock()
        self._cores = usable_cores()  # so that no call has to read the quota

    def __getstate__(self) -> dict[str, Any]:
        """A lock cannot be pickled or copied."""
        return vars(self) | {"_turn": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _turn=threading.RLock(), _cores=usable_cores())

    def screen(self) -> Screen:
        """For the messages of one call. Only the first process shows them."""
        return Screen(quiet=not self.group.leads)

    def parse(self, kind: type[CallOptions], options: dict[str, Any]) -> CallOptions:
        """The options of one call, over those that the model was loaded with."""
        parsed = kind.parse(self.options.model_dump(exclude_unset=True) | given(options))
        if parsed.plain != self.options.plain:
            raise SettingsError("Give `plain` to glotfit.load, which builds the forward pass.")
        if parsed.task not in (None, self.info.task):
            raise SettingsError(f"This is a {self.info.task} model. Give another `task` to glotfit.load.")
        if parsed.label_names != self.options.label_names:
            raise SettingsError("Give `label_names` to glotfit.load, which names the model's outputs.")
        return parsed

    def warn_of_other_tasks_options(self, options: EvaluateOptions, screen: Screen) -> None:
        """Name each option that was given and that only other tasks use."""
        ignored = [name for name in task_only_options(options) if name not in self.predictor.own_options]
        warn_ignored(options, ignored, f"this model's task, {self.info.task}, has no use for it", screen)

    @contextmanager
    def running(self, options: DeviceOptions, screen: Screen) -> Iterator[Executor]:
        """The model on the device that `options` name. Threads take turns, as a call may move the weights."""
        with self._turn, self._memory_errors(), self._threads(options):
            yield self.place(options, screen)

    def _threads(self, options: DeviceOptions) -> AbstractContextManager[None]:
        if not self.predictor.uses_torch:
            return nullcontext()
        return torch_threads(options.threads, self._cores)

    def _memory_errors(self) -> AbstractContextManager[None]:
        if not self.predictor.uses_torch:
            return nullcontext()
        from glotfit.commands.session import memory_errors

        return memory_errors()

    def session(self) -> AbstractContextManager[None]:
        """For a command that has the process to itself: set it up for this model's work."""
        if not self.predictor.uses_torch:
            return nullcontext()
        from glotfit.commands.session import model_session

        return model_session()

    def workers_to_start(self, options: DeviceOptions) -> int:
        """For `--processes`. 0 if this process does the work itself."""
        if not self.predictor.uses_torch:
            return 0
        from glotfit.engine.distributed.launch import workers_to_start

        return workers_to_start(options.processes)

    def place(self, options: DeviceOptions, screen: Screen) -> Executor:
        """Move the weights to their device and build its kernels, unless that has been done."""
        if not self.predictor.uses_torch:
            ignored = ["precision", "plain", "processes"]
            if options.device != "cpu":
                ignored.append("device")
            if options.threads != self.options.threads:
                warn_ignored(options, ["threads"], "give it to glotfit.load, which starts them", screen)
            warn_ignored(options, ignored, "this model runs without torch, as it is and on the CPU", screen)
            return SerialExecutor(options.micro_batch_tokens or self.predictor.batch_tokens)
        if options.precision == "auto" and (self.info.base or {}).get(UNCHANGED):
            # A model that glotfit did not train is to answer as it does in its own library.
            options = options.model_copy(update={"precision": "fp32"})
        placement = options.model_dump(include=set(DeviceOptions.model_fields))
        if self._placed is None or self._placed[0] != placement:
            self._placed = None  # in case the move fails halfway
            self._placed = placement, self._moved(options, screen)
        return self._placed[1]

    def _moved(self, options: DeviceOptions, screen: Screen) -> Executor:
        """If the fast path fails its check on the device, the model is opened again on the plain one."""
        from glotfit.engine.runtime import Runtime
        from glotfit.engine.self_check import fallback_notice, prove_fast_path
        from glotfit.models.packed.prepacked import prepack

        runtime = Runtime(options, self.group)
        runtime.adapt(self.predictor, screen.show)
        if fault := prove_fast_path(self.predictor, runtime, screen.show, learns=False):
            screen.show(fallback_notice(fault, runtime))
            self.predictor, _ = _open_in_torch(self._found, self.options.model_copy(update={"plain": True}))
        if runtime.device.type == "cpu":
            prepack(self.predictor.network)
        self.predictor.network.to(runtime.layout.device).eval()
        return runtime


def _open_in_torch(found: FoundModel, options: LoadOptions) -> tuple[Predictor, ModelInfo]:
    from glotfit.commands.session import memory_errors
    from glotfit.engine import xla_device
    from glotfit.engine.process import private_random_state
    from glotfit.models.loading.pretrained import quiet_libraries

    with quiet_libraries(), memory_errors(), private_random_state(), using_threads(options.threads):
        return found.open(plain=options.plain or xla_device.is_meant(options.device))


def load(run: str | os.PathLike[str], options: dict[str, Any]) -> LoadedModel:
    """A model that is ready to answer, so that a call with texts has no file left to read."""
    model = LoadedModel(run, options)
    with model.running(model.options, model.screen()):
        return model


@contextmanager
def shared_model(run: str | os.PathLike[str], options: LoadOptions) -> Iterator[LoadedModel]:
    """The run's model, with its work shared among the processes of a job if this is one of them."""
    for_loading = options.model_dump(include={"plain", "device", "threads", "task", "label_names"})
    with join_group() as group, limited_libraries(options.threads):
        yield LoadedModel(run, for_loading, group)
        group.gather(None)  # no process leaves before the first has written the results


def model_for_workers(run: str | os.PathLike[str], options: LoadOptions) -> FoundModel | None:
    """The model's files, if this process has only to start the `--processes` that will load them."""
    if options.processes in (None, 1) or launched():
        return None
    screen = Screen()
    with screen.watching():
        found = find_model(run, options, screen.say)
    return None if found.open_standalone(threads=1) else found


def warn_ignored(options: Options, names: Iterable[str], reason: str, screen: Screen) -> None:
    """Warn of each of these options that was given."""
    for name in options.changed(names):
        screen.show(Notice(f"{options.spelling(name)} is ignored: {reason}.", warning=True))
