"""Choosing a tagger's least probability for a wanted recall, and saying what that costs.

Recall here is what redaction needs. A true span is hidden if all of it lies in found spans, whatever their
types and bounds. Precision is the share of the hidden words that are part of a true span.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context
from typing import Any, Self

import numpy as np
from rich.console import Console

from glotfit.data import Row
from glotfit.data.findings import counted
from glotfit.metrics.groups import members
from glotfit.metrics.score import format_share
from glotfit.report.terminal.tables import plain_table
from glotfit.runs.predictions import Record
from glotfit.tasks.tag.words import Words
from glotfit.terminal import printable

# The recall that just fits some rows is missed on new ones half the time. This leaves one time in ten.
_CONFIDENCE = 0.9
_EVEN_ODDS = 0.5
_NOT_FOUND = -1.0
_MOST_LINES = 12


@dataclass(frozen=True)
class Coverage:
    """For each true span and for each word, the greatest `min_probability` at which it is hidden."""

    spans: np.ndarray
    types: list[str]  # of the spans
    langs: list[str]
    words: np.ndarray
    is_true: np.ndarray  # [words]: whether it is part of a true span

    @classmethod
    def of(cls, records: Iterable[Record], known_types: Iterable[str]) -> Self:
        """Of scored rows with their texts. Spans of a type that the model never learned do not count."""
        known = set(known_types)
        spans, types, langs, words, is_true = [], [], [], [], []
        for record in records:
            own = Words.of(record["text"])
            scores = np.full(len(own), _NOT_FOUND)
            in_span = np.zeros(len(own), bool)
            for start, end, _, score in record["output"]:
                scores[_words_within(own, start, end)] = score
            for start, end, label in record["reference"]:
                inside = _words_within(own, start, end)
                in_span[inside] = True
                if label in known:
                    spans.append(scores[inside].min(initial=1.0))
                    types.append(label)
                    langs.append(record["lang"])
            words += scores.tolist()
            is_true += in_span.tolist()
        return cls(np.array(spans), types, langs, np.array(words), np.array(is_true, bool))

    def choose(self, recall: float) -> tuple[float, bool]:
        """The greatest probability that keeps `recall`, and whether there are enough spans to show that.

        If there are not, it is the one that hides them all.
        """
        from scipy.stats import binom

        count = len(self.spans)
        # For each number of misses, the chance of so few if the true recall were only the wanted one.
        chances = binom.cdf(np.arange(count), count, 1 - recall)
        most_misses = int((chances <= 1 - _CONFIDENCE).sum()) - 1
        last_hidden = max(0.0, float(np.sort(self.spans)[max(0, most_misses)]))
        rounded = Context(prec=3, rounding=ROUND_FLOOR).create_decimal(last_hidden)
        return float(rounded), most_misses >= 0

    def outcome(self, min_probability: float) -> dict[str, Any]:
        is_hidden = self.spans >= min_probability

        def by(keys: list[str]) -> dict[str, Any]:
            return {
                key: {"spans": len(own), "recall": _share(is_hidden[own])}
                for key, own in members(keys).items()
            }

        return {
            "spans": len(self.spans),
            "recall": _share(is_hidden),
            "precision": _share(self.is_true[self.words >= min_probability]),
            "by_type": by(self.types),
            "by_lang": by(self.langs),
        }

    def outcomes(self, min_probability: float) -> dict[str, Any]:
        """At the chosen probability, and at even odds, which is about what the best path gives."""
        return {"fitted": self.outcome(min_probability), "even_odds": self.outcome(_EVEN_ODDS)}


def _words_within(words: Words, start: int, end: int) -> slice:
    """Those that the characters from `start` to `end` touch."""
    return slice(words.ends.searchsorted(start, "right"), words.starts.searchsorted(end))


def _share(flags: np.ndarray) -> float | None:
    return float(flags.mean()) if len(flags) else None


def as_raw_text(row: Row) -> Row:
    """Without its tokens, as the texts to redact will come."""
    return Row(row.text, row.lang, detected=row.detected)


def print_recall(result: dict[str, Any], console: Console) -> None:
    """What `calibrate` prints for a tagger."""
    if result["reset"]:
        console.print("The model gives its likeliest tags again.")
        return
    least = f"{result['min_probability']:g}"
    console.print(
        f"For a recall of {result['target_recall']:g}, the model now gives each span whose probability is at "
        f"least {least}. That was chosen on {counted(result['rows'], 'row')}."
    )
    outcomes = result["outcomes"]
    table = plain_table(["rows"], ["least probability", "spans", "recall", "precision"])
    for key, title, probability in (
        ("even_odds", "fitted", f"{_EVEN_ODDS:g}"),
        ("fitted", "fitted", least),
        ("test", "test", least),
    ):
        if own := outcomes.get(key):
            figures = map(format_share, (own["recall"], own["precision"]))
            table.add_row(title, probability, f"{own['spans']:,}", *figures)
    console.print(table)
    console.print(
        "Recall is the share of true spans that --redact hides wholly. Precision is the share of hidden "
        "words that are in one. --reset drops the target."
    )
    for warning in _warnings(result)[:_MOST_LINES]:
        console.print(f"Warning: {warning}", style="yellow")


def _warnings(result: dict[str, Any]) -> list[str]:
    fitted = result["outcomes"]["fitted"]
    warnings = []
    if not result["confirmed"]:
        warnings.append(
            f"{counted(fitted['spans'], 'span')} cannot show that recall, so new texts may fall short of it. "
            "Name more labelled rows."
        )
    if (fitted["precision"] or 0) < _EVEN_ODDS:
        warnings.append("most of the hidden words are in no span. Train on more rows, or want less recall.")
    for kind, key in (("language", "by_lang"), ("type", "by_type")):
        for name, own in fitted[key].items():
            if own["recall"] < result["target_recall"]:
                warnings.append(
                    f"the target is for all spans together. The {kind} {printable(name)} has a recall of "
                    f"{format_share(own['recall'])}, on {counted(own['spans'], 'span')}."
                )
    return warnings
