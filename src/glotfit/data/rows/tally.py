"""A few numbers for each row, from which the checks and the hold-out work without the texts."""

import copy
import re
import unicodedata
from array import array
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from hashlib import blake2b
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from glotfit.config.data import DataOptions
from glotfit.data.findings import MAX_LINES, Finding, Level, finding_at
from glotfit.data.limits import LimitError
from glotfit.data.rows.labels import share
from glotfit.data.rows.row import Row, language_key

Integers = NDArray[Any]
Key = TypeVar("Key", bound=Hashable)

# UTF-8 that was once read as cp1252 or cp1251 and saved again, and the replacement character.
_WESTERN, _CYRILLIC = (bytes(range(0x80, 0xC0)).decode(name, "ignore") for name in ("cp1252", "cp1251"))
_TAIL = f"[\x80-\x9f{_WESTERN}]"
_GARBLED = re.compile(
    f"\ufffd|[a-z]Ã{_TAIL}|[ÃÂ][\x80-\x9f¡-ª¬-º¼-¿Ÿ]|â€|ðŸ|[a-z][ÄÅ]{_TAIL}[a-z]"
    f"|(?:[Ð-Ù]{_TAIL}){{2}}|(?:[à-í]{_TAIL}{{2}}){{2}}|(?:[РС][{_CYRILLIC}]){{3}}"
)
# Every match holds one of these. Looking for them first is faster.
_SUSPECT = re.compile(f"[\ufffdÃÂÄÅâðÐ-Ùà-íРС](?={_TAIL}|[{_CYRILLIC}])|\ufffd")
_EXACT_SHARES = 1000
_HASHER = blake2b(digest_size=8)
# What a copy of a text may gain or lose at its ends.
_EDGE_MARKS = " .!?,;\"'`«»„“”‘’¿¡。、।؟"


class Marks:
    """Counts rows of one kind, and remembers the first lines."""

    def __init__(self) -> None:
        self.count = 0
        self.file = ""
        self.example = ""
        self.lines: list[int] = []

    def add(self, file: str, line: int, example: str = "") -> None:
        if not self.count:
            self.file = file
            self.example = example
        self.count += 1
        if len(self.lines) < MAX_LINES and file == self.file and self.lines[-1:] != [line]:
            self.lines.append(line)

    def finding(self, level: Level, message: str, *, quotes: Sequence[str] | None = None) -> Finding:
        return finding_at(level, self.file, self.lines, message, quotes=quotes)


def numbered(values: Sequence[Key], numbers: dict[Key, int]) -> list[int]:
    """Each value's number. A new value gets the next one, and joins `numbers`."""
    for value in dict.fromkeys(values):
        numbers.setdefault(value, len(numbers))
    return list(map(numbers.__getitem__, values))


def _hashes(texts: Iterable[str]) -> bytes:
    """Eight bytes for each."""
    digests = []
    for text in texts:
        hasher = _HASHER.copy()  # twice as fast as a new one
        hasher.update(text.strip().encode("utf-8", "surrogatepass"))
        digests.append(hasher.digest())
    return b"".join(digests)


def _group_hashes(groups: Sequence[str | None]) -> bytes:
    hashes = np.zeros(len(groups), np.uint64)
    hashes[list(map(bool, groups))] = np.frombuffer(_hashes(filter(None, groups)), np.uint64)
    return hashes.tobytes()


def _suspects(texts: Sequence[str]) -> list[int]:
    """The positions of those in which `_SUSPECT` finds anything. It is shown only what is not ASCII."""
    text = "".join(texts)
    if text.isascii():
        return []
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
    is_kept = codes > 127
    is_kept[1:] |= is_kept[:-1].copy()  # and the one after each, which keeps them apart
    places = np.flatnonzero(is_kept)
    kept = codes[places].tobytes().decode("utf-32-le", "surrogatepass")
    found = places[[match.start() for match in _SUSPECT.finditer(kept)]]
    return list(np.unique(np.cumsum(list(map(len, texts))).searchsorted(found, "right")).tolist())


