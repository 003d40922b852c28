"""What a caller gave to predict for: texts, or data to read."""

import math
import numbers
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from glotfit.errors import DataError
from glotfit.terminal import excerpt


@dataclass(frozen=True)
class Texts:
    """Texts, and pairs of texts, from Python. A missing text is the empty string."""

    items: list[str | tuple[str, str]]


@dataclass(frozen=True)
class Data:
    """Files, or tables in memory: whatever `stage` takes."""

    value: Any

    @classmethod
    def of(cls, value: Any) -> "Data":
        """Paths may come as a tuple or from a generator too, and must be known before they are read."""
        return cls(list(value) if isinstance(value, tuple | set | Iterator) else value)

    @property
    def specs(self) -> list[str]:
        """The paths and URLs among it."""
        return [os.fsdecode(part) for part in self.parts if isinstance(part, str | os.PathLike)]

    @property
    def has_tables(self) -> bool:
        return len(self.specs) < len(self.parts)

    @property
    def parts(self) -> list[Any]:
        return self.value if isinstance(self.value, list) else [self.value]


Inputs = Texts | Data


def as_texts(value: object) -> Texts:
    """For `model(texts)`: a lone string, or any iterable of strings, pairs of strings and missing values."""
    if isinstance(value, str):
        return Texts([value])
    if _is_data(value):
        raise DataError(
            f"model(texts) takes texts, and not a {type(value).__name__}.\n"
            'Give it one column, such as frame["text"], or use model.predict for a file or a table.'
        )
    return _checked_texts(_items(value))


def inputs_of_method(value: object) -> Inputs:
    """For `model.predict`, where a lone string is a path and the strings in a list are texts."""
    if isinstance(value, str) or _is_data(value):
        return Data(value)
    items = _items(value)
    if any(map(_is_data, items)):
        return Data(items)
    return _texts_or_series(value, items)


def inputs_of_command(value: object) -> Inputs:
    """For `glotfit predict`, where strings are paths, except in a column or among missing values."""
    if isinstance(value, str) or _is_data(value):
        return Data(value)
    items = _items(value)
    all_strings = bool(items) and all(isinstance(item, str) for item in items)
    if any(map(_is_data, items)) or (all_strings and not _is_column(value)):
        return Data(items)
    return _texts_or_series(value, items)


def _texts_or_series(value: object, items: list[Any]) -> Inputs:
    """A Series that holds other values, such as a spreadsheet's numbers, is read as a table of one column."""
    if hasattr(value, "to_frame") and not all(_is_text(item) or _is_pair(item) for item in items):
        return Data(value)
    return _checked_texts(items)


def _is_data(value: object) -> bool:
    """Whether `value` is a path, a row, or a table of pandas, polars, Arrow or datasets."""
    if isinstance(value, str):
        return False
    is_table = any(hasattr(type(value), name) for name in ("columns", "column_names", "schema"))
    return is_table or isinstance(value, os.PathLike | Mapping)


def _is_column(value: object) -> bool:
    return any(hasattr(value, name) for name in ("to_pylist", "tolist", "to_list"))


def _items(value: Any) -> list[Any]:
    if hasattr(value, "to_pylist"):  # iterating over an Arrow column gives scalars of Arrow's own
        return list(value.to_pylist())
    if getattr(value, "ndim", None) == 0:  # numpy's array of one value
        return [value.item()]
    if isinstance(value, bytes | bytearray) or not isinstance(value, Iterable):
        raise DataError(f"There is nothing to predict for in {_described(value)}. Give a list of texts.")
    return list(value)


def _checked_texts(items: list[Any]) -> Texts:
    texts: list[str | tuple[str, str]] = []
    for position, item in enumerate(items):
        if _is_text(item):
            texts.append(_as_string(item))
        elif _is_pair(item):
            texts.append((_as_string(item[0]), _as_string(item[1])))
        else:
            raise DataError(
                f"The item at index {position:,} is {_described(item)}, and not a text.\n"
                "Give a string for each row, a 2-tuple for a pair, or None where a row has no text."
            )
    return Texts(texts)


def _is_text(item: object) -> bool:
    return isinstance(item, str) or _is_missing(item)


def _as_string(text: object) -> str:
    return str(text) if isinstance(text, str) else ""


def _is_pair(item: Any) -> bool:
    """A tuple, a list or an array's row, of two texts."""
    is_sequence = isinstance(item, tuple | list) or getattr(item, "ndim", None) == 1
    return is_sequence and len(item) == 2 and all(map(_is_text, item))


def _is_missing(item: object) -> bool:
    # pandas and numpy's masks are known by name, so that neither has to be imported.
    if item is None or type(item).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return True
    return isinstance(item, numbers.Real) and not isinstance(item, int) and math.isnan(item)


def _described(value: object) -> str:
    if value is None:
        return "None"
    return f"the {type(value).__name__} {excerpt(value)}"
