"""What the report, the card and `compare` say of a classifier."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from glotfit.metrics import bootstrap, regression
from glotfit.metrics.bootstrap import Measure
from glotfit.metrics.calibration import Calibration
from glotfit.metrics.groups import Scores, has_teacher
from glotfit.metrics.score import Score, format_share
from glotfit.metrics.thresholds import outcomes, pooled
from glotfit.report.card import escaped, windows_note
from glotfit.report.html.parts import Remark, Section
from glotfit.report.reporting import Reporting, Rival
from glotfit.report.score_tables import first_few
from glotfit.report.self_training import self_training_remark, self_training_table
from glotfit.runs.predictions import Record
from glotfit.runs.records import ModelInfo
from glotfit.runs.results import SPLITS, Results
from glotfit.tasks.classify import abstaining_report, regression_report, report, snippets
from glotfit.tasks.classify.info import ClassifierInfo, PrecisionTarget
from glotfit.tasks.classify.scores import DISTANCE, LINEAR_OUTPUT, ScoredRows

_MOST_LABELS_IN_CARD = 100
_HEAD_NOTES = {
    "folded": (
        "The model's last layer takes the mean of a text's tokens, and was set by hand rather than trained. "
        "To train the model further, give it to glotfit as `--model`, which leaves that layer out."
    ),
    "mean": (
        "The head is in `head.safetensors`, which transformers does not read. Use the code above: "
        "the library's own classifiers would give this model a random head."
    ),
}


class ClassifyReporting(Reporting):
    # Labels and numbers.
    fields_without_text = frozenset({"reference", "prediction", "output", "fold", LINEAR_OUTPUT, DISTANCE})
    baseline_name = "the majority baseline"
    baseline_is_starting_model = False
    card_title = "A text classifier"
    pipeline_tag = "text-classification"

    def name_baseline(self, scores: Scores) -> str:
        if "rmse" in scores["overall"] and not has_teacher(scores):
            return "the mean baseline"
        return super().name_baseline(scores)

    def measures(self, results: Results, records: list[Record]) -> dict[str, Measure]:
        if _is_regression(results.info):
            return regression.measures(*regression_report.predictions_and_labels(records))
        return class_measures(ScoredRows.from_records(records, ClassifierInfo.of(results.info)))

    def rival(self, results: Results, split: str, records: list[Record], score: Score) -> Rival | None:
        shared = [record for record in records if LINEAR_OUTPUT in record]
        if not shared:
            return None  # a run from before there was a linear baseline
        name = f"the linear baseline, {results.metrics[split]['linear_baseline']['name']}"
        linear_outputs = np.array([record[LINEAR_OUTPUT] for record in shared])
        if _is_regression(results.info):
            predictions, labels = regression_report.predictions_and_labels(shared)
            own_measure = regression.measures(predictions, labels)[score.name]
            its_measure = regression.measures(linear_outputs[:, 0], labels)[score.name]
            return Rival(name, [record["lang"] for record in shared], own_measure, its_measure)
        own = ScoredRows.from_records(shared, ClassifierInfo.of(results.info))
        its = replace(own, logits=linear_outputs, calibration=Calibration())
        return Rival(name, own.langs, class_measures(own)[score.name], class_measures(its)[score.name])

    def remarks(self, results: Results, split: str, records: list[Record]) -> Iterator[Remark]:
        if _is_regression(results.info):
            return
        info = ClassifierInfo.of(results.info)
        rows = ScoredRows.from_records(records, info)
        if comparison := results.metrics[split].get("self_training"):
            yield self_training_remark(comparison, results.spec.score(comparison["score"]), SPLITS[split])
        if info.precision_target:
            yield from _missed_target(info.precision_target, rows, split)
        yield from abstaining_report.remarks(rows, SPLITS[split])

        # The headline may be of the AUC, which says nothing of the answers that `predict` gives.
        scores = results.metrics[split]
        accuracy = scores["overall"]["accuracy"]
        baseline = scores["baseline"]["accuracy"]
        if accuracy < baseline and not has_teacher(scores):
            text = f"Accuracy is {accuracy:.3f}, under {self.baseline_name}, at {baseline:.3f}."
            if info.calibration.thresholds:
                text += " That is with the thresholds, which `glotfit calibrate --reset` removes."
            yield Remark("bad", text)

        has_rows = np.asarray(rows.truth.any(0))
        unscored = [name for name, scored in zip(rows.labels.names, has_rows, strict=True) if not scored]
        if unscored:
            yield Remark(
                "plain",
                f"The {SPLITS[split]} rows lack {len(unscored):,} of the {len(has_rows):,} labels, "
                f"so the scores say little of {first_few(unscored)}.",
            )

    def sections(self, results: Results, split: str, records: list[Record]) -> Iterator[Section]:
        if _is_regression(results.info):
            yield from regression_report.sections(records)
            return
        if comparison := results.metrics[split].get("self_training"):
            table = self_training_table(comparison, results.spec.score(comparison["score"]))
            yield Section("Self-training", tables=[table])
        info = ClassifierInfo.of(results.info)
        yield from report.sections(ScoredRows.from_records(records, info), records, info.is_calibrated)

    def model_title(self, info: ModelInfo) -> str:
        return "A text regression model" if _is_regression(info) else self.card_title

    def library(self, info: ModelInfo) -> str:
        if ClassifierInfo.of(info).head == "static":
            return "safetensors"
        return "transformers" if _is_stock_model(info) else "pytorch"

    def hub_task(self, info: ModelInfo) -> str | None:
        # A pipeline would load the mean head's encoder without complaint, and give it a random head.
        return None if ClassifierInfo.of(info).head == "mean" else self.pipeline_tag

    def card_code(self, info: ModelInfo, snippet: str) -> str:
        return snippets.with_abstaining(snippet, ClassifierInfo.of(info))

    def card_sections(self, info: ModelInfo) -> Iterator[str]:
        info = ClassifierInfo.of(info)
        yield f"## Labels\n\n{_describe_labels(info)}"
        if abstention := info.calibration.abstention:
            yield f"## Abstaining\n\n{abstaining_report.describe(abstention)}"
        if inputs := _describe_inputs(info):
            yield f"## Inputs\n\n{inputs}"
        if info.head in _HEAD_NOTES:
            yield f"## Head\n\n{_HEAD_NOTES[info.head]}"


REPORTING = ClassifyReporting()


def class_measures(rows: ScoredRows) -> dict[str, Measure]:
    """The scores that have intervals, the one that suits the rows best first."""
    truth = rows.truth[:, rows.independent_labels]
    roc_auc = {"roc_auc": bootstrap.roc_auc(rows.probabilities[:, rows.independent_labels], truth)}
    of_decisions = {
        "macro_f1": bootstrap.macro_f1(rows.chosen, rows.truth),
        "accuracy": bootstrap.of_mean(rows.is_right),
    }
    has_auc = (truth.any(0) & ~truth.all(0)).any()
    if has_auc and rows.labels.kind != "multiclass":
        return roc_auc | of_decisions
    return of_decisions | roc_auc


def _describe_labels(info: ClassifierInfo) -> str:
    labels = info.label_space
    if labels.kind == "regression":
        return (
            f"The model predicts one number, {escaped(labels.names[0])}. In training that had a mean of "
            f"{labels.mean:g} and a standard deviation of {labels.spread:g}."
        )
    sentences = [f"In order: {first_few([escaped(name) for name in labels.names], _MOST_LABELS_IN_CARD)}."]
    if labels.kind == "multilabel":
        sentences.append("A text may have any number of them.")
    else:
        sentences.append("A text has one.")
    if info.calibration.thresholds:
        sentences.append("The probabilities are calibrated on held-out rows, and thresholds were chosen.")
    elif info.is_calibrated:
        sentences.append("The probabilities are calibrated on held-out rows.")
    else:
        sentences.append("The probabilities are not calibrated.")
    if info.precision_target and info.precision_target.missed:
        sentences.append(_missed_text(info.precision_target))
    return " ".join(sentences)


def _describe_inputs(info: ClassifierInfo) -> str:
    sentences = []
    texts = info.columns.get("text")
    if isinstance(texts, list):
        first, *others = map(escaped, texts)
        second = " and ".join(others) + (", joined by spaces" if len(others) > 1 else "")
        sentences.append(
            f"The model reads a pair of texts: first {first}, then {second}. "
            "In the code above, each of the `texts` is a tuple of the two."
        )
    if info.long_texts == "windows":
        sentences.append(windows_note(info.max_length))
    return " ".join(sentences)


def _is_regression(info: ModelInfo) -> bool:
    return ClassifierInfo.of(info).label_space.kind == "regression"


def _is_stock_model(info: ModelInfo) -> bool:
    return ClassifierInfo.of(info).head in ("folded", "stock")


def _missed_text(target: PrecisionTarget) -> str:
    text = f"The target precision of {target.precision:g} was not reached"
    if target.thresholds == 1:
        return f"{text}."
    return f"{text} by {target.missed:,} of the {target.thresholds:,} thresholds."


def _missed_target(target: PrecisionTarget, rows: ScoredRows, split: str) -> Iterator[Remark]:
    labels = rows.independent_labels
    precision = pooled(outcomes(rows.chosen[:, labels], rows.truth[:, labels])).precision
    if precision is None:
        achieved = f"No {SPLITS[split]} row passes its threshold."
    else:
        achieved = f"The precision on the {SPLITS[split]} rows is {format_share(precision)}."
    if target.missed:
        yield Remark("bad", f"{_missed_text(target)} {achieved}")
    elif precision is None or precision < target.precision:
        yield Remark(
            "bad",
            f"The target precision of {target.precision:g} was reached only on the rows that chose the "
            f"thresholds. {achieved}",
        )
