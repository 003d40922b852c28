"""Bytes to text and lines. Only LF and CRLF end a line, or CR in a file that uses nothing else."""

import codecs
import io
import re
from collections.abc import Iterator

from glotfit.data.findings import Finding, finding_at
from glotfit.data.limits import MEGABYTE, LimitError, field_limit, too_long, whole_file_limit
from glotfit.data.sources.streams import BLOCK, Content
from glotfit.errors import DataError
from glotfit.terminal import SURROGATE, excerpt

# A byte that cannot be decoded becomes a lone surrogate, so that only its row is lost.
UNDECODABLE = SURROGATE
codecs.register_error("glotfit.surrogate", lambda error: ("\udcff", getattr(error, "end", 0)))
_EVIDENCE_BYTES = 1 << 16
_ASCII = re.compile(rb"[\0-\x7f]*")
_LATIN = ("cp1250", "cp1252", "cp1254", "cp1257")
_BOMS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


class Text:
    """A source as text, to be read once. `head` is its start, and `is_whole` says that there is no more."""

    def __init__(self, content: Content, declared_encoding: str | None = None) -> None:
        self.content = content
        self.name = content.name
        self.options = content.options
        self.findings: list[Finding] = []
        self.has_bom = content.head.startswith(_BOMS)
        # One flag serves every file of a command, so a file with a BOM keeps its own encoding.
        given = None if self.has_bom else self.options.encoding or declared_encoding
        self.encoding = given or self._guess_encoding()
        self._stream = io.TextIOWrapper(content.stream, self.encoding, "glotfit.surrogate", newline="")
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
        """All of it, which can then be read again and again. Every byte must have been decoded."""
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
        if damaged := UNDECODABLE.search(self.head):
            line = self.head.count(self.newline, 0, damaged.start()) + 1
            raise DataError(
                f"{self.name}, line {line}: some bytes are not {self.encoding}.\n"
                "Mend them, or give its --encoding."
            )
        return self.head

    def lines(self) -> Iterator[str]:
        """Each line without `newline`; the CR of a CRLF is still there."""
        return self.split(self.blocks(), self.newline)

    def split(self, blocks: Iterator[str], separator: str) -> Iterator[str]:
        """Split a stream of text, refusing a piece that is over the limit."""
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
            yield from pieces
        if rest:
            yield rest

    def _read(self) -> str:
        try:
            return self._stream.read(BLOCK)
        except UnicodeError as error:
            message = f"{self.name} is not {self.encoding}: {error}. Give another --encoding."
            raise DataError(message) from None

    def _guess_encoding(self) -> str:
        line, sample = _evidence(self.content)
        # UTF-8 with a damaged byte is still UTF-8. Other encodings never form it for most of their letters.
        as_utf8 = sample.decode("utf-8", "glotfit.surrogate")
        beyond_ascii = len(as_utf8) - len(sample.decode("ascii", "ignore"))
        if 2 * as_utf8.count("\udcff") <= beyond_ascii and b"\0" not in sample:
            return "utf-8"
        encoding = _detect(sample)
        if encoding is None:
            raise DataError(
                f"{self.name} is not text, nor a binary format that glotfit reads.\n"
                "Save it as CSV, JSON Lines, Parquet or Excel. If it is text, give its --encoding."
            )
        accent = re.search(r".{0,20}[^\0-\x7f].*", sample.decode(encoding, "replace"))
        if accent and not encoding.startswith("utf"):
            shown = excerpt(accent[0], 60)
            message = (
                f"the text is not UTF-8; its encoding was guessed to be {encoding}, which gives {shown}. "
                "If that looks wrong, give --encoding."
            )
            self.findings.append(finding_at("warning", self.name, [line], message, quotes=[shown]))
        return encoding


def _evidence(content: Content) -> tuple[int, bytes]:
    """The lines that are not ASCII, which may come late in a file, and the number of the first."""
    if b"\0" in content.head:  # UTF-16 has no lines of bytes.
        return 1, content.head
    looks_ahead = content.repeatable and len(content.head) == BLOCK
    stream = content.stream if looks_ahead else io.BytesIO(content.head)
    first_line = 1
    sample = b""
    while len(sample) < _EVIDENCE_BYTES and (block := stream.read(BLOCK) + stream.readline(BLOCK)):
        if not sample:
            first_line += block.count(b"\n", 0, _ASCII.match(block).end())  # type: ignore[union-attr]
        if not block.isascii():
            sample += b"".join(line + b"\n" for line in block.splitlines() if not line.isascii())
    if looks_ahead:
        content.rewind()
    return first_line, sample


def _detect(sample: bytes) -> str | None:
    import chardet

    # A few lone accents are Latin letters. They fit several code pages, so the commonest gets a head start.
    accents = re.findall(rb"[\x80-\xff]+", sample)
    is_scarce = len(accents) <= 12 and set(map(len, accents)) == {1} and b"\0" not in sample
    head_start = {"cp1252": 0.06 if is_scarce else 0.001}
    guesses = chardet.detect_all(
        sample,
        ignore_threshold=True,
        prefer_superset=True,
        compat_names=False,
        include_encodings=_LATIN if is_scarce else None,
        exclude_encodings=["mac-cyrillic"],  # All but extinct, it would win over cp1251 by chance.
    )
    best = max(guesses, key=lambda guess: guess["confidence"] + head_start.get(str(guess["encoding"]), 0))
    return best["encoding"]
