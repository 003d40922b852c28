"""From each word's logits to the best valid sequence of tags, and on to spans."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glotfit.tasks.tag.spans import (
    OUTSIDE,
    Scheme,
    Span,
    SpanTypes,
    find_scheme,
    spans_to_tags,
    split_tag,
    tags_to_spans,
)
from glotfit.tasks.tag.words import Words

UNKNOWN_TAG = -100  # torch's `ignore_index`

# Logits are kept this near to a word's best one, so that some valid sequence always has a probability.
_LOGIT_RANGE = 100.0


class Emissions(NamedTuple):
    """What a network makes of a text."""

    logits: np.ndarray  # [words, tags]
    joined: np.ndarray  # [words]: true where no span may begin, or end before it


class Decoded(NamedTuple):
    spans: list[Span]  # in characters
    scores: list[float]  # for each span, the mean probability of its words' tags
    loss: float  # of the right tags, summed over the words, or NaN


@dataclass(frozen=True)
class TagSet:
    """A network's outputs.

    `native` tags are those that glotfit trained: BIO or plain, and learned for every word and piece. A model
    from elsewhere may follow any scheme, and learned its tags for the first piece of each token alone.
    """

    names: Sequence[str]
    plain: bool
    native: bool = True

    @cached_property
    def scheme(self) -> Scheme:
        if self.plain:
            return "plain"
        return "bio" if self.native or find_scheme([self.names]) != "io" else "io"

    @cached_property
    def types(self) -> SpanTypes:
        labels = [span.label for name in self.names for span in tags_to_spans([name], self.scheme)]
        return SpanTypes("multilabel", tuple(dict.fromkeys(labels)), plain=self.plain)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.names)}

    @cached_property
    def continuations(self) -> np.ndarray:
        """[tags]: the tag of what belongs to the same token as a word with this tag."""
        if self.plain or not self.native:
            return np.arange(len(self.names))
        inside = [name if name == OUTSIDE else f"I-{name[2:]}" for name in self.names]
        return np.array([self._numbers[name] for name in inside])

    def encode(self, words: Words, spans: Sequence[Span]) -> np.ndarray:
        """[words]: the number of each word's tag."""
        tags = spans_to_tags(self.types.respelt(spans), words.bounds(), self.plain)
        return np.array([self._numbers.get(tag, UNKNOWN_TAG) for tag in tags], np.int64)

    def of_types(self, types: Sequence[str]) -> np.ndarray:
        """[tags], true for the BIO tags of these types."""
        is_theirs = np.zeros(len(self.names), bool)
        is_theirs[[self._numbers[f"{prefix}-{label}"] for label in types for prefix in "BI"]] = True
        return is_theirs

    def allowed(self) -> tuple[np.ndarray, np.ndarray]:
        """[tags] for a first word, and [2, tags, tags] from a word to the next: a free one, and a joined."""
        within_token = self.continuations[:, None] == np.arange(len(self.names))
        may_begin = np.ones(len(self.names), bool)
        if self.native and not self.plain:
            may_begin = np.array([split_tag(name)[0] != "I" for name in self.names])
        return may_begin, np.stack([may_begin | within_token, within_token])


