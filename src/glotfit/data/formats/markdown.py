"""Markdown. Its blocks of text are translated, and code, addresses and front matter stay byte for byte."""

import re
from collections import ChainMap, Counter
from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

from markdown_it import MarkdownIt, rules_inline
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from glotfit.data.edits import Edit, edited
from glotfit.data.formats.anchors import with_anchors
from glotfit.data.formats.document import Markup, Merge, Message, MessageRules, Unit
from glotfit.data.formats.prose import Prose, Written
from glotfit.data.limits import too_deep
from glotfit.data.placeholders import Kind

_FRONT_MATTER = re.compile(r"(?s)(---|\+\+\+)[ \t\r]*\n(?!\s*\n).*?^(?:\1|\.\.\.)[ \t\r]*$", re.MULTILINE)
_HTML_WITH_CODE = re.compile(r"(?i)^\s*<(?:\?|![A-Z\[])|<(?:pre|script|style|textarea)\b")
# What would begin a list, a heading or a quotation. German writes "1. Januar".
_BLOCK_START = re.compile(r"\A\s*(?:\d+(?=[.)](?:\s|$))|(?=[-+#=]+(?:\s|$)|>))")
_RESERVED = "\\`*_[]<>|~$"

# Hard line breaks, and what common dialects add: tasks, footnotes, alerts, containers, ids and formulas.
_BREAKS = re.compile(
    r"(?m)(?:(?<! ) {2,}+|\\)(?=\r?\n)|\A\[[ xX]\](?= )|^ *\[\^[^\]\s]+\]:"
    r"|^ *\[![A-Z]+\]|^ *(?::::|!!!).*|\{#[\w-]+\}"
)
_VALUES = re.compile(
    r"\[\^[^\[\]\s]+\]|\[\[[^\[\]\n]+\]\]|(?<!\w):[0-9_+-]*+[a-z][a-z0-9_+-]*+:(?!\w)"
    r"|\$\$[^$]+\$\$|(?<![\w$\\])\$(?=\S)[^$\n`]+(?<=\S)\$(?!\w)"
)

# The line that opens or closes a box: `:::note[Title]`, `::: tip Title`, `!!! note "Title"` or `=== "Tab"`.
_BOX_LINE = re.compile(
    r"""(?mx) ^(?P<indent>[ >]*+)
    (?: :::++ (?:\ *+[\w-]++ (?:\[(?P<label>.*)\] | \ ++(?P<title>[^\s{](?:.*\S)?))?)?
    | (?P<indents>(?:!!!|\?\?\?\+?)\ (?=[\w-]{3})[\w -]++ | ===\ (?=".+")) (?:"(?P<quoted>.*)")? ) .*"""
)
_DEFINITION = re.compile(r"(?m)^( {0,3}):(?= +\S)")
# Code between the tags of Jekyll or Hugo.
_TAGGED_CODE = re.compile(r"(?m)^ *\{[%{]<?-? *(/|end)?highlight\b.*")
_MDX_CODE = re.compile(
    r"""import\s+(?:["'{*]|\w+\s*(?:,\s*[{*]|from\s+["']))"""
    r"|export\s+(?:[{*]|default\s|(?:const|let|var)\s+[\w$]+\s*[=:]|(?:async\s+)?function\b|class\s+\w+.*\{)"
)
_LEAVES = ("paragraph_open", "heading_open", "tr_open", "fence", "code_block", "html_block", "hr")
_CONTAINERS = ("blockquote_open", "blockquote_close", "list_item_open", "list_item_close")
_FILLED_LINE = re.compile(r"[>\s]*+\S")

# Words that a reader sees, in places that are kept as they are.
_WORDS_OF_FRONT_MATTER = re.compile(r"(?m)^(?:title|description|summary|sidebar_label) *[:=] *(\S.*)")
_WORDS_OF_MARKUP = re.compile(r"""\s(?:alt|title|label|placeholder|caption)="([^"{<\n]+)"|\S "([^"\n]+)"\)""")
_CODE_OR_TAG = re.compile(r"(?is)<(pre|script|style|textarea)\b.*?(?:</\1>|\Z)|<!--.*?(?:-->|\Z)|<[^<>]*>")
_TWO_WORDS = re.compile(r"[^\W\d_][^\w ]*+ \W*+[^\W\d_]")


