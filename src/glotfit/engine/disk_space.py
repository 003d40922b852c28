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
    moments = {"adamw": 2, "sgd": int(settings.momentum > 0), "adafactor": 0}[settings.optimizer]
    checkpoint = 4 * weights * (1 + moments + bool(settings.ema) + validates)
    # A new checkpoint is whole before an old one goes.
    needed = checkpoint * (settings.keep_checkpoints + 1) + _size(start)
    free = shutil.disk_usage(folder).free + sum(map(_size, folder.glob("step-*")))
    if free >= needed:
        return None
    return Notice(
        f"The checkpoints and the model need about {needed / 1e6:,.0f} MB, and {folder} has room for "
        f"{free / 1e6:,.0f} MB. Free some space, lower --keep-checkpoints, or choose another --out.",
        warning=True,
    )
