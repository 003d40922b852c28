"""The parts of a text that a translation must keep as they are: formats, tags, URLs and code.

Models are trained with what `find_placeholders` finds. To find other things, give the new rules a new
name in `TextRules.placeholders`, so that stored models keep theirs.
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

_PRINTF_SIZE = r"[-+#0']*(?:\d+|\*(?:\d\$)?)?(?:\.(?:\d+|\*))?(?:hh|ll|[hlLjzt](?=[diouxXeEfgsc]))?"
_PRINTF_TYPE = r"(?:<PRI\w+>|[A-Za-z@])"
_PRINTF = rf"""
    %% | %\#@\w+@ | %[A-Za-z_]{{2,}}%(?![\w(%])             # and Apple's %#@files@, and Symfony's %name%
    | %(?:\([^()\s]+\)|<[a-z_]+>|\d+\$){_PRINTF_SIZE}{_PRINTF_TYPE}
    | %[sd]\b | (?<!\d)%{_PRINTF_SIZE}{_PRINTF_TYPE}        # but not the end of 50%off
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
_EMOJI = r"(?:(?=\p{Emoji_Presentation}|\p{Extended_Pictographic}\uFE0F)\X)+"


def _balanced_braces(depth: int) -> str:
    """With a fixed depth, a text of nothing but braces takes linear time."""
    inner = f"|{_balanced_braces(depth - 1)}" if depth > 1 else ""
    return rf"\{{(?:[^{{}}']++|'[{{}}]'|'{inner})*+\}}"  # ICU quotes a brace that is text


_BRACES = _balanced_braces(10)
_PLACEHOLDER = rf"""
    (?P<stand_in>[{_STAND_IN}])
    | (?<!`)(?P<ticks>``++)[^`](?:(?!(?P=ticks)).)*+(?P=ticks) | `[^`\n]++(?<!\s)`  # but not `this' or `that'
    | <!--(?:(?!<!--|-->).)*+-->
    | <(?P<code>code|pre|kbd|samp|var|script|style)\b(?:(?!</?(?P=code)\b).)*+</(?P=code)>
    | {_TAG} | &(?:[A-Za-z][A-Za-z0-9]++|\#\d++|\#x[0-9A-Fa-f]++);
    | {_URL} | {_EMAIL}
    | [$%\#]?{_BRACES} | [{{}}]
    | {_PRINTF}
    | \$t\([^()]*+\) | \$[A-Za-z_][A-Za-z0-9_]*+\$?         # i18next's, a shell's and Chrome's
    | (?<![\w-])--[a-z][a-z0-9-]*+                          # a command's flag
    | \x1b\[[0-9;]*+[A-Za-z]                                # a terminal's colour
    | {MARKER.pattern.replace(" ", "[ ]")}
    | {_EMOJI}
"""
# Every placeholder has one of these. Most texts have none, which this shows much sooner.
_SIGN = regex.compile(rf"[`<&{{}}%$@\[［【\x1b\uFE0F{_STAND_IN}\p{{Emoji_Presentation}}]|:/|www\.|mailto:|--")
_BLOCK_TAG = regex.compile(
    r"(?i)br|hr|p|div|h[1-6]|[dou]l|li|d[dt]|table|t[dhr]|thead|tbody|blockquote|details|summary|section"
)
_UNNUMBERED = regex.compile(rf"%{_PRINTF_SIZE}{_PRINTF_TYPE}|\{{(?:[!:][^{{}}]*)?\}}")
_CHOICE = regex.compile(r"\{\s*(\w+)\s*,\s*(plural|selectordinal|select)\s*,")
_BRANCH = regex.compile(_BRACES)
_ONLY_EMOJI = regex.compile(_EMOJI)


@dataclass(frozen=True, slots=True)
class Placeholder:
    start: int
    end: int
    text: str
    kind: Kind = Kind.VALUE

    @property
    def key(self) -> str:
        """What a translation has in common with it. The branches of an ICU choice are translated."""
        choice = _CHOICE.match(self.text)
        return f"{{{choice[1]},{choice[2]}" if choice else self.text

    @property
    def branches(self) -> list[tuple[int, int]]:
        """Where the messages inside an ICU choice, such as {n, plural, one {…} other {…}}, start and end."""
        choice = _CHOICE.match(self.text)
        if choice is None:
            return []
        found = _BRANCH.finditer(self.text, choice.end())
        return [(self.start + branch.start() + 1, self.start + branch.end() - 1) for branch in found]

    @property
    def is_positional(self) -> bool:
        """Whether it takes the next argument, as %s and {} do, so that it cannot pass another such one."""
        return _UNNUMBERED.search(self.text.replace("%%", "")) is not None

    @property
    def is_emoji(self) -> bool:
        return _ONLY_EMOJI.fullmatch(self.text) is not None


def find_placeholders(text: str) -> list[Placeholder]:
    """In their order. None overlaps another."""
    if not _SIGN.search(text):
        return []
    matches = list(_placeholder_pattern().finditer(text))
    closed = {match["name"].lower() for match in matches if match["slash"]}
    return [Placeholder(match.start(), match.end(), match[0], _kind(match, closed)) for match in matches]


@cache
def _placeholder_pattern() -> regex.Pattern[str]:
    """Every command imports this module, and compiling takes 10 ms."""
    return regex.compile(_PLACEHOLDER, regex.VERBOSE | regex.DOTALL)


def _kind(match: regex.Match[str], closed_tags: set[str]) -> Kind:
    if match["stand_in"]:
        return Kind(ord(match[0]) % len(Kind))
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
