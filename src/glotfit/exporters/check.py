"""Holding an export against its run: the same rows go through both, and through the same scoring."""

import copy
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from glotfit.config.commands import PredictOptions
from glotfit.data import Row
from glotfit.metrics.groups import defined, merit
from glotfit.report.terminal.scores import format_score, shown_scores, title_of
from glotfit.tasks.base import Executor, Predictor

# The method of each task's predictor that runs the model. An export stands in for it.
ANSWERS = {
    "classify": "logits",
    "embed": "vectors",
    "translate": "outputs",
    "summarize": "outputs",
    "lm": "totals",
}
# What fp32 in another runtime may differ by, as a share of the largest output; and in greedy texts.
EXACT_WITHIN, EXACT_SHARE, GREEDY_ROWS = 2e-3, 0.8, 40
_NOTICEABLE = {"bleu": 0.5, "chrf": 0.5, "rouge1": 0.5, "rouge2": 0.5, "rougeL": 0.5}


@dataclass(frozen=True)
class Trial:
    answers: np.ndarray
    seconds: float
    scores: dict[str, Any]


def trial(
    task: str,
    predictor: Predictor,
    answer: Callable[..., Any] | None,
    rows: list[Row],
    executor: Executor,
    scored: bool = True,
    **options: Any,
) -> Trial:
    """Without `answer`, the predictor gives its own."""
    twin, parts, seconds = copy.copy(predictor), list[Any](), list[float]()
    answer = answer or getattr(predictor, ANSWERS[task])

    def timed(*arguments: Any) -> Any:
        started, result = time.perf_counter(), answer(*arguments)
        seconds.append(time.perf_counter() - started)
        if task == "lm":
            parts.extend(totals[0] / totals[1] for passage in result for totals in passage)
        else:
            parts.extend(getattr(own, "text", own) for own in (result[0] if task == "embed" else result))
        return result

    setattr(twin, ANSWERS[task], timed)
    parsed, scores = PredictOptions.parse(options), {}
    if scored:
        scores = twin.evaluate(rows, executor, parsed).scores["overall"]
    else:
        deque(twin.predict(rows, executor, parsed, lambda notice: None), maxlen=0)
    return Trial(np.array(parts, object if isinstance(parts[0], str) else float), sum(seconds), scores)


def agreement(run: Trial, export: Trial) -> tuple[str, bool]:
    """In words, and whether it is what an exact conversion gives."""
    if run.answers.dtype == object:
        share = float((run.answers == export.answers).mean())
        return f"{share:.0%} of the texts are the run's", share >= EXACT_SHARE
    gap = float(np.abs(run.answers - export.answers).max())
    return f"outputs differ by at most {gap:.2g}", gap <= EXACT_WITHIN * max(1, np.abs(run.answers).max())


def figures(run: Trial, export: Trial, rows: int) -> dict[str, Any]:
    names = [
        name for name in shown_scores(run.scores) if name not in ("loss", "perplexity", "alignment_error")
    ]
    return {
        "rows": rows,
        "agreement": agreement(run, export)[0],
        "rows_per_second": {"run": rows / run.seconds, "export": rows / export.seconds},
        "scores": {name: {"run": run.scores[name], "export": defined(export.scores[name])} for name in names},
    }


def summary(check: dict[str, Any]) -> list[str]:
    sizes, speeds = check["megabytes"], check["rows_per_second"]
    lines = [
        f"Size: {sizes['export']:,.1f} MB, from {sizes['run']:,.1f} MB.",
        f"Checked on {check['rows']:,} {check['on']}, against the run in fp32: {check['agreement']}.",
        f"Speed on the CPU: {speeds['export']:,.1f} rows a second, from {speeds['run']:,.1f}.",
    ]
    for name, own in check["scores"].items():
        change = None if own["export"] is None else own["export"] - own["run"]
        after, before = (format_score(name, own[key]) for key in ("export", "run"))
        lines.append(f"{title_of(name, True)}: {after}, from {before} ({format_score(name, change, '+')}).")
    return (
        lines
        if check["scores"]
        else [*lines, "These rows have no answers to score. --data names some that do."]
    )


def losses(check: dict[str, Any]) -> list[str]:
    """The scores that fell by enough to matter."""
    return [
        title_of(name)
        for name, own in check["scores"].items()
        if merit({name: own["run"]}, name) - merit({name: own["export"]}, name) > _NOTICEABLE.get(name, 0.01)
    ]
