"""Where each entry of a PO file is, with its comments. The file is known to be valid by now."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from glotfit.data.edits import Edit, edited

HEADER_KEY = (None, "")

_STRING = re.compile(r'"((?:[^"\\\n]|\\.)*+)"')
_STRINGS = r'"(?:[^"\\\n]|\\.)*+"(?:\s*+"(?:[^"\\\n]|\\.)*+")*+'
_ENTRY = re.compile(
    rf"""(?mx) ^[ \t]*+ (?:msgctxt\s*(?P<context>{_STRINGS})\s*)?
    msgid\s*(?P<id>{_STRINGS}) (?:\s*msgid_plural\s*(?P<plural>{_STRINGS}))?
    \s*(?P<forms>msgstr(?:\[\d+\])?\s*{_STRINGS}(?:\s*msgstr\[\d+\]\s*{_STRINGS})*)"""
)
_OBSOLETE = re.compile(r"(?m)(?:^#~.*\n?)+")


@dataclass
class Entry:
    start: int  # of its comments
    match: re.Match[str]

    @cached_property
    def key(self) -> tuple[str | None, str]:
        context = self.match["context"]
        return context and joined(context), joined(self.match["id"])

    @property
    def comments(self) -> str:
        return self.match.string[self.start : self.match.start()]

    @property
    def forms(self) -> list[str]:
        """Each translation, as it is written."""
        return re.findall(_STRINGS, self.match["forms"])

    @property
    def flags(self) -> list[str]:
        return re.findall(r"[\w-]+", " ".join(re.findall(r"(?m)^\s*#,(.*)", self.comments)))

    @property
    def rank(self) -> int:
        """Of two entries with one key, that of the higher rank has the better translation."""
        if not any(map(joined, self.forms)):
            return 0
        return 1 if "fuzzy" in self.flags else 2

    @property
    def raw(self) -> str:
        return self.match.string[self.start : self.match.end()]


def find_entries(source: str) -> Iterator[Entry]:
    """Without the obsolete ones."""
    end = 0
    for match in _ENTRY.finditer(source):
        # Comments above an obsolete entry belong to that one.
        obsolete = [block.end() for block in _OBSOLETE.finditer(source, end, match.start())]
        start = source.find("#", max([end, *obsolete]), match.start())
        start = match.start() if start < 0 else start
        yield Entry(start, match)
        end = match.end()


def joined(strings: str) -> str:
    """The strings of several lines as one, still with its escapes."""
    return "".join(_STRING.findall(strings))


def merged(earlier: str, source: str) -> str:
    """The earlier catalogue, with each entry of `source` that it lacks or has a worse translation for."""
    entries = {entry.key: entry for entry in find_entries(source)}

    def revived(block: re.Match[str]) -> str:
        active = re.sub(r"(?m)^#~ ?", "", block[0].replace("#~|", "#|"))
        return active if any(entry.key in entries for entry in find_entries(active)) else block[0]

    earlier = _OBSOLETE.sub(revived, earlier)
    edits = []
    for own in find_entries(earlier):
        other = entries.pop(own.key, None)
        if other and other.rank > own.rank and own.key != HEADER_KEY:
            edits.append(Edit(own.start, own.match.end(), other.raw))
    added = [entry.raw for entry in entries.values()]
    return "\n\n".join([edited(earlier, edits).rstrip("\n"), *added]) + "\n"


def marked_fuzzy(entry: Entry) -> list[Edit]:
    if "fuzzy" in entry.flags:
        return []
    if flags := re.search(r"(?m)^[ \t]*#,", entry.comments):
        at = entry.start + flags.end()
        return [Edit(at, at, " fuzzy,")]
    previous = re.search(r"(?m)^#\|", entry.comments)  # flags go before an earlier msgid
    at = entry.start + previous.start() if previous else entry.match.start()
    return [Edit(at, at, "#, fuzzy\n")]
