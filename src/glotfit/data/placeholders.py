"""The parts of a text that a translation must keep as they are: formats, tags, URLs and code.

These are the syntaxes that a model never reads. No list of them is whole, so a translator also verifies each
output's symbols, numbers and code-like tokens against its source.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache

import regex


class Kind(IntEnum):
    VALUE = 0  # it stands where a word would, as %s and a URL do
    OPENING = 1  # a tag around words
    CLOSING = 2
    BREAK = 3  # no sentence runs across it, as none runs across <p>


# A file format puts one of these private characters in the place of each piece of its own markup.
# The remainder of its code point by 4 is its kind.
STAND_INS = range(0xF4000, 0xFFFFC)
_STAND_IN = r"\U000F4000-\U000FFFFB"

# What a model reads in the place of a placeholder. It may write other brackets or digits back.
MARKER = regex.compile(r"[\[［【] ?(\d{1,4}) ?[\]］】]")

_PRINTF_SIZE = (
    r"(?:[-+#0',]|\((?=[,.\d]))*+(?:\d++|\*(?:\d\$)?)?(?:\.(?:\d++|\*))?(?:hh|ll|[hlLjzt](?=[diouxXeEfgsc]))?"
)
_PRINTF_TYPE = r"(?:<PRI\w+>|[tT][A-Za-z]|[A-Za-z@])"  # Java's dates have two letters
_PRINTF = rf"""
    %% | %\#@\w+@ | %[A-Za-z_]{{2,}}%(?![\w(%])             # and Apple's %#@files@, and Symfony's %name%
    | %(?:\([^()\s]++\)|<[a-z_]++>|\d++\$|<(?!PRI)){_PRINTF_SIZE}{_PRINTF_TYPE}
    | %[sd]\b | (?<!\d)%(?!,\p{{L}}{{2}}){_PRINTF_SIZE}{_PRINTF_TYPE}  # but not the end of 50%off
    | %L?[1-9](?!\d|[.,]\d)                                 # Qt's
