"""Getting a run folder ready to train in: making a new one, or making sure that an old one fits.

Nothing here removes or changes what an earlier command has trained. The functions need the run's lock.
"""

from typing import Any

from glotfit.commands.request import DATA_KEYS, Request, Scratch, read_corpus
from glotfit.commands.store import save_model
from glotfit.commands.training import record as records
from glotfit.commands.training.job import Job, job_in, keep_inputs, write_config
from glotfit.config.commands import ResumeOptions
from glotfit.config.train import StopOptions, TrainSettings
from glotfit.data import Corpus
from glotfit.engine.distributed.backends import check_backend
from glotfit.engine.distributed.group import Group
from glotfit.engine.process import private_random_state
from glotfit.engine.runtime import Runtime, seed_torch
from glotfit.errors import DataError, GlotfitError, RunError, SettingsError, first_line, missing_extra
from glotfit.models.loading.origin import origin
from glotfit.models.loading.pretrained import offer_tokenizer
from glotfit.models.lora import refuse_foreign_adapters
from glotfit.models.packed.families import ENCODERS
from glotfit.report.terminal.check import print_check, print_findings
from glotfit.report.terminal.screen import Screen
from glotfit.report.trackers import check_trackers
from glotfit.runs import disk
from glotfit.runs.folder import RunFolder
from glotfit.runs.records import MODEL_FORMAT, ModelInfo
from glotfit.tasks import task_spec


def set_up(request: Request, runtime: Runtime, scratch: Scratch, screen: Screen) -> tuple[Job, Corpus]:
    """Check the data, then make the run or confirm that it is the one in the folder."""
    run = request.run
    _check_means(request.settings, runtime)
    if run.exists:
        run.read_record()  # a run of a newer format is not ours to replace
    if run.has_work and not request.overwrite:
        return _repeat(request, runtime, scratch)
    corpus = read_corpus(request.task, request.settings.data, request.settings, scratch, request.recorded)
    print_check(corpus, screen.console, brief=True)
    return _create(request, corpus, runtime, scratch, screen), corpus


def _check_means(settings: TrainSettings, runtime: Runtime) -> None:
    check_backend(settings, runtime)
    check_trackers(settings.track)
    if settings.lora:
        missing_extra("peft", "--lora", extra="lora")


def _machine(settings: TrainSettings, runtime: Runtime) -> dict[str, Any]:
    """What `auto` came to, for config.toml."""
    device = runtime.device.type if settings.device == "auto" else settings.device
    return {"device": device, "precision": runtime.precision}


def _create(request: Request, corpus: Corpus, runtime: Runtime, scratch: Scratch, screen: Screen) -> Job:
    run = request.run
    settings = request.settings
    if corpus.valid is None:
        if settings.schedule == "plateau":
            raise SettingsError(
                "--schedule plateau needs validation data. Give --valid, or another schedule."
            )
        settings.refuse(["patience"], "needs validation data")
    if runtime.compiles and not settings.plain:
        screen.say("XLA needs static shapes, so this run uses the plain padded forward pass.")
        settings = settings.model_copy(update={"plain": True})

    with private_random_state():
        seed_torch(settings.seed)
        spec = task_spec(request.task).for_settings(dict(settings))
        start = spec.task_class().start(settings, corpus, screen.show)
    refuse_foreign_adapters(start.predictor.network, start.settings.model or "")
    print_findings(start.findings, screen.console)
    corpus.findings.extend(start.findings)
    base = origin(start.settings.model or "", start.folder)
    info = ModelInfo(format_version=MODEL_FORMAT, task=request.task, columns=corpus.columns, base=base)

    # A run that has something to lose stays whole, while its successor trains in a folder inside it.
    folder = run.new_successor() if run.has_work else run
    with folder.replacing() as staged:
        record = records.new_record(request, corpus, runtime).to_json() | {"packed_encoders": list(ENCODERS)}
        disk.write_json(staged.record, record)
        save_model(start.predictor, staged.start, info)
        settings, new_inputs = keep_inputs(run, start.settings, scratch.inputs)
        write_config(staged, request.task, settings.model_copy(update=_machine(settings, runtime)))
    offer_tokenizer(folder.start, getattr(start.predictor, "tokenizer", None))
    return job_in(folder, is_new=True, new_inputs=new_inputs)


