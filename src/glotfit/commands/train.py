"""`train` and `resume`."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from glotfit.commands.describe import describe
from glotfit.commands.request import Request, Scratch, anchored, given, scratch_folders, training_request
from glotfit.commands.session import model_session
from glotfit.commands.training import setup
from glotfit.commands.training.fit import Fit
from glotfit.config.commands import ResumeOptions
from glotfit.data import Corpus
from glotfit.engine.distributed.group import Group, join_group, launched
from glotfit.engine.distributed.launch import in_workers, workers_to_start
from glotfit.engine.runtime import Runtime
from glotfit.errors import GlotfitError, Interrupted, RunError, first_line
from glotfit.events import Notice
from glotfit.report.terminal.screen import Screen
from glotfit.runs.folder import RunFolder


def train(options: dict[str, Any]) -> RunFolder:
    with scratch_folders() as scratch:
        request = training_request(options, scratch)
        request.run.check_free()
        settings = request.settings
        if count := workers_to_start(settings.processes, settings.strategy == "deepspeed"):
            in_workers(count, _train, request, scratch.inputs)
        else:
            _train(request, scratch.inputs)
        return request.run


def _train(request: Request, inputs: Path) -> None:
    with scratch_folders() as own:
        scratch = replace(own, inputs=inputs)

        def prepare(group: Group, screen: Screen) -> Corpus:
            return setup.set_up(request, Runtime(request.settings, group), scratch, screen)

        _drive(request.run, prepare, scratch)


def resume(path: str | os.PathLike[str], options: dict[str, Any]) -> RunFolder:
    run, changes = RunFolder(path), ResumeOptions.parse(anchored(given(options), Path.cwd()))
    count = workers_to_start(changes.processes)
    if not launched():
        if run.remote:
            with run.lock():
                run.pull()
        run.read_record()
        settings = run.read_settings().model_copy(update=changes.model_dump(exclude_unset=True))
        count = workers_to_start(settings.processes, settings.strategy == "deepspeed")
    if count:
        in_workers(count, _resume, run, changes)
    else:
        _resume(run, changes)
    return run


def _resume(run: RunFolder, changes: ResumeOptions) -> None:
    with scratch_folders() as scratch:
        _drive(run, lambda group, screen: setup.amend(run, changes, group), scratch)


def _drive(run: RunFolder, prepare: Callable[[Group, Screen], Corpus | None], scratch: Scratch) -> None:
    """The first process locks and prepares the folder; then all of them train from it."""
    with _resumable(run), model_session(), join_group() as group, ExitStack() as held:
        screen, corpus = Screen(quiet=not group.leads), None
        with _shared_failure(group):
            if group.leads:
                held.enter_context(run.lock())
                run.pull()
                corpus = prepare(group, screen)
                run.push()
        with _shared_failure(group):
            if not group.leads and not group.local_rank:
                run.pull()  # on another node
        with _shared_failure(group):
            if not run.exists:
                raise RunError(
                    f"Process {group.rank} cannot see {run}.\n"
                    "On several nodes, give --out a folder that they share, or a remote path."
                )
        if group.first(run.finished):
            with _shared_failure(group):
                if group.leads and not run.report.exists():
                    _make_up_report(run, screen)
            screen.say(f"{run} is finished. To train it further: {run.resume_command} --epochs N")
            return
        with _shared_failure(group):
            settings = setup.current_settings(run)
            corpus = corpus or setup.reread_corpus(run, settings, scratch)
        Fit(run, settings, corpus, Runtime(settings, group), screen).complete()
        with _shared_failure(group):  # also, the others return only once the files are there
            if group.leads:
                run.push()


def _make_up_report(run: RunFolder, screen: Screen) -> None:
    """For a run that was killed just before its report, or is older than reports."""
    try:
        describe(run, screen.show)
    except RunError as error:  # such as predictions that were deleted on purpose
        screen.show(Notice(f"There is no report: {first_line(error)}", warning=True))
    run.push()


@contextmanager
def _shared_failure(group: Group) -> Iterator[None]:
    """Every process waits at the end of the block, and raises the error that any of them met in it."""
    failure = None
    try:
        yield
    except GlotfitError as error:
        failure = error
    if first := next(filter(None, group.gather(failure)), None):
        raise first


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
