"""Checks of labels that are numbers."""

from collections.abc import Iterator

import numpy as np

from glotfit.data.columns import names
from glotfit.data.columns.profile import MOST_NUMBER_CLASSES
from glotfit.data.findings import Finding, counted, finding_at, listed
from glotfit.data.formats.table import as_number
from glotfit.data.rows.collection import Collection
from glotfit.data.rows.labels import LabelSpace
from glotfit.errors import DataError

# A label is far out if it lies this many times further from the middle 80% than they are wide.
_FAR_OUT = 10
_MIN_ROWS = 20


def require_variation(data: Collection, space: LabelSpace) -> None:
    if np.ptp(data.tally.scores()) == 0 or space.spread == 0:
        raise DataError(
            f"{data.files[0].name}: every row has the same label ({space.mean:g}), so there is nothing to "
            f"learn.\nAdd rows with other values, or name another column than {listed(space.columns)} "
            "with --label."
        )


def findings(data: Collection, space: LabelSpace) -> Iterator[Finding]:
    """Of a regression's training rows."""
    if data.options.label_kind is None:
        message = (
            f"column {listed(space.columns)} holds real numbers, so this is a regression. "
            "If they are the codes of classes, give --label-kind multiclass."
        )
        yield finding_at("note", data.files[0].name, [], message, quotes=())

    labels = data.tally.scores()
    low, high = np.percentile(labels, [10, 90])
    margin = _FAR_OUT * (high - low)
    far_out = np.flatnonzero((labels < low - margin) | (labels > high + margin))
    if len(labels) >= _MIN_ROWS and margin and len(far_out):
        example = f"{labels[far_out[0]]:.15g}"
        message = (
            f"the label lies far from the others in {counted(len(far_out), 'row')}, as {example} does, and "
            "the loss will heed little else. If such a value marks a missing label, give "
            f"--missing-labels={example}; if it is real, give --missing-labels none, or train on the "
            "labels' logarithms."
        )
        finding = data.tally.finding("warning", far_out, message, quotes=[example])
        # Real outliers differ from each other, while a mark is always the same.
        is_mark = set(example) <= set("-9.") or (len(far_out) > 2 and np.ptp(labels[far_out]) == 0)
        if is_mark and not data.options.missing_labels:
            raise DataError(finding.message)
        yield finding


def classes_that_look_like_numbers(data: Collection, space: LabelSpace) -> Iterator[Finding]:
    """Ratings and counts are learnt as classes, unless the user asks for a regression."""
    if space.kind != "multiclass" or space.codes or data.options.label_kind:
        return
    numbers = [as_number(name) for name in space.names]
    if None in numbers:
        return
    is_rating = names.leaf(space.columns[0]) in names.RATING or any(
        number and number % 1 for number in numbers
    )
    counts = data.label_counts(space).values()
    are_mostly_rare = len(numbers) > MOST_NUMBER_CLASSES and np.median(list(counts)) < 3
    if are_mostly_rare:
        raise DataError(
            f"{data.files[0].name}: column {listed(space.columns)} has {len(numbers):,} different numbers, "
            "and most occur once or twice.\nTo predict a number on their scale, give --label-kind "
            "regression. If they are the codes of classes, give --label-kind multiclass."
        )
    if is_rating:
        message = (
            f"the {len(numbers):,} numbers in column {listed(space.columns)} are learnt as classes. "
            "To predict a number on their scale, give --label-kind regression."
        )
        yield finding_at("note", data.files[0].name, [], message, quotes=())
