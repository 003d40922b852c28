"""Spans, the tags that stand for them, and how a row holds them.

The schemes of tags are BIO, IOB1, BIOES and its relatives, IOE, IO, and plain tags.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, NamedTuple

from glotfit.data import LabelSpace, Row
from glotfit.data.rows.spellings import loosely
from glotfit.tasks.tag.words import Bounds, Words, split_words

# plain: every token is a span of its own, as with parts of speech.  io: a run of equal tags is a span.
Scheme = Literal["bio", "iob1", "bioes", "ioe", "io", "plain"]

OUTSIDE = "O"
_UNNAMED_TYPE = "SPAN"  # of the tags B and I
_PREFIXED = re.compile(r"([BIESLUM])(?:[-_](.+))?|(.+)[-_]([BIES])", re.DOTALL)
_USUAL_PREFIX = {"L": "E", "U": "S", "M": "I"}


class Span(NamedTuple):
    """In characters or in tokens. `end` is the first after it."""

    start: int
    end: int
    label: str


@lru_cache(maxsize=4096)
def split_tag(tag: str) -> tuple[str, str]:
    """Its prefix, which is B, I, E, S, O or empty, and its type."""
    if tag == OUTSIDE:
        return OUTSIDE, ""
    match = _PREFIXED.fullmatch(tag)
    if match is None:
        return "", tag
    prefix = match[1] or match[4]
    return _USUAL_PREFIX.get(prefix, prefix), match[2] or match[3] or _UNNAMED_TYPE


def find_scheme(sentences: Sequence[Sequence[str]]) -> Scheme:
    """The scheme that these tags follow."""
    prefixes = [split_tag(tag)[0] for tags in sentences for tag in tags if tag]
    inside = [prefix for prefix in prefixes if prefix != OUTSIDE]
    if 2 * inside.count("") > len(inside):
        # A rare O is a part of speech, as in some tag sets it is a pronoun.
        counts = Counter(tag for tags in sentences for tag in tags)
        is_outside = 4 * counts[OUTSIDE] >= counts.total() or counts[OUTSIDE] == max(counts.values())
        return "io" if is_outside else "plain"
    if "E" in inside and "B" not in inside and "S" not in inside:
        return "ioe"
    if 10 * (inside.count("E") + inside.count("S")) > len(inside):
        return "bioes"
    firsts = [split_tag(tags[span.start])[0] for tags in sentences for span in tags_to_spans(tags, "bio")]
    return "iob1" if firsts.count("I") > firsts.count("B") else "bio"


def tags_to_spans(tags: Sequence[str], scheme: Scheme) -> list[Span]:
    """In tokens. As in CoNLL's own scorer, a tag that cannot continue a span begins one."""
    if scheme == "plain":
        return [Span(position, position + 1, tag) for position, tag in enumerate(tags)]
    spans: list[Span] = []
    is_open = False
    for position, tag in enumerate(tags):
        prefix, label = split_tag(tag)
        if scheme == "io" and prefix != OUTSIDE:
            prefix, label = "I", tag
        if is_open and prefix in ("I", "E") and label == spans[-1].label:
            spans[-1] = spans[-1]._replace(end=position + 1)
        elif prefix != OUTSIDE:
            spans.append(Span(position, position + 1, label))
        is_open = prefix in ("B", "I")
    return spans


def is_valid(tags: Sequence[str], spans: Iterable[Span], scheme: Scheme) -> bool:
    """Whether each of the spans that were read from these tags begins and ends as the scheme asks."""
    ends = {split_tag(tags[span.start])[0] + split_tag(tags[span.end - 1])[0] for span in spans}
    if scheme == "bio":
        return ends <= {"BB", "BI"}
    return scheme != "bioes" or ends <= {"SS", "BE"}


def spans_to_tags(spans: Iterable[Span], tokens: Sequence[Bounds], plain: bool) -> list[str]:
    """A BIO or a plain tag for each token. The spans are in characters and in order.

    A token that a span only touches is part of it.
    """
    tags = ["_" if plain else OUTSIDE] * len(tokens)
    position = 0
    for span in spans:
        while position < len(tokens) and tokens[position][1] <= span.start:
            position += 1
        prefix = "B-"
        while position < len(tokens) and tokens[position][0] < span.end:
            tags[position] = span.label if plain else prefix + span.label
            prefix = "I-"
            position += 1
    return tags


