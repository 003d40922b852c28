"""`train` and `resume`."""

import os
from pathlib import Path
from typing import Any

from glotfit.commands.request import Request, anchored, scratch_folders, training_request
from glotfit.commands.training.trainer import run_job
from glotfit.config.commands import ResumeOptions
from glotfit.engine.distributed.group import launched
from glotfit.engine.distributed.launch import in_workers, workers_to_start
from glotfit.runs.folder import RunFolder
from glotfit.tasks import run_settings


def train(options: dict[str, Any]) -> RunFolder:
    """Start the run that `options` describe, or go on with it if it is there already."""
    with scratch_folders() as scratch:
        return start_run(training_request(options, scratch))


def start_run(request: Request) -> RunFolder:
    settings = request.settings
    _launch(workers_to_start(settings.processes, settings.strategy == "deepspeed"), request.run, request)
    return request.run.readable()


def resume(path: str | os.PathLike[str], options: ResumeOptions) -> RunFolder:
    """Go on with a run. A new stop trains a finished one further."""
    run = RunFolder(path)
    changes = options.updated(**anchored(options.model_dump(exclude_unset=True), Path.cwd()))
    count = workers_to_start(changes.processes)
    if not launched():
        if run.remote:
            with run.lock(keep_mirror=True):
                run.pull()
        run.read_record()  # refuses a wrong path before the lock would make it
        folder = run.current()
        updates = (folder.read_record().extension or {}) | changes.model_dump(exclude_unset=True)
        settings = run_settings(folder).model_copy(update=updates)
        count = workers_to_start(settings.processes, settings.strategy == "deepspeed")
    _launch(count, run, changes)
    return run.readable()


def _launch(workers: int, run: RunFolder, request: Request | ResumeOptions) -> None:
    if workers:
        in_workers(workers, run_job, run, request)
    else:
        run_job(run, request)
