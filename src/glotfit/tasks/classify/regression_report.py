"""The report's sections for a regression."""

from collections.abc import Iterator

import numpy as np

from glotfit.report.html import charts
from glotfit.report.html.parts import EXAMPLES, NO_TEXTS, Example, Section, language_fact
from glotfit.runs.predictions import Record
from glotfit.tasks.classify.report import quotes


def predictions_and_labels(records: list[Record]) -> tuple[np.ndarray, np.ndarray]:
    """Both [rows]."""
    predictions = np.array([record["prediction"] for record in records], np.float64)
    return predictions, np.array([record["reference"] for record in records], np.float64)


def sections(records: list[Record]) -> Iterator[Section]:
    predictions, labels = predictions_and_labels(records)
    errors = predictions - labels
    caption = "Each dot is a row, at the height of its prediction. On the diagonal that is right."
    yield Section(
        "Predictions and labels",
        charts=[
            charts.scatter(
                "Predicted against labelled", "label", charts.Series("rows", labels, predictions), caption
            ),
            charts.histogram("Errors", "prediction minus label", {"rows": errors}, "Percent of rows."),
        ],
    )
    yield _largest_errors(records, errors)


def _largest_errors(records: list[Record], errors: np.ndarray) -> Section:
    title = "The largest errors"
    if "text" not in records[0]:
        return Section(title, NO_TEXTS)
    examples = []
    for row in np.argsort(-np.abs(errors), kind="stable")[:EXAMPLES]:
        record = records[row]
        facts = {
            "labelled": f"{record['reference']:g}",
            "predicted": f"{record['prediction']:g}",
            **language_fact(record["lang"]),
        }
        examples.append(Example(facts, quotes(record)))
    return Section(title, "Read these first: often the label is wrong.", examples=examples)
