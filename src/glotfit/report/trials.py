"""What the report says of the search that `tune` ran before this run."""

from pathlib import Path
from typing import Any

from glotfit.report.parts import Section, Table
from glotfit.report.reporter import find_score
from glotfit.report.results import Results

_SEARCHED = ("lr", "head_lr", "epochs", "warmup")


def trials_section(results: Results) -> Section:
    tuning = results.metrics["tuning"]
    score = find_score(results.spec, tuning["score"])
    rows = [
        [
            f"{trial['number']}. {Path(trial['settings']['model']).name}",
            ", ".join(
                f"{name} {trial['settings'][name]:g}" for name in _SEARCHED if name in trial["settings"]
            ),
            _outcome(trial),
            f"{trial['length']:.0%}",
            score.format(trial["score"]),
            f"{trial['seconds']:,.0f}",
        ]
        for trial in results.metrics["trials"]
    ]
    titles = ["Trial", "Settings", "Outcome", "Steps taken", score.heading, "Seconds"]
    tables = [Table(titles, rows, word_columns=3)]
    if left_out := tuning["left_out"]:
        reasons = [[Path(name).name, reason.replace(name, "it")] for name, reason in left_out.items()]
        tables.append(Table(["Left out", "Why"], reasons, word_columns=2))

    note = (
        "Each trial was scored on rows that it had not learned, and never on the test rows. One that took "
        "fewer steps scores lower than its run would. The default gives way only to a clear gain."
    )
    if blend := tuning["blend"]:
        numbers = " and ".join(map(str, blend["trials"]))
        note += (
            f" A blend of trials {numbers} would do better, at {score.format(blend['score'])}. "
            "Its commands are in `metrics.json`, under `tuning`."
        )
    return Section("Trials", note, tables=tables)


def _outcome(trial: dict[str, Any]) -> str:
    facts = {
        "chosen": trial["chosen"],
        "the default": trial["default"],
        "dropped early": trial["state"] == "pruned",
    }
    return ", ".join(fact for fact, holds in facts.items() if holds)
