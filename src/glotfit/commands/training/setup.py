"""Getting a run folder ready to train in: making a new one, or making sure that an old one fits."""

import shutil
from pathlib import Path

from glotfit.commands.request import DATA_KEYS, Request, Scratch, anchored, read_corpus
from glotfit.commands.store import save_model
from glotfit.commands.training import record as records
from glotfit.config.commands import ResumeOptions
from glotfit.config.files import config_text
from glotfit.config.train import StopOptions, TrainSettings
from glotfit.data import Corpus
from glotfit.engine.distributed.backends import check_backend
from glotfit.engine.distributed.group import Group
from glotfit.engine.runtime import Runtime, seed_torch
from glotfit.errors import DataError, RunError, SettingsError
from glotfit.models.loading.origin import origin
from glotfit.report.terminal.check import print_check, print_findings
from glotfit.report.terminal.screen import Screen
from glotfit.report.trackers import check_trackers
from glotfit.runs import disk
from glotfit.runs.folder import RunFolder
from glotfit.tasks import task_spec


def set_up(request: Request, runtime: Runtime, scratch: Scratch, screen: Screen) -> Corpus:
    """Check the data, then make the run or confirm that it is the one in the folder. Needs the run's lock."""
    run, settings = request.run, request.settings
    _check_means(settings, runtime)
    # A run that was killed before it had its starting model has nothing to lose.
    has_work = run.exists and (run.start.is_dir() or run.finished or run.log.exists())
    record = run.read_record() if has_work and not request.overwrite else None
    corpus = read_corpus(request.task, settings.data, settings, scratch)
    if record is None:
        print_check(corpus, screen.console, brief=True)
        _create(request, corpus, runtime, scratch, screen)
        return corpus
    stored = run.read_settings()
    if differences := records.setting_differences(record, stored, request) or records.data_differences(
        record, corpus
    ):
        raise RunError(
            f"{run} holds a different run: {'; '.join(differences)}.\n"
            f"Choose another --out, add --overwrite to replace it, or go on with it: {run.resume_command}"
        )
    if not run.finished:
        changeable = settings.model_dump(include={*settings.operational, *DATA_KEYS})
        _write_config(run, request.task, _resolved(stored.model_copy(update=changeable), runtime), scratch)
        disk.write_json(run.record, record | {"requested": _updated(record["requested"], settings)})
    return corpus


def _check_means(settings: TrainSettings, runtime: Runtime) -> None:
    check_backend(settings, runtime)
    check_trackers(settings.track)


def _updated(requested: dict[str, object], settings: TrainSettings) -> dict[str, object]:
    kept = {name: value for name, value in requested.items() if name not in settings.operational}
    return kept | {
        name: value for name, value in records.requested(settings).items() if name in settings.operational
    }


def _resolved(settings: TrainSettings, runtime: Runtime) -> TrainSettings:
    device = runtime.device.type if settings.device == "auto" else settings.device
    return settings.model_copy(update={"device": device, "precision": runtime.precision})


def _create(request: Request, corpus: Corpus, runtime: Runtime, scratch: Scratch, screen: Screen) -> None:
    run, settings = request.run, request.settings
    if settings.model and Path(settings.model) in (run.path.resolve(), run.model.resolve(), Path(run.name)):
        raise SettingsError("--model and --out are the same run, which would be lost. Choose another --out.")
    if corpus.valid is None:
        if settings.schedule == "plateau":
            raise SettingsError(
                "--schedule plateau needs validation data. Give --valid, or another schedule."
            )
        settings.refuse(["patience"], "needs validation data")
    if runtime.compiles and not settings.plain:
        screen.say("XLA needs static shapes, so this run uses the plain padded forward pass.")
        settings = settings.model_copy(update={"plain": True})
    seed_torch(settings.seed)
    start = task_spec(request.task).task_class().start(settings, corpus, screen.show)
    print_findings(start.findings, screen.console)
    corpus.findings.extend(start.findings)
    base = origin(start.settings.model or "", start.folder)
    # Only now, with nothing left that the user could have got wrong, is an older run replaced.
    run.clear()
    disk.write_json(run.record, records.new_record(request, corpus, runtime))
    _write_config(run, request.task, _resolved(start.settings, runtime), scratch)
    save_model(start.predictor, run.start, {"task": request.task, "columns": corpus.columns, "base": base})


