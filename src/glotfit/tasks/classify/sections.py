"""The sections of report.html on a classifier's scored rows."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from glotfit.data import LabelSpace
from glotfit.data.rows.spellings import are_answers
from glotfit.metrics.groups import Scores, has_languages, members
from glotfit.metrics.score import format_share
from glotfit.report.html import charts
from glotfit.report.mistakes import Case, mistakes_section, shared_out
from glotfit.report.parts import (
    EXAMPLES,
    NO_TEXTS,
    Example,
    Quote,
    Section,
    Table,
    language_fact,
    language_name,
)
from glotfit.runs.predictions import Record
from glotfit.tasks.classify.calibration.abstention import bound_note
from glotfit.tasks.classify.calibration.error_bound import Answers
from glotfit.tasks.classify.decisions import EVERY_LANGUAGE, Calibration
from glotfit.tasks.classify.scores import UNKNOWN_LABEL, ScoredRows

MATRIX_LABELS = 16
_MATRIX_LABELS_ON_A_PHONE = 5
LISTED_LABELS = 100
_LISTED_CONFUSIONS = 15
# The error of fewer answers than this jumps about too much to draw.
_LEAST_DRAWN_ANSWERS = 10
_NONE = "(none)"
# In the record of a mistake that training has explained: its `words`, and the `prediction` that they are for.
EXPLANATION = "explanation"
_MARKED_WORDS = 5
_WORDS_NOTE = " The marked words support the prediction most, as the saved model reads the text."


def class_sections(
    rows: ScoredRows, records: list[Record], is_calibrated: bool, langs: list[str]
) -> Iterator[Section]:
    """Confusions, scores per label, probabilities, coverage and mistakes. Charts take the first `langs`."""
    if not rows.multilabel:
        yield _confusions(rows)
    yield _by_label(rows)
    yield Section(
        "Probabilities",
        charts=[_roc(rows, langs), _reliability(rows, is_calibrated)],
        tables=_threshold_tables(rows),
    )
    yield _coverage(rows, langs)
    yield _mistakes(rows, records)


def _example(facts: dict[str, str], record: Record) -> Example:
    """With the record's text, or both texts of its pair, and the words that support its prediction."""
    words = []
    explanation = record.get(EXPLANATION)
    if explanation and explanation["prediction"] == record["prediction"]:  # `calibrate` may have changed it
        words = [word for word in explanation["words"][:_MARKED_WORDS] if word["weight"] > 0]
    if words:  # they may lie beyond the part of the text that is shown
        facts = facts | {"words": ", ".join(word["text"][:40] for word in words)}

    def quote(title: str, key: str) -> Quote:
        own = [word for word in words if word.get("second", False) == (key == "text_pair")]
        return Quote(title, record[key], record["lang"], words=sorted((w["start"], w["end"]) for w in own))

    if "text_pair" not in record:
        return Example(facts, [quote("", "text")])
    return Example(facts, [quote("First", "text"), quote("Second", "text_pair")])


def _examples_section(
    title: str, note: str, cases: list[Case], example_of: Callable[[int], Example]
) -> Section:
    section = mistakes_section(title, note, cases, example_of)
    has_words = any("words" in example.facts for example in section.examples)
    return replace(section, note=section.note + _WORDS_NOTE * has_words)


def _classes(matrix: np.ndarray) -> list[int]:
    """Each row's class. A row with none gets the index after the last."""
    return list(np.where(matrix.any(1), matrix.argmax(1), matrix.shape[1]).tolist())


