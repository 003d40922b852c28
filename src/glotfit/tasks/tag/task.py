"""Training a tagger."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from glotfit.data import Split
from glotfit.data.rows.cache import Chunks, Ragged, ragged
from glotfit.engine.task import Task, TaskInputs
from glotfit.errors import DataError
from glotfit.metrics.groups import by_column, with_baseline
from glotfit.models import heads
from glotfit.models.sequences import BatchLayout, Sequences
from glotfit.models.trainable import prepare_training
from glotfit.plan import Batch, ExamplePlan
from glotfit.predictor import Evaluation, row_blocks
from glotfit.progress import phase, track
from glotfit.runs.records import ModelInfo
from glotfit.tasks.tag.decoding import UNKNOWN_TAG, TagSet
from glotfit.tasks.tag.features import FeatureReader
from glotfit.tasks.tag.gazetteer import GazetteerBaseline
from glotfit.tasks.tag.info import TaggerInfo
from glotfit.tasks.tag.lstm import TorchLstm, WordBatch
from glotfit.tasks.tag.pieces import PieceReader, windows
from glotfit.tasks.tag.predictor import Tagger
from glotfit.tasks.tag.scores import SpanCounts
from glotfit.tasks.tag.settings import ResolvedTagSettings
from glotfit.tasks.tag.spans import scorable, spans_of, true_spans, unknown_types, words_of
from glotfit.tasks.tag.start import start
from glotfit.tasks.tag.transformer import TorchTransformer
from glotfit.tasks.tag.words import Words
from glotfit.tasks.training_tokens import EncoderInputs, StoredWindows, window_arrays

_BLOCK_ROWS = 512


class Tag(Task):
    predictor: Tagger

    start = staticmethod(start)

    @staticmethod
    def open(folder: Path, info: ModelInfo, plain: bool) -> Tagger:
        info = TaggerInfo.of(info)
        backend_class = TorchLstm if info.head == "lstm" else TorchTransformer
        tagger = backend_class.open(folder, info, plain).tagger(info.tag_set, info.max_length)
        tagger.min_probability = info.min_probability
        return tagger

    def __init__(self, predictor: Tagger, settings: ResolvedTagSettings, task_inputs: TaskInputs) -> None:
        super().__init__(predictor, settings, task_inputs)
        self.train = task_inputs.corpus.train
        self.by = settings.by
        self.examples: Examples
        if isinstance(predictor.backend, TorchLstm):
            self.examples = WordExamples(predictor, settings, task_inputs)
        else:
            self.examples = WindowExamples(predictor, settings, task_inputs)
        self.plan = self.examples.plan
        # Few validation rows can score a type that was just added, so the best step would ignore it.
        is_steered = settings.patience is not None or settings.schedule == "plateau"
        self.keeps_latest_weights = (
            self.examples.is_partial and task_inputs.corpus.held_out and not is_steered
        )

    def forward(self, network: nn.Module, batch: Batch, rows: np.ndarray, layout: BatchLayout) -> Tensor:
        return self.examples.losses(network, rows, layout)

    def count(self, batch: Batch) -> int:
        return max(1, int(self.examples.target_counts[batch.rows].sum()))

    def head(self) -> list[nn.Parameter]:
        return self.examples.head()

    def with_baselines(self, evaluations: dict[str, Evaluation], refitted: bool) -> dict[str, Evaluation]:
        with phase("Scoring the baseline"):
            gazetteer = GazetteerBaseline(self.train, self.predictor.labels)
            return {
                split: self._with_baseline(evaluation, gazetteer) for split, evaluation in evaluations.items()
            }

    def _with_baseline(self, evaluation: Evaluation, gazetteer: GazetteerBaseline) -> Evaluation:
        rows = evaluation.rows
        truth = [self.predictor.labels.respelt(true_spans(row)) for row in rows]
        counts = SpanCounts(truth, [scorable(gazetteer.spans(row), row) for row in rows])
        baseline = counts.scores([row.key for row in rows])
        if self.by:
            values = [row.by for row in rows]
            baseline |= by_column(self.by, values, lambda positions: {"overall": counts.of_rows(positions)})
        scores = with_baseline(evaluation.scores, baseline) | {"baseline_by_type": baseline["by_type"]}
        return replace(evaluation, scores=scores)


class Examples(ABC):
    """The training rows as arrays, for one kind of network. A long row is several examples."""

    plan: ExamplePlan
    target_counts: np.ndarray  # [examples]: how many tags each one's loss is of
    # [examples, tags]: those that a word tagged O may have instead, as its row was not tagged for them.
    open_tags: np.ndarray | None

    @property
    def is_partial(self) -> bool:
        return self.open_tags is not None

    def possible_tags(self, targets: Tensor, examples: np.ndarray, layout: BatchLayout) -> Tensor:
        """[examples, length, tags], for the marginal likelihood of a partial annotation."""
        assert self.open_tags is not None
        open_tags = layout.put(self.open_tags[examples])
        is_outside = targets[:, :, None] == 0
        return F.one_hot(targets.clamp(min=0), open_tags.shape[1]).bool() | (is_outside & open_tags[:, None])

    @abstractmethod
    def losses(self, network: nn.Module, examples: np.ndarray, layout: BatchLayout) -> Tensor:
        """[examples]: each one's summed loss."""

    @abstractmethod
    def head(self) -> list[nn.Parameter]:
        """See `Task.head`."""


