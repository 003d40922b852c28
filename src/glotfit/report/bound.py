"""The sentences on a model's error bound, the same in the terminal, the report and the card."""

from glotfit.data.findings import counted
from glotfit.metrics.abstention import Source
from glotfit.metrics.error_bound import LEVEL

_ROW_NAMES = {"validation": "validation row", "folds": "out-of-fold prediction", "data": "fresh row"}


def bound_note(max_error: float, rows: int, source: Source) -> str:
    """What is promised, what that rests on, and where it holds."""
    basis = f"That rests on {counted(rows, _ROW_NAMES[source])}"
    if source == "folds":
        basis += ", by models that were trained as this one was"
    return (
        f"The model abstains so that, with {LEVEL:.0%} confidence, at most {max_error * 100:g}% of its "
        f"answers are wrong. {basis}. The bound holds for data like those held-out rows."
    )