def _confusions(rows: ScoredRows) -> Section:
    labels = len(rows.labels.names)
    names = [label_title(rows.labels, name) for name in rows.labels.names]
    true_names = [*names, UNKNOWN_LABEL]
    predicted_names = [*names, _NONE]
    counts = Counter(zip(_classes(rows.truth), _classes(rows.chosen), strict=True))
    lines = [
        [true_names[true], predicted_names[predicted], f"{count:,}"]
        for (true, predicted), count in counts.most_common()
        if true != predicted
    ]
    listing = Table(["Label", "Predicted as", "Rows"], lines[:_LISTED_CONFUSIONS], word_columns=2)
    if labels > MATRIX_LABELS:
        return Section("Confusion", f"The commonest confusions among {labels:,} labels.", tables=[listing])

    matrix = np.zeros((labels + 1, labels + 1), int)
    for cell, count in counts.items():
        matrix[cell] = count
    # The last line and the last column show only if a row falls in them.
    if not matrix[-1].any():
        matrix = matrix[:-1]
        true_names.pop()
    if not matrix[:, -1].any():
        matrix = matrix[:, :-1]
        predicted_names.pop()
    if sum(len(name) for name in predicted_names) > 30:
        # Numbers keep the matrix narrow enough for a phone.
        true_names = [f"{number}. {name}" for number, name in enumerate(true_names, 1)]
        predicted_names[:labels] = [str(number) for number in range(1, labels + 1)]
    table = Table(
        ["Label", *predicted_names],
        [[name, *(f"{count:,}" for count in line)] for name, line in zip(true_names, matrix, strict=True)],
        shades=(matrix / matrix.sum(1, keepdims=True).clip(1)).tolist(),
        caption="Each row is a true label, and each column a prediction.",
        narrow=listing if labels > _MATRIX_LABELS_ON_A_PHONE else None,
    )
    return Section("Confusion matrix", tables=[table])


def label_table(by_label: dict[str, Scores], most: int) -> Table:
    """The scores of the `most` weakest labels."""
    names = ["precision", "recall", "f1"]
    lines = []
    for label in sorted(by_label, key=lambda label: by_label[label]["f1"])[:most]:
        scores = by_label[label]
        lines.append([label, f"{scores['rows']:,}", *(format_share(scores[name]) for name in names)])
    caption = ""
    if len(by_label) > most:
        caption = f"These are the {most} weakest of {len(by_label):,} labels. `by_label` in the JSON has all."
    return Table(["label", "rows", *names], lines, caption=caption)


def _by_label(rows: ScoredRows) -> Section:
    table = label_table(rows.by_label, LISTED_LABELS)
    titles = [title.capitalize() for title in table.titles]
    if rows.multilabel:
        titles += ["False alarms", "Missed"]
        for line in table.rows:
            outcome = rows.label_outcomes[line[0]]
            line += [f"{outcome.false_alarms:,}", f"{outcome.missed:,}"]
    for line in table.rows:
        line[0] = label_title(rows.labels, line[0])
    note = "The weakest first."
    if len(rows.by_label) > LISTED_LABELS:
        note = f"The weakest {LISTED_LABELS} of {len(rows.by_label):,}."
    return Section("Scores per label", note, tables=[Table(titles, table.rows)])


def _roc(rows: ScoredRows, langs: list[str]) -> charts.Chart | None:
    from sklearn.metrics import roc_curve

    # Each curve's rows and label, in the order in which the chart takes them.
    names = rows.labels.names
    positive = rows.independent_labels.start
    cells: dict[str, tuple[np.ndarray | slice, int]]
    if rows.labels.kind == "binary" and has_languages(rows.langs):
        positions = members(rows.langs)
        cells = {language_name(lang): (positions[lang], positive) for lang in langs}
    elif rows.labels.kind == "binary":
        cells = {names[positive]: (slice(None), positive)}
    else:
        commonest_first = np.argsort(-rows.truth.sum(0), kind="stable").tolist()
        cells = {names[label]: (slice(None), label) for label in commonest_first}
    usable = [name for name in cells if rows.truth[cells[name]].any() and not rows.truth[cells[name]].all()]

    series = []
    # By name, so that a language has the colour of its learning curve.
    for name in sorted(usable[: charts.MOST_LINES]):
        probabilities = np.nan_to_num(rows.probabilities[cells[name]])
        false_alarms, found, _ = roc_curve(rows.truth[cells[name]], probabilities)
        series.append(charts.thinned(name, false_alarms, found))
    caption = "The share of true cases found as the threshold falls."
    if len(usable) > charts.MOST_LINES:
        caption += f" These are {charts.MOST_LINES} of {len(usable):,}."
    return charts.chart("ROC", "share of false alarms", series, caption, unit=True)


