"""Distilling an embedder. The student's vectors lie in the teacher's space, so they can search its index."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from glotfit.config.students import ResolvedStudentSettings, StudentSettings
from glotfit.data import Corpus, Row
from glotfit.metrics.groups import Scores
from glotfit.models.pooling import pool
from glotfit.models.sequences import BatchLayout, Ids, Sequences
from glotfit.models.trainable import prepare_training
from glotfit.plan import Batch
from glotfit.runs.records import MODEL_FORMAT
from glotfit.tasks.embed import losses
from glotfit.tasks.embed.base import is_rated
from glotfit.tasks.embed.info import EmbedderInfo, StaticRecipe
from glotfit.tasks.embed.predictor import Embedder
from glotfit.tasks.embed.sentence import Normalize, linear_layer
from glotfit.tasks.embed.spec import EMBED
from glotfit.tasks.embed.start import open_embedder
from glotfit.tasks.embed.static import StaticEmbedder
from glotfit.tasks.long_texts import first_windows
from glotfit.tasks.students.layers import keep_lowest_layers
from glotfit.tasks.students.output_layer import adjusted_layer
from glotfit.tasks.students.static import TokenVectors
from glotfit.tasks.students.task import Distill, Example

STATIC_WIDTH = 256
# The prompts that an example may begin with.
_SOURCE, _TARGET = range(2)


class DistillEmbedder(Distill):
    predictor: Embedder | StaticEmbedder
    spec = EMBED
    # With higher ones it fits the topics of the training texts at the cost of all others.
    static_lr = 1e-2
    static_head_lr = 1e-5
    open = staticmethod(open_embedder)

    @staticmethod
    def student_with_layers(teacher: Embedder, settings: StudentSettings) -> Embedder:
        """The mean of a low layer's tokens, and a new linear layer that takes it to the teacher's space."""
        keep_lowest_layers(teacher.model, int(settings.student))
        after: list[nn.Module] = [linear_layer(teacher.model.config.hidden_size, teacher.vector_width)]
        if teacher.recipe.normalizes:
            after.append(Normalize())
        teacher.recipe = replace(teacher.recipe, modes=["mean"], include_prompt=True, after=after)
        return teacher

    @staticmethod
    def features(teacher: Embedder, batch: Sequences) -> Tensor:
        """Before any normalisation, as the length of a token's vector says how much that token matters."""
        hidden = teacher.network.get_submodule("encoder")(batch)
        vectors = torch.cat([pool(hidden, batch.mask, mode) for mode in teacher.recipe.modes], -1)
        for module in teacher.recipe.after:
            if not isinstance(module, Normalize):
                vectors = module(vectors)
        return vectors

    @staticmethod
    def static_student(teacher: Embedder, vectors: TokenVectors, texts: list[str]) -> StaticEmbedder:
        recipe = teacher.recipe
        static = StaticRecipe(
            prompts=recipe.prompts,
            default_prompt=recipe.predict_prompt_name,
            lower_case=recipe.lower_case,
            normalizes=recipe.normalizes,
        )
        info = EmbedderInfo(
            format_version=MODEL_FORMAT,
            task=EMBED.name,
            max_length=teacher.max_length,
            temperature=teacher.temperature,
            long_texts=teacher.long_texts,
            static=static,
        )
        return StaticEmbedder(vectors.network(texts, STATIC_WIDTH, outputs=None), teacher.tokenizer, info)

    @staticmethod
    def main_score(student: Embedder, corpus: Corpus) -> str:
        return "spearman" if corpus.valid and is_rated(corpus.valid) else "retrieval_accuracy"

    def examples(self, rows: list[Row]) -> Iterator[Example]:
        """Each text is an example of its own. An unlabelled one is learned under both prompts."""
        student = self.predictor
        has_two_prompts = len(set(student.prompts)) == 2
        sides = {
            _SOURCE: [(row, row.text) for row in rows],
            _TARGET: [(row, text) for row in rows for text in (*row.targets[:1], *row.negatives)],
        }
        if has_two_prompts:
            sides[_TARGET] += [(row, row.text) for row in rows if not row.targets]
        for side, pairs in sides.items():
            row_of = {text: row for row, text in pairs}  # a source may have a row for each of its targets
            by_text, cut = student.windows(list(row_of), student.prompts[side], student.long_texts)
            for row, windows, is_cut in zip(row_of.values(), by_text, cut, strict=True):
                yield from (Example(row, ids, is_cut, side) for ids in first_windows(windows)[0])

    def outputs(
        self, predictor: Embedder | StaticEmbedder, batch: list[Ids], prompts: list[int]
    ) -> np.ndarray:
        layout = self.executor.layout
        skipped = [predictor.skipped(prompt) for prompt in predictor.prompts]
        vectors = _vectors(
            predictor, predictor.network, Sequences(batch, layout), [skipped[p] for p in prompts]
        )
        return layout.fetch(vectors)

    def distance(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return losses.relative_distances(outputs, targets)

    def last_layer(self) -> tuple[nn.Linear, Callable[[Sequences], Tensor]] | None:
        student = self.predictor
        if isinstance(student, StaticEmbedder):
            network = student.network
            return network.head.output, lambda batch: network.with_vectors(batch)[1]
        layer = student.recipe.after[0].get_submodule("linear")
        assert isinstance(layer, nn.Linear)
        encoder = student.network.get_submodule("encoder")
        return layer, lambda batch: pool(encoder(batch), batch.mask)

    def fit_layer(self, inputs: np.ndarray, targets: np.ndarray) -> dict[str, np.ndarray]:
        student = self.predictor
        if isinstance(student, StaticEmbedder):  # it gives the mean of the teacher's token vectors already
            return adjusted_layer(student.network.head.output.weight.detach().numpy(), inputs, targets)
        return super().fit_layer(inputs, targets)

    def prepare_student(self, settings: ResolvedStudentSettings) -> None:
        student = self.predictor
        if isinstance(student, StaticEmbedder):
            student.network.prepare_training(settings, self.texts.distinct)
            # It has the scale of the teacher's vectors, which no one learning rate would suit.
            student.network.head.output.weight.requires_grad_(False)
        else:
            prepare_training(student.model, student.network, settings, self.texts.distinct)

    def forward(self, network: nn.Module, batch: Batch, rows: np.ndarray, layout: BatchLayout) -> Tensor:
        """[sequences, width]"""
        return _vectors(self.predictor, network, self.sequences(rows, layout), [0] * len(rows))

    def head(self) -> list[nn.Parameter]:
        student = self.predictor
        if isinstance(student, StaticEmbedder):
            return student.network.shared_parameters()
        return list(student.recipe.after[0].parameters())

    def agreement(self, outputs: np.ndarray, targets: np.ndarray) -> Scores:
        lengths = np.linalg.norm(outputs, axis=1) * np.linalg.norm(targets, axis=1)
        return {"cosine": float(((outputs * targets).sum(1) / lengths.clip(1e-12)).mean())}


def _vectors(
    embedder: Embedder | StaticEmbedder, network: nn.Module, batch: Sequences, skipped: list[int]
) -> Tensor:
    """`network` is the embedder's, perhaps in a back end's wrapper."""
    if isinstance(embedder, Embedder):
        return network(batch, skipped)
    return F.normalize(network(batch), dim=-1) if embedder.normalizes else network(batch)
