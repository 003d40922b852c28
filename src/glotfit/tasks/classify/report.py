"""What the verdict, the card and `compare` say of a classifier."""

from collections.abc import Iterator
from dataclasses import astuple, replace

import numpy as np

from glotfit.data.findings import counted
from glotfit.metrics import regression
from glotfit.metrics.bootstrap import Measure
from glotfit.metrics.groups import Scores, has_teacher
from glotfit.metrics.score import Score, format_share
from glotfit.report.card import escaped
from glotfit.report.mistakes import is_serious, judged, weakest_label
from glotfit.report.parts import Remark, Section, Table
from glotfit.report.reporter import Reporter, Rival
from glotfit.report.results import SPLITS, Results
from glotfit.report.score_tables import charted_languages, first_few
from glotfit.runs.predictions import Record
from glotfit.runs.records import ModelInfo
from glotfit.tasks.classify.calibration.abstention import bound_note
from glotfit.tasks.classify.decisions import Calibration
from glotfit.tasks.classify.info import ClassifierInfo, PrecisionTarget
from glotfit.tasks.classify.scores import DISTANCE, LINEAR_OUTPUT, Outcome, ScoredRows, outcomes, pooled
from glotfit.tasks.classify.sections import (
    class_sections,
    label_table,
    label_title,
    predictions_and_labels,
    regression_sections,
)
from glotfit.tasks.classify.spec import CLASSIFY

_MOST_LABELS_IN_CARD = 100
_MOST_LABELS_IN_TERMINAL = 20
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


