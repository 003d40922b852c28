"""Reads the parts of one split, once: usable rows go to disk, and the rest become findings."""

import copy
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from glotfit.config.data import LabelKind
from glotfit.data.columns.label_columns import WITHOUT_LABELS
from glotfit.data.columns.opening import RoleTable, TableOpener
from glotfit.data.columns.sheets import NEW_LABEL
from glotfit.data.columns.unused import Unused
from glotfit.data.findings import Finding, counted, finding_at
from glotfit.data.formats.table import BLANK, Problem
from glotfit.data.rows.builders import NO_TEXT
from glotfit.data.rows.corrections import Corrections
from glotfit.data.rows.detected import RowLanguages
from glotfit.data.rows.label_cells import MISSING_LABEL, NO_LABEL, SEVERAL_LABELS, UNLABELLED
from glotfit.data.rows.label_files import FileLabels, joint_space, require_one_kind
from glotfit.data.rows.labels import LabelSpace
from glotfit.data.rows.numbers import NO_WEIGHT
from glotfit.data.rows.row import Row
from glotfit.data.rows.spellings import has_variants, usual_spellings
from glotfit.data.rows.split import Spool
from glotfit.data.rows.tally import Integers, Marks, Tally
from glotfit.data.sources.files import Part
from glotfit.errors import DataError

# More malformed rows than this are not slips: the file is being read in the wrong way.
_MALFORMED_SHARE = 0.2


class EmptySplitError(DataError):
    """Not one row is usable."""


class HiddenLabelsError(EmptySplitError):
    """Every row's label is empty, or a mark such as -1, as in a competition's test split."""


@dataclass(frozen=True)
class FileReport:
    """What was detected in one file, or one set of aligned files."""

    split: str
    name: str
    format: str
    columns: dict[str, Any]
    rows: int
    skipped: int
    unused: list[Unused]

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "FileReport":
        """The reverse of `dataclasses.asdict`."""
        return cls(**{**values, "unused": [Unused(**column) for column in values["unused"]]})

    def to_json(self) -> dict[str, Any]:
        return {
            "split": self.split,
            "name": self.name,
            "format": self.format,
            "columns": self.columns,
            "rows": self.rows,
            "skipped": self.skipped,
            "unused_columns": list(dict.fromkeys(column.name for column in self.unused)),
        }


