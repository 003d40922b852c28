"""Markdown. Its blocks of text are translated, and code, addresses and front matter stay byte for byte."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

from markdown_it import MarkdownIt, rules_inline
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from glotfit.data.edits import Edit, edited
from glotfit.data.formats.document import Document, Markup, MessageRules
from glotfit.data.placeholders import Kind

_FRONT_MATTER = re.compile(r"(?s)(---|\+\+\+)[ \t\r]*\n(?!\s*\n).*?^(?:\1|\.\.\.)[ \t\r]*$", re.MULTILINE)
_HTML_WITH_CODE = re.compile(r"(?i)^\s*<(?:\?|![A-Z\[])|<(?:pre|script|style|textarea)\b")
# What would begin a list, a heading or a quotation. German writes "1. Januar".
_BLOCK_START = re.compile(r"\A\s*(?:\d+(?=[.)](?:\s|$))|(?=[-+#=]+(?:\s|$)|>))")
_RULES = MessageRules(wrapped=True, reserved="\\`*_[]<>|~$")

# Hard line breaks, and what common dialects add: tasks, footnotes, alerts, containers, ids and formulas.
_BREAKS = re.compile(
    r"(?m)(?: {2,}|\\)(?=\r?\n)|\A\[[ xX]\](?= )|^ *\[\^[^\]\s]+\]:"
    r"|^ *\[![A-Z]+\]|^ *(?::::|!!!).*|\{#[\w-]+\}"
)
_VALUES = re.compile(
    r"\[\^[^\]\s]+\]|\[\[[^\]\n]+\]\]|(?<!\w):[a-z0-9_+-]*[a-z][a-z0-9_+-]*:(?!\w)"
    r"|\$\$[^$]+\$\$|(?<![\w$\\])\$(?=\S)[^$\n`]+(?<=\S)\$(?!\w)"
)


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
        tokens = _parser().parse(source, self._references)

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
        text = markup.mask(raw, _markup_in(raw, self._references))

        def with_prefix(indent: re.Match[str]) -> str:
            return by_width.get(len(indent[0]), indent[0])

        def encode(translation: str) -> str | None:
            if is_block:
                translation = _BLOCK_START.sub(r"\g<0>\\", translation)
            translation = markup.unmask(translation)
            if self._structure(translation, is_block) != self._structure(raw, is_block):
                return None
            return re.sub(r"(?<=\n) +", with_prefix, translation)

        self.add(text, start, end, encode, _RULES)

    def _structure(self, text: str, is_block: bool) -> Counter[tuple[str, ...]]:
        """All that a renderer would make of the text, apart from its words and their order."""
        parse = _parser().parse if is_block else _parser().parseInline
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


class _Piece(NamedTuple):
    """A piece of markup inside a paragraph."""

    start: int
    end: int
    kind: Kind


class _RuleMatch(NamedTuple):
    """What one of markdown-it's inline rules has matched."""

    rule: str
    source: str
    start: int
    end: int
    tokens: list[Token]


@cache
def _parser() -> MarkdownIt:
    """For CommonMark with GitHub's tables and struck-out text.

    markdown-it's tokens do not say where they came from, so its inline rules are wrapped to note that.
    """
    md = MarkdownIt("commonmark", {"maxNesting": 100}).enable(["table", "strikethrough"])
    md.validateLink = lambda url: True  # type: ignore[method-assign]  # nothing is rendered here
    rules = {
        "backticks": rules_inline.backtick,
        "escape": rules_inline.escape,
        "autolink": rules_inline.autolink,
        "link": rules_inline.link,
        "image": rules_inline.image,
        "emphasis": rules_inline.emphasis.tokenize,
        "strikethrough": rules_inline.strikethrough.tokenize,
    }
    for name, rule in rules.items():
        md.inline.ruler.at(name, _noting(name, rule))
    return md


def _noting(name: str, rule: Callable[[StateInline, bool], bool]) -> Callable[[StateInline, bool], bool]:
    def noting_rule(state: StateInline, silent: bool) -> bool:
        start, count = state.pos, len(state.tokens)
        if not rule(state, silent):
            return False
        if not silent and "matches" in state.env:
            state.env["matches"].append(_RuleMatch(name, state.src, start, state.pos, state.tokens[count:]))
        return True

    return noting_rule


def _markup_in(raw: str, references: dict[str, Any]) -> list[_Piece]:
    """In order. Of two pieces that overlap, the one that begins first is taken."""
    matches: list[_RuleMatch] = []
    _parser().inline.parse(raw, _parser(), references | {"matches": matches}, [])
    pieces = [_Piece(*found.span(), Kind.BREAK) for found in _BREAKS.finditer(raw)]
    pieces += [_Piece(*found.span(), Kind.VALUE) for found in _VALUES.finditer(raw)]
    # An image's description is parsed as a text of its own.
    pieces += [piece for match in matches if match.source == raw for piece in _pieces(match, references)]
    kept: list[_Piece] = []
    for piece in sorted(pieces, key=lambda piece: (piece.start, -piece.end)):
        if not kept or kept[-1].end <= piece.start:
            kept.append(piece)
    return kept


def _pieces(match: _RuleMatch, references: dict[str, Any]) -> Iterator[_Piece]:
    start, end = match.start, match.end
    if match.rule in ("emphasis", "strikethrough"):
        # Only after the whole text is parsed do the tokens show whether the marks found a partner.
        nesting = sum(token.nesting for token in match.tokens)
        if any(token.nesting for token in match.tokens):
            yield _Piece(start, end, Kind.OPENING if nesting > 0 else Kind.CLOSING)
    elif match.rule in ("link", "image"):
        words_start = match.source.index("[", start) + 1
        state = StateInline(match.source, _parser(), references, [])
        words_end = _parser().helpers.parseLinkLabel(state, words_start - 1)
        is_own_key = match.source[words_end:end] in ("]", "][]")
        has_markup = match.rule == "image" and re.search(r"[`*\[\\]", match.source[words_start:words_end])
        if is_own_key or has_markup or words_start == words_end:
            yield _Piece(start, end, Kind.VALUE)
        else:
            yield _Piece(start, words_start, Kind.OPENING)
            yield _Piece(words_end, end, Kind.CLOSING)
    elif match.source[start:end] != "\\\n" and match.source[start:end].strip("`"):
        yield _Piece(start, end, Kind.VALUE)
