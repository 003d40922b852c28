"""A tagger's data: how its rows are built, held out and checked."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import PurePath

import numpy as np

from glotfit.config.data import LabelKind
from glotfit.data import Finding, LabelSpace, Row
from glotfit.data.checks.labels import merged_spellings
from glotfit.data.columns.opening import RoleTable
from glotfit.data.columns.roles import Roles
from glotfit.data.findings import Level, counted, listed
from glotfit.data.formats import Expect
from glotfit.data.formats.table import Problem
from glotfit.data.languages import is_language
from glotfit.data.rows import holdout
from glotfit.data.rows.builders import Cells, RowBuilder, text_problem
from glotfit.data.rows.collection import Collection
from glotfit.data.rows.row import UNDETERMINED
from glotfit.data.rows.spellings import loosely
from glotfit.data.rows.tally import Marks
from glotfit.data.sources.files import Shape
from glotfit.data.spec import DataSpec, Spelling
from glotfit.errors import DataError
from glotfit.tasks.tag import columns
from glotfit.tasks.tag.columns import WrittenSpan, as_items, as_spans
from glotfit.tasks.tag.gazetteer import Gazetteer
from glotfit.tasks.tag.spans import (
    Span,
    SpanTypes,
    annotate,
    find_scheme,
    has_plain_tags,
    is_valid,
    spans_of,
    split_tag,
    tags_to_spans,
    tokens_of,
)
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
    "with overlapping spans, as at {}. A tagger gives a word one tag, so it learns only the longest span. "
    "Scores count them all, and those that it does not find are missed."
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


# Names are compared within so many rows, which bounds the time and the memory of a check.
_MOST_COMPARED_ROWS = 100_000
# A country is a place or a team, so some names do have two types. A greater share of the names is a fault.
_USUAL_AMBIGUITY = 0.2


class TagBuilder(RowBuilder):
    """Makes rows of tokens with tags, or of a text with spans."""

    def __init__(self, opened: RoleTable) -> None:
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
        outer = self._without_overlaps(text, spans)
        annotate(row, outer, tokens_of(row), nested=sorted(spans.difference(outer)))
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


class TagDataSpec(DataSpec):
    shape: Shape = "labelled"
    answer_roles: tuple[str, ...] = ("label",)
    own_settings: tuple[str, ...] = ("max_labels", "merge_labels")
    labels_are_structures = True
    label_class = SpanTypes

    def expects(self, labelled: bool) -> Expect:
        return "tagged" if labelled else "tokens"

    def infer_roles(self, roles: Roles) -> None:
        columns.infer_roles(roles)

    def row_builder(self, opened: RoleTable, labels: LabelSpace | None) -> RowBuilder:
        return TagBuilder(opened)

    def label_space(self, train: Collection, kind: LabelKind | None) -> SpanTypes:
        name = train.files[0].name
        if not train.tally.label_names:
            raise DataError(
                f"{name}: no row has a span, so there is nothing to learn.\n"
                "If the tags are in another column, name it with --label."
            )
        files = {has_plain_tags(row): row.file for row in train.spool}
        if len(files) > 1:
            raise DataError(
                f"{files[True]} has a plain tag for each word, and {files[False]} has spans.\n"
                "Train on one kind, or name the column with --label."
            )
        written = _as_written(train, plain=True in files)
        if written.plain or not train.options.merge_labels:
            return written
        counts = train.label_counts(written)
        usual: dict[str, str] = {}
        for label in sorted(counts, key=lambda label: -counts[label]):
            usual.setdefault(loosely(label), label)
        return SpanTypes("multilabel", tuple(sorted(usual.values())))

    def findings(self, data: Collection, labels: LabelSpace | None, spelling: Spelling) -> Iterator[Finding]:
        if not isinstance(labels, SpanTypes):
            return
        if data.split != "train":
            yield from _unknown_types(data, labels)
        elif not labels.plain:
            yield from merged_spellings(data, labels)
            yield from _inconsistent_names(data, labels)

    def held_out(
        self, train: Collection, labels: LabelSpace | None, spelling: Spelling, seed: int
    ) -> list[int]:
        """A document repeats its names, so its sentences stay together."""
        is_grouped = "group" in train.files[0].columns
        strata = train.row_labels(_as_written(train))
        if isinstance(labels, SpanTypes) and labels.plain:
            strata = np.zeros_like(strata)  # nearly every row has its own set of them
        return holdout.held_rows(train.tally, strata, train.row_languages(spelling), seed, grouped=is_grouped)


DATA_SPEC = TagDataSpec("tag")


def _as_written(data: Collection, plain: bool = False) -> SpanTypes:
    """With each spelling as a type of its own."""
    return SpanTypes("multilabel", tuple(sorted(data.tally.label_names)), plain=plain)


def _unknown_types(data: Collection, types: SpanTypes) -> Iterator[Finding]:
    unknown = {label for label in data.tally.label_names if types.position(label) is None}
    if not unknown:
        return
    has_unknown = np.array([not unknown.isdisjoint(label_set) for label_set in data.tally.label_sets])
    rows = np.flatnonzero(has_unknown[data.tally.numbers("labels")])
    message = (
        f"{counted(len(rows), 'row')} with the type {listed(sorted(unknown))}, which the model does not "
        f"know, so those spans count as missed. It has {listed(types.names)}."
    )
    yield data.tally.finding("warning", rows, message, quotes=())


def _inconsistent_names(data: Collection, types: SpanTypes) -> Iterator[Finding]:
    gazetteer = Gazetteer(islice(data.spool, _MOST_COMPARED_ROWS), types)
    retyped = Marks()
    untagged = Marks()
    for row in islice(data.spool, _MOST_COMPARED_ROWS):
        for span in types.respelt(spans_of(row)):
            name = row.text[span.start : span.end]
            if span.label != gazetteer.usual_type(name):
                retyped.add(row.file, row.line, name)
        for name in gazetteer.untagged_in(row):
            if gazetteer.types[name].total() > 1:
                untagged.add(row.file, row.line, name)

    if retyped.count:
        ambiguous = sum(len(counts) > 1 for counts in gazetteer.types.values())
        recurring = sum(counts.total() > 1 for counts in gazetteer.types.values())
        level: Level = "warning" if ambiguous > _USUAL_AMBIGUITY * recurring else "note"
        quote = excerpt(retyped.example)
        counts = gazetteer.types[retyped.example].most_common()
        ways = " and ".join(f"{excerpt(label)} ({count:,})" for label, count in counts)
        message = (
            f"{counted(ambiguous, 'name')} tagged in different ways, such as {quote}, which is {ways}. "
            "The lines have the rarer type. Correct those that the context does not explain."
        )
        yield retyped.finding(level, message, quotes=[quote])
    if untagged.count:
        quote = excerpt(untagged.example)
        message = (
            f"a name that is tagged elsewhere has no tag in {counted(untagged.count, 'place')}, as with "
            f"{quote}. The model learns that it is no span there. Tag those that were overlooked."
        )
        yield untagged.finding("note", message, quotes=[quote])