def _tagged_blocks(
    train: Split, tag_set: TagSet, title: str
) -> Iterator[tuple[list[Words], list[np.ndarray], np.ndarray]]:
    """Some texts at a time, with their words' tags and their [texts, tags] open tags."""
    has_words = False
    for rows in row_blocks(track(train, title, len(train)), _BLOCK_ROWS):
        pairs = [(words, row) for row in rows if len(words := words_of(row))]
        if pairs:
            has_words = True
            tags = [tag_set.encode(words, spans_of(row)) for words, row in pairs]
            open_tags = np.stack([tag_set.of_types(unknown_types(row)) for _, row in pairs])
            yield [words for words, _ in pairs], tags, open_tags
    if not has_words:
        raise DataError("No training row has a word. Check --text.")


def _open_tags(arrays: dict[str, np.ndarray]) -> np.ndarray | None:
    return arrays["open_tags"] if arrays["open_tags"].any() else None


class WindowExamples(Examples):
    """For a transformer. Windows overlap, but each piece is a target in only one."""

    def __init__(self, tagger: Tagger, settings: ResolvedTagSettings, task_inputs: TaskInputs) -> None:
        assert isinstance(tagger.reader, PieceReader)
        self.reader = tagger.reader
        self.backend = tagger.torch_backend
        self.tag_set = tagger.tag_set
        train = task_inputs.corpus.train
        arrays = task_inputs.cache.arrays(["tags", train.fingerprint], lambda: self._tokenize(train))
        ids = StoredWindows(arrays, "ids")
        self.texts = EncoderInputs([ids])
        self.targets = Ragged(arrays, "targets")
        self.target_counts = arrays["target_counts"]
        self.open_tags = _open_tags(arrays)
        self.plan = ExamplePlan(ids.lengths, settings.batch_size, settings.seed)

        prepare_training(self.backend.model, self.backend.network, settings, self.texts.distinct)
        self.texts.cache_frozen_outputs(self.backend.network, self.plan, settings, task_inputs.executor)

    def _tokenize(self, train: Split) -> Chunks:
        for texts, tags_by_text, open_tags in _tagged_blocks(train, self.tag_set, "Tokenizing"):
            sequences = []
            targets = []
            owners = []
            for text, pieces in enumerate(self.reader.pieces(texts)):
                piece_tags = pieces.targets(tags_by_text[text], self.tag_set.continuations)
                for window in windows(len(pieces.ids), self.reader.window_size):
                    owners.append(text)
                    sequences.append(self.reader.framed(pieces, window))
                    targets.append(np.full(len(sequences[-1]), UNKNOWN_TAG))
                    targets[-1][self.reader.core(window)] = piece_tags[window.core_start : window.core_end]
            ids, _ = window_arrays("ids", [iter([sequence]) for sequence in sequences])
            counts = np.array([(tags != UNKNOWN_TAG).sum() for tags in targets], np.int32)
            yield {
                **ids,
                **ragged("targets", [tags.tolist() for tags in targets]),
                "target_counts": counts,
                "open_tags": open_tags[owners],
            }

    def losses(self, network: nn.Module, examples: np.ndarray, layout: BatchLayout) -> Tensor:
        logits = network(self.texts.batch(examples, layout)).float()  # [examples, length, tags]
        targets = Sequences(self.targets.take(examples), layout).padded_ids(UNKNOWN_TAG)
        if self.is_partial:
            possible = logits.masked_fill(~self.possible_tags(targets, examples, layout), -math.inf)
            return ((logits.logsumexp(2) - possible.logsumexp(2)) * (targets != UNKNOWN_TAG)).sum(1)
        losses = F.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none")
        return losses.view(targets.shape).sum(1)

    def head(self) -> list[nn.Parameter]:
        return heads.stock_head_parameters(self.backend.model)


