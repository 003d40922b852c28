"""Getting a run's folder ready to train in: making a new run, or making sure that the one there fits.

The main process does this while it holds the run's lock. Until `commit`, nothing that an earlier command has
trained is changed, so a refusal loses nothing.
"""

import platform
import subprocess
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from glotfit._version import __version__
from glotfit.commands.calibrate import require_calibration_rows
from glotfit.commands.model_files import save_model
from glotfit.commands.request import Request
from glotfit.commands.training import data
from glotfit.commands.tuning.state import discard_search
from glotfit.config.base import as_strings
from glotfit.config.commands import ResumeOptions
from glotfit.config.data import DATA_KEYS
from glotfit.config.files import config_text
from glotfit.config.students import StudentSettings
from glotfit.config.train import StopOptions, TrainSettings
from glotfit.data import Corpus
from glotfit.data.rows.cache import stored_arrays
from glotfit.engine import hardware
from glotfit.engine.distributed.backends import check_backend
from glotfit.engine.distributed.group import Group
from glotfit.engine.precision import new_run_precision, resumed_precision, training_runtime
from glotfit.engine.process import private_random_state
from glotfit.engine.runtime import Runtime, seed_torch
from glotfit.engine.threads import usable_cores, using_threads
from glotfit.errors import GlotfitError, RunError, SettingsError, missing_extra
from glotfit.models.loading.hub import find_local, origin
from glotfit.models.loading.pretrained import offer_tokenizer
from glotfit.models.lora import refuse_foreign_adapters
from glotfit.report.log import check_trackers
from glotfit.report.terminal.check import print_check, print_findings
from glotfit.report.terminal.screen import Screen
from glotfit.runs import ownership, publishing, rows
from glotfit.runs.folder import RunFolder
from glotfit.runs.records import MODEL_FORMAT, RUN_FORMAT, ModelInfo, RunRecord, SplitSummary
from glotfit.storage import disk
from glotfit.storage.urls import is_url
from glotfit.tasks import run_settings, task_spec

# The key in run.json of a run that `tune` made.
TUNED = "tuned"


@dataclass
class Job:
    """The training that a command is to do. The main process makes it, and sends it to the others."""

    # The run itself, or the successor inside it that is to replace it.
    folder: RunFolder
    # Whether this command made that folder, so that a refusal must take it away again.
    is_new: bool = False
    # Settings that differ from the stored ones, and what run.json is then to list as requested.
    changes: dict[str, Any] = field(default_factory=dict)
    requested: dict[str, Any] | None = None
    # Whether a finished run is trained further.
    extends: bool = False

    @property
    def has_steps(self) -> bool:
        return self.extends or not self.folder.finished

    def settings(self) -> TrainSettings:
        """What to train with. An `auto` device is chosen afresh, as the machine may have changed."""
        requested = self.folder.read_record().requested if self.requested is None else self.requested
        stored = run_settings(self.folder).model_copy(update=self.changes)
        device = requested.get("device", "auto")
        precision = requested.get("precision", "auto")
        if precision == "auto":
            precision = resumed_precision(stored.precision, device)
        return stored.model_copy(update={"device": device, "precision": precision})


# `train`


def train_job(request: Request, group: Group, workdir: Path, screen: Screen) -> Job:
    """Make the run, or confirm that it is the one in the folder."""
    run = request.run
    run.check_free()  # a remote folder can be seen only now
    with using_threads(request.settings.threads):
        runtime = training_runtime(request.settings, group)
        check_dependencies(request.settings, runtime)
        if run.exists:
            run.read_record()  # a run of a newer format is not ours to replace
        if run.has_work and not request.overwrite:
            return _repeat(request, runtime, workdir)
        return _create(request, runtime, workdir, screen)


