"""`tune`: search within the budget, and then train one ordinary run. `tuning/search.py` is the search."""

import hashlib
import json
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from glotfit.commands import train
from glotfit.commands.request import Request, Tuned, scratch_folders, training_request
from glotfit.commands.session import model_session
from glotfit.commands.training import data, setup
from glotfit.commands.tuning.held_out import choose_held_out
from glotfit.commands.tuning.state import Record, State, discard_search, search_folder, stored_search
from glotfit.config.commands import ResumeOptions
from glotfit.config.data import DATA_KEYS
from glotfit.config.train import StopOptions
from glotfit.data import Corpus
from glotfit.engine.distributed.group import Group, launched
from glotfit.engine.distributed.launch import workers_to_start
from glotfit.engine.learner import Diverged
from glotfit.engine.precision import training_runtime
from glotfit.engine.threads import using_threads
from glotfit.errors import Interrupted, RunError, SettingsError
from glotfit.report.terminal.screen import Screen
from glotfit.runs.folder import RunFolder
from glotfit.storage.disk import expand_home
from glotfit.tasks import TASKS, task_spec

# However late it is, the final run's steps get this share of the budget.
_LEAST_FOR_STEPS = 0.05


def tune(options: dict[str, Any], began: float) -> RunFolder:
    """Begin the search that `options` describe, or go on with it. `began` is by `time.monotonic`."""
    screen = Screen()
    with scratch_folders() as scratch:
        request = training_request(options, scratch, "tune")
        seconds = _budget(request)
        # Each start is to choose its epochs as it does without a time limit.
        request = replace(request, settings=request.settings.model_copy(update={"max_minutes": None}))
        config = options.get("config") and str(Path(expand_home(options["config"])).absolute())
        with (
            _advice_on_interrupt(request.run),
            model_session(),
            using_threads(request.settings.threads),
            request.run.lock(keep_mirror=True),
        ):
            request.run.pull()
            final = _search(request, seconds, config, began, scratch.work, screen)
        if final is None:
            operational = request.settings.model_dump(
                include=set(request.settings.operational), exclude_unset=True
            )
            kept = {name: value for name, value in operational.items() if name in ResumeOptions.offered()}
            run = train.resume(request.run.name, ResumeOptions.parse(kept))
        else:
            run = train.start_run(final)
    _say_blend(run.read_metrics(), screen)
    return run


def resume(path: str | os.PathLike[str], options: ResumeOptions) -> RunFolder:
    """Go on with the search in this folder, or else with its run."""
    began = time.monotonic()
    run = RunFolder(path)
    search = stored_search(run)
    if search is None or _made_by(run, search.command):
        return train.resume(path, options)
    if options.changed(StopOptions.model_fields):
        raise SettingsError(
            f"{run} is still being tuned, so its limits cannot change. Leave them out, or begin anew "
            "with `glotfit tune` and --overwrite."
        )
    if data.MEMORY in json.dumps(search.options):
        raise RunError(
            f"{run} is being tuned on data from memory or a pipe. Repeat `tune` with that data to go on."
        )
    return tune(search.options | options.model_dump(exclude_unset=True) | {"out": run.name}, began)


def _budget(request: Request) -> float:
    """In seconds. This also refuses what `tune` cannot do."""
    if task_spec(request.task).tuner is None:
        served = ", ".join(task for task in TASKS if task_spec(task).tuner)
        raise SettingsError(f"tune serves {served}. For {request.task}, use `glotfit train --max-minutes`.")
    if launched():
        raise SettingsError("tune runs its trials in one process, so it takes no launcher. Use --processes.")
    if request.settings.max_minutes is None:
        raise SettingsError("Say how long tune may take, as in: --max-minutes 15")
    return request.settings.max_minutes * 60


