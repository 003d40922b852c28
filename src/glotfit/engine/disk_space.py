"""Whether a run's checkpoints will fit on its disk."""

import shutil
from pathlib import Path

from glotfit.config.train import TrainSettings
from glotfit.events import Notice


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def disk_space_warning(
    folder: Path, start: Path, weights: int, settings: TrainSettings, validates: bool
) -> Notice | None:
    """`weights` is how many are trained. The final model is about as large as the one in `start`."""
    copies = 1  # of the trained weights, in a checkpoint
    if settings.optimizer == "adamw":
        copies += 2
    elif settings.optimizer == "sgd" and settings.momentum:
        copies += 1
    if settings.ema:
        copies += 1
    if validates:
        copies += 1  # the best weights so far
    checkpoint = 4 * weights * copies
    # A new checkpoint is whole before an old one goes.
    needed = checkpoint * (settings.keep_checkpoints + 1) + _size(start)
    free = shutil.disk_usage(folder).free + sum(map(_size, folder.glob("step-*")))
    if free >= needed:
        return None
    return Notice(
        f"The checkpoints and the model need about {needed / 1e6:,.0f} MB, and {folder} has "
        f"{free / 1e6:,.0f} MB free. Free some space, lower --keep-checkpoints, or choose another --out.",
        warning=True,
    )
