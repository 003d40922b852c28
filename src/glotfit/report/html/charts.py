"""The geometry of the report's charts. The template draws them, so no markup is made here."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

# The size of the drawing, and the edges of the plot within it.
WIDTH = 360
HEIGHT = 220
LEFT = 46
RIGHT = 344
TOP = 10
BOTTOM = 182

MOST_LINES = 6  # the style sheet has a colour for each
MOST_POINTS = 200
MOST_SCATTERED = 1500
_MOST_DOTS = 12
_MOST_BINS = 40

Values = Sequence[float | None] | np.ndarray


class Series(NamedTuple):
    """One line's data. Points with a missing value are left out."""

    name: str
    x: Values
    y: Values


@dataclass(frozen=True)
class Line:
    name: str
    points: list[tuple[float, float]]  # in the drawing's coordinates
    dotted: bool  # few enough points to mark each


@dataclass(frozen=True)
class Chart:
    title: str
    x_title: str
    caption: str
    lines: list[Line]
    x_ticks: list[tuple[float, str]]  # each place and its label
    y_ticks: list[tuple[float, str]]
    diagonal: bool
    filled: bool
    scattered: bool = False  # whether the points stand alone, with no line between them


def ticks(low: float, high: float, whole: bool = False) -> list[float]:
    """A few round values that reach from `low` to `high`; with `whole`, no fractions."""
    if high - low < 1e-9 * max(1, abs(high)):
        # The axis grows towards 0 only, so that one of shares does not pass 1.
        low, high = sorted([0.9 * high, high]) if high else (0, 0.1)
    # The smallest of 1, 2, 5 and 10 times a power of ten that covers the range in five steps.
    power = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 5.001 >= high - low)
    if whole:
        step = max(step, 1)
    first = math.floor(low / step + 1e-6)
    last = math.ceil(high / step - 1e-6)
    return [number * step for number in range(first, last + 1)]


def chart(
    title: str,
    x_title: str,
    series: list[Series],
    caption: str = "",
    *,
    unit: bool = False,
    steps: bool = False,
    filled: bool = False,
    same_axes: bool = False,
) -> Chart | None:
    """None if there is nothing to draw.

    A `unit` chart runs from 0 to 1 both ways, with its diagonal. One with `same_axes` has a diagonal too.
    With `steps`, x counts from 0.
    """
    points_by_name = {}  # each [points, 2]
    for name, x, y in series:
        points = np.column_stack([np.array(x, float), np.array(y, float)])
        points = points[np.isfinite(points).all(1)]
        if len(points):
            points_by_name[name] = points
    if not points_by_name:
        return None

    all_x, all_y = np.concatenate(list(points_by_name.values())).T
    if unit:
        x_ticks = y_ticks = ticks(0, 1)
    elif same_axes:
        x_ticks = y_ticks = ticks(min(all_x.min(), all_y.min()), max(all_x.max(), all_y.max()))
    else:
        x_ticks = ticks(0 if steps else all_x.min(), all_x.max(), whole=steps)
        y_ticks = ticks(all_y.min(), all_y.max())

    def across(value: float) -> float:
        return place(value, x_ticks, LEFT, RIGHT)

    def down(value: float) -> float:
        return place(value, y_ticks, BOTTOM, TOP)

    lines = [
        Line(name, [(across(x), down(y)) for x, y in points], dotted=len(points) <= _MOST_DOTS)
        for name, points in points_by_name.items()
    ]
    return Chart(
        title,
        x_title,
        caption,
        lines,
        x_ticks=[(across(x), _label(x)) for x in x_ticks],
        y_ticks=[(down(y), _label(y)) for y in y_ticks],
        diagonal=unit or same_axes,
        filled=filled,
    )


def scatter(title: str, x_title: str, series: Series, caption: str) -> Chart | None:
    """Dots on equal axes. Of very many, a fixed sample."""
    name, x, y = series
    if len(x) > MOST_SCATTERED:
        caption += f" A sample of {MOST_SCATTERED:,} of the {len(x):,}."
        kept = np.random.default_rng(0).choice(len(x), MOST_SCATTERED, replace=False)
        series = Series(name, np.asarray(x)[kept], np.asarray(y)[kept])
    drawn = chart(title, x_title, [series], caption, same_axes=True)
    return replace(drawn, scattered=True) if drawn else None


def place(value: float, axis_ticks: list[float], start: float, end: float) -> float:
    """Where `value` lies on an axis that is drawn from `start` to `end`."""
    return round(float(np.interp(value, [axis_ticks[0], axis_ticks[-1]], [start, end])), 1)


def _label(value: float) -> str:
    if 10_000 <= abs(value) < 1e7:
        return f"{value / 1000:.5g}k"
    return f"{value:z.5g}"


def averaged(name: str, x: Sequence[float], y: Sequence[float]) -> Series:
    """Means of neighbouring points, which tames the noise of single steps."""
    count = int(np.clip(len(x) // 10, 20, MOST_POINTS))
    parts = np.array_split(np.array([x, y], float).T, count)
    means = np.array([part.mean(0) for part in parts if len(part)]).reshape(-1, 2)
    return Series(name, means[:, 0], means[:, 1])


def thinned(name: str, x: np.ndarray, y: np.ndarray) -> Series:
    """Evenly spaced points of a long line, with both its ends."""
    kept = np.unique(np.linspace(0, len(x) - 1, MOST_POINTS).astype(int))
    return Series(name, x[kept], y[kept])


def histogram(title: str, x_title: str, groups: Mapping[str, Values], caption: str) -> Chart | None:
    """The outline of each group's shares, in percent, over the same bins."""
    finite = {}
    for name, values in groups.items():
        array = np.array(values, float)
        if np.isfinite(array).any():
            finite[name] = array[np.isfinite(array)]
    if not finite:
        return None

    all_values = np.concatenate(list(finite.values()))
    margin = 0.05 if np.ptp(all_values) < 1e-6 else 0  # equal values still need a bin
    bins = min(_MOST_BINS, 4 + len(all_values) // 10)
    edges = np.linspace(all_values.min() - margin, all_values.max() + margin, bins + 1)
    series = []
    for name, array in finite.items():
        percents = np.histogram(array, edges)[0] * 100 / len(array)
        # Each bar is its two top corners, and the outline begins and ends at 0.
        series.append(Series(name, edges.repeat(2), np.pad(percents.repeat(2), 1)))
    return chart(title, x_title, series, caption, filled=True)
