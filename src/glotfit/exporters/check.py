"""Holding an export against its run: the task's predictor answers the same rows on the backend of each."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from glotfit.config.commands import PredictOptions
from glotfit.data import Row
from glotfit.errors import ModelError
from glotfit.exporters.exporter import Exporter, Quantizations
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
class Candidate:
    """The run or its export, ready to answer."""

    predictor: Predictor
    executor: Executor


@dataclass(frozen=True)
class Measurement:
    """What the run, or the export, made of some rows."""

    outputs: np.ndarray  # [outputs, ...] of numbers, or [rows] of texts
    seconds: float
    one_row_seconds: float
    scores: dict[str, Any]  # overall


class ExportCheck:
    """It measures the run once, and then holds exports against that."""

    def __init__(
        self, exporter: Exporter[Any], run: Candidate, rows: list[Row], scores: Sequence[Score]
    ) -> None:
        """Give no `scores` for rows that cannot be scored."""
        self._exporter = exporter
        self._rows = rows
        self._scores = scores
        self._options = PredictOptions.parse({})
        self._run = run
        # Before any export is open, as ONNX Runtime's idle threads spin and would slow the run down.
        self._of_run = self._measure(run)

    def figures(self, export: Candidate) -> dict[str, Any]:
        """What belongs under "check" in export.json."""
        return self._compare(self._measure(export))

    def require_agreement(self, export: Candidate) -> None:
        """For an export that was neither quantized nor trimmed."""
        options = PredictOptions.parse(self._exporter.exact_options)
        run_outputs, _ = self._timed_outputs(self._run, self._rows[:EXACT_ROWS], options)
        export_outputs, _ = self._timed_outputs(export, self._rows[:EXACT_ROWS], options)
        words, agrees = _agreement(_as_array(run_outputs), _as_array(export_outputs), EXACT_WITHIN)
        if not agrees:
            raise ModelError(
                f"The export does not answer as the run does: {words}.\nNothing was written. Use --format hf."
            )

    def choose_quantization(
        self, quantizations: Quantizations, open_export: Callable[[], Candidate]
    ) -> dict[str, Any]:
        """Write the fastest on this processor that keeps the scores, or else the most exact."""
        seconds = {}
        for name, write in quantizations.items():
            write()
            export = open_export()
            seconds[name] = min(self._seconds(export, self._rows[:TRIAL_ROWS]) for _ in range(2))

        *_, most_exact = quantizations
        rejected = []
        for name in sorted(seconds, key=seconds.__getitem__):
            quantizations[name]()
            of_export = self._measure(open_export())
            figures = self._compare(of_export)
            _, is_near = _agreement(self._of_run.outputs, of_export.outputs, QUANTIZED_WITHIN)
            keeps_scores = not worse_scores(figures, self._scores) if self._scores else is_near
            if keeps_scores or name == most_exact:
                break
            rejected.append(name)
        return {"name": name, "faster_but_worse": rejected}

    def _compare(self, export: Measurement) -> dict[str, Any]:
        run = self._of_run
        count = len(self._rows)
        words, _ = _agreement(run.outputs, export.outputs, EXACT_WITHIN)
        defined_for_run = defined_scores(self._scores, run.scores)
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

    def _measure(self, model: Candidate) -> Measurement:
        """A few rows go first, one at a time, which also warms the model up."""
        alone = [self._seconds(model, [row]) for row in self._rows[:LONE_ROWS]]
        outputs, seconds = self._timed_outputs(model, self._rows, self._options)
        scores = {}
        if self._scores:
            scores = self._exporter.scores(
                model.predictor, self._rows, outputs, model.executor, self._options
            )
        return Measurement(_as_array(outputs), seconds, statistics.median(alone), scores)

    def _seconds(self, model: Candidate, rows: list[Row]) -> float:
        _, seconds = self._timed_outputs(model, rows, self._options)
        return seconds

    def _timed_outputs(
        self, model: Candidate, rows: list[Row], options: PredictOptions
    ) -> tuple[Sequence[Any], float]:
        started = time.perf_counter()
        outputs = self._exporter.outputs(model.predictor, rows, model.executor, options)
        return outputs, time.perf_counter() - started


def _as_array(outputs: Sequence[Any]) -> np.ndarray:
    return np.array(outputs, object if isinstance(outputs[0], str) else float)


def _agreement(run: np.ndarray, export: np.ndarray, within: float) -> tuple[str, bool]:
    """In words, and whether it is close enough. Numbers may differ by the share `within` of the largest."""
    if run.dtype == object:
        share = float((run == export).mean())
        return f"{share:.0%} of the texts are the run's", share >= EXACT_TEXTS
    gap = float(np.abs(run - export).max())
    allowed = within * max(1, float(np.abs(run).max()))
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
        lines.append("It has no scores. For those, give --data labelled rows that are new to it.")
    return lines


def _quantization_line(quantization: dict[str, Any]) -> str:
    line = f"Quantization, chosen on {quantization['on']}: {quantization['name']}"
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