class WordExamples(Examples):
    """For the LSTM. The character models read each text once, whole, and their vectors are cached."""

    def __init__(self, tagger: Tagger, settings: ResolvedTagSettings, task_inputs: TaskInputs) -> None:
        assert isinstance(tagger.reader, FeatureReader) and isinstance(tagger.backend, TorchLstm)
        self.reader = tagger.reader
        self.backend = tagger.backend
        self.backend.remembers_vectors = True
        self.tag_set = tagger.tag_set
        self.max_length = tagger.max_length
        train = task_inputs.corpus.train
        layout = task_inputs.executor.layout
        # The vocabulary is among the weights, which the cache's own key leaves out.
        key = ["tags", train.fingerprint, int(self.reader.vocabulary.sum()), layout.device.type]
        arrays = task_inputs.cache.arrays(key, lambda: self._read(train, layout))
        self.tags = Ragged(arrays, "tags")
        lengths = {"words_lengths": self.tags.lengths}
        self.features = Ragged({"words": arrays["features"]} | lengths, "words")
        self.vectors = Ragged({"words": arrays["vectors"]} | lengths, "words")
        self.target_counts = self.tags.lengths
        self.open_tags = _open_tags(arrays)
        self.plan = ExamplePlan(self.tags.lengths, settings.batch_size, settings.seed)

    def _read(self, train: Split, layout: BatchLayout) -> Chunks:
        for texts, tags_by_text, open_tags in _tagged_blocks(train, self.tag_set, "Reading the words"):
            inputs = [self.reader.read(words) for words in texts]
            vectors = self.backend.char_models.vectors(inputs, layout.device)
            parts = [math.ceil(len(tags) / self.max_length) for tags in tags_by_text]
            example_tags = [
                part.clip(0).tolist()
                for tags, count in zip(tags_by_text, parts, strict=True)
                for part in np.array_split(tags, count)
            ]
            yield {
                **ragged("tags", example_tags),
                "open_tags": open_tags.repeat(parts, 0),
                "features": np.concatenate([text.features for text in inputs], dtype=np.int32),
                "vectors": np.concatenate(vectors, dtype=np.float16),
            }

    def losses(self, network: nn.Module, examples: np.ndarray, layout: BatchLayout) -> Tensor:
        tags, features, vectors = (
            column.take(examples) for column in (self.tags, self.features, self.vectors)
        )
        batch = WordBatch.of(tags, features, vectors, layout)
        if self.is_partial:
            batch = replace(batch, possible=self.possible_tags(batch.rows.padded_ids(0), examples, layout))
        return network(batch)

    def head(self) -> list[nn.Parameter]:
        return [*self.backend.network.output.parameters(), self.backend.network.transitions]