def _search(
    request: Request, seconds: float, config: str | None, began: float, workdir: Path, screen: Screen
) -> Request | None:
    """The final run. None if that is in the folder already."""
    # Optuna is imported only now, as `resume` comes through this module too.
    from glotfit.commands.tuning import outcome
    from glotfit.commands.tuning.search import Search, described

    run = request.run
    run.check_free()
    setup.check_dependencies(request.settings, training_runtime(request.settings, Group()))
    corpus = request.corpus(workdir)
    command = _digest(request, seconds, corpus)
    if not request.overwrite and _made_by(run, command):
        discard_search(run)
        return None
    held_out = choose_held_out(request, corpus, workdir)
    record = _record(request, command, seconds)
    if record.spent:
        screen.say(f"Going on with the search, of which {record.spent / 60:.1f} minutes are spent.")
    state = State(record, search_folder(run), began - record.spent)

    spec = task_spec(request.task)
    assert spec.tuner
    search = Search(spec.tuner()(spec, corpus, request.settings), held_out, state, seconds, workdir, screen)
    try:
        chosen = search.run()
    except Diverged:
        discard_search(run)
        raise RunError(
            "The loss or its gradient is not finite in the first trial.\n"
            "Tune again with a lower --lr, or with --precision fp32."
        ) from None

    verdict = "It is clearly better than the default" if chosen.changes else "No other is clearly better"
    screen.say(f"Chosen: trial {chosen.number}, {described(chosen.settings)}. {verdict}.")
    if (length := chosen.cost.affordable(search.work, search.left)) < 0.5:
        share = f"about {max(length, _LEAST_FOR_STEPS):.0%} of its usual steps"
        screen.say(f"The time allows {share}. More --max-minutes may score higher.")
    results = outcome.results(search, chosen, request, config)
    state.save()
    last_step_at = time.time() + search.left - chosen.cost.closing(search.work)
    settings = request.settings.model_copy(update=chosen.changes)
    has_workers = workers_to_start(settings.processes, settings.strategy == "deepspeed")
    return replace(
        request,
        settings=settings,
        overwrite=True,  # `_record` has made sure that any run here may go
        read_corpus=request.read_corpus if has_workers else lambda *_: corpus,
        tuned=Tuned(results, command, last_step_at, _LEAST_FOR_STEPS * seconds),
    )


def _digest(request: Request, seconds: float, corpus: Corpus) -> str:
    """Equal for two commands that differ only in the machine, or in where the data lies."""
    settings = request.settings.model_dump(
        exclude={*request.settings.operational, *DATA_KEYS}, exclude_defaults=True
    )
    described = json.dumps([request.task, seconds, settings, corpus.fingerprints()], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()[:32]


def _made_by(run: RunFolder, command: str) -> bool:
    """Whether the search of this command has ended, and the folder holds its final run."""
    if not run.exists:
        return False
    record = run.current().read_record()
    search = stored_search(run)
    is_being_replaced = search is not None and search.replaces == record.id
    return setup.tuned_record(record).get("command") == command and not is_being_replaced


def _record(request: Request, command: str, seconds: float) -> Record:
    """The stored search if it is this command's, or else a new one. Nothing is replaced unasked."""
    run = request.run
    stored = stored_search(run)
    if not request.overwrite:
        if stored and stored.command == command:
            return stored
        if run.has_work or (stored and stored.trials):
            what = "run" if run.has_work else "search"
            raise RunError(
                f"{run} holds a different {what}: its data, its settings or its --max-minutes differ.\n"
                f"Choose another --out, add --overwrite to replace it, or go on with it: {run.resume_command}"
            )
    discard_search(run)
    given = request.settings.model_dump(mode="json", exclude_unset=True) | {
        key: specs for key, specs in request.stored_specs().items() if specs
    }
    options = given | {"task": request.task, "max_minutes": seconds / 60}
    replaces = run.current().read_record().id if run.exists else None
    return Record(command=command, options=options, replaces=replaces)


def _say_blend(metrics: dict[str, Any], screen: Screen) -> None:
    tuning = metrics["tuning"]
    if blend := tuning["blend"]:
        score = next(own for own in task_spec(metrics["task"]).scores if own.name == tuning["score"])
        chosen = next(trial for trial in metrics["trials"] if trial["chosen"])
        numbers = " and ".join(map(str, blend["trials"]))
        screen.say(
            f"A blend of trials {numbers} would win: on their held-out rows its {score.title} is "
            f"{score.format(blend['score'])}, against {score.format(chosen['score'])}. To make it:\n  "
            + "\n  ".join(blend["commands"])
        )


@contextmanager
def _advice_on_interrupt(run: RunFolder) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt as interrupt:
        advice = f"Go on with: {run.resume_command}" if stored_search(run) else "Repeat the command to go on."
        raise Interrupted(f"Stopped. {advice}", getattr(interrupt, "signal_number", signal.SIGINT)) from None
