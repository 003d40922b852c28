"""A model in memory. `predict`, `evaluate`, `generate` and `serve` bring it their inputs.

This module does not import torch, as an export answers without it. `torch_model.py` is for all other models.
"""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from glotfit.commands.model_files import FoundModel, find_model
from glotfit.config.base import Options
from glotfit.config.commands import EvaluateOptions, LoadOptions, task_only_options
from glotfit.config.train import DeviceOptions
from glotfit.engine.distributed.group import Group, join_group, launched
from glotfit.engine.serial import SerialExecutor
from glotfit.engine.threads import default_threads, limited_libraries
from glotfit.events import Notice
from glotfit.models.backends import Executor
from glotfit.models.loading.checksums import refuse_damaged
from glotfit.predictor import Predictor
from glotfit.report.terminal.screen import Screen
from glotfit.runs.records import ModelInfo, read_model_info
from glotfit.tasks.blend import Blend, new_blend


class LoadedModel(ABC):
    """A predictor, the options that it was loaded with, and the processes that share its work."""

    def __init__(
        self, found: FoundModel, predictor: Predictor, info: ModelInfo, options: LoadOptions, group: Group
    ) -> None:
        self.run = found.name
        self.folder = found.folder
        self.predictor = predictor
        self.info = info
        self.options = options
        self.group = group
        self._turn = threading.RLock()

    @staticmethod
    def open(run: str | os.PathLike[str], options: LoadOptions, group: Group | None = None) -> "LoadedModel":
        """Find the model's files, and open them on their engine."""
        group = group or Group()
        screen = Screen(quiet=not group.is_main_process)
        with screen.watching():
            found = find_model(run, options, screen.say)
        return LoadedModel.of(found, options, group)

    @staticmethod
    def of(found: FoundModel, options: LoadOptions, group: Group) -> "LoadedModel":
        if found.is_blend:
            return BlendedModel(found, options, group)
        if standalone := found.open_standalone(options.threads or default_threads()):
            predictor, info = standalone
            return StandaloneModel(found, predictor, info, options, group)
        from glotfit.commands.torch_model import TorchModel

        return TorchModel(found, options, group)

    def __getstate__(self) -> dict[str, Any]:
        """A lock cannot be pickled or copied."""
        return vars(self) | {"_turn": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _turn=threading.RLock())

    def screen(self) -> Screen:
        """For the messages of one call. Only the first process shows them."""
        return Screen(quiet=not self.group.is_main_process)

    def warn_of_other_tasks_options(self, options: EvaluateOptions, screen: Screen) -> None:
        """Name each option that was given and that only other tasks use."""
        ignored = [name for name in task_only_options(options) if name not in self.predictor.own_options]
        warn_ignored(options, ignored, f"this model's task, {self.info.task}, has no use for it", screen)

    @abstractmethod
    def running(self, options: DeviceOptions, screen: Screen) -> AbstractContextManager[Executor]:
        """Encloses each use of the predictor. Threads take turns, as a call may move the weights."""

    def session(self) -> AbstractContextManager[None]:
        """For a command that has the process to itself: set it up for this model's work."""
        return nullcontext()

    def workers_to_start(self, options: DeviceOptions) -> int:
        """For `--processes`. 0 if this process does the work itself."""
        return 0


class StandaloneModel(LoadedModel):
    """A model that runs without torch: an export, or a static model."""

    @contextmanager
    def running(self, options: DeviceOptions, screen: Screen) -> Iterator[Executor]:
        ignored = ["precision", "plain", "processes"]
        if options.device != "cpu":
            ignored.append("device")
        with self._turn:
            if options.threads != self.options.threads:
                warn_ignored(options, ["threads"], "give it to glotfit.load, which starts them", screen)
            warn_ignored(options, ignored, "this model runs without torch, as it is and on the CPU", screen)
            yield SerialExecutor(options.micro_batch_tokens or self.predictor.backend.batch_tokens)


class BlendedModel(LoadedModel):
    """Each member is a loaded model of its own, on the engine that it would have alone."""

    predictor: Blend

    def __init__(self, found: FoundModel, options: LoadOptions, group: Group) -> None:
        info = read_model_info(found.folder)
        refuse_damaged(found.folder, info)
        super().__init__(found, new_blend(found.folder, info), info, options, group)
        self._members = [
            LoadedModel.of(replace(found, folder=folder), options, group)
            for folder in info.member_folders(found.folder)
        ]
        self.predictor.attach([member.predictor for member in self._members])

    @contextmanager
    def running(self, options: DeviceOptions, screen: Screen) -> Iterator[Executor]:
        with self._turn, running_members(self.predictor, self._members, options, screen) as executor:
            yield executor

    def session(self) -> AbstractContextManager[None]:
        on_torch = (member for member in self._members if not isinstance(member, StandaloneModel))
        return next(on_torch, self._members[0]).session()

    def workers_to_start(self, options: DeviceOptions) -> int:
        return max(member.workers_to_start(options) for member in self._members)


@contextmanager
def running_members(
    blend: Blend, members: Sequence[LoadedModel], options: DeviceOptions, screen: Screen
) -> Iterator[Executor]:
    """Within this, the blend answers with these models. It gives the first one's executor."""
    with ExitStack() as stack:
        executors = [stack.enter_context(member.running(options, screen)) for member in members]
        blend.attach([member.predictor for member in members], executors)  # placing may open one anew
        yield executors[0]


def load(run: str | os.PathLike[str], options: LoadOptions) -> LoadedModel:
    """A model that is ready to answer, so that a call with texts has no file left to read."""
    model = LoadedModel.open(run, options)
    with model.running(model.options, model.screen()):  # this puts the weights on their device
        return model


@contextmanager
def shared_model(run: str | os.PathLike[str], options: LoadOptions) -> Iterator[LoadedModel]:
    """The run's model, with its work shared among the processes of a job if this is one of them."""
    for_loading = options.model_dump(include={"plain", "device", "threads", "task", "label_names"})
    with join_group() as group, limited_libraries(options.threads):
        yield LoadedModel.open(run, LoadOptions.parse(for_loading), group)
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
