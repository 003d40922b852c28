"""Makes a tagger's rows: of tokens with tags, or of a text with spans."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import PurePath

import numpy as np

from glotfit.data import Finding, Row
from glotfit.data.columns.opening import RoleTable
from glotfit.data.findings import Level, counted, listed
from glotfit.data.formats.conll import SENTENCE_SOURCE
from glotfit.data.formats.table import Problem
from glotfit.data.formats.tools import doccano
from glotfit.data.languages import is_language
from glotfit.data.rows.builders import Cells, RowBuilder, text_problem
from glotfit.data.rows.row import UNDETERMINED
from glotfit.data.rows.tally import Marks
from glotfit.errors import DataError
from glotfit.tasks.tag import columns, offsets
from glotfit.tasks.tag.columns import as_items
from glotfit.tasks.tag.offsets import Ruler, find_counting
from glotfit.tasks.tag.span_cells import USUAL_FIELDS, WrittenSpan, find_fields, records_in
from glotfit.tasks.tag.spans import (
    OUTSIDE,
    ConlluRow,
    Span,
    annotate,
    find_scheme,
    is_valid,
    split_tag,
    tags_to_spans,
    tokens_of,
)
from glotfit.tasks.tag.spellings import find_spelling, scheme_like
from glotfit.tasks.tag.words import Bounds, locate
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
_NO_MENTION = Problem("a span's words are not in its text", "Write them as they stand there.")
_NOT_ANNOTATED = Problem("it has no spans, and may not have been annotated", "--empty-labels none keeps it.")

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
_CRLF = "with offsets that count CRLF as one character, such as those of {}. They are converted."
_CONVERSIONS = {offsets.UTF_16: _UTF_16, offsets.WITHOUT_CR: _CRLF, offsets.UTF_16_WITHOUT_CR: _CRLF}
_LEVELS: dict[str, Level] = {_PADDED: "note", _UTF_16: "note", _CRLF: "note"}

# Texts without spans at a file's end are unfinished work if chance would put so many there less often.
_CHANCE = 0.01

# As in de.test.conll, and in Universal Dependencies' da_ddt-ud-train.conllu.
_LANGUAGE_IN_NAME = re.compile(r"([a-z]{2,3})(?:\.(?:train|valid|dev|test)\.|_\w+-ud-)")


class TagBuilder(RowBuilder):
    """The table's first rows settle how its tags are spelt, or how its spans are written."""

    def __init__(self, opened: RoleTable) -> None:
        super().__init__(opened)
        roles, table = opened.roles, opened.table
        self._tokens = roles.chosen["text"][0] if columns.holds_lists(roles.chosen["text"][0]) else None
        self._raw_text = columns.raw_text_column(roles)
        self._source = table.columns.index(SENTENCE_SOURCE) if SENTENCE_SOURCE in table.columns else None
        self._remarks: dict[str, Marks] = defaultdict(Marks)
        self._of_this_row: dict[str, str] = {}  # each remark with its example
        self._without_spans = Marks()

        in_name = _LANGUAGE_IN_NAME.match(PurePath(table.name).name)
        if self._default_lang == UNDETERMINED and in_name and is_language(in_name[1]):
            self._default_lang = in_name[1]

        if roles.labelled:
            self._answers = roles.chosen["label"][0]
            fields = find_fields(self._answers)
            self._fields = fields or USUAL_FIELDS
            self._has_spans = bool(fields) or all(records_in(cell) == [] for cell in self._answers.cells)
            if self._has_spans:
                self._settle_offsets()
            else:
                self._settle_scheme()

    def _settle_offsets(self) -> None:
        table = self.opened.table
        self._further_tokens = None if self._tokens else columns.token_column(self.opened.roles)
        usual_unit = offsets.TOKENS if self._tokens else offsets.CHARACTERS
        if doccano.is_export(table):
            usual_unit = offsets.WITHOUT_CR
        rows = ((self.input(cells), cells) for cells in table.sample)
        rulers = (
            (self._ruler(row, cells), cells[self._answers.index]) for row, cells in rows if not row.problem
        )
        self._counting = find_counting(self._fields, rulers, usual_unit)
        if self._counting is None:
            table.format += ", spans by their words"
        elif self._counting.ending or self._counting.unit not in offsets.BROWSER_UNITS:
            table.format += f", {self._counting}"

    def _settle_scheme(self) -> None:
        roles = self.opened.roles
        sentences = [columns.tags_in(self._answers, cell) for cell in self._answers.cells]
        self._spelling = find_spelling(sentences)
        self._scheme = find_scheme([self._spelling.layers(tags)[0] for tags in sentences])
        roles.table.format += f", {self._scheme.upper().replace('PLAIN', 'plain')} tags"
        if self._spelling.outside != OUTSIDE:
            roles.say(
                "note", f"the tag {excerpt(self._spelling.outside)} is read as O: in no span.", quotes=()
            )
        if self._scheme in ("plain", "io") and (pair := scheme_like(chain.from_iterable(sentences))):
            fact = f"tags such as {listed(pair)} mark spans, but most tags of their column do not."
            if "label" not in roles.given:
                raise DataError(
                    f"{roles.table.name}: {fact}\nWrite O for each token that is in no span. To learn each "
                    f"tag as it stands, confirm that with {roles.flag('label', self._answers)}."
                )
            roles.say("warning", f"{fact} So each is learned as it stands.", quotes=())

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
        if self._source is not None:
            row = ConlluRow(row.text, row.lang, id=row.id, problem=row.problem, source=cells[self._source])
        return annotate(row, [], bounds)

    def examples(self, cells: Cells, number: int) -> Sequence[Row]:
        (row,) = super().examples(cells, number)
        self._of_this_row = {}
        if row.problem is None:
            add_answers = self._add_spans if self._has_spans else self._add_tags
            row.problem = add_answers(row, cells)
        return (row,)

    def all_examples(self) -> Iterator[Row]:
        options = self.opened.roles.options
        is_doubtful = self._has_spans and self.opened.table.blank_answer == "doubtful"
        is_settled = "empty_labels" in options.model_fields_set
        has_spans = []
        for row in super().all_examples():
            if row.problem is None:  # only now has it a file and a line
                for remark, example in self._of_this_row.items():
                    self._remarks[remark].add(row.file, row.line, example)
                if is_doubtful and not is_settled:
                    has_spans.append(bool(row.labels))
                    if not row.labels:
                        self._without_spans.add(row.file, row.line)
                elif is_doubtful and not row.labels and options.empty_labels == "skip":
                    row.problem = _NOT_ANNOTATED
            yield row
        if _looks_unfinished(has_spans):
            fact = f"{self._without_spans.count:,} of {len(has_spans):,} texts have no spans."
            raise DataError(
                f"{self._without_spans.finding('error', fact).message}\n"
                "If they have not been annotated, give --empty-labels skip. "
                "If there is nothing to find in them, give --empty-labels none."
            )

    def findings(self) -> Iterator[Finding]:
        yield from super().findings()
        for remark, marks in self._remarks.items():
            quote = excerpt(marks.example)
            message = f"{counted(marks.count, 'row')} {remark.format(quote)}"
            yield marks.finding(_LEVELS.get(remark, "warning"), message, quotes=[quote])
        if self._without_spans.count:
            message = (
                f"{counted(self._without_spans.count, 'text')} with no spans, and so with nothing to find. "
                "--empty-labels skip leaves out such texts, if they have not been annotated."
            )
            yield self._without_spans.finding("note", message, quotes=())

    def _add_tags(self, row: Row, cells: Cells) -> Problem | None:
        tokens = Ruler(row.text, tokens_of(row)).tokens
        tags = columns.tags_in(self._answers, cells[self._answers.index])
        if len(tags) != len(tokens):
            return _UNEVEN
        layers = self._spelling.layers(tags)
        has_prefixes = self._scheme not in ("plain", "io")
        if not all(split_tag(tag)[0] if has_prefixes else tag for layer in layers for tag in layer):
            return _NO_TAG
        spans = [span for layer in layers for span in self._tagged_spans(row.text, tokens, layer)]
        if len(layers) > 1:
            self._annotate_outer(row, set(spans), tokens)
        else:
            annotate(row, spans, tokens, plain=self._scheme == "plain")
        return None

    def _tagged_spans(self, text: str, tokens: Sequence[Bounds], tags: list[str]) -> Iterator[Span]:
        for span in tags_to_spans(tags, self._scheme):
            in_text = Span(tokens[span.start][0], tokens[span.end - 1][1], span.label)
            if not is_valid(tags, [span], self._scheme):
                is_scored = self.opened.split != "train"
                remark = _INVALID_IN_SCORING if is_scored else _INVALID
                self._of_this_row.setdefault(remark, text[in_text.start : in_text.end])
                if is_scored:
                    continue
            if trimmed := _trimmed(text, in_text):
                yield trimmed

    def _add_spans(self, row: Row, cells: Cells) -> Problem | None:
        cell = cells[self._answers.index]
        written = self._fields.spans(cell, self._counting.keys if self._counting else None)
        if written is None:
            return _NO_SPANS
        ruler = self._ruler(row, cells)
        found = self._placed(written, ruler) if self._counting else ruler.mentioned(written)
        if found is None or isinstance(found, Problem):
            return found or _NO_MENTION

        spans = set()
        for given in found:
            span = _trimmed(row.text, given)
            if span is None:
                return _OUTSIDE_TEXT
            if span != given:
                self._of_this_row.setdefault(_PADDED, row.text[given.start : given.end])
            if not ruler.word_bounds.issuperset(span[:2]):
                self._of_this_row.setdefault(_INSIDE_WORD, row.text[given.start : given.end])
            spans.add(span)
        self._annotate_outer(row, _joined_tags(spans), tokens_of(row))
        return None

    def _ruler(self, row: Row, cells: Cells) -> Ruler:
        if self._further_tokens and (tokens := as_items(cells[self._further_tokens.index])):
            text, bounds = locate(tokens, row.text)
            return Ruler(row.text, bounds if text == row.text else None)
        return Ruler(row.text, tokens_of(row))

    def _placed(self, written: list[WrittenSpan], ruler: Ruler) -> list[Span] | Problem:
        assert self._counting is not None
        counting = ruler.best_unit(written, self._counting)
        spans = []
        for span in written:
            bounds = ruler.bounds(span, counting)
            if bounds is None:
                return _OUTSIDE_TEXT
            if ruler.contradicts(span.mention, bounds):
                return _OTHER_TEXT
            remark = _CONVERSIONS.get(counting.unit)
            if remark and bounds != ruler.bounds(span, counting._replace(unit=offsets.CHARACTERS)):
                self._of_this_row[remark] = ruler.text[slice(*bounds)]
            spans.append(Span(*bounds, span.label))
        return spans

    def _annotate_outer(self, row: Row, spans: set[Span], tokens: Sequence[Bounds] | None) -> None:
        """Of spans that overlap, the longest is learned."""
        outer = []
        is_taken = np.zeros(len(row.text), bool)
        for span in sorted(spans, key=lambda span: (span.start - span.end, span)):
            if is_taken[span.start : span.end].any():
                self._of_this_row.setdefault(_OVERLAPPING, row.text[span.start : span.end])
            else:
                is_taken[span.start : span.end] = True
                outer.append(span)
        annotate(row, sorted(outer), tokens, nested=sorted(spans.difference(outer)))


def _joined_tags(spans: set[Span]) -> set[Span]:
    """Some tools write a span for each token, with a tag such as B-PER as its type."""
    tokens = sorted(spans)
    tags = [token.label for token in tokens]
    if not all(tag == OUTSIDE or tag.startswith(("B-", "I-")) for tag in tags):
        return spans
    return {
        Span(tokens[start].start, tokens[end - 1].end, label)
        for start, end, label in tags_to_spans(tags, "bio")
    }


def _looks_unfinished(has_spans: list[bool]) -> bool:
    """Whether half of a tool's texts have no spans, or too many of its last ones."""
    if not any(has_spans):
        return False
    at_end = has_spans[::-1].index(True)
    share_before = (has_spans.count(False) - at_end + 1) / (len(has_spans) - at_end + 2)
    return 2 * has_spans.count(False) >= max(4, len(has_spans)) or share_before**at_end < _CHANCE


def _trimmed(text: str, span: Span) -> Span | None:
    """Without white space at its ends. None if nothing else is in it."""
    inside = text[span.start : span.end]
    start = span.start + len(inside) - len(inside.lstrip())
    return Span(start, start + len(inside.strip()), span.label) if inside.strip() else None
