"""How a classifier's outputs for a text's windows become one. The evidence may lie in a single window.

So no rule here is a mean, which would let harmless text around it drown it.
"""

import numpy as np

from glotfit.data import LabelSpace
from glotfit.tasks.classify.data import uniform_priors
from glotfit.tasks.long_texts import Array, Join, library_of

# A weight grows with this power of the evidence.
SHARPNESS = 2
# For each class. With more, the result would depend on how much harmless text there is.
BEST_WINDOWS = 8
# A class's prior counts as at least this much of a uniform one, or mere noise for a rare one would decide.
_LEAST_PRIOR = 0.1
_MOST_SURE = 1 - 1e-6
_TINY = 1e-30


def window_join(labels: LabelSpace, priors: list[float], usual: float) -> Join:
    """The rule for this kind of labels. `usual` is a regression's mean, in the units of the outputs."""
    if labels.kind == "regression":
        # A model from elsewhere has no known mean. Its one output is mostly a logit, as a reranker's is.
        return ExtremeWindows(usual) if priors else AnyWindow()
    if labels.kind == "multilabel":
        return AnyWindow()
    return BestWindows(priors or uniform_priors(labels))


class AnyWindow(Join):
    """Several labels, or a relevance: a text has each as surely as its surest window has (MaxP)."""

    def summary(self, outputs: Array) -> Array:
        return library_of(outputs).amax(outputs, 0)[None]

    def result(self, summary: Array, windows: int) -> Array:
        return summary[0]


class BestWindows(Join):
    """One class: each class puts forward the windows in which it is likeliest, and those are mixed.

    A class weighs by how many times likelier its best window makes it than it was in training. What is
    usual therefore yields to what is rare, whichever class that is. Its windows share that weight by
    their odds, so a decisive one gets nearly all, and a stray one is tempered by the others.
    """

    def __init__(self, priors: list[float]) -> None:
        self._log_priors = np.log(np.maximum(priors, _LEAST_PRIOR / len(priors))).astype(np.float32)

    def summary(self, outputs: Array) -> Array:
        if not _is_on_host(outputs):
            return outputs  # selecting would wait for the device, and `result` passes over the others anyway
        return outputs[_are_best(_log_softmax(outputs, 1)).any(1)]

    def result(self, summary: Array, windows: int) -> Array:
        library = library_of(summary)
        log_probabilities = _log_softmax(summary, 1)  # [windows, classes]
        probabilities = library.exp(log_probabilities)
        log_priors = _beside(summary, self._log_priors)
        by_class = _softmax(SHARPNESS * (library.amax(log_probabilities, 0) - log_priors))
        log_odds = log_probabilities - library.log1p(-probabilities.clip(max=_MOST_SURE))
        log_odds = library.where(_are_best(log_probabilities), log_odds, -np.inf)
        by_window = (_softmax(log_odds) * by_class).sum(1)
        logits = library.log((by_window[:, None] * probabilities).sum(0).clip(min=_TINY))
        return logits - logits.mean()


def _is_on_host(values: Array) -> bool:
    return str(values.device) == "cpu"


def _beside(other: Array, values: np.ndarray) -> Array:
    """`values` in the library and on the device of `other`."""
    if isinstance(other, np.ndarray):
        return values
    from glotfit.models.sequences import to_device

    return to_device(values, other.device)


def _are_best(log_probabilities: Array) -> Array:
    """[windows, classes], true for the windows in which each class is likeliest."""
    ranks = (-log_probabilities).argsort(0).argsort(0)
    return ranks < BEST_WINDOWS


def _log_softmax(values: Array, axis: int) -> Array:
    library = library_of(values)
    shifted = values - library.amax(values, axis, keepdims=True)
    return shifted - library.log(library.exp(shifted).sum(axis, keepdims=True))


def _softmax(values: Array) -> Array:
    """Along the first axis."""
    return library_of(values).exp(_log_softmax(values, 0))


class ExtremeWindows(Join):
    """A number: the lowest and the highest window are mixed, each by its distance from the usual value."""

    def __init__(self, usual: float) -> None:
        self._usual = usual

    def summary(self, outputs: Array) -> Array:
        library = library_of(outputs)
        return library.stack([library.amin(outputs, 0), library.amax(outputs, 0)])

    def result(self, summary: Array, windows: int) -> Array:
        weights = abs(summary - self._usual) ** SHARPNESS + _TINY  # [2, 1]
        return (summary * (weights / weights.sum(0))).sum(0)


class WithDistance(Join):
    """For outputs that end in a distance from the training texts. A text is as near as its nearest window."""

    def __init__(self, of_logits: Join) -> None:
        self._of_logits = of_logits

    def summary(self, outputs: np.ndarray) -> np.ndarray:
        logits = self._of_logits.summary(outputs[:, :-1])
        return np.column_stack([logits, np.full(len(logits), outputs[:, -1].min())])

    def result(self, summary: np.ndarray, windows: int) -> np.ndarray:
        return np.append(self._of_logits.result(summary[:, :-1], windows), summary[0, -1])
