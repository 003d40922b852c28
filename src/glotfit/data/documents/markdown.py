"""Markdown. Its blocks of text are translated, and code, addresses and front matter stay byte for byte."""

import re
from collections import Counter
from itertools import pairwise
from typing import Any

from markdown_it.token import Token

from glotfit.data.documents.document import Document
from glotfit.data.documents.markdown_inline import markup_in, parser
from glotfit.data.documents.message import Markup
from glotfit.data.documents.rules import Rules
from glotfit.data.edits import Edit, edited

_FRONT_MATTER = re.compile(r"(?s)(---|\+\+\+)[ \t\r]*\n(?!\s*\n).*?^(?:\1|\.\.\.)[ \t\r]*$", re.MULTILINE)
_HTML_WITH_CODE = re.compile(r"(?i)^\s*<(?:\?|![A-Z\[])|<(?:pre|script|style|textarea)\b")
# What would begin a list, a heading or a quotation. German writes "1. Januar".
_BLOCK_START = re.compile(r"\A\s*(?:\d+(?=[.)](?:\s|$))|(?=[-+#=]+(?:\s|$)|>))")
_RULES = Rules(wrapped=True, reserved="\\`*_[]<>|~$")


class Markdown(Document):
    title = "Markdown"
    endings = (".md", ".markdown")

    def read(self) -> None:
        source = self.source
        if front_matter := _FRONT_MATTER.match(source):
            source = re.sub(r"[^\n]", " ", front_matter[0]) + source[front_matter.end() :]
        # The parser also ends a line at a lone CR, and reads a NUL as this character.
        source = source.replace("\r", " ").replace("\0", "\ufffd")
        self._lines = source.split("\n")
        self._references: dict[str, Any] = {}
        tokens = parser().parse(source, self._references)

        column = 0  # where the last cell of a table's row ended
        for before, token in pairwise([Token("", "", 0), *tokens]):
            if before.type == "tr_open":
                column = 0
            if not token.map or not token.content.strip():
                continue
            if before.type in ("th_open", "td_open"):
                column = self._add_cell(token, column)
            elif token.type == "inline":
                self._add_lines(token, is_block=before.type == "paragraph_open")
            elif token.type == "html_block" and not _HTML_WITH_CODE.search(token.content):
                self._add_lines(token, is_block=True)

    def _add_cell(self, token: Token, column: int) -> int:
        assert token.map is not None
        line = token.map[0]
        raw = token.content.replace("|", r"\|")
        column = self._lines[line].index(raw, column)
        start = self.line_starts[line] + column
        self._add_text(start, start + len(raw), {}, is_block=False)
        return column + len(raw)

    def _add_lines(self, token: Token, is_block: bool) -> None:
        """A token's content is the end of each of its lines, after the marks of quotations and lists."""
        assert token.map is not None
        places = []
        line = token.map[0]
        for content in filter(None, map(str.strip, token.content.split("\n"))):
            while content not in self._lines[line]:  # a line that holds only space
                line += 1
            places.append((self.line_starts[line], self._lines[line].rindex(content), len(content)))
            line += 1
        prefixes = {start: self.source[start : start + column] for start, column, _ in places[1:]}
        self._add_text(sum(places[0][:2]), sum(places[-1]), prefixes, is_block)

    def _add_text(self, start: int, end: int, prefixes: dict[int, str], is_block: bool) -> None:
        """`prefixes` are what stands before the text on its further lines, by where those begin."""
        blanks = (Edit(at - start, at - start + len(own), " " * len(own)) for at, own in prefixes.items())
        raw = edited(self.source[start:end], blanks)
        by_width = {len(prefix): prefix for prefix in prefixes.values()}
        markup = Markup(raw)
        text = markup.set_aside(raw, markup_in(raw, self._references))

        def with_prefix(indent: re.Match[str]) -> str:
            return by_width.get(len(indent[0]), indent[0])

        def encode(translation: str) -> str | None:
            if is_block:
                translation = _BLOCK_START.sub(r"\g<0>\\", translation)
            translation = markup.restored(translation)
            if self._structure(translation, is_block) != self._structure(raw, is_block):
                return None
            return re.sub(r"(?<=\n) +", with_prefix, translation)

        self.add(text, start, end, encode, _RULES)

    def _structure(self, text: str, is_block: bool) -> Counter[tuple[str, ...]]:
        """All that a renderer would make of the text, apart from its words and their order."""
        parse = parser().parse if is_block else parser().parseInline
        blocks = parse(text, {"references": dict(self._references.get("references", {}))})
        tokens = [token for block in blocks for token in (block, *(block.children or ()))]
        return Counter(
            (
                token.type,
                str(token.attrs),
                token.content if token.type in ("code_inline", "html_inline") else "",
            )
            for token in tokens
            if token.type not in ("text", "softbreak")
        )
