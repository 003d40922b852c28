"""The little state, beside the tensors, that says where a run stands."""

from dataclasses import dataclass
from typing import Any

from glotfit.config.train import ResolvedSettings
from glotfit.metrics.score import LOSS, Score
from glotfit.plan import Plan


@dataclass
class Progress:
    """Checkpoints store these fields by name."""

    step: int = 0
    examples: int = 0
    tokens: int = 0
    seconds: float = 0.0  # in training steps
    elapsed: float = 0.0  # with evaluating and saving; what `max_minutes` limits
    evaluated_step: int = 0
    evaluated_at: float = 0.0  # `elapsed` at that step
    best_step: int | None = None
    best_rank: list[float] | None = None  # its chosen score and its loss, signed so that more is better
    stale: int = 0  # evaluations since the best one
    plateau_factor: float = 1.0  # what all plateaus so far multiply the learning rate by
    halvings: int = 0  # of the micro-batch, after running out of memory
    refit_step: int | None = None  # where the clock, and not the plan, began the refit

    def horizon(self, settings: ResolvedSettings, plan: Plan) -> int | None:
        """The step at which the run will end, which the schedule is fitted to.

        None before the first step of a run that has only a time limit.
        """
        limits = []
        if settings.max_steps:
            limits.append(settings.max_steps)
        if settings.epochs:
            limits.append(sum(plan.steps_in(epoch) for epoch in range(settings.epochs)))
        if settings.max_minutes and self.step:
            steps_in_time = int(settings.max_minutes * 60 / self.elapsed * self.step)
            limits.append(max(self.step, steps_in_time))
        return min(limits, default=None)

    def note_evaluation(
        self, scores: dict[str, Any], best_by: Score, settings: ResolvedSettings, scheduled: bool
    ) -> bool:
        """Note this step's scores, and say whether they are the best so far.

        An evaluation that the clock called for is not `scheduled`. It does not count towards patience or
        a plateau, so the clock never steers training.
        """
        self.evaluated_step = self.step
        self.evaluated_at = self.elapsed
        # The loss breaks ties, and decides alone where the chosen score is undefined.
        rank = [best_by.signed(scores), LOSS.signed(scores)]
        if self.best_rank is None or rank > self.best_rank:
            self.best_step = self.step
            self.best_rank = rank
            self.stale = 0
            return True
        if scheduled:
            self.stale += 1
            if settings.schedule == "plateau" and self.stale % settings.plateau_patience == 0:
                self.plateau_factor *= settings.plateau_factor
        return False
