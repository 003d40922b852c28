"""Whether there is enough validation data to choose a model by."""

from collections.abc import Iterator, Mapping

from glotfit.data.findings import Finding, Level, counted, listed
from glotfit.data.rows import holdout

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
