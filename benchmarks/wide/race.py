"""One row of the table: glotfit and its peers do the same work in turns, and their answers are compared."""

import itertools
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from benchmarks.results import Result

OURS = "glotfit"
# Idle threads spin for a moment, which would slow the next contender.
REST_SECONDS = 0.03

Call = Callable[[], Any]


@dataclass(frozen=True)
class Race:
    ours: Call
    peers: dict[str, Call]
    agreement: Callable[[Any, Any], float]  # of our answer and a peer's, from 0 to 1
    items: int = 1  # how many texts or rows a call handles
    least_agreement: float = 0.99
    target: float = 1.0  # our speed, as a multiple of the fastest peer's
    rounds: int = 3


@dataclass(frozen=True)
class Case:
    name: str
    tier: int  # lower tiers run first
    build: Callable[..., Race]  # takes the `Workbench`


CASES: list[Case] = []


def case(name: str, tier: int, **choices: Sequence[Any]) -> Callable:
    """Add a row for each combination of `choices`. They fill in the name, and are the function's keywords."""

    def add(build: Callable[..., Race]) -> Callable[..., Race]:
        for values in itertools.product(*choices.values()):
            chosen = dict(zip(choices, values, strict=True))
            CASES.append(Case(name.format(**chosen), tier, partial(build, **chosen)))
        return build

    return add


def run(race: Race, clock: Callable[[], float] = time.perf_counter) -> Result:
    """Each contender's median seconds (of two, the lower), and how far each peer agrees with us."""
    calls = {OURS: race.ours, **race.peers}
    seconds, answers = defaultdict(list), {}
    for _ in range(race.rounds):
        for name, call in calls.items():
            time.sleep(REST_SECONDS)
            started = clock()
            answers[name] = call()
            seconds[name].append(clock() - started)
    return {
        "seconds": {name: statistics.median_low(own) for name, own in seconds.items()},
        "agreement": {name: float(race.agreement(answers[OURS], answers[name])) for name in race.peers},
        "items": race.items,
        "least_agreement": race.least_agreement,
        "target": race.target,
    }


# Measures of agreement


def mean_cosine(ours: Any, theirs: Any) -> float:
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    return np.mean((ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1))


def shared_probability(ours: Any, theirs: Any) -> float:
    """One minus the total variation distance, averaged over the rows."""
    return np.minimum(ours, theirs).sum(1).mean()


def share_equal(ours: Sequence[Any], theirs: Sequence[Any]) -> float:
    return np.mean([own == other for own, other in zip(ours, theirs, strict=True)])


def overlap(ours: Any, theirs: Any) -> float:
    """The Dice coefficient of two collections. Two empty ones show nothing, and give 0."""
    ours, theirs = set(ours), set(theirs)
    return 2 * len(ours & theirs) / max(1, len(ours) + len(theirs))