class CrfDecoder:
    """A linear-chain CRF in which an invalid step is impossible. A transformer has no other transitions."""

    def __init__(self, tag_set: TagSet, transitions: np.ndarray | None = None) -> None:
        """`transitions` is [tags + 1, tags + 1], from and to. The last stands for the text's two ends."""
        self.tag_set = tag_set
        size = len(tag_set.names)
        learned = np.zeros((size + 1, size + 1)) if transitions is None else transitions.astype(np.float64)
        may_begin, may_follow = tag_set.allowed()
        self.first = np.where(may_begin, learned[-1, :-1], -np.inf)
        self.last = learned[:-1, -1]
        self.steps = np.where(may_follow, learned[:-1, :-1], -np.inf)  # [2, tags, tags]
        self._step_weights = np.exp(self.steps)
        self._steps_are_free = transitions is None

    def decode(self, words: Words, emissions: Emissions, truth: Sequence[Span] | None = None) -> Decoded:
        if not len(words):
            return Decoded([], [], 0.0)
        logits = emissions.logits.astype(np.float64)
        logits = np.maximum(logits - logits.max(1, keepdims=True), -_LOGIT_RANGE)
        logits[0] += self.first
        logits[-1] += self.last
        kinds = emissions.joined.astype(int).tolist()  # which of the two kinds of step leads to each word

        path = self.viterbi(logits, kinds)
        ranges = self._word_ranges(words, path, emissions.joined)
        if not ranges and truth is None:
            return Decoded([], [], np.nan)
        marginals, log_partition = self.marginals(logits, kinds)
        probabilities = marginals[np.arange(len(path)), path]
        spans = [
            Span(int(words.starts[first]), int(words.ends[end - 1]), label) for first, end, label in ranges
        ]
        scores = [min(1.0, float(probabilities[first:end].mean())) for first, end, _ in ranges]

        loss = np.nan
        if truth is not None and self.tag_set.native:
            loss = log_partition - self._path_score(logits, kinds, self.tag_set.encode(words, truth))
        return Decoded(spans, scores, float(loss) if np.isfinite(loss) else np.nan)

    def viterbi(self, logits: np.ndarray, kinds: list[int]) -> list[int]:
        """The likeliest valid sequence of tags."""
        greedy = logits.argmax(1)
        if self._steps_are_free and not self.steps[kinds[1:], greedy[:-1], greedy[1:]].any():
            return greedy.tolist()  # each word's best tag, where that is valid, as it mostly is
        best = logits[0]
        backpointers = []
        for word in range(1, len(logits)):
            candidates = best[:, None] + self.steps[kinds[word]]  # [from, to]
            backpointers.append(candidates.argmax(0))
            best = candidates.max(0) + logits[word]
        path = [int(best.argmax())]
        for pointers in reversed(backpointers):
            path.append(int(pointers[path[-1]]))
        return path[::-1]

    def marginals(self, logits: np.ndarray, kinds: list[int]) -> tuple[np.ndarray, float]:
        """[words, tags] probabilities by the forward-backward algorithm, and the log partition function."""
        weights = np.exp(logits)
        forward = np.empty_like(weights)
        scales = np.empty(len(weights))  # each word's row is scaled to a sum of 1
        for word, emission in enumerate(weights):
            alpha = emission * (forward[word - 1] @ self._step_weights[kinds[word]]) if word else emission
            scales[word] = alpha.sum()
            forward[word] = alpha / scales[word]
        backward = np.ones_like(weights)
        for word in range(len(weights) - 1, 0, -1):
            backward[word - 1] = (
                self._step_weights[kinds[word]] @ (weights[word] * backward[word]) / scales[word]
            )
        return forward * backward, float(np.log(scales).sum())

    def _path_score(self, logits: np.ndarray, kinds: list[int], path: np.ndarray) -> float:
        if (path == UNKNOWN_TAG).any():
            return np.nan
        return float(
            logits[np.arange(len(path)), path].sum() + self.steps[kinds[1:], path[:-1], path[1:]].sum()
        )

    def _word_ranges(self, words: Words, path: list[int], joined: np.ndarray) -> list[Span]:
        """The spans, counted in words. Words that are joined count as one, with the first one's tag."""
        begins_token = ~joined
        if self.tag_set.plain and words.tokens is None:
            # Nothing says where the tokens of raw text end, so touching words with one tag are one token.
            begins_token[1:] &= (words.starts[1:] > words.ends[:-1]) | (np.diff(path) != 0)
        firsts = [*np.flatnonzero(begins_token).tolist(), len(path)]
        tags = [self.tag_set.names[path[word]] for word in firsts[:-1]]
        spans = tags_to_spans(tags, self.tag_set.scheme)
        return [Span(firsts[span.start], firsts[span.end], span.label) for span in spans]
