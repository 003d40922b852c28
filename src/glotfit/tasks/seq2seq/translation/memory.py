"""A translation memory: approved translations word for word, and near matches as suggestions."""

import unicodedata
from collections.abc import Sequence
from typing import Any

from glotfit.data.edits import Edit, edited
from glotfit.data.placeholders import STAND_INS, Placeholder, counterparts, find_placeholders
from glotfit.tasks.seq2seq.translation import markers
from glotfit.tasks.seq2seq.translation.entries import Entry
from glotfit.tasks.seq2seq.translation.spans import Span

_LEAST_SIMILARITY = 70  # percent, the usual limit of a fuzzy match in translators' tools
_MOST_SUGGESTIONS = 3


class Memory:
    """For one language pair. Of two translations of one text, the later holds."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._by_source = {entry.source: entry for entry in entries}
        self._by_pattern: dict[str, list[Entry]] = {}
        for entry in self._by_source.values():
            self._by_pattern.setdefault(_pattern(_whole(entry.source)), []).append(entry)
        self._patterns = list(self._by_pattern)

    def approved(self, text: str) -> str | None:
        """The translation of the same text, or of one that differs only in its placeholders."""
        if not self._by_source:
            return None
        span = _whole(text).stripped()
        if entry := self._by_source.get(span.text):
            translation = entry.target
        else:
            adapted = (_adapted(entry, span) for entry in reversed(self._by_pattern.get(_pattern(span), [])))
            translation = next(filter(None, adapted), "")
        return text[: span.start] + translation + text[span.end :] if translation else None

    def suggestions(self, text: str) -> list[dict[str, Any]]:
        """The entries whose sources share the most characters with the text, in order."""
        from rapidfuzz import fuzz, process

        matches = process.extract(
            _pattern(_whole(text)),
            self._patterns,
            scorer=fuzz.ratio,
            limit=_MOST_SUGGESTIONS,
            score_cutoff=_LEAST_SIMILARITY,
        )
        found = [(self._by_pattern[pattern][-1], score) for pattern, score, _ in matches]
        # A full score is for a match that can be used as it is.
        return [
            {"source": entry.source, "target": entry.target, "score": min(0.99, round(score / 100, 2))}
            for entry, score in found
        ]


def _whole(text: str) -> Span:
    return Span.of(text, find_placeholders(text))


def _pattern(span: Span) -> str:
    """The text on one line, with only the kind of each placeholder."""
    edits = (
        Edit(each.start - span.start, each.end - span.start, chr(STAND_INS[each.kind]))
        for each in _slots(span)
    )
    return unicodedata.normalize("NFC", " ".join(edited(span.text, edits).split()))


def _slots(span: Span) -> list[Placeholder]:
    """The placeholders in which two texts may differ. A choice has words of its own."""
    return [placeholder for placeholder in span.placeholders if not placeholder.branches]


def _adapted(entry: Entry, span: Span) -> str | None:
    """The entry's target with the span's placeholders. None if a program could not use that."""
    source, target = _whole(entry.source), _whole(entry.target)
    replacements = dict(zip(_slots(source), _slots(span), strict=False))
    if all(old.text == new.text for old, new in replacements.items()):
        return entry.target
    order = counterparts(_slots(source), _slots(target))
    if order is None:
        return None
    new_order = [replacements[placeholder] for placeholder in order]
    positional = [placeholder.start for placeholder in new_order if placeholder.is_positional]
    reserved = set(markers.reserved_characters(span.placeholders))
    newly_reserved = reserved - set(markers.reserved_characters(source.placeholders))
    if positional != sorted(positional) or any(
        target.words.count(character) > span.words.count(character) for character in newly_reserved
    ):
        return None
    places = zip(_slots(target), new_order, strict=True)
    return edited(entry.target, (Edit(old.start, old.end, new.text) for old, new in places))
