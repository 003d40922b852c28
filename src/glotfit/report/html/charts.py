"""The geometry of the report's charts. The template draws them, so no markup is made here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

WIDTH, HEIGHT = 360, 220
LEFT, RIGHT, TOP, BOTTOM = 46, 344, 10, 182
MOST_POINTS = 200
_BINS = 40

Values = Sequence[float] | np.ndarray
Series = tuple[str, Values, Values]  # name, x, y


@dataclass(frozen=True)
class Line:
    name: str
    points: list[tuple[float, float]]
    dotted: bool  # few enough points to mark each


@dataclass(frozen=True)
class Chart:
    title: str
    x_title: str
    caption: str
    lines: list[Line]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    diagonal: bool
    filled: bool


def ticks(low: float, high: float, whole: bool = False) -> list[float]:
    """A few round values that reach from `low` to `high`."""
    if high - low < 1e-9 * max(1, abs(high)):
        low, high = low - 0.1 * (abs(low) or 1), high + 0.1 * (abs(high) or 1)
    power = 10 ** math.floor(math.log10((high - low) / 5))
    step = max(next(power * n for n in (1, 2, 5, 10) if power * n * 5.001 >= high - low), whole)
    return [n * step for n in range(math.floor(low / step + 1e-6), math.ceil(high / step - 1e-6) + 1)]


def chart(
    title: str,
    x_title: str,
    series: list[Series],
    caption: str = "",
    *,
    unit: bool = False,
    steps: bool = False,
    filled: bool = False,
) -> Chart | None:
    """None if there is nothing to draw. A `unit` chart runs from 0 to 1 both ways, with its diagonal."""
    pairs = {name: np.column_stack([np.array(x, float), np.array(y, float)]) for name, x, y in series}
    pairs = {name: kept for name, own in pairs.items() if len(kept := own[np.isfinite(own).all(1)])}
    if not pairs:
        return None
    every = np.concatenate(list(pairs.values()))
    xs = ticks(0, 1) if unit else ticks(0 if steps else every[:, 0].min(), every[:, 0].max(), steps)
    ys = ticks(0, 1) if unit else ticks(every[:, 1].min(), every[:, 1].max())

    def across(value: float) -> float:
        return round(float(np.interp(value, [xs[0], xs[-1]], [LEFT, RIGHT])), 1)

    def down(value: float) -> float:
        return round(float(np.interp(value, [ys[0], ys[-1]], [BOTTOM, TOP])), 1)

    lines = [
        Line(name, [(across(x), down(y)) for x, y in own], len(own) <= 12) for name, own in pairs.items()
    ]
    marks = [(across(x), _label(x)) for x in xs], [(down(y), _label(y)) for y in ys]
    return Chart(title, x_title, caption, lines, *marks, diagonal=unit, filled=filled)


def _label(value: float) -> str:
    return f"{value / 1000:.5g}k" if 10_000 <= abs(value) < 1e7 else f"{value + 0.0:.5g}"


def averaged(name: str, x: Values, y: Values) -> Series:
    """Means of neighbouring points, which tames the noise of single steps."""
    parts = np.array_split(
        np.column_stack([x, y]), max(1, min(len(x), max(20, min(len(x) // 10, MOST_POINTS))))
    )
    means = np.array([part.mean(0) for part in parts if len(part)]).reshape(-1, 2)
    return name, means[:, 0], means[:, 1]


def thinned(name: str, x: np.ndarray, y: np.ndarray) -> Series:
    kept = np.unique(np.linspace(0, len(x) - 1, MOST_POINTS).astype(int))
    return name, x[kept], y[kept]


def histograms(groups: dict[str, Values]) -> list[Series]:
    """The outline of each group's shares, in percent, over the same bins."""
    finite = {name: np.array(own, float)[np.isfinite(np.array(own, float))] for name, own in groups.items()}
    finite = {name: own for name, own in finite.items() if len(own)}
    if not finite:
        return []
    every = np.concatenate(list(finite.values()))
    margin = 0.05 * (np.ptp(every) < 1e-6)  # equal values still need a bin
    edges = np.histogram_bin_edges(
        [every.min() - margin, every.max() + margin], min(_BINS, 4 + len(every) // 10)
    )
    return [
        (name, edges.repeat(2), np.pad((np.histogram(own, edges)[0] * 100 / len(own)).repeat(2), 1))
        for name, own in finite.items()
    ]
