"""The report's learning curves, from the run's log."""

from glotfit.config.students import StudentSettings
from glotfit.metrics.groups import has_teacher
from glotfit.metrics.score import LOSS, Score
from glotfit.report.html import charts
from glotfit.report.html.parts import Section
from glotfit.runs.predictions import Record
from glotfit.runs.results import Results


def learning_curves(results: Results) -> Section:
    """The losses, and the validation score if it was found more than once."""
    reporting = results.spec.reporting()
    evaluations = results.log("evaluation")
    final = results.metrics["valid"] or {}
    if reporting.baseline_is_starting_model and "baseline" in final and not has_teacher(final):
        start = {"overall": final["baseline"], "by_lang": final["baseline_by_lang"]}
        evaluations.insert(0, {"step": 0, "valid": start})

    steps = results.log("step")
    losses = [
        charts.averaged("training", [line["step"] for line in steps], [line["loss"] for line in steps]),
        _validation_series("validation", evaluations, LOSS),
    ]
    caption = reporting.loss_caption if evaluations else ""
    if evaluations and isinstance(results.settings, StudentSettings):
        caption = "Training measures the distance from the teacher, and validation that from the answers."
    drawn = [charts.chart("Loss", "step", losses, caption, steps=True)]

    name = reporting.curve_score or results.settings.best_by or LOSS.name
    if name != LOSS.name and len(evaluations) > 1:
        drawn.append(_score_chart(evaluations, results.spec.score(name)))
    return Section("Learning curves", charts=drawn)


def _score_chart(evaluations: list[Record], score: Score) -> charts.Chart | None:
    langs = sorted(evaluations[-1]["valid"]["by_lang"])
    series = []
    if 1 < len(langs) < charts.MOST_LINES:
        series = [_validation_series(lang, evaluations, score, lang) for lang in langs]
    series.append(_validation_series("overall", evaluations, score))
    return charts.chart(f"Validation {score.title}", "step", series, steps=True)


def _validation_series(
    name: str, evaluations: list[Record], score: Score, lang: str | None = None
) -> charts.Series:
    values = []
    for line in evaluations:
        scores = line["valid"]["by_lang"].get(lang, {}) if lang else line["valid"]["overall"]
        values.append(scores.get(score.name))
    return charts.Series(name, [line["step"] for line in evaluations], values)
