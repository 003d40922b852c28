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
from glotfit.tasks.tag.steps import make_steps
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

    def at_least(self, min_probability: float) -> "Decoded":
        kept = [position for position, score in enumerate(self.scores) if score >= min_probability]
        return Decoded([self.spans[at] for at in kept], [self.scores[at] for at in kept], self.loss)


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

    @cached_property
    def may_begin(self) -> np.ndarray:
        """[tags]: those that a first word may have, and any other that is not joined to the one before."""
        if self.plain or not self.native:
            return np.ones(len(self.names), bool)
        return np.array([split_tag(name)[0] != "I" for name in self.names])

    @cached_property
    def continues_span(self) -> np.ndarray:
        """[tags]: those that add a word to the span before it."""
        return np.array([self.scheme == "io" or split_tag(name)[0] in ("I", "E") for name in self.names])

    def by_type(self, probabilities: np.ndarray) -> np.ndarray:
        """From [words, tags] to [words, types]."""
        tags, firsts = self._tags_by_type
        return np.add.reduceat(probabilities[:, tags], firsts, axis=1)

    @cached_property
    def _tags_by_type(self) -> tuple[list[int], np.ndarray]:
        """The tags of one type after those of another, and where each type's begin."""
        own: dict[str, list[int]] = {label: [] for label in self.types.names}
        for number, name in enumerate(self.names):
            for span in tags_to_spans([name], self.scheme):
                own[span.label].append(number)
        sizes = [len(tags) for tags in own.values()]
        return [tag for tags in own.values() for tag in tags], np.cumsum([0, *sizes[:-1]])