def _reliability(rows: ScoredRows, is_calibrated: bool) -> charts.Chart | None:
    if not rows.known.any():
        return None
    calibrations = {"raw": Calibration()}
    if is_calibrated:
        calibrations["calibrated"] = rows.calibration
    series = []
    for name, calibration in calibrations.items():
        bins = rows.reliability(calibration)
        series.append(charts.Series(f"{name}, error {bins.error:.3f}", bins.probability, bins.frequency))
    caption = "How often a probability came true. On the diagonal it means what it says."
    return charts.chart("Reliability", "probability given", series, caption, unit=True)


def _threshold_tables(rows: ScoredRows) -> list[Table]:
    thresholds = rows.calibration.thresholds
    if not thresholds:
        return []
    names = rows.labels.names[rows.independent_labels]
    common = dict(zip(names, thresholds[EVERY_LANGUAGE][rows.independent_labels], strict=True))
    shared_value, sharing = Counter(common.values()).most_common(1)[0]

    lines = []
    if sharing > 1:
        lines.append(["all others", f"{sharing:,} labels", format_share(shared_value)])
    for name, value in common.items():
        if sharing == 1 or value != shared_value:
            lines.append(["all others", name, format_share(value)])
    for lang, values in thresholds.items():
        for name, value in zip(names, values[rows.independent_labels], strict=True):
            if value != common[name]:
                lines.append([lang, name, format_share(value)])

    caption = "The thresholds in use."
    if len(lines) > LISTED_LABELS:
        caption = f"The thresholds in use: the first {LISTED_LABELS}."
        lines = lines[:LISTED_LABELS]
    if len(thresholds) == 1:
        return [Table(["Label", "Threshold"], [line[1:] for line in lines], caption=caption)]
    return [Table(["Language", "Label", "Threshold"], lines, word_columns=2, caption=caption)]


def _coverage(rows: ScoredRows, langs: list[str]) -> Section:
    """Coverage against error, and the thresholds if the model abstains."""
    title = "Coverage against error"
    abstention = rows.calibration.abstention
    if abstention is None:
        note = "The model answers every text. `glotfit calibrate --max-error` makes it abstain when unsure."
        return Section(title, note, charts=[_risk_coverage(rows, langs)])
    lines = [
        ["any" if lang == EVERY_LANGUAGE else lang, "no answers" if value is None else format_share(value)]
        for lang, value in abstention.thresholds.items()
    ]
    table = Table(["Language", "Least confidence"], lines, caption="When the model answers.")
    return Section(
        title,
        bound_note(abstention.max_error, abstention.rows, abstention.source),
        charts=[_risk_coverage(rows, langs)],
        tables=[table],
    )


def _risk_coverage(rows: ScoredRows, langs: list[str]) -> charts.Chart | None:
    answers = Answers(rows.confidence, rows.answer_probability, ~rows.is_right)
    by_name = {"all rows": answers}
    languages = members(rows.langs)
    if len(languages) > 1:
        drawn = sorted(langs[: charts.MOST_LINES - 2])
        by_name = {language_name(lang): answers.take(languages[lang]) for lang in drawn} | by_name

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


def most_confident_mistakes(rows: ScoredRows) -> list[int]:
    """The positions of those that the report shows first."""
    return [case.subject for case in shared_out(_mistake_cases(rows))[:EXAMPLES]]


