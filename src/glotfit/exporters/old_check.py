"""Holding an export against its run: the same rows go through both, and through the same scoring."""

import copy
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from glotfit.config.commands import PredictOptions
from glotfit.data import Row
from glotfit.errors import ModelError
from glotfit.exporters.exporting import Exporting
from glotfit.exporters.format import Exported, StandIn
from glotfit.metrics.groups import defined
from glotfit.metrics.score import Score, defined_scores
from glotfit.models.backends import Executor
from glotfit.predictor import Predictor

# An exact conversion is judged on this many rows. In fp32, another runtime's numbers may differ from the
# run's by this share of the largest, and at least this share of its texts must be the run's.
EXACT_ROWS = 40
EXACT_WITHIN = 2e-3
EXACT_TEXTS = 0.8
# Where there is no score to judge a quantization by, its numbers may differ by this share of the largest.
QUANTIZED_WITHIN = 0.05
# The quantizations race on this many rows, and the time of one row alone is the median of this many.
TRIAL_ROWS = 24
LONE_ROWS = 9
# Timings that are nearer than this factor do not show which is the slower.
TIMING_NOISE = 1.05


@dataclass(frozen=True)
class Measurement:
    """What the run, or the export, made of some rows."""

    answers: np.ndarray  # [rows, ...] of numbers, or [rows] of texts
    seconds: float  # in the model alone
    scores: dict[str, Any]  # overall
    one_row_seconds: float = 0.0


@dataclass(frozen=True)
class ExportCheck:
    """Give no `scores` for rows that have no answers."""

    exporting: Exporting[Any]
    predictor: Predictor  # the run's
    executor: Executor
    rows: list[Row]
    scores: Sequence[Score]

    def figures(self, exported: Exported, must_agree: bool) -> dict[str, Any]:
        """What belongs under "check" in export.json. It chooses the quantization, if there is a choice."""
        self.predictor.network.eval()
        if exported.quantizations:
            return self._with_best_quantization(exported)
        stand_in = exported.load()
        if must_agree:
            self._require_agreement(stand_in)
        return self._figures(self._timed(stand_in))

    def _require_agreement(self, stand_in: StandIn) -> None:
        options = PredictOptions.parse({**self.exporting.check_options, **self.exporting.exact_options})
        run = self._measure(self._own_method, self.rows[:EXACT_ROWS], options, scored=False)
        export = self._measure(stand_in, self.rows[:EXACT_ROWS], options, scored=False)
        words, agrees = _agreement(run, export, EXACT_WITHIN)
        if not agrees:
            raise ModelError(
                f"The export does not answer as the run does: {words}.\nNothing was written. Use --format hf."
            )

    def _with_best_quantization(self, exported: Exported) -> dict[str, Any]:
        """The fastest on this processor that keeps the scores, or else the most exact."""
        seconds = {}
        for name, write in exported.quantizations.items():
            write()
            stand_in = exported.load()
            trials = [self._answer(stand_in, self.rows[:TRIAL_ROWS]) for _ in range(2)]
            seconds[name] = min(trial.seconds for trial in trials)

        *_, most_exact = exported.quantizations
        rejected = []
        for name in sorted(seconds, key=seconds.__getitem__):
            exported.quantizations[name]()
            export = self._timed(exported.load())
            figures = self._figures(export)
            _, is_near = _agreement(self._run, export, QUANTIZED_WITHIN)
            keeps_scores = not worse_scores(figures, self.scores) if self.scores else is_near
            if keeps_scores or name == most_exact:
                break
            rejected.append(name)
        return figures | {"quantization": {"name": name, "faster_but_worse": rejected}}

    @property
    def _own_method(self) -> StandIn:
        method: StandIn = getattr(self.predictor, self.exporting.answering_method)
        return method

    @cached_property
    def _run(self) -> Measurement:
        return self._timed(self._own_method)

    def _figures(self, export: Measurement) -> dict[str, Any]:
        run = self._run
        count = len(self.rows)
        words, _ = _agreement(run, export, EXACT_WITHIN)
        defined_for_run = defined_scores(self.scores, run.scores)
        shown = [score.name for score in defined_for_run if score.noticeable is not None]
        return {
            "rows": count,
            "agreement": words,
            "rows_per_second": {"run": count / run.seconds, "export": count / export.seconds},
            "one_row_seconds": {"run": run.one_row_seconds, "export": export.one_row_seconds},
            "scores": {
                name: {"run": run.scores[name], "export": defined(export.scores[name])} for name in shown
            },
        }

    def _timed(self, method: StandIn) -> Measurement:
        """A few rows go first, one at a time, which also warms the model up."""
        alone = [self._answer(method, [row]).seconds for row in self.rows[:LONE_ROWS]]
        together = self._answer(method, self.rows, scored=bool(self.scores))
        return replace(together, one_row_seconds=statistics.median(alone))

    def _answer(self, method: StandIn, rows: list[Row], scored: bool = False) -> Measurement:
        return self._measure(method, rows, PredictOptions.parse(self.exporting.check_options), scored)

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


def _agreement(run: Measurement, export: Measurement, within: float) -> tuple[str, bool]:
    """In words, and whether it is close enough. Numbers may differ by the share `within` of the largest."""
    if run.answers.dtype == object:
        share = float((run.answers == export.answers).mean())
        return f"{share:.0%} of the texts are the run's", share >= EXACT_TEXTS
    gap = float(np.abs(run.answers - export.answers).max())
    allowed = within * max(1, float(np.abs(run.answers).max()))
    return f"outputs differ by at most {gap:.2g}", gap <= allowed


def summary(figures: dict[str, Any], scores: Sequence[Score]) -> list[str]:
    """The figures in sentences, for the terminal and the card."""
    sizes = figures["megabytes"]
    speeds = figures["rows_per_second"]
    alone = figures["one_row_seconds"]
    lines = [
        f"Size: {sizes['export']:,.1f} MB, from {sizes['run']:,.1f} MB.",
        f"Checked on {figures['rows']:,} {figures['on']}, against the run in fp32: {figures['agreement']}.",
        f"Speed on the CPU: {speeds['export']:,.1f} rows a second, from {speeds['run']:,.1f}.",
        f"One row alone: {1000 * alone['export']:,.1f} ms, from {1000 * alone['run']:,.1f}.",
    ]
    if where := slower(figures):
        lines.append(f"On this processor the export is slower than its run, {where}.")
    if quantization := figures.get("quantization"):
        lines.append(_quantization_line(quantization))
    for score, before, after in _compared(figures, scores):
        change = None if after is None else after - before
        values = f"{score.format(after)}, from {score.format(before)} ({score.format(change, '+')})"
        lines.append(f"{score.heading}: {values}.")
    if not figures["scores"]:
        lines.append("These rows have no answers to score. --data names some that do.")
    return lines


def _quantization_line(quantization: dict[str, Any]) -> str:
    line = f"Quantization: {quantization['name']}"
    if rejected := quantization["faster_but_worse"]:
        return f"{line}. Faster on this processor, but too far from the run: {', '.join(rejected)}."
    return f"{line}, the fastest on this processor."


def slower(figures: dict[str, Any]) -> str:
    """Where the export is slower than its run, such as "in batches". Empty if it is nowhere."""
    places = []
    if figures["rows_per_second"]["export"] * TIMING_NOISE < figures["rows_per_second"]["run"]:
        places.append("in batches")
    if figures["one_row_seconds"]["export"] > figures["one_row_seconds"]["run"] * TIMING_NOISE:
        places.append("for one row alone")
    return " and ".join(places)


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
