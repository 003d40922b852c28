"""A classifier's predictions beside the right labels, and the scores that follow."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from glotfit.data import LabelSpace, Row
from glotfit.metrics import bootstrap, classification, regression
from glotfit.metrics.blocks import row_slices
from glotfit.metrics.bootstrap import Measure
from glotfit.metrics.groups import Scores, defined, members, with_baseline
from glotfit.runs.predictions import Record
from glotfit.tasks.classify.decisions import Calibration, Predictions, named
from glotfit.tasks.classify.info import ClassifierInfo

# The field of a record that holds the linear baseline's logits, if that was scored on the row.
LINEAR_OUTPUT = "linear_output"
# The field that holds the text's distance from the training texts, if the model has had prototypes.
DISTANCE = "distance"
RELIABILITY_BINS = 10
UNKNOWN_LABEL = "(not a label of the model)"

# A row's label, its labels, or a share for each of the model's labels. None is a label that has no name.
Reference = str | list[str] | list[float] | None


@dataclass(frozen=True)
class Reliability:
    """How often probabilities came true. Each array has a value for each bin that has cases."""

    probability: np.ndarray  # the mean of those given
    frequency: np.ndarray  # how often they came true
    cases: np.ndarray

    @property
    def error(self) -> float:
        """The expected calibration error: the mean gap between probability and frequency."""
        return float(np.average(np.abs(self.probability - self.frequency), weights=self.cases))


def reference_of(labels: LabelSpace, row: Row) -> Reference:
    """The row's label as its record holds it. One that the model lacks keeps the data's spelling."""
    encoded = labels.encode(row)
    multilabel = labels.kind == "multilabel"
    if isinstance(encoded, int):
        return labels.names[encoded]
    if encoded is not None:
        if labels.soft:
            return encoded
        return named(labels, classification.decisions(np.array([encoded]), multilabel)[0])
    if not multilabel:
        return ", ".join(row.labels)
    shares = zip(row.labels, row.soft_labels or [1.0] * len(row.labels), strict=True)
    return sorted({labels.name_of(label) or label for label, share in shares if share >= 0.5})


@dataclass(frozen=True)
class ScoredRows(Predictions):
    """Predictions with the right labels."""

    targets: np.ndarray  # [rows, labels]: booleans, or soft labels
    known: np.ndarray  # [rows]: false for a row with a label that the model lacks
    unseen_names: tuple[str, ...] = ()  # those labels
    unseen: Any = None  # if there are any, a sparse [rows, unseen names] with 1 where the row has the label

    @classmethod
    def from_rows(
        cls,
        rows: Iterable[Row],
        labels: LabelSpace,
        logits: np.ndarray,
        calibration: Calibration,
        distances: np.ndarray | None = None,
    ) -> "ScoredRows":
        """Labelled rows, with a model's raw logits for them."""
        cases = ((row.key, reference_of(labels, row)) for row in rows)
        return cls._of(cases, labels, logits, calibration, distances)

    @classmethod
    def from_records(cls, records: list[Record], info: ClassifierInfo) -> "ScoredRows":
        """The rows that a split's records describe, under the calibration in `info`."""
        distances = None
        if info.prototypes and all(DISTANCE in record for record in records):
            distances = np.array([record[DISTANCE] for record in records])
        cases = ((record["lang"], record["reference"]) for record in records)
        logits = np.array([record["output"] for record in records])
        return cls._of(cases, info.label_space, logits, info.calibration, distances)

    @classmethod
    def _of(
        cls,
        cases: Iterable[tuple[str, Reference]],
        labels: LabelSpace,
        logits: np.ndarray,
        calibration: Calibration,
        distances: np.ndarray | None,
    ) -> "ScoredRows":
        """`cases` are each row's language and reference."""
        positions = {name: position for position, name in enumerate(labels.names)}
        targets = np.zeros((len(logits), len(labels.names)), float if labels.soft else bool)
        known = np.ones(len(logits), bool)
        langs = []
        unseen_rows = defaultdict(list)
        for row, (lang, reference) in enumerate(cases):
            langs.append(lang)
            values: list[Any] = reference if isinstance(reference, list) else [reference or UNKNOWN_LABEL]
            if values and not isinstance(values[0], str):
                targets[row] = values  # soft labels
                continue
            for name in values:
                if name in positions:
                    targets[row, positions[name]] = True
                else:
                    known[row] = False
                    unseen_rows[name].append(row)
        return cls(
            labels,
            langs,
            logits,
            targets,
            known,
            tuple(unseen_rows),
            _sparse_columns(list(unseen_rows.values()), len(logits)) if unseen_rows else None,
            calibration=calibration,
            distances=distances,
        )

    def take(self, positions: np.ndarray) -> "ScoredRows":
        """The rows at these positions."""
        return replace(
            self,
            langs=[self.langs[position] for position in positions],
            logits=self.logits[positions],
            targets=self.targets[positions],
            known=self.known[positions],
            unseen=None if self.unseen is None else self.unseen[positions],
            distances=None if self.distances is None else self.distances[positions],
        )

    @property
    def independent_labels(self) -> slice:
        """Of two classes only the positive one has an AUC and a threshold. Otherwise every label has."""
        if self.multilabel or len(self.labels.names) != 2:
            return slice(None)
        positive = self.labels.names.index(self.labels.positive_class.label)
        return slice(positive, positive + 1)

    @cached_property
    def truth(self) -> np.ndarray:
        """[rows, labels], true where the row has the label."""
        truth = classification.decisions(self.targets, self.multilabel)
        return truth if self.multilabel else truth & self.known[:, None]

    @cached_property
    def is_right(self) -> np.ndarray:
        """[rows], true where every label is right."""
        return np.asarray((self.chosen == self.truth).all(1) & self.known)

    def scores(self, priors: list[float]) -> Scores:
        """In the shape of metrics.json. `priors` are those of training, for the majority baseline.

        A model that glotfit did not train has none, and is held against the majority of these rows.
        """
        priors = priors or self.targets.mean(0).tolist()
        # The baseline gives every row the same answer, so one row stands for all.
        prior = classification.prior_logits(np.array([priors]), self.multilabel)
        prior_probabilities = classification.probabilities(prior, self.multilabel)
        prior_chosen = classification.decisions(prior_probabilities, self.multilabel)
        baseline = self._scores(
            np.broadcast_to(prior, self.logits.shape),
            np.broadcast_to(prior_probabilities, self.logits.shape),
            np.broadcast_to(prior_chosen, self.logits.shape),
        )
        scores = self._scores(self.logits, self.probabilities, self.chosen)
        if self.abstained is not None:
            scores["overall"] |= self.answer_scores()
            for lang, rows in members(self.langs).items():
                scores["by_lang"][lang] |= self.answer_scores(rows)
        details = {"by_label": self.by_label, "calibration": self.calibration_errors()}
        return with_baseline(scores, baseline) | details

    @cached_property
    def label_outcomes(self) -> dict[str, "Outcome"]:
        """By name, for the model's labels and for those that it lacks."""
        by_name = dict(zip(self.labels.names, outcomes(self.chosen, self.truth), strict=True))
        if self.unseen is not None:
            for name, rows in zip(self.unseen_names, self.unseen.sum(0).tolist(), strict=True):
                by_name[name] = Outcome(right=0, chosen=0, wanted=int(rows))
        return by_name

    @cached_property
    def by_label(self) -> dict[str, Scores]:
        """As in scikit-learn: the labels that are true or chosen in any row, with 0 for 0 / 0."""
        return {
            name: {
                "rows": outcome.wanted,
                "precision": outcome.precision or 0.0,
                "recall": outcome.recall or 0.0,
                "f1": outcome.f1,
            }
            for name, outcome in self.label_outcomes.items()
            if outcome.f1 is not None
        }

    def scores_of(self, positions: np.ndarray, priors: list[float]) -> Scores:
        """The scores of the rows that share a value of `--by`.

        If the labels are what divides the rows, a part holds none of its label's false alarms, and its macro
        F1 would average that label with others that are not there. It gets its label's scores instead.
        """
        scores = self.take(positions).scores(priors)
        has_same_labels = self._label_sets == self._label_sets[positions[0]]
        if has_same_labels.all() or not np.array_equal(np.flatnonzero(has_same_labels), positions):
            return scores
        scores["overall"]["macro_f1"] = scores["baseline"]["macro_f1"] = None
        names = [name for name, own in scores["by_label"].items() if own["rows"]]
        if len(names) == 1 and self.by_label[names[0]]["rows"] == len(positions):
            scores["overall"] |= self.by_label[names[0]]
        return scores

    @cached_property
    def _label_sets(self) -> np.ndarray:
        """[rows]: a number that is equal for rows with the same true labels."""
        truth = self.truth
        if self.unseen is not None:
            truth = np.hstack([truth, self.unseen.astype(bool).toarray()])
        return np.unique(np.packbits(truth, axis=1), axis=0, return_inverse=True)[1]

    def _scores(self, logits: np.ndarray, probabilities: np.ndarray, chosen: np.ndarray) -> Scores:
        return classification.scores(
            self.langs,
            row_losses=classification.losses(logits, self.targets, self.multilabel),
            probabilities=probabilities,
            chosen=chosen,
            truth=self.truth,
            known=self.known,
            multilabel=self.multilabel,
            unseen=self.unseen,
        )

    def answer_scores(self, rows: np.ndarray | slice = slice(None)) -> Scores:
        """Where abstaining is on: the share of these rows that is answered, and of those, that is wrong."""
        assert self.abstained is not None
        answered = ~self.abstained[rows]
        is_wrong = ~self.is_right[rows][answered]
        return {
            "coverage": float(answered.mean()),
            "answered_error": float(is_wrong.mean()) if answered.any() else None,
        }

    def measures(self) -> dict[str, Measure]:
        """The scores that have intervals, the one that suits the rows best first."""
        measures = classification.measures(
            self.probabilities, self.chosen, self.truth, self.unseen, self.multilabel
        )
        roc_auc = {"roc_auc": measures["roc_auc"]}
        of_decisions = {"macro_f1": measures["macro_f1"], "accuracy": bootstrap.of_mean(self.is_right)}
        truth = self.truth[:, self.independent_labels]
        has_auc = (truth.any(0) & ~truth.all(0)).any()
        if has_auc and self.labels.kind != "multiclass":
            return roc_auc | of_decisions
        return of_decisions | roc_auc

    def calibration_errors(self) -> Scores:
        """The error of the raw probabilities, and of the calibrated ones."""
        if not self.known.any():
            return {}
        return {
            "raw_error": defined(self.reliability(Calibration()).error),
            "error": defined(self.reliability(self.calibration).error),
        }

    def reliability(self, calibration: Calibration) -> Reliability:
        """How often the probabilities under `calibration` come true. It needs a known row."""
        sums = np.zeros((3, RELIABILITY_BINS))
        for block in row_slices(*self.logits.shape):
            known = self.known[block]
            probabilities = calibration.probabilities(self.logits[block][known], self.multilabel)
            given, came_true = _judged_cases(probabilities, self.targets[block][known], self.multilabel)
            bins = np.minimum(np.nan_to_num(given) * RELIABILITY_BINS, RELIABILITY_BINS - 1).astype(int)
            sums += [np.bincount(bins, values, RELIABILITY_BINS) for values in (given, came_true, None)]
        given_sums, true_sums, cases = sums[:, sums[2] > 0]
        return Reliability(given_sums / cases, true_sums / cases, cases)


