"""Refusing a size that cannot fit in memory, before anything is allocated."""

import psutil

from glotfit.config.train import TrainSettings
from glotfit.errors import SettingsError

FLOAT_BYTES = 4
# torch builds an LSTM in time that grows with the square of its layers, and none this deep can learn.
MOST_LAYERS = 1000
GATES = {"lstm": 4, "gru": 3}


def require_memory(needed_bytes: int, what: str, fix: str) -> None:
    """Stop if `what` needs more memory than the machine has in all. An estimate should err low."""
    total = psutil.virtual_memory().total
    if needed_bytes > total:
        raise SettingsError(
            f"{what} needs at least {needed_bytes // 10**9:,} GB of memory, "
            f"and this machine has {total // 10**9:,} GB.\n{fix}"
        )


def recurrent_weights(cell: str, input_size: int, hidden_size: int, layers: int, directions: int = 1) -> int:
    """How many weights torch's LSTM or GRU has."""
    if layers > MOST_LAYERS:
        raise SettingsError(
            f"--layers cannot be {layers:,}: the most is {MOST_LAYERS:,}, and 1 to 3 is usual."
        )
    # Each gate has a matrix for the input, a matrix for the state, and two biases.
    first_layer = hidden_size * (input_size + hidden_size + 2)
    later_layer = hidden_size * (directions * hidden_size + hidden_size + 2)
    return GATES[cell] * directions * (first_layer + (layers - 1) * later_layer)


def require_trainable(weights: int, settings: TrainSettings, size_names: list[str]) -> None:
    """Stop if a new network is too large to train. `size_names` are the settings that made it so."""
    copies = 2  # the weights and their gradients
    if settings.optimizer == "adamw":
        copies += 2  # its two moments
    sizes = [
        f"{settings.spelling(name)} {value}" for name in size_names if (value := getattr(settings, name))
    ]
    require_memory(
        weights * copies * FLOAT_BYTES,
        f"Training a network of {weights:,} weights",
        f"Lower one of its sizes: {', '.join(sizes)}.",
    )