"""
_ATTRIBUTES = r"""(?:\s[^<>=]*+=(?:"[^"]*+"|'[^']*+'|[^<>])*+)?"""
_TAG = rf"<(?P<slash>/?)(?P<name>[A-Za-z][\w:.-]*+|\d++){_ATTRIBUTES}\s*+/?>"
# Words of a script without spaces may follow an address directly. They belong to it only after a slash.
_URL = rf"""
    (?<![A-Za-z0-9])(?:(?:https?|ftp|file)://|www\.|mailto:)
    (?:[^\s<>"`()\[\]{_STAND_IN}\p{{Han}}\p{{Hiragana}}\p{{Katakana}}\p{{Hangul}}\p{{Thai}}，。、；：！？（）“”„«»]
       | (?<=[/=\#])\p{{L}}++ | \([^\s()]*+\)s? | \[[^\s\[\]]*+\])+
    (?<![.,;:!?'’…])
"""
_EMAIL = r"(?<![A-Za-z0-9_.+-])[A-Za-z0-9_.+-]++@[A-Za-z0-9-]++(?:\.[A-Za-z0-9-]++)++"
_EMOJI = r"(?:(?=[\p{Emoji_Presentation}♩-♬]|\p{Extended_Pictographic}\uFE0F)\X)+"
# Markup around words that are translated: reStructuredText's roles and links, and emphasis.
_ENCLOSING = r"""
    (?P<opening>(?<![\w:])(?P<role>:[a-z][\w:-]{0,40}:)?`)
    (?P<inner>\w[^`<\n]*+)(?<=[ ])<[^`<>\s]++>`(?(role)|__?)
    | (?<![A-Za-z0-9*])(?P<opening>\*{1,3}+)(?P<inner>[^*\s][^*]*+)(?<!\s)(?P=opening)(?![A-Za-z0-9*])
"""
_PLACEHOLDER = rf"""
    (?P<stand_in>[{_STAND_IN}])
    | {_ENCLOSING}
    | (?<![\w:]):[a-z][\w:-]{{0,40}}:`[^`\n]++`             # a role that names its target
    | (?<!`)(?P<ticks>``++)[^`](?:(?!(?P=ticks)).)*+(?P=ticks) | `[^`\n]++(?<!\s)`  # but not `this' or `that'
    | <!--(?:(?!<!--|-->).)*+-->
    | <(?P<code>code|pre|kbd|samp|var|script|style)\b(?:(?!</?(?P=code)\b).)*+</(?P=code)>
    | {_TAG} | &(?:[A-Za-z][A-Za-z0-9]++|\#\d++|\#x[0-9A-Fa-f]++);
    | {_URL} | {_EMAIL}
    | (?P<brace>[$%\#]?\{{) | \}}                            # `find_placeholders` goes on to the closing one
    | {_PRINTF}
    | \$t\((?:"[^"\n]{{0,200}}+"|\([^()]*+\)|[^()]){{0,500}}+\)  # i18next's
    | \$[A-Za-z_][A-Za-z0-9_]*+\$?                          # a shell's and Chrome's
    | (?<![A-Za-z0-9:]):[A-Za-z_][A-Za-z0-9_]++:?        # Laravel's, and an emoji's name
    | (?<![\w|])\|\w[\w-]*+\|(?![\w|])                      # reStructuredText's
    | (?<!\w)[A-Za-z]:\\[^\s"<>|]+(?<![.,;:!?])             # a path on Windows, where \N breaks no line
    | (?P<divider>\\N|\|++|(?<!:)::(?!\S)|(?<!\S)\.\.[ ][\w-]++::)
    | (?<![\w-])--[a-z][a-z0-9-]*+                          # a command's flag
    | \x1b\[[0-9;]*+[A-Za-z]                                # a terminal's colour
    | (?<!\w)[A-Za-z_][A-Za-z0-9_]*+(?:\[\d++\])++          # an item of a list, which looks like a marker
    | {MARKER.pattern.replace(" ", "[ ]")}
    | {_EMOJI}
"""
# Every placeholder has one of these. Most texts have none, which this shows much sooner.
_SIGN = regex.compile(
    rf"[`<&{{}}%$@*|\\\[［【♩-♬\x1b\uFE0F{_STAND_IN}\p{{Emoji_Presentation}}]|:[/:\w]|www\.|--"
)
_BLOCK_TAG = regex.compile(
    r"(?i)br|hr|p|div|h[1-6]|[dou]l|li|d[dt]|table|t[dhr]|thead|tbody|blockquote|details|summary|section"
)
_UNNUMBERED = regex.compile(rf"%{_PRINTF_SIZE}{_PRINTF_TYPE}|\{{(?:[!:][^{{}}]*)?\}}")
_CHOICE = regex.compile(r"\{\s*(\w+)\s*,\s*(plural|selectordinal|select)\s*,")
_WIKI_CHOICE = regex.compile(r"(?i)\{\{\s*(plural|gender)\s*:([^|{}]*+)(?=\|)")
_BRACE = regex.compile(r"'[{}]'|[{}]")  # ICU quotes a brace that is text
_BRACE_OR_BAR = regex.compile(r"[{}]|\|(?:\d++=)?")
_ONLY_EMOJI = regex.compile(_EMOJI)


@dataclass(frozen=True, slots=True)
class Placeholder:
    start: int
    end: int
    text: str
    kind: Kind = Kind.VALUE

    @property
    def key(self) -> str:
        """What a translation has in common with it. The branches of a choice are translated."""
        choice = _CHOICE.match(self.text) or _WIKI_CHOICE.match(self.text)
        return f"{{{choice[1]},{choice[2]}" if choice else self.text

    @property
    def branches(self) -> list[tuple[int, int]]:
        """Where the messages inside a choice start and end.

        A choice is ICU's {n, plural, one {…} other {…}}, or MediaWiki's {{PLURAL:$1|…|…}}.
        """
        if _CHOICE.match(self.text):
            found = _icu_branches(self.text)
        elif _WIKI_CHOICE.match(self.text):
            found = _wiki_branches(self.text)
        else:
            return []
        return [(self.start + start, self.start + end) for start, end in found]

    @property
    def is_positional(self) -> bool:
        """Whether it takes the next argument, as %s and {} do, so that it cannot pass another such one."""
        return _UNNUMBERED.search(self.text.replace("%%", "")) is not None

    @property
    def is_emoji(self) -> bool:
        return _ONLY_EMOJI.fullmatch(self.text) is not None

    def moved(self, by: int) -> "Placeholder":
        return replace(self, start=self.start + by, end=self.end + by)


def find_placeholders(text: str) -> list[Placeholder]:
    """In their order. None overlaps another."""
    if not _SIGN.search(text):
        return []
    closing_braces = _closing_braces(text)
    matches = []
    position = 0
    while match := _placeholder_pattern().search(text, position):
        position = match.end()
        if match["brace"]:
            position = closing_braces.get(position - 1, position - 1) + 1
        matches.append((match, position))

    closed = {match["name"].lower() for match, _ in matches if match["slash"]}
    found = []
    for match, end in matches:
        if match["inner"]:
            found += _with_enclosed(match)
        else:
            found.append(Placeholder(match.start(), end, text[match.start() : end], _kind(match, closed)))
    return found


def _with_enclosed(match: regex.Match[str]) -> list[Placeholder]:
    """The markup on both sides of some words, and any placeholders among these."""
    words = match["inner"].rstrip()
    start = match.start("inner")
    end = start + len(words)
    return [
        Placeholder(match.start(), start, match["opening"], Kind.OPENING),
        *(placeholder.moved(start) for placeholder in find_placeholders(words)),
        Placeholder(end, match.end(), match.string[end : match.end()], Kind.CLOSING),
    ]


def _closing_braces(text: str) -> dict[int, int]:
    """For the position of each opening brace, that of the one which closes it, if any does."""
    closing = {}
    opened = []
    for brace in _BRACE.finditer(text):
        if brace[0] == "{":
            opened.append(brace.start())
        elif brace[0] == "}" and opened:
            closing[opened.pop()] = brace.start()
    return closing


def _icu_branches(choice: str) -> Iterator[tuple[int, int]]:
    last_end = 0
    for opening, closing in sorted(_closing_braces(choice).items())[1:]:
        if opening > last_end:
            yield opening + 1, closing
            last_end = closing


def _wiki_branches(choice: str) -> Iterator[tuple[int, int]]:
    bars = []
    depth = 0
    for sign in _BRACE_OR_BAR.finditer(choice):
        depth += (sign[0] == "{") - (sign[0] == "}")
        if sign[0][0] == "|" and depth == 2:
            bars.append(sign)
    ends = [*(bar.start() for bar in bars[1:]), len(choice) - 2]
    return zip((bar.end() for bar in bars), ends, strict=False)


@cache
def _placeholder_pattern() -> regex.Pattern[str]:
    """Every command imports this module, and compiling takes 10 ms."""
    return regex.compile(_PLACEHOLDER, regex.VERBOSE | regex.DOTALL)


def _kind(match: regex.Match[str], closed_tags: set[str]) -> Kind:
    if match["stand_in"]:
        return Kind(ord(match[0]) % len(Kind))
    if match["divider"]:
        return Kind.BREAK
    if not match["name"]:
        return Kind.VALUE
    if _BLOCK_TAG.fullmatch(match["name"]):
        return Kind.BREAK
    if match["slash"]:
        return Kind.CLOSING
    # <img> and the <file> of a usage line enclose nothing.
    encloses = match["name"].lower() in closed_tags and not match[0].endswith("/>")
    return Kind.OPENING if encloses else Kind.VALUE


def fused(placeholders: Sequence[Placeholder]) -> list[Placeholder]:
    """With one value in the place of `%d%%` or `<b>%s</b>`, as a model loses fewer of fewer markers."""
    result: list[Placeholder] = []
    for placeholder in placeholders:
        result.append(placeholder)
        for kinds in ((Kind.OPENING, Kind.VALUE, Kind.CLOSING), (Kind.VALUE, Kind.VALUE)):
            last = result[-len(kinds) :]
            text = "".join(each.text for each in last)
            is_unbroken = last[-1].end - last[0].start == len(text)
            if is_unbroken and tuple(each.kind for each in last) == kinds:
                result[-len(kinds) :] = [replace(last[0], end=last[-1].end, text=text, kind=Kind.VALUE)]
    return result


def tag_pairs(placeholders: Sequence[Placeholder]) -> Iterator[tuple[Placeholder, Placeholder]]:
    """Each opening tag with the tag that closes it, if that is among these."""
    opened: list[Placeholder] = []
    for placeholder in placeholders:
        if placeholder.kind is Kind.OPENING:
            opened.append(placeholder)
        elif placeholder.kind is Kind.CLOSING and opened:
            yield opened.pop(), placeholder


def counterparts(own: Sequence[Placeholder], others: Sequence[Placeholder]) -> list[Placeholder] | None:
    """For each of `others`, the equal one of `own`. None unless both have the same ones, equally often."""
    unused: dict[str, list[Placeholder]] = {}
    for placeholder in reversed(own):
        unused.setdefault(placeholder.key, []).append(placeholder)
    found = [unused[other.key].pop() for other in others if unused.get(other.key)]
    return found if len(found) == len(own) == len(others) else None
