"""The limits that keep a damaged or hostile file from using up time and memory."""

from typing import Any

from glotfit.config.data import DataOptions
from glotfit.errors import DataError

MEGABYTE = 1 << 20
_MAX_COLUMNS = 20_000  # More than a spreadsheet can have.
_WHOLE_FILE_FACTOR = 8


class LimitError(DataError):
    """Input that is past one of the limits."""


def field_limit(options: DataOptions) -> int:
    """The most characters in one field, line or record."""
    return int(options.max_field_mb * MEGABYTE)


def whole_file_limit(options: DataOptions) -> int:
    """The most characters in a file that cannot be read a record at a time, such as one JSON object."""
    return _WHOLE_FILE_FACTOR * field_limit(options)


def too_long(name: str, line: int, options: DataOptions) -> LimitError:
    return LimitError(
        f"{name}, line {line}: a field or line is longer than the limit of {options.max_field_mb:g} MB.\n"
        "A quote may be left open, or the line breaks lost. If the size is right, raise --max-field-mb."
    )


def too_deep(name: str, line: int, options: DataOptions) -> LimitError:
    return LimitError(
        f"{name}, line {line}: the nesting is deeper than the limit of {options.max_nesting} levels.\n"
        "Flatten the records, or raise --max-nesting."
    )


def check_nesting(name: str, line: int, value: Any, options: DataOptions) -> None:
    """Refuse lists and dicts that are nested too deeply."""
    level = [value]
    for _ in range(options.max_nesting + 1):
        containers = [each for each in level if isinstance(each, dict | list)]
        if not containers:
            return
        level = []
        for container in containers:
            level += container.values() if isinstance(container, dict) else container
    raise too_deep(name, line, options)


def check_width(name: str, columns: int) -> None:
    """Refuse a table with more columns than any data set has."""
    if columns > _MAX_COLUMNS:
        raise LimitError(
            f"{name} has {columns:,} columns or keys, over the limit of {_MAX_COLUMNS:,}.\n"
            "Put each example on a line of its own, with the same fields as the others."
        )


def check_expansion(name: str, packed: int, unpacked: int, options: DataOptions) -> None:
    """Refuse a compressed file that grows too much. Both sizes are in bytes."""
    # Small, repetitive files compress very well and do no harm, so they count as half a megabyte.
    if unpacked > options.max_expansion * max(packed, MEGABYTE // 2):
        raise LimitError(
            f"{name} expands to more than the limit of {options.max_expansion} times its size.\n"
            "Text rarely does. If you trust the file, unpack it or raise --max-expansion."
        )
