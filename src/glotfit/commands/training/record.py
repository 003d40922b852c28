"""run.json: what a run was asked to do and with what, and whether a repeated command asks the same."""

import platform
import subprocess
import uuid
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

from glotfit._version import __version__
from glotfit.commands.request import DATA_KEYS, Request
from glotfit.config.train import TrainSettings
from glotfit.data import Corpus, recorded_in_format_1
from glotfit.engine import hardware
from glotfit.engine.runtime import Runtime
from glotfit.engine.threads import usable_cores
from glotfit.runs.records import RUN_FORMAT, RunRecord, SplitSummary

_SPLIT_NAMES = {"train": "training", "valid": "validation", "test": "test"}


def new_record(request: Request, corpus: Corpus, runtime: Runtime) -> RunRecord:
    packages = {name: metadata.version(name) for name in ("torch", "transformers", "tokenizers", "numpy")}
    return RunRecord(
        format_version=RUN_FORMAT,
        task=request.task,
        id=uuid.uuid4().hex[:16],
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        versions={"glotfit": __version__, "python": platform.python_version(), **packages},
        hardware={
            "device": str(runtime.device),
            "name": hardware.device_name(runtime.device),
            "precision": runtime.precision,
            "cores": usable_cores(),
            "processes": runtime.group.size,
            "system": platform.platform(),
        },
        git_commit=_git_commit(),
        requested=requested(request.settings),
        data=_summaries(corpus),
        check=corpus.to_json(keep_texts=request.settings.keep_texts),
        reading=corpus.recorded,
    )


def requested(settings: TrainSettings) -> dict[str, Any]:
    """The settings that the user gave, apart from the data."""
    return settings.model_dump(exclude=set(DATA_KEYS), exclude_defaults=True)


def reading(record: RunRecord) -> dict[str, Any]:
    """The rules and choices to read the run's data by again."""
    return record.reading or recorded_in_format_1(record.check, record.to_json()["data"])


def _git_commit() -> str | None:
    """Of the user's project: the repository around the current folder."""
    try:
        found = subprocess.run(
            ["git", "rev-parse", "HEAD"], capture_output=True, text=True, timeout=5, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return found.stdout.strip()


def _summaries(corpus: Corpus) -> dict[str, SplitSummary]:
    splits = {"train": corpus.all_training, "valid": corpus.valid, "test": corpus.test}
    return {
        name: SplitSummary(rows=len(split), fingerprint=split.fingerprint)
        for name, split in splits.items()
        if split
    }


def data_differences(record: RunRecord, corpus: Corpus) -> list[str]:
    """Data is compared by its rows, so it may move."""
    summaries = _summaries(corpus)
    differences = []
    for name, word in _SPLIT_NAMES.items():
        then = record.data.get(name)
        now = summaries.get(name)
        if then != now:
            rows_then = then.rows if then else 0
            rows_now = now.rows if now else 0
            differences.append(f"the {word} data differs ({rows_then:,} rows then, {rows_now:,} now)")
    return differences


def setting_differences(record: RunRecord, stored: TrainSettings, request: Request) -> list[str]:
    """A setting is the same if it equals what was asked for then, or what glotfit chose then."""
    if record.task != request.task:
        return [f"its task is {record.task}, not {request.task}"]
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
    return differences


def _shown(value: object) -> object:
    return "not set" if value is None else value
