"""The search, from top to bottom: time the default, try the starts, and then the best start's settings.

Every decision follows from the stored trials, so a search that was killed takes the same path again.
"""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from glotfit.commands.session import memory_errors
from glotfit.commands.tuning import budget, starts
from glotfit.commands.tuning.budget import Cost, Workload
from glotfit.commands.tuning.held_out import HeldOut
from glotfit.commands.tuning.judging import CLEAR_START, Judge, Judgement, clear_among
from glotfit.commands.tuning.state import Plan, State, Trial
from glotfit.commands.tuning.trials import END, PROBE, Contender, passages_in
from glotfit.data import Split
from glotfit.engine.learner import Diverged
from glotfit.errors import DataError, ModelError, SettingsError, first_line
from glotfit.events import Notice
from glotfit.report.terminal.screen import Screen
from glotfit.tasks.tuning import Candidate, Tuner

MOST_SETTINGS_TRIALS = 16
# A trial is pruned when it is so many standard errors behind the best one at the same stage.
_PRUNED_BEHIND = 1.5
# A probe misranks close models, so it must be twice as far behind.
_PROBE_WEIGHT = 0.5
# Shares of the budget: for timing a start, and for the default to score the rows once.
_TIMING_SHARE = 0.005
_SCORING_SHARE = 0.0075
_JUDGED_ROWS = (100, 5000)
# The clock ends a trial that takes so many times as long as was expected.
_OVERRUN = 1.5
# A start is left out once the process has died in so many of its trials, as when memory runs out.
_MOST_DEATHS = 2
_SHOWN_SETTINGS = {"model", "lr", "head_lr", "epochs", "warmup", "batch_size", "freeze"}


