"""A classifier's scored rows as arrays, and all that follows from them."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from glotfit.data import LabelSpace
from glotfit.data.languages import same_language
from glotfit.metrics import classification
from glotfit.metrics.abstention import EVERY_LANGUAGE, answer_probability, answer_scores
from glotfit.metrics.calibration import Calibration, Reliability, reliability
from glotfit.metrics.groups import Scores, defined, members, with_baseline
from glotfit.runs.predictions import Record
from glotfit.tasks.classify.info import ClassifierInfo

# The field of a record that holds the linear baseline's logits, if that was scored on the row.
LINEAR_OUTPUT = "linear_output"
# The field that holds the text's distance from the training texts, if the model has had prototypes.
DISTANCE = "distance"


def respelt(langs: list[str], codes: Iterable[str]) -> list[str]:
    """The languages, each as it is spelt among `codes` if it is one of them."""
    known = sorted(set(codes) - {EVERY_LANGUAGE})
    spelling = {}
    for lang in set(langs).difference(known):
        spelling[lang] = next((code for code in known if same_language(code, lang)), lang)
    return [spelling.get(lang, lang) for lang in langs]


def decide(
    calibration: Calibration, probabilities: np.ndarray, langs: list[str], multilabel: bool
) -> np.ndarray:
    """[rows, labels], true where a label is chosen. A language has its thresholds under any spelling."""
    return calibration.decisions(probabilities, respelt(langs, calibration.thresholds), multilabel)


def named(labels: LabelSpace, chosen: np.ndarray) -> str | list[str] | None:
    """One row's chosen labels, as `prediction` gives them."""
    names = [labels.names[label] for label in np.flatnonzero(chosen)]
    if labels.kind == "multilabel":
        return names
    return names[0] if names else None


@dataclass(frozen=True)
class PredictedRows:
    """What follows from a classifier's outputs alone: probabilities, answers, and their confidence."""

    labels: LabelSpace
    langs: list[str]
    logits: np.ndarray  # [rows, labels]
    _: KW_ONLY
    calibration: Calibration
    distances: np.ndarray | None = None  # [rows], from the training texts
    min_probability: float | None = None

    @property
    def multilabel(self) -> bool:
        return self.labels.kind == "multilabel"

    @cached_property
    def probabilities(self) -> np.ndarray:
        """[rows, labels], calibrated."""
        return self.calibration.probabilities(self.logits, self.multilabel)

    @cached_property
    def chosen(self) -> np.ndarray:
        """[rows, labels], true where `predict` gives the label, unless it abstains."""
        return decide(self.calibration, self.probabilities, self.langs, self.multilabel)

    @cached_property
    def answer_probability(self) -> np.ndarray:
        """[rows]: how probable it is that the chosen labels are right."""
        return answer_probability(self.probabilities, self.chosen, self.multilabel)

    @cached_property
    def confidence(self) -> np.ndarray:
        """[rows]: the score that decides whether to abstain."""
        abstention = self.calibration.abstention
        if abstention is None:
            return self.answer_probability
        return abstention.confidence(self.answer_probability, self.distances)

    @cached_property
    def abstained(self) -> np.ndarray | None:
        """[rows], true where no answer is given. None where abstaining is off."""
        abstention = self.calibration.abstention
        if abstention is None and self.min_probability is None:
            return None
        if abstention and abstention.familiarity and self.distances is None:
            return None  # validation rows from before a refit, which the rule does not apply to
        abstained = self.answer_probability < (self.min_probability or 0)
        if not self.multilabel:
            abstained |= ~self.chosen.any(1)
        if abstention:
            abstained |= abstention.abstains(self.confidence, respelt(self.langs, abstention.thresholds))
        return abstained

    def answers(self) -> list[dict[str, Any]]:
        """Each row's `prediction`, and where abstaining is on, its `confidence` and `abstained`."""
        predictions = [named(self.labels, chosen) for chosen in self.chosen]
        if self.abstained is None:
            return [{"prediction": prediction} for prediction in predictions]
        rows = zip(predictions, self.confidence.tolist(), self.abstained.tolist(), strict=True)
        return [
            {
                "prediction": None if abstained else prediction,
                "confidence": confidence,
                "abstained": abstained,
            }
            for prediction, confidence, abstained in rows
        ]


@dataclass(frozen=True)
class ScoredRows(PredictedRows):
    """With the right labels."""

    targets: np.ndarray  # [rows, labels]: booleans, or raters' shares
    known: np.ndarray  # [rows]: false for a row whose label the model does not have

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

    def reliability(self, calibration: Calibration) -> Reliability:
        """How often the probabilities under `calibration` come true. It needs a known row."""
        return reliability(calibration, self.logits, self.targets, self.known, self.multilabel)

    def calibration_errors(self) -> Scores:
        """The error of the raw probabilities, and of the calibrated ones."""
        if not self.known.any():
            return {}
        return {
            "raw_error": defined(self.reliability(Calibration()).error),
            "error": defined(self.reliability(self.calibration).error),
        }

    def scores(self, shares: list[float]) -> Scores:
        """In the shape of metrics.json. `shares` are the labels' in training, for the majority baseline.

        A model that glotfit did not train has none, and is held against the majority of these rows.
        """
        shares = shares or self.targets.mean(0).tolist()
        # The baseline gives every row the same answer, so one row stands for all.
        prior = classification.prior_logits(np.array([shares]), self.multilabel)
        prior_probabilities = classification.probabilities(prior, self.multilabel)
        prior_chosen = classification.decisions(prior_probabilities, self.multilabel)
        baseline = self._scores(
            np.broadcast_to(prior, self.logits.shape),
            np.broadcast_to(prior_probabilities, self.logits.shape),
            np.broadcast_to(prior_chosen, self.logits.shape),
        )
        scores = self._scores(self.logits, self.probabilities, self.chosen)
        if self.abstained is not None:
            scores["overall"] |= answer_scores(self.abstained, self.is_right)
            for lang, rows in members(self.langs).items():
                scores["by_lang"][lang] |= answer_scores(self.abstained[rows], self.is_right[rows])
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
