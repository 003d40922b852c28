"""Which column is the text, which the label, and so on: as given, else by name, else by content."""

import copy
import difflib
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from glotfit.config.data import DataOptions
from glotfit.data.columns import names
from glotfit.data.columns.profile import Column
from glotfit.data.findings import Level, finding_at, listed
from glotfit.data.formats.table import Table, is_unnamed
from glotfit.data.rows.labels import LabelSpace
from glotfit.errors import DataError
from glotfit.terminal import excerpt, printable

COMMON_ROLES = ("lang", "id", "group")
_REPEATABLE = ("label", "target", "negative")
_SHOWN_COLUMNS = 12
Test = Callable[[Column], bool]


class MissingRoleError(DataError):
    """The file has no labels or targets, as a competition's test file has none."""


@dataclass(frozen=True)
class Pair:
    """The columns of one pair in each row, and their languages where the columns settle them."""

    source: int
    targets: tuple[int, ...]
    lang: str | None = None
    target_lang: str | None = None


def as_names(value: str | Sequence[str] | None) -> list[str]:
    """A role's columns as a list, whether the role takes one or several."""
    return [value] if isinstance(value, str) else list(dict.fromkeys(value or []))


class Roles:
    """Assigns the columns of one table.

    `given` has the columns that the user named for each role; unless `strict`, the table may lack them.
    `earlier` is what another file, or the training run, settled on. `labelled` is False when the rows are
    read to predict.
    """

    def __init__(
        self,
        table: Table,
        options: DataOptions,
        given: Mapping[str, Sequence[str]],
        earlier: Mapping[str, Any] | None = None,
        *,
        strict: bool = False,
        labelled: bool = True,
        answer_roles: Sequence[str] = (),
    ) -> None:
        self.table = table
        self.options = options
        self.earlier = earlier or {}
        self.labelled = labelled
        self._answer_roles = answer_roles
        self.columns = [Column(table, index) for index in range(len(table.columns))]
        self.chosen: dict[str, list[Column]] = {}
        self.pairs: list[Pair] = []
        self.among_languages = False  # Whether the pairs were chosen among columns of one language each.
        self.is_judged = False  # Whether the rows are the queries of a folder that has their qrels.
        self.known_labels: LabelSpace | None = None  # Those of the model that the rows are scored for.
        self.passed_over: Collection[str] = ()  # The columns that the training data has and does not use.
        self._is_eligible: Test = lambda column: True
        self._lacking: dict[str, list[str]] = {}
        for role, wanted in given.items():
            self._take_given(role, wanted, strict)
        self.given = set(self.chosen)  # The roles that the user chose.
        for role, indexes in table.roles.items():
            self.chosen.setdefault(role, [self.columns[index] for index in indexes])

    def index(self, role: str) -> int | None:
        columns = self.chosen.get(role)
        return columns[0].index if columns else None

    def indexes(self, role: str) -> list[int]:
        return [column.index for column in self.chosen.get(role, [])]

    def lacks(self, role: str) -> bool:
        """Whether a flag names a column for this role that the table does not have."""
        return role in self._lacking

    def to_json(self, roles: Iterable[str]) -> dict[str, Any]:
        """The names of the columns that have these roles."""
        columns: dict[str, Any] = {}
        for role in roles:
            if found := [column.name for column in self.chosen.get(role, [])]:
                columns[role] = found if role in _REPEATABLE or len(found) > 1 else found[0]
        if self.among_languages:
            columns["source_langs"] = list(dict.fromkeys(pair.lang for pair in self.pairs))
            columns["target_langs"] = list(dict.fromkeys(pair.target_lang for pair in self.pairs))
        return columns

    def find(self, wanted: str) -> Column | None:
        """A column by its name, in any case, or by the end of its path, or by its position."""
        key = names.folded(wanted)
        tests: list[Test] = [
            lambda column: column.name == wanted,
            lambda column: column.name.casefold() == wanted.strip().casefold(),
            lambda column: bool(key) and names.folded(column.name) == key,
            lambda column: bool(key) and column.key == key,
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

    def free(self, test: Test = lambda column: True) -> list[Column]:
        """The columns that have no role yet and pass `test`."""
        taken = {column.index for columns in self.chosen.values() for column in columns}
        vacant = [
            column for column in self.columns if column.index not in taken and self._is_eligible(column)
        ]
        return [column for column in vacant if not self.is_bookkeeping(column) and test(column)]

    def among(self, test: Test) -> "Roles":
        """A view of these roles in which only the columns that pass `test` are free."""
        view = copy.copy(self)
        view._is_eligible = test
        return view

    def named(
        self, tiers: names.Tiers, test: Test = lambda column: True, numbered: bool = False
    ) -> list[Column]:
        """The free columns of the best tier that has any. With `numbered`, `summary2` counts as `summary`."""
        free = self.free()
        for tier in tiers:
            found = [
                column
                for column in free
                if (column.key in tier or (numbered and names.unnumbered(column.key) in tier))
                and test(column)
            ]
            if found:
                return found
        return []

    def as_before(self, role: str, test: Test = lambda column: True) -> list[Column]:
        """The columns that had this role in the earlier file. A bare position has to pass `test` too."""
        if self.table.named:
            titled = self.free(lambda column: bool(self.table.columns[column.index]))
            free = {names.folded(column.name): column for column in titled}
        else:
            free = {column.name: column for column in self.free(test)}
        wanted = [names.folded(name) for name in as_names(self.earlier.get(role))]
        if not all(name in free for name in wanted):
            return []
        return [free[name] for name in wanted]

    def settle(self, role: str, candidates: Sequence[Column], *, several: bool = False) -> bool:
        """Give a vacant `role` to the candidates, or stop if there are too many. True once it is taken."""
        if role not in self.chosen and candidates:
            if len(candidates) > 1 and not several:
                raise self.ambiguous(role, candidates)
            self.chosen[role] = list(candidates)
            if lacking := self._lacking.get(role):
                used = listed(column.name for column in candidates)
                message = f"there is no column {listed(lacking)}, so --{role} is {used} here."
                self.say("note", message, quotes=())
        return role in self.chosen

    def is_bookkeeping(self, column: Column) -> bool:
        """A tool's own column, or the row numbers that pandas and R write with no name."""
        if column.index in self.table.bookkeeping:
            return True
        if not self.is_unnamed(column):
            return False
        return column.is_sparse or (column.is_numeric and (column.is_unique or column.index == 0))

    def is_unnamed(self, column: Column) -> bool:
        """Whether the header has a gap here."""
        return is_unnamed(self.table.columns[column.index])

    def say(self, level: Level, message: str, *, quotes: Sequence[str] | None = None) -> None:
        self.table.findings.append(finding_at(level, self.table.name, [], message, quotes=quotes))

    def flag(self, role: str, column: Column) -> str:
        """The flag that gives `column` this role, ready for a shell."""
        name = column.name
        is_unique = sum(other.name == name for other in self.columns) == 1
        if is_unique and name.isprintable() and len(name) <= 80 and not name.startswith("-"):
            return f"--{role} {_as_typed(name)}"
        return f"--{role} {column.index + 1}"

    def no_such_column(self, flag: str, wanted: str) -> DataError:
        known = [column.name for column in self.columns]
        if not self.table.named:
            hint = "No header was found: give a position, or --header if the first row is one."
        elif near := difflib.get_close_matches(wanted, known, n=1):
            hint = f"Did you mean {excerpt(near[0])}?"
        else:
            hint = "Give a name, or a position counted from 1."
        return DataError(
            f"{self.table.name} has no column {excerpt(wanted)} for --{flag}. "
            f"It has {listed(known, 20)}.\n{hint}"
        )

    def ambiguous(self, role: str, candidates: Sequence[Column], example: str = "") -> DataError:
        """The question to ask. Without an `example` of the answer, the first candidate serves as one."""
        return DataError(
            f"{self.table.name}: more than one column could be the {role}.\n{_describe(candidates)}\n"
            f"Choose one, as in {example or self.flag(role, candidates[0])}."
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
        error = MissingRoleError if role in self._answer_roles else DataError
        return error(
            f"{self.table.name}: no column looks like the {role}.\n{_describe(self.columns)}\n"
            + (advice or f"Name it with --{role}.")
        )

    def _take_given(self, role: str, wanted: Sequence[str], strict: bool) -> None:
        found = {name: self.find(name) for name in wanted}
        lacking = [name for name, column in found.items() if column is None]
        if lacking and strict:
            raise self.no_such_column(role, lacking[0])
        if lacking:
            self._lacking[role] = lacking
        elif found:
            self.chosen[role] = [column for column in found.values() if column]


def _as_typed(name: str) -> str:
    # A shell needs no quotes around letters of other scripts, which shlex would add.
    return name if re.fullmatch(r"[\w.-]+", name) else shlex.quote(name)


def _describe(columns: Sequence[Column]) -> str:
    lines = []
    for column in columns[:_SHOWN_COLUMNS]:
        example = excerpt(column.example(), 60)
        if column.text_structure:
            example = f"{column.text_structure}, as in {example}"
        lines.append(f"  {printable(_as_typed(column.name[:80]))}: {example}")
    if len(columns) > _SHOWN_COLUMNS:
        lines.append(f"  and {len(columns) - _SHOWN_COLUMNS} more")
    return "\n".join(lines)
