"""Distilling a classifier."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from glotfit.config.students import ResolvedStudentSettings, StudentSettings
from glotfit.data import Corpus, Row
from glotfit.metrics import classification
from glotfit.metrics.groups import Scores
from glotfit.models import folding
from glotfit.models.heads import FoldedHead
from glotfit.models.pooling import pool
from glotfit.models.sequences import BatchLayout, Ids, Sequences
from glotfit.plan import Batch
from glotfit.predictor import Evaluation
from glotfit.progress import phase
from glotfit.tasks.classify.baseline import TfidfBaseline
from glotfit.tasks.classify.predictor import Classifier
from glotfit.tasks.classify.spec import CLASSIFY
from glotfit.tasks.classify.start import BEST_BY, open_classifier
from glotfit.tasks.classify.static import StaticClassifier
from glotfit.tasks.classify.transformer import TransformerClassifier
from glotfit.tasks.long_texts import first_windows
from glotfit.tasks.students.layers import keep_lowest_layers
from glotfit.tasks.students.static import TokenVectors
from glotfit.tasks.students.task import Distill, Example

# Softens both models' probabilities, so that the student also learns how the teacher ranks unlikely labels.
TEMPERATURE = 2.0
STATIC_WIDTH = 128


class DistillClassifier(Distill):
    predictor: Classifier
    spec = CLASSIFY
    open = staticmethod(open_classifier)

    @staticmethod
    def student_with_layers(teacher: TransformerClassifier, settings: StudentSettings) -> Classifier:
        keep_lowest_layers(teacher.model, int(settings.student))
        model = teacher.model
        head = teacher.mean_head
        # In a low layer the first token knows little of its text, so the mean takes its place where it can.
        if folding.can_fold(model.config):
            model = model.base_model
            output = nn.Linear(model.config.hidden_size, len(teacher.labels.names))
            head = FoldedHead(output, 0.0, model.config)
        student = TransformerClassifier(model, head, settings.plain, *_kept_of(teacher))
        if not isinstance(head, FoldedHead):
            student.units = teacher.units  # of the output layer that they share
        student.long_texts = teacher.long_texts
        return student

    @staticmethod
    def features(teacher: TransformerClassifier, batch: Sequences) -> Tensor:
        return pool(teacher.network.encoder(batch), batch.mask)

    @staticmethod
    def static_student(teacher: Classifier, vectors: TokenVectors, texts: list[str]) -> Classifier:
        network = vectors.network(texts, STATIC_WIDTH, outputs=len(teacher.labels.names))
        student = StaticClassifier(network, *_kept_of(teacher))
        student.long_texts = teacher.long_texts
        return student

    @staticmethod
    def main_score(student: Classifier, corpus: Corpus) -> str:
        return BEST_BY[student.labels.kind]

    def examples(self, rows: list[Row]) -> Iterator[Example]:
        by_row, cut = self.predictor.windows(rows, self.predictor.long_texts)
        for row, windows, is_cut in zip(rows, by_row, cut, strict=True):
            yield from (Example(row, ids, is_cut) for ids in first_windows(windows)[0])

    def outputs(self, predictor: Classifier, batch: list[Ids], prompts: list[int]) -> np.ndarray:
        layout = self.executor.layout
        outputs = layout.fetch(predictor.network(Sequences(batch, layout)))
        if predictor.is_regression:
            return self.predictor.units.to_outputs(predictor.units.to_labels(outputs))
        # Calibration also undoes the bias that balanced training gave the teacher.
        logits = outputs * np.array(predictor.calibration.scale) + np.array(predictor.calibration.bias)
        if predictor.multilabel:
            return logits
        return logits - logits.mean(1, keepdims=True)  # a softmax ignores what all its logits share

    def distance(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.predictor.is_regression:
            return (outputs - targets).square()[:, 0]
        outputs = outputs / TEMPERATURE
        targets = targets / TEMPERATURE
        if self.predictor.multilabel:
            losses = F.binary_cross_entropy_with_logits(outputs, targets.sigmoid(), reduction="none")
            least = F.binary_cross_entropy_with_logits(targets, targets.sigmoid(), reduction="none")
            divergences = (losses - least).mean(1)
        else:
            divergences = F.kl_div(outputs.log_softmax(1), targets.softmax(1), reduction="none").sum(1)
        return divergences * TEMPERATURE**2  # which keeps the gradients' size

    def last_layer(self) -> tuple[nn.Linear, Callable[[Sequences], Tensor]] | None:
        student = self.predictor
        if isinstance(student, StaticClassifier):
            return student.output_layer, lambda batch: student.network.with_vectors(batch)[1]
        network: Any = student.network
        if not isinstance(getattr(network, "head", None), FoldedHead):
            return None
        return student.output_layer, lambda batch: network.head.vectors(network.encoder(batch), batch.mask)

    def prepare_student(self, settings: ResolvedStudentSettings) -> None:
        self.predictor.prepare_training(settings, self.texts.distinct)

    def forward(self, network: nn.Module, batch: Batch, rows: np.ndarray, layout: BatchLayout) -> Tensor:
        """[sequences, labels] logits."""
        return network(self.sequences(rows, layout))

    def head(self) -> list[nn.Parameter]:
        return self.predictor.head()

    def agreement(self, outputs: np.ndarray, targets: np.ndarray) -> Scores:
        if self.predictor.is_regression:
            return {}
        multilabel = self.predictor.multilabel
        own, teachers = (
            classification.decisions(classification.probabilities(logits, multilabel), multilabel)
            for logits in (outputs, targets)
        )
        return {"same_answer": float((own == teachers).all(1).mean())}

    def with_baselines(self, evaluations: dict[str, Evaluation], refitted: bool) -> dict[str, Evaluation]:
        if not self.corpus.train:
            return evaluations
        with phase("Fitting the linear baseline"):
            return TfidfBaseline(self.predictor).added_to(evaluations, self.corpus, refitted)


def _kept_of(teacher: Classifier) -> tuple[Any, Any, list[float], int]:
    """The tokenizer, the labels, their shares and the length limit. A model from elsewhere has no shares."""
    labels = teacher.labels
    count = len(labels.names)
    even_shares = [labels.mean] if teacher.is_regression else [1 / count] * count
    return teacher.tokenizer, labels, teacher.shares or even_shares, teacher.max_length
