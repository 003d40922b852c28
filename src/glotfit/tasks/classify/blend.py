"""A blend of classifiers: the weighted mean of their calibrated logits, or of their numbers."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from glotfit.config.commands import PredictOptions
from glotfit.config.models import LongTexts
from glotfit.data import Row
from glotfit.errors import RunError
from glotfit.models.backends import Executor
from glotfit.predictor import Evaluation
from glotfit.runs.folder import RunFolder
from glotfit.runs.predictions import Record, new_record
from glotfit.runs.records import BLEND, ModelInfo
from glotfit.tasks import run_settings
from glotfit.tasks.blend import Blend, MemberOutputs, Running, require_same_labels
from glotfit.tasks.classify.decisions import Calibration
from glotfit.tasks.classify.explanation import WordWeights, weigh_words
from glotfit.tasks.classify.info import ClassifierInfo
from glotfit.tasks.classify.predictor import Classifier
from glotfit.tasks.classify.scores import DISTANCE, ScoredRows, reference_of
from glotfit.tokens import Cuts

_TINY = 1e-30


class BlendedClassifier(Blend, Classifier):
    """Each member reads a row in its own way, with its own tokenizer and windows.

    A member's calibration counts, as it undoes balanced training. Its thresholds and abstention do not.
    """

    def __init__(self, info: ModelInfo, member_infos: Sequence[ModelInfo]) -> None:
        super().__init__(info, member_infos)
        own = ClassifierInfo.of(info)
        self.labels = own.label_space
        self.priors = own.priors
        self.max_length = own.max_length
        self.adopt(own)
        self._infos = [ClassifierInfo.of(member) for member in member_infos]
        # For each member, where the blend's labels are among its outputs.
        self._positions = [
            [0] if self.is_regression else list(map(member.label_space.names.index, self.labels.names))
            for member in self._infos
        ]

    def attach(self, members: list[Any], executors: Sequence[Executor] = ()) -> None:
        super().attach(members, executors)
        self.tokenizer = members[0].tokenizer

    @staticmethod
    def describe(names: Sequence[str], infos: Sequence[ModelInfo]) -> dict[str, Any]:
        first, *_ = members = [ClassifierInfo.of(info) for info in infos]
        for name, member in zip(names, members, strict=True):
            if _job(member) != _job(first):
                raise RunError(
                    f"{names[0]} gives {_job(first)}, and {name} {_job(member)}. Blend runs of one kind."
                )
        if not first.is_regression:
            require_same_labels(names, [member.label_space.names for member in members])
        max_length = min(member.max_length for member in members)
        return {"head": BLEND, "labels": first.labels, "shares": first.shares, "max_length": max_length}

    def _calibrated(self, member: int, outputs: np.ndarray) -> np.ndarray:
        """[rows, labels] in the blend's order, from a member's raw outputs."""
        positions = self._positions[member]
        return self._infos[member].calibration.logits(outputs[:, : len(positions)])[:, positions]

    def row_outputs(
        self, rows: list[Row], executor: Executor, cuts: Cuts, long_texts: LongTexts | None = None
    ) -> np.ndarray:
        """The cuts are counted once, by the member with the lowest limit. Distances are the first's."""
        shortest = int(np.argmin([info.max_length for info in self._infos]))
        by_member = []
        for number, (member, own_executor) in enumerate(self.runners(executor)):
            member.prototypes = None if number else self.prototypes
            own_cuts = cuts if number == shortest else Cuts()
            by_member.append(member.row_outputs(rows, own_executor, own_cuts, long_texts))
        logits = sum(
            weight * self._calibrated(number, by_member[number]) for number, weight in enumerate(self.weights)
        )
        return np.column_stack([logits, by_member[0][:, len(self.labels.names) :]])

    def vectors(self, rows: list[Row], executor: Executor) -> np.ndarray:
        first, own_executor = self.runners(executor)[0]
        return np.asarray(first.vectors(rows, own_executor))

    # Explaining

    def _explained(
        self,
        columns: Iterable[dict[str, Any]],
        rows: list[Row],
        directions: np.ndarray,
        executor: Executor,
        options: PredictOptions,
    ) -> Iterator[dict[str, Any]]:
        similar: list[list[dict[str, Any]]] = [[] for _ in rows]
        if self.training_rows and self.training_rows.rows:
            similar = self.training_rows.nearest(self.vectors(rows, executor), self.labels)
        words = self._word_weights(rows, directions, executor, options.long_texts)
        for own, weights, nearest in zip(columns, words, similar, strict=True):
            yield own | {"words": weights.strongest(), "similar": nearest}

    def _word_weights(
        self, rows: list[Row], directions: np.ndarray, executor: Executor, long_texts: LongTexts
    ) -> list[WordWeights]:
        """The logits are a weighted sum, and so is what a word adds to them."""
        totals = [WordWeights(row) for row in rows]
        for number, (member, own_executor) in enumerate(self.runners(executor)):
            own_directions = directions[:, np.argsort(self._positions[number])]
            own_directions = own_directions * self._infos[number].calibration.scale
            if isinstance(member, BlendedClassifier):
                by_row = member._word_weights(rows, own_directions, own_executor, long_texts)
            else:
                by_row, _ = weigh_words(member, rows, own_directions, own_executor, long_texts)
            for total, own in zip(totals, by_row, strict=True):
                for side, (so_far, added) in enumerate(zip(total.weights, own.weights, strict=True)):
                    total.weights[side] = _sum_of_read(so_far, self.weights[number] * added)
        return totals

    # Making a blend

    def find_records(self, member: int, rows: list[Row], records: list[Record]) -> list[Record | None]:
        by_hash = {record["hash"]: record for record in records}
        labels = self._infos[member].label_space

        def hash_of(row: Row) -> str:
            reference = row.score if self.is_regression else reference_of(labels, row)
            return str(new_record(row, {"reference": reference})["hash"])

        return [by_hash.get(hash_of(row)) for row in rows]

    def member_outputs(
        self, rows: list[Row], stored: list[list[Record | None]], running: Running
    ) -> MemberOutputs:
        logits = np.empty((len(stored), len(rows), len(self.labels.names)))
        for number, records in enumerate(stored):
            is_stored = np.array([record is not None for record in records])
            if is_stored.any():
                outputs = np.array([record["output"] for record in records if record])
                logits[number, is_stored] = self._calibrated(number, outputs)
            if new_rows := [row for row, record in zip(rows, records, strict=True) if record is None]:
                with running() as executor:
                    member, own_executor = self.runners(executor)[number]
                    outputs = member.all_outputs(new_rows, own_executor, Cuts())
                logits[number, ~is_stored] = self._calibrated(number, outputs)
        return _MemberLogits(self, rows, logits, stored)

    def finish(self, run: RunFolder, metrics: dict[str, Any]) -> None:
        from glotfit.tasks.classify.calibration.run import calibrate_new_run  # answering does without it

        calibrate_new_run(run, metrics, run_settings(run))


