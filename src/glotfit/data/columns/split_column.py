"""The column that marks each row as one to train, validate or test on."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from glotfit.config.data import DataOptions
from glotfit.data.columns import names
from glotfit.data.columns.profile import Column
from glotfit.data.columns.roles import Roles
from glotfit.data.findings import finding_at
from glotfit.data.formats.table import Problem, Record, Table, as_text
from glotfit.data.sources.files import SPLIT_WORDS, split_of
from glotfit.errors import DataError
from glotfit.terminal import excerpt

_FURTHER_MARKS = {"": "train", "eval": "valid", "evaluation": "valid", "holdout": "test", "devtest": "test"}
_NAME_WORDS = names.SPLIT[0] | names.words("splits fold dataset")
_MOSTLY = 0.5
_OTHER_SPLIT = Problem(
    "its split is not train, valid or test", "Mark it as one of those, or give --split-column none."
)


def find_split_column(table: Table, options: DataOptions, *, strict: bool) -> Column | None:
    """The column that `--split-column` names, or else one whose name and marks say that it is one."""
    wanted = options.split_column
    if wanted == "none" or table.plain:
        return None
    roles = Roles(table, options, {"label": options.label, "text": options.text})
    if wanted is None:
        return next(iter(roles.free(_marks_splits)), None)
    column = roles.find(wanted)
    if column is None and strict:
        raise roles.no_such_column("split-column", wanted)
    if column and column.values and not any(map(_split_of_mark, column.counts)):
        raise DataError(
            f"{table.name}: column {excerpt(column.name)} holds {excerpt(column.example())}.\n"
            "--split-column needs the marks train, valid and test."
        )
    return column


def rows_of_split(table: Table, column: Column, split: str, marked: Counter[str]) -> Table:
    """The table with only the rows of one split. `marked` counts those of every split as they pass."""

    def records() -> Iterator[Record]:
        own: Counter[str] = Counter()
        for line, cells in table.records:
            if isinstance(cells, Problem):
                mark = None
            elif mark := _split_of_mark(as_text(cells[column.index])):
                own[mark] += 1
            else:
                cells = _OTHER_SPLIT
            if (mark or "train") == split:  # A row of no split is reported once.
                yield line, cells
        marked.update(own)
        if own.keys() - {split}:
            counts = ", ".join(f"{count:,} {mark}" for mark, count in own.items())
            message = (
                f"column {excerpt(column.name)} splits the rows: {counts}. "
                "--split-column none reads them all alike."
            )
            table.findings.append(finding_at("note", table.name, [], message, quotes=()))

    return replace(table, records=records(), bookkeeping={*table.bookkeeping, column.index})


@lru_cache(256)
def _split_of_mark(mark: str) -> str | None:
    return _FURTHER_MARKS.get(mark.strip().lower()) or split_of(mark)


def _marks_splits(column: Column) -> bool:
    if names.is_like_a_label(column.key):
        return False
    marks = {value.lower() for value in column.counts}
    if marks <= SPLIT_WORDS.keys() and {"train", "test"} <= {SPLIT_WORDS[mark] for mark in marks}:
        return True
    if _NAME_WORDS.isdisjoint(column.key.split("_")) or column.is_prose:
        return False
    # A file that is sorted by its splits shows only one of them at its start.
    marked = sum(count for value, count in column.counts.items() if _split_of_mark(value))
    is_exact = marks <= SPLIT_WORDS.keys() or column.key in names.SPLIT[0]
    return is_exact and marked > _MOSTLY * len(column.values)
