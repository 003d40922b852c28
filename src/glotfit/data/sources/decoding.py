"""Bytes to text and lines. Only LF and CRLF end a line, or CR in a file that uses nothing else."""

import codecs
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from glotfit.data.findings import Finding, finding_at
from glotfit.data.limits import MEGABYTE, LimitError, field_limit, too_long, whole_file_limit
from glotfit.data.sources.streams import BLOCK, Content
from glotfit.errors import DataError
from glotfit.terminal import excerpt

_Line = tuple[int, bytes]  # With its number.

_SAMPLE_BYTES = 1 << 16
# chardet's wrong guesses have less confidence than this, and nearly always a rival with such a share of it.
_CONFIDENT = 0.25
_CLOSE = 0.8
_COMMONEST = "cp1252"  # Where this is the guess, its rivals are too rare to ask about.
# UTF-32's little-endian mark begins with that of UTF-16, so it comes first.
_ENCODING_OF_BOM = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class Text:
    """A source as text, to be read once. `head` is its start, and `is_whole` says that there is no more."""

    def __init__(self, content: Content, declared_encoding: str | None = None) -> None:
        self.content = content
        self.name = content.name
        self.options = content.options
        self.findings: list[Finding] = []
        marked = next((name for bom, name in _ENCODING_OF_BOM.items() if content.head.startswith(bom)), None)
        self.has_bom = marked is not None
        # One flag serves every file of a command, so a file with a BOM keeps its own encoding.
        self.encoding = marked or self.options.encoding or declared_encoding or self._guess_encoding()
        # A strict decoder would not say on which line it failed. `_read` finds the escaped bytes.
        self._stream = io.TextIOWrapper(content.stream, self.encoding, "surrogateescape", newline="")
        self._line = 1  # Where the next block begins.

        block = self.head = self._read()
        while (
            len(block) == BLOCK
            and not re.search("[\r\n]", block)
            and len(self.head) <= field_limit(self.options)
        ):
            block = self._read()  # The first line is longer than a block.
            self.head += block
        self.head = self.head.removeprefix("\ufeff")
        self.is_whole = len(block) < BLOCK

        feeds = self.head.count("\n")
        lone_returns = self.head.count("\r") - self.head.count("\r\n")
        ends_in_feed = self.is_whole and self.head.endswith("\n")
        self.newline = "\r" if lone_returns > feeds and not ends_in_feed else "\n"

    def head_lines(self, most: int = 1000) -> list[str]:
        """The first whole lines."""
        lines = self.head.split(self.newline, most)
        if len(lines) > most or (len(lines) > 1 and not (self.is_whole and lines[-1])):
            lines.pop()
        return lines

    def blocks(self) -> Iterator[str]:
        yield self.head
        yield from iter(self._read, "")

    def read_whole(self) -> str:
        """All of it, which can then be read again and again."""
        blocks = []
        size = 0
        for block in self.blocks():
            blocks.append(block)
            size += len(block)
            if size > (limit := whole_file_limit(self.options)):
                raise LimitError(
                    f"{self.name} is read whole, and is over the limit of {limit / MEGABYTE:g} MB.\n"
                    "Divide it, or raise --max-field-mb."
                )
        self.head = "".join(blocks)
        self.is_whole = True
        return self.head

    def lines(self) -> Iterator[str]:
        """Each line without `newline`; the CR of a CRLF is still there."""
        return self.split(self.blocks(), self.newline)

    def line_blocks(self) -> Iterator[list[str]]:
        """The same lines, a list of them at a time."""
        return self._split_blocks(self.blocks(), self.newline)

    def split(self, blocks: Iterator[str], separator: str) -> Iterator[str]:
        """Split a stream of text, refusing a piece that is over the limit."""
        return chain.from_iterable(self._split_blocks(blocks, separator))

    def _split_blocks(self, blocks: Iterator[str], separator: str) -> Iterator[list[str]]:
        limit = field_limit(self.options)
        line = 1
        rest = ""
        for block in blocks:
            pieces = (rest + block).split(separator)
            longest = max(pieces, key=len)
            if len(longest) > limit:
                raise too_long(self.name, line + pieces.index(longest), self.options)
            rest = pieces.pop()
            line += len(pieces)
            yield pieces
        if rest:
            yield [rest]

    def _read(self) -> str:
        try:
            block = self._stream.read(BLOCK)
        except UnicodeError:  # UTF-16 has faults that cannot be escaped.
            raise self._undecodable(f"line {self._line} or later") from None
        try:
            block.encode()  # Far faster than a search for the surrogates that escaped bytes become.
        except UnicodeEncodeError as error:
            raise self._undecodable(f"line {self._line + _count_lines(block[: error.start])}") from None
        self._line += _count_lines(block)
        return block

    def _undecodable(self, place: str) -> DataError:
        return DataError(
            f"{self.name}, {place}: some bytes are not {self.encoding}.\nMend them, or give its --encoding."
        )

    def _guess_encoding(self) -> str:
        lines = _lines_beyond_ascii(self.content)
        if not lines:
            return "utf-8"

        import chardet

        sample = b"".join(line for _, line in lines)
        if b"\0" not in sample:
            sample = b"\n" + sample  # chardet would take a text that begins with "BMW" for a bitmap.
        guesses = chardet.detect_all(
            sample,
            ignore_threshold=True,
            encoding_era=chardet.EncodingEra.MODERN_WEB,
            prefer_superset=True,
            compat_names=False,
            max_bytes=len(sample),  # The first accent of a long line may lie beyond chardet's own limit.
        )
        encoding = guesses[0]["encoding"]
        if encoding is None:
            raise DataError(
                f"{self.name} is not text, nor a binary format that glotfit reads.\n"
                "Save it as CSV, JSON Lines, Parquet or Excel. If it is text, give its --encoding."
            )
        if not encoding.startswith("utf"):
            self._refuse_mixed_encodings(lines, encoding)
            self._question_toss_up(lines[0], guesses)
            self._show_guess(lines[0][0], sample.decode(encoding, "replace"), encoding)
        return encoding

    def _refuse_mixed_encodings(self, lines: list[_Line], guess: str) -> None:
        """One damaged byte makes UTF-8 look like a legacy encoding, in which every row would be garbled."""
        first, _ = lines[0]
        damaged = next((number for number, line in lines if not _is_utf8(line)), first)
        if damaged != first:
            raise DataError(
                f"{self.name}, line {damaged}: some bytes are not utf-8, though those of line {first} are.\n"
                f"If the file is UTF-8, mend that line. If it is {guess}, give --encoding {guess}."
            )

    def _question_toss_up(self, first: _Line, guesses: Sequence[Mapping[str, Any]]) -> None:
        """Stop where a few words leave another reading nearly as likely."""
        best, *others = guesses
        if best["confidence"] >= _CONFIDENT or best["encoding"] == _COMMONEST:
            return
        number, line = first
        close = [guess for guess in others if guess["confidence"] >= _CLOSE * best["confidence"]]
        readings: dict[str, str] = {}
        for guess in (best, *close):
            readings.setdefault(line.decode(guess["encoding"], "replace"), guess["encoding"])
        if len(readings) > 1:
            choices = [f"  --encoding {name}: {_first_accent(text)}" for text, name in readings.items()]
            raise DataError(
                f"{self.name}, line {number}: the text is not UTF-8, and too few words show its encoding. "
                "Choose one:\n" + "\n".join(choices)
            )

    def _show_guess(self, line: int, sample: str, guess: str) -> None:
        if shown := _first_accent(sample):
            message = (
                f"the text is not UTF-8; its encoding was guessed to be {guess}, which gives {shown}. "
                "If that looks wrong, give --encoding."
            )
            self.findings.append(finding_at("warning", self.name, [line], message, quotes=[shown]))