class Collection:
    """The rows of one split as they were read, and all that is known about them.

    `labels` are the training data's, when the split is one to score. `rows` were read earlier, for a run.
    """

    languages: RowLanguages  # Named or detected. They are settled once all the splits have been read.

    def __init__(
        self,
        opener: TableOpener,
        parts: Iterable[Part],
        workdir: Path,
        labels: LabelSpace | None = None,
        rows: Iterable[Row] = (),
    ) -> None:
        self._opener = opener
        self._trained_labels = labels
        self.split = opener.split
        self.options = opener.options
        self._workdir = workdir
        self._store(rows)
        self.given_rows = self.tally.size  # They come first, and from none of the parts.
        self.files: list[FileReport] = []
        self.file_labels: list[FileLabels] = []
        self.findings: list[Finding] = []
        self.paired_languages: list[set[str]] = []  # The languages that stand side by side in the data.
        self.skips: dict[Problem, Marks] = {}  # The first rows that were skipped for each reason.
        # The parts in which a column marks rows for another split, by that split.
        self.marked_parts: dict[str, list[Part]] = defaultdict(list)
        opener.labels = labels
        # A file to score is always scored, while a test file among training files is left for the test.
        for group in [list(parts)] if self.split == "train" else [[part] for part in parts]:
            self._read_parts(group)
        self._read_sheets()
        self._require_rows()
        self.corrections = Corrections(self, [sheet for sheet, _ in opener.sheets])

    @property
    def skipped(self) -> int:
        return sum(file.skipped for file in self.files)

    @property
    def is_rated(self) -> bool:
        """Whether the rows are pairs with a score."""
        return "score" in self.files[0].columns

    @property
    def is_regression(self) -> bool:
        """Whether the rows' labels are numbers to predict."""
        return len(self.tally.scores()) > 0 and "label" in self.files[0].columns

    def add_rows(self, rows: Iterable[Row]) -> None:
        for block in self.spool.adding(rows):
            self.tally.extend(block)

    def replace_rows(self, rows: Iterable[Row]) -> None:
        """`rows` may be drawn from those that it has so far."""
        self._store(rows)
        self._require_rows()

    def subset(self, rows: Integers) -> "Collection":
        """To choose among these rows by their tally. Its spool is still that of all the rows."""
        subset = copy.copy(self)
        subset.tally = self.tally.subset(rows)
        return subset

    def label_space(self, kind: LabelKind | None) -> LabelSpace:
        """The space of the labels that have been read."""
        if self.is_regression:
            name = tuple(self.files[0].columns["label"])
            scores = self.tally.scores()
            return LabelSpace(
                "regression",
                name,
                columns=name,
                mean=float(scores.mean()),
                spread=float(scores.std()),
                missing=self.options.missing_labels,
            )
        names: Iterable[str] = self.tally.label_names
        is_declared = any(len(file.columns) > 1 or file.reader.class_names for file in self.file_labels)
        if self.options.merge_labels and not is_declared and has_variants(self.tally.label_names):
            names = usual_spellings(self.spelling_counts())
        return joint_space(self.file_labels, set(names), self.options, kind)

    def spelling_counts(self) -> dict[str, int]:
        """How many rows have each label as it is written, in the order in which they first occur."""
        set_sizes = np.bincount(self.tally.numbers("labels"), minlength=len(self.tally.label_sets))
        counts: Counter[str] = Counter()
        for labels, size in zip(self.tally.label_sets, set_sizes.tolist(), strict=True):
            counts.update(dict.fromkeys(labels, size))
        return counts

    def label_names(self, space: LabelSpace) -> list[tuple[str, ...]]:
        """Each of the tally's label sets, spelled as in `space` where it has them."""
        return [
            tuple(sorted({space.name_of(label) or label for label in labels}))
            for labels in self.tally.label_sets
        ]

    def label_counts(self, space: LabelSpace, rows: Integers | None = None) -> dict[str, int]:
        """How many of the rows, or of all, have each label."""
        if space.kind == "regression":
            return {}
        label_sets = self.tally.numbers("labels")
        if rows is not None:
            label_sets = label_sets[rows]
        set_sizes = np.bincount(label_sets, minlength=len(self.tally.label_sets))
        counts = Counter(dict.fromkeys(space.names, 0))
        for names, size in zip(self.label_names(space), set_sizes.tolist(), strict=True):
            counts.update(dict.fromkeys(names, size))
        return dict(counts)

    def row_labels(self, space: LabelSpace | None) -> Integers:
        """For each row, a number that is equal where the labels are."""
        if space is None:
            return np.zeros(self.tally.size, np.uint32)
        if space.kind == "regression":
            return np.unique(self.tally.scores(), return_inverse=True)[1].astype(np.uint32)
        keys: list[Any] = self.label_names(space)
        if space.codes:  # Naming the classes does not change which rows are held out.
            keys = [tuple(sorted(_code_or_name(space, name) for name in names)) for names in keys]
        return _renumbered(keys)[self.tally.numbers("labels")]

    def row_languages(self, spelling: Mapping[str, str]) -> Integers:
        """For each row, the position of its named key among the sorted ones. A split rests on these."""
        return _renumbered(self.tally.language_keys(spelling))[self.tally.numbers("language")]

    def _store(self, rows: Iterable[Row]) -> None:
        data_spec = self._opener.data_spec
        self.spool = Spool(self._workdir)
        self.tally = Tally(self.options, per_row=data_spec.compares_rows, normalise=data_spec.normalise)
        self.add_rows(rows)

    def _read_parts(self, parts: list[Part]) -> None:
        """The parts' rows of this split. If a column marks none as that, those of the nearest split."""
        files_before = len(self.files)
        marked: dict[str, list[Part]] = defaultdict(list)
        for part in parts:
            self._opener.marked.clear()
            for opened in self._opener.open(part):
                self._read(opened)
            for split in self._opener.marked.keys() - {part.split or self.split}:
                marked[split].append(replace(part, split=split))
        if marked and len(self.files) == files_before:
            nearest = next(split for split in ("valid", "test", "train") if split in marked)
            self._read_parts(marked.pop(nearest))
            message = f"no row is marked as {self.split}, so those marked as {nearest} are used."
            self.findings.append(finding_at("note", self.files[-1].name, [], message, quotes=()))
        self.marked_parts |= marked

    def _read_sheets(self) -> None:
        """They come last, so that their labels are read as the other files' were."""
        for sheet, part in self._opener.sheets:
            known = self._known_labels()
            self._read(self._opener.open_sheet(sheet, part, known))
            if sheet.is_multilabel(known):
                self.file_labels[-1].reader.several = True  # even if each of its rows has one label

    def _known_labels(self) -> LabelSpace | None:
        has_labels = self.is_regression or (self.tally.label_names and self.file_labels)
        if self._trained_labels is None and has_labels:
            return self.label_space(self.options.label_kind)
        return self._trained_labels

    def _read(self, opened: RoleTable) -> None:
        known = self._known_labels()
        parents = self._opener.parent_labels
        if known is None and parents and opened.columns.get("label") == list(parents.columns):
            known = parents
        builder = self._opener.data_spec.row_builder(opened, known)
        rows_before = self.tally.size
        skips: dict[Any, Marks] = defaultdict(Marks)

        def usable_rows() -> Iterator[Row]:
            for row in builder.all_examples():
                if row.problem is None:
                    yield row
                else:
                    skips[row.problem].add(row.file, row.line)

        self.add_rows(usable_rows())

        table = opened.table
        self.findings += [*table.findings, *builder.findings()]
        if blank := skips.pop(BLANK, None):
            self.findings.append(
                blank.finding("note", f"{counted(blank.count, 'empty row')} ignored.", quotes=())
            )
        rows = self.tally.size - rows_before
        skipped = sum(marks.count for marks in skips.values())
        _refuse_if_misread(skips, rows + skipped)
        self.findings += [_skip_finding(problem, marks, table.plain) for problem, marks in skips.items()]
        for problem, marks in skips.items():
            self.skips.setdefault(problem, marks)
        self.files.append(
            FileReport(self.split, table.name, table.format, opened.columns, rows, skipped, opened.unused)
        )
        self._note_languages(opened)
        if builder.labels:
            self.file_labels.append(FileLabels(table.name, opened.columns["label"], builder.labels))
            if self.split == "train" and len(self.file_labels) > 1:
                require_one_kind(self.file_labels[0], self.file_labels[-1])

    def _note_languages(self, opened: RoleTable) -> None:
        pairs = opened.roles.pairs
        codes = {code for pair in pairs for code in (pair.lang, pair.target_lang) if code}
        if not opened.part.matched or not self.paired_languages:
            self.paired_languages.append(set())
        if pairs and opened.part.matched and opened.part.lang:
            codes.add(opened.part.lang)
        self.paired_languages[-1] |= codes

    def _require_rows(self) -> None:
        name = self.files[0].name if self.files else "The data"
        space = self._trained_labels
        only_minus_one = self.tally.label_names == {"-1"} and space and space.position("-1") is None
        if only_minus_one or (not self.tally.size and UNLABELLED in self.skips):
            raise HiddenLabelsError(f"{name} has no labels: every row has -1 for one.\nUse predict on it.")
        if not self.tally.size and self.split != "train" and self.skips.keys() & {NO_LABEL, MISSING_LABEL}:
            raise HiddenLabelsError(f"{name} has no labels: its label column is empty.\nUse predict on it.")
        if self.tally.size:
            return
        if empty := [sheet.name for sheet, _ in self._opener.sheets if not sheet.entries]:
            raise HiddenLabelsError(
                f"{empty[0]} has no labels: no cell of {NEW_LABEL} is filled.\nFill some in, and save it."
            )
        for problem, marks in self.skips.items():
            fix = f"{problem.fix}\n{WITHOUT_LABELS}" if problem in (NO_LABEL, MISSING_LABEL) else problem.fix
            raise EmptySplitError(f"No row is usable. {marks.file}, line {marks.lines[0]}: {problem}.\n{fix}")
        raise EmptySplitError(f"{', '.join(file.name for file in self.files[:3]) or name} has no rows.")


