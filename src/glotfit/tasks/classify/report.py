"""The report's sections for a classifier."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from glotfit.metrics.calibration import EVERY_LANGUAGE, reliability
from glotfit.metrics.thresholds import outcome
from glotfit.report.html import charts
from glotfit.report.html.parts import EXAMPLES, NO_TEXTS, Example, Section, Table
from glotfit.report.terminal.scores import format_score
from glotfit.runs.predictions import Record
from glotfit.runs.records import ModelInfo
from glotfit.tasks.classify.scores import Labelled, named

MATRIX_LABELS, LISTED_LABELS, CURVES = 16, 100, 6
_NONE, _UNKNOWN = "(none)", "(not a label of the model)"


def sections(records: list[Record], notes: ModelInfo, scores: dict[str, Any]) -> Iterator[Section]:
    rows = Labelled.of(records, notes)
    if not rows.multilabel:
        yield _confusion(rows)
    yield _by_label(rows)
    yield Section("Probabilities", charts=[_roc(rows), _reliability(rows, scores)], tables=_thresholds(rows))
    yield _mistakes(rows, records)


def _confusion(rows: Labelled) -> Section:
    names = list(rows.labels.names)
    true, said = (
        np.where(own.any(1), own.argmax(1), len(names)).tolist() for own in (rows.truth, rows.chosen)
    )
    counts, actual, given = Counter(zip(true, said, strict=True)), [*names, _UNKNOWN], [*names, _NONE]
    if len(names) > MATRIX_LABELS:
        wrong = [(pair, count) for pair, count in counts.most_common() if pair[0] != pair[1]][:15]
        table = Table(
            ["Label", "Predicted as", "Rows"], [[actual[t], given[s], f"{n:,}"] for (t, s), n in wrong], 2
        )
        return Section("Confusion", f"The commonest confusions among {len(names):,} labels.", tables=[table])
    lines, columns = (range(len(names) + (len(names) in own)) for own in (true, said))
    matrix = np.array([[counts[line, column] for column in columns] for line in lines])
    # Numbers keep the matrix narrow enough for a phone.
    numbered = sum(len(given[column]) for column in columns) > 30
    table = Table(
        [
            "Label",
            *(str(column + 1) if numbered and column < len(names) else given[column] for column in columns),
        ],
        [[f"{line + 1}. " * numbered + actual[line], *(f"{n:,}" for n in matrix[line])] for line in lines],
        shades=(matrix / matrix.sum(1, keepdims=True).clip(1)).tolist(),
    )
    return Section(
        "Confusion matrix", "Each row is a true label, and each column a prediction.", tables=[table]
    )


def _by_label(rows: Labelled) -> Section:
    found = [outcome(chosen, truth) for chosen, truth in zip(rows.chosen.T, rows.truth.T, strict=True)]
    order = sorted(
        range(len(found)), key=lambda label: 2 if found[label]["f1"] is None else found[label]["f1"] or 0
    )
    errors = (
        {"False alarms": rows.chosen & ~rows.truth, "Missed": rows.truth & ~rows.chosen}
        if rows.multilabel
        else {}
    )
    lines = [
        [
            rows.labels.names[label],
            f"{rows.truth[:, label].sum():,}",
            *(format_score(name, found[label][name]) for name in ("precision", "recall", "f1")),
            *(f"{own[:, label].sum():,}" for own in errors.values()),
        ]
        for label in order[:LISTED_LABELS]
    ]
    note = (
        "The weakest first."
        if len(order) <= LISTED_LABELS
        else f"The weakest {LISTED_LABELS} of {len(order):,}."
    )
    return Section(
        "Scores per label",
        note,
        tables=[Table(["Label", "Rows", "Precision", "Recall", "F1", *errors], lines)],
    )


def _roc(rows: Labelled) -> charts.Chart | None:
    from sklearn.metrics import roc_curve

    langs, names = np.array(rows.langs), rows.labels.names
    if rows.labels.kind == "binary":
        cases = {lang: (langs == lang, 1) for lang, _ in Counter(rows.langs).most_common()}
    else:
        cases = {
            names[label]: (np.full(len(langs), True), int(label)) for label in np.argsort(-rows.truth.sum(0))
        }
    usable = [
        (name, rows.truth[part, label], np.nan_to_num(rows.chances[part, label]))
        for name, (part, label) in cases.items()
        if 0 < rows.truth[part, label].sum() < part.sum()
    ]
    # By name, so that a language has the colour of its learning curve.
    shown = sorted(usable[:CURVES], key=lambda case: case[0])
    series = [charts.thinned(name, *roc_curve(truth, chances)[:2]) for name, truth, chances in shown]
    caption = "The share of true cases found as the threshold falls."
    caption += f" The {CURVES} with the most rows, of {len(usable):,}." if len(usable) > CURVES else ""
    return charts.chart("ROC", "share of false alarms", series, caption, unit=True)


def _reliability(rows: Labelled, scores: dict[str, Any]) -> charts.Chart | None:
    if not rows.known.any():
        return None
    kinds = {"raw": (rows.raw_chances, "raw_error"), "calibrated": (rows.chances, "error")}
    series: list[charts.Series] = []
    for name, (chances, key) in list(kinds.items())[: 1 if rows.calibration.bias == [0.0] else 2]:
        said, true, _ = reliability(chances[rows.known], rows.targets[rows.known], rows.multilabel).T
        error = scores.get("calibration", {}).get(key)
        series.append((name if error is None else f"{name}, error {error:.3f}", said, true))
    caption = "How often a probability came true. On the diagonal it means what it says."
    return charts.chart("Reliability", "probability given", series, caption, unit=True)


def _thresholds(rows: Labelled) -> list[Table]:
    lines = [
        ["all others" if lang == EVERY_LANGUAGE else lang, rows.labels.names[label], f"{own[label]:.3f}"]
        for lang, own in rows.calibration.thresholds.items()
        for label in rows.asked
    ]
    caption = "The thresholds in use" + (
        f": the first {LISTED_LABELS}." if len(lines) > LISTED_LABELS else "."
    )
    return (
        [Table(["Language", "Label", "Threshold"], lines[:LISTED_LABELS], 2, caption=caption)]
        if lines
        else []
    )


def _mistakes(rows: Labelled, records: list[Record]) -> Section:
    title = "The most confident mistakes"
    if "text" not in records[0]:
        return Section(title, NO_TEXTS)
    if rows.multilabel:
        sureness = (np.abs(rows.chances - rows.truth) * (rows.chosen != rows.truth)).max(1)
    else:
        sureness = (rows.chances * rows.chosen).max(1)
    wrong = np.flatnonzero(~rows.right & rows.known)

    def shown(chosen: np.ndarray) -> str:
        names = named(rows.labels, chosen)
        return (", ".join(names) if isinstance(names, list) else names) or _NONE

    examples = [
        Example(
            [
                *(("labelled", shown(rows.truth[row])), ("predicted", shown(rows.chosen[row]))),
                *(("probability", f"{sureness[row]:.2f}"), ("language", rows.langs[row])),
            ],
            [("", records[row]["text"], rows.langs[row])],
        )
        for row in wrong[np.argsort(-sureness[wrong], kind="stable")][:EXAMPLES]
    ]
    note = f"{len(wrong):,} of {len(records):,} rows are wrong. Read these first: often the label is wrong."
    return Section(title, note if len(wrong) else "The model made none.", examples=examples)
