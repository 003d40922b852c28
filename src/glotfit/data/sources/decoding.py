"""Bytes to text and lines. Only LF and CRLF end a line, or CR in a file that uses nothing else."""

import codecs
import re
from collections.abc import Iterator

from glotfit.data.findings import Finding, finding_at
from glotfit.data.limits import field_limit, too_long
from glotfit.data.sources.encodings import guess_legacy
from glotfit.data.sources.streams import Content
from glotfit.errors import DataError
from glotfit.terminal import excerpt

_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_EVIDENCE_BYTES = 1 << 16
# A byte that cannot be decoded becomes a lone surrogate, so that only its row is lost.
UNDECODABLE = re.compile("[\ud800-\udfff]")
codecs.register_error("glotfit.mark", lambda error: ("\udcff", getattr(error, "end", 0)))


class Text:
    """A source as text. `head` is its start, for detecting the format."""

    def __init__(self, content: Content, encoding: str | None = None) -> None:
        self.content, self.name, self.options = content, content.name, content.options
        self.findings: list[Finding] = []
        marked = next((name for mark, name in _MARKS.items() if content.head.startswith(mark)), None)
        # One flag serves every file of a command, so a file that states its encoding keeps it.
        self.encoding = marked or self.options.encoding or encoding or self._detect()
        self._decode_head()

    def _decode_head(self) -> None:
        self.head = self._decode(self._decoder(), self.content.head).removeprefix("\ufeff")
        lone_returns = self.head.count("\r") - self.head.count("\r\n")
        feeds = self.head.count("\n")
        by_return = lone_returns > feeds and not (feeds and self.head.endswith("\n") and self.is_whole)
        self.newline = "\r" if by_return else "\n"

    @property
    def is_whole(self) -> bool:
        """Whether `head` is all there is."""
        return self.content.is_whole

    def require_first_line(self) -> None:
        """Make `head` hold a whole line, however long that is."""
        while not self.is_whole and self.newline not in self.head:
            if len(self.head) > field_limit(self.options):
                raise too_long(self.name, 1, self.options)
            self.content.extend_head()
            self._decode_head()

    def head_lines(self) -> list[str]:
        lines = self.head.split(self.newline)
        return lines[:-1] if len(lines) > 1 and not (self.is_whole and lines[-1]) else lines

    def blocks(self) -> Iterator[str]:
        decoder = self._decoder()
        for index, block in enumerate(self.content.blocks()):
            text = self._decode(decoder, block)
            yield text if index else text.removeprefix("\ufeff")
        yield self._decode(decoder, b"", final=True)

    def lines(self) -> Iterator[str]:
        """Each line without `newline`; the CR of a CRLF is still there."""
        return self.pieces(self.blocks(), self.newline)

    def pieces(self, blocks: Iterator[str], separator: str) -> Iterator[str]:
        """Split a stream of text, refusing a piece that is over the limit."""
        limit, rest, line = field_limit(self.options), "", 1
        for block in blocks:
            *pieces, rest = (rest + block).split(separator)
            if len(rest) > limit or max(map(len, pieces), default=0) > limit:
                before = next((i for i, piece in enumerate(pieces) if len(piece) > limit), len(pieces))
                raise too_long(self.name, line + before, self.options)
            line += len(pieces)
            yield from pieces
        if rest:
            yield rest

    def _decoder(self) -> codecs.IncrementalDecoder:
        return codecs.getincrementaldecoder(self.encoding)("glotfit.mark")

    def _decode(self, decoder: codecs.IncrementalDecoder, block: bytes, final: bool = False) -> str:
        try:
            return decoder.decode(block, final)
        except UnicodeError as error:
            raise DataError(
                f"{self.name} is not {self.encoding}: {error}. Give another --encoding."
            ) from None

    def _detect(self) -> str:
        if wide := _unmarked_utf16(self.content.head):
            return wide
        if len(re.findall(rb"[\x01-\x08\x0e-\x19]", self.content.head)) > max(8, len(self.content.head) / 25):
            raise DataError(
                f"{self.name} is not text, nor a binary format that glotfit reads.\n"
                "Save it as CSV, JSON Lines, Parquet or Excel. If it is text, give its --encoding."
            )
        evidence = self._lines_unlike_utf8()
        if not evidence:
            return "utf-8"
        encoding = guess_legacy(b"\n".join(line for _, line in evidence))
        number, line = evidence[0]
        if encoding is None:
            raise DataError(
                f"{self.name}, line {number}: the text is not UTF-8, and its encoding is unclear.\n"
                "Save it as UTF-8, or name it, as in --encoding cp1252."
            )
        message = (
            f"the text is not UTF-8; its encoding was guessed to be {encoding}, which gives "
            f"{excerpt(_around_first_accent(line.decode(encoding, 'replace')), 60)}. "
            "If that looks wrong, give --encoding."
        )
        self.findings.append(finding_at("warning", self.name, [number], message))
        return encoding

    def _lines_unlike_utf8(self) -> list[tuple[int, bytes]]:
        """Numbered lines with bytes over 127, or nothing if the text is UTF-8 but for some damage."""
        decoder = codecs.getincrementaldecoder("utf-8")("glotfit.mark")
        evidence: list[tuple[int, bytes]] = []
        good = bad = size = lines = 0
        for block in self.content.blocks() if self.content.repeatable else [self.content.head]:
            text = decoder.decode(block, final=self.is_whole)
            broken = text.count("\udcff")
            good, bad = good + len(text) - len(text.encode("ascii", "ignore")) - broken, bad + broken
            if broken and size < _EVIDENCE_BYTES:
                evidence += _accented_lines(block, lines + 1)
                size = sum(len(line) for _, line in evidence)
            if size >= _EVIDENCE_BYTES or good > _EVIDENCE_BYTES + bad:
                break
            lines += block.count(b"\n")
        # East Asian encodings form valid UTF-8 by chance, but never for most of their characters.
        return evidence if bad > good else []


def _accented_lines(block: bytes, first: int) -> list[tuple[int, bytes]]:
    found = [(number, line) for number, line in enumerate(block.splitlines(), first) if not line.isascii()]
    # A block may start or end inside a character, so its outer lines are poor evidence.
    return found[1 if first > 1 else 0 : -1] if len(found) > 20 else found


def _unmarked_utf16(head: bytes) -> str | None:
    """Spaces, digits and line ends put a zero in every other byte, and always on the same side."""
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) < max(2, len(head) / 100) or min(even, odd) > max(even, odd) / 3:
        return None
    encoding = "utf-16-be" if even > odd else "utf-16-le"
    text = head.decode(encoding, "ignore")
    breaks = text.count("\n") + text.count("\r")
    return encoding if breaks > head.count(b"\n") / 4 or max(even, odd) > len(head) / 4 else None


def _around_first_accent(line: str) -> str:
    first = next((i for i, char in enumerate(line) if not char.isascii()), 0)
    return line[max(0, first - 20) :]