def _repeat(request: Request, runtime: Runtime, scratch: Scratch) -> tuple[Job, Corpus]:
    """A command that is given again goes on with its run. Any other is refused."""
    run = request.run
    folder = run.current()
    # The command may also be that of a finished run whose successor was left unfinished.
    if folder is not run and run.finished and _setting_differences(folder, request):
        folder = run
    differences = _setting_differences(folder, request)
    if not differences:
        record = folder.read_record()
        corpus = read_corpus(
            request.task, request.settings.data, request.settings, scratch, records.reading(record)
        )
        differences = records.data_differences(record, corpus)
    if differences:
        raise RunError(
            f"{run} holds a different run: {'; '.join(differences)}.\n"
            f"Choose another --out, add --overwrite to replace it, or go on with it: {run.resume_command}"
        )
    if folder.finished and not record.extension:
        return job_in(folder), corpus

    # The data may have moved, and the machine may be another.
    settings, new_inputs = keep_inputs(run, request.settings, scratch.inputs)
    changes = settings.model_dump(include={*settings.operational, *DATA_KEYS}) | _machine(settings, runtime)
    requested = {name: value for name, value in record.requested.items() if name not in settings.operational}
    for name, value in records.requested(settings).items():
        if name in settings.operational:
            requested[name] = value
    changes = (record.extension or {}) | changes
    job = job_in(folder, changes=changes, requested=requested, extends=folder.finished, new_inputs=new_inputs)
    return job, corpus


def _setting_differences(folder: RunFolder, request: Request) -> list[str]:
    record = folder.read_record()
    stored = folder.read_settings().model_copy(update=record.extension)
    return records.setting_differences(record, stored, request)


def amend(run: RunFolder, options: ResumeOptions, group: Group) -> Job:
    """The job that `resume` asks for. A new stop replaces the old ones, and extends a finished run."""
    folder = run.current()
    record = folder.read_record()
    stored = folder.read_settings()
    changes = options.model_dump(exclude_unset=True)
    if changes.pop("plain", stored.plain) != stored.plain:
        raise SettingsError("--plain cannot change within a run. Start a new one from it with --model RUN.")

    stops = options.model_dump(include=set(StopOptions.model_fields))
    has_new_stop = any(stops.values()) and stops != stored.model_dump(include=set(stops))
    if any(stops.values()):
        changes |= stops
    extends = folder.finished and (has_new_stop or bool(record.extension))
    job = job_in(
        folder,
        changes=(record.extension or {}) | changes,
        requested=record.requested | changes,
        extends=extends,
    )

    wanted = job.settings(run)
    runtime = Runtime(wanted, group)
    _check_means(wanted, runtime)
    if runtime.compiles and not stored.plain:
        raise SettingsError(
            f"{run} began on the fast path, which XLA cannot run.\n"
            f"Go on with --device cpu or cuda, or start a new run from its result with --model {run}"
        )
    return job


def reread_corpus(run: RunFolder, settings: TrainSettings, scratch: Scratch) -> Corpus:
    """The run's data, read by the rules that the run began with. It must still have the same rows."""
    record = run.read_record()
    try:
        corpus = read_corpus(record.task, settings.data, settings, scratch, records.reading(record))
    except DataError as error:
        raise DataError(f"{error}\nIf the run's data has moved, correct its path in {run.config}.") from None
    differences = records.data_differences(record, corpus)
    if not differences:
        return corpus
    advice = f"Put the data back as it was, or start a new run. The run reads: {', '.join(settings.data)}"
    if not record.reading:
        advice += (
            "\nIf the files are unchanged, then the older glotfit that began this run misread them "
            f"in a way that this one has corrected.\nStart a new run. --model {run} begins from any model "
            "that this one has."
        )
    raise RunError(f"{run} cannot go on: {'; '.join(differences)}.\n{advice}")


def corpus_or_reason(run: RunFolder, scratch: Scratch) -> Corpus | str:
    """For a command that can do without the run's data: that data, or why it cannot be had."""
    if not run.exists:
        return "this model is not in its run's folder"
    try:
        return reread_corpus(run, current_settings(run), scratch)
    except GlotfitError as error:
        return first_line(error).rstrip(".")


def current_settings(run: RunFolder) -> TrainSettings:
    """The run's settings, with its data named so that it is found from any folder."""
    return Job().settings(run)


def require_start(run: RunFolder) -> None:
    if run.start.is_dir():
        return
    if run.model.is_dir():
        raise RunError(f"{run.start} is gone, so this run cannot go on. Start a new one with --model {run}")
    raise RunError(f"{run} stopped before its first step. Repeat the `glotfit train` command.")
