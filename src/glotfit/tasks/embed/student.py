"""Distilling an embedder. The student's vectors lie in the teacher's space, so they can search its index."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch import Tensor, nn

from glotfit.config.students import ResolvedStudentSettings, StudentSettings
from glotfit.data import Corpus, Row
from glotfit.metrics.groups import Scores
from glotfit.models.loading.pretrained import load_config
from glotfit.models.pooling import pool
from glotfit.models.sequences import BatchLayout, Ids, Sequences
from glotfit.plan import Batch
from glotfit.tasks.embed import losses
from glotfit.tasks.embed.info import StaticRecipe
from glotfit.tasks.embed.model import (
    StaticEncoder,
    TransformerEncoder,
    open_embedder,
    static_embedder,
    torch_encoder,
    transformer_of,
)
from glotfit.tasks.embed.predictor import Embedder
from glotfit.tasks.embed.scoring import is_rated
from glotfit.tasks.embed.sentence import Dense, Normalize, linear_layer, pool_all
from glotfit.tasks.embed.spec import EMBED
from glotfit.tasks.students.examples import Example
from glotfit.tasks.students.model import TokenVectors, adjusted_layer, keep_lowest_layers, rotating_layer
from glotfit.tasks.students.task import Distill
from glotfit.tasks.training_tokens import first_windows

STATIC_WIDTH = 256
# The prompts that an example may begin with.
_SOURCE, _TARGET = range(2)


class DistillEmbedder(Distill):
    predictor: Embedder
    spec = EMBED
    # With higher ones it fits the topics of the training texts at the cost of all others.
    static_lr = 1e-2
    static_head_lr = 1e-5
    lr_factor = 2
    open = staticmethod(open_embedder)

    @staticmethod
    def student_with_layers(teacher: Embedder, settings: StudentSettings) -> Embedder:
        """The mean of a low layer's tokens, and a new linear layer that takes it to the teacher's space."""
        transformer = transformer_of(teacher)
        # The teacher's vectors are exact targets, and dropout would only blur them.
        transformer.model.config = load_config(Path(transformer.model.name_or_path), dropout=0)
        keep_lowest_layers(transformer.model, int(settings.student))
        after: list[nn.Module] = [linear_layer(transformer.model.config.hidden_size, transformer.width)]
        if transformer.normalizes:
            after.append(Normalize())
        recipe = replace(transformer.recipe, modes=["mean"], include_prompt=True, after=after)
        encoder = TransformerEncoder(transformer.model, teacher.tokenizer, recipe, settings.plain)
        return Embedder(encoder, teacher.tokenizer, recipe, teacher.info)

    @staticmethod
    def features(teacher: Embedder, batch: Sequences) -> Tensor:
        """Before any normalisation, as the length of a token's vector says how much that token matters."""
        network = transformer_of(teacher).network
        vectors = pool_all(network.encoder(batch), batch.mask, network.modes)
        for module in network.after:
            if not isinstance(module, Normalize):
                vectors = module(vectors)
        return vectors

    @staticmethod
    def static_student(teacher: Embedder, vectors: TokenVectors, texts: list[str]) -> Embedder:
        recipe = StaticRecipe(
            prompts=teacher.prompting.prompts,
            default_prompt=teacher.prompting.predict_prompt_name,
            lower_case=teacher.prompting.lower_case,
            normalizes=teacher.encoder.normalizes,
        )
        info = teacher.info.model_copy(update={"static": recipe, "dimensions": ()})
        return static_embedder(vectors.network(texts, STATIC_WIDTH, outputs=None), teacher.tokenizer, info)

    @staticmethod
    def main_score(student: Embedder, corpus: Corpus) -> str:
        return "spearman" if corpus.valid and is_rated(corpus.valid) else "retrieval_accuracy"

    def examples(self, rows: list[Row]) -> Iterator[Example]:
        """Each text is an example of its own. An unlabelled one is learned under both prompts."""
        student = self.predictor
        prompts = student.prompting.training_prompts
        sides = {
            _SOURCE: [(row, row.text) for row in rows],
            _TARGET: [(row, text) for row in rows for text in (*row.targets[:1], *row.negatives)],
        }
        if prompts[_SOURCE] != prompts[_TARGET]:
            sides[_TARGET] += [(row, row.text) for row in rows if not row.targets]
        for side, pairs in sides.items():
            row_of = {text: row for row, text in pairs}  # a source may have a row for each of its targets
            by_text, cut = student.windows(list(row_of), prompts[side], student.long_texts)
            for row, windows, is_cut in zip(row_of.values(), by_text, cut, strict=True):
                yield from (Example(row, ids, is_cut, side) for ids in first_windows(windows)[0])

    def outputs(self, predictor: Embedder, batch: list[Ids], prompts: list[int]) -> np.ndarray:
        layout = self.executor.layout
        encoder = torch_encoder(predictor)
        lengths = [predictor.prompt_tokens.get(prompt, 0) for prompt in predictor.prompting.training_prompts]
        prompt_tokens = [lengths[side] for side in prompts]
        return layout.fetch(encoder.forward(encoder.network, Sequences(batch, layout), prompt_tokens))

    def distance(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return losses.relative_distances(outputs, targets)

    def last_layer(self) -> tuple[nn.Linear, Callable[[Sequences], Tensor]] | None:
        student = torch_encoder(self.predictor)
        if isinstance(student, StaticEncoder):
            static = student.network
            return static.head.output, lambda batch: static.with_vectors(batch)[1]
        network = student.network
        dense = network.after[0]
        assert isinstance(dense, Dense)
        return dense.linear, lambda batch: pool(network.encoder(batch), batch.mask)

    def fit_layer(self, inputs: np.ndarray, targets: np.ndarray) -> dict[str, np.ndarray]:
        student = self.predictor.backend
        if isinstance(student, StaticEncoder):  # it gives the mean of the teacher's token vectors already
            return adjusted_layer(student.network.head.output.weight.detach().numpy(), inputs, targets)
        return rotating_layer(inputs, targets)

    def prepare_student(self, settings: ResolvedStudentSettings) -> None:
        torch_encoder(self.predictor).prepare_training(settings, self.inputs.distinct)

    def forward(self, network: nn.Module, batch: Batch, rows: np.ndarray, layout: BatchLayout) -> Tensor:
        """[sequences, width]. A student's pooling takes in the prompt."""
        return torch_encoder(self.predictor).forward(network, self.sequences(rows, layout), [0] * len(rows))

    def head(self) -> list[nn.Parameter]:
        return torch_encoder(self.predictor).head()

    def agreement(self, outputs: np.ndarray, targets: np.ndarray) -> Scores:
        lengths = np.linalg.norm(outputs, axis=1) * np.linalg.norm(targets, axis=1)
        return {"cosine": float(((outputs * targets).sum(1) / lengths.clip(1e-12)).mean())}
