"""The input columns that `--keep` copies to the output."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from glotfit.data.columns import names
from glotfit.data.columns.roles import Roles
from glotfit.data.findings import listed
from glotfit.data.output.values import TypedRow

EVERY_COLUMN = "*"


class WholeRecord(TypedRow):
    """What `--keep '*'` keeps of a row."""

    layout: "Layout"


def kept_cells(roles: Roles, keep: Sequence[str]) -> Callable[[Sequence[Any]], dict[str, Any]]:
    """A function from a record's cells to those that are kept, by name."""
    if EVERY_COLUMN in keep:
        return Layout(roles).record
    kept = {}
    for name in keep:
        column = roles.find(name)
        if column is None:
            raise roles.no_such_column("keep", name)
        kept[column.name if name.isdigit() else name] = column.index
    return lambda cells: {name: cells[index] for name, index in kept.items()}


def vacant_name(name: str, taken: Collection[str]) -> str:
    """The name for a column that glotfit adds. `taken` is casefolded, as Spark and SQL ignore case."""
    while name.casefold() in taken:
        name = names.OWN_PREFIX + name
    return name


def renaming(vacant_names: Sequence[str]) -> str:
    return f"The input's columns keep their names, so the new ones are {listed(vacant_names, 3)}."


class Layout:
    """All the columns of one table."""

    def __init__(self, roles: Roles) -> None:
        self._schema = roles.table.schema
        given = [column.name for column in roles.columns] if self._schema is None else self._schema.names
        self._names = _distinct(given)
        self._types = {} if self._schema is None else dict(zip(self._names, self._schema.types, strict=True))
        self.taken = {name.casefold() for name in self._names}
        self.has_said_renaming = False

        # The columns from which an output column of the same name is copied, and which so take its place.
        texts = [column for column in roles.chosen.get("text", []) if not column.lists]
        copied = {"text": texts[:1], "text_pair": texts[1:]} | {
            role: roles.chosen.get(role, []) for role in ("id", "lang")
        }
        self.originals = {name for name, columns in copied.items() if [own.name for own in columns] == [name]}

    def record(self, cells: Sequence[Any]) -> WholeRecord:
        if self._schema is not None:
            flat = iter(cells)
            cells = [_nested(field.type, flat) for field in self._schema]
        record = WholeRecord(zip(self._names, cells, strict=True), self._types)
        record.layout = self
        return record


def _distinct(columns: Sequence[str]) -> list[str]:
    """A name that comes again gets its column's position."""
    firsts = {name: index for index, name in reversed(list(enumerate(columns)))}
    return [name if firsts[name] == index else f"{name}_{index + 1}" for index, name in enumerate(columns)]


def _nested(kind: Any, cells: Iterator[Any]) -> Any:
    """The next value of this Arrow type. The reader has given each field of a struct a column of its own."""
    import pyarrow as pa

    if not pa.types.is_struct(kind):
        return next(cells)
    fields = {field.name: _nested(field.type, cells) for field in kind}
    return None if all(value is None for value in fields.values()) else fields