class Search:
    def __init__(
        self, tuner: Tuner, held_out: HeldOut, state: State, seconds: float, workdir: Path, screen: Screen
    ) -> None:
        """`seconds` is the whole budget, that of the final run included."""
        self.tuner = tuner
        self.held_out = held_out
        self.state = state
        self.record = state.record
        self.seconds = seconds
        self.workdir = workdir
        self.screen = screen
        offered = () if tuner.settings.model else tuner.candidates(held_out.few_rows)
        self.candidates = {candidate.name: candidate for candidate in offered}
        self._contender: Contender | None = None

    def run(self) -> Trial:
        """The trial whose settings the final run is to have."""
        try:
            if self.record.plan is None:
                self._make_plan()
            with _quiet_optuna():
                self._try_starts()
                self._try_settings()
        finally:
            self._close()
        return self.chosen()

    @property
    def left(self) -> float:
        return self.seconds - self.state.spent

    @property
    def plan(self) -> Plan:
        assert self.record.plan
        return self.record.plan

    @cached_property
    def judge(self) -> Judge:
        return Judge(self.tuner, self.plan.best_by)

    # The plan

    def _make_plan(self) -> None:
        if missing := starts.downloads(self.candidates.values()):
            self.screen.say(f"Of these, tune downloads those that it has time to try: {missing}.")
        default = self._open({}, notifies=True)
        default.time_briefly(_TIMING_SHARE * self.seconds)
        cost = default.cost()
        fewest, most = _JUDGED_ROWS
        most_rows = min(max(int(_SCORING_SHARE * self.seconds / cost.row), fewest), most)
        others = [own for name, own in self.candidates.items() if name != default.settings.model]
        schedule = budget.schedule(cost, others, self.workload(most_rows), self.seconds, self.left)
        self.record.plan = Plan(best_by=default.settings.best_by, most_rows=most_rows, schedule=schedule)
        self.record.left_out |= schedule.left_out
        self.state.save()

        names = ", ".join([f"{default.settings.model} (the default)", *schedule.challengers])
        folds = self.held_out.folds
        rows = f"{folds} folds of the training rows" if folds > 1 else "held-out rows"
        self.screen.say(f"Trying {names}, on {rows}.")
        if missing := starts.downloads(self.candidates[name] for name in schedule.challengers):
            self.screen.say(f"It will download {missing}.")
        for name, reason in schedule.left_out.items():
            self.screen.say(f"{name} is left out: {reason}.")

    def workload(self, most_rows: int | None = None) -> Workload:
        corpus = self.tuner.corpus
        settings = self.tuner.settings

        def size(split: Split | None, limit: str) -> int:
            rows = min(len(split), getattr(settings, limit, None) or len(split)) if split else 0
            return rows + passages_in(split) if split else 0

        valid_rows = size(corpus.valid, "max_valid_rows")
        closing_rows = size(corpus.test, "max_test_rows") + size(corpus.to_predict, "max_test_rows")
        if self.tuner.spec.task_class().scores_start:
            closing_rows = 2 * closing_rows + valid_rows
        trainings = 1.0
        if corpus.folds is not None:
            trainings = float(corpus.folds.max()) + 1
            closing_rows += len(corpus.train) * int(trainings)  # each fold sums up the rows that it learned
        elif self.held_out.corpus.train_and_unlabelled is None and corpus.train_and_unlabelled:
            trainings += len(corpus.train_and_unlabelled) / len(corpus.train)
            closing_rows += len(corpus.train_and_unlabelled)

        folds = self.held_out.folds
        judged = [self.held_out.judged(fold, most_rows or self.plan.most_rows) for fold in range(folds)]
        passes = 2 if self.tuner.probes(self.held_out.few_rows) else 1
        return Workload(
            valid_rows=valid_rows,
            closing_rows=closing_rows + self.tuner.rows_of_baseline(),
            trainings=trainings,
            trial_size=self.held_out.learned() / len(corpus.train),
            trial_openings=1 if self.tuner.has_folds else folds,
            trial_rows=passes * sum(size(split, "max_valid_rows") for split in judged),
        )

    @cached_property
    def work(self) -> Workload:
        return self.workload()

    def _spare(self, *costs: Cost) -> float:
        """The seconds that trials may still take, if the final run may be of any of these."""
        needed = max(cost.final_run(self.work) for cost in costs)
        return self.left - min(needed, self.plan.schedule.final_seconds)

    # The starts

    def _try_starts(self) -> None:
        study = self._study()
        tried = {trial.changes.get("model") for trial in self.record.trials}
        names = [
            name for name in self.plan.schedule.challengers if name not in {*tried, *self.record.left_out}
        ]
        with ExitStack() as stack:
            downloads = (stack.enter_context(starts.Download(name)) for name in names)
            coming = next(downloads, None)  # each runs during the trial before its own
            if not self.record.trials:
                self._try_default(study)
            while download := coming:
                candidate = self.candidates[download.name]
                self._close()
                try:
                    self._get(candidate, download)
                except ModelError as error:
                    self._leave_out(candidate.name, error)
                coming = next(downloads, None)
                if candidate.name not in self.record.left_out:
                    self._try_challenger(study, candidate)

    def _try_default(self, study: optuna.Study) -> None:
        default = self._open({})
        if not default.is_timed:  # after a resume
            default.time_briefly(_TIMING_SHARE * self.seconds)
        cost = default.cost()
        length = self._length(cost)
        # It is what the others must beat, so the clock cuts it short only to save the final run.
        seconds = max(self._spare(cost), cost.trial_steps(self.work, length))
        self._trial(study, study.ask(), "start", {}, length, seconds, reference=None)
        self.plan.best_by = self.judge.score.name

    def _get(self, candidate: Candidate, download: starts.Download) -> None:
        """Raise ModelError unless the start is here, and there is time and room for it."""
        if self.record.unfinished.count(candidate.name) >= _MOST_DEATHS:
            raise ModelError("the process died in each of its trials, as it does when memory runs out")
        if not starts.fits_in_memory(candidate):
            raise ModelError("it would not fit in this machine's free memory")
        guess = self.record.trials[0].cost.of(candidate)
        slack = self._spare(guess, self.best_start().cost) - guess.trial(self.work, self._length(guess) / 2)
        if slack < 0:
            raise ModelError(budget.NO_TIME)
        download.wait(slack)

    def _try_challenger(self, study: optuna.Study, candidate: Candidate) -> None:
        name = candidate.name
        self.record.unfinished.append(name)
        self.state.save()
        try:
            with memory_errors():
                contender = self._open({"model": name})
                contender.time_briefly(_TIMING_SHARE * self.seconds)
                length, seconds = self._challenger_trial(candidate, contender.cost())
                self._trial(study, study.ask(), "start", {}, length, seconds, self.best_start())
        except (ModelError, SettingsError, DataError, Diverged) as error:
            self._leave_out(name, error)
        finally:
            self.record.unfinished.remove(name)
            self.state.save()

    def _challenger_trial(self, candidate: Candidate, cost: Cost) -> tuple[float, float]:
        """Its length and the most seconds for its steps, now that its real speed is known."""
        final_seconds = self.plan.schedule.final_seconds
        if not budget.is_worth_running(candidate, cost, self.record.trials[0].cost, self.work, final_seconds):
            raise ModelError(budget.TOO_SLOW)
        length = self._length(cost)
        spare = self._spare(cost, self.best_start().cost) - cost.trial(self.work, 0) + cost.opening
        if spare < cost.trial_steps(self.work, length) / 2:
            raise ModelError(budget.NO_TIME)
        return length, min(spare, _OVERRUN * cost.trial_steps(self.work, length))

    def _length(self, cost: Cost) -> float:
        """The share of a start's usual steps that its trial takes."""
        schedule = self.plan.schedule
        return schedule.share * cost.length_within(self.work, schedule.final_seconds)

    def _leave_out(self, name: str, error: Exception) -> None:
        reason = "its loss was not finite" if isinstance(error, Diverged) else first_line(error).rstrip(".")
        self.record.left_out[name] = reason
        self.state.save()
        self.screen.say(f"{name} is left out: {reason}.")

    def best_start(self) -> Trial:
        return self._winner(self._complete("start"), CLEAR_START)

    # The settings

    def _try_settings(self) -> None:
        """These trials have their full length, as a short one would favour a high learning rate."""
        start = self.best_start()
        space = self._space(start)
        if not space:
            return
        study = self._study()
        if self.baseline() is None:
            if self._spare(start.cost) < 3 * start.cost.trial(self.work, 1):  # itself, and two others
                return
            self._try_changes(study, study.ask(), start, {}, reference=None)
        baseline = self.baseline()
        if baseline is None:
            return

        for trial in [baseline, *self._settings_trials()]:
            _tell_earlier(study, space, trial, self.state.judgement(trial))
        for changes in _first_guesses(space, start.settings)[len(self._settings_trials()) :]:
            study.enqueue_trial(changes)
        for _ in range(len(self._settings_trials()), MOST_SETTINGS_TRIALS):
            most_epochs = self._most_epochs(start)
            if most_epochs is None:
                return
            asked = study.ask(space)
            changes = {
                name: value if name == "epochs" else float(f"{value:.2g}")
                for name, value in asked.params.items()
            }
            if "epochs" in changes:
                changes["epochs"] = min(changes["epochs"], most_epochs)
            best = max(self._full_trials(), key=lambda trial: self.state.judgement(trial).value)
            self._try_changes(study, asked, start, changes, reference=best)

    def _space(self, start: Trial) -> dict[str, BaseDistribution]:
        """Around the start's own defaults. What the user gave is not searched."""
        given = self.tuner.settings
        usual = start.settings
        space: dict[str, BaseDistribution] = {}
        for name in ("lr", "head_lr"):
            if getattr(given, name) is None and usual.get(name):
                space[name] = FloatDistribution(usual[name] / 4, usual[name] * 4, log=True)
        if given.epochs is None and given.max_steps is None:
            space["epochs"] = IntDistribution(math.ceil(usual["epochs"] / 2), usual["epochs"] * 2)
        if given.warmup is None and usual["warmup"] < 1:
            space["warmup"] = FloatDistribution(0, max(0.4, usual["warmup"]))
        return space

    def _most_epochs(self, start: Trial) -> int | None:
        """That one more trial and then the final run have time for. None if the usual ones are too many."""
        cost = self._full_trials()[-1].cost
        usual = start.settings.get("epochs", 1)
        chosen_length = self.chosen().settings.get("epochs", 1) / usual
        for epochs in range(2 * usual, usual - 1, -1):
            length = epochs / usual
            if (
                cost.trial(self.work, length) + cost.final_run(self.work, max(length, chosen_length))
                <= self.left
            ):
                return epochs
        return None

    def _try_changes(
        self,
        study: optuna.Study,
        asked: optuna.Trial,
        start: Trial,
        changes: dict[str, Any],
        reference: Trial | None,
    ) -> None:
        self._open(start.changes)
        try:
            self._trial(study, asked, "settings", changes, 1, self._spare(start.cost), reference)
        except Diverged as error:
            study.tell(asked, state=TrialState.FAIL)
            self._leave_out(described(start.settings | changes), error)

    def baseline(self) -> Trial | None:
        """The best start with its own settings, at full length."""
        start = self.best_start()
        same = (trial for trial in self.record.trials if trial.changes == start.changes)
        return next((trial for trial in same if trial.length == 1), None)

    def _settings_trials(self) -> list[Trial]:
        start = self.best_start()
        return [
            trial
            for trial in self.record.trials
            if trial.kind == "settings" and trial.changes != start.changes
        ]

    def _full_trials(self) -> list[Trial]:
        """The baseline, and then the other settings that were trained to their end."""
        baseline = self.baseline()
        others = [
            trial for trial in self._settings_trials() if trial.state == "complete" and trial.length == 1
        ]
        return [baseline, *others] if baseline else []

    def chosen(self) -> Trial:
        if full := self._full_trials():
            return self._winner(full, clear_among(len(self._settings_trials())))
        return self.best_start()

    # Any trial

    def _study(self) -> optuna.Study:
        """A trial reports its lead in standard errors, so it is pruned only when it is clearly behind."""
        seed = (self.tuner.settings.seed + len(self.record.trials)) % 2**32  # a resume draws anew
        return optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(n_startup_trials=4, seed=seed),
            pruner=optuna.pruners.ThresholdPruner(lower=-_PRUNED_BEHIND),
        )

    def _trial(
        self,
        study: optuna.Study,
        asked: optuna.Trial,
        kind: Literal["start", "settings"],
        changes: dict[str, Any],
        length: float,
        seconds: float,
        reference: Trial | None,
    ) -> None:
        """Of the start that is open. It is stored, and the study is told."""
        contender = self._contender
        assert contender
        began = time.monotonic()
        most_rows = self.plan.most_rows
        stages = contender.stages(changes, length, max(seconds, 0.1), most_rows, self.state.save_if_due)
        if kind == "start" and self.plan.schedule.challengers and self.tuner.probes(self.held_out.few_rows):
            stages = chain([(PROBE, contender.probe(most_rows))], stages)

        judgements: dict[str, Judgement] = {}
        for number, (stage, answers) in enumerate(stages):
            judgements[stage] = self.judge(answers.rows, answers.records)
            if stage != END and reference and stage in reference.scores:
                lead = judgements[stage].lead_over(self.state.judgement(reference, stage))
                asked.report(lead * _PROBE_WEIGHT if stage == PROBE else lead, number)
                if asked.should_prune():
                    break

        is_complete = END in judgements
        trial = Trial(
            number=len(self.record.trials) + 1,
            kind=kind,
            changes=contender.changes | changes,
            settings=contender.settings.model_dump(include=_SHOWN_SETTINGS, exclude_none=True) | changes,
            state="complete" if is_complete else "pruned",
            length=0 if stage == PROBE else contender.length,
            rows=len(answers.rows),
            seconds=time.monotonic() - began + (contender.cost().opening if kind == "start" else 0),
            scores={stage: judgement.score for stage, judgement in judgements.items()},
            cost=contender.cost(),
        )
        self.state.add(trial, judgements, answers.all_logits() if is_complete else None)
        if is_complete:
            study.tell(asked, judgements[END].value)
        else:
            study.tell(asked, state=TrialState.PRUNED)
        score = f"{self.judge.score.title} {self.judge.score.format(trial.scores[stage])}"
        outcome = score if is_complete else f"pruned at {stage}, with {score}"
        self.screen.say(
            f"Trial {trial.number}, {described(trial.settings)}: {outcome}, in {trial.seconds:,.0f} s."
        )

    def _complete(self, kind: str) -> list[Trial]:
        return [trial for trial in self.record.trials if trial.kind == kind and trial.state == "complete"]

    def _winner(self, trials: list[Trial], standard_errors: float) -> Trial:
        """The first, unless others are clearly better. Then the best of those."""
        first, *others = trials
        to_beat = self.state.judgement(first)
        better = [
            trial
            for trial in others
            if self.judge.is_clearly_better(self.state.judgement(trial), to_beat, standard_errors)
        ]
        return max(better, key=lambda trial: self.state.judgement(trial).value, default=first)

    def _open(self, changes: dict[str, Any], notifies: bool = False) -> Contender:
        """One start is in memory at a time."""
        if self._contender is None or self._contender.changes != changes:
            self._close()

            def notify(notice: Notice) -> None:
                if notifies:
                    self.screen.show(notice)

            self._contender = Contender(self.tuner, self.held_out, changes, self.workdir, notify)
        return self._contender

    def _close(self) -> None:
        if self._contender:
            self._contender.close()
        self._contender = None


