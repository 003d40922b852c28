"""run.json: what a run was asked to do and with what, and whether a repeated command asks the same."""

import platform
import re
import subprocess
import uuid
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

from glotfit._version import __version__
from glotfit.commands.request import DATA_KEYS, Request
from glotfit.config.train import TrainSettings
from glotfit.data import Corpus
from glotfit.engine import hardware
from glotfit.engine.runtime import Runtime
from glotfit.runs.folder import FORMAT_VERSION

_SPLIT_NAMES = {"train": "training", "valid": "validation", "test": "test"}


def _git_commit() -> str | None:
    """Of the user's project: the repository around the current folder."""
    try:
        found = subprocess.run(
            ["git", "rev-parse", "HEAD"], capture_output=True, text=True, timeout=5, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return found.stdout.strip()


def fingerprints(corpus: Corpus) -> dict[str, Any]:
    splits = {name: getattr(corpus, name) for name in _SPLIT_NAMES}
    return {
        name: {"rows": len(split), "fingerprint": split.fingerprint}
        for name, split in splits.items()
        if split
    }


def requested(settings: TrainSettings) -> dict[str, Any]:
    return settings.model_dump(exclude=set(DATA_KEYS), exclude_defaults=True)


def _without_quotes(check: dict[str, Any]) -> dict[str, Any]:
    """Findings quote the data. A quote may itself hold any mark, so all from the first to the last goes."""
    findings = [
        own | {"message": re.sub(r"(?s)(?<!\w)'.*'", "'…'", own["message"])} for own in check["findings"]
    ]
    return check | {"findings": findings}


def new_record(request: Request, corpus: Corpus, runtime: Runtime) -> dict[str, Any]:
    packages = {name: metadata.version(name) for name in ("torch", "transformers", "tokenizers", "numpy")}
    return {
        "format_version": FORMAT_VERSION,
        "task": request.task,
        "id": uuid.uuid4().hex[:16],
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"glotfit": __version__, "python": platform.python_version(), **packages},
        "hardware": {
            "device": str(runtime.device),
            "name": hardware.device_name(runtime.device),
            "precision": runtime.precision,
            "cores": hardware.usable_cores(),
            "processes": runtime.group.size,
            "system": platform.platform(),
        },
        "git_commit": _git_commit(),
        "requested": requested(request.settings),
        "data": fingerprints(corpus),
        "check": corpus.to_json() if request.settings.keep_texts else _without_quotes(corpus.to_json()),
    }


def data_differences(record: dict[str, Any], corpus: Corpus) -> list[str]:
    """Data is compared by its rows, so it may move."""
    now, none = fingerprints(corpus), {"rows": 0}
    return [
        f"the {word} data differs ({record['data'].get(name, none)['rows']:,} rows then, "
        f"{now.get(name, none)['rows']:,} now)"
        for name, word in _SPLIT_NAMES.items()
        if record["data"].get(name) != now.get(name)
    ]


def setting_differences(record: dict[str, Any], resolved: TrainSettings, request: Request) -> list[str]:
    """A setting is the same if it equals what was asked for then, or what glotfit chose then."""
    if record["task"] != request.task:
        return [f"its task is {record['task']}, not {request.task}"]
    settings, found = request.settings, []
    for name, declared in type(settings).model_fields.items():
        now, chosen = getattr(settings, name), getattr(resolved, name)
        ignored = name in settings.operational or name in DATA_KEYS
        if not ignored and now not in (record["requested"].get(name, declared.default), chosen):
            then, now = ("not set" if value is None else value for value in (chosen, now))
            found.append(f"{settings.spelling(name)} was {then}, and is now {now}")
    return found
