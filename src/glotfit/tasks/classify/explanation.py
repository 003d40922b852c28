"""`--explain`: the words that decided an answer, and the training rows that are nearest to its text.

This module does not import torch, as a static student explains without it.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from glotfit.config.models import LongTexts
from glotfit.data import LabelSpace, Row
from glotfit.errors import SettingsError
from glotfit.metrics.classification import decisions
from glotfit.metrics.geometry import unit
from glotfit.models.backends import Executor, Explains, Relevance
from glotfit.predictor import row_blocks
from glotfit.progress import pause
from glotfit.tasks.classify.decisions import Predictions, named
from glotfit.tokens import fast_tokenizer
from glotfit.tokens.places import PlacedToken, placed_tokens, word_bounds
from glotfit.tokens.windows import Template, pair_windows, passage_windows
from glotfit.vectors.neighbors import exact_search

if TYPE_CHECKING:
    from glotfit.tasks.classify.predictor import Classifier

MOST_WORDS = 10
SIMILAR_ROWS = 3
# A pass with gradients keeps its activations, so its batches have this many times fewer tokens.
_SMALLER_BATCHES = 2


def why_unexplainable(classifier: Classifier) -> str | None:
    if not isinstance(classifier.backend, Explains):
        return "an ONNX graph has no gradients to find the words by. Give the run that it was made from"
    if fast_tokenizer(classifier.tokenizer) is None:
        return "its tokenizer does not say where in a text its tokens lie"
    return None


def refuse_unexplainable(classifier: Classifier) -> None:
    if reason := why_unexplainable(classifier):
        raise SettingsError(f"--explain cannot be used with this model: {reason}.")


# What is explained: for each row, a weight for each of the model's outputs. A word supports the answer as
# far as it raises their weighted sum.


def answer_directions(predictions: Predictions) -> np.ndarray:
    """[rows, labels]. The sum is the answer's calibrated log odds, to first order and but for a constant."""
    chosen = predictions.chosen
    probabilities = np.nan_to_num(predictions.probabilities) + 1e-30
    has_none = ~chosen.any(1, keepdims=True)
    if predictions.multilabel:
        # With no label, the words are those that speak against the likeliest ones.
        directions = np.where(has_none, -probabilities / probabilities.sum(1, keepdims=True), chosen)
    else:
        answer = np.where(has_none, decisions(probabilities, False), chosen)
        rivals = np.where(answer, 0, probabilities)
        directions = answer - rivals / rivals.sum(1, keepdims=True)
    return np.asarray(directions * predictions.calibration.scale)


def number_directions(numbers: np.ndarray, labels: LabelSpace) -> np.ndarray:
    """[rows, 1]. A word supports a number by moving it away from the training mean, to its side."""
    return np.where(numbers >= labels.mean, 1.0, -1.0)[:, None]


# The words


class WordWeights:
    """The words of a row's text, or of both texts of its pair, with what the windows so far gave each."""

    def __init__(self, row: Row) -> None:
        self.row = row
        self.bounds = [np.array(word_bounds(text), np.int64).reshape(-1, 2).T.copy() for text in row.texts]
        self.weights = [np.full(len(starts), -np.inf) for starts, _ in self.bounds]  # until a window has it

    def add(self, window: list[int], relevance: np.ndarray) -> None:
        """A word that several windows hold keeps its greatest weight."""
        pairs = list(zip(window, np.nan_to_num(relevance).tolist(), strict=False))
        for side, (starts, ends) in enumerate(self.bounds):
            tokens = [
                (token.start, token.end, value)
                for token, value in pairs
                if isinstance(token, PlacedToken) and token.side == side and token.end > token.start
            ]
            if not tokens:
                continue
            first, total = _running_total(tokens)
            last = first + len(total) - 1
            words = slice(ends.searchsorted(first, "right"), starts.searchsorted(last))
            sums = total[ends[words].clip(max=last) - first] - total[starts[words].clip(min=first) - first]
            self.weights[side][words] = np.maximum(self.weights[side][words], sums)

    def strongest(self) -> list[dict[str, Any]]:
        words = []
        for side, (text, weights) in enumerate(zip(self.row.texts, self.weights, strict=True)):
            for position in np.argsort(-weights, kind="stable")[:MOST_WORDS]:
                if weights[position] == -np.inf:  # it was cut off
                    break
                start, end = self.bounds[side][:, position].tolist()
                word = {"start": start, "end": end, "text": text[start:end]}
                word["weight"] = float(weights[position])
                if self.row.second is not None:
                    word["second"] = side == 1 or not self.row.text.strip()
                words.append(word)
        return sorted(words, key=lambda word: -word["weight"])[:MOST_WORDS]


def _running_total(tokens: list[tuple[int, int, float]]) -> tuple[int, np.ndarray]:
    """The tokens' first character, and the relevance before each character from there on.

    A token's characters share its relevance evenly, as in Chinese it may hold several words.
    """
    starts, ends, values = map(np.array, zip(*tokens, strict=True))
    first = int(starts.min())
    size = int(ends.max()) - first + 1
    shares = values / (ends - starts)
    changes = np.bincount(starts - first + 1, shares, size + 1) - np.bincount(
        ends - first + 1, shares, size + 1
    )
    return first, changes.cumsum().cumsum()[:size]


@dataclass(frozen=True)
class _Window:
    row: int
    ids: list[int]
    is_alone: bool  # whether it is all that the model reads of its row


