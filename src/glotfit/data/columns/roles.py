"""Which column is the text, which the label, and so on: as given, else by name, else by content."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from glotfit.config.data import DataOptions
from glotfit.data.columns import names
from glotfit.data.columns.profile import Column
from glotfit.data.findings import Finding, Level, listed
from glotfit.data.formats.table import Table
from glotfit.errors import DataError
from glotfit.terminal import excerpt, printable

ROLES = ("text", "label", "source", "target", "negative", "score", "lang", "id", "group")
_REPEATABLE = ("label", "target", "negative")
Test = Callable[[Column], bool]


class MissingRoleError(DataError):
    """The file has no labels or targets, as a competition's test file has none."""


class Roles:
    """Assigns the columns of one table. `earlier` is what another file, or the training run, settled on."""

    def __init__(
        self, table: Table, options: DataOptions, earlier: Mapping[str, Any] | None, strict: bool
    ) -> None:
        self.table, self.options, self.earlier = table, options, earlier or {}
        self.columns = [Column(table, index) for index in range(len(table.columns))]
        self.chosen: dict[str, list[Column]] = {}
        self.among_languages = False  # Whether the pairs were chosen among columns of one language each.
        self._lacking: dict[str, list[str]] = {}
        for role in ROLES:
            self._take_given(role, strict)
        for role, indexes in table.roles.items():
            self.chosen.setdefault(role, [self.columns[index] for index in indexes])

    def index(self, role: str) -> int | None:
        columns = self.chosen.get(role)
        return columns[0].index if columns else None

    def indexes(self, role: str) -> list[int]:
        return [column.index for column in self.chosen.get(role, [])]

    def to_json(self, roles: Iterable[str]) -> dict[str, Any]:
        found = {role: [column.name for column in self.chosen.get(role, [])] for role in roles}
        return {role: each if role in _REPEATABLE else each[0] for role, each in found.items() if each}

    def find(self, wanted: str) -> Column | None:
        """A column by its name, in any case, or by the end of its path, or by its position."""
        tests: list[Test] = [
            lambda column: column.name == wanted,
            lambda column: column.name.casefold() == wanted.strip().casefold(),
            lambda column: bool(names.folded(wanted)) and names.folded(column.name) == names.folded(wanted),
            lambda column: bool(column.key) and column.key == names.folded(wanted),
            lambda column: str(column.index + 1) == wanted,
        ]
        for test in tests:
            found = [column for column in self.columns if test(column)]
            if len(found) > 1:
                places = " and ".join(str(column.index + 1) for column in found)
                raise DataError(
                    f"{self.table.name}: columns {places} are all named {excerpt(wanted)}. Give a position."
                )
            if found:
                return found[0]
        return None

    def no_such_column(self, flag: str, wanted: str) -> DataError:
        near = difflib.get_close_matches(wanted, [column.name for column in self.columns], n=1)
        hint = f"Did you mean {excerpt(near[0])}?" if near else "Give a name, or a position counted from 1."
        if not self.table.named:
            hint = "No header was found: give a position, or --header if the first row is one."
        known = listed((column.name for column in self.columns), 20)
        return DataError(
            f"{self.table.name} has no column {excerpt(wanted)} for --{flag}. It has {known}.\n{hint}"
        )

    def free(self, test: Test = lambda column: True) -> list[Column]:
        """The columns that have no role yet and pass `test`."""
        taken = {column.index for columns in self.chosen.values() for column in columns}
        return [c for c in self.columns if c.index not in taken and not self._is_index(c) and test(c)]

    def named(
        self, tiers: names.Tiers, test: Test = lambda column: True, numbered: bool = False
    ) -> list[Column]:
        """The free columns of the best tier that has any. With `numbered`, `summary2` counts as `summary`."""
        for tier in tiers:
            found = [
                c for c in self.free() if c.key in tier or (numbered and re.sub(r"_?\d+$", "", c.key) in tier)
            ]
            if found := [column for column in found if test(column)]:
                return found
        return []

    def as_before(self, role: str, test: Test = lambda column: True) -> list[Column]:
        """The columns that had this role in the earlier file. A bare position has to pass `test` too."""
        before = self.earlier.get(role) or []
        before = [before] if isinstance(before, str) else before
        if self.table.named:
            free = {
                names.folded(column.name): column
                for column in self.free()
                if self.table.columns[column.index]
            }
        else:
            free = {column.name: column for column in self.free(test)}
        found = [free.get(names.folded(name)) for name in before]
        return [column for column in found if column] if all(found) else []

    def settle(self, role: str, candidates: Sequence[Column], *, several: bool = False) -> bool:
        """Give a vacant `role` to the candidates, or stop if there are too many. True once it is taken."""
        if role not in self.chosen and candidates:
            if len(candidates) > 1 and not several:
                raise self.ambiguous(role, candidates)
            self.chosen[role] = list(candidates)
            if lacking := self._lacking.get(role):
                used = listed(column.name for column in candidates)
                self.say("note", f"there is no column {listed(lacking)}, so --{role} is {used} here.")
        return role in self.chosen

    def say(self, level: Level, message: str) -> None:
        self.table.findings.append(Finding(level, f"{self.table.name}: {message}", file=self.table.name))

    def ambiguous(self, role: str, candidates: Sequence[Column]) -> DataError:
        unique = len({column.name for column in candidates}) == len(candidates)
        example = _as_typed(candidates[0].name) if unique else candidates[0].index + 1
        return DataError(
            f"{self.table.name}: more than one column could be the {role}.\n{_describe(candidates)}\n"
            f"Choose one, as in --{role} {example}."
        )

    def missing(self, role: str, advice: str = "") -> DataError:
        if self.table.first_problem and not self.table.sample:
            line, problem = self.table.first_problem
            return DataError(f"{self.table.name}, line {line}: {problem}.\n{problem.fix}")
        if self.table.plain or len(self.columns) == 1:
            advice = (
                f"It reads as one text a line. If the {role}s are in a file of their own, join the two as "
                "A+B; if they are on the same lines, give --delimiter."
            )
        kind = MissingRoleError if role in ("label", "target") else DataError
        advice = advice or f"Name it with --{role}."
        return kind(
            f"{self.table.name}: no column looks like the {role}.\n{_describe(self.columns)}\n{advice}"
        )

    def _take_given(self, role: str, strict: bool) -> None:
        given = getattr(self.options, role)
        wanted = [given] if isinstance(given, str) else list(dict.fromkeys(given or []))
        if role in self.table.roles and not all(map(self.find, wanted)) and not strict:
            return
        found = {name: self.find(name) for name in wanted}
        lacking = [name for name, column in found.items() if column is None]
        if lacking and strict:
            raise self.no_such_column(role, lacking[0])
        if lacking:
            self._lacking[role] = lacking
        elif found:
            self.chosen[role] = [column for column in found.values() if column]

    def _is_index(self, column: Column) -> bool:
        """The row numbers that pandas and R write, with no name."""
        unnamed = re.fullmatch(r"|Unnamed: \d+", self.table.columns[column.index])
        return bool(unnamed) and (
            column.is_sparse or (column.is_numeric and (column.is_unique or not column.index))
        )


def _as_typed(name: str) -> str:
    return printable(name) if re.fullmatch(r"[\w.-]+", name) else excerpt(name, 80)


def _describe(columns: Sequence[Column]) -> str:
    lines = [f"  {_as_typed(column.name)}: {excerpt(column.example(), 60)}" for column in columns[:12]]
    return "\n".join(lines + [f"  and {len(columns) - 12} more"] * (len(columns) > 12))