def _write_config(run: RunFolder, task: str, settings: TrainSettings, scratch: Scratch | None = None) -> None:
    """Staged inputs move into the run, and are named relative to it so that it can move."""
    homes = [run.inputs.absolute()]
    if scratch and any(scratch.inputs.iterdir()):
        with disk.writing(run.inputs):
            shutil.copytree(scratch.inputs, run.inputs, dirs_exist_ok=True)
        homes.append(scratch.inputs)
    specs = {key: getattr(settings, key) for key in DATA_KEYS}
    for home in homes:
        specs = {key: [spec.replace(str(home), run.inputs.name) for spec in specs[key]] for key in specs}
    with disk.new_file(run.config) as file:
        file.write(config_text(task, settings.model_copy(update=specs)))


def current_settings(run: RunFolder) -> TrainSettings:
    """The run's settings. What was `auto` is chosen afresh, as the machine may have changed."""
    settings, requested = run.read_settings(), run.read_record()["requested"]
    values = anchored(settings.model_dump(include=set(DATA_KEYS)), run.path.absolute())
    return settings.model_copy(
        update=values | {name: requested.get(name, "auto") for name in ("device", "precision")}
    )


def amend(run: RunFolder, options: ResumeOptions, group: Group) -> None:
    """Record what `resume` was told. A new stop replaces the old ones and reopens a finished run."""
    record, settings = run.read_record(), run.read_settings()
    changes = options.model_dump(exclude_unset=True)
    if changes.pop("plain", settings.plain) != settings.plain:
        raise SettingsError("--plain cannot change within a run. Start a new one from it with --model RUN.")
    # Refused here, a device or a back end that this machine lacks is not recorded.
    wanted = current_settings(run).model_copy(update=changes)
    runtime = Runtime(wanted, group)
    _check_means(wanted, runtime)
    if runtime.compiles and not settings.plain:
        raise SettingsError(
            f"{run} began on the fast path, which XLA cannot run.\n"
            f"Go on with --device cpu or cuda, or start a new run from its result with --model {run}"
        )
    stops = options.model_dump(include=set(StopOptions.model_fields))
    extends = any(stops.values()) and stops != settings.model_dump(include=set(stops))
    if extends:
        _require_start(run)
        changes |= stops
        with disk.writing(run.metrics):
            disk.remove(run.metrics)
            disk.remove(run.report)
    if changes and not run.finished:
        _write_config(run, record["task"], settings.model_copy(update=changes))
        disk.write_json(run.record, record | {"requested": record["requested"] | changes})


def _require_start(run: RunFolder) -> None:
    if run.start.is_dir():
        return
    if run.model.is_dir():
        raise RunError(f"{run.start} is gone, so this run cannot go on. Start a new one with --model {run}")
    raise RunError(f"{run} stopped before its first step. Repeat the `glotfit train` command.")


def reread_corpus(run: RunFolder, settings: TrainSettings, scratch: Scratch) -> Corpus:
    _require_start(run)
    record = run.read_record()
    try:
        corpus = read_corpus(record["task"], settings.data, settings, scratch)
    except DataError as error:
        raise DataError(f"{error}\nIf the run's data has moved, correct its path in {run.config}.") from None
    if differences := records.data_differences(record, corpus):
        raise RunError(
            f"{run} cannot go on: {'; '.join(differences)}.\n"
            f"Put the data back as it was, or start a new run. The run reads: {', '.join(settings.data)}"
        )
    return corpus
