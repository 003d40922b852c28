"""Columns and settings that are not used, and columns that differ from the training data's."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from glotfit.config.data import LABEL_OPTIONS, DataOptions
from glotfit.data.columns.roles import as_names
from glotfit.data.findings import Finding, finding_at, listed
from glotfit.data.rows.collection import FileReport
from glotfit.data.spec import DataSpec

_SHOWN_COLUMNS = 30
_TASK_SETTINGS = (
    *("text", "source", "target", "negative", "score", "target_lang", "document_delimiter", "weight"),
    *sorted(LABEL_OPTIONS),
)


def idle_settings(data_spec: DataSpec, options: DataOptions) -> Iterator[Finding]:
    """Settings that were given, and that only other tasks read."""
    used = {*data_spec.input_roles, *data_spec.answer_roles, *data_spec.own_settings}
    for name in options.changed(name for name in _TASK_SETTINGS if hasattr(options, name)):
        if name not in used:
            message = f"{options.spelling(name)} has no effect on the task {data_spec.task}, and is ignored."
            yield Finding("warning", message, quotes=())


def unused_columns(files: Iterable[FileReport]) -> Iterator[Finding]:
    """Each unused column is named once, for the first file that has it."""
    named: set[str] = set()
    for file in files:
        harmless = []
        for column in file.unused:
            if column.name in named:
                continue
            named.add(column.name)
            if column.warning:
                yield finding_at("warning", file.name, [], column.warning, quotes=())
            else:
                harmless.append(column.name)
        if len(harmless) == 1:
            yield finding_at("note", file.name, [], f"column {listed(harmless)} is not used.", quotes=())
        elif harmless:
            message = f"columns {listed(harmless, _SHOWN_COLUMNS)} are not used."
            yield finding_at("note", file.name, [], message, quotes=())


def changed_columns(
    file: str, columns: Mapping[str, Any], trained: Mapping[str, Any] | None, options: DataOptions
) -> Iterator[Finding]:
    """Says so where a role was inferred to be another column than in training, unless its name is plain."""
    for role in ("text", "source", "label", "target"):
        found = as_names(columns.get(role))
        before = as_names((trained or {}).get(role))
        if found and before and found not in (before, [role], ["text"]) and not getattr(options, role):
            message = f"the {role} is read from {listed(found)}. --{role} chooses another column."
            yield finding_at("note", file, [], message, quotes=())
