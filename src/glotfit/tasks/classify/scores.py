"""A classifier's scored rows as arrays."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from glotfit.data import LabelSpace
from glotfit.data.languages import same_language
from glotfit.metrics import classification
from glotfit.metrics.calibration import EVERY_LANGUAGE, Calibration, calibration_error
from glotfit.metrics.groups import defined, overall_and_by_lang, with_baseline
from glotfit.runs.predictions import Record
from glotfit.runs.records import ModelInfo


def decide(calibration: Calibration, chances: np.ndarray, langs: list[str], multilabel: bool) -> np.ndarray:
    """A language has its thresholds under any spelling of its code."""
    own = calibration.thresholds.keys() - {EVERY_LANGUAGE}
    spelling = {
        lang: next((code for code in sorted(own) if same_language(code, lang)), lang)
        for lang in set(langs) - own
    }
    return calibration.decisions(chances, [spelling.get(lang, lang) for lang in langs], multilabel)


def named(labels: LabelSpace, chosen: np.ndarray) -> str | list[str] | None:
    names = [labels.names[label] for label in np.flatnonzero(chosen)]
    return names if labels.kind == "multilabel" else next(iter(names), None)


@dataclass(frozen=True)
class Labelled:
    labels: LabelSpace
    langs: list[str]
    logits: np.ndarray  # [rows, labels]
    targets: np.ndarray  # [rows, labels]
    known: np.ndarray  # false for a row whose label the model does not have
    calibration: Calibration

    @classmethod
    def of(cls, records: list[Record], notes: ModelInfo) -> "Labelled":
        labels = LabelSpace.from_dict(notes["labels"])
        targets, place = (
            np.zeros((len(records), len(labels.names))),
            {n: p for p, n in enumerate(labels.names)},
        )
        for target, record in zip(targets, records, strict=True):
            if (reference := record["reference"]) is not None and labels.soft:
                target[:] = reference
            elif reference is not None:
                target[
                    [place[name] for name in ([reference] if isinstance(reference, str) else reference)]
                ] = 1
        logits = np.array([record["output"] for record in records])
        known = np.array([record["reference"] is not None for record in records])
        return cls(
            labels,
            [r["lang"] for r in records],
            logits,
            targets,
            known,
            Calibration(**notes.get("calibration", {})),
        )

    @property
    def multilabel(self) -> bool:
        return self.labels.kind == "multilabel"

    @property
    def asked(self) -> list[int]:
        """The labels that are questions of their own: of two classes, only the positive one."""
        return [1] if self.labels.kind == "binary" else list(range(len(self.labels.names)))

    @cached_property
    def raw_chances(self) -> np.ndarray:
        return classification.probabilities(self.logits, self.multilabel)

    @cached_property
    def chances(self) -> np.ndarray:
        return self.calibration.probabilities(self.logits, self.multilabel)

    @cached_property
    def chosen(self) -> np.ndarray:
        return decide(self.calibration, self.chances, self.langs, self.multilabel)

    @cached_property
    def truth(self) -> np.ndarray:
        return classification.decisions(self.targets, self.multilabel) & self.known[:, None]

    @cached_property
    def right(self) -> np.ndarray:
        return np.asarray((self.chosen == self.truth).all(1) & self.known)

    def scores(self, shares: list[float]) -> dict[str, Any]:
        """In the shape of metrics.json. `shares` are the labels' in training, for the majority baseline."""
        majority = np.broadcast_to(
            classification.prior_logits(np.array(shares), self.multilabel), self.logits.shape
        )
        baseline = Labelled(self.labels, self.langs, majority, self.targets, self.known, Calibration())
        scores = with_baseline(*(overall_and_by_lang(self.langs, rows._score) for rows in (self, baseline)))
        errors = {
            name: defined(calibration_error(chances[self.known], self.targets[self.known], self.multilabel))
            for name, chances in (("raw_error", self.raw_chances), ("error", self.chances))
            if self.known.any()
        }
        return scores | {"calibration": errors}

    def _score(self, part: np.ndarray) -> dict[str, Any]:
        answers = self.chances[part], self.chosen[part]
        return classification.score(
            self.logits[part], self.targets[part], self.known[part], self.multilabel, answers
        )
