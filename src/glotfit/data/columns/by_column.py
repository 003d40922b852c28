"""The column that `--by` names. It takes no role, so the rows are read just as they are without it."""

from collections.abc import Sequence
from typing import Any

from glotfit.data.columns.profile import Column
from glotfit.data.columns.roles import Roles
from glotfit.data.rows.labels import clean_label
from glotfit.errors import DataError
from glotfit.terminal import excerpt

EMPTY = "(empty)"
MOST_VALUES = 1000
_TEXT_ROLES = ("text", "source", "target", "negative")


class ByColumn:
    """Called with a record's cells, it gives the value that the row is scored under."""

    def __init__(self, column: Column) -> None:
        self.column = column
        self._seen: set[str] = set()

    def __call__(self, cells: Sequence[Any]) -> str:
        value = clean_label(cells[self.column.index]) or EMPTY
        self._seen.add(value)
        if len(self._seen) > MOST_VALUES:
            raise DataError(
                f"{self.column.table.name}: column {excerpt(self.column.name)} has more than "
                f"{MOST_VALUES:,} values, which is too many for --by.\n"
                "Name a column whose values repeat, or gather these into ranges in a new one."
            )
        # A byte that could not be decoded must not stop the scores from being written.
        return value.encode(errors="replace").decode()


def find_by_column(roles: Roles, split: str) -> ByColumn | None:
    """None without `--by`, and for a table that may do without the column."""
    wanted = getattr(roles.options, "by", None)
    if wanted is None or not roles.labelled:
        return None
    column = roles.find(wanted)
    if column is None:
        if not _later_split_is_named(roles, split):
            raise roles.no_such_column("by", wanted)
        if split != "train" or not getattr(roles.options, "valid", None):
            message = f"there is no column {excerpt(wanted)}, so --by leaves these rows out."
            roles.say("note", message, quotes=())
        return None
    texts = {index for role in _TEXT_ROLES for index in roles.indexes(role)}
    texts.update(index for pair in roles.pairs for index in (pair.source, *pair.targets))
    if column.index in texts:
        raise DataError(
            f"{roles.table.name}: column {excerpt(column.name)} holds the texts themselves, so --by cannot "
            "name it.\nName a column that sorts the rows into groups, such as their topic or origin."
        )
    return ByColumn(column)


def _later_split_is_named(roles: Roles, split: str) -> bool:
    """Only the last split that is scored must have the column: a test set often has more than training."""
    later = {"train": ["valid", "test"], "valid": ["test"]}.get(split, [])
    return any(getattr(roles.options, name, []) not in ([], ["none"]) for name in later)
