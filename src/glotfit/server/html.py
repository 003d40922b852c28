"""HTML as the texts to translate, and back. A text runs across inline tags, and the markup stays as it is."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from html.parser import HTMLParser
from itertools import groupby

from glotfit.data.edits import Edit, edited
from glotfit.data.formats.document import Markup
from glotfit.data.placeholders import Kind
from glotfit.errors import DataError
from glotfit.progress import pause

MOST_PIECES = 200_000  # tags and the texts between them

# Elements that stand within a sentence. Any other ends one.
_INLINE = frozenset(
    """a abbr acronym b bdi bdo big cite code data del dfn em font i img ins kbd mark math q s samp small span
    strike strong sub sup svg time tt u var wbr""".split()  # noqa: SIM905
)
# Those whose content is no language.
_KEPT = frozenset({"code", "kbd", "math", "pre", "samp", "script", "style", "svg", "textarea", "var"})
_VOID = frozenset(
    {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "wbr"}
)
_SPACE = re.compile(r"[ \t\r\n\f]+")  # to HTML, any run of these is one space


@dataclass
class _Piece:
    kind: Kind | None  # None for text
    start: int
    end: int = 0


@dataclass
class _Block:
    start: int
    end: int
    text: str  # with stand-ins for its tags
    markup: Markup


class HtmlTexts:
    def __init__(self, source: str) -> None:
        self._source = source
        runs = groupby(_Parser(source).pieces, lambda piece: piece.kind is Kind.BREAK)
        self._blocks = [block for is_break, run in runs if not is_break and (block := self._block(list(run)))]

    @property
    def texts(self) -> list[str]:
        return [block.text for block in self._blocks]

    def translated(self, translations: Sequence[str]) -> str:
        """The source with one translation for each of `texts`. What a model writes never becomes markup."""
        edits = [
            Edit(block.start, block.end, block.markup.unmask(html.escape(translation, quote=False)))
            for block, translation in zip(self._blocks, translations, strict=True)
            if translation != block.text
        ]
        return edited(self._source, edits)

    def _block(self, pieces: list[_Piece]) -> _Block | None:
        """None if the pieces have no words."""
        raws = [self._source[piece.start : piece.end] for piece in pieces]
        whole = "".join(raws)
        markup = Markup(html.unescape(whole))
        text = "".join(
            html.unescape(raw) if piece.kind is None else markup.stand_in(raw, piece.kind)
            for piece, raw in zip(pieces, raws, strict=True)
        )
        if not any(map(str.isalpha, text)):
            return None
        # The space around it is layout, and stays.
        start = pieces[-1].end - len(whole.lstrip(" \t\r\n\f"))
        end = pieces[0].start + len(whole.rstrip(" \t\r\n\f"))
        return _Block(start, end, _SPACE.sub(" ", text).strip(" "), markup)


class _Parser(HTMLParser):
    """Divides a source into `pieces`. An element that is not to be translated is one, with its content."""

    def __init__(self, source: str) -> None:
        super().__init__()
        self.pieces: list[_Piece] = []
        self._line_starts = [0, *(end.end() for end in re.finditer("\n", source))]
        self._kept_tag = ""
        self._kept_depth = 0  # how many elements of that name are open
        self.feed(source)
        self.close()
        ends = [*(piece.start for piece in self.pieces[1:]), len(source)]
        for piece, end in zip(self.pieces, ends, strict=False):
            piece.end = end

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = dict(attrs)
        is_marked = values.get("translate") == "no" or "notranslate" in (values.get("class") or "").split()
        if tag in _VOID:
            self._add_tag(tag, Kind.VALUE)
        elif self._kept_depth:
            self._kept_depth += tag == self._kept_tag
        elif tag in _KEPT or is_marked:
            self._add_tag(tag, Kind.VALUE)
            self._kept_tag, self._kept_depth = tag, 1
        else:
            self._add_tag(tag, Kind.OPENING)

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._add_tag(tag, Kind.VALUE)

    def handle_endtag(self, tag: str) -> None:
        self._add_tag(tag, Kind.CLOSING)
        if self._kept_depth and tag == self._kept_tag:
            self._kept_depth -= 1

    def handle_data(self, data: str) -> None:
        self._add(None)

    def handle_comment(self, data: str) -> None:
        self._add(Kind.BREAK)

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]

    def _add_tag(self, tag: str, kind: Kind) -> None:
        self._add(kind if tag in _INLINE else Kind.BREAK)

    def _add(self, kind: Kind | None) -> None:
        pause()
        if self._kept_depth:
            return
        if len(self.pieces) == MOST_PIECES:
            raise DataError("The HTML has too many tags. Send it in parts.")
        line, column = self.getpos()
        self.pieces.append(_Piece(kind, self._line_starts[line - 1] + column))