def _first_accent(text: str) -> str:
    """The words around the first character that is not ASCII, in quotes."""
    accent = re.search(r".{0,20}[^\0-\x7f][^\r\n]*", text)
    return excerpt(accent[0], 60) if accent else ""


def _count_lines(block: str) -> int:
    return block.count("\n") or block.count("\r")


def _is_utf8(line: bytes) -> bool:
    return line.decode(errors="ignore").encode() == line


def _lines_beyond_ascii(content: Content) -> list[_Line]:
    """The first lines that are not ASCII. They may come late in a file."""
    if b"\0" in content.head:  # UTF-16 has no lines of bytes.
        return [(1, content.head)]
    looks_ahead = content.repeatable and len(content.head) == BLOCK
    stream = content.stream if looks_ahead else io.BytesIO(content.head)
    lines: list[_Line] = []
    size = 0
    first_in_block = 1
    while size < _SAMPLE_BYTES and (block := stream.read(BLOCK) + stream.readline(BLOCK)):
        if not block.isascii():
            numbered = enumerate(block.splitlines(keepends=True), first_in_block)
            found = [(number, line) for number, line in numbered if not line.isascii()]
            lines += found
            size += sum(len(line) for _, line in found)
        first_in_block += block.count(b"\n")
    if looks_ahead:
        content.rewind()
    return lines
