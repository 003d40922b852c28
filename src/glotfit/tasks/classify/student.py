"""Distilling a classifier."""

from collections.abc import Callable, Iterator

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
from glotfit.tasks.classify.data import uniform_priors
from glotfit.tasks.classify.mistakes import finish_new_run
from glotfit.tasks.classify.model import (
    ClassifierBackend,
    StaticStudentBackend,
    TransformerBackend,
    backend_of,
    open_classifier,
)
from glotfit.tasks.classify.predictor import Classifier
from glotfit.tasks.classify.spec import BEST_BY, CLASSIFY
from glotfit.tasks.students.examples import Example
from glotfit.tasks.students.model import TokenVectors, keep_lowest_layers
from glotfit.tasks.students.task import Distill
from glotfit.tasks.training_tokens import first_windows

# Softens both models' probabilities, so that the student also learns how the teacher ranks unlikely labels.
TEMPERATURE = 2.0
STATIC_WIDTH = 128


class DistillClassifier(Distill):
    predictor: Classifier
    spec = CLASSIFY
    open = staticmethod(open_classifier)
    postprocess = staticmethod(finish_new_run)

    @staticmethod
    def student_with_layers(teacher: Classifier, settings: StudentSettings) -> Classifier:
        original = teacher.backend
        assert isinstance(original, TransformerBackend)
        keep_lowest_layers(original.model, int(settings.student))
        model = original.model
        head = original.mean_head
        # In a low layer the first token knows little of its text, so the mean takes its place where it can.
        if folding.can_fold(model.config):
            model = model.base_model
            output = nn.Linear(model.config.hidden_size, len(teacher.labels.names))
            head = FoldedHead(output, 0.0, model.config)
        backend = TransformerBackend(model, head, teacher.labels, teacher.tokenizer, settings.plain)
        if not isinstance(head, FoldedHead):
            backend.units = original.units  # of the output layer that they share
        return _student_of(teacher, backend)

    @staticmethod
    def features(teacher: Classifier, batch: Sequences) -> Tensor:
        return pool(backend_of(teacher).network.encoder(batch), batch.mask)

    @staticmethod
    def static_student(teacher: Classifier, vectors: TokenVectors, texts: list[str]) -> Classifier:
        network = vectors.network(texts, STATIC_WIDTH, outputs=len(teacher.labels.names))
        return _student_of(teacher, StaticStudentBackend(network, teacher.labels))

    @staticmethod
    def main_score(student: Classifier, corpus: Corpus) -> str:
        return BEST_BY[student.labels.kind]

    def examples(self, rows: list[Row]) -> Iterator[Example]:
        by_row, cut = self.predictor.windows(rows, self.predictor.long_texts)
        for row, windows, is_cut in zip(rows, by_row, cut, strict=True):
            yield from (Example(row, ids, is_cut) for ids in first_windows(windows)[0])

    def outputs(self, predictor: Classifier, batch: list[Ids], prompts: list[int]) -> np.ndarray:
        (outputs,) = backend_of(predictor).run(batch, ["logits"], self.executor)
        if predictor.is_regression:
            return backend_of(self.predictor).units.to_outputs(outputs)
        # Calibration also undoes the bias that balanced training gave the teacher.
        logits = predictor.calibration.logits(outputs)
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
        backend = backend_of(self.predictor)
        if isinstance(backend, TransformerBackend) and backend.head_kind != "folded":
            return None
        return backend.output_layer, lambda batch: backend.network.with_vectors(batch)[1]

    def prepare_student(self, settings: ResolvedStudentSettings) -> None:
        backend_of(self.predictor).prepare_training(settings, self.inputs.distinct)

    def forward(self, network: nn.Module, batch: Batch, rows: np.ndarray, layout: BatchLayout) -> Tensor:
        """[sequences, labels] logits."""
        return network(self.sequences(rows, layout))

    def head(self) -> list[nn.Parameter]:
        return backend_of(self.predictor).head_parameters()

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


def _student_of(teacher: Classifier, backend: ClassifierBackend) -> Classifier:
    """A classifier on this backend that reads texts and names labels as the teacher does."""
    priors = teacher.priors or uniform_priors(teacher.labels)
    return Classifier(backend, teacher.tokenizer, teacher.labels, priors, teacher.max_length)
