"""How a classifier's outputs for a text's windows become one. The evidence may lie in a single window.

So no rule here is a mean, which would let harmless text around it drown it.
"""

import numpy as np
import torch
from torch import Tensor

from glotfit.tasks.long_texts import Join

# A weight grows with this power of the evidence.
SHARPNESS = 2
# For each class. With more, the result would depend on how much harmless text there is.
BEST_WINDOWS = 8
# A class counts as having at least this much of an even share, or mere noise for a rare one would decide.
_LEAST_SHARE = 0.1
_MOST_SURE = 1 - 1e-6
_TINY = 1e-30


class AnyWindow(Join):
    """Several labels: a text has each as surely as its surest window has."""

    def summary(self, outputs: Tensor) -> Tensor:
        return outputs.amax(0, keepdim=True)

    def result(self, summary: Tensor, windows: int) -> Tensor:
        return summary[0]


class BestWindows(Join):
    """One class: each class puts forward the windows in which it is likeliest, and those are mixed.

    A class weighs by how many times likelier its best window makes it than it was in training. What is
    usual therefore yields to what is rare, whichever class that is. Its windows share that weight by
    their odds, so a decisive one gets nearly all, and a stray one is tempered by the others.
    """

    def __init__(self, shares: list[float]) -> None:
        self._log_shares = torch.tensor(np.log(np.maximum(shares, _LEAST_SHARE / len(shares)))).float()

    def summary(self, outputs: Tensor) -> Tensor:
        _, best_windows = _best(outputs.log_softmax(1))
        return outputs[best_windows.unique()]

    def result(self, summary: Tensor, windows: int) -> Tensor:
        log_probabilities = summary.log_softmax(1)  # [windows, classes]
        highest, best_windows = _best(log_probabilities)  # both [best, classes]
        by_class = (SHARPNESS * (highest[0] - self._log_shares.to(summary.device))).softmax(0)
        log_odds = highest - torch.log1p(-highest.exp().clamp(max=_MOST_SURE))
        weights = log_odds.softmax(0) * by_class
        by_window = weights.new_zeros(len(summary)).index_add(0, best_windows.flatten(), weights.flatten())
        logits = (by_window[:, None] * log_probabilities.exp()).sum(0).clamp(min=_TINY).log()
        return logits - logits.mean()


def _best(log_probabilities: Tensor) -> tuple[Tensor, Tensor]:
    """Each class's highest values among the windows, the highest first, and which windows have them."""
    highest, windows = log_probabilities.topk(min(BEST_WINDOWS, len(log_probabilities)), dim=0)
    return highest, windows


class ExtremeWindows(Join):
    """A number: the lowest and the highest window are mixed, each by its distance from the usual value."""

    def __init__(self, usual: float) -> None:
        self._usual = usual

    def summary(self, outputs: Tensor) -> Tensor:
        return torch.stack([outputs.amin(0), outputs.amax(0)])

    def result(self, summary: Tensor, windows: int) -> Tensor:
        weights = (summary - self._usual).abs() ** SHARPNESS + _TINY  # [2, 1]
        return (summary * (weights / weights.sum(0))).sum(0)
