"""A model in memory. `predict`, `evaluate` and `generate` bring it their inputs."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from glotfit.commands.find_model import find_model
from glotfit.commands.request import given
from glotfit.commands.session import memory_errors
from glotfit.config.commands import EvaluateOptions, LoadOptions, task_only_options
from glotfit.config.train import DeviceOptions
from glotfit.engine import xla_device
from glotfit.engine.distributed.group import Group, join_group
from glotfit.engine.process import private_random_state
from glotfit.engine.runtime import Runtime
from glotfit.errors import SettingsError
from glotfit.events import Notice
from glotfit.models.loading.origin import UNCHANGED
from glotfit.models.loading.pretrained import quiet_libraries
from glotfit.report.terminal.screen import Screen

CallOptions = TypeVar("CallOptions", bound=EvaluateOptions)


class LoadedModel:
    """A predictor, the device that it runs on, and the processes that share its work."""

    def __init__(self, run: str | os.PathLike[str], options: dict[str, Any], group: Group | None = None):
        self.options = LoadOptions.parse(given(options))
        self.run = os.fsdecode(run)
        self.group = group or Group()
        plain = self.options.plain or xla_device.is_meant(self.options.device)
        screen = self.screen()
        with quiet_libraries():
            with screen.watching():
                found = find_model(run, self.options, screen.say)
            with memory_errors(), private_random_state():
                self.predictor, self.info = found.open(plain)
        self.folder = found.folder
        self._placed: tuple[dict[str, Any], Runtime] | None = None  # for the options of the latest call
        self._turn = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        """A lock cannot be pickled or copied."""
        return vars(self) | {"_turn": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _turn=threading.RLock())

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
    def running(self, options: DeviceOptions, screen: Screen) -> Iterator[Runtime]:
        """The model on the device that `options` name. Threads take turns, as a call may move the weights."""
        with self._turn, memory_errors():
            yield self.place(options, screen)

    def place(self, options: DeviceOptions, screen: Screen) -> Runtime:
        """Move the weights to their device and build its kernels, unless that has been done."""
        if options.precision == "auto" and (self.info.base or {}).get(UNCHANGED):
            # A model that glotfit did not train is to answer as it does in its own library.
            options = options.model_copy(update={"precision": "fp32"})
        placement = options.model_dump(include=set(DeviceOptions.model_fields))
        if self._placed is None or self._placed[0] != placement:
            self._placed = None  # in case the move fails halfway
            runtime = Runtime(options, self.group)
            runtime.adapt(self.predictor, screen.show)
            self.predictor.network.to(runtime.layout.device).eval()
            self._placed = placement, runtime
        return self._placed[1]


def load(run: str | os.PathLike[str], options: dict[str, Any]) -> LoadedModel:
    """A model that is ready to answer, so that a call with texts has no file left to read."""
    model = LoadedModel(run, options)
    with memory_errors():
        model.place(model.options, model.screen())
    return model


@contextmanager
def shared_model(run: str | os.PathLike[str], options: LoadOptions) -> Iterator[LoadedModel]:
    """The run's model, with its work shared among the processes of a job if this is one of them."""
    with join_group() as group:
        yield LoadedModel(run, options.model_dump(include={"plain", "device", "task", "label_names"}), group)
        group.gather(None)  # no process leaves before the first has written the results


def warn_ignored(options: EvaluateOptions, names: Iterable[str], reason: str, screen: Screen) -> None:
    """Warn of each of these options that was given."""
    for name in options.changed(names):
        screen.show(Notice(f"{options.spelling(name)} is ignored: {reason}.", warning=True))
