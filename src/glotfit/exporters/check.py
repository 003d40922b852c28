"""Holding an export against its run: the same rows go through both, and through the same scoring."""

import copy
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from glotfit.config.commands import PredictOptions
from glotfit.data import Row
from glotfit.errors import ModelError
from glotfit.exporters.exporting import Exporting
from glotfit.exporters.format import StandIn
from glotfit.metrics.groups import defined
from glotfit.metrics.score import Score, defined_scores
from glotfit.tasks.base import Executor, Predictor

# An exact conversion is judged on this many rows. In fp32, another runtime's numbers may differ from the
# run's by this share of the largest, and at least this share of its texts must be the run's.
EXACT_ROWS = 40
EXACT_WITHIN = 2e-3
EXACT_TEXTS = 0.8


@dataclass(frozen=True)
class Measurement:
    """What the run, or the export, made of some rows."""

    answers: np.ndarray  # [rows, ...] of numbers, or [rows] of texts
    seconds: float  # in the model alone
    scores: dict[str, Any]  # overall


@dataclass(frozen=True)
class ExportCheck:
    exporting: Exporting[Any]
    predictor: Predictor  # the run's
    stand_in: StandIn  # the export's
    executor: Executor

    def compare(self, rows: list[Row], scores: Sequence[Score], must_agree: bool) -> dict[str, Any]:
        """The figures under "check" in export.json. Give no `scores` for rows that have no answers."""
        own_method = getattr(self.predictor, self.exporting.answering_method)
        self.predictor.network.eval()

        # A few rows go first, which also warms both up for the timing.
        options = PredictOptions.parse({**self.exporting.check_options, **self.exporting.exact_options})
        run = self._measure(own_method, rows[:EXACT_ROWS], options, scored=False)
        export = self._measure(self.stand_in, rows[:EXACT_ROWS], options, scored=False)
        words, agrees = _agreement(run, export)
        if must_agree and not agrees:
            raise ModelError(
                f"The export does not answer as the run does: {words}.\nNothing was written. Use --format hf."
            )

        options = PredictOptions.parse(self.exporting.check_options)
        run = self._measure(own_method, rows, options, scored=bool(scores))
        export = self._measure(self.stand_in, rows, options, scored=bool(scores))
        words, _ = _agreement(run, export)
        shown = [score.name for score in defined_scores(scores, run.scores) if score.noticeable is not None]
        return {
            "rows": len(rows),
            "agreement": words,
            "rows_per_second": {"run": len(rows) / run.seconds, "export": len(rows) / export.seconds},
            "scores": {
                name: {"run": run.scores[name], "export": defined(export.scores[name])} for name in shown
            },
        }

    def _measure(
        self, method: StandIn, rows: list[Row], options: PredictOptions, scored: bool
    ) -> Measurement:
        answers: list[Any] = []
        seconds = 0.0

        def recorded(*arguments: Any) -> Any:
            nonlocal seconds
            started = time.perf_counter()
            result = method(*arguments)
            seconds += time.perf_counter() - started
            answers.extend(self.exporting.comparable(result))
            return result

        predictor = copy.copy(self.predictor)
        setattr(predictor, self.exporting.answering_method, recorded)
        scores = {}
        if scored:
            scores = predictor.evaluate(rows, self.executor, options).scores["overall"]
        else:
            list(predictor.predict(rows, self.executor, options, lambda notice: None))
        kind = object if isinstance(answers[0], str) else float
        return Measurement(np.array(answers, kind), seconds, scores)


def _agreement(run: Measurement, export: Measurement) -> tuple[str, bool]:
    """In words, and whether it is what an exact conversion gives."""
    if run.answers.dtype == object:
        share = float((run.answers == export.answers).mean())
        return f"{share:.0%} of the texts are the run's", share >= EXACT_TEXTS
    gap = float(np.abs(run.answers - export.answers).max())
    allowed = EXACT_WITHIN * max(1, float(np.abs(run.answers).max()))
    return f"outputs differ by at most {gap:.2g}", gap <= allowed


def summary(figures: dict[str, Any], scores: Sequence[Score]) -> list[str]:
    """The figures in sentences, for the terminal and the card."""
    sizes = figures["megabytes"]
    speeds = figures["rows_per_second"]
    lines = [
        f"Size: {sizes['export']:,.1f} MB, from {sizes['run']:,.1f} MB.",
        f"Checked on {figures['rows']:,} {figures['on']}, against the run in fp32: {figures['agreement']}.",
        f"Speed on the CPU: {speeds['export']:,.1f} rows a second, from {speeds['run']:,.1f}.",
    ]
    for score, before, after in _compared(figures, scores):
        change = None if after is None else after - before
        values = f"{score.format(after)}, from {score.format(before)} ({score.format(change, '+')})"
        lines.append(f"{score.heading}: {values}.")
    if not figures["scores"]:
        lines.append("These rows have no answers to score. --data names some that do.")
    return lines


def worse_scores(figures: dict[str, Any], scores: Sequence[Score]) -> list[str]:
    """The titles of the scores that fell by enough to matter."""
    titles = []
    for score, before, after in _compared(figures, scores):
        fall = score.signed({score.name: before}) - score.signed({score.name: after})
        if score.noticeable is not None and fall > score.noticeable:
            titles.append(score.title)
    return titles


def _compared(figures: dict[str, Any], scores: Sequence[Score]) -> list[tuple[Score, float, float | None]]:
    """Each score of the check, with the run's value and the export's."""
    values = figures["scores"]
    return [
        (score, values[score.name]["run"], values[score.name]["export"])
        for score in scores
        if score.name in values
    ]
