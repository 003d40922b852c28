"""Reads the labels of each row of one table: from one cell, a list, class codes or several columns."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from glotfit.data.columns import structure
from glotfit.data.columns.opening import RoleTable
from glotfit.data.columns.profile import MARKS, Column
from glotfit.data.findings import listed
from glotfit.data.formats.table import Problem, as_text, written_list
from glotfit.data.rows import separators
from glotfit.data.rows.labels import LabelSpace, clean_label, share
from glotfit.data.rows.missing import MissingLabels
from glotfit.data.rows.separators import Splitter
from glotfit.errors import DataError
from glotfit.terminal import SURROGATE, excerpt

Labels = tuple[tuple[str, ...], tuple[float, ...]]  # The names, and their shares unless all are 1.

UNDECODABLE_BYTES = Problem(
    "some bytes are not valid in the file's encoding", "Repair them, or give --encoding."
)
UNLABELLED = Problem("the label is -1, which marks a row that has none", "Leave the row for predict.")
NO_LABEL = Problem("the label is empty", "Fill it in, or leave the row for predict.")
MISSING_LABEL = Problem(
    "the label is N/A or the like, which marks a row that has none",
    "If it is a class, give --missing-labels none.",
)
_NO_LABEL_OF_SEVERAL = Problem(
    NO_LABEL, "If that means that none of the labels applies, give --empty-labels none."
)
_NOT_A_SHARE = Problem(
    "a label is not a number from 0 to 1", "Correct it, or name other columns with --label."
)
_UNKNOWN_CODE = Problem("the label's number is not one of the file's classes", "Correct it.")
_STRUCTURED = Problem("the label is a span, an object or markup", "Give the row a plain label.")
SEVERAL_LABELS = Problem(
    "the row has several labels, where --label-kind allows one", "Keep one, or give --label-kind multilabel."
)
_ANSWERS = {"yes": 1.0, "no": 0.0}
_MAX_SEEN = 50_000
_CACHED_CELLS = 1 << 14


class LabelReader:
    """Called with a record's cells, it gives the row's labels, or why it has none.

    `known` has the labels of the earlier training files or, for data to score, those of the model.
    """

    def __init__(self, opened: RoleTable, known: LabelSpace | None) -> None:
        self._opened = opened
        self._options = opened.roles.options
        self._columns = opened.roles.chosen["label"]
        self._indexes = [column.index for column in self._columns]
        self._known = known
        # What the labels have turned out to be so far:
        self.several = False
        self.soft = False
        self.vector_names: tuple[str, ...] = ()
        self.seen: set[str] = set()
        self.doubtful_blanks = 0  # Rows that may have none of the labels, or may not have been labelled.

        self._single_label = self._options.label_kind in ("binary", "multiclass")
        self.keeps_empty = self._keeps_empty()
        self.class_names: dict[str, str] = {}  # by code
        self._splitter: Splitter | None = None
        self._holds_shares = False
        self._holds_vectors = False
        self._holds_marks = False
        self._blank_is_none = False
        self._no_label = _NO_LABEL_OF_SEVERAL
        self._missing = missing_labels(opened, known)
        if len(self._columns) > 1:
            self._holds_marks = _are_marks(self._columns)
            if not self._holds_marks:
                _require_flags(self._columns)
            self.several = not self._single_label
            self._read = lru_cache(_CACHED_CELLS)(self._from_columns)
        else:
            self._study(self._columns[0])
            self._read = lru_cache(_CACHED_CELLS)(self._from_cell)
        # Zeros, or a list with no items, can say that no label applies. So beside them a blank does not.
        says_none = self._columns[0].lists or (len(self._columns) > 1 and not self._holds_marks)
        self._doubts_blanks = not says_none or opened.table.blank_answer == "doubtful"

    @property
    def separator(self) -> str | None:
        return self._splitter.separator if self._splitter else None

    def __call__(self, cells: Sequence[Any]) -> Labels | Problem:
        cell = cells[self._indexes[0]]
        is_plain = cell and isinstance(cell, str) and len(self._indexes) == 1  # As nearly all are.
        labels = self._read(cell) if is_plain else self._labels_in(cells)
        if labels is self._no_label and self._doubts_blanks:
            self.doubtful_blanks += 1
        return labels

    def _labels_in(self, cells: Sequence[Any]) -> Labels | Problem:
        if len(self._indexes) > 1:
            return self._read(tuple([as_text(cells[index]) for index in self._indexes]))
        cell = cells[self._indexes[0]]
        if cell == "" and self._blank_is_none:
            return self._checked(())
        if not isinstance(cell, list | dict):
            return self._read(as_text(cell))
        if structure.in_label(cell):
            return _STRUCTURED
        return self._read(tuple(map(as_text, cell)) if isinstance(cell, list) else as_text(cell))

    def _study(self, column: Column) -> None:
        """Find out from its sample how the one label column is written."""
        declared = column.table.class_names.get(column.index)
        if declared:
            self.class_names = self._choose_class_names(declared)
        elif column.lists:
            self._holds_vectors = _holds_vectors(column)
        else:
            self._splitter = self._choose_splitter(column)
            may_be_shares = not self._splitter and self._options.label_kind != "multiclass"
            self._holds_shares = may_be_shares and column.is_shares and not column.is_binary
        if column.lists_repeat_items and not self._holds_vectors:
            _question_votes(self._opened, column, self._known)
        if not self._splitter and all(len(items) < 2 for items in column.lists):
            self._no_label = NO_LABEL
        elif column.table.blank_answer == "none" and not self._single_label:
            self._blank_is_none = "empty_labels" not in self._options.model_fields_set

    def _keeps_empty(self) -> bool:
        if self._opened.split != "train" and not any(column.values for column in self._columns):
            return False  # A test file with its labels left blank.
        if self._known and "empty_labels" not in self._options.model_fields_set:
            return self._known.keeps_empty
        return self._options.empty_labels == "none"

    def _choose_class_names(self, declared: Sequence[str]) -> dict[str, str]:
        """The label for each code. It is the code itself where the known labels are codes, or other names."""
        by_name = {str(code): clean_label(name) or str(code) for code, name in enumerate(declared)}
        if self._known is None:
            return by_name
        if self._known.pretrained:
            # Two sets of names that differ may be numbered in any way, so only made-up names yield to codes.
            by_code = self._known.is_unnamed and not any(map(self._known.has_name, by_name.values()))
            return {code: code for code in by_name} if by_code else by_name
        names_known = len(set(by_name.values()) & set(self._known.names))
        codes_known = sum(self._known.position(code) is not None for code in by_name)
        if not self._known.codes:
            use_codes = codes_known > names_known
        else:
            use_codes = codes_known > 0 and not names_known and self._opened.split != "train"
        if not use_codes:
            return by_name
        self._opened.roles.say(
            "warning" if self._known.codes else "note",
            f"the classes {listed(declared)} are matched by their numbers, since the training data has the "
            f"labels {listed(self._known.names)}. Make sure that both number them alike.",
            quotes=(),
        )
        return {code: code for code in by_name}

    def _choose_splitter(self, column: Column) -> Splitter | None:
        values = {value: count for value, count in column.counts.items() if not self._is_missing(value)}
        given = self._options.label_separator
        if given:
            return None if given == "none" else Splitter.for_values(given, values)
        separator = self._infer_separator(values)
        if separator is None:
            return None
        whole_names = list(self._known.names) if self._known and self._known.kind == "multilabel" else []
        if separator == "," and (self._opened.split == "train" or not self._known):
            whole_names += separators.names_with_commas(values)
        return Splitter.for_values(separator, values, whole_names)

    def _infer_separator(self, values: Mapping[str, int]) -> str | None:
        known = self._known
        is_scored = known is not None and self._opened.split != "train"
        if self._single_label or (known and known.separator == "none"):
            return None
        if known and is_scored and known.kind != "multilabel":
            return None
        usual = known.separator if known else None
        if usual and any(usual in value for value in values):
            return usual
        are_lists = is_scored or self._options.label_kind == "multilabel"
        guess = separators.guess_separator(values, known.names if known else ())
        if guess and (guess.sure or are_lists):
            return guess.separator
        return usual or (separators.list_mark_in(values) if are_lists else None)

    def _is_missing(self, label: str) -> bool:
        is_class = self._known is not None and label in self._known.names
        return label in self._missing and not is_class and not self.class_names

    def _from_columns(self, cells: Any, names: Sequence[str] = ()) -> Labels | Problem:
        if self._holds_marks and any(cell.strip() for cell in cells):
            cells = ["1" if cell.strip().lower() in MARKS else cell.strip() or "0" for cell in cells]
        if self.keeps_empty:
            cells = [cell if cell.strip() else "0" for cell in cells]
        shares = [_ANSWERS.get(cell.strip().lower(), share(cell)) for cell in cells]
        if None in shares:
            return _NOT_A_SHARE if all(cell.strip() for cell in cells) else self._no_label
        names = names or [column.name for column in self._columns]
        present = {name: value for name, value in zip(names, shares, strict=True) if value}
        if all(value == 1 for value in present.values()):
            return self._checked(tuple(present))
        if self._single_label:
            return SEVERAL_LABELS
        self.soft = True
        self.seen.update(present)
        return tuple(present), tuple(present.values())

    def _from_cell(self, cell: Any) -> Labels | Problem:
        """`cell` is a string, or a tuple of them for a list."""
        only = cell[0] if isinstance(cell, tuple) and len(cell) == 1 else cell
        if isinstance(only, str) and self._is_missing(clean_label(only)):
            return MISSING_LABEL
        items = cell if isinstance(cell, tuple) else self._items_in(cell.strip())
        if isinstance(items, Problem):
            return items
        if items is not None and self._holds_vectors:
            self.several = not self._single_label
            self.vector_names = tuple(map(str, range(len(items))))
            return self._from_columns(list(map(as_text, items)), self.vector_names)
        cleaned = map(clean_label, [cell] if items is None else items)
        labels = tuple(dict.fromkeys(filter(None, cleaned)))
        if items is None and not labels and not self.keeps_empty:
            return self._no_label
        if any(map(SURROGATE.search, labels)):
            return UNDECODABLE_BYTES
        if self._holds_shares and (len(labels) != 1 or share(labels[0]) is None):
            return _NOT_A_SHARE
        named = self._named(labels)
        return named if isinstance(named, Problem) else self._checked(named)

    def _items_in(self, text: str) -> list[Any] | Problem | None:
        """The items of a cell that is a list, or None."""
        if structure.in_label(text):
            return _STRUCTURED
        items = written_list(text)
        if items is None and self._splitter and text:
            return self._splitter.split(text)
        return items

    def _named(self, labels: tuple[str, ...]) -> tuple[str, ...] | Problem:
        """Class codes as their names."""
        if self.class_names:
            if "-1" in labels:
                return UNLABELLED
            if not all(code in self.class_names for code in labels):
                return _UNKNOWN_CODE
            return tuple(dict.fromkeys(self.class_names[code] for code in labels))
        if self._known and self._known.codes:  # The same data, saved in a format that keeps no names.
            if "-1" in labels and "-1" not in self._known.names:
                return UNLABELLED
            return tuple(dict.fromkeys(self._known.name_of(label) or label for label in labels))
        return labels

    def _checked(self, labels: tuple[str, ...]) -> Labels | Problem:
        if len(labels) != 1:
            if self._single_label:
                return SEVERAL_LABELS if labels else NO_LABEL
            self.several = True
        if len(self.seen) < _MAX_SEEN:
            self.seen.update(labels)
        return labels, ()


def missing_labels(opened: RoleTable, known: LabelSpace | None) -> MissingLabels:
    """What stands for no label in this table's label column."""
    given = opened.roles.options.missing_labels or (known.missing if known else None)
    classes = known.names if known and known.kind != "regression" else ()
    return MissingLabels(given, {*classes, *map(clean_label, opened.roles.chosen["label"][0].counts)})


