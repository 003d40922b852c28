"""What a finished search puts in metrics.json: its trials, and any blend of them that would win."""

import shlex
from typing import Any

import numpy as np

from glotfit.commands.request import Request
from glotfit.commands.tuning.judging import Judgement, clear_among
from glotfit.commands.tuning.search import Search
from glotfit.commands.tuning.state import Trial
from glotfit.config.base import ConfigOnly

_MOST_MEMBERS = 3


def results(search: Search, chosen: Trial, request: Request, config: str | None) -> dict[str, Any]:
    """The keys `trials` and `tuning`. `config` is the file that the user named, if any."""
    judge = search.judge
    tuning = {
        "max_minutes": search.seconds / 60,
        "seconds": round(search.state.spent, 1),
        "score": judge.score.name,
        "decided_by": judge.deciding.name,
        "folds": search.held_out.folds if search.held_out.folds > 1 else None,
        "left_out": search.record.left_out,
        "blend": None,
    }
    if found := winning_blend(search, chosen):
        members, judgement = found
        tuning["blend"] = {
            "trials": [member.number for member in members],
            "score": judgement.score,
            "commands": _blend_commands(members, request, config),
        }
    return {"trials": [_entry(search, trial, chosen) for trial in search.record.trials], "tuning": tuning}


def _entry(search: Search, trial: Trial, chosen: Trial) -> dict[str, Any]:
    state = search.state
    reference = search.record.trials[0] if trial.kind == "start" else search.baseline()
    lead = None
    if reference and reference is not trial and trial.last_stage in reference.scores:
        lead = round(state.judgement(trial).lead_over(state.judgement(reference, trial.last_stage)), 2)
    return {
        "number": trial.number,
        "settings": trial.settings,
        "score": trial.scores[trial.last_stage],
        "seconds": round(trial.seconds, 2),
        "state": trial.state,
        "default": not trial.changes,
        "chosen": trial is chosen,
        "length": round(trial.length, 3),
        "rows": trial.rows,
        "probe": trial.scores.get("probe"),
        "against": None if lead is None or reference is None else reference.number,
        "lead": lead,
    }


def winning_blend(search: Search, chosen: Trial) -> tuple[list[Trial], Judgement] | None:
    """The chosen trial and those that add most to it, if the mean of their logits is clearly better."""
    state = search.state
    partners = [
        trial
        for trial in search.record.trials
        if trial.state == "complete" and trial.changes != chosen.changes
    ]
    logits = {trial.number: state.logits(trial) for trial in (chosen, *partners)}
    known = {number: own for number, own in logits.items() if own is not None}
    if len(known) < max(len(logits), 2):
        return None
    held_out = search.held_out
    rows = [row for fold in range(held_out.folds) for row in held_out.judged(fold, search.plan.most_rows)]

    def judged(members: list[Trial]) -> tuple[list[Trial], Judgement]:
        mean = np.mean([known[member.number] for member in members], axis=0)
        return members, search.judge(rows, search.tuner.records_of(rows, mean))

    # Each member costs a whole model at every prediction, so each must bring a clear gain of its own.
    members, best = [chosen], state.judgement(chosen)
    while len(members) < _MOST_MEMBERS and (others := [own for own in partners if own not in members]):
        larger, judgement = max(
            (judged([*members, other]) for other in others), key=lambda pair: pair[1].value
        )
        if not search.judge.is_clearly_better(judgement, best, clear_among(len(others))):
            break
        members, best = larger, judgement
    return (members, best) if len(members) > 1 else None


def _blend_commands(members: list[Trial], request: Request, config: str | None) -> list[str]:
    """The tuned run is the first member. The others are yet to be trained."""
    run = request.run.name.rstrip("/")
    given = request.settings.model_dump(exclude_unset=True) | request.stored_specs()
    given = {
        name: value
        for name, value in given.items()
        if value != type(request.settings).model_fields[name].default
    }
    data = given.pop("data", [])
    commands = []
    runs = [run]
    for member in members[1:]:
        runs.append(f"{run}-{member.number}")
        flags = [*(["--config", config] if config else []), *_flags(request, given | member.changes)]
        commands.append(["train", request.task, *data, *flags, "--out", runs[-1]])
    commands.append(["blend", *runs, "--out", f"{run}-blend"])
    return [shlex.join(["glotfit", *words]) for words in commands]


def _flags(request: Request, values: dict[str, Any]) -> list[str]:
    """A setting that has no flag is left to the config file."""
    settings = request.settings
    words = []
    for name, value in values.items():
        flag = settings.spelling(name)
        if ConfigOnly in type(settings).model_fields[name].metadata:
            continue
        if isinstance(value, bool):
            words.append(flag if value else flag.replace("--", "--no-", 1))
        elif isinstance(value, dict):
            words += [flag, ",".join(f"{key}={own}" for key, own in value.items())]
        else:
            for own in value if isinstance(value, list) else [value]:
                words += [flag, str(own)]
    return words
