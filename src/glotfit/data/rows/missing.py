"""What people and programs write in a cell that has no label."""

import re
from collections.abc import Collection

from glotfit.data.columns.names import words
from glotfit.data.formats.table import as_number
from glotfit.data.languages import is_language

_ALWAYS = words(r"n/a #n/a #na n.a. n\a <na> \n null (null) unlabeled unlabelled tbd k.a.")
_AMONG_NUMBERS = words("none nil unknown missing . x")
_SENTINEL = re.compile(r"-9{2,}(\.9+)?")
_REGIONS = words("EMEA APAC LATAM ASIA MENA ANZ EUR")


def is_never_a_label(value: str) -> bool:
    return value == "NaN" or value.lower() in _ALWAYS


class MissingLabels:
    """The values that stand for no label: those of `--missing-labels`, or else N/A and its kin.

    Some of them can be classes, and are where the `labels` beside them are of their own kind.
    """

    def __init__(self, given: str | None, labels: Collection[str]) -> None:
        self._given = None if given is None else {value.strip().lower() for value in given.split(",")}
        if given == "none":
            self._given = set()
        others = [label for label in labels if not _may_be_missing(label)]
        numbers = list(map(as_number, others))
        self._has_others = bool(others)
        self._are_numbers = 2 * numbers.count(None) < len(numbers)
        self._lowest = min((number for number in numbers if number is not None), default=0)
        self._has_signs = any(not any(map(str.isalnum, label)) for label in others)
        self._has_regions = any(label in _REGIONS or re.fullmatch("[A-Z]{2}", label) for label in others)
        self._are_languages = all(len(label) <= 3 and is_language(label) for label in others)

    @property
    def is_given(self) -> bool:
        return self._given is not None

    def __contains__(self, label: str) -> bool:
        if self._given is not None:
            return label.lower() in self._given
        if is_never_a_label(label):
            return True
        if not self._has_others or not _may_be_missing(label):
            return False
        if _SENTINEL.fullmatch(label):
            return self._are_numbers and float(label) < 10 * min(self._lowest, 0)
        if label.lower() in _AMONG_NUMBERS:
            return self._are_numbers
        if label == "NA" and self._has_regions:
            return False  # North America, or Namibia.
        if label.isalpha():
            return not self._are_languages  # Nauruan, or Min Nan.
        return not self._has_signs


def _may_be_missing(label: str) -> bool:
    is_word = label.lower() in ("na", "nan") or label.lower() in _AMONG_NUMBERS
    return (
        is_word
        or is_never_a_label(label)
        or bool(re.fullmatch(r"\?+|[-–—]+", label) or _SENTINEL.fullmatch(label))
    )