class _Text(NamedTuple):
    """Where a text to translate is."""

    start: int
    end: int
    prefixes: dict[int, str]  # what stands before it on its further lines, by where those begin
    is_block: bool
    reserved: str = ""


class Markdown(Prose):
    title = "Markdown"
    endings = (".md", ".markdown", ".mdx")

    def read_blocks(self) -> None:
        front_matter = _FRONT_MATTER.match(self.source)
        source = _as_commonmark(self.source, front_matter.end() if front_matter else 0)
        self._lines = source.split("\n")
        self._references: dict[str, Any] = {}
        self._texts: list[_Text] = []
        self._unread: list[tuple[int, str]] = []  # with where each is
        tokens = self._parsed(source)

        line = 0
        if front_matter:
            self.add_block(0, front_matter.end(), "front matter")
            self._unread += [
                (each.start(), each[1]) for each in _WORDS_OF_FRONT_MATTER.finditer(front_matter[0])
            ]
            line = self.line_at(front_matter.end())
        for token in tokens:
            if token.type in _LEAVES and token.map:
                self._add_other_lines(line, token.map[0])
                self._add_block_of_lines(
                    token.map[0], token.map[1], f"{token.type} {token.tag} {token.level}"
                )
                line = token.map[1]
        self._add_other_lines(line, len(self._lines))
        self._find_texts(tokens)

    def _parsed(self, source: str) -> list[Token]:
        """Past its own limit on nesting, the parser drops text in silence."""
        limit = self.text.options.max_nesting
        try:
            tokens = _parser(2 * limit + 4).parse(source, self._references)
        except RecursionError:
            raise too_deep(self.name, 1, self.text.options) from None
        depth = 0
        for token in tokens:
            depth += token.nesting * (token.type in _CONTAINERS)
            if depth > limit and token.map:
                raise too_deep(self.name, token.map[0] + 1, self.text.options)
        return tokens

    def _line(self, number: int) -> tuple[int, int]:
        return self.line_starts[number], self.line_starts[number] + len(self._lines[number])

    def _add_block_of_lines(self, first: int, after: int, frame: str) -> None:
        """Without the blank ones at the end."""
        start = self.line_starts[first]
        self.add_block(start, start + len(self.source[start : self._line(after - 1)[1]].rstrip("\n")), frame)

    def _add_other_lines(self, first: int, after: int) -> None:
        """Those that make no token, such as a link's definition."""
        for number in range(first, after):
            if _FILLED_LINE.match(self.source, *self._line(number)):
                self._add_block_of_lines(number, number + 1, "other")

    def _find_texts(self, tokens: list[Token]) -> None:
        column = 0  # where the last cell of a table's row ended
        open_braces = 0  # of MDX's JavaScript, which may have blank lines
        for before, token in pairwise([Token("", "", 0), *tokens]):
            if before.type == "tr_open":
                column = 0
            if token.type == "hr" and token.map:
                self._add_box_title(token.map[0])
            if not token.map or not token.content.strip():
                continue
            if before.type == "heading_open":
                open_braces = 0
            if open_braces > 0 or (before.type == "paragraph_open" and _MDX_CODE.match(token.content)):
                open_braces = max(0, open_braces + token.content.count("{") - token.content.count("}"))
            elif before.type in ("th_open", "td_open"):
                column = self._add_cell(token, column)
            elif token.type == "inline":
                self._add_lines(token, is_block=before.type == "paragraph_open")
            elif token.type == "html_block" and not _HTML_WITH_CODE.search(token.content):
                self._add_lines(token, is_block=True)
            elif token.type == "html_block" and _TWO_WORDS.search(
                words := _CODE_OR_TAG.sub("", token.content)
            ):
                self._unread.append((self.line_starts[token.map[0]], words.strip()))

    def _add_box_title(self, line: int) -> None:
        box = _BOX_LINE.match(self.source, *self._line(line))
        for name in ("label", "title", "quoted"):
            if box and box[name]:
                self._texts.append(_Text(*box.span(name), {}, is_block=False, reserved='"{'))

    def _add_cell(self, token: Token, column: int) -> int:
        assert token.map is not None
        line = token.map[0]
        raw = token.content.replace("|", r"\|")
        column = self._lines[line].index(raw, column)
        start = self.line_starts[line] + column
        self._texts.append(_Text(start, start + len(raw), {}, is_block=False))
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
        self._texts.append(_Text(sum(places[0][:2]), sum(places[-1]), prefixes, is_block))

    def add_messages(self, units: list[Unit]) -> None:
        unread = list(self._unread)
        for text in self._texts:
            units[self.block_at(text.start).position].messages.append(self._message(text, unread))
        for position, words in unread:
            units[self.block_at(position).position].unread.append((self.line_at(position), words))

    def _message(self, place: _Text, unread: list[tuple[int, str]]) -> Message:
        """It adds to `unread` the words inside its markup."""
        start, end, prefixes, is_block, reserved = place
        blanks = (Edit(at - start, at - start + len(own), " " * len(own)) for at, own in prefixes.items())
        raw = edited(self.source[start:end], blanks)
        by_width = {len(prefix): prefix for prefix in prefixes.values()}
        markup = Markup(raw)
        pieces = _markup_in(raw, self._references)
        text = markup.mask(raw, pieces)
        unread += [(start + at, words) for at, words in _words_in_markup(raw, pieces)]

        def with_prefix(indent: re.Match[str]) -> str:
            return by_width.get(len(indent[0]), indent[0])

        def encode(translation: str) -> str | None:
            if is_block:
                translation = _BLOCK_START.sub(r"\g<0>\\", translation)
            translation = markup.unmask(translation)
            if self._structure(translation, is_block) != self._structure(raw, is_block):
                return None
            return re.sub(r"(?<=\n) +", with_prefix, translation)

        return self.message(
            text, start, end, encode, MessageRules(wrapped=True, reserved=_RESERVED + reserved)
        )

    def finished(self, blocks: list[Written], merge: Merge) -> list[Written]:
        return with_anchors(blocks, _heading_words)

    def _structure(self, text: str, is_block: bool) -> Counter[tuple[str, ...]]:
        """All that a renderer would make of the text, apart from its words and their order."""
        parse = _parser().parse if is_block else _parser().parseInline
        blocks = parse(text, {"references": ChainMap({}, self._references.get("references", {}))})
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


