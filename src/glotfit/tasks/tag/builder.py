"""Rows for a tagger, from tokens with tags or from a text with spans."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePath

import numpy as np

from glotfit.data import Finding, Row
from glotfit.data.columns.opening import Opened
from glotfit.data.findings import Level, counted
from glotfit.data.formats.table import Problem
from glotfit.data.languages import is_language
from glotfit.data.rows.builders import Cells, RowBuilder, text_problem
from glotfit.data.rows.row import UNDETERMINED
from glotfit.data.rows.tally import Marks
from glotfit.tasks.tag import columns
from glotfit.tasks.tag.columns import WrittenSpan, as_items, as_spans
from glotfit.tasks.tag.spans import Span, annotate, find_scheme, is_valid, split_tag, tags_to_spans, tokens_of
from glotfit.tasks.tag.words import locate, split_words
from glotfit.terminal import excerpt

_NO_TOKENS = Problem("the tokens are not a list", "Give every row a list of tokens.")
_UNEVEN = Problem("the tokens and the tags differ in number", "Give each token one tag.")
_NO_TAG = Problem("a token has no tag, or one outside the file's scheme", "Write O for a token in no span.")
_NO_SPANS = Problem("a span lacks its start, its end or its label", 'Write each as [0, 5, "PER"].')
_OUTSIDE_TEXT = Problem(
    "a span is empty or lies outside its text", "Count characters from 0, and end after the last one."
)
_OTHER_TEXT = Problem(
    "a span's offsets do not lead to its own text", "The text may have changed since. Export it again."
)
_SPANS_IN_TOKENS = Problem(
    "spans stand beside tokens, so their offsets may count either", "Name the raw text's column with --text."
)

# What may be amiss in a row that is still used. Each follows a count of rows.
_INVALID = (
    "with an invalid sequence of tags, as at {}. A tag that continues no span is read as beginning one. "
    "Correct the tags if that is not meant."
)
_INVALID_IN_SCORING = (
    "with an invalid sequence of tags, as at {}. As in seqeval's strict mode, such tags are no span, so a "
    "model that finds one there is counted wrong. Correct the tags."
)
_OVERLAPPING = (
    "with overlapping spans, as at {}. A tagger gives a word one tag, so only the longest span is kept."
)
_INSIDE_WORD = (
    "with a span that does not meet token bounds, as in {}. The model learns the whole word, so it cannot "
    "find such a span exactly. Correct the offsets if they are off."
)
_PADDED = "with a span that begins or ends in white space, as in {}. The space is left out."
_UTF_16 = (
    "with offsets that count an emoji twice, as JavaScript does, such as those of {}. They are converted."
)
_LEVELS: dict[str, Level] = {_PADDED: "note", _UTF_16: "note"}

# As in de.test.conll, and in Universal Dependencies' da_ddt-ud-train.conllu.
_LANGUAGE_IN_NAME = re.compile(r"([a-z]{2,3})(?:\.(?:train|valid|dev|test)\.|_\w+-ud-)")


class TagBuilder(RowBuilder):
    def __init__(self, opened: Opened) -> None:
        super().__init__(opened)
        roles = opened.roles
        self._tokens = roles.chosen["text"][0] if columns.holds_lists(roles.chosen["text"][0]) else None
        self._raw_text = columns.raw_text_column(roles)
        self._remarks: dict[str, Marks] = defaultdict(Marks)
        self._of_this_row: dict[str, str] = {}  # each remark with its example

        in_name = _LANGUAGE_IN_NAME.match(PurePath(opened.table.name).name)
        if self._default_lang == UNDETERMINED and in_name and is_language(in_name[1]):
            self._default_lang = in_name[1]

        if roles.labelled:
            self._answers = roles.chosen["label"][0]
            cells = self._answers.cells
            self._has_spans = columns.holds_spans(self._answers) or all(
                as_spans(cell) == [] for cell in cells
            )
            if not self._has_spans:
                self._scheme = find_scheme([columns.tags_in(self._answers, cell) for cell in cells])
                opened.table.format += f", {self._scheme.upper().replace('PLAIN', 'plain')} tags"

    def input(self, cells: Cells) -> Row:
        row = super().input(cells)
        if self._tokens is None or row.problem:
            return row
        tokens = as_items(cells[self._tokens.index])
        if tokens is None:
            row.problem = _NO_TOKENS
            return row
        raw_text = None if self._raw_text is None else cells[self._raw_text]
        row.text, bounds = locate(tokens, raw_text if isinstance(raw_text, str) else None)
        row.problem = text_problem(row.text)
        return annotate(row, [], bounds)

    def examples(self, cells: Cells, number: int) -> Sequence[Row]:
        (row,) = super().examples(cells, number)
        self._of_this_row = {}
        if row.problem is None:
            add_answers = self._add_spans if self._has_spans else self._add_tags
            row.problem = add_answers(row, cells[self._answers.index])
        return (row,)

    def all_examples(self) -> Iterator[Row]:
        for row in super().all_examples():
            if row.problem is None:  # only now has it a file and a line
                for remark, example in self._of_this_row.items():
                    self._remarks[remark].add(row.file, row.line, example)
            yield row

    def findings(self) -> Iterator[Finding]:
        yield from super().findings()
        for remark, marks in self._remarks.items():
            quote = excerpt(marks.example)
            message = f"{counted(marks.count, 'row')} {remark.format(quote)}"
            yield marks.finding(_LEVELS.get(remark, "warning"), message, quotes=[quote])

    def _add_tags(self, row: Row, cell: object) -> Problem | None:
        tokens = tokens_of(row)
        if tokens is None:
            tokens = [match.span() for match in re.finditer(r"\S+", row.text)]
        tags = columns.tags_in(self._answers, cell)
        if len(tags) != len(tokens):
            return _UNEVEN
        has_prefixes = self._scheme not in ("plain", "io")
        if not all(split_tag(tag)[0] if has_prefixes else tag for tag in tags):
            return _NO_TAG

        spans = []
        for span in tags_to_spans(tags, self._scheme):
            in_text = Span(tokens[span.start][0], tokens[span.end - 1][1], span.label)
            if not is_valid(tags, [span], self._scheme):
                is_scored = self.opened.split != "train"
                remark = _INVALID_IN_SCORING if is_scored else _INVALID
                self._of_this_row.setdefault(remark, row.text[in_text.start : in_text.end])
                if is_scored:
                    continue
            if trimmed := _trimmed(row.text, in_text):
                spans.append(trimmed)
        annotate(row, spans, tokens, plain=self._scheme == "plain")
        return None

    def _add_spans(self, row: Row, cell: object) -> Problem | None:
        written = as_spans(cell)
        if written is None:
            return _NO_SPANS
        if written and self._tokens:
            return _SPANS_IN_TOKENS
        text = row.text
        word_bounds = {bound for word in split_words(text) for bound in word} if written else set()

        converted = _from_utf_16(text, written)
        if converted and _offset_errors(text, converted, word_bounds) < _offset_errors(
            text, written, word_bounds
        ):
            written = converted
            self._of_this_row[_UTF_16] = text[written[-1][0] : written[-1][1]]

        spans = set()
        for start, end, label, written_text in written:
            span = _trimmed(text, Span(start, end, label))
            if span is None or not 0 <= start < end <= len(text):
                return _OUTSIDE_TEXT
            if not _is_same_text(written_text, text[start:end]):
                return _OTHER_TEXT
            if span[:2] != (start, end):
                self._of_this_row.setdefault(_PADDED, text[start:end])
            if not word_bounds.issuperset(span[:2]):
                self._of_this_row.setdefault(_INSIDE_WORD, text[start:end])
            spans.add(span)
        annotate(row, self._without_overlaps(text, spans), tokens_of(row))
        return None

    def _without_overlaps(self, text: str, spans: set[Span]) -> list[Span]:
        kept = []
        is_taken = np.zeros(len(text), bool)
        for span in sorted(spans, key=lambda span: (span.start - span.end, span)):
            if is_taken[span.start : span.end].any():
                self._of_this_row.setdefault(_OVERLAPPING, text[span.start : span.end])
            else:
                is_taken[span.start : span.end] = True
                kept.append(span)
        return sorted(kept)


def _trimmed(text: str, span: Span) -> Span | None:
    """Without white space at its ends. None if nothing else is in it."""
    inside = text[span.start : span.end]
    start = span.start + len(inside) - len(inside.lstrip())
    return Span(start, start + len(inside.strip()), span.label) if inside.strip() else None


def _from_utf_16(text: str, spans: list[WrittenSpan]) -> list[WrittenSpan] | None:
    """The spans if their offsets count UTF-16 units, as a browser's do. None if they cannot."""
    if not spans or max(text) <= "\uffff":
        return None
    units = np.cumsum([0, *(1 + (character > "\uffff") for character in text)])
    position_of = {unit: position for position, unit in enumerate(units.tolist())}
    if not all(start in position_of and end in position_of for start, end, _, _ in spans):
        return None
    return [
        (position_of[start], position_of[end], label, written_text)
        for start, end, label, written_text in spans
    ]


def _offset_errors(text: str, spans: list[WrittenSpan], word_bounds: set[int]) -> int:
    """How many signs there are that the offsets are off."""
    return sum(
        (start not in word_bounds)
        + (end not in word_bounds)
        + (text[start:end] != text[start:end].strip())
        + 4 * (not _is_same_text(written_text, text[start:end]))
        for start, end, _, written_text in spans
    )


def _is_same_text(written: str | None, found: str) -> bool:
    """Label Studio writes a line break as a backslash and an n."""
    return written is None or written.replace("\\n", " ").split() == found.replace("\\n", " ").split()
