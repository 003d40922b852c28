"""Whether one trial is better than another by more than noise: a paired bootstrap over the held-out rows."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from glotfit.data import Row
from glotfit.metrics import bootstrap
from glotfit.metrics.score import Score
from glotfit.report.reporter import find_score
from glotfit.runs.predictions import Record
from glotfit.tasks.tuning import Tuner

# In standard errors. Starts are few and really differ, so nine chances in ten are enough for one.
CLEAR_START = 1.28
# Settings and blends are many and mostly alike. The chance that noise alone carries any of them:
_FALSE_GAINS = 0.05
_MOST_ERRORS = 99.0


@dataclass(frozen=True)
class Judgement:
    """Of one model on some rows."""

    score: float | None  # the one that users see
    # The deciding score, signed so that more is better: of the rows themselves, and then of each resample.
    resampled: np.ndarray

    @property
    def value(self) -> float:
        return float(np.nan_to_num(self.resampled[0], nan=-np.inf))

    def lead_over(self, other: "Judgement") -> float:
        """How far it is ahead on the same rows, in standard errors of that difference."""
        gain, *resampled = (self.resampled - other.resampled).tolist()
        defined = [own for own in resampled if np.isfinite(own)]
        if not np.isfinite(gain) or not defined:
            return 0.0
        error = max(float(np.std(defined)), 1e-12)
        return float(np.clip(gain / error, -_MOST_ERRORS, _MOST_ERRORS))


class Judge:
    def __init__(self, tuner: Tuner, best_by: str) -> None:
        """`best_by` is the score that the default's run would choose its weights by."""
        self.tuner = tuner
        self.score = find_score(tuner.spec, best_by)
        steadier = None if tuner.settings.best_by else tuner.steadier_score()
        self.deciding: Score = steadier or self.score

    def __call__(self, rows: list[Row], records: list[Record]) -> Judgement:
        measures = self.tuner.measures(rows, records)
        if self.score.name not in measures:  # such as a loss, which differs in kind between tokenizers
            self.score = self.deciding = find_score(self.tuner.spec, next(iter(measures)))
        langs = [row.key for row in rows]
        names = [
            f"row {position}" if row.group is None else f"group {row.group}"
            for position, row in enumerate(rows)
        ]
        resampled = {
            score: bootstrap.resampled(measures[score.name], langs, np.array(names))[bootstrap.OVERALL]
            for score in {self.score, self.deciding}
        }
        shown = float(resampled[self.score][0])
        signed = resampled[self.deciding] * self.deciding.gain(1)
        return Judgement(shown if np.isfinite(shown) else None, signed)

    def is_clearly_better(self, trial: Judgement, reference: Judgement, standard_errors: float) -> bool:
        """The deciding score must lead by so much, and the score that users see must not be behind."""
        own, other = (self.score.signed({self.score.name: one.score}) for one in (trial, reference))
        return own >= other and trial.lead_over(reference) >= standard_errors


def clear_among(tries: int) -> float:
    """The lead, in standard errors, that the best of so many tries needs: Bonferroni's correction."""
    return NormalDist().inv_cdf(1 - _FALSE_GAINS / max(tries, 1))
