"""The values in a JSON text, each with its line.

The json module does the parsing. ijson would refuse the NaN that Python writes, and gives no lines.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from glotfit.data.formats.table import Problem
from glotfit.data.limits import check_nesting, field_limit, too_deep, too_long, whole_file_limit
from glotfit.data.sources.decoding import Text
from glotfit.errors import DataError

Values = Iterator[tuple[int, Any]]
# What stands between values: space, commas, comments and the code fence around pasted text.
_GAP = re.compile(r"(?:[\s,\ufeff]+|//[^\r\n]*|```\w*)*+")
_STRING_OR_TRAILING_COMMA = re.compile(r'("(?:[^"\\]|\\.)*+"?)|,(?=\s*[\]}])', re.DOTALL)
_DECODER = json.JSONDecoder(strict=False)
_NOT_JSON = Problem("the line is not valid JSON", "Write one complete object on each line.", malformed=True)


def after_gap(source: str, start: int = 0) -> int:
    """Where the next value begins."""
    return _GAP.match(source, start).end()  # type: ignore[union-attr]


def line_values(text: Text) -> Values:
    """JSON Lines. A line that is not valid costs only itself."""
    for number, line in enumerate(text.lines(), 1):
        start = after_gap(line)
        if start == len(line):
            continue
        try:
            try:
                value, end = _decode(line, start, text, number)
            except json.JSONDecodeError:
                line = without_trailing_commas(line)
                value, end = _decode(line, start, text, number)
        except ValueError:
            yield number, _NOT_JSON
        else:
            yield number, value if after_gap(line, end) == len(line) else _NOT_JSON


def document_values(text: Text, *, in_array: bool) -> Values:
    """The items of the outer array, or else the values that follow each other, a few blocks at a time."""
    # A first object may wrap all the records.
    limit = field_limit(text.options) if in_array else whole_file_limit(text.options)
    blocks = text.blocks()
    buffer = ""
    line = 1
    is_open = False  # Whether the outer array has begun and not yet ended.
    while True:
        # Doubling the buffer means that a long value is parsed only a few times.
        wanted = 2 * len(buffer)
        while (block := next(blocks, "")) and len(buffer := buffer + block) <= wanted:
            pass
        at = 0
        while (start := after_gap(buffer, at)) < len(buffer):
            line += buffer.count(text.newline, at, start)
            at = start
            if in_array and buffer[at] == ("]" if is_open else "["):
                is_open = not is_open
                at += 1
                continue
            try:
                value, end = _decode(buffer, at, text, line)
            except json.JSONDecodeError as error:
                cut_short = error.msg.startswith("Unterminated") or error.pos > len(buffer) - 16
                if cut_short and block:
                    break
                if (mended := buffer[:at] + without_trailing_commas(buffer[at:])) != buffer:
                    buffer = mended
                    continue
                line += buffer.count(text.newline, at, error.pos)
                raise _invalid(text, line, "it ends too early" if cut_short else error.msg.lower()) from None
            except ValueError:
                raise _invalid(text, line, "a number has thousands of digits") from None
            if end - at > limit or (block and end == len(buffer)):
                break
            if end - at > field_limit(text.options) and _longest_text(value) > field_limit(text.options):
                raise too_long(text.name, line, text.options)
            yield line, value
            limit = field_limit(text.options)
            line += buffer.count(text.newline, at, end)
            at = end
        buffer = buffer[at:]
        if len(buffer) > limit:
            raise too_long(text.name, line, text.options)
        if not block:
            break
    if is_open:
        raise _invalid(text, line, "it ends too early")


def _decode(source: str, start: int, text: Text, line: int) -> tuple[Any, int]:
    """The value at `start`, and its end."""
    try:
        value, end = _DECODER.raw_decode(source, start)
    except RecursionError:
        raise too_deep(text.name, line, text.options) from None
    if source.count("[", start, end) + source.count("{", start, end) > text.options.max_nesting:
        check_nesting(text.name, line, value, text.options)
    return value, end


def _longest_text(value: Any) -> int:
    if isinstance(value, dict | list):
        return max(map(_longest_text, value.values() if isinstance(value, dict) else value), default=0)
    return len(value) if isinstance(value, str) else 0


def without_trailing_commas(source: str) -> str:
    return _STRING_OR_TRAILING_COMMA.sub(lambda match: match[1] or " ", source)


def _invalid(text: Text, line: int, cause: str) -> DataError:
    return DataError(f"{text.name}, line {line}: this is not valid JSON: {cause}.\nExport it again.")