class ClassifyReporter(Reporter):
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
        info = ClassifierInfo.of(results.info)
        if info.is_regression:
            return regression.measures(*predictions_and_labels(records))
        return ScoredRows.from_records(records, info).measures()

    def rival(self, results: Results, split: str, records: list[Record], score: Score) -> Rival | None:
        shared = [record for record in records if LINEAR_OUTPUT in record]
        if not shared:
            return None  # as for a student that learned from unlabelled texts alone
        name = f"the linear baseline, {results.metrics[split]['linear_baseline']['name']}"
        linear_outputs = np.array([record[LINEAR_OUTPUT] for record in shared])
        info = ClassifierInfo.of(results.info)
        if info.is_regression:
            predictions, labels = predictions_and_labels(shared)
            own_measure = regression.measures(predictions, labels)[score.name]
            its_measure = regression.measures(linear_outputs[:, 0], labels)[score.name]
            return Rival(name, shared, own_measure, its_measure)
        own = ScoredRows.from_records(shared, info)
        its = replace(own, logits=linear_outputs, calibration=Calibration())
        return Rival(name, shared, own.measures()[score.name], its.measures()[score.name])

    def score_tables(self, scores: Scores) -> Iterator[Table]:
        if scores.get("by_label"):
            yield label_table(scores["by_label"], _MOST_LABELS_IN_TERMINAL)

    def closing_notes(self, split: str, scores: Scores) -> Iterator[Table | Remark]:
        if comparison := scores.get("self_training"):
            score = CLASSIFY.score(comparison["score"])
            if len(comparison["by_lang"]) > 1:
                yield self_training_table(comparison, score)
            yield self_training_remark(comparison, score, SPLITS[split])

    def outcome(self, results: Results, split: str, records: list[Record]) -> Iterator[Remark]:
        info = ClassifierInfo.of(results.info)
        if info.is_regression:
            yield _regression_outcome(records, SPLITS[split])
        elif info.label_space.kind == "binary":
            yield _binary_outcome(ScoredRows.from_records(records, info), SPLITS[split])
        else:
            yield _outcome_of_labels(ScoredRows.from_records(records, info), SPLITS[split])

    def remedy(self, results: Results, split: str, records: list[Record]) -> str | None:
        info = ClassifierInfo.of(results.info)
        if info.is_regression:
            return None
        rows = ScoredRows.from_records(records, info)
        can_calibrate = "valid" in results.splits and info.target is None
        if info.label_space.kind != "multiclass" and can_calibrate:
            found = _pooled_outcome(rows)
            if is_serious(found.missed, found.wanted):
                return "For fewer misses, and more false alarms: `glotfit calibrate RUN`"
            if is_serious(found.false_alarms, found.chosen):
                return (
                    "For fewer false alarms, and more misses: `glotfit calibrate RUN --target-precision 0.9`"
                )
        return (
            "Have it choose the texts that it would learn most from, label them, and train again: "
            "`glotfit suggest RUN TEXTS --count 200 --out label.xlsx`"
        )

    def remarks(self, results: Results, split: str, records: list[Record]) -> Iterator[Remark]:
        info = ClassifierInfo.of(results.info)
        if info.is_regression:
            return
        rows = ScoredRows.from_records(records, info)
        if info.label_space.kind != "binary":
            yield from weakest_label({name: astuple(own) for name, own in rows.label_outcomes.items()})
        if comparison := results.metrics[split].get("self_training"):
            yield self_training_remark(comparison, CLASSIFY.score(comparison["score"]), SPLITS[split])
        if info.precision_target:
            yield from _missed_target(info.precision_target, rows, split)
        yield from _abstention_remarks(rows, SPLITS[split])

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
        info = ClassifierInfo.of(results.info)
        if info.is_regression:
            yield from regression_sections(records)
            return
        if comparison := results.metrics[split].get("self_training"):
            table = self_training_table(comparison, CLASSIFY.score(comparison["score"]))
            yield Section("Self-training", tables=[table])
        rows = ScoredRows.from_records(records, info)
        langs = charted_languages(
            results.metrics[split]["by_lang"], results.main_score(split, rows.measures())
        )
        yield from class_sections(rows, records, info.is_calibrated, langs)

    def model_title(self, info: ModelInfo) -> str:
        return "A text regression model" if ClassifierInfo.of(info).is_regression else self.card_title

    def library(self, info: ModelInfo) -> str:
        head = ClassifierInfo.of(info).head
        if head == "static":
            return "safetensors"
        return "transformers" if head in ("folded", "stock") else "pytorch"

    def hub_task(self, info: ModelInfo) -> str | None:
        # A pipeline would load the mean head's encoder without complaint, and give it a random head.
        return None if ClassifierInfo.of(info).head == "mean" else self.pipeline_tag

    def card_sections(self, info: ModelInfo) -> Iterator[str]:
        info = ClassifierInfo.of(info)
        yield f"## Labels\n\n{_describe_labels(info)}"
        if abstention := info.calibration.abstention:
            yield f"## Abstaining\n\n{bound_note(abstention.max_error, abstention.rows, abstention.source)}"
        if inputs := _describe_inputs(info):
            yield f"## Inputs\n\n{inputs}"
        if info.head in _HEAD_NOTES:
            yield f"## Head\n\n{_HEAD_NOTES[info.head]}"


REPORTER = ClassifyReporter()


# The verdict


def _pooled_outcome(rows: ScoredRows) -> Outcome:
    labels = rows.independent_labels
    return pooled(outcomes(rows.chosen[:, labels], rows.truth[:, labels]))


def _binary_outcome(rows: ScoredRows, split_word: str) -> Remark:
    found = _pooled_outcome(rows)
    label = label_title(rows.labels, rows.labels.positive_class.label).removeprefix("label = ")
    text = (
        f"Of {counted(found.wanted, f'{split_word} text')} labelled {label}, it misses {found.missed:,} and "
        f"finds {found.right:,}. It raises {counted(found.false_alarms, 'false alarm')} among the "
        f"{len(rows.langs) - found.wanted:,} others."
    )
    return judged(text, (found.missed, found.wanted), (found.false_alarms, found.chosen))


