"""A row's values as JSON or as text."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from glotfit.terminal import SURROGATE

OutputRow = dict[str, Any]

# The column that is written where a format holds one value for each row.
MAIN_COLUMN = "prediction"

# JSON leaves these as they are, but they steer a terminal, end a line for some readers, or are not UTF-8.
_UNSAFE_IN_JSON = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class TypedRow(OutputRow):
    """A row that knows the Arrow types of some of its columns, which Parquet then keeps."""

    def __init__(self, cells: Iterable[tuple[str, Any]], types: Mapping[str, Any]) -> None:
        super().__init__(cells)
        self.types = types


def as_builtin(value: Any) -> Any:
    """`value` without numpy's types, and with None for NaN and infinity, which JSON does not have."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype == np.float32:
            value = value.astype(str).astype(float)  # by way of its shortest text, 0.1 stays 0.1
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, list | tuple):
        return [as_builtin(item) for item in value]
    if isinstance(value, dict):
        return {key: as_builtin(item) for key, item in value.items()}
    return value


def as_json(value: Any) -> str:
    """`value` as one line of JSON."""
    text = json.dumps(as_builtin(value), ensure_ascii=False, default=str)
    return _UNSAFE_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def as_text(value: Any) -> str:
    """`value` as the text of a cell. Half a character, which JSON can hold, becomes U+FFFD."""
    value = as_builtin(value)
    if value is None:
        return ""
    if isinstance(value, list | dict):
        return as_json(value)
    return SURROGATE.sub("\ufffd", str(value))