def _sparse_columns(columns: list[list[int]], rows: int) -> Any:
    """A [rows, columns] matrix with 1 at each column's listed rows."""
    from scipy import sparse

    listed = np.concatenate(columns)
    starts = np.cumsum([0, *map(len, columns)])
    return sparse.csc_array((np.ones(len(listed)), listed, starts), shape=(rows, len(columns))).tocsr()


def _judged_cases(
    probabilities: np.ndarray, targets: np.ndarray, multilabel: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities that are judged, and their targets: of every label, the positive or the likeliest."""
    if multilabel:
        return probabilities.ravel(), targets.ravel()
    if probabilities.shape[1] == 2:
        return probabilities[:, 1], targets[:, 1]
    likeliest = np.arange(len(probabilities)), probabilities.argmax(1)
    return probabilities[likeliest], targets[likeliest]


@dataclass(frozen=True)
class Outcome:
    """What a model's decisions achieve, for one label or summed over several."""

    right: int
    chosen: int
    wanted: int

    @property
    def missed(self) -> int:
        return self.wanted - self.right

    @property
    def false_alarms(self) -> int:
        return self.chosen - self.right

    @property
    def precision(self) -> float | None:
        return self.right / self.chosen if self.chosen else None

    @property
    def recall(self) -> float | None:
        return self.right / self.wanted if self.wanted else None

    @property
    def f1(self) -> float | None:
        involved = self.chosen + self.wanted
        return 2 * self.right / involved if involved else None

    def to_json(self) -> dict[str, float | None]:
        return {"chosen": self.chosen, "precision": self.precision, "recall": self.recall, "f1": self.f1}


def outcomes(chosen: np.ndarray, truth: np.ndarray) -> list[Outcome]:
    """Each label's outcome. Both arrays are [rows, labels]."""
    counts = np.column_stack([(chosen & truth).sum(0), chosen.sum(0), truth.sum(0)])
    return [Outcome(*row) for row in counts.tolist()]


def pooled(parts: list[Outcome]) -> Outcome:
    """The outcome of several labels together."""
    return Outcome(
        right=sum(part.right for part in parts),
        chosen=sum(part.chosen for part in parts),
        wanted=sum(part.wanted for part in parts),
    )


def regression_scores(
    langs: list[str], predictions: np.ndarray, references: np.ndarray, labels: LabelSpace, priors: list[float]
) -> Scores:
    """With the baseline, which always answers the training mean. That is the one number in `priors`."""
    mean = priors[0] if priors else references.mean()
    baseline = regression.scores(langs, np.full(len(langs), mean), references, labels.spread)
    return with_baseline(regression.scores(langs, predictions, references, labels.spread), baseline)