def _job(info: ClassifierInfo) -> str:
    """What members must have in common, beside their labels."""
    answers = {"regression": "a number", "multilabel": "any number of labels"}
    inputs = "a pair of texts" if isinstance(info.columns.get("text"), list) else "a text"
    return f"{answers.get(info.label_space.kind, 'one label')} for {inputs}"


def _sum_of_read(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The sum of words' weights. A word that a member did not read has -inf from it."""
    is_read_by_both = np.isfinite(first) & np.isfinite(second)
    return np.where(is_read_by_both, first + second, np.maximum(first, second))


@dataclass
class _MemberLogits(MemberOutputs):
    blend: BlendedClassifier
    rows: list[Row]
    logits: np.ndarray  # [members, rows, labels]
    stored: list[list[Record | None]]  # by member and row

    @cached_property
    def _targets(self) -> np.ndarray:
        """[rows, labels]. A row whose only label the members lack has none, and so no loss."""
        if self.blend.is_regression:
            return np.array([[row.score] for row in self.rows])
        return ScoredRows.from_rows(self.rows, self.blend.labels, self.logits[0], Calibration()).targets

    def loss(self, weights: np.ndarray) -> float:
        from scipy.special import log_softmax

        logits = np.nan_to_num(np.tensordot(weights, self.logits, 1))
        if self.blend.is_regression:  # of normal errors, with the variance that suits them best
            errors = logits / weights.sum() - self._targets
            return float(len(errors) / 2 * np.log(np.square(errors).mean() + _TINY))
        if self.blend.multilabel:
            return float((np.logaddexp(0, logits) - self._targets * logits).sum())
        return float(-(self._targets * log_softmax(logits, axis=1)).sum())

    def evaluation(self, weights: np.ndarray) -> Evaluation:
        evaluation = self.blend.evaluation(self.rows, np.tensordot(weights, self.logits, 1), warnings=[])

        def details(position: int, row: Row) -> Record:
            own = evaluation.details(position, row)
            first, *_ = stored = [records[position] or {} for records in self.stored]
            if row.id is not None and any("fold" in record for record in stored):
                own = {"id": row.id} | own
            # The final weights have learned such a row, so only its fold could measure its distance.
            return own | {DISTANCE: first[DISTANCE]} if "fold" in first and DISTANCE in first else own

        return replace(evaluation, details=details)
