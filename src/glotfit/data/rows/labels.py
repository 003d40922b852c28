"""Label cells as people write them, and the space of labels that a classifier learns."""

import ast
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

from glotfit.data.columns.names import folded
from glotfit.data.formats.table import as_number, as_text
from glotfit.data.rows.row import Row

Kind = Literal["binary", "multiclass", "multilabel"]
_TRUTH = {"true": "1", "false": "0", "1": "1", "0": "0"}
_WHOLE_NUMBER = re.compile(r"[-+]?(0|[1-9]\d*)[.,]0+|\d(\.\d+)?[eE][-+]\d+")
_NEGATIVE = re.compile(
    "0|-1|f(alse)?|no?|neg(ative)?|none|normal|neutral|ham|clean|benign|ok|other|not|non|nein|nee|нет|否"
)
_POSITIVE = re.compile("[+]?1|t(rue)?|y(es)?|pos(itive)?|spam|toxic|ja|oui|si|sí|sim|да|是")


def clean_label(cell: Any) -> str:
    """A label without padding, with `1.0` as `1`. `007` and `NA` stay as they are."""
    label = as_text(cell).strip()
    if not label.isascii():
        label = unicodedata.normalize("NFKC" if as_number(label) is not None else "NFC", label)
    if _WHOLE_NUMBER.fullmatch(label) and (number := as_number(label)) is not None and number.is_integer():
        return str(int(number))
    return label


def share(cell: Any) -> float | None:
    """The cell as a number from 0 to 1, if it is one."""
    label = clean_label(cell)
    number = as_number(_TRUTH.get(label.lower(), label))
    return number if number is not None and 0 <= number <= 1 else None


def written_list(text: str) -> list[Any] | None:
    """The items of `['a', 'b']` or `[1, 2]`, which is how pandas writes a list into a CSV."""
    if not (text.startswith("[") and text.endswith("]")) or len(text) > 10_000 or text.count("[") > 1:
        return None
    if re.fullmatch(r"\[[\d\s.]*\]", text):
        return list(text[1:-1].split())
    try:
        return list(ast.literal_eval(re.sub(r"'\s+'", "', '", text)))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None


def list_separator(values: Collection[str]) -> str | None:
    """The character that joins several labels in one cell, if the parts also occur alone."""
    for separator in ",|;":
        joined = [value for value in values if separator in value]
        if not joined or (separator == "," and all(re.fullmatch(r"0,\d+|1,0+", value) for value in joined)):
            continue
        parts = [part.strip() for value in joined for part in value.split(separator)]
        numbers = all(part.isdigit() for part in parts)
        if numbers and all(re.fullmatch(r"\d,0|\d,5", value) for value in joined):
            continue  # Half stars, with a decimal comma.
        shared = (
            sum(part in values or parts.count(part) > 1 for part in set(parts))
            if len(parts) < 5000
            else len(parts)
        )
        if numbers or shared >= 0.75 * len(set(parts)):
            return separator
    return None


@dataclass(frozen=True)
class LabelSpace:
    """The labels of a run. A binary space has its negative name first."""

    kind: Kind
    names: tuple[str, ...]
    soft: bool = False
    columns: tuple[str, ...] = ()

    @classmethod
    def infer(cls, seen: Collection[str], *, several: bool, soft: bool, columns: Sequence[str]) -> Self:
        """The space for the labels `seen`. With `several`, a row may have any number of them."""
        if len(columns) > 1:
            return cls("multilabel", tuple(columns), soft, tuple(columns))
        if several:
            return cls("multilabel", _in_order(seen), soft, tuple(columns))
        shares = {share(label) for label in seen}
        if None not in shares and not any(re.match(r"0\d", label) for label in seen):
            return cls("binary", ("0", "1"), not shares <= {0, 1}, tuple(columns))
        names = _in_order(seen)
        if len(names) == 2:
            return cls("binary", _negative_first(*names), False, tuple(columns))
        return cls("multiclass", names, False, tuple(columns))

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    @cached_property
    def _column_positions(self) -> dict[str, int]:
        return {folded(name): i for i, name in enumerate(self.names)} if len(self.columns) > 1 else {}

    def position(self, label: str) -> int | None:
        """The label's index. Another file may write `TRUE` for 1, or a column's name in another case."""
        position = self._positions.get(label)
        if position is not None:
            return position
        if self.names == ("0", "1"):
            return {0.0: 0, 1.0: 1, None: None}.get(share(label))
        return self._column_positions.get(folded(label))

    def encode(self, row: Row) -> int | list[float] | None:
        """A class index, or a share for each name; None if the row has a label that this space lacks."""
        if self.kind == "multilabel":
            vector = [0.0] * len(self.names)
            for label, value in zip(row.labels, row.shares or [1.0] * len(row.labels), strict=True):
                if (position := self.position(label)) is None:
                    return None
                vector[position] = value
            return vector
        if len(row.labels) != 1:
            return None
        position = self.position(row.labels[0])
        if position is not None and not self.soft:
            return position
        positive = share(row.labels[0]) if self.soft else None
        return None if positive is None else [1 - positive, positive]

    def name_of(self, label: str) -> str | None:
        """The name that a row's label counts under. A share counts for the side that has the majority."""
        if self.soft and self.kind == "binary":
            value = share(label)
            return None if value is None else self.names[value >= 0.5]
        position = self.position(label)
        return None if position is None else self.names[position]

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "names": list(self.names),
            "soft": self.soft,
            "columns": list(self.columns),
        }

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        return cls(values["kind"], tuple(values["names"]), values["soft"], tuple(values["columns"]))


def _in_order(labels: Iterable[str]) -> tuple[str, ...]:
    """Numbers by value, then words."""
    numbers = {label: as_number(label) for label in labels}
    return tuple(sorted(numbers, key=lambda label: (numbers[label] is None, numbers[label] or 0, label)))


def _negative_first(a: str, b: str) -> tuple[str, str]:
    def leaning(label: str, other: str) -> int:
        word, opposite = label.casefold(), other.casefold()
        negated = re.match(r"(not|non|no)[\W_]", word) or word in [
            p + opposite for p in ("non", "not", "un", "in", "ir")
        ]
        return -2 if negated else bool(_POSITIVE.fullmatch(word)) - bool(_NEGATIVE.fullmatch(word))

    if as_number(a) is not None and as_number(b) is not None:
        return a, b
    return (b, a) if leaning(b, a) < leaning(a, b) else (a, b)
