"""The report's opening: what the scores mean, in plain words."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from glotfit.metrics.bootstrap import OVERALL
from glotfit.metrics.groups import merit
from glotfit.report.terminal.scores import baseline_name, format_score, title_of
from glotfit.runs.results import SPLITS, Results

FEW_ROWS = 100
# The validation loss must have risen by this share over its lowest to be called overfitting.
_RISE = 0.05


@dataclass(frozen=True)
class Estimate:
    lang: str
    rows: int
    score: float | None
    interval: tuple[float, float] | None
    baseline: float | None


@dataclass(frozen=True)
class Remark:
    tone: str  # good, bad or plain
    text: str


def headline(results: Results, split: str, name: str, overall: Estimate) -> Remark:
    noun = "documents" if results.task == "lm" else "rows"
    said = f"{title_of(name, True)} is {_figure(name, overall)} on {overall.rows:,} {SPLITS[split]} {noun}"
    baseline, against = overall.baseline, baseline_name(results.task)
    if results.task == "lm" and results.notes["level"] == "char":
        baseline, against = (
            math.log2(len(results.notes["dictionary"])),
            "guessing evenly among its characters",
        )
    if baseline is None or overall.interval is None:
        return Remark("plain", f"{said}.")
    gains = [merit({name: bound}, name) - merit({name: baseline}, name) for bound in overall.interval]
    other = f"{against}, at {format_score(name, baseline)}"
    if min(gains) > 0:
        return Remark("good", f"{said}. That is clearly better than {other}.")
    if max(gains) < 0:
        return Remark("bad", f"{said}. That is clearly worse than {other}.")
    # The interval is of this score alone. It cannot show a small gain over a model scored on the same rows.
    if results.task != "classify" and merit({name: overall.score}, name) > merit({name: baseline}, name):
        return Remark("plain", f"{said}. That is better than {other}, but by less than the interval.")
    return Remark("bad", f"{said}. That is not clearly different from {other}.")


def _figure(name: str, own: Estimate) -> str:
    if own.score is None or own.interval is None:
        return "undefined" if own.score is None else format_score(name, own.score)
    low, high = (format_score(name, bound) for bound in own.interval)
    return f"{format_score(name, own.score)} (likely {low} to {high})"


def languages(name: str, estimates: dict[str, Estimate]) -> Iterator[Remark]:
    langs = [own for lang, own in estimates.items() if lang != OVERALL]
    scored = sorted(
        (own for own in langs if own.score is not None), key=lambda own: merit({name: own.score}, name)
    )
    if len(scored) > 1 and scored[0].score == scored[-1].score:
        yield Remark("plain", "No language is the weakest: they all score the same.")
    elif len(scored) > 1:
        weakest, best = scored[0], scored[-1]
        first, second = sorted(
            [weakest.interval or (-math.inf, math.inf), best.interval or (-math.inf, math.inf)]
        )
        gap = "clearly behind the best," if first[1] < second[0] else "but within noise of the best,"
        text = f"The weakest language is {weakest.lang}, at {_figure(name, weakest)}, {gap} {best.lang}."
        yield Remark("bad" if first[1] < second[0] else "plain", text)
    if undefined := [own.lang for own in langs if own.score is None]:
        yield Remark("bad", f"The score is undefined for {_some(undefined)}, whose rows are all of one kind.")
    if few := [own.lang for own in langs if own.rows < FEW_ROWS]:
        where = f" in {_some(few)}" if len(langs) > 1 else ""
        yield Remark(
            "plain", f"There are fewer than {FEW_ROWS} rows to score{where}, too few to be sure of much."
        )


def _some(names: list[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


def training(results: Results, steps: np.ndarray, losses: np.ndarray) -> Iterator[Remark]:
    """`losses` are the training losses at `steps`."""
    valid = {line["step"]: line["valid"]["overall"]["loss"] for line in results.log("evaluation")}
    valid = {step: loss for step, loss in valid.items() if loss is not None}
    if len(valid) < 2:
        reason = "there was only one evaluation (--eval-every)" if valid else "there were no validation rows"
        yield Remark("plain", f"Overfitting cannot be judged: {reason}.")
        return
    lowest, last, kept = min(valid, key=valid.__getitem__), max(valid), results.metrics["train"]["best_step"]
    if valid[last] > valid[lowest] * (1 + _RISE):
        before, after = losses[(steps > lowest / 2) & (steps <= lowest)], losses[steps > (lowest + last) / 2]
        fell = len(before) and len(after) and after.mean() < before.mean()
        rise = f"the validation loss rose from {valid[lowest]:.3f} to {valid[last]:.3f} after step {lowest:,}"
        cause = (
            f"The model overfits: {rise}, while the training loss fell"
            if fell
            else f"Training was unstable: {rise}"
        )
        advice = "More data or fewer epochs would help." if fell else "Try a lower --lr."
        yield Remark("bad", f"{cause}. The weights kept are the best, of step {kept:,}. {advice}")
    elif kept == last:
        yield Remark(
            "good", "No sign of overfitting. The last evaluation was the best, so longer training may help."
        )
    else:
        yield Remark("good", f"No sign of overfitting. The weights kept are the best, of step {kept:,}.")


def cautions(results: Results) -> Iterator[Remark]:
    for warning in results.metrics["warnings"]:
        split, _, text = warning.partition(": ")
        if split == results.splits[0]:
            yield Remark("plain" if text[0].isdigit() else "bad", text)  # counts of what was cut are no alarm
    warned = [own["message"] for own in results.record["check"]["findings"] if own["level"] == "warning"]
    yield from (Remark("bad", message) for message in warned[:3])
    if len(warned) > 3:
        yield Remark("bad", f"The data has {len(warned) - 3} more warnings, listed below.")