def described(settings: dict[str, Any]) -> str:
    others = (
        f"{name} {settings[name]:g}" for name in ("lr", "head_lr", "epochs", "warmup") if name in settings
    )
    return ", ".join([settings["model"], *others])


def _first_guesses(space: dict[str, BaseDistribution], usual: dict[str, Any]) -> list[dict[str, Any]]:
    """The usual settings with one change. A short budget has no trial to spare for a random draw."""
    own = {name: usual[name] for name in space}
    factors = [("lr", 2), ("epochs", 2), ("lr", 0.5)]
    return [own | {name: own[name] * factor} for name, factor in factors if name in space]


def _tell_earlier(
    study: optuna.Study, space: dict[str, BaseDistribution], trial: Trial, judgement: Judgement
) -> None:
    """Add a stored trial to the study."""
    params = {}
    for name, values in space.items():
        assert isinstance(values, FloatDistribution | IntDistribution)
        params[name] = min(max(trial.settings[name], values.low), values.high)  # it was rounded
    is_complete = trial.state == "complete"
    study.add_trial(
        optuna.trial.create_trial(
            state=TrialState.COMPLETE if is_complete else TrialState.PRUNED,
            value=judgement.value if is_complete else None,
            params=params,
            distributions=space,
        )
    )


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)
