"""The cells that hold a number: the label of a regression, and a row's weight."""

import re
from collections.abc import Sequence
from typing import Any

from glotfit.data.columns import names
from glotfit.data.columns.opening import RoleTable
from glotfit.data.columns.profile import Column
from glotfit.data.findings import listed
from glotfit.data.formats.table import Problem, as_number, as_text
from glotfit.data.rows.label_cells import MISSING_LABEL, NO_LABEL
from glotfit.data.rows.labels import LabelSpace, clean_label
from glotfit.data.rows.missing import MissingLabels
from glotfit.data.rows.separators import guess_separator
from glotfit.errors import DataError
from glotfit.terminal import excerpt

# The square of such a number still fits in 32 bits.
_LARGEST = 1e18
_MOSTLY = 0.75
_FEWEST_MEASUREMENTS = 5
_MONEY = re.compile(r"-?[$€£¥₹]\s?-?[\d.,]+|-?[\d.,]+\s?([$€£¥₹%]|EUR|USD)")

NOT_A_NUMBER = Problem(
    "the label is not a number", "Write it with no unit, and with nothing between the thousands."
)
TOO_LARGE = Problem(f"the label is beyond {_LARGEST:g}", "Correct it, or train on the labels' logarithms.")
NO_WEIGHT = Problem("the weight is 0", "Give the rows to learn from a weight above 0.")


def is_regression(opened: RoleTable, known: LabelSpace | None) -> bool:
    """Whether this table's labels are numbers to predict. `known` is as for `LabelReader`."""
    options = opened.roles.options
    columns = opened.roles.chosen["label"]
    if known is not None:
        wanted = known.kind == "regression"
        if options.label_kind and wanted != (options.label_kind == "regression"):
            raise DataError(
                f"--label-kind is {options.label_kind}, but the model is for {known.kind}. Leave it out."
            )
    elif options.label_kind:
        wanted = options.label_kind == "regression"
    else:
        wanted = _is_inferred(opened)
    if wanted and len(columns) > 1:
        raise DataError(
            f"{opened.table.name}: a regression predicts one number, but there are {len(columns)} label "
            "columns.\nName one with --label."
        )
    if wanted:
        _refuse_thousands(columns[0])
    return wanted


def _refuse_thousands(column: Column) -> None:
    """`1,200` would be read as 1.2, though the other numbers show that the comma marks no decimals."""
    for mark, other_mark in (",.", ".,"):
        grouped = re.compile(rf"-?[1-9]\d{{0,2}}([{mark}]\d{{3}})+([{other_mark}]\d+)?")
        marked = [value for value in column.counts if mark in value]
        others = [value for value in column.counts if mark not in value and as_number(value) is not None]
        is_shown = any(other_mark in value or len(value.lstrip("-")) == 3 for value in others)
        if marked and is_shown and all(map(grouped.fullmatch, marked)):
            raise DataError(
                f"{column.table.name}: column {excerpt(column.name)} has {excerpt(marked[0])}, which seems "
                "to be in thousands.\nSave the numbers with nothing between the thousands."
            )


def _is_inferred(opened: RoleTable) -> bool:
    options = opened.roles.options
    columns = opened.roles.chosen["label"]
    asks_for_classes = options.label_separator or options.empty_labels == "none"
    if asks_for_classes or len(columns) > 1:
        return False
    column = columns[0]
    if len(column.counts) > _FEWEST_MEASUREMENTS and all(map(_MONEY.fullmatch, column.counts)):
        raise DataError(
            f"{column.table.name}: column {excerpt(column.name)} holds amounts such as "
            f"{excerpt(column.example())}.\nTo predict them, save them with no unit. "
            "If they are classes, give --label-kind multiclass."
        )
    if not (column.is_measurements or _are_few_measurements(column)):
        return False
    return not names.AMOUNT_WORDS.isdisjoint(column.key.split("_")) or not _are_lists(column)


def _are_few_measurements(column: Column) -> bool:
    """Whether numbers with few different values are amounts, as prices are, and not classes or half stars."""
    numbers = {as_number(value) for value in column.counts} - {None}
    if not column.is_numeric or column.is_shares or len(numbers) <= _FEWEST_MEASUREMENTS:
        return False
    name_words = set(column.key.split("_"))
    if name_words & names.CLASS_WORDS or column.index in column.table.class_names:
        return False
    if name_words & names.AMOUNT_WORDS:
        return True
    if 2 * sum(1 for number in numbers if number and number % 0.5) <= len(numbers):
        return False
    if _are_outline_numbers(column):
        raise DataError(
            f"{column.table.name}: column {excerpt(column.name)} holds {listed(sorted(column.counts), 4)}, "
            "which may be amounts or the numbers of classes.\n"
            "Give --label-kind regression or --label-kind multiclass."
        )
    return True


def _are_outline_numbers(column: Column) -> bool:
    """As in 1.1, 1.2 and 2.1, where each number has its predecessor."""
    parts = [value.partition(".") for value in column.counts]
    if not all(minor.isdecimal() and int(minor) for _, _, minor in parts):
        return False
    return all(int(minor) == 1 or f"{major}.{int(minor) - 1}" in column.counts for major, _, minor in parts)


def _are_lists(column: Column) -> bool:
    """Whether cells such as `3,8` are the classes 3 and 8, rather than numbers with a decimal comma."""
    guess = guess_separator(column.counts)
    if not (guess and guess.sure):
        return False
    split_cells = [value.split(",") for value in column.values]
    if any(len(parts) > 2 for parts in split_cells):
        return True
    pairs = [parts for parts in split_cells if len(parts) == 2]
    # No list has a class twice, and many lists have one class alone.
    return all(first != second for first, second in pairs) and len(pairs) < _MOSTLY * len(split_cells)


def number_label(cell: Any, missing: MissingLabels) -> float | Problem:
    """The cell as a regression's label."""
    if not as_text(cell).strip():
        return NO_LABEL
    number = as_number(cell)
    if (number is None or number < 0 or missing.is_given) and clean_label(cell) in missing:
        return MISSING_LABEL
    if number is None:
        return NOT_A_NUMBER
    return number if abs(number) <= _LARGEST else TOO_LARGE


class WeightReader:
    """Called with a training record's cells and place, it gives the row's weight."""

    def __init__(self, opened: RoleTable) -> None:
        roles = opened.roles
        self._column = None
        if opened.split != "train":
            return  # Scores count each row once.
        if "weight" in roles.chosen:
            (self._column,) = roles.chosen["weight"]
        elif roles.lacks("weight"):
            roles.say("warning", "there is no column for --weight, so each of its rows weighs 1.", quotes=())

    def __call__(self, cells: Sequence[Any], file: str, line: int) -> float:
        if self._column is None:
            return 1.0
        cell = as_text(cells[self._column.index]).strip()
        weight = as_number(cell)
        if weight is None or not 0 <= weight <= _LARGEST:
            found = excerpt(cell) if cell else "empty"
            raise DataError(
                f"{file}, line {line}: the weight in column {excerpt(self._column.name)} is {found}.\n"
                "Give every row a number that is not negative: 1 is an ordinary row, and 0 leaves one out."
            )
        return weight
