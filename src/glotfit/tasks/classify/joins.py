"""How a classifier's outputs for a text's windows become one. The evidence may lie in a single window.

So no rule here is a mean, which would let harmless text around it drown it.
"""

import numpy as np
import torch
from torch import Tensor

from glotfit.tasks.long_texts import Join

# A window's weight grows with this power of its evidence.
SHARPNESS = 2
# A class counts as having at least this much of an even share, or mere noise for a rare one would decide.
_LEAST_SHARE = 0.1
_TINY = 1e-30


class AnyWindow(Join):
    """Several labels: a text has each as surely as its surest window has."""

    def summary(self, outputs: Tensor) -> Tensor:
        return outputs.amax(0, keepdim=True)

    def result(self, summary: Tensor, windows: int) -> Tensor:
        return summary[0]


class BestWindows(Join):
    """One class: each class puts forward the window in which it is likeliest, and those are mixed.

    A window weighs by how many times likelier it makes its class than the class was in training. One that
    says what is usual therefore yields to one that says something rare, whichever class that is.
    """

    def __init__(self, shares: list[float]) -> None:
        self._log_shares = torch.tensor(np.log(np.maximum(shares, _LEAST_SHARE / len(shares)))).float()

    def summary(self, outputs: Tensor) -> Tensor:
        return outputs[outputs.log_softmax(1).argmax(0).unique()]

    def result(self, summary: Tensor, windows: int) -> Tensor:
        log_probabilities = summary.log_softmax(1)  # [windows, classes]
        highest, best_windows = log_probabilities.max(0)  # [classes]
        by_class = (SHARPNESS * (highest - self._log_shares.to(summary.device))).softmax(0)
        by_window = by_class.new_zeros(len(summary)).index_add(0, best_windows, by_class)
        logits = (by_window[:, None] * log_probabilities.exp()).sum(0).clamp(min=_TINY).log()
        return logits - logits.mean()


class ExtremeWindows(Join):
    """A number: the lowest and the highest window are mixed, each by its distance from the usual value."""

    def __init__(self, usual: float) -> None:
        self._usual = usual

    def summary(self, outputs: Tensor) -> Tensor:
        return torch.stack([outputs.amin(0), outputs.amax(0)])

    def result(self, summary: Tensor, windows: int) -> Tensor:
        weights = (summary - self._usual).abs() ** SHARPNESS + _TINY  # [2, 1]
        return (summary * (weights / weights.sum(0))).sum(0)
