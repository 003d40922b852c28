"""A tagger in use. This module needs no torch, so that an export can answer in the same way."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from glotfit.config.commands import EvaluateOptions, PredictOptions
from glotfit.data import Row
from glotfit.data.findings import listed
from glotfit.data.formats.conll import SENTENCE_SOURCE
from glotfit.data.output.text import REDACTED, TAGS, TOKENS
from glotfit.events import Notify
from glotfit.models.backends import Backend, Executor
from glotfit.predictor import Evaluation, TagPredictor, row_blocks
from glotfit.tasks.passages import is_long, passage_bounds
from glotfit.tasks.tag.decoding import CrfDecoder, Decoded, Emissions, TagSet
from glotfit.tasks.tag.features import FeatureReader, LstmBackend
from glotfit.tasks.tag.pieces import PieceReader
from glotfit.tasks.tag.scores import SpanCounts
from glotfit.tasks.tag.spans import (
    ConlluRow,
    Span,
    SpanTypes,
    redacted,
    scorable,
    spans_of,
    spans_to_tags,
    tokens_of,
    tokens_or_words,
    true_spans,
    words_of,
)
from glotfit.tasks.tag.words import Words, split_words

# A row may be a whole document, and has logits for each of its words.
_BLOCK_ROWS = 1024


class Tagger(TagPredictor):
    """Its reader turns words into the backend's inputs, and a CRF turns the logits into spans."""

    labels: SpanTypes
    own_options = frozenset({"min_probability", "redact"})
    # What `calibrate` chose. Without it, the answer is the best path.
    min_probability: float | None = None

    def __init__(
        self, backend: Backend, reader: PieceReader | FeatureReader, tag_set: TagSet, max_length: int
    ) -> None:
        """A transformer reads `max_length` pieces at a time. An LSTM trains on that many words at a time."""
        self.backend = backend
        self.reader = reader
        self.tag_set = tag_set
        self.labels = tag_set.types
        self.max_length = max_length

    def emissions(self, texts: list[Words], executor: Executor) -> list[Emissions]:
        """The logits of each word, for texts that have at least one word each."""
        return self.reader.emissions(texts, self.backend, executor)

    def save(self, folder: Path) -> dict[str, Any]:
        return self.torch_backend.save(folder) | {
            "tags": list(self.tag_set.names),
            "plain_tags": self.tag_set.plain,
            "own_tags": self.tag_set.native,
            "max_length": self.max_length,
            "long_texts": "windows",
        }

    def decoder(self) -> CrfDecoder:
        """For the weights as they are now."""
        transitions = self.backend.transitions() if isinstance(self.backend, LstmBackend) else None
        return CrfDecoder(self.tag_set, transitions)

    def decoded(
        self, rows: Iterable[Row], executor: Executor, min_probability: float | None, with_loss: bool = False
    ) -> Iterator[tuple[Row, Words, Decoded]]:
        """See `CrfDecoder.decode`."""
        decode = partial(self.decoder().decode, min_probability=min_probability)
        for block in row_blocks(rows, _BLOCK_ROWS):
            texts = [None if _is_read_in_passages(row) else words_of(row) for row in block]
            emissions = iter(self.emissions([words for words in texts if words], executor))
            for row, words in zip(block, texts, strict=True):
                truth = spans_of(row) if with_loss else None
                if words is None:
                    yield row, *self._decoded_passages(row.text, truth, decode, executor)
                elif len(words):
                    yield row, words, decode(words, next(emissions), truth)
                else:
                    yield row, words, Decoded([], [], 0.0)

    def _decoded_passages(
        self, text: str, truth: list[Span] | None, decode: Callable[..., Decoded], executor: Executor
    ) -> tuple[Words, Decoded]:
        """A very long text, of which only one passage's pieces and logits are held at a time."""
        bounds = [np.empty((2, 0), np.int64)]
        spans: list[Span] = []
        scores: list[float] = []
        loss = 0.0
        for start, end in passage_bounds(text):
            words = Words.of(text[start:end])
            if not len(words):
                continue
            own_truth = truth and _shifted([span for span in truth if start <= span.start < end], -start)
            decoded = decode(words, self.emissions([words], executor)[0], own_truth)
            bounds.append(np.stack([words.starts, words.ends]) + start)
            spans += _shifted(decoded.spans, start)
            scores += decoded.scores
            loss += decoded.loss
        starts, ends = np.hstack(bounds)
        return Words(text, starts, ends, np.zeros(len(starts), bool), None), Decoded(spans, scores, loss)

    def predict(
        self, rows: Iterable[Row], executor: Executor, options: PredictOptions, notify: Notify
    ) -> Iterator[tuple[Row, dict[str, Any]]]:
        min_probability = self.min_probability if options.min_probability is None else options.min_probability
        for row, words, decoded in self.decoded(rows, executor, min_probability):
            spans = [
                {"start": start, "end": end, "text": row.text[start:end], "label": label, "score": score}
                for (start, end, label), score in zip(decoded.spans, decoded.scores, strict=True)
            ]
            columns: dict[str, Any] = {"prediction": None if row.problem else spans}
            if options.redact:
                columns[REDACTED] = None if row.problem else redacted(row.text, decoded.spans)
            if words.tokens is not None:
                # The offsets count in this text, which the input may not have had.
                columns |= {"text": row.text} | self._tokens_and_tags(row, decoded.spans)
            yield row, columns

    def tagged_tokens(self, row: Row, columns: dict[str, Any]) -> dict[str, Any]:
        spans = [Span(span["start"], span["end"], span["label"]) for span in columns["prediction"] or []]
        tagged: dict[str, Any] = self._tokens_and_tags(row, spans)
        if " ".join(tagged[TOKENS]) != row.text:
            tagged["text"] = row.text
        if REDACTED in columns:
            tagged[REDACTED] = columns[REDACTED]
        if isinstance(row, ConlluRow) and not row.problem:
            tagged[SENTENCE_SOURCE] = row.source
        return tagged

    def _tokens_and_tags(self, row: Row, spans: list[Span]) -> dict[str, list[str]]:
        tokens = tokens_or_words(row)
        return {
            TOKENS: [row.text[start:end] for start, end in tokens],
            TAGS: spans_to_tags(spans, tokens, self.tag_set.plain),
        }

    def token_counts(self, rows: list[Row], options: PredictOptions) -> tuple[list[int], list[bool]]:
        """A word counts as a token. Nothing is cut."""
        return [_word_count(row.text) + 2 for row in rows], [False] * len(rows)

    def evaluate(self, rows: Iterable[Row], executor: Executor, options: EvaluateOptions) -> Evaluation:
        langs = []
        truth = []
        answers = []
        word_counts = []
        for row, words, decoded in self.decoded(rows, executor, self.min_probability, with_loss=True):
            langs.append(row.key)
            truth.append(self.labels.respelt(true_spans(row)))
            answers.append(_scorable(decoded, row))
            word_counts.append(len(words))
        counts = SpanCounts(truth, [answer.spans for answer in answers])
        losses = np.column_stack([[answer.loss for answer in answers], word_counts])
        scores = counts.scores(langs, losses)

        def details(position: int, row: Row) -> dict[str, Any]:
            found = zip(answers[position].spans, answers[position].scores, strict=True)
            return {
                "reference": [list(span) for span in truth[position]],
                "output": [[*span, round(score, 4)] for span, score in found],
            }

        def scores_of(positions: np.ndarray) -> dict[str, Any]:
            return {"overall": counts.of_rows(positions, losses)}

        return Evaluation(scores, rows, details, self._warnings(scores), scores_of=scores_of)

    def _warnings(self, scores: dict[str, Any]) -> list[str]:
        if not scores["overall"]["spans"]:
            return ["These rows have no spans, so every score is 0."]
        absent = [label for label, type_scores in scores["by_type"].items() if not type_scores["spans"]]
        if absent and not self.tag_set.native:
            return [
                f"The model finds {listed(absent)}, which the data lacks. Those spans lower the precision."
            ]
        return []


def _scorable(decoded: Decoded, row: Row) -> Decoded:
    score_of = dict(zip(decoded.spans, decoded.scores, strict=True))
    spans = scorable(decoded.spans, row)
    return decoded._replace(spans=spans, scores=[score_of[span] for span in spans])


def _is_read_in_passages(row: Row) -> bool:
    return is_long(row.text) and tokens_of(row) is None


def _shifted(spans: list[Span], offset: int) -> list[Span]:
    return [Span(start + offset, end + offset, label) for start, end, label in spans]


def _word_count(text: str) -> int:
    return sum(len(split_words(text[start:end])) for start, end in passage_bounds(text))
