"""JSON and JSON Lines. Nested fields become columns named by their path, such as `translation.en`."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from glotfit.data.findings import finding_at, listed
from glotfit.data.formats.delimited import FENCE
from glotfit.data.formats.header import grid_table
from glotfit.data.formats.table import Problem, Record, Table, as_text, take_sample
from glotfit.data.limits import check_width, field_limit, too_deep, too_long
from glotfit.data.sources.decoding import Text
from glotfit.errors import DataError

Values = Iterator[tuple[int, Any]]
_DECODER = json.JSONDecoder(strict=False)
_PREAMBLE = re.compile(r"(?:\s+|//[^\r\n]*|```\w*)*+")
_BETWEEN = re.compile(r"(?:[\s,]+|//[^\r\n]*[\r\n]|```\w*\s)*+")
_STARTS_LIKE_JSON = re.compile(
    r'(\[\s*)?\{\s*"(?:[^"\\\n]|\\.)*+"\s*:|\[\s*\[\s*["\d]|\[\s*"[^"\n]*"\s*,\s*["\d]'
)
_NOT_JSON = Problem("the line is not valid JSON", "Write one complete object on each line.", malformed=True)
_NOT_OBJECT = Problem("the record is not an object", "Give every record the same form.", malformed=True)
# An object that wraps the records has to be read whole, so it may be this many times a record's limit.
_WRAPPER_FACTOR = 8
_MAX_TRAILING_COMMAS = 100


def _start(text: Text) -> str:
    return text.head[_PREAMBLE.match(text.head).end() :]  # type: ignore[union-attr]


def is_json(text: Text) -> bool:
    start = _start(text)
    if text.content.source.ending in ("json", "jsonl", "ndjson"):
        return (start.startswith(("{", "[", '"')) and not re.match(r'"[^"\n]*"[,;\t]', start)) or _is_lines(
            text
        )
    return _STARTS_LIKE_JSON.match(start) is not None


def read_json(text: Text) -> Table:
    by_line = _is_lines(text)
    values = _line_values(text) if by_line else _Document(text).values()
    kind = f"{'JSON Lines' if by_line else 'JSON'}, {text.encoding}"
    head, _ = take_sample(values)
    values = chain(head, values)
    first: Any = next((value for _, value in head if not isinstance(value, Problem)), {})
    if isinstance(first, list):
        rows = (
            (n, [as_text(c) for c in v] or [""] if isinstance(v, list) else _NOT_OBJECT) for n, v in values
        )
        return grid_table(text.content, kind, rows, text.findings)
    if isinstance(first, str):
        texts = ((n, v if isinstance(v, Problem) else (v,)) for n, v in values)
        return Table(
            text.name, kind, ["text"], texts, plain=True, findings=text.findings, roles={"text": [0]}
        )
    columns = list({key: None for _, value in head if isinstance(value, dict) for key in flatten(value)})
    check_width(text.name, len(columns))
    return Table(text.name, kind, columns, _records(values, columns, text), findings=text.findings)


def flatten(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = value
    return flat


def _records(values: Values, columns: list[str], text: Text) -> Iterator[Record]:
    known, warned = set(columns), False
    for line, value in values:
        if not isinstance(value, dict):
            yield line, value if isinstance(value, Problem) else _NOT_OBJECT
            continue
        flat = flatten(value)
        if not warned and not known.issuperset(flat):
            warned = True
            message = (
                f"the key {listed(sorted(set(flat) - known))} is not read, as the first records lack it. "
                "If it matters, add it to the first record."
            )
            text.findings.append(finding_at("note", text.name, [line], message))
        yield line, [flat.get(column) for column in columns]


def _is_filler(line: str) -> bool:
    return not line or line.startswith("//") or FENCE.fullmatch(line) is not None


def _is_lines(text: Text) -> bool:
    lines = [line.strip() for line in text.head_lines()[:50] if not _is_filler(line.strip())]
    if len(lines) < 2:
        return text.content.source.ending in ("jsonl", "ndjson") and _start(text).startswith("{")
    if lines[0] in ("[", "{") or (lines[0].startswith("[") and not lines[0].endswith("]")):
        return False
    whole = sum(line[0] + line.rstrip(",")[-1:] in ("{}", "[]") or _is_string(line) for line in lines)
    return whole * 2 >= len(lines)


def _is_string(line: str) -> bool:
    return re.fullmatch(r'"(?:[^"\\]|\\.)*+"', line) is not None


def _decode(source: str, start: int, text: Text, line: int) -> tuple[Any, int]:
    """The value at `start` and its end. A comma before a closing bracket is forgiven."""
    for _ in range(_MAX_TRAILING_COMMAS):
        try:
            value, end = _DECODER.raw_decode(source, start)
        except RecursionError:
            raise too_deep(text.name, line, text.options) from None
        except json.JSONDecodeError as error:
            comma = source.rfind(",", start, error.pos + 1)
            if comma < 0 or not re.compile(r",\s*[\]}]").match(source, comma):
                raise
            source = f"{source[:comma]} {source[comma + 1 :]}"
            continue
        limit = text.options.max_nesting
        if source.count("[", start, end) + source.count("{", start, end) > limit and _deeper(value, limit):
            raise too_deep(text.name, line, text.options)
        return value, end
    raise json.JSONDecodeError("Too many commas before closing brackets", source, start)


def _deeper(value: Any, limit: int) -> bool:
    level = [value]
    for _ in range(limit + 1):
        level = [each for each in level if isinstance(each, dict | list)]
        if not level:
            return False
        level = [child for each in level for child in (each.values() if isinstance(each, dict) else each)]
    return True


def _line_values(text: Text) -> Values:
    for number, raw in enumerate(text.lines(), 1):
        line = raw.strip(" \t\r\ufeff")
        if not line.startswith("{") and _is_filler(line):
            continue
        try:
            value, end = _decode(line, 0, text, number)
        except ValueError:
            yield number, _NOT_JSON
        else:
            yield number, value if line[end:] in ("", ",") else _NOT_JSON


class _Document:
    """The items of a top-level array, or a run of objects, read a few at a time."""

    def __init__(self, text: Text) -> None:
        self._text, self._blocks = text, text.blocks()
        self._buffer, self._at, self._line = "", 0, 1

    def values(self) -> Values:
        limit = field_limit(self._text.options)
        if self._peek() != "[":
            line, first = self._value(limit * _WRAPPER_FACTOR)
            yield from [(line, first)] if self._peek() else enumerate(_unwrap(first, self._text), 1)
            while self._peek():
                yield self._value(limit)
        while self._peek() == "[":
            self._at += 1
            while self._peek() != "]":
                yield self._value(limit)
            self._at += 1
        if self._peek():
            raise self._invalid(self._line, "there is more text after the closing bracket")

    def _peek(self) -> str:
        """The next character that is not a separator, or nothing at the end."""
        while True:
            self._advance(_BETWEEN.match(self._buffer, self._at).end())  # type: ignore[union-attr]
            if len(self._buffer) - self._at > 1000 or not self._fill():
                return "" if self._buffer[self._at :][:4] == "```" else self._buffer[self._at : self._at + 1]

    def _advance(self, end: int) -> None:
        self._line += self._buffer.count(self._text.newline, self._at, end)
        self._at = end

    def _fill(self) -> bool:
        """Double what is buffered, so that a long value is parsed only a few times."""
        parts, size = [self._buffer[self._at :]], 0
        for block in self._blocks:
            parts.append(block)
            size += len(block)
            if size > len(parts[0]):
                break
        self._buffer, self._at = "".join(parts), 0
        return size > 0

    def _value(self, limit: int) -> tuple[int, Any]:
        line = self._line
        while True:
            try:
                value, end = _decode(self._buffer, self._at, self._text, line)
                break
            except json.JSONDecodeError as error:
                cut_short = error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - 16
                at = line + self._buffer.count(self._text.newline, self._at, error.pos)
                if cut_short and len(self._buffer) - self._at > limit:
                    raise too_long(self._text.name, line, self._text.options) from None
                if not cut_short or not self._fill():
                    raise self._invalid(at, "it ends too early" if cut_short else error.msg.lower()) from None
            except ValueError:
                raise self._invalid(line, "a number has thousands of digits") from None
        if end - self._at > limit:
            raise too_long(self._text.name, line, self._text.options)
        self._advance(end)
        return line, value

    def _invalid(self, line: int, cause: str) -> DataError:
        return DataError(
            f"{self._text.name}, line {line}: this is not valid JSON: {cause}.\nExport it again."
        )


def _unwrap(document: Any, text: Text) -> list[Any]:
    """The records in a single object: under one key, as pandas writes them, or keyed by their ids."""
    if not isinstance(document, dict) or not document:
        return [document]
    values = list(document.values())
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        columns = [str(column) for column in document["columns"]]
        return [
            dict(zip(columns, row, strict=False)) if isinstance(row, list) else row
            for row in document["data"]
        ]
    lists = [
        key for key, v in document.items() if isinstance(v, list) and v and isinstance(v[0], dict | list)
    ]
    if all(isinstance(v, list) and len(v) == len(values[0]) for v in values) and len(lists) < len(values):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if len(lists) > 1:
        raise DataError(
            f"{text.name} holds several lists of records: {listed(lists)}.\nSave each as a file of its own."
        )
    if lists:
        return list(document[lists[0]])
    if not all(isinstance(value, dict) for value in values):
        return [document]
    if all(key.isdigit() for key in values[0]):
        return [{name: column.get(key) for name, column in document.items()} for key in values[0]]
    return [{"id": key, **value} for key, value in document.items()] if len(values) > 1 else [document]