def _as_commonmark(source: str, body_start: int) -> str:
    """A copy for the parser, with each character in its place, in which the dialects' blocks are its own."""
    tags = list(_TAGGED_CODE.finditer(source, body_start))
    code = [(first.start(), last.end()) for first, last in pairwise(tags) if last[1] and not first[1]]
    blanks = (
        Edit(start, end, re.sub(r"[^\n]", " ", source[start:end])) for start, end in [(0, body_start), *code]
    )
    # The parser also ends a line at a lone CR, and reads a NUL as this character.
    source = edited(source, blanks).replace("\r", " ").replace("\0", "\ufffd")

    def as_rule(box: re.Match[str]) -> str:
        """Inside a list's item, where the box's text is indented."""
        return (box["indent"] + ("-   " if box["indents"] else "")).ljust(len(box[0]), "*")

    return _DEFINITION.sub(r"\1-", _BOX_LINE.sub(as_rule, source))


def _heading_words(heading: str) -> str:
    inline = (child for token in _parser().parse(heading.lstrip()) for child in token.children or ())
    return "".join(child.content for child in inline if child.type in ("text", "code_inline"))


def _words_in_markup(raw: str, pieces: "list[_Piece]") -> Iterator[tuple[int, str]]:
    """Titles and other attributes, and links and images that are kept whole."""
    code = [piece for piece in pieces if raw[piece.start] == "`"]
    outside_code = edited(raw, (Edit(start, end, " " * (end - start)) for start, end, _ in code))
    for words in _WORDS_OF_MARKUP.finditer(outside_code):
        yield words.start(), words[1] or words[2]
    for start, end, kind in pieces:
        is_link = kind is Kind.VALUE and raw.startswith(("[", "!["), start)
        if is_link and _TWO_WORDS.search(words_of_link := raw[start:end].partition("](")[0]):
            yield start, words_of_link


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
def _parser(max_nesting: int = 100) -> MarkdownIt:
    """For CommonMark with GitHub's tables and struck-out text.

    markdown-it's tokens do not say where they came from, so its inline rules are wrapped to note that.
    """
    md = MarkdownIt("commonmark", {"maxNesting": max_nesting}).enable(["table", "strikethrough"])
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
    pieces += [piece for match in matches if match.source is raw for piece in _pieces(match, references)]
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