def _outcome_of_labels(rows: ScoredRows, split_word: str) -> Remark:
    total = len(rows.langs)
    wrong = int((~rows.is_right).sum())
    texts = counted(total, f"{split_word} text")
    if not rows.multilabel:
        return judged(
            f"Of {texts}, it labels {total - wrong:,} rightly and {wrong:,} wrongly.", (wrong, total)
        )
    found = pooled(list(rows.label_outcomes.values()))
    text = (
        f"Of the {counted(found.wanted, 'label')} on {texts}, it misses {found.missed:,} and finds "
        f"{found.right:,}. It raises {counted(found.false_alarms, 'false alarm')}."
    )
    return judged(text, (found.missed, found.wanted), (found.false_alarms, found.chosen))


def _regression_outcome(records: list[Record], split_word: str) -> Remark:
    predictions, labels = predictions_and_labels(records)
    half, most = np.percentile(np.abs(predictions - labels), [50, 90])
    return Remark(
        "plain",
        f"Of {counted(len(records), f'{split_word} text')}, half get a number within {half:.3g} of their "
        f"label, and 9 in 10 within {most:.3g}. The labels run from {labels.min():g} to {labels.max():g}.",
    )


def _missed_text(target: PrecisionTarget) -> str:
    text = f"The target precision of {target.precision:g} was not reached"
    if target.thresholds == 1:
        return f"{text}."
    return f"{text} by {target.missed:,} of the {target.thresholds:,} thresholds."


def _missed_target(target: PrecisionTarget, rows: ScoredRows, split: str) -> Iterator[Remark]:
    precision = _pooled_outcome(rows).precision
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


def _abstention_remarks(rows: ScoredRows, split_word: str) -> Iterator[Remark]:
    """For the verdict on a model that abstains."""
    abstention = rows.calibration.abstention
    if abstention is None or rows.abstained is None:
        return
    scores = rows.answer_scores()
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


def self_training_remark(comparison: Scores, score: Score, split_word: str) -> Remark:
    """`comparison` is `self_training` in a split's scores."""
    change = comparison["overall"]
    unscored = ""
    if langs := comparison["unscored_langs"]:
        unscored = (
            f" No {split_word} row is in {first_few(langs)}. To judge it there, give such rows as --test."
        )
    if change["interval"] is None:
        return Remark("plain", f"The {split_word} rows cannot tell whether self-training helped.{unscored}")

    facts = (
        f"{score.name} on the {split_word} rows went from {score.format(change['before'])} to "
        f"{score.format(change['after'])} (likely change: {_range(change, score)})"
    )
    gains = [score.gain(bound) for bound in change["interval"]]
    if min(gains) > 0:
        return Remark("good", f"Self-training helped: {facts}.{unscored}")
    if max(gains) < 0:
        return Remark("bad", f"Self-training did harm: {facts}. Train without --unlabelled.{unscored}")
    return Remark("plain", f"Self-training made no clear difference: {facts}.{unscored}")


def self_training_table(comparison: Scores, score: Score) -> Table:
    """Each language's score without the unlabelled texts, and with them."""
    rows = [
        [lang, score.format(change["before"]), score.format(change["after"]), _range(change, score)]
        for lang, change in comparison["by_lang"].items()
    ]
    caption = f"{score.heading} without and with the unlabelled texts, both before calibration"
    return Table(["Language", "Without", "With", "Likely change"], rows, caption=caption)


def _range(change: Scores, score: Score) -> str:
    return " to ".join(score.format(bound, "+") for bound in change["interval"] or ())


# The card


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
    texts = info.columns.get("text")
    if not isinstance(texts, list):
        return ""
    first, *others = map(escaped, texts)
    second = " and ".join(others) + (", joined by spaces" if len(others) > 1 else "")
    return (
        f"The model reads a pair of texts: first {first}, then {second}. "
        "In the code above, each of the `texts` is a tuple of the two."
    )