def redacted(text: str, spans: Iterable[Span]) -> str:
    """The text with `[LABEL]` in place of each span. The spans are in characters and in order."""
    parts = []
    position = 0
    for start, end, label in spans:
        parts += [text[position:start], f"[{label}]"]
        position = end
    return "".join(parts) + text[position:]


def tag_names(types: Iterable[str], plain: bool) -> list[str]:
    """The outputs of a model that learns these types."""
    if plain:
        return list(types)
    return [OUTSIDE, *(f"{prefix}-{label}" for label in types for prefix in "BI")]


@dataclass(frozen=True)
class SpanTypes(LabelSpace):
    """The types of span, such as PER and LOC. With `plain` tags, every token is a span."""

    plain: bool = False

    @property
    def reported_kind(self) -> str:
        return "tags" if self.plain else "spans"

    @property
    def description(self) -> str:
        return "plain tags, by rows" if self.plain else "spans, by rows"

    def position(self, label: str) -> int | None:
        """`Per` is the type `PER`. Plain tags match exactly, as their case may tell two of them apart."""
        position = self._positions.get(label)
        if position is None and not self.plain:
            return self._loose_positions.get(loosely(label))
        return position

    def respelt(self, spans: Iterable[Span]) -> list[Span]:
        """Each with its type as it is spelt here, if it is one of these."""
        return [Span(start, end, self.name_of(label) or label) for start, end, label in spans]


@dataclass(slots=True)
class ConlluRow(Row):
    """A sentence to predict from, with the lines that it came in."""

    source: str = ""


def annotate(
    row: Row,
    spans: Iterable[Span],
    tokens: Sequence[Bounds] | None,
    plain: bool = False,
    nested: Sequence[Span] = (),
) -> Row:
    """Give the row its spans, in characters and in order, and its tokens if the data came in tokens.

    `nested` are the further spans that overlap those.
    """
    # Stored runs know their data by a digest of this, so its form must never change.
    row.extra = (tuple(map(tuple, spans)), None if tokens is None else tuple(tokens), plain)
    if nested:
        row.extra += (tuple(map(tuple, nested)),)
    row.labels = tuple(sorted({label for _, _, label in row.extra[0]}))
    return row


def partly_annotated(
    row: Row, unknown: Sequence[str] = (), predicted: Sequence[str] = (), spans: Sequence[Span] = ()
) -> Row:
    """Note the types that nobody tagged in this row. Of the `predicted` ones, a model has found `spans`."""
    if not unknown and not predicted:
        return row
    own, tokens, plain, nested, was_unknown, was_predicted = (*row.extra, (), (), ())[:6]
    own = tuple(sorted((*own, *map(tuple, spans))))
    extra = (own, tokens, plain, nested, (*was_unknown, *unknown), (*was_predicted, *predicted))
    return replace(row, extra=extra, labels=tuple(sorted({label for _, _, label in own})))


def unknown_types(row: Row) -> tuple[str, ...]:
    """The types that any word outside the row's spans may still have."""
    return row.extra[4] if row.extra and len(row.extra) > 4 else ()


def scorable(spans: Iterable[Span], row: Row) -> list[Span]:
    """Without those of a type that nobody tagged in this row."""
    untagged = {label for types in (row.extra or ())[4:] for label in types}
    return [span for span in spans if span.label not in untagged]


def spans_of(row: Row) -> list[Span]:
    """Those that a tagger can learn: no two overlap."""
    return [Span(*span) for span in row.extra[0]] if row.extra else []


def true_spans(row: Row) -> list[Span]:
    """Those that a tagger is scored against: the nested ones too."""
    nested = row.extra[3] if row.extra and len(row.extra) > 3 else ()
    return scorable(sorted([*spans_of(row), *(Span(*span) for span in nested)]), row)


def tokens_of(row: Row) -> Sequence[Bounds] | None:
    return row.extra[1] if row.extra and not row.problem else None


def tokens_or_words(row: Row) -> Sequence[Bounds]:
    return tokens_of(row) or split_words(row.text)


def has_plain_tags(row: Row) -> bool:
    return bool(row.extra and row.extra[2])


def words_of(row: Row) -> Words:
    return Words.of(row.text, tokens_of(row))
