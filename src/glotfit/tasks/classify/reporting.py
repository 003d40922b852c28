"""What the report, the card and `compare` say of a classifier."""

from collections.abc import Iterator

import numpy as np

from glotfit.metrics import bootstrap
from glotfit.metrics.bootstrap import Measure
from glotfit.metrics.score import format_share
from glotfit.metrics.thresholds import outcomes, pooled
from glotfit.report.card import escaped
from glotfit.report.html.parts import Remark, Section
from glotfit.report.reporting import Reporting
from glotfit.report.score_tables import first_few
from glotfit.runs.predictions import Record
from glotfit.runs.records import ModelInfo
from glotfit.runs.results import SPLITS, Results
from glotfit.tasks.classify import report
from glotfit.tasks.classify.info import ClassifierInfo, PrecisionTarget
from glotfit.tasks.classify.scores import ScoredRows

_MOST_LABELS_IN_CARD = 100


class ClassifyReporting(Reporting):
    fields_without_text = frozenset({"reference", "prediction", "output"})  # labels and logits
    baseline_name = "the majority baseline"
    baseline_is_starting_model = False
    card_title = "A text classifier"
    pipeline_tag = "text-classification"

    def measures(self, results: Results, records: list[Record]) -> dict[str, Measure]:
        rows = ScoredRows.from_records(records, ClassifierInfo.of(results.info))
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

    def remarks(self, results: Results, split: str, records: list[Record]) -> Iterator[Remark]:
        info = ClassifierInfo.of(results.info)
        rows = ScoredRows.from_records(records, info)
        if info.precision_target:
            yield from _missed_target(info.precision_target, rows, split)

        # The headline may be of the AUC, which says nothing of the answers that `predict` gives.
        scores = results.metrics[split]
        accuracy = scores["overall"]["accuracy"]
        baseline = scores["baseline"]["accuracy"]
        if accuracy < baseline:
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
        info = ClassifierInfo.of(results.info)
        return report.sections(ScoredRows.from_records(records, info), records, info.is_calibrated)

    def library(self, info: ModelInfo) -> str:
        return "transformers" if ClassifierInfo.of(info).head == "stock" else "pytorch"

    def card_sections(self, info: ModelInfo) -> Iterator[str]:
        info = ClassifierInfo.of(info)
        labels = info.label_space
        sentences = [
            f"In order: {first_few([escaped(name) for name in labels.names], _MOST_LABELS_IN_CARD)}."
        ]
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
        yield "## Labels\n\n" + " ".join(sentences)


REPORTING = ClassifyReporting()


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
