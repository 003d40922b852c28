"""The values in a JSON text, each with its line.

The json module does the parsing, and RapidJSON that of a value with comments or trailing commas.
ijson would refuse the NaN that Python writes, and gives no lines.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import rapidjson

from glotfit.data.formats.table import Problem
from glotfit.data.limits import check_nesting, field_limit, too_deep, too_long, whole_file_limit
from glotfit.data.sources.decoding import Text
from glotfit.errors import DataError

Values = Iterator[tuple[int, Any]]
KeyPath = tuple[str | int, ...]
# What stands between values: space, commas, comments and the code fence around pasted text.
_GAP = re.compile(r"(?:[\s,\ufeff]+|//[^\r\n]*|/\*(?s:.*?)\*/|```\w*)*+")
_WHOLE_VALUE = re.compile(r'\{.*\},*|\[.*\],*|"(?:[^"\\]|\\.)*+"', re.DOTALL)
_RAPIDJSON_ERROR = re.compile(r"Parse error at offset (\d+): ([^.]*)")
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|//[^\r\n]*|/\*.*?\*/|[\[\]{}]|[-+.\w]+', re.DOTALL)
_LONGEST_TOKEN = 16  # An error this near the end of the buffer may only mean that a token is cut in two.
_DECODER = json.JSONDecoder(strict=False)
_NOT_JSON = Problem("the line is not valid JSON", "Write one complete object on each line.", malformed=True)


def after_gap(source: str, start: int = 0) -> int:
    """Where the next value begins."""
    return _GAP.match(source, start).end()  # type: ignore[union-attr]


def start_of(text: Text) -> str:
    """The head of the text, from its first value on."""
    return text.head[after_gap(text.head) :]


def is_json_lines(text: Text) -> bool:
    lines = [line.strip() for line in text.head_lines(50) if after_gap(line) < len(line)]
    if len(lines) < 2:
        return text.content.source.ending in ("jsonl", "ndjson") and start_of(text).startswith("{")
    if lines[0] == "{" or (lines[0].startswith("[") and not lines[0].endswith("]")):
        return False
    return 2 * sum(_WHOLE_VALUE.fullmatch(line) is not None for line in lines) >= len(lines)


def may_be_one_object(text: Text) -> bool:
    """Judged by the start of the file."""
    return start_of(text).startswith("{") and not is_json_lines(text)


def only_value(text: Text) -> Any:
    """None if the file has no value, or several."""
    values = [value for _, value in islice(document_values(text, in_array=False), 2)]
    return values[0] if len(values) == 1 else None


def line_values(text: Text) -> Values:
    """JSON Lines. A line that is not valid costs only itself."""
    for number, line in enumerate(text.lines(), 1):
        start = after_gap(line)
        if start == len(line):
            continue
        try:
            value, end = _decode_within_limits(line, start, text, number)
        except ValueError:
            yield number, _NOT_JSON
        else:
            yield number, value if after_gap(line, end) == len(line) else _NOT_JSON


def document_values(text: Text, *, in_array: bool, blocks: Iterator[str] | None = None) -> Values:
    """The items of the outer array, or else the values that follow each other, a few blocks at a time."""
    # A first object may wrap all the records.
    limit = field_limit(text.options) if in_array else whole_file_limit(text.options)
    blocks = blocks or text.blocks()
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
                value, end = _decode_within_limits(buffer, at, text, line)
            except json.JSONDecodeError as error:
                if _is_cut_short(error) and block:
                    break
                line += buffer.count(text.newline, at, error.pos)
                cause = "it ends too early" if _is_cut_short(error) else error.msg.lower()
                raise _invalid(text, line, cause) from None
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


def decode(source: str, start: int) -> tuple[Any, int]:
    """The value at `start`, and its end."""
    try:
        return _DECODER.raw_decode(source, start)
    except json.JSONDecodeError as error:
        # json stops where a comment begins, and at or just after a trailing comma.
        if not source.startswith(("/", "]", "}", ","), error.pos):
            raise
        return _decode_with_comments(source, start, error)


@dataclass(eq=False)
class Located:
    """A value that knows where it is in `source`."""

    source: str
    start: int
    end: int
    key: str | int = ""  # in the object or the array around it
    key_start: int = 0
    key_end: int = 0
    children: list["Located"] = field(default_factory=list)

    @property
    def raw(self) -> str:
        return self.source[self.start : self.end]

    @property
    def opening(self) -> str:
        """`{` for an object, `[` for an array and `"` for a string."""
        return self.source[self.start]

    @property
    def is_scalar(self) -> bool:
        return self.opening not in "{["

    @property
    def value(self) -> Any:
        return decode(self.raw, 0)[0]

    def walk(self, path: KeyPath = ()) -> Iterator[tuple[KeyPath, "Located"]]:
        """Itself and all inside it, each with the keys and positions that lead to it."""
        yield path, self
        for child in self.children:
            yield from child.walk((*path, child.key))


def locate(source: str) -> Located:
    """The first value of a text that is known to be valid. No JSON library gives offsets."""
    opened: list[Located] = []
    key: re.Match[str] | None = None
    for token in _TOKEN.finditer(source, after_gap(source)):
        if token[0].startswith("/"):
            continue
        if token[0] in "]}":
            value = opened.pop()
            value.end = token.end()
        elif opened and opened[-1].opening == "{" and key is None:
            key = token
            continue
        else:
            value = Located(source, *token.span(), key_start=token.start(), key_end=token.start())
            if key:
                value.key, (value.key_start, value.key_end) = _DECODER.decode(key[0]), key.span()
                key = None
            elif opened:
                value.key = len(opened[-1].children)
            if opened:
                opened[-1].children.append(value)
            if not value.is_scalar:
                opened.append(value)
        if not opened:
            break
    return value


def _decode_with_comments(source: str, start: int, first_error: json.JSONDecodeError) -> tuple[Any, int]:
    """RapidJSON cannot stop after a value, but its error says where the next one begins."""
    mode = rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS
    rest = source[start:]
    try:
        return rapidjson.loads(rest, parse_mode=mode), len(source)
    except rapidjson.JSONDecodeError as error:
        ((offset, cause),) = _RAPIDJSON_ERROR.findall(str(error))
    parsed = rest[: int(offset)].encode()[: int(offset)].decode(errors="ignore")  # The offset is in bytes.
    end = start + len(parsed)
    if "root must not be followed" in cause:
        return rapidjson.loads(parsed, parse_mode=mode), end
    raise json.JSONDecodeError(cause, source, end) if end > first_error.pos else first_error


def _is_cut_short(error: json.JSONDecodeError) -> bool:
    return error.msg.startswith("Unterminated") or error.pos > len(error.doc) - _LONGEST_TOKEN


def _decode_within_limits(source: str, start: int, text: Text, line: int) -> tuple[Any, int]:
    try:
        value, end = decode(source, start)
    except RecursionError:
        raise too_deep(text.name, line, text.options) from None
    if source.count("[", start, end) + source.count("{", start, end) > text.options.max_nesting:
        check_nesting(text.name, line, value, text.options)
    return value, end


def _longest_text(value: Any) -> int:
    if isinstance(value, dict | list):
        return max(map(_longest_text, value.values() if isinstance(value, dict) else value), default=0)
    return len(value) if isinstance(value, str) else 0


def _invalid(text: Text, line: int, cause: str) -> DataError:
    return DataError(f"{text.name}, line {line}: this is not valid JSON: {cause}.\nExport it again.")
