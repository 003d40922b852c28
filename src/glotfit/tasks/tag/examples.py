"""The training rows as arrays, for each kind of tagger. A long row is several examples."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from glotfit.data import Split
from glotfit.data.rows.cache import Chunks, Ragged, ragged
from glotfit.engine.task import TaskInputs
from glotfit.errors import DataError
from glotfit.models import heads
from glotfit.models.sequences import BatchLayout, Sequences
from glotfit.models.trainable import prepare_training
from glotfit.plan import ExamplePlan
from glotfit.predictor import row_blocks
from glotfit.progress import track
from glotfit.tasks import long_texts
from glotfit.tasks.tag.decoding import UNKNOWN_TAG, TagSet
from glotfit.tasks.tag.features import feature_ids
from glotfit.tasks.tag.lstm import LstmTagger
from glotfit.tasks.tag.lstm_network import WordBatch
from glotfit.tasks.tag.pieces import windows
from glotfit.tasks.tag.settings import ResolvedTagSettings
from glotfit.tasks.tag.spans import spans_of, words_of
from glotfit.tasks.tag.transformer import TransformerTagger
from glotfit.tasks.tag.words import Words
from glotfit.tasks.texts import Texts

_BLOCK_ROWS = 512


class Examples(ABC):
    plan: ExamplePlan
    target_counts: np.ndarray  # [examples]: how many tags each one's loss is of

    @abstractmethod
    def losses(self, network: nn.Module, examples: np.ndarray, layout: BatchLayout) -> Tensor:
        """[examples]: each one's summed loss."""

    @abstractmethod
    def head(self) -> list[nn.Parameter]:
        """See `Task.head`."""


def _tagged_blocks(
    train: Split, tag_set: TagSet, title: str
) -> Iterator[tuple[list[Words], list[np.ndarray]]]:
    """Some texts at a time, with their words' tags."""
    has_words = False
    for rows in row_blocks(track(train, title, len(train)), _BLOCK_ROWS):
        pairs = [(words, spans_of(row)) for row in rows if len(words := words_of(row))]
        if pairs:
            has_words = True
            yield [words for words, _ in pairs], [tag_set.encode(*pair) for pair in pairs]
    if not has_words:
        raise DataError("No training row has a word. Check --text.")


class WindowExamples(Examples):
    """For a transformer. Windows overlap, but each piece is a target in only one."""

    def __init__(
        self, tagger: TransformerTagger, settings: ResolvedTagSettings, task_inputs: TaskInputs
    ) -> None:
        self.tagger = tagger
        train = task_inputs.corpus.train
        arrays = task_inputs.cache.arrays(["tag", train.fingerprint], lambda: self._tokenize(train))
        ids = long_texts.StoredWindows(arrays, "ids")
        self.texts = Texts([ids])
        self.targets = Ragged(arrays, "targets")
        self.target_counts = arrays["target_counts"]
        self.plan = ExamplePlan(ids.lengths, settings.batch_size, settings.seed)

        prepare_training(tagger.model, tagger.network, settings, self.texts.distinct)
        self.texts.cache_frozen_outputs(tagger.network, self.plan, settings, task_inputs.executor)

    def _tokenize(self, train: Split) -> Chunks:
        tagger = self.tagger
        for texts, tags_by_text in _tagged_blocks(train, tagger.tag_set, "Tokenizing"):
            sequences = []
            targets = []
            for pieces, word_tags in zip(tagger.pieces(texts), tags_by_text, strict=True):
                piece_tags = pieces.targets(word_tags, tagger.tag_set.continuations)
                for window in windows(len(pieces.ids), tagger.window_size):
                    sequences.append(tagger.framed(pieces, window))
                    targets.append(np.full(len(sequences[-1]), UNKNOWN_TAG))
                    targets[-1][tagger.own_part(window)] = piece_tags[window.own_start : window.own_end]
            ids, _ = long_texts.training_arrays("ids", [iter([sequence]) for sequence in sequences])
            counts = np.array([(own != UNKNOWN_TAG).sum() for own in targets], np.int32)
            yield {**ids, **ragged("targets", [own.tolist() for own in targets]), "target_counts": counts}

    def losses(self, network: nn.Module, examples: np.ndarray, layout: BatchLayout) -> Tensor:
        logits = network(self.texts.batch(examples, layout)).float()  # [examples, length, tags]
        targets = Sequences(self.targets.take(examples), layout).padded_ids(UNKNOWN_TAG)
        losses = F.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none")
        return losses.view(targets.shape).sum(1)

    def head(self) -> list[nn.Parameter]:
        return heads.stock_head_parameters(self.tagger.model)


class WordExamples(Examples):
    """For the LSTM. The character models read each text once, whole, and their vectors are cached."""

    def __init__(self, tagger: LstmTagger, settings: ResolvedTagSettings, task_inputs: TaskInputs) -> None:
        self.tagger = tagger
        tagger.remembers_vectors = True
        train = task_inputs.corpus.train
        layout = task_inputs.executor.layout
        # The vocabulary is among the weights, which the cache's own key leaves out.
        key = ["tag", train.fingerprint, int(tagger.vocabulary.sum()), layout.device.type]
        arrays = task_inputs.cache.arrays(key, lambda: self._read(train, layout))
        self.tags = Ragged(arrays, "tags")
        lengths = {"words_lengths": self.tags.lengths}
        self.features = Ragged({"words": arrays["features"]} | lengths, "words")
        self.vectors = Ragged({"words": arrays["vectors"]} | lengths, "words")
        self.target_counts = self.tags.lengths
        self.plan = ExamplePlan(self.tags.lengths, settings.batch_size, settings.seed)

    def _read(self, train: Split, layout: BatchLayout) -> Chunks:
        tagger = self.tagger
        for texts, tags_by_text in _tagged_blocks(train, tagger.tag_set, "Reading the words"):
            parts = [np.array_split(tags, -(-len(tags) // tagger.max_length)) for tags in tags_by_text]
            yield {
                **ragged("tags", [part.clip(0).tolist() for own in parts for part in own]),
                "features": np.concatenate(
                    [feature_ids(words, tagger.vocabulary) for words in texts], dtype=np.int32
                ),
                "vectors": np.concatenate(tagger.char_models.vectors(texts, layout.device), dtype=np.float16),
            }

    def losses(self, network: nn.Module, examples: np.ndarray, layout: BatchLayout) -> Tensor:
        tags, features, vectors = (own.take(examples) for own in (self.tags, self.features, self.vectors))
        return network(WordBatch.of(tags, features, vectors, layout))

    def head(self) -> list[nn.Parameter]:
        return [*self.tagger.network.output.parameters(), self.tagger.network.transitions]
