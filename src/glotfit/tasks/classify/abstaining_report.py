"""What the report and the card say of a classifier's abstaining."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from glotfit.metrics.abstention import EVERY_LANGUAGE, Abstention, answer_scores
from glotfit.metrics.error_bound import Answers
from glotfit.metrics.groups import members
from glotfit.metrics.score import format_share
from glotfit.report.bound import bound_note
from glotfit.report.html import charts
from glotfit.report.html.parts import HtmlTable, Remark, Section
from glotfit.tasks.classify.scores import ScoredRows

# The error of fewer answers than this jumps about too much to draw.
_LEAST_DRAWN_ANSWERS = 10


def describe(abstention: Abstention) -> str:
    """The bound, what it rests on, and where it holds."""
    return bound_note(abstention.max_error, abstention.rows, abstention.source)


def section(rows: ScoredRows) -> Section:
    """Coverage against error, and the thresholds if the model abstains."""
    title = "Coverage against error"
    abstention = rows.calibration.abstention
    if abstention is None:
        note = "The model answers every text. `glotfit calibrate --max-error` makes it abstain when unsure."
        return Section(title, note, charts=[_chart(rows)])
    lines = [
        ["any" if lang == EVERY_LANGUAGE else lang, "no answers" if value is None else format_share(value)]
        for lang, value in abstention.thresholds.items()
    ]
    table = HtmlTable(["Language", "Least confidence"], lines, caption="When the model answers.")
    return Section(title, describe(abstention), charts=[_chart(rows)], tables=[table])


def _chart(rows: ScoredRows) -> charts.Chart | None:
    answers = Answers(rows.confidence, rows.answer_probability, ~rows.is_right)
    by_name = {"all rows": answers}
    languages = members(rows.langs)
    if len(languages) > 1:
        largest = [lang for lang, _ in Counter(rows.langs).most_common(charts.MOST_LINES - 2)]
        by_name = {lang: answers.take(languages[lang]) for lang in sorted(largest)} | by_name

    series = []
    for name, own in by_name.items():
        curve = own.curve().from_size(_LEAST_DRAWN_ANSWERS)
        if len(curve.answered):
            coverage = curve.answered / len(own.confidence)
            series.append(charts.thinned(name, coverage, curve.wrong / curve.answered))
    if abstention := rows.calibration.abstention:
        series.append(charts.Series("the bound", [0, 1], np.full(2, abstention.max_error)))
    caption = "The share of answers that is wrong, if only the most confident rows are answered."
    return charts.chart("Error of the answers", "coverage: share of rows answered", series, caption)


def remarks(rows: ScoredRows, split_word: str) -> Iterator[Remark]:
    """For the verdict on a model that abstains."""
    abstention = rows.calibration.abstention
    if abstention is None or rows.abstained is None:
        return
    scores = answer_scores(rows.abstained, rows.is_right)
    error = scores["answered_error"]
    if error is None:
        yield Remark("bad", f"The model abstains on all the {split_word} rows.")
        return
    coverage = scores["coverage"]
    fact = f"The model answers {coverage:.1%} of the {split_word} rows, and {error:.1%} of those wrongly."
    bound = f"the bound of {abstention.max_error * 100:g}%"
    if error > abstention.max_error:
        yield Remark("bad", f"{fact} That is over {bound}: by chance, or as these rows are of another kind.")
    else:
        yield Remark("plain", f"{fact} That is within {bound}.")