def _create(request: Request, runtime: Runtime, workdir: Path, screen: Screen) -> Job:
    settings = request.settings
    corpus = request.corpus(workdir)
    print_check(corpus, screen.console, brief=True)
    if "keep_texts" not in settings.model_fields_set and data.hides_replayed_texts(settings, corpus):
        screen.say(f"{settings.model} keeps no texts, so neither does this run, which replays them.")
        settings = settings.model_copy(update={"keep_texts": False})
    if corpus.valid is None:
        if settings.schedule == "plateau":
            raise SettingsError(
                "--schedule plateau needs validation data. Give --valid, or another schedule."
            )
        settings.refuse(["patience"], "needs validation data")
    if runtime.compiles and not settings.plain:
        screen.say("XLA needs static shapes, so this run uses the plain padded forward pass.")
        settings = settings.model_copy(update={"plain": True})

    # The task builds the starting model, and makes every choice that the settings leave open.
    with private_random_state():
        seed_torch(settings.seed)
        spec = task_spec(request.task).for_settings(dict(settings))
        start = spec.task_class().start(settings, corpus, screen.show)
    backend = start.predictor.torch_backend
    refuse_foreign_adapters(backend.network, start.settings.model or "")
    print_findings(start.findings, screen.console)

    precision = new_run_precision(settings, runtime, backend.network, spec.learns_in_int8)
    checked = corpus.with_findings(start.findings)
    record = _new_record(request, checked, runtime, precision, bool(backend.fallback), settings.keep_texts)
    base = origin(start.settings.model or "", start.folder)
    info = ModelInfo(
        format_version=MODEL_FORMAT,
        task=request.task,
        columns=corpus.columns,
        languages=corpus.languages if settings.detect_lang else {},
        base=base,
    )
    machine = {"device": _device(settings, runtime), "precision": precision}
    stored_settings = start.settings.model_copy(update=request.stored_specs() | machine)
    run_json = record.to_json()
    if tuned := request.tuned:
        # Only now, as the epochs are to be those that the task chooses without a time limit.
        stored_settings = stored_settings.model_copy(update={"max_minutes": tuned.minutes_left()})
        run_json[TUNED] = {"command": tuned.command, "results": tuned.results}

    # A run that has something to lose stays whole, while its successor trains in a folder inside it.
    folder = request.run.new_successor() if request.run.has_work else request.run
    with folder.replacing() as staged:
        disk.write_json(staged.record, run_json)
        write_config(staged, request.task, stored_settings)
        rows.store_corpus(staged, corpus, workdir)
        data.store_learned(
            staged, data.inherited_rows(request.task, settings)
        )  # its own rows join with its model
        save_model(start.predictor, staged.start, info, editable=False)
        for name, arrays in start.kept.items():
            stored_arrays(staged.checkpoints / name, [arrays].copy)
    offer_tokenizer(folder.start, getattr(start.predictor, "tokenizer", None))
    return Job(folder, is_new=True)


def _new_record(
    request: Request, corpus: Corpus, runtime: Runtime, precision: str, plain: bool, keep_texts: bool
) -> RunRecord:
    packages = {name: metadata.version(name) for name in ("torch", "transformers", "tokenizers", "numpy")}
    splits = corpus.splits() | {"train": corpus.all_training}
    return RunRecord(
        format_version=RUN_FORMAT,
        task=request.task,
        id=uuid.uuid4().hex[:16],
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        versions={"glotfit": __version__, "python": platform.python_version(), **packages},
        hardware={
            "device": str(runtime.device),
            "name": hardware.device_name(runtime.device),
            "precision": precision,
            "cores": usable_cores(),
            "processes": runtime.group.size,
            "system": platform.platform(),
        },
        git_commit=_git_commit(),
        requested=_requested(request.settings),
        data={name: SplitSummary(rows=len(own), fingerprint=own.fingerprint) for name, own in splits.items()},
        check=corpus.to_json(keep_texts=keep_texts),
        plain=plain,
        sources=_source_checksums(request.settings),
    )


def tuned_record(record: RunRecord) -> dict[str, Any]:
    """The `command` and the `results` of `Tuned`, or nothing if `tune` did not make this run."""
    return dict((record.model_extra or {}).get(TUNED, {}))


def _source_checksums(settings: TrainSettings) -> dict[str, int]:
    """Of the weights of each local model that the run starts from or learns from, and of a remote teacher."""
    checksums = {}
    for setting in ("model", "teacher", "char_model"):
        weights: list[Path] = []
        for name in as_strings(getattr(settings, setting, None) or []):
            is_teacher = setting == "teacher" or isinstance(settings, StudentSettings)
            if Path(name).is_absolute() or (is_teacher and is_url(name)):
                with suppress(GlotfitError):  # a run goes on without the model that it started from
                    folder = find_local(name)
                    weights += sorted(folder.glob("*.safetensors")) if folder else []
                    weights += sorted(folder.glob("member-*/**/*.safetensors")) if folder else []
        if weights:
            checksums[setting] = disk.checksum(*weights)
    return checksums


