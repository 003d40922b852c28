"""From a classifier's logits to its answers: calibration, thresholds and abstention.

The rules are stored in glotfit.json, `calibration/` fits them, and every command applies them through
`Predictions`. For use without glotfit, `export.py` writes the scale and the bias into an ONNX graph.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeVar

import numpy as np

from glotfit.data import LabelSpace
from glotfit.data.languages import same_language
from glotfit.metrics import classification
from glotfit.metrics.blocks import row_slices
from glotfit.metrics.groups import members

EVERY_LANGUAGE = "*"
# No threshold is lower. It is also the familiarity at the far distance, so a text beyond gets no answer.
LEAST_CONFIDENCE = 0.05

# The rows that a bound rests on: held out from training, scored out of fold, or named by the user.
Source = Literal["validation", "folds", "data"]
# A numpy array, or a torch tensor while an export is traced.
Array = TypeVar("Array", bound=Any)


@dataclass(frozen=True)
class Familiarity:
    """What a text's distance from the training texts does to its confidence."""

    near: float  # up to here, nothing
    far: float

    def of(self, distances: np.ndarray) -> np.ndarray:
        """A factor for each distance. It falls smoothly from 1, so that even far texts keep their order."""
        excess = np.maximum(distances - self.near, 0) / (self.far - self.near)
        return np.asarray(LEAST_CONFIDENCE ** (excess**2))


@dataclass(frozen=True)
class Abstention:
    """When to give no answer, as `calibrate --max-error` chose it."""

    max_error: float
    rows: int
    source: Source
    # The least confidence of an answer, by language. None means that no answer is given.
    thresholds: dict[str, float | None]
    familiarity: Familiarity | None = None  # None for a model that has no prototypes

    def abstains(self, confidence: np.ndarray, langs: Sequence[str]) -> np.ndarray:
        """[rows], true where the confidence is too low for the row's language."""
        common = self.thresholds[EVERY_LANGUAGE]
        thresholds = [self.thresholds.get(lang, common) for lang in respelt(langs, self.thresholds)]
        return confidence < np.array([np.inf if value is None else value for value in thresholds])


@dataclass(frozen=True)
class Calibration:
    """Probabilities are of `logits * scale + bias`. The default changes nothing.

    One scale is temperature scaling, with a bias for each class. A scale for each label is Platt scaling.
    """

    scale: list[float] = field(default_factory=lambda: [1.0])
    bias: list[float] = field(default_factory=lambda: [0.0])
    thresholds: dict[str, list[float]] = field(default_factory=dict)  # by language, one for each label
    abstention: Abstention | None = None  # it holds only for this scale and bias

    @property
    def goes_by_language(self) -> bool:
        """Whether a text's language can change its answer."""
        langs = {*self.thresholds, *(self.abstention.thresholds if self.abstention else ())}
        return bool(langs - {EVERY_LANGUAGE})

    def logits(self, raw: Array, as_array: Callable[[list[float]], Any] = np.array) -> Array:
        """The calibrated logits. `as_array` makes an array in the library of the raw ones."""
        calibrated: Array = raw * as_array(self.scale) + as_array(self.bias)
        return calibrated

    def probabilities(self, raw: np.ndarray, multilabel: bool) -> np.ndarray:
        """[rows, labels], from raw logits."""
        result = np.empty(raw.shape)
        for block in row_slices(*raw.shape):
            result[block] = classification.probabilities(self.logits(raw[block]), multilabel)
        return result

    def decisions(self, probabilities: np.ndarray, langs: Sequence[str], multilabel: bool) -> np.ndarray:
        """True where a label is chosen. A likeliest class that misses its threshold leaves its row none."""
        if not self.thresholds:
            return classification.decisions(probabilities, multilabel)
        passes = np.empty(probabilities.shape, bool)
        for lang, rows in members(respelt(langs, self.thresholds)).items():
            thresholds = np.array(self.thresholds.get(lang, self.thresholds[EVERY_LANGUAGE]))
            for block in row_slices(len(rows), probabilities.shape[1]):
                passes[rows[block]] = probabilities[rows[block]] >= thresholds
        if multilabel:
            return passes
        if probabilities.shape[1] == 2:
            return np.column_stack([~passes[:, 1], passes[:, 1]])
        return passes & classification.decisions(probabilities, multilabel)


@dataclass(frozen=True)
class Predictions:
    """What follows from the outputs for some rows: probabilities, answers, and their confidence."""

    labels: LabelSpace
    langs: list[str]
    logits: np.ndarray  # [rows, labels], raw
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
        return self.calibration.decisions(self.probabilities, self.langs, self.multilabel)

    @cached_property
    def answer_probability(self) -> np.ndarray:
        """[rows]: how probable it is that the chosen labels are right. With several, that all are."""
        if self.multilabel:
            probability = np.where(self.chosen, self.probabilities, 1 - self.probabilities).prod(1)
        else:
            is_open = ~self.chosen.any(1, keepdims=True)  # the likeliest class missed its threshold
            probability = np.where(self.chosen | is_open, self.probabilities, 0).max(1)
        return np.nan_to_num(probability)

    @cached_property
    def confidence(self) -> np.ndarray:
        """[rows]: the score that decides whether to abstain."""
        abstention = self.calibration.abstention
        if abstention is None or abstention.familiarity is None or self.distances is None:
            return self.answer_probability
        return np.nan_to_num(self.answer_probability * abstention.familiarity.of(self.distances))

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
            abstained |= abstention.abstains(self.confidence, self.langs)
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


def named(labels: LabelSpace, chosen: np.ndarray) -> str | list[str] | None:
    """One row's chosen labels, as `prediction` gives them."""
    names = [labels.names[label] for label in np.flatnonzero(chosen)]
    if labels.kind == "multilabel":
        return names
    return names[0] if names else None


def respelt(langs: Sequence[str], codes: Iterable[str]) -> list[str]:
    """The languages, each as it is spelt among `codes` if it is one of them."""
    known = sorted(set(codes) - {EVERY_LANGUAGE})
    spelling = {}
    for lang in set(langs).difference(known):
        spelling[lang] = next((code for code in known if same_language(code, lang)), lang)
    return [spelling.get(lang, lang) for lang in langs]
