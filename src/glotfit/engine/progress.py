"""The little state, beside the tensors, that says where a run stands."""

from dataclasses import dataclass
from typing import Any

from glotfit.config.train import TrainSettings
from glotfit.metrics.score import LOSS, Score
from glotfit.plan import Plan


@dataclass
class Progress:
    step: int = 0
    examples: int = 0
    tokens: int = 0
    seconds: float = 0.0  # in training steps
    elapsed: float = 0.0  # with evaluating and saving; what `max_minutes` limits
    evaluated_step: int = 0
    evaluated_at: float = 0.0
    best_step: int | None = None
    best_rank: list[float] | None = None
    stale: int = 0  # evaluations since the best one
    plateau_factor: float = 1.0
    halvings: int = 0  # of the micro-batch, after running out of memory

    def horizon(self, settings: TrainSettings, plan: Plan) -> int | None:
        """The step at which the run will end, which the schedule is fitted to."""
        limits = [settings.max_steps] if settings.max_steps else []
        if settings.epochs:
            limits.append(sum(plan.steps_in(epoch) for epoch in range(settings.epochs)))
        if settings.max_minutes and self.step:
            limits.append(max(self.step, int(settings.max_minutes * 60 / self.elapsed * self.step)))
        return min(limits, default=None)

    def judge(self, scores: dict[str, Any], best_by: Score, settings: TrainSettings, scheduled: bool) -> bool:
        """Note an evaluation and say whether it is the best so far.

        One that the clock called for does not count towards patience, so the clock never steers training.
        """
        self.evaluated_step, self.evaluated_at = self.step, self.elapsed
        # The loss breaks ties, and decides alone where the chosen score is undefined.
        rank = [best_by.signed(scores), LOSS.signed(scores)]
        if self.best_rank is None or rank > self.best_rank:
            self.best_step, self.best_rank, self.stale = self.step, rank, 0
            return True
        if scheduled:
            self.stale += 1
            if settings.schedule == "plateau" and self.stale % settings.plateau_patience == 0:
                self.plateau_factor *= settings.plateau_factor
        return False