def _mistake_cases(rows: ScoredRows) -> list[Case]:
    """The wrong rows, the surest first."""
    wrong = np.flatnonzero(~rows.is_right).tolist()
    names = rows.labels.names
    cases = []
    for row in sorted(wrong, key=partial(_wrong_probability, rows), reverse=True):
        missed = np.flatnonzero(rows.truth[row] & ~rows.chosen[row])
        false_alarms = np.flatnonzero(rows.chosen[row] & ~rows.truth[row])
        if not rows.known[row]:
            labels, kinds = [UNKNOWN_LABEL], ["unknown label"]
        elif rows.multilabel:
            labels = [names[label] for label in (*missed, *false_alarms)]
            kinds = ["missed"] * bool(len(missed)) + ["false alarm"] * bool(len(false_alarms))
        elif rows.labels.kind == "binary":
            labels = [names[label] for label in missed]
            kinds = ["missed" if rows.labels.positive_class.label in labels else "false alarm"]
        else:
            labels = [names[label] for label in missed]
            kinds = [f"taken for {names[label]}" for label in false_alarms] or ["no label given"]
        cases.append(Case(row, rows.langs[row], [label_title(rows.labels, name) for name in labels], kinds))
    return cases


def label_title(labels: LabelSpace, name: str) -> str:
    """A label such as 1 or yes says nothing without the name of its column."""
    if labels.kind == "binary" and name in labels.names and labels.columns and are_answers(labels.names):
        return f"{labels.columns[0]} = {name}"
    return name


def _wrong_probability(rows: ScoredRows, row: int) -> float:
    """The highest probability that the model gave a wrong answer."""
    probabilities = rows.probabilities[row]
    if rows.multilabel:
        mistaken = rows.chosen[row] != rows.truth[row]
        return float(np.abs(probabilities[mistaken] - rows.truth[row, mistaken]).max(initial=0))
    return float(probabilities[rows.chosen[row]].max(initial=0))


def _mistakes(rows: ScoredRows, records: list[Record]) -> Section:
    title = "Mistakes"
    if "text" not in records[0]:
        return Section(title, NO_TEXTS)
    cases = _mistake_cases(rows)
    if not cases:
        return Section(title, "The model made none.")

    def listed(chosen: np.ndarray) -> str:
        names = [label_title(rows.labels, rows.labels.names[label]) for label in np.flatnonzero(chosen)]
        return ", ".join(names) or _NONE

    def example_of(row: int) -> Example:
        facts = {
            "labelled": listed(rows.truth[row]) if rows.known[row] else UNKNOWN_LABEL,
            "predicted": listed(rows.chosen[row]),
            "probability": f"{_wrong_probability(rows, row):.2f}",
            **language_fact(rows.langs[row]),
        }
        return _example(facts, records[row])

    note = (
        f"{len(cases):,} of {len(records):,} rows are wrong. The surest of each kind come first, "
        "and there the label is often what is wrong."
    )
    return _examples_section(title, note, cases, example_of)


# A regression


def predictions_and_labels(records: list[Record]) -> tuple[np.ndarray, np.ndarray]:
    """Both [rows]."""
    predictions = np.array([record["prediction"] for record in records], np.float64)
    return predictions, np.array([record["reference"] for record in records], np.float64)


def regression_sections(records: list[Record]) -> Iterator[Section]:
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
    yield _errors_section(records)


def largest_errors(records: list[Record]) -> list[int]:
    """The positions of those that the report shows first."""
    return [case.subject for case in shared_out(_error_cases(records))[:EXAMPLES]]


def _error_cases(records: list[Record]) -> list[Case]:
    """The worst tenth of the rows, the worst first."""
    predictions, labels = predictions_and_labels(records)
    errors = predictions - labels
    worst = np.argsort(-np.abs(errors), kind="stable")[: max(EXAMPLES, len(records) // 10)].tolist()
    return [
        Case(row, records[row]["lang"], kinds=["too high" if errors[row] > 0 else "too low"]) for row in worst
    ]


def _errors_section(records: list[Record]) -> Section:
    title = "The largest errors"
    if "text" not in records[0]:
        return Section(title, NO_TEXTS)

    def example_of(row: int) -> Example:
        record = records[row]
        facts = {
            "labelled": f"{record['reference']:g}",
            "predicted": f"{record['prediction']:g}",
            **language_fact(record["lang"]),
        }
        return _example(facts, record)

    note = "Read these first: often the label is wrong."
    return _examples_section(title, note, _error_cases(records), example_of)
