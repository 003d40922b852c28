"""What a tagger's rows hold beside their text, and the types that they have in all."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from glotfit.data import LabelSpace, Row
from glotfit.tasks.tag.schemes import Span
from glotfit.tasks.tag.words import Bounds, Words, split_words


@dataclass(frozen=True)
class Types(LabelSpace):
    """The types of span, such as PER and LOC. With `plain` tags, every token is a span."""

    plain: bool = False

    @property
    def reported_kind(self) -> str:
        return "tags" if self.plain else "spans"

    @property
    def description(self) -> str:
        return "plain tags, by rows" if self.plain else "spans, by rows"


def annotate(row: Row, spans: Iterable[Span], tokens: Sequence[Bounds] | None, plain: bool = False) -> Row:
    """Give the row its spans, in characters and in order, and its tokens if the data came in tokens."""
    # Stored runs know their data by a digest of this, so its form must never change.
    row.extra = (tuple(map(tuple, spans)), None if tokens is None else tuple(tokens), plain)
    row.labels = tuple(sorted({label for _, _, label in row.extra[0]}))
    return row


def spans_of(row: Row) -> list[Span]:
    return [Span(*span) for span in row.extra[0]] if row.extra else []


def tokens_of(row: Row) -> Sequence[Bounds] | None:
    return row.extra[1] if row.extra and not row.problem else None


def tokens_or_words(row: Row) -> Sequence[Bounds]:
    return tokens_of(row) or split_words(row.text)


def has_plain_tags(row: Row) -> bool:
    return bool(row.extra and row.extra[2])


def words_of(row: Row) -> Words:
    return Words.of(row.text, tokens_of(row))
