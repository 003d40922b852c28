"""`train` and `resume`."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from glotfit.config.commands import ResumeOptions
from glotfit.data import Corpus
from glotfit.engine.group import Group, join_group
from glotfit.engine.runtime import Runtime
from glotfit.errors import GlotfitError, Interrupted
from glotfit.report.screen import Screen
from glotfit.run import RunFolder
from glotfit.workflows import setup
from glotfit.workflows.fit import Fit
from glotfit.workflows.request import Scratch, given, scratch_folders, training_request
from glotfit.workflows.session import model_session


def train(options: dict[str, Any]) -> RunFolder:
    with scratch_folders() as scratch:
        request = training_request(options, scratch)

        def prepare(group: Group, screen: Screen) -> Corpus:
            return setup.set_up(request, Runtime(request.settings, group), scratch, screen)

        request.run.check_free()
        _drive(request.run, prepare, scratch)
        return request.run


def resume(path: str | os.PathLike[str], options: dict[str, Any]) -> RunFolder:
    run, changes = RunFolder(path), ResumeOptions.parse(given(options))
    run.read_record()
    Runtime(changes)  # refuses a device that is not here, before it is recorded
    with scratch_folders() as scratch:
        _drive(run, lambda group, screen: setup.amend(run, changes), scratch)
    return run


def _drive(run: RunFolder, prepare: Callable[[Group, Screen], Corpus | None], scratch: Scratch) -> None:
    """The first process locks and prepares the folder; then all of them train from it."""
    with _resumable(run), model_session(), join_group() as group, ExitStack() as held:
        screen, corpus, failure = Screen(quiet=not group.leads), None, None
        if group.leads:
            try:
                held.enter_context(run.lock())
                corpus = prepare(group, screen)
            except GlotfitError as error:
                failure = error
        failure, finished = group.first((failure, run.finished))
        if failure:
            raise failure
        if finished:
            screen.say(f"{run.path} is finished. To train it further: {run.resume_command} --epochs N")
            return
        settings = setup.current_settings(run)
        corpus = corpus or setup.reread_corpus(run, settings, scratch)
        Fit(run, settings, corpus, Runtime(settings, group), screen).complete()
        group.gather(None)  # the others return only once the files are there


@contextmanager
def _resumable(run: RunFolder) -> Iterator[None]:
    """Outside the loop a signal does not wait, as there is nothing unsaved."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        advice = (
            f"Go on with: {run.resume_command}"
            if run.start.is_dir()
            else "Repeat the command to start again."
        )
        raise Interrupted(f"Stopped. {advice}", getattr(interrupt, "signal_number", signal.SIGINT)) from None
