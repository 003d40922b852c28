"""A trained model in memory. `predict`, `evaluate` and `generate` bring it their inputs."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from glotfit.commands.request import given
from glotfit.commands.session import memory_errors
from glotfit.commands.store import open_model
from glotfit.config.commands import EvaluateOptions, task_only_options
from glotfit.config.train import DeviceOptions
from glotfit.engine import xla_device
from glotfit.engine.distributed.group import Group, join_group
from glotfit.engine.process import private_random_state
from glotfit.engine.runtime import Runtime
from glotfit.errors import RunError, SettingsError
from glotfit.events import Notice
from glotfit.models.loading.pretrained import quiet_libraries
from glotfit.report.terminal.screen import Screen
from glotfit.runs.folder import RunFolder
from glotfit.terminal import printable

CallOptions = TypeVar("CallOptions", bound=EvaluateOptions)


class LoadedModel:
    """A predictor, the device that it runs on, and the processes that share its work."""

    def __init__(self, run: str | os.PathLike[str], options: dict[str, Any], group: Group | None = None):
        self.device_options = DeviceOptions.parse(given(options))
        self.run = os.fspath(run)
        self.folder = _model_folder(run)
        self.group = group or Group()
        plain = self.device_options.plain or xla_device.is_meant(self.device_options.device)
        with memory_errors(), private_random_state(), quiet_libraries():
            self.predictor, self.info = open_model(self.folder, plain)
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
        parsed = kind.parse(self.device_options.model_dump(exclude_unset=True) | given(options))
        if parsed.plain != self.device_options.plain:
            raise SettingsError("Give `plain` to glotfit.load, which builds the forward pass.")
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
        model.place(model.device_options, model.screen())
    return model


def _model_folder(run: str | os.PathLike[str]) -> Path:
    folder = RunFolder(run).model_folder().absolute()
    try:
        str(folder).encode()
    except UnicodeEncodeError:
        raise RunError(
            f"The path {printable(str(folder))} is not UTF-8, so the weights cannot be opened. Rename it."
        ) from None
    return folder


@contextmanager
def shared_model(run: str | os.PathLike[str], options: DeviceOptions) -> Iterator[LoadedModel]:
    """The run's model, with its work shared among the processes of a job if this is one of them."""
    with join_group() as group:
        yield LoadedModel(run, options.model_dump(include={"plain", "device"}), group)
        group.gather(None)  # no process leaves before the first has written the results


def warn_ignored(options: EvaluateOptions, names: Iterable[str], reason: str, screen: Screen) -> None:
    """Warn of each of these options that was given."""
    for name in options.changed(names):
        screen.show(Notice(f"{options.spelling(name)} is ignored: {reason}.", warning=True))
