"""Whether there is enough validation data to choose a model by."""

from collections.abc import Iterator, Mapping

import numpy as np

from glotfit.data.findings import Finding, Level, counted, listed
from glotfit.data.rows import holdout
from glotfit.errors import DataError

_TINY = 10  # With fewer rows than this, one of them moves the accuracy by over 10 points.
_SMALL = 30
_MIN_ROWS_PER_LABEL = 2


def short_hold_out(rows: int, held: int) -> Finding | None:
    """Far fewer rows than the usual tenth could be held out."""
    wanted = holdout.quota(rows)
    if held >= max(1, wanted / 2):
        return None
    cause = "equal texts or groups tie most of them together" if wanted else "there are too few"
    outcome = f"Only {held:,}" if held else "None"
    message = (
        f"{outcome} of {counted(rows, 'row')} can be held out for validation: {cause}. "
        "Give --valid FILE to score the model."
    )
    return Finding("warning", message, quotes=())


def labels_not_held_out(held_counts: Mapping[str, int], all_counts: Mapping[str, int]) -> Iterator[Finding]:
    missing = [label for label, count in all_counts.items() if count and not held_counts[label]]
    if missing:
        names = listed(missing, 20)
        message = (
            f"The held-out validation rows lack {len(missing):,} of {len(all_counts):,} labels: {names}. "
            "Mistakes on those go unseen. Add rows, or give --valid FILE."
        )
        yield Finding("warning", message, quotes=[names])


def uneven_folds(fold_of_rows: np.ndarray, folds: int) -> Iterator[Finding]:
    """A warning if one fold is far larger than its share. An empty fold is refused."""
    rows = len(fold_of_rows)
    sizes = np.bincount(fold_of_rows, minlength=folds)
    filled = np.count_nonzero(sizes)
    if filled < folds:
        cause = "there are too few" if filled == rows else "equal texts and groups must stay together"
        fix = f"At most {filled:,} folds are possible" if filled > 1 else "Add rows, or check --group"
        raise DataError(f"{counted(rows, 'row')} cannot be divided into {folds:,} folds: {cause}.\n{fix}.")
    if sizes.max() > 3 * np.delete(sizes, sizes.argmax()).mean():
        message = (
            f"One of the {folds:,} folds has {sizes.max():,} of the {rows:,} rows, as equal texts or groups "
            "tie them together. Its model learns from only the others, so the scores lean low."
        )
        yield Finding("warning", message, quotes=())


def tiny_validation_set(rows: int, labels: int) -> Iterator[Finding]:
    """`labels` is how many the model has to tell apart, or 0."""
    few_for_labels = rows < _MIN_ROWS_PER_LABEL * labels and rows < holdout.MAX_ROWS
    if rows >= _SMALL and not few_for_labels:
        return
    size = counted(rows, "row")
    if few_for_labels:
        size += f" for {labels:,} labels"
    level: Level = "warning" if rows < _TINY or few_for_labels else "note"
    message = (
        f"The validation set is small: only {size}. Its scores, and the choice of the best checkpoint, "
        "depend much on chance. Give more rows with --valid FILE, or train on all with --valid none."
    )
    yield Finding(level, message, quotes=())
