"""Where the markup inside a paragraph of Markdown starts and ends.

markdown-it's tokens do not say where they came from, so its inline rules are wrapped to note that.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

from markdown_it import MarkdownIt, rules_inline
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from glotfit.data.placeholders import Kind

# Hard line breaks, and what common dialects add: tasks, footnotes, alerts, containers, ids and formulas.
_BREAKS = re.compile(
    r"(?m)(?: {2,}|\\)(?=\r?\n)|\A\[[ xX]\](?= )|^ *\[\^[^\]\s]+\]:"
    r"|^ *\[![A-Z]+\]|^ *(?::::|!!!).*|\{#[\w-]+\}"
)
_VALUES = re.compile(
    r"\[\^[^\]\s]+\]|\[\[[^\]\n]+\]\]|(?<!\w):[a-z0-9_+-]*[a-z][a-z0-9_+-]*:(?!\w)"
    r"|\$\$[^$]+\$\$|(?<![\w$\\])\$(?=\S)[^$\n`]+(?<=\S)\$(?!\w)"
)


class Piece(NamedTuple):
    """Of markup."""

    start: int
    end: int
    kind: Kind


class _Match(NamedTuple):
    """Of an inline rule."""

    rule: str
    source: str
    start: int
    end: int
    tokens: list[Token]


@cache
def parser() -> MarkdownIt:
    """For CommonMark with GitHub's tables and struck-out text."""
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
            state.env["matches"].append(_Match(name, state.src, start, state.pos, state.tokens[count:]))
        return True

    return noting_rule


def markup_in(raw: str, references: dict[str, Any]) -> list[Piece]:
    """In order. Of two pieces that overlap, the one that begins first is taken."""
    matches: list[_Match] = []
    parser().inline.parse(raw, parser(), references | {"matches": matches}, [])
    pieces = [Piece(*found.span(), Kind.BREAK) for found in _BREAKS.finditer(raw)]
    pieces += [Piece(*found.span(), Kind.VALUE) for found in _VALUES.finditer(raw)]
    # An image's description is parsed as a text of its own.
    pieces += [piece for match in matches if match.source == raw for piece in _pieces(match, references)]
    kept: list[Piece] = []
    for piece in sorted(pieces, key=lambda piece: (piece.start, -piece.end)):
        if not kept or kept[-1].end <= piece.start:
            kept.append(piece)
    return kept


def _pieces(match: _Match, references: dict[str, Any]) -> Iterator[Piece]:
    start, end = match.start, match.end
    if match.rule in ("emphasis", "strikethrough"):
        # Only after the whole text is parsed do the tokens show whether the marks found a partner.
        nesting = sum(token.nesting for token in match.tokens)
        if any(token.nesting for token in match.tokens):
            yield Piece(start, end, Kind.OPENING if nesting > 0 else Kind.CLOSING)
    elif match.rule in ("link", "image"):
        words_start = match.source.index("[", start) + 1
        state = StateInline(match.source, parser(), references, [])
        words_end = parser().helpers.parseLinkLabel(state, words_start - 1)
        is_own_key = match.source[words_end:end] in ("]", "][]")
        has_markup = match.rule == "image" and re.search(r"[`*\[\\]", match.source[words_start:words_end])
        if is_own_key or has_markup or words_start == words_end:
            yield Piece(start, end, Kind.VALUE)
        else:
            yield Piece(start, words_start, Kind.OPENING)
            yield Piece(words_end, end, Kind.CLOSING)
    elif match.source[start:end] != "\\\n" and match.source[start:end].strip("`"):
        yield Piece(start, end, Kind.VALUE)