def _windows(classifier: Classifier, rows: list[Row], long_texts: LongTexts) -> Iterator[_Window]:
    """Those of `Classifier.windows`, made of tokens that know their place."""
    tokenizer, limit = classifier.tokenizer, classifier.max_length
    template = Template(tokenizer, 1)
    space = limit - template.special_tokens
    for position, row in enumerate(rows):
        first, *second = (placed_tokens(tokenizer, text, side) for side, text in enumerate(row.texts))
        windows: Iterable[list[int]]
        if second:
            windows = pair_windows(tokenizer, first, second[0], limit)
        elif long_texts == "cut" and tokenizer.truncation_side == "left":
            windows = iter([template.fill(list(deque(first, space)))])
        else:
            beginning = list(islice(first, space + 1))
            if len(beginning) <= space or long_texts == "cut":
                windows = iter([template.fill(beginning[:space])])
            else:
                windows = passage_windows(tokenizer, chain(beginning, first), limit)
        opening = list(islice(windows, 2))
        if len(opening) == 1 or long_texts == "cut":
            yield _Window(position, opening[0], is_alone=True)
        else:
            yield from (_Window(position, ids, is_alone=False) for ids in chain(opening, windows))


def explain_words(
    classifier: Classifier,
    rows: list[Row],
    directions: np.ndarray,
    executor: Executor,
    long_texts: LongTexts = "windows",
) -> tuple[list[list[dict[str, Any]]], dict[int, np.ndarray]]:
    """Each row's `words`. And by position, the vector of each row that was read in one piece."""
    weights, vectors = weigh_words(classifier, rows, directions, executor, long_texts)
    return [own.strongest() for own in weights], vectors


def weigh_words(
    classifier: Classifier, rows: list[Row], directions: np.ndarray, executor: Executor, long_texts: LongTexts
) -> tuple[list[WordWeights], dict[int, np.ndarray]]:
    """The same, with the weights of all words."""
    backend = cast(Explains, classifier.backend)
    weights = [WordWeights(row) for row in rows]
    vectors = {}

    def run(batch: list[_Window]) -> list[Relevance]:
        own_directions = directions[[window.row for window in batch]].astype(np.float32)
        return backend.relevance([window.ids for window in batch], own_directions, executor)

    for block in row_blocks(window for window in _windows(classifier, rows, long_texts) if window.ids):
        results = executor.map(run, block, [_SMALLER_BATCHES * len(window.ids) for window in block])
        for window, result in zip(block, results, strict=True):
            pause()
            if window.is_alone:
                vectors[window.row] = result.vector
                weights[window.row].add(window.ids, result.tokens)
            else:
                support = _support(classifier.labels, result.logits, directions[window.row])
                weights[window.row].add(window.ids, support * result.tokens)
    return weights, vectors


def _support(labels: LabelSpace, outputs: np.ndarray, direction: np.ndarray) -> float:
    """From 0 to 1: how far one window of a long text gives the text's answer. Those that do, decide it."""
    margins = direction * (outputs - labels.mean) / labels.spread
    if labels.kind == "multilabel" and (direction > 0).any():
        margin = margins[direction > 0].max()  # each label may come from another window
    else:
        margin = margins.sum()
    return float(1 + np.tanh(margin / 2)) / 2


# The training rows


@dataclass(frozen=True)
class TrainingRows:
    """Labelled rows that a model has learned, with their [rows, width] vectors at length 1."""

    rows: list[Row]
    vectors: np.ndarray

    def nearest(self, vectors: np.ndarray, labels: LabelSpace) -> list[list[dict[str, Any]]]:
        """The `similar` of each of these vectors."""
        found = exact_search(unit(np.nan_to_num(vectors)), self.vectors, SIMILAR_ROWS)
        return [
            [_similar(self.rows[position], cosine, labels) for position, cosine in zip(*own, strict=True)]
            for own in zip(found.positions.tolist(), found.cosines.clip(-1, 1).tolist(), strict=True)
        ]


def _similar(row: Row, cosine: float, labels: LabelSpace) -> dict[str, Any]:
    """Its label has the form of a `prediction`."""
    encoded = labels.encode(row)
    label: Any = row.score
    if isinstance(encoded, int):
        label = labels.names[encoded]
    elif labels.kind != "regression":
        label = named(labels, decisions(np.array([encoded]), labels.kind == "multilabel")[0])
    pair = {} if row.second is None else {"text_pair": row.second}
    return {"text": row.text, **pair, "label": label, "score": cosine}


def explain(
    classifier: Classifier, rows: list[Row], directions: np.ndarray, executor: Executor, long_texts: LongTexts
) -> list[dict[str, Any]]:
    """Each row's `words` and `similar`."""
    words, vectors = explain_words(classifier, rows, directions, executor, long_texts)
    similar: list[list[dict[str, Any]]] = [[] for _ in rows]
    if classifier.training_rows and classifier.training_rows.rows:
        if long := [position for position in range(len(rows)) if position not in vectors]:
            vectors.update(zip(long, classifier.vectors([rows[own] for own in long], executor), strict=True))
        in_order = np.stack([vectors[position] for position in range(len(rows))])
        similar = classifier.training_rows.nearest(in_order, classifier.labels)
    return [{"words": own, "similar": nearest} for own, nearest in zip(words, similar, strict=True)]
