"""Precision, recall and F1 of exact spans, and the kinds of mistake."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from glotfit.metrics.groups import Scores, defined, overall_and_by_lang
from glotfit.tasks.tag.spans import Span

MISTAKE_KINDS = ("missed", "spurious", "wrong type", "wrong bounds")


def from_counts(name: str, counts: np.ndarray) -> np.ndarray:
    """A score from [..., 3] counts of right, found and true spans. With nothing to divide by, it is 0."""
    right, found, true = np.moveaxis(counts, -1, 0)
    total = {"precision": found, "recall": true, "f1": (found + true) / 2}[name]
    return right / np.where(total > 0, total, 1)


def _scores(counts: np.ndarray) -> Scores:
    return {name: float(from_counts(name, counts)) for name in ("f1", "precision", "recall")}


class SpanCounts:
    """For each row, how many spans were right (true positives), found (predicted) and true (gold).

    A right one has the true bounds and type.
    """

    def __init__(self, truth: Sequence[Sequence[Span]], found: Sequence[Sequence[Span]]) -> None:
        self.by_row = np.zeros((len(truth), 3), np.int64)
        # For each type, the rows of its right, found and true spans. Few rows have any one type.
        self._rows: dict[str, tuple[list[int], ...]] = defaultdict(lambda: ([], [], []))
        for row, (true_spans, found_spans) in enumerate(zip(truth, found, strict=True)):
            for column, spans in enumerate([set(true_spans) & set(found_spans), found_spans, true_spans]):
                self.by_row[row, column] = len(spans)
                for span in spans:
                    self._rows[span.label][column].append(row)

    @property
    def types(self) -> list[str]:
        return sorted(self._rows)

    def of_type(self, label: str) -> np.ndarray:
        """[rows, 3]"""
        size = len(self.by_row)
        return np.column_stack(
            [np.bincount(np.array(rows, int), minlength=size) for rows in self._rows[label]]
        )

    def by_type(self) -> dict[str, Scores]:
        totals = {label: np.array([len(rows) for rows in self._rows[label]]) for label in self.types}
        return {label: {"spans": int(counts[2]), **_scores(counts)} for label, counts in totals.items()}

    def of_rows(self, rows: np.ndarray, losses: np.ndarray | None = None) -> Scores:
        """`losses` is [rows, 2]: each row's summed loss, which may be NaN, and its words."""
        counts = self.by_row[rows].sum(0)
        scores = {"rows": len(rows), "spans": int(counts[2]), **_scores(counts)}
        if losses is not None:
            loss, words = losses[rows][np.isfinite(losses[rows, 0])].sum(0)
            scores["loss"] = defined(loss / words) if words else None
        return scores

    def scores(self, langs: Sequence[str], losses: np.ndarray | None = None) -> Scores:
        """As metrics.json has them."""
        scores = overall_and_by_lang(langs, lambda rows: self.of_rows(rows, losses))
        return scores | {"by_type": self.by_type()}


class Mistake(NamedTuple):
    kind: str
    true: Span | None
    found: Span | None


def mistakes(truth: Sequence[Span], found: Sequence[Span]) -> Iterator[Mistake]:
    """One for each true span that was not found exactly, and for each found one that touches no true one."""
    unfound = sorted(set(truth) - set(found))
    wrong = sorted(set(found) - set(truth))
    for true in unfound:
        other = next((span for span in wrong if _overlap(span, true)), None)
        if other is None:
            yield Mistake("missed", true, None)
        else:
            yield Mistake("wrong type" if other[:2] == true[:2] else "wrong bounds", true, other)
    for span in wrong:
        if not any(_overlap(span, true) for true in unfound):
            yield Mistake("spurious", None, span)


def _overlap(first: Span, second: Span) -> bool:
    return first.start < second.end and second.start < first.end
