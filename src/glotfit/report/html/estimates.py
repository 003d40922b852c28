"""The report's main score, with an interval for each language."""

from dataclasses import dataclass

from glotfit.metrics.bootstrap import OVERALL, interval, resampled
from glotfit.metrics.groups import defined
from glotfit.metrics.score import LOSS, Score, defined_scores
from glotfit.report.reporting import find_score
from glotfit.runs.predictions import Record
from glotfit.runs.results import Results


@dataclass(frozen=True)
class Estimate:
    lang: str  # or OVERALL
    rows: int
    value: float | None
    interval: tuple[float, float] | None
    baseline: float | None


@dataclass(frozen=True)
class Estimates:
    score: Score
    overall: Estimate
    by_lang: list[Estimate]


def estimate(results: Results, split: str, records: list[Record]) -> Estimates:
    """The score that chose the best weights if it can have intervals, and else the task's first that can."""
    stored = results.metrics[split]
    measures = results.spec.reporting().measures(results, records)
    defined_names = [score.name for score in defined_scores(results.spec.scores, stored["overall"])]
    name = results.settings.best_by
    if name is None or name not in measures or name not in defined_names:
        name = next(iter([*measures, *defined_names, LOSS.name]))

    resamples = {}
    if name in measures:
        resamples = resampled(measures[name], [record["lang"] for record in records])
    baselines = {OVERALL: stored.get("baseline", {}), **stored.get("baseline_by_lang", {})}

    estimates = []
    for lang, scores in {OVERALL: stored["overall"], **stored["by_lang"]}.items():
        value = scores.get(name)
        bounds = None
        if resamples:
            value = defined(resamples[lang][0])
            bounds = interval(resamples[lang])
        estimates.append(Estimate(lang, scores["rows"], value, bounds, baselines.get(lang, {}).get(name)))
    return Estimates(find_score(results.spec, name), estimates[0], estimates[1:])