def _code_or_name(space: LabelSpace, name: str) -> str:
    return space.as_in_data(name) if space.position(name) is not None else name


def _renumbered(keys: list[Any]) -> Integers:
    numbers = {key: number for number, key in enumerate(sorted(set(keys)))}
    return np.array([numbers[key] for key in keys], np.uint32)


def _skip_finding(problem: Problem, marks: Marks, plain: bool) -> Finding:
    if plain and problem == NO_TEXT:
        return marks.finding("note", f"{counted(marks.count, 'empty line')} skipped.", quotes=())
    if problem == NO_WEIGHT:
        return marks.finding("note", f"{counted(marks.count, 'row')} with weight 0 left out.", quotes=())
    # A problem is the same for all rows that have it, so it quotes none of them.
    message = f"{counted(marks.count, 'row')} skipped: {problem}. {problem.fix}"
    return marks.finding("warning", message.strip(), quotes=())


def _refuse_if_misread(skips: Mapping[Problem, Marks], total: int) -> None:
    if marks := skips.get(SEVERAL_LABELS):
        raise DataError(f"{marks.file}, line {marks.lines[0]}: {SEVERAL_LABELS}.\n{SEVERAL_LABELS.fix}")
    malformed = {problem: marks for problem, marks in skips.items() if problem.malformed}
    count = sum(marks.count for marks in malformed.values())
    if count > max(2, _MALFORMED_SHARE * total):
        problem, marks = next(iter(malformed.items()))
        raise DataError(
            f"{marks.file}, line {marks.lines[0]}: {problem}. "
            f"In all, {count:,} of {total:,} rows cannot be read.\n"
            f"{problem.fix} If the file is sound, give its --input-format, or its --delimiter and --quote."
        )