def _are_marks(columns: Sequence[Column]) -> bool:
    """Whether a label is given by a mark in its column, so that a blank beside a mark means no."""
    return all(column.is_marks or not column.values for column in columns)


def _require_flags(columns: Sequence[Column]) -> None:
    for column in columns:
        if not (column.is_binary or column.is_shares or column.is_sparse):
            raise DataError(
                f"{column.table.name}: several label columns must each hold 0 or 1, or a share, "
                f"but {excerpt(column.name)} holds {excerpt(column.example())}.\nGive only one --label."
            )


def _question_votes(opened: RoleTable, column: Column, known: LabelSpace | None) -> None:
    if known is None and opened.roles.options.label_kind is None:
        raise DataError(
            f"{opened.table.name}: the lists in column {excerpt(column.name)} repeat their labels, as in "
            f"{excerpt(column.example())}.\nIf they are raters' votes, save the majority, or a column for "
            "each label with its share of the votes. To count each label once, give --label-kind multilabel."
        )


def _holds_vectors(column: Column) -> bool:
    """Lists such as [0, 1, 0], with a place for every label."""
    lengths = {len(items) for items in column.lists}
    if len(lengths) != 1 or max(lengths) < 2:
        return False
    return all(share(item) is not None for items in column.lists for item in items)