class CrfDecoder:
    """A linear-chain CRF in which an invalid step is impossible. A transformer has no other transitions."""

    def __init__(self, tag_set: TagSet, transitions: np.ndarray | None = None) -> None:
        """`transitions` is [tags + 1, tags + 1], from and to. The last stands for the text's two ends."""
        self.tag_set = tag_set
        self.first = np.where(tag_set.may_begin, 0.0, -np.inf)
        self.last = np.zeros(len(tag_set.names))
        self.learned = None
        if transitions is not None:
            self.first += transitions[-1, :-1]
            self.last += transitions[:-1, -1]
            self.learned = transitions[:-1, :-1].astype(np.float64)
        self.steps = make_steps(tag_set.may_begin, tag_set.continuations, self.learned)

    def decode(
        self,
        words: Words,
        emissions: Emissions,
        truth: Sequence[Span] | None = None,
        min_probability: float | None = None,
    ) -> Decoded:
        """The spans of the best path. With `min_probability`, those on it or beside it that score as much.

        What the candidates are does not depend on that number, so a lower one only adds spans.
        """
        if not len(words):
            return Decoded([], [], 0.0)
        logits = emissions.logits.astype(np.float64)
        logits = np.maximum(logits - logits.max(1, keepdims=True), -_LOGIT_RANGE)
        logits[0] += self.first
        logits[-1] += self.last
        joined = emissions.joined

        path = self.viterbi(logits, joined)
        ranges = self._word_ranges(words, path, joined)
        if not ranges and truth is None and min_probability is None:
            return Decoded([], [], np.nan)
        marginals, log_partition = self.marginals(logits, joined)
        probabilities = marginals[np.arange(len(path)), path]
        scored = [(span, float(probabilities[span.start : span.end].mean())) for span in ranges]
        if min_probability is not None:
            scored = [(span, score) for span, score in scored if score >= min_probability]
            scored = sorted(scored + self._runners_up(marginals, joined, ranges, min_probability))
        spans = [
            Span(int(words.starts[first]), int(words.ends[end - 1]), label)
            for (first, end, label), _ in scored
        ]

        loss = np.nan
        if truth is not None and self.tag_set.native:
            loss = log_partition - self._path_score(logits, joined, self.tag_set.encode(words, truth))
        scores = [min(1.0, score) for _, score in scored]
        return Decoded(spans, scores, float(loss) if np.isfinite(loss) else np.nan)

    def viterbi(self, logits: np.ndarray, joined: np.ndarray) -> list[int]:
        """The likeliest valid sequence of tags."""
        greedy = logits.argmax(1)
        if self.learned is None and self._has_valid_steps(greedy, joined):
            return greedy.tolist()  # each word's best tag, where that is valid, as it mostly is
        best = logits[0]
        backpointers = []
        for word_logits, is_joined in zip(logits[1:], joined[1:].tolist(), strict=True):
            reached, pointers = self.steps.best(best, is_joined)
            backpointers.append(pointers)
            best = reached + word_logits
        path = [int(best.argmax())]
        for pointers in reversed(backpointers):
            path.append(int(pointers[path[-1]]))
        return path[::-1]

    def marginals(self, logits: np.ndarray, joined: np.ndarray) -> tuple[np.ndarray, float]:
        """[words, tags] probabilities by the forward-backward algorithm, and the log partition function."""
        is_joined = joined.tolist()
        weights = np.exp(logits)
        forward = np.empty_like(weights)
        scales = np.empty(len(weights))  # each word's row is scaled to a sum of 1
        for word, emission in enumerate(weights):
            alpha = emission * self.steps.forward(forward[word - 1], is_joined[word]) if word else emission
            scales[word] = alpha.sum()
            forward[word] = alpha / scales[word]
        backward = np.ones_like(weights)
        for word in range(len(weights) - 1, 0, -1):
            ahead = weights[word] * backward[word]
            backward[word - 1] = self.steps.backward(ahead, is_joined[word]) / scales[word]
        marginals = forward * backward
        return marginals / marginals.sum(1, keepdims=True), float(np.log(scales).sum())

    def _has_valid_steps(self, path: np.ndarray, joined: np.ndarray) -> bool:
        continues = self.tag_set.continuations[path[:-1]] == path[1:]
        return bool((continues | (self.tag_set.may_begin[path[1:]] & ~joined[1:])).all())

    def _path_score(self, logits: np.ndarray, joined: np.ndarray, path: np.ndarray) -> float:
        if (path == UNKNOWN_TAG).any() or not self._has_valid_steps(path, joined):
            return np.nan
        steps = 0.0 if self.learned is None else self.learned[path[:-1], path[1:]].sum()
        return float(logits[np.arange(len(path)), path].sum() + steps)

    def _runners_up(
        self, marginals: np.ndarray, joined: np.ndarray, taken: list[Span], min_probability: float
    ) -> list[tuple[Span, float]]:
        """Spans among the words that the best path leaves outside, each with its type's mean probability."""
        tag_set = self.tag_set
        if tag_set.plain or not tag_set.types.names:
            return []
        is_outside = np.ones(len(marginals), bool)
        for first, end, _ in taken:
            is_outside[first:end] = False
        tokens = np.flatnonzero(~joined)  # the first word of each
        is_outside, marginals = is_outside[tokens], marginals[tokens]

        by_type = tag_set.by_type(marginals)
        types, probabilities = by_type.argmax(1), by_type.max(1)
        continuing = tag_set.by_type(marginals * tag_set.continues_span)[np.arange(len(tokens)), types]
        # Two tokens are linked if, given that either is in a span, the other more likely than not is in it.
        is_linked = 2 * continuing[1:] > np.maximum(probabilities[1:], probabilities[:-1])
        is_linked &= (types[1:] == types[:-1]) & is_outside[1:] & is_outside[:-1]

        firsts = np.flatnonzero(np.append(True, ~is_linked))
        scores = np.add.reduceat(probabilities, firsts) / np.diff(firsts, append=len(tokens))
        bounds = [*tokens[firsts].tolist(), len(joined)]
        return [
            (Span(bounds[at], bounds[at + 1], tag_set.types.names[types[firsts[at]]]), float(scores[at]))
            for at in np.flatnonzero(is_outside[firsts] & (scores >= min_probability))
        ]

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
