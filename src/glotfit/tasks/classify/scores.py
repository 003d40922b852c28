"""A classifier's predictions beside the right labels, and the scores that follow."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from glotfit.data import LabelSpace, Row
from glotfit.metrics import bootstrap, classification, regression
from glotfit.metrics.blocks import row_slices
from glotfit.metrics.bootstrap import Measure
from glotfit.metrics.groups import Scores, defined, members, with_baseline
from glotfit.predictor import row_blocks
from glotfit.runs.predictions import Record
from glotfit.tasks.classify.data import target_matrix
from glotfit.tasks.classify.decisions import Calibration, Predictions
from glotfit.tasks.classify.info import ClassifierInfo

# The field of a record that holds the linear baseline's logits, if that was scored on the row.
LINEAR_OUTPUT = "linear_output"
# The field that holds the text's distance from the training texts, if the model has had prototypes.
DISTANCE = "distance"
RELIABILITY_BINS = 10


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


@dataclass(frozen=True)
class ScoredRows(Predictions):
    """Predictions with the right labels."""

    targets: np.ndarray  # [rows, labels]: booleans, or soft labels
    known: np.ndarray  # [rows]: false for a row whose label the model does not have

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
        targets = []
        known = []
        langs = []
        for block in row_blocks(rows):
            encoded = [labels.encode(row) for row in block]
            matrix = target_matrix(encoded, len(labels.names))
            # Booleans take a quarter of the memory, which counts with thousands of labels.
            is_true = matrix == 1
            targets.append(is_true if np.array_equal(matrix, is_true) else matrix)
            known += [value is not None for value in encoded]
            langs += [row.key for row in block]
        return cls(
            labels,
            langs,
            logits,
            np.concatenate(targets),
            np.array(known),
            calibration=calibration,
            distances=distances,
        )

    @classmethod
    def from_records(cls, records: list[Record], info: ClassifierInfo) -> "ScoredRows":
        """The rows that a split's records describe, under the calibration in `info`."""
        labels = info.label_space
        positions = {name: position for position, name in enumerate(labels.names)}
        references = [record["reference"] for record in records]
        targets = np.zeros((len(records), len(labels.names)), float if labels.soft else bool)
        for target, reference in zip(targets, references, strict=True):
            if reference is None:
                continue
            if labels.soft:
                target[:] = reference
            elif isinstance(reference, str):
                target[positions[reference]] = True
            else:
                target[[positions[name] for name in reference]] = True
        distances = None
        if info.prototypes and all(DISTANCE in record for record in records):
            distances = np.array([record[DISTANCE] for record in records])
        return cls(
            labels,
            langs=[record["lang"] for record in records],
            logits=np.array([record["output"] for record in records]),
            targets=targets,
            known=np.array([reference is not None for reference in references]),
            calibration=info.calibration,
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
            distances=None if self.distances is None else self.distances[positions],
        )

    @property
    def independent_labels(self) -> slice:
        """Of two classes only the positive one has an AUC and a threshold. Otherwise every label has."""
        return classification.independent_labels(len(self.labels.names), self.multilabel)

    @cached_property
    def truth(self) -> np.ndarray:
        """[rows, labels], true where the row has the label."""
        return classification.decisions(self.targets, self.multilabel) & self.known[:, None]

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
        return with_baseline(scores, baseline) | {"calibration": self.calibration_errors()}

    def _scores(self, logits: np.ndarray, probabilities: np.ndarray, chosen: np.ndarray) -> Scores:
        return classification.scores(
            self.langs,
            row_losses=classification.losses(logits, self.targets, self.multilabel),
            probabilities=probabilities,
            chosen=chosen,
            truth=self.truth,
            known=self.known,
            multilabel=self.multilabel,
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
        truth = self.truth[:, self.independent_labels]
        roc_auc = {"roc_auc": bootstrap.roc_auc(self.probabilities[:, self.independent_labels], truth)}
        of_decisions = {
            "macro_f1": bootstrap.macro_f1(self.chosen, self.truth),
            "accuracy": bootstrap.of_mean(self.is_right),
        }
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
