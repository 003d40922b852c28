"""A language model in use: scores of texts, samples, and vectors for words. This module needs no torch."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from glotfit.config.commands import EvaluateOptions, GenerateOptions, PredictOptions
from glotfit.data import Row
from glotfit.engine.batching import by_length
from glotfit.events import Notice, Notify
from glotfit.metrics.groups import Scores, defined, members
from glotfit.models.backends import Backend, Executor
from glotfit.models.recurrent.dictionary import UNKNOWN_ID, Dictionary
from glotfit.predictor import Evaluation, LanguageModel, row_blocks
from glotfit.progress import phase, track
from glotfit.runs.predictions import Record
from glotfit.tasks.lm.data import passages

if TYPE_CHECKING:
    from glotfit.models.recurrent.flair import FlairModel

# Neighbouring documents are scored as one text of about this length, with the state carried along.
PASSAGE_CHARACTERS = 2048
PASSAGES_IN_MEMORY = 256
WORD_VECTOR_TOKENS = 2048  # in a batch
LEAST_SCORED_TOKENS = 1000
_LARGEST_EXPONENT = 700  # math.exp overflows a little above it

Items = TypeVar("Items", str, list[str], list[int], np.ndarray)


def _scores(totals: np.ndarray) -> Scores:
    """`totals` is [4]: nats, tokens, characters and unknown tokens."""
    nats, tokens, characters, unknown = totals.tolist()
    loss = nats / tokens
    return {
        "loss": defined(loss),
        "perplexity": defined(math.exp(loss)) if loss < _LARGEST_EXPONENT else None,
        "bits_per_char": defined(nats / math.log(2) / characters),
        "unknown_rate": unknown / tokens,
    }


class LmBackend(Backend):
    """Runs a language model. Ids are in the model's reading order."""

    @abstractmethod
    def token_losses(self, batch: list[np.ndarray], executor: Executor) -> np.ndarray:
        """[sequences, longest - 1]: the loss of each token but the first, in nats."""

    @abstractmethod
    def next_logits(self, ids: list[int], state: Any) -> tuple[np.ndarray, Any]:
        """[vocabulary] logits for the token after `ids`, and the state to go on from. None starts a text."""

    @abstractmethod
    def hidden_states(self, batch: list[np.ndarray]) -> np.ndarray:
        """[sequences, longest, width]: the output at each token."""


