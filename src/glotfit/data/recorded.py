"""How a run's data was read. A run stores this, so that it is read the same way when it is resumed."""

import codecs
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict

from glotfit.config.data import LabelKind

# The rules of format 1 break hold-out ties by name, take class codes for labels, know only a comma, a bar
# and a semicolon between labels, and use a pair's first positive alone.
FORMAT_1_RULES = 1
CURRENT_RULES = 2


class _Stored(BaseModel):
    model_config = ConfigDict(defer_build=True)


class TableChoices(_Stored):
    columns: dict[str, Any]  # by role, as `check --json` shows them
    label_separator: str | None = None  # as `--label-separator` takes it


class SplitChoices(_Stored):
    """Files and tables are listed in the order of their opening. No path is kept, as data may move."""

    files: list[dict[str, Any]] = []  # the settings that would read each file the same way
    tables: list[TableChoices] = []


class Recorded(_Stored):
    """The rules that a run began with, its hold-out rule among them, and all that was inferred."""

    rules: int = FORMAT_1_RULES
    splits: dict[str, SplitChoices] = {}
    label_kind: LabelKind | None = None
    fingerprints: dict[str, str] = {}  # of the splits that these choices gave

    @property
    def format_1(self) -> bool:
        return self.rules == FORMAT_1_RULES


def recorded_in_format_1(check: Mapping[str, Any], data: Mapping[str, Any]) -> dict[str, Any]:
    """What a run of format 1 tells of its choices, from `check` and `data` in its run.json."""
    recorded = Recorded(fingerprints={split: entry["fingerprint"] for split, entry in data.items()})
    for split in data:
        tables = [table for table in check.get("files", []) if table["split"] == split]
        choices = SplitChoices(tables=[TableChoices(columns=table["columns"]) for table in tables])
        # An entry for joined files does not say which of them had which encoding.
        if not any("aligned" in table["format"] or "joined" in table["format"] for table in tables):
            choices.files = [_legacy_encoding(table["format"]) for table in tables]
        recorded.splits[split] = choices
    return recorded.model_dump()


def _legacy_encoding(described: str) -> dict[str, Any]:
    """The guessed encoding in a format such as `comma-separated, double quotes, cp1252, with a header`."""
    for word in described.split(", "):
        try:
            if not codecs.lookup(word).name.startswith("utf"):
                return {"encoding": word}
        except (LookupError, ValueError):
            continue
    return {}
