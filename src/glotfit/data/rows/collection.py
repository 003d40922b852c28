"""Reads the parts of one split, once: usable rows go to disk, and the rest become findings."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from glotfit.data.columns.opening import Opened, Opener
from glotfit.data.findings import Finding, counted, finding_at
from glotfit.data.formats.table import BLANK, Problem
from glotfit.data.rows.builders import NO_TEXT, RowReader
from glotfit.data.rows.labels import LabelSpace
from glotfit.data.rows.split import Spool
from glotfit.data.rows.tally import Integers, Marks, Tally
from glotfit.data.sources.layout import Part
from glotfit.errors import DataError

# More malformed rows than this are not slips: the file is being read in the wrong way.
_MALFORMED_SHARE = 0.2


@dataclass(frozen=True)
class FileReport:
    """What was detected in one file, or one set of aligned files."""

    split: str
    name: str
    format: str
    columns: dict[str, Any]
    rows: int
    skipped: int


class Collection:
    """The rows of one split as they were read, and all that is known about them."""

    def __init__(self, split: str, parts: Iterable[Part], opener: Opener, workdir: Path) -> None:
        self.split, self._task = split, opener.task
        self.spool = Spool(workdir)
        self.tally = Tally(opener.options.max_labels, detailed=opener.task != "lm")
        self.files: list[FileReport] = []
        self.findings: list[Finding] = []
        self.several_labels = self.soft_labels = False
        self.vector_names: tuple[str, ...] = ()
        self._first_skip = ""
        for part in parts:
            for opened in opener.open(part):
                self._read(opened)
        if not self.tally.size:
            names = ", ".join(file.name for file in self.files[:3])
            raise EmptySplitError(self._first_skip or f"{names} has no rows.")

    @property
    def skipped(self) -> int:
        return sum(file.skipped for file in self.files)

    def _read(self, opened: Opened) -> None:
        reader, before = RowReader(opened, self._task, len(self.files)), self.tally.size
        skips: dict[Any, Marks] = defaultdict(Marks)
        keep, count = self.spool.add, self.tally.add
        for row in reader.rows():
            if row.problem is None:
                keep(row)
                count(row)
            else:
                skips[row.problem].add(row)
        table, rows = opened.table, self.tally.size - before
        self.findings += table.findings
        if blank := skips.pop(BLANK, None):
            self.findings.append(
                finding_at("note", blank.file, blank.lines, f"{counted(blank.count, 'empty row')} ignored.")
            )
        skipped = sum(marks.count for marks in skips.values())
        _refuse_if_misread(skips, rows + skipped)
        self.findings += [self._skip_finding(problem, marks, table.plain) for problem, marks in skips.items()]
        self.files.append(FileReport(self.split, table.name, table.format, opened.columns, rows, skipped))
        if reader.labels:
            self.several_labels |= reader.labels.several
            self.soft_labels |= reader.labels.soft
            self.vector_names = max(self.vector_names, reader.labels.vector_names, key=len)

    def _skip_finding(self, problem: Problem, marks: Marks, plain: bool) -> Finding:
        place = f"{marks.file}, line {marks.lines[0]}"
        self._first_skip = self._first_skip or f"No row is usable. {place}: {problem}.\n{problem.fix}"
        if plain and problem == NO_TEXT:
            return finding_at(
                "note", marks.file, marks.lines, f"{counted(marks.count, 'empty line')} skipped."
            )
        message = f"{counted(marks.count, 'row')} skipped: {problem}. {problem.fix}"
        return finding_at("warning", marks.file, marks.lines, message)

    def label_space(self) -> LabelSpace:
        seen = self.tally.label_names | set(self.vector_names)
        columns = self.files[0].columns["label"]
        return LabelSpace.infer(seen, several=self.several_labels, soft=self.soft_labels, columns=columns)

    def label_names(self, space: LabelSpace) -> list[tuple[str, ...]]:
        """Each of the tally's label sets, spelled as in `space` where it has them."""
        return [
            tuple(sorted(space.name_of(label) or label for label in labels))
            for labels in self.tally.label_sets
        ]

    def label_counts(self, space: LabelSpace) -> dict[str, int]:
        """How many rows have each label."""
        counts = Counter(dict.fromkeys(space.names, 0))
        rows = np.bincount(self.tally.numbers("labels"), minlength=len(self.tally.label_sets))
        for names, number in zip(self.label_names(space), rows.tolist(), strict=True):
            counts.update(dict.fromkeys(names, number))
        return dict(counts)

    def row_labels(self, space: LabelSpace | None) -> Integers:
        """For each row, a number that is equal where the labels are."""
        if space is None:
            return np.zeros(self.tally.size, np.uint32)
        return _renumbered(self.label_names(space))[self.tally.numbers("labels")]

    def row_languages(self, spelling: Mapping[str, str]) -> Integers:
        """For each row, the position of its key among the sorted keys."""
        return _renumbered(self.tally.language_keys(spelling))[self.tally.numbers("language")]


class EmptySplitError(DataError):
    """Not one row is usable."""


def _renumbered(keys: list[Any]) -> Integers:
    numbers = {key: number for number, key in enumerate(sorted(set(keys)))}
    return np.array([numbers[key] for key in keys], np.uint32)


def _refuse_if_misread(skips: Mapping[Problem, Marks], total: int) -> None:
    malformed = {problem: marks for problem, marks in skips.items() if problem.malformed}
    count = sum(marks.count for marks in malformed.values())
    if count > max(2, _MALFORMED_SHARE * total):
        problem, marks = next(iter(malformed.items()))
        raise DataError(
            f"{marks.file}, line {marks.lines[0]}: {problem}. "
            f"In all, {count:,} of {total:,} rows cannot be read.\n"
            f"{problem.fix} If the file is sound, give its --delimiter and --quote."
        )
