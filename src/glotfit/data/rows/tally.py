"""A few numbers for each row, from which the checks and the hold-out work without the texts."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glotfit.data.findings import MAX_LINES, Finding, Level, finding_at
from glotfit.data.limits import LimitError
from glotfit.data.rows.labels import share
from glotfit.data.rows.row import Row, language_key

Integers = NDArray[Any]
# UTF-8 that was once read as cp1252 or cp1251 and saved again, and the mark left for a lost character.
_WESTERN, _CYRILLIC = (bytes(range(0x80, 0xC0)).decode(name, "ignore") for name in ("cp1252", "cp1251"))
_TAIL = f"[\x80-\x9f{_WESTERN}]"
_GARBLED = re.compile(
    f"\ufffd|[a-z]Ã{_TAIL}|[ÃÂ][\x80-\x9f¡-ª¬-º¼-¿Ÿ]|â€|ðŸ|[a-z][ÄÅ]{_TAIL}[a-z]"
    f"|(?:[Ð-Ù]{_TAIL}){{2}}|(?:[à-í]{_TAIL}{{2}}){{2}}|(?:[РС][{_CYRILLIC}]){{3}}"
)
# Every match holds one of these. Looking for them first is faster.
_SUSPECT = re.compile(f"[\ufffdÃÂÄÅâðÐ-Ùà-íРС](?:{_TAIL}|[{_CYRILLIC}])|\ufffd")
_EXACT_SHARES = 1000


class Marks:
    """Counts rows of one kind, and remembers the first lines."""

    def __init__(self) -> None:
        self.count = 0
        self.file = ""
        self.example = ""
        self.lines: list[int] = []

    def add(self, row: Row, example: str = "") -> None:
        if not self.count:
            self.file, self.example = row.file, example
        self.count += 1
        if len(self.lines) < MAX_LINES and row.file == self.file and self.lines[-1:] != [row.line]:
            self.lines.append(row.line)


def _hash(text: str) -> bytes:
    return blake2b(text.strip().encode("utf-8", "surrogatepass"), digest_size=8).digest()


class Tally:
    """What was seen of one split. Without `detailed`, its size does not depend on the number of rows."""

    def __init__(self, max_labels: int, *, detailed: bool) -> None:
        self.detailed, self._max_labels = detailed, max_labels
        self.size = 0
        self.garbled = Marks()
        self.files: dict[str, int] = {}
        self.label_sets: dict[tuple[str, ...], int] = {}
        self.label_names: set[str] = set()
        self.languages: dict[tuple[str, str, bool], int] = {}
        self._language_rows: dict[int, int] = defaultdict(int)
        self._hashes = {name: bytearray() for name in ("text", "target", "group")}
        self._numbers = {name: array("I") for name in ("file", "line", "labels", "language", "lengths")}

    def add(self, row: Row) -> None:
        self.size += 1
        language = self.languages.setdefault((row.lang, row.target_lang, row.summary), len(self.languages))
        self._language_rows[language] += 1
        for text in (row.text, *row.targets):
            if not text.isascii() and _SUSPECT.search(text) and (match := _GARBLED.search(text)):
                self.garbled.add(row, text[max(0, match.start() - 15) : match.end() + 15])
                break
        if not self.detailed:
            return
        hashes, numbers = self._hashes, self._numbers
        hashes["text"] += _hash(row.text)
        hashes["group"] += _hash(row.group) if row.group else bytes(8)
        numbers["file"].append(self.files.setdefault(row.file, len(self.files)))
        numbers["line"].append(row.line)
        numbers["language"].append(language)
        if row.targets:
            hashes["target"] += _hash(row.targets[0])
            numbers["lengths"].extend((len(row.text), len(row.targets[0])))
        else:
            known = None if row.shares else self.label_sets.get(row.labels)
            numbers["labels"].append(self._new_labels(row) if known is None else known)

    def _new_labels(self, row: Row) -> int:
        labels, crowded = row.labels, len(self.label_sets) >= min(_EXACT_SHARES, self._max_labels // 2)
        if row.shares:
            labels = tuple(label for label, value in zip(labels, row.shares, strict=True) if value >= 0.5)
        elif crowded and len(labels) == 1 and (value := share(labels[0])) and value < 1:
            labels = ("0.75" if value >= 0.5 else "0.25",)  # Shares are endless; only the side matters.
        self.label_names.update(labels)
        if len(self.label_names) > self._max_labels:
            raise LimitError(
                f"{row.file}, line {row.line}: there are over the limit of {self._max_labels:,} labels.\n"
                "The column may hold ids or text: name the right one with --label, or raise --max-labels."
            )
        return self.label_sets.setdefault(labels, len(self.label_sets))

    def hashes(self, name: str) -> Integers:
        """A hash for each row of its `text`, first `target` or `group`; 0 for no group."""
        return np.frombuffer(self._hashes[name], np.uint64)

    def numbers(self, name: str) -> Integers:
        """Each row's `line`, its index in `files`, `label_sets` or `languages`, or its two `lengths`."""
        return np.frombuffer(self._numbers[name], np.uint32)

    def spellings(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for (lang, target_lang, _), index in self.languages.items():
            counts.update({code: self._language_rows[index] for code in (lang, target_lang) if code})
        return counts

    def language_keys(self, spelling: Mapping[str, str]) -> list[str]:
        """The key of each entry of `languages`."""
        return [
            language_key(spelling[lang], spelling.get(other, ""), summary)
            for lang, other, summary in self.languages
        ]

    def rows_by_language(self, spelling: Mapping[str, str]) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for index, key in enumerate(self.language_keys(spelling)):
            counts[key] += self._language_rows[index]
        return dict(sorted(counts.items()))

    def finding(self, level: Level, rows: Integers, message: str) -> Finding:
        """A finding about some rows, placed at those that are in the same file as the first."""
        files = self.numbers("file")[rows]
        lines = np.unique(self.numbers("line")[rows][files == files[0]])
        return finding_at(level, list(self.files)[files[0]], lines[:MAX_LINES].tolist(), message)
