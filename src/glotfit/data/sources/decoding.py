"""Bytes to text and lines. Only LF and CRLF end a line, or CR in a file that uses nothing else."""

import codecs
import io
import re
from collections.abc import Iterator

from glotfit.data.findings import Finding, finding_at
from glotfit.data.limits import field_limit, too_long
from glotfit.data.sources.streams import BLOCK, Content
from glotfit.errors import DataError
from glotfit.terminal import excerpt

# A byte that cannot be decoded becomes a lone surrogate, so that only its row is lost.
UNDECODABLE = re.compile("[\ud800-\udfff]")
codecs.register_error("glotfit.surrogate", lambda error: ("\udcff", getattr(error, "end", 0)))
_LATIN = ("cp1250", "cp1252", "cp1254", "cp1257")
_BOMS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


class Text:
    """A source as text, to be read once. `head` is its start, and `is_whole` says that there is no more."""

    def __init__(self, content: Content, declared_encoding: str | None = None) -> None:
        self.content = content
        self.name = content.name
        self.options = content.options
        self.findings: list[Finding] = []
        # One flag serves every file of a command, so a file with a BOM keeps its own encoding.
        given = None if content.head.startswith(_BOMS) else self.options.encoding or declared_encoding
        self.encoding = given or self._guess_encoding()
        self._stream = io.TextIOWrapper(content.stream, self.encoding, "glotfit.surrogate", newline="")
        self.head = self._read().removeprefix("\ufeff")
        while not self.is_whole and not re.search("[\r\n]", self.head[-BLOCK:]):
            if len(self.head) > min(field_limit(self.options), 32 * BLOCK):
                break
            self.head += self._read()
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
            block = self._stream.read(BLOCK)
        except UnicodeError as error:
            raise DataError(
                f"{self.name} is not {self.encoding}: {error}. Give another --encoding."
            ) from None
        self.is_whole = len(block) < BLOCK
        return block

    def _guess_encoding(self) -> str:
        first_line, sample = _first_block_beyond_ascii(self.content)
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
        decoded = sample.decode(encoding, "replace")
        if not encoding.startswith("utf") and (accent := re.search(r".{0,20}[^\0-\x7f].*", decoded)):
            line = first_line + decoded.count("\n", 0, accent.start())
            shown = excerpt(accent[0].rstrip("\r"), 60)
            message = (
                f"the text is not UTF-8; its encoding was guessed to be {encoding}, which gives {shown}. "
                "If that looks wrong, give --encoding."
            )
            self.findings.append(finding_at("warning", self.name, [line], message, quotes=[shown]))
        return encoding


def _first_block_beyond_ascii(content: Content) -> tuple[int, bytes]:
    """The first bytes that can tell encodings apart, which may come late, and the number of their line."""
    line = 1
    block = content.head
    if content.repeatable and len(block) == BLOCK and block.isascii() and b"\0" not in block:
        while (block := content.stream.read(BLOCK)) and block.isascii():
            line += block.count(b"\n")
        block += content.stream.read(BLOCK)
        content.rewind()
    return line, block


def _detect(sample: bytes) -> str | None:
    import chardet

    if b"\0" not in sample:  # UTF-16 has no lines of bytes.
        sample = b"\n".join(line for line in sample.splitlines() if not line.isascii())
    # A few lone accents are Latin letters. They fit several code pages, so the commonest gets a head start.
    is_scarce = 0 < len(re.findall(rb"[\x80-\xff]", sample)) <= 12 and not re.search(
        rb"\0|[\x80-\xff]{2}", sample
    )
    guesses = chardet.detect_all(
        sample,
        ignore_threshold=True,
        prefer_superset=True,
        compat_names=False,
        include_encodings=_LATIN if is_scarce else None,
        exclude_encodings=["mac-cyrillic"],  # All but extinct, it would win over cp1251 by chance.
    )
    head_start = {"cp1252": 0.06 if is_scarce else 0.001}
    return max(guesses, key=lambda guess: guess["confidence"] + head_start.get(str(guess["encoding"]), 0))[
        "encoding"
    ]
