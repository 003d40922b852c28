"""`train` and `resume`."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from glotfit.commands.describe import describe
from glotfit.commands.request import Request, Scratch, anchored, given, scratch_folders, training_request
from glotfit.commands.session import model_session
from glotfit.commands.training import job as jobs
from glotfit.commands.training import setup
from glotfit.commands.training.fit import Fit
from glotfit.commands.training.job import Job
from glotfit.config.commands import ResumeOptions
from glotfit.data import Corpus
from glotfit.engine.distributed.group import Group, join_group, launched
from glotfit.engine.distributed.launch import in_workers, workers_to_start
from glotfit.engine.runtime import Runtime
from glotfit.engine.threads import using_threads
from glotfit.errors import GlotfitError, Interrupted, PeerLost, RunError, first_line
from glotfit.events import Notice
from glotfit.models.loading.pretrained import reusing_tokenizers
from glotfit.report.terminal.screen import Screen
from glotfit.runs import publishing
from glotfit.runs.folder import RunFolder

# What the first process does while it holds the lock. It gives the corpus too, if it had to read it.
Prepare = Callable[[Group, Screen], tuple[Job, Corpus | None]]


def train(options: dict[str, Any]) -> RunFolder:
    """Start the run that `options` describe, or go on with it if it is there already."""
    with scratch_folders() as scratch:
        return start_run(training_request(options, scratch), scratch)


def start_run(request: Request, scratch: Scratch) -> RunFolder:
    """Carry out a request whose staged data is in `scratch`."""
    settings = request.settings
    if count := workers_to_start(settings.processes, settings.strategy == "deepspeed"):
        in_workers(count, _train, request, scratch.inputs)
    else:
        _train(request, scratch.inputs)
    return request.run


def _train(request: Request, inputs: Path) -> None:
    with scratch_folders() as own, reusing_tokenizers():
        scratch = replace(own, inputs=inputs)

        def prepare(group: Group, screen: Screen) -> tuple[Job, Corpus]:
            request.run.check_free()  # a remote folder can be seen only now
            with using_threads(request.settings.threads):
                return setup.set_up(request, Runtime(request.settings, group), scratch, screen)

        _drive(request.run, prepare, scratch)


def resume(path: str | os.PathLike[str], options: dict[str, Any]) -> RunFolder:
    """Go on with a run. A new stop trains a finished one further."""
    run = RunFolder(path)
    changes = ResumeOptions.parse(anchored(given(options), Path.cwd()))
    count = workers_to_start(changes.processes)
    if not launched():
        if run.remote:
            with run.lock():
                run.pull()
        run.read_record()  # refuses a wrong path before the lock would make it
        folder = run.current()
        updates = (folder.read_record().extension or {}) | changes.model_dump(exclude_unset=True)
        settings = folder.read_settings().model_copy(update=updates)
        count = workers_to_start(settings.processes, settings.strategy == "deepspeed")
    if count:
        in_workers(count, _resume, run, changes)
    else:
        _resume(run, changes)
    return run


def _resume(run: RunFolder, changes: ResumeOptions) -> None:
    with scratch_folders() as scratch:
        _drive(run, lambda group, screen: (setup.amend(run, changes, group), None), scratch)


def _drive(run: RunFolder, prepare: Prepare, scratch: Scratch) -> None:
    """The first process locks and prepares the folder. Then all of them train from it."""
    with _resumable(run), join_group() as group, ExitStack() as held:
        screen = Screen(quiet=not group.leads)
        held.enter_context(screen.watching())
        job = Job()
        corpus = None
        with _shared_failure(group), model_session():
            if group.leads:
                held.enter_context(run.lock())
                run.pull()
                job, corpus = prepare(group, screen)
                held.enter_context(_withdrawn_if_refused(run, job))
                run.push()
        job = group.first(job)
        folder = job.folder(run)
        _reach(run, folder, group)

        if job.extends or not group.first(folder.finished):
            with model_session():
                _fit(run, job, corpus, scratch, group, screen)
        elif not job.folder_name:
            with _shared_failure(group):
                if group.leads and not run.report.exists():
                    _make_up_report(run, screen)
            screen.say(f"{run} is finished. To train it further: {run.resume_command} --epochs N")

        with _shared_failure(group):  # also, the others return only once the files are there
            if group.leads:
                if job.folder_name:
                    publishing.replace_run(run.path, folder.path)
                run.push()


def _reach(run: RunFolder, folder: RunFolder, group: Group) -> None:
    """Make sure that every process sees the folder."""
    with _shared_failure(group):
        if not group.leads and not group.local_rank:
            run.pull()  # on another node
    with _shared_failure(group):
        if not folder.exists:
            raise RunError(
                f"Process {group.rank} cannot see {run}.\n"
                "On several nodes, give --out a folder that they share, or a remote path."
            )


def _fit(
    run: RunFolder, job: Job, corpus: Corpus | None, scratch: Scratch, group: Group, screen: Screen
) -> None:
    folder = job.folder(run)
    with _shared_failure(group):
        setup.require_start(folder)
        settings = job.settings(run)
        corpus = corpus or setup.reread_corpus(folder, settings, scratch)
    with using_threads(settings.threads):
        fit = Fit(folder, settings, corpus, Runtime(settings, group), screen)
        if fit.settings.plain != settings.plain:
            job.changes["plain"] = fit.settings.plain  # the run is to resume on the path that it fell back to
        with _shared_failure(group):
            if group.leads:
                jobs.begin(run, job)
        if job.folder_name:
            screen.say(
                f"The earlier run in {run} stays as it is until this one, in {job.folder_name}, is finished."
            )
        fit.complete()


def _make_up_report(run: RunFolder, screen: Screen) -> None:
    """For a run that is older than reports, or whose report was deleted."""
    try:
        with run.publishing() as staged:
            describe(staged, screen.show)
    except RunError as error:  # such as predictions that were deleted on purpose
        screen.show(Notice(f"There is no report: {first_line(error)}", warning=True))


@contextmanager
def _withdrawn_if_refused(run: RunFolder, job: Job) -> Iterator[None]:
    """Some settings can be judged only by the task or the device, once the new run has its folder."""
    try:
        yield
    except (Interrupted, PeerLost):
        raise
    except GlotfitError:
        if job.is_new:
            with suppress(GlotfitError):  # the first error is the one to tell
                jobs.withdraw(run, job)
                run.push()
        raise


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
        folder = run.current()
        if folder.start.is_dir() and not folder.finished:
            advice = f"Go on with: {run.resume_command}"
        else:
            advice = "Repeat the command to go on."
        raise Interrupted(f"Stopped. {advice}", getattr(interrupt, "signal_number", signal.SIGINT)) from None