class LmPredictor(LanguageModel):
    backend: LmBackend

    def __init__(self, backend: LmBackend, dictionary: Dictionary, backward: bool) -> None:
        self.backend = backend
        self.dictionary = dictionary
        self.backward = backward
        self.delimiter_ids = self._in_reading_order(dictionary.closing)

    def save(self, folder: Path) -> dict[str, Any]:
        return self.torch_backend.save(folder) | {
            "backward": self.backward,
            "level": self.dictionary.level,
            "delimiter": self.dictionary.delimiter,
            "dictionary": self.dictionary.items,
        }

    def as_flair(self) -> "FlairModel":
        """The same weights, as a Flair file holds them."""
        from glotfit.models.recurrent.flair import FlairModel  # it imports torch

        network: Any = self.torch_backend.network
        return FlairModel(network.shape, self.dictionary, self.backward, network.state_dict())

    def data_options(self, options: EvaluateOptions, labelled: bool) -> EvaluateOptions:
        """Text to score is split into documents as in training. `predict` takes a line at a time."""
        if not labelled or "document_delimiter" in options.model_fields_set:
            return options
        return options.model_copy(update={"document_delimiter": self.dictionary.delimiter})

    def _in_reading_order(self, items: Items) -> Items:
        """Reversed for a backward model. The same call turns its results back into the text's order."""
        return items[::-1] if self.backward else items

    def document_ids(self, text: str) -> np.ndarray:
        """Its ids in reading order, with the delimiter that ends it."""
        return np.concatenate([self._in_reading_order(self.dictionary.encode(text)), self.delimiter_ids])

    def totals(self, texts_by_passage: list[list[str]], executor: Executor) -> list[np.ndarray]:
        """For each passage, [documents, 4]: nats, tokens, characters and unknown tokens."""
        texts_by_passage = [self._in_reading_order(texts) for texts in texts_by_passage]
        encoded = [[self.document_ids(text) for text in texts] for texts in texts_by_passage]
        lengths = np.array([sum(map(len, documents)) for documents in encoded])
        # A passage goes through the network in slices, so it costs far less than its length. Those of one
        # cost are given in the order of their lengths, so that a batch has little padding.
        order = np.argsort(-lengths, kind="stable")
        costs = np.maximum(16, lengths[order] // 64).tolist()
        in_order = executor.map(
            lambda batch: self._nats(batch, executor), [encoded[at] for at in order], costs
        )
        nats_by_passage = [in_order[at] for at in np.argsort(order)]

        totals = []
        for texts, documents, nats in zip(texts_by_passage, encoded, nats_by_passage, strict=True):
            tokens = [len(ids) for ids in documents]
            characters = [len(text) + len(self.dictionary.delimiter) for text in texts]
            unknown = [(ids == UNKNOWN_ID).sum() for ids in documents]
            totals.append(self._in_reading_order(np.column_stack([nats, tokens, characters, unknown])))
        return totals

    def _nats(self, batch: list[list[np.ndarray]], executor: Executor) -> Iterator[np.ndarray]:
        """For each passage of the batch, the summed loss of each of its documents."""
        # A passage begins after a delimiter, so its first token is predicted like any other.
        joined = [np.concatenate([self.delimiter_ids[-1:], *documents]) for documents in batch]
        token_losses = self.backend.token_losses(joined, executor)
        for passage_losses, documents in zip(token_losses, batch, strict=True):
            bounds = np.cumsum([0, *map(len, documents)])
            yield np.add.reduceat(passage_losses[: bounds[-1]], bounds[:-1])

    def predict(
        self, rows: Iterable[Row], executor: Executor, options: PredictOptions, notify: Notify
    ) -> Iterator[tuple[Row, dict[str, Any]]]:
        for block in row_blocks(rows):
            totals_by_row = self.totals([[row.text] for row in block], executor)
            for row, totals in zip(block, totals_by_row, strict=True):
                scores = _scores(totals[0])
                columns = {"prediction": scores["perplexity"], **scores}
                yield row, dict.fromkeys(columns) if row.problem else columns

    def evaluate(self, rows: Iterable[Row], executor: Executor, options: EvaluateOptions) -> Evaluation:
        totals_by_lang: dict[str, np.ndarray] = {}
        rows_by_lang: dict[str, int] = {}
        parts = []
        with phase("Scoring") as scoring:
            for block in row_blocks(passages(rows, PASSAGE_CHARACTERS), PASSAGES_IN_MEMORY):
                texts_by_passage = [[row.text for row in passage] for passage in block]
                for passage, totals in zip(block, self.totals(texts_by_passage, executor), strict=True):
                    for lang, own in members([row.key for row in passage]).items():
                        totals_by_lang[lang] = totals_by_lang.get(lang, 0) + totals[own].sum(0)
                        rows_by_lang[lang] = rows_by_lang.get(lang, 0) + len(own)
                    parts.append(totals)
                    scoring.advance(len(passage))
        totals_by_row = np.concatenate(parts)  # [rows, 4]
        overall = np.sum(list(totals_by_lang.values()), axis=0)
        scores = {
            "overall": {"rows": len(totals_by_row), **_scores(overall)},
            "by_lang": {
                lang: {"rows": rows_by_lang[lang], **_scores(totals_by_lang[lang])}
                for lang in sorted(totals_by_lang)
            },
        }

        def details(position: int, row: Row) -> dict[str, Any]:
            nats, tokens, characters, _ = totals_by_row[position].tolist()
            return {"output": nats / tokens, "tokens": int(tokens), "characters": int(characters)}

        warnings = []
        _, scored_tokens, _, _ = overall
        if scored_tokens < LEAST_SCORED_TOKENS:
            warnings.append(
                f"This text is too small to score a model well: it has {scored_tokens:.0f} tokens. "
                f"Give it at least {LEAST_SCORED_TOKENS:,}."
            )
        sample = self.generate(GenerateOptions.parse({"length": 200, "seed": 0}), lambda notice: None)

        def scores_of(positions: np.ndarray) -> dict[str, Any]:
            return {"overall": {"rows": len(positions), **_scores(totals_by_row[positions].sum(0))}}

        return Evaluation(scores, rows, details, warnings, [{"sample": sample}], scores_of)

    def samples(self, notify: Notify) -> list[Record]:
        samples = []
        for temperature in (0.5, 0.8, 1.0):
            options = GenerateOptions.parse({"length": 300, "seed": 0, "temperature": temperature})
            samples.append({"temperature": temperature, "text": self.generate(options, notify)})
        return samples

    def generate(self, options: GenerateOptions, notify: Notify) -> str:
        """A backward model writes what comes before the prompt."""
        prompt_ids = self._in_reading_order(self.dictionary.encode(options.prompt))
        if unknown := int((prompt_ids == UNKNOWN_ID).sum()):
            notify(Notice(f"{unknown} of the prompt's tokens are unknown to the model.", warning=True))

        random = np.random.default_rng(options.seed)
        state = None
        inputs = [int(self.delimiter_ids[-1]), *prompt_ids.tolist()]
        generated = []
        for _ in track(range(options.length), "Generating", options.length, "tokens"):
            logits, state = self.backend.next_logits(inputs, state)
            logits[UNKNOWN_ID] = -np.inf
            # Adding Gumbel noise and taking the largest is a draw from the softmax.
            token_id = int(np.argmax(logits + options.temperature * random.gumbel(size=len(logits))))
            generated.append(token_id)
            inputs = [token_id]

        continuation = self.dictionary.decode(self._in_reading_order(generated))
        parts = self._in_reading_order([options.prompt, continuation])
        separator = " " if self.dictionary.level == "word" else ""
        return separator.join(part for part in parts if part)

    def word_vectors(self, sentences: list[list[str]]) -> list[np.ndarray]:
        """As in Flair: the output at the space after each word, in the model's reading order."""
        encoded = [self._ids_and_word_ends(sentence) for sentence in sentences]
        vectors = {}
        with phase("Computing word vectors", len(sentences), "sentences") as progress:
            for positions in by_length([len(ids) for ids, _ in encoded], WORD_VECTOR_TOKENS, padded=True):
                states = self.backend.hidden_states([encoded[at][0] for at in positions])
                for at, text_states in zip(positions, states, strict=True):
                    vectors[at] = text_states[encoded[at][1]]
                progress.advance(len(positions))
        return [vectors[at] for at in range(len(sentences))]

    def _ids_and_word_ends(self, sentence: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """The ids in reading order, and where each word's space is among them, in the sentence's order."""
        words = self._in_reading_order(sentence)
        if self.dictionary.level == "char":
            words = [self._in_reading_order(word) for word in words]
        pieces = [self.dictionary.closing, *(self.dictionary.encode(word + " ") for word in words)]
        word_ends = np.cumsum([len(piece) for piece in pieces])[1:] - 1
        return np.concatenate(pieces), self._in_reading_order(word_ends)
