"""A student's output layer before training: the one that best turns its vectors into the teacher's outputs.

`inputs` is [examples, width] and `targets` [examples, outputs]. The result has the keys of `nn.Linear`.
"""

import numpy as np
from sklearn.linear_model import Ridge, RidgeCV

# Penalties are multiples of the inputs' summed variance, so that they suit any student.
_PENALTIES = np.logspace(-4, 2, 13)


def fitted_layer(inputs: np.ndarray, targets: np.ndarray) -> dict[str, np.ndarray]:
    """Ridge regression, with the penalty that predicts best."""
    ridge = RidgeCV(_PENALTIES * _variance(inputs)).fit(inputs, targets)
    return _layer(ridge.coef_.reshape(targets.shape[1], -1), inputs, targets)


def adjusted_layer(weight: np.ndarray, inputs: np.ndarray, targets: np.ndarray) -> dict[str, np.ndarray]:
    """A layer that is right but for its scale and offset gets those, and only a small correction beyond.

    A free fit would suit these examples better, and other languages and topics worse.
    """
    outputs = (inputs - inputs.mean(0)) @ weight.T
    scale = (outputs * targets).sum() / max(np.square(outputs).sum(), 1e-12)
    ridge = Ridge(_PENALTIES[-1] * _variance(inputs)).fit(inputs, targets - scale * outputs)
    return _layer(scale * weight + ridge.coef_, inputs, targets)


def _variance(inputs: np.ndarray) -> float:
    return max(float(inputs.var(0).sum()), 1e-9)


def _layer(weight: np.ndarray, inputs: np.ndarray, targets: np.ndarray) -> dict[str, np.ndarray]:
    bias = targets.mean(0) - weight @ inputs.mean(0)
    return {"weight": weight.astype(np.float32), "bias": bias.astype(np.float32)}
