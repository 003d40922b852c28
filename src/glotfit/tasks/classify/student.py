"""Distilling a classifier."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from glotfit.config.commands import EvaluateOptions
from glotfit.config.students import ResolvedStudentSettings, StudentSettings
from glotfit.data import Corpus, Row
from glotfit.engine.task import Start
from glotfit.events import Notify
from glotfit.metrics import classification
from glotfit.metrics.groups import Scores
from glotfit.models import folding
from glotfit.models.heads import FoldedHead
from glotfit.models.pooling import pool
from glotfit.models.sequences import BatchLayout, Ids, Sequences
from glotfit.plan import Batch
from glotfit.predictor import Evaluation, Predictor, row_blocks
from glotfit.progress import phase, track
from glotfit.tasks.blend import student_source
from glotfit.tasks.classify.baseline import TfidfBaseline
from glotfit.tasks.classify.blend import BlendedClassifier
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
from glotfit.tasks.students.examples import Example, all_examples
from glotfit.tasks.students.model import TokenVectors, keep_lowest_layers
from glotfit.tasks.students.task import Distill
from glotfit.tasks.training_tokens import first_windows

# Softens both models' probabilities, so that the student also learns how the teacher ranks unlikely labels.
TEMPERATURE = 2.0
STATIC_WIDTH = 128
# An example fits the student, so a blend reads no more of its text.
_BEGINNINGS = EvaluateOptions.parse({"long_texts": "cut"})


class DistillClassifier(Distill):
    predictor: Classifier
    spec = CLASSIFY
    open = staticmethod(open_classifier)
    postprocess = staticmethod(finish_new_run)

    @classmethod
    def start(cls, settings: StudentSettings, corpus: Corpus, notify: Notify) -> Start:
        """A blend's student is made of one member, and then learns from them all."""
        member = student_source(cls._teacher(settings, notify).folder)
        if member is None:
            return super().start(settings, corpus, notify)
        start = _OfMember.start(settings.model_copy(update={"model": str(member)}), corpus, notify)
        return replace(start, settings=start.settings.model_copy(update={"model": settings.model}))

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
            own, has_more = first_windows(windows)
            yield from (Example(row, ids, is_cut, is_window=has_more or len(own) > 1) for ids in own)

    def teacher_outputs(self, teacher: Predictor) -> Iterator[np.ndarray]:
        """A blend's members have their own tokenizers, so it is given each example as text."""
        if not isinstance(teacher, BlendedClassifier):
            yield from super().teacher_outputs(teacher)
            return
        examples = all_examples(self.corpus.all_training, self.predictor.tokenizer, self.examples)
        for block in row_blocks(track(examples, "Asking the teacher", len(self.ids.lengths))):
            outputs = teacher.raw_outputs(list(map(self._as_row, block)), self.executor, _BEGINNINGS)
            yield self._as_targets(teacher, outputs).astype(np.float32)

    def _as_row(self, example: Example) -> Row:
        if not example.is_window:
            return example.row
        tokenizer = self.predictor.tokenizer
        separators = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
        parts = [
            list(ids) for is_text, ids in groupby(example.ids, lambda id_: id_ not in separators) if is_text
        ]
        first, *others = [tokenizer.decode(ids) for ids in parts] or [""]
        return Row(first, second=" ".join(others)) if example.row.second else Row(" ".join([first, *others]))

    def outputs(self, predictor: Classifier, batch: list[Ids], prompts: list[int]) -> np.ndarray:
        (outputs,) = backend_of(predictor).run(batch, ["logits"], self.executor)
        return self._as_targets(predictor, outputs)

    def _as_targets(self, predictor: Classifier, outputs: np.ndarray) -> np.ndarray:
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


class _OfMember(DistillClassifier):
    """Starts a blend's student. It is smaller than its teacher even with all of the member's layers."""

    @staticmethod
    def student_with_layers(teacher: Classifier, settings: StudentSettings) -> Classifier:
        if int(settings.student) == teacher.torch_backend.model.config.num_hidden_layers:
            return _student_of(teacher, backend_of(teacher))
        return DistillClassifier.student_with_layers(teacher, settings)


def _student_of(teacher: Classifier, backend: ClassifierBackend) -> Classifier:
    """A classifier on this backend that reads texts and names labels as the teacher does."""
    priors = teacher.priors or uniform_priors(teacher.labels)
    return Classifier(backend, teacher.tokenizer, teacher.labels, priors, teacher.max_length)
