"""How `tune` divides its time. Everything here is arithmetic on seconds that were measured on this machine.

The final run's time is set aside first. Each start's trial is then the final run that it could afford, in
miniature: all trials take the same share of their run's steps. So a large model whose run would be cut short
is judged with that handicap.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from glotfit.tasks.tuning import Candidate

# Estimates are multiplied by this.
MARGIN = 1.15
# Of the budget, the most that is set aside for a costlier start; and of what is left, for the default.
MOST_FOR_CHALLENGER = 0.6
MOST_FOR_DEFAULT = 0.85
# Starts are dropped until the trials can take this share of a run's steps. The last may have less.
WANTED_SHARE = 0.3
LEAST_SHARE = 0.04
# Wider layers multiply more efficiently, so time grows more slowly than their weights.
_SIZE_EXPONENT = 0.85
_DISK_BYTES_A_SECOND = 200e6

TOO_SLOW = "its run would not fit in the time"
NO_TIME = "there is no time for its trial"


@dataclass(frozen=True)
class Workload:
    """What the data asks of any start."""

    valid_rows: int  # scored after each epoch of the final run
    closing_rows: int  # passed through the model once: the test rows, and those of any baseline
    trainings: float  # in the final run, which has more with folds or unlabelled texts
    trial_size: float  # the rows that a trial learns from, over all its folds, in training sets
    trial_openings: int  # of the model
    trial_rows: int  # scored in a trial, each as often as it is


@dataclass(frozen=True)
class Cost:
    """What one start takes."""

    opening: float  # seconds from its files to the first step
    step: float  # seconds
    row: float  # seconds to score one
    steps: int  # of its usual run
    epochs: float
    layer_weights: float
    model_bytes: float
    checkpoint_bytes: float

    def of(self, other: Candidate) -> "Cost":
        """A guess for a model that has not been opened."""
        size = other.layer_weights / self.layer_weights
        slowness = size**_SIZE_EXPONENT
        return Cost(
            opening=self.opening * max(1, slowness) ** 0.5,
            step=self.step * slowness,
            row=self.row * slowness,
            steps=self.steps,
            epochs=self.epochs,
            layer_weights=other.layer_weights,
            model_bytes=4 * other.weights,
            checkpoint_bytes=self.checkpoint_bytes * size,
        )

    def closing(self, work: Workload) -> float:
        """The final run's seconds outside its loop, from when its starting model has been built."""
        written = 2 * self.model_bytes + self.checkpoint_bytes
        scoring = (work.valid_rows + work.closing_rows) * self.row
        return MARGIN * (self.opening + scoring + written / _DISK_BYTES_A_SECOND)

    def loop(self, work: Workload) -> float:
        """The seconds of all its steps, with each epoch's scoring and checkpoint."""
        epoch_end = work.valid_rows * self.row + self.checkpoint_bytes / _DISK_BYTES_A_SECOND
        return MARGIN * work.trainings * (self.steps * self.step + self.epochs * epoch_end)

    def final_run(self, work: Workload, length: float = 1) -> float:
        """`length` is a multiple of the usual steps."""
        return self.opening + length * self.loop(work) + self.closing(work)

    def affordable(self, work: Workload, seconds: float) -> float:
        """The multiple of its usual steps that a final run of so many seconds can take."""
        return (seconds - self.final_run(work, 0)) / self.loop(work)

    def length_within(self, work: Workload, seconds: float) -> float:
        """The share of its usual steps that a final run of so many seconds will take."""
        return min(1.0, max(self.affordable(work, seconds), LEAST_SHARE))

    def trial_steps(self, work: Workload, length: float) -> float:
        """The seconds of the steps alone, in a trial of that multiple of the usual ones."""
        return MARGIN * length * work.trial_size * self.steps * self.step

    def trial(self, work: Workload, length: float) -> float:
        fixed = work.trial_openings * self.opening + work.trial_rows * self.row
        return MARGIN * fixed + self.trial_steps(work, length)


@dataclass(frozen=True)
class Schedule:
    final_seconds: float  # the most that is set aside for the final run
    share: float  # of its final run's steps, that a start's trial takes
    challengers: list[str]  # in the order of their trials
    left_out: dict[str, str]  # why, by name


def schedule(
    default: Cost, candidates: Sequence[Candidate], work: Workload, budget: float, left: float
) -> Schedule:
    """`left` is the part of the `budget` that is not yet spent."""
    costs = {candidate.name: default.of(candidate) for candidate in candidates}
    most = min(max(default.final_run(work), MOST_FOR_CHALLENGER * budget), MOST_FOR_DEFAULT * left)
    left_out = {}
    for candidate in candidates:
        if not is_worth_running(candidate, costs[candidate.name], default, work, most):
            left_out[candidate.name] = TOO_SLOW
            del costs[candidate.name]

    while costs:
        share = _share(default, costs, work, most, left)
        name, last = list(costs.items())[-1]
        # Very short trials favour a large model, so they cannot vouch for one that is cut short.
        is_cut = last.length_within(work, most) < default.length_within(work, most) / 2
        if share >= (WANTED_SHARE if len(costs) > 1 or is_cut else LEAST_SHARE):
            return Schedule(most, share, list(costs), left_out)
        del costs[name]
        left_out[name] = NO_TIME
    # With nothing to compare, the default's trial must take no time from its run.
    has_spare_time = default.final_run(work) <= most
    share = _share(default, {}, work, most, left) if has_spare_time else 0
    return Schedule(most, max(share, LEAST_SHARE), [], left_out)


def is_worth_running(candidate: Candidate, cost: Cost, default: Cost, work: Workload, seconds: float) -> bool:
    """Whether a final run of so many seconds gets far enough. Less will do if the default is cut short."""
    return cost.affordable(work, seconds) >= candidate.least_share * default.length_within(work, seconds)


def _share(default: Cost, others: Mapping[str, Cost], work: Workload, most: float, left: float) -> float:
    """The largest with which the trials leave time for the final run, which gets `most` seconds at most."""
    costs = [default, *others.values()]
    final_seconds = min(most, max(cost.final_run(work) for cost in costs))
    fixed = sum(cost.trial(work, 0) for cost in costs) - default.opening  # the default is open already
    steps = sum(cost.trial_steps(work, cost.length_within(work, most)) for cost in costs)
    return min(1.0, (left - final_seconds - fixed) / steps)
