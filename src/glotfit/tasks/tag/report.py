"""What the report, the card and `compare` say of a tagger."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from glotfit.data.findings import counted
from glotfit.metrics import bootstrap
from glotfit.metrics.bootstrap import OVERALL, Measure
from glotfit.metrics.score import format_share
from glotfit.report.mistakes import Case, judged, mistakes_section, weakest_label
from glotfit.report.parts import (
    NO_TEXTS,
    Example,
    Mark,
    Quote,
    Remark,
    Section,
    Table,
    language_fact,
)
from glotfit.report.reporter import Reporter
from glotfit.report.results import SPLITS, Results
from glotfit.report.score_tables import score_cells
from glotfit.runs.predictions import Record, record_groups
from glotfit.runs.records import ModelInfo
from glotfit.tasks.tag.info import TaggerInfo
from glotfit.tasks.tag.scores import MISTAKE_KINDS, Mistake, SpanCounts, from_counts, mistakes
from glotfit.tasks.tag.spans import Span
from glotfit.tasks.tag.spec import SPAN_SCORES

_MOST_TYPES = 60
_CONTEXT_CHARACTERS = 120
_MEANINGS = (
    "Missed: the model found nothing there. Spurious: the data has no span there, perhaps by its own fault. "
    "Wrong type: the bounds are right. Wrong bounds: the model's span overlaps the true one. "
    "The surest of each kind come first."
)


class TagReporter(Reporter):
    # A span is stored as its offsets and its type.
    fields_without_text = frozenset({"reference", "output"})
    baseline_name = "remembering the training data's names"
    baseline_is_starting_model = False
    card_title = "A tagger"
    loss_caption = "The loss is for each word, but a transformer's training loss is for each piece."

    def measures(self, results: Results, records: list[Record]) -> dict[str, Measure]:
        counts = _counts(records).by_row
        return {score.name: _measure(score.name, counts) for score in SPAN_SCORES}

    def score_tables(self, scores: dict[str, Any]) -> Iterator[Table]:
        baselines = scores.get("baseline_by_type", {})
        rows = []
        for label in _commonest_types(scores):
            values = scores["by_type"][label]
            cells = score_cells(SPAN_SCORES, values | {"rows": values["spans"]}, baselines.get(label))
            rows.append([label, *cells])
        left_out = len(scores["by_type"]) - len(rows)
        caption = f"metrics.json has {counted(left_out, 'rarer type')} too." if left_out else ""
        yield Table(["type", "spans", *(score.name for score in SPAN_SCORES)], rows, caption=caption)

    def outcome(self, results: Results, split: str, records: list[Record]) -> Iterator[Remark]:
        right, found, true = _counts(records).by_row.sum(0).tolist()
        text = f"Of the {counted(true, 'span')} in the {SPLITS[split]} texts, it finds {right:,} exactly."
        kinds = Counter(mistake.kind for _, mistake in _mistakes(records))
        if kinds:
            listed = ", ".join(f"{kinds[kind]:,} {kind}" for kind in MISTAKE_KINDS if kinds[kind])
            text += f" It makes {counted(kinds.total(), 'mistake')}: {listed}."
        yield judged(text, (true - right, true), (found - right, found))

    def remarks(self, results: Results, split: str, records: list[Record]) -> Iterator[Remark]:
        counts = _counts(records)
        yield from weakest_label(
            {label: counts.of_type(label).sum(0).tolist() for label in counts.types}, "type"
        )

    def sections(self, results: Results, split: str, records: list[Record]) -> Iterator[Section]:
        yield self._by_type(results.metrics[split], records)
        if "text" not in records[0]:
            yield Section("Mistakes", NO_TEXTS)
            return
        cases = []
        for record, mistake in sorted(_mistakes(records), key=lambda pair: -(_score(*pair) or 0)):
            labels = dict.fromkeys(span.label for span in (mistake.true, mistake.found) if span)
            cases.append(Case((record, mistake), record["lang"], list(labels), [mistake.kind]))
        note = _MEANINGS if cases else "The model made none."
        yield mistakes_section("Mistakes", note, cases, lambda pair: _example(*pair))

    def _by_type(self, scores: dict[str, Any], records: list[Record]) -> Section:
        (table,) = self.score_tables(scores)
        counts = _counts(records)
        groups = record_groups(records)
        for row in table.rows:
            row.append(" to ".join(map(format_share, _f1_interval(counts.of_type(row[0]), groups) or ())))
        table.titles[:] = ["Type", "Spans", *(score.heading for score in SPAN_SCORES), "F1, 95% interval"]
        note = f"A span is right only with its exact bounds and type. In brackets is {self.baseline_name}."
        return Section("Scores by type", note, tables=[table])

    def card_sections(self, info: ModelInfo) -> Iterator[str]:
        if target := TaggerInfo.of(info).recall_target:
            yield (
                f"## Recall\n\nFor {target}, glotfit gives every span whose probability is at least "
                f"{target.min_probability:g}. Other libraries give only the likeliest tags."
            )

    def library(self, info: ModelInfo) -> str:
        return "pytorch" if TaggerInfo.of(info).head == "lstm" else "transformers"

    def hub_task(self, info: ModelInfo) -> str | None:
        return None if TaggerInfo.of(info).head == "lstm" else "token-classification"


REPORTER = TagReporter()


def _spans(record: Record, key: str) -> list[Span]:
    return [Span(*span[:3]) for span in record[key]]


def _counts(records: list[Record]) -> SpanCounts:
    truth = [_spans(record, "reference") for record in records]
    return SpanCounts(truth, [_spans(record, "output") for record in records])


def _measure(name: str, counts: np.ndarray) -> Measure:
    return bootstrap.of_sums(counts, partial(from_counts, name))


def _f1_interval(counts: np.ndarray, groups: np.ndarray) -> tuple[float, float] | None:
    """Only the rows that have the type are resampled, which are few where there are many types."""
    rows = np.flatnonzero(counts.any(1))
    resamples = bootstrap.resampled(_measure("f1", counts[rows]), ["all"] * len(rows), groups[rows])
    return bootstrap.interval(resamples[OVERALL])


def _commonest_types(scores: dict[str, Any]) -> list[str]:
    by_type = scores["by_type"]
    return sorted(by_type, key=lambda label: -by_type[label]["spans"])[:_MOST_TYPES]


def _mistakes(records: list[Record]) -> Iterator[tuple[Record, Mistake]]:
    for record in records:
        for mistake in mistakes(_spans(record, "reference"), _spans(record, "output")):
            yield record, mistake


def _score(record: Record, mistake: Mistake) -> float | None:
    return next((span[3] for span in record["output"] if tuple(span[:3]) == mistake.found), None)


def _example(record: Record, mistake: Mistake) -> Example:
    """The text around the mistake, with the true span and with the model's."""
    spans = {title: span for title, span in (("True", mistake.true), ("Found", mistake.found)) if span}
    text = record["text"]
    start = max(0, min(span.start for span in spans.values()) - _CONTEXT_CHARACTERS)
    end = max(span.end for span in spans.values()) + _CONTEXT_CHARACTERS
    opening = "…" if start else ""
    shown = opening + text[start:end] + ("…" if end < len(text) else "")
    shift = len(opening) - start

    quotes = [
        Quote(title, shown, record["lang"], Mark(span.start + shift, span.end + shift, span.label))
        for title, span in spans.items()
    ]
    facts = {"kind": mistake.kind, **language_fact(record["lang"])}
    if mistake.found:
        facts["score"] = format_share(_score(record, mistake))
    return Example(facts, quotes)