def _git_commit() -> str | None:
    """Of the user's project: the repository around the current folder."""
    try:
        found = subprocess.run(
            ["git", "rev-parse", "HEAD"], capture_output=True, text=True, timeout=5, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return found.stdout.strip()


def _repeat(request: Request, runtime: Runtime, workdir: Path) -> Job:
    """A command that is given again goes on with its run. Any other is refused."""
    run = request.run
    settings = request.settings
    folder = run.current()
    # The command may also be that of a finished run whose successor was left unfinished.
    if folder is not run and run.finished and _setting_differences(folder, request):
        folder = run
    record = folder.read_record()
    differences = _setting_differences(folder, request)
    if not differences:
        corpus = request.corpus(workdir, split_as=folder)
        differences = data.data_differences(record, corpus)
    if differences:
        raise RunError(
            f"{run} holds a different run: {'; '.join(differences)}.\n"
            f"Choose another --out, add --overwrite to replace it, or go on with it: {run.resume_command}"
        )

    job = Job(folder)
    if not folder.finished or record.extension:
        # The data may have moved, and the machine may be another.
        operational = settings.model_dump(include=set(settings.operational))
        precision = _repeated_precision(folder, settings, runtime)
        machine = {"device": _device(settings, runtime), "precision": precision}
        changes = (record.extension or {}) | operational | request.stored_specs() | machine
        requested = {name: value for name, value in record.requested.items() if name not in operational}
        requested |= {name: value for name, value in _requested(settings).items() if name in operational}
        job = Job(folder, changes=changes, requested=requested, extends=folder.finished)
    if (job.has_steps or run_settings(folder).keep_texts) and not rows.has_rows(folder):
        data.restore_rows(folder, corpus, workdir)
    return job


def _setting_differences(folder: RunFolder, request: Request) -> list[str]:
    """A setting is the same if it equals what was asked for then, or what glotfit chose then."""
    record = folder.read_record()
    if record.task != request.task:
        return [f"its task is {record.task}, not {request.task}"]
    if record.members:
        return ["it is a blend"]
    stored = run_settings(folder).model_copy(update=record.extension)
    settings = request.settings
    differences = []
    for name, declared in type(settings).model_fields.items():
        if name in settings.operational or name in DATA_KEYS:
            continue
        now = getattr(settings, name)
        chosen = getattr(stored, name)
        is_as_asked = now == record.requested.get(name, declared.default)
        if name == "freeze" and name in settings.model_fields_set and settings.preset == "none":
            is_as_asked = False  # saying "none" differs from leaving it to glotfit, which may freeze layers
        if now != chosen and not is_as_asked:
            differences.append(f"{settings.spelling(name)} was {_shown(chosen)}, and is now {_shown(now)}")
    if not differences:
        for name, checksum in _source_checksums(settings).items():
            if record.sources.get(name, checksum) != checksum:
                differences.append(f"{', '.join(as_strings(getattr(settings, name)))} has other weights now")
    return differences


def _shown(value: object) -> object:
    return "not set" if value is None else value


def _requested(settings: TrainSettings) -> dict[str, Any]:
    """The settings that the user gave, apart from the data."""
    return settings.model_dump(exclude=set(DATA_KEYS), exclude_defaults=True)


def _device(settings: TrainSettings, runtime: Runtime) -> str:
    """What `auto` came to, for config.toml."""
    return runtime.device.type if settings.device == "auto" else settings.device


def _repeated_precision(folder: RunFolder, settings: TrainSettings, runtime: Runtime) -> str:
    """For config.toml. A command that leaves the precision open goes on in the one that the run has."""
    precision: str = settings.precision
    if precision == "auto":
        precision = resumed_precision(run_settings(folder).precision, settings.device)
    return runtime.precision if precision == "auto" else precision


def check_dependencies(settings: TrainSettings, runtime: Runtime) -> None:
    check_backend(settings, runtime)
    check_trackers(settings.track)
    if settings.lora:
        missing_extra("peft", "--lora", extra="lora")


# `resume`


def resume_job(run: RunFolder, options: ResumeOptions, group: Group, workdir: Path) -> Job:
    """A new stop replaces the old ones, and extends a finished run."""
    folder = run.current()
    record = folder.read_record()
    if record.members:
        raise RunError(
            f"{run} is a blend, which has no training of its own.\n"
            "Resume the runs that it was made of, and then repeat `glotfit blend` with --overwrite."
        )
    stored = run_settings(folder)
    changes = options.model_dump(exclude_unset=True)
    if changes.pop("plain", stored.plain) != stored.plain:
        raise SettingsError("--plain cannot change within a run. Start a new one from it with --model RUN.")

    stops = options.model_dump(include=set(StopOptions.model_fields))
    has_new_stop = any(stops.values()) and stops != stored.model_dump(include=set(stops))
    if any(stops.values()):
        changes |= stops
    job = Job(
        folder,
        changes=(record.extension or {}) | changes,
        requested=record.requested | changes,
        extends=folder.finished and (has_new_stop or bool(record.extension)),
    )

    settings = job.settings()
    runtime = training_runtime(settings, group)
    check_dependencies(settings, runtime)
    if runtime.compiles and not stored.plain:
        raise SettingsError(
            f"{run} began on the fast path, which XLA cannot run.\n"
            f"Go on with --device cpu or cuda, or start a new run from its result with --model {run}"
        )

    if job.extends:
        require_calibration_rows(folder)
    if job.has_steps:
        require_start(folder)
        _restore_missing_rows(folder, workdir)
    elif settings.keep_texts:
        with suppress(GlotfitError):  # a finished run is whole without them
            _restore_missing_rows(folder, workdir)
    return job


def _restore_missing_rows(run: RunFolder, workdir: Path) -> None:
    if not rows.has_rows(run):
        data.restore_rows(run, data.run_corpus(run, workdir), workdir)


def require_start(run: RunFolder) -> None:
    if run.start.is_dir():
        return
    if run.model.is_dir():
        raise RunError(f"{run.start} is gone, so this run cannot go on. Start a new one with --model {run}")
    raise RunError(f"{run} stopped before its first step. Repeat the `glotfit train` command.")


# Recording the job, or taking it back


def commit(run: RunFolder, job: Job, scored_splits: list[str]) -> None:
    """Record the job. Call it once all that could refuse the command has passed."""
    folder = job.folder
    _refuse_collisions(run, folder, scored_splits)
    record = folder.read_record().to_json()
    updates: dict[str, Any] = {}
    if job.requested is not None:
        updates["requested"] = job.requested
    if job.extends:
        # config.toml goes on describing the finished results until new ones replace them.
        updates["extension"] = job.changes
    if record | updates != record:
        disk.write_json(folder.record, record | updates)
    if job.changes and not job.extends:
        with folder.publishing() as staged:
            write_config(staged, record["task"], run_settings(folder).model_copy(update=job.changes))
    if job.is_new:
        discard_search(run)
        for successor in run.successors():
            if successor.path != folder.path:
                _discard_successor(successor)


def _refuse_collisions(run: RunFolder, folder: RunFolder, scored_splits: list[str]) -> None:
    """Find out now, and not after hours of training, if the user's own files have the names of results."""
    own = folder.own_files()
    start = folder.start.relative_to(folder.path).as_posix()
    model = [name.replace(start, "model", 1) for name in own if name.startswith(f"{start}/")]
    predictions = [f"predictions/{split}.jsonl" for split in scored_splits]
    publishing.refuse_collisions(run.path, [*own, *model, *predictions])


def rollback(job: Job) -> None:
    """After a refusal, take away a new run that has nothing to lose, so that it is in no one's way."""
    folder = job.folder
    if not job.is_new or folder.has_work:
        discard_unwanted_texts(folder)
    elif folder.is_successor:
        _discard_successor(folder)
    else:
        publishing.discard_run(folder.path)


def _discard_successor(successor: RunFolder) -> None:
    with disk.writing(successor.path):
        if successor.exists:
            suffix = ownership.events_suffix(successor.read_record())
            for path in successor.home.glob(f"tensorboard/*{suffix}"):
                path.unlink()
        successor.record.unlink(missing_ok=True)  # first, so that what a kill leaves is no run
        disk.remove(successor.path)


def discard_unwanted_texts(run: RunFolder) -> None:
    """Under `--no-keep-texts`, a run has its rows only while it trains."""
    if run.finished and not run.read_record().extension and not run_settings(run).keep_texts:
        rows.discard_texts(run)


def write_config(folder: RunFolder, task: str, settings: TrainSettings) -> None:
    with disk.new_file(folder.config) as file:
        file.write(config_text(task, settings))