def folded(text: str) -> str:
    """In lower case, with single spaces between its words."""
    text = text.casefold()
    if text.isprintable() and "  " not in text:  # so it has no other white space, and splitting is slow
        return text.strip()
    return " ".join(text.split())


def normalised(text: str) -> str:
    """Equal for texts that differ only in case, spacing, Unicode form, or the punctuation at their ends."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
    plain = folded(text)
    return plain.strip(_EDGE_MARKS) or plain


def row_key(row: Row) -> bytes:
    """Equal for rows of which a model that has learned one knows the other. Runs store these.

    A sentence recurs in many rated pairs by design, so there only the whole pair counts.
    """
    texts = row.texts if row.score is None else (*row.texts, *row.targets[:1])
    return _hashes([_joined(texts, normalised)])


def _joined(texts: Sequence[str], normalise: Callable[[str], str]) -> str:
    return "\0".join(map(normalise, texts))


class Tally:
    """What was seen of one split. Without `per_row`, it keeps only the language of each row."""

    def __init__(
        self, options: DataOptions, *, per_row: bool, normalise: Callable[[str], str] = normalised
    ) -> None:
        self.per_row = per_row
        self._normalise = normalise
        self._options = options
        self.size = 0
        self.garbled = Marks()
        self.several_targets = Marks()
        self.label_names: set[str] = set()
        # Each distinct value with its index, in the order in which they were first seen:
        self.files: dict[str, int] = {}
        self.label_sets: dict[tuple[str, ...], int] = {}
        self.languages: dict[tuple[str, str, bool], int] = {}
        self._hashes = {name: bytearray() for name in ("text", "first", "target", "group", "rated", "found")}
        self._numbers = {name: array("I") for name in ("file", "line", "labels", "language", "lengths")}
        self._scores = array("d")

    def extend(self, rows: Sequence[Row]) -> None:
        """Add a block of rows, a field at a time."""
        self.size += len(rows)
        languages = [(row.lang, row.target_lang, row.by_source_lang) for row in rows]
        self._numbers["language"].extend(numbered(languages, self.languages))
        self._mark_garbled(rows)
        if not self.per_row:
            return

        hashes = self._hashes
        numbers = self._numbers
        normalise = self._normalise
        texts = [normalise(row.text) if row.second is None else _joined(row.texts, normalise) for row in rows]
        hashes["text"] += _hashes(texts)
        hashes["first"] += _hashes([normalise(row.texts[0]) for row in rows if row.second is not None])
        hashes["group"] += _group_hashes([row.group for row in rows])
        numbers["file"].extend(numbered([row.file for row in rows], self.files))
        numbers["line"].extend([row.line for row in rows])
        self._scores.extend([row.score for row in rows if row.score is not None])
        for row in rows:
            known = None if row.soft_labels else self.label_sets.get(row.labels)
            numbers["labels"].append(self._add_label_set(row) if known is None else known)

        pairs = [row for row in rows if row.targets]
        hashes["target"] += _hashes([normalise(row.targets[0]) for row in pairs])
        for row in pairs:
            if row.score is not None:
                hashes["rated"] += row_key(row)
            numbers["lengths"].extend((len(row.text), len(row.targets[0])))
            if len(row.targets) > 1:
                self.several_targets.add(row.file, row.line)

    def _mark_garbled(self, rows: Sequence[Row]) -> None:
        texts = [" ".join(row.texts + row.targets) if row.second or row.targets else row.text for row in rows]
        for position in _suspects(texts):
            row = rows[position]
            for text in (*row.texts, *row.targets):
                if match := _GARBLED.search(text):
                    self.garbled.add(row.file, row.line, text[max(0, match.start() - 15) : match.end() + 15])
                    break

    def _add_label_set(self, row: Row) -> int:
        labels = row.labels
        limit = self._options.max_labels
        is_crowded = len(self.label_sets) >= min(_EXACT_SHARES, limit // 2)
        if row.soft_labels:
            labels = tuple(
                label for label, value in zip(labels, row.soft_labels, strict=True) if value >= 0.5
            )
        elif is_crowded and len(labels) == 1 and self._options.label_kind in (None, "binary"):
            value = share(labels[0])
            if value and value < 1:
                labels = ("0.75" if value >= 0.5 else "0.25",)  # Shares are endless; only the side matters.
        self.label_names.update(labels)
        if len(self.label_names) > limit:
            raise LimitError(
                f"{row.file}, line {row.line}: there are over the limit of {limit:,} labels.\n"
                "The column may hold ids or text: name the right one with --label, or raise --max-labels. "
                "If each cell joins several labels, give --label-separator, and if it is a number to "
                "predict, --label-kind regression."
            )
        return self.label_sets.setdefault(labels, len(self.label_sets))

    def hashes(self, name: str) -> Integers:
        """A hash for each row of its `text` (both, of a pair), first `target` or `group`; 0 for no group.

        `first` is of the first text alone, in the rows that are pairs. `found` is from `add_groups`.
        """
        return np.frombuffer(self._hashes[name], np.uint64)

    def add_groups(self, groups: Integers) -> None:
        """Link the rows that have an equal number, unless it is 0."""
        self._hashes["found"] = bytearray(groups.astype(np.uint64).tobytes())

    def keys(self) -> Integers:
        """Each row's `row_key`."""
        return self.hashes("rated" if len(self.hashes("rated")) == self.size else "text")

    def subset(self, rows: Integers) -> "Tally":
        """A tally in which the numbers for each row are those of these rows."""

        def taken(values: Integers) -> bytes:
            """Nothing of what only some rows have."""
            width, rest = divmod(len(values), self.size)
            return b"" if rest else values.reshape(self.size, width)[rows].tobytes()

        subset = copy.copy(self)
        subset.size = len(rows)
        subset._hashes = {name: bytearray(taken(self.hashes(name))) for name in self._hashes}
        subset._numbers = {name: array("I", taken(self.numbers(name))) for name in self._numbers}
        subset._scores = array("d", taken(self.scores()))
        return subset

    def numbers(self, name: str) -> Integers:
        """Each row's `line`, or the index of its `file`, `labels` or `language`."""
        return np.frombuffer(self._numbers[name], np.uint32)

    def scores(self) -> NDArray[np.float64]:
        """The `score` of each row that has one."""
        return np.frombuffer(self._scores, np.float64)

    def pair_lengths(self) -> Integers:
        """The characters in each row's source and first target: [rows, 2]."""
        return self.numbers("lengths").reshape(-1, 2)

    def spellings(self) -> Counter[str]:
        """How many rows have each language code, on either side."""
        counts: Counter[str] = Counter()
        sizes = np.bincount(self.numbers("language"), minlength=len(self.languages)).tolist()
        for (lang, target_lang, _), size in zip(self.languages, sizes, strict=True):
            counts.update({code: size for code in (lang, target_lang) if code})
        return counts

    def language_keys(self, spelling: Mapping[str, str]) -> list[str]:
        """The key of each entry of `languages`."""
        return [
            language_key(spelling[lang], spelling.get(target_lang, ""), by_source_lang)
            for lang, target_lang, by_source_lang in self.languages
        ]

    def finding(
        self, level: Level, rows: Integers, message: str, *, quotes: Sequence[str] | None = None
    ) -> Finding:
        """A finding about some rows, placed at those that are in the same file as the first."""
        files = self.numbers("file")[rows]
        lines = np.unique(self.numbers("line")[rows][files == files[0]])
        return finding_at(
            level, list(self.files)[files[0]], lines[:MAX_LINES].tolist(), message, quotes=quotes
        )
