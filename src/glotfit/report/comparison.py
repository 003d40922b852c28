"""Paired differences between runs that were scored on the same rows."""

from collections import Counter
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from operator import and_
from typing import Any

import numpy as np

from glotfit.errors import RunError
from glotfit.metrics.bootstrap import OVERALL, interval, resampled
from glotfit.metrics.groups import defined, members
from glotfit.metrics.score import Score
from glotfit.progress import track
from glotfit.report.reporter import find_score
from glotfit.report.results import SPLITS, Results
from glotfit.runs.predictions import Record, record_groups
from glotfit.runs.records import SplitSummary

# What stands for the split, where the runs were scored on `--data`.
NEW_DATA = "data"
_NEW_ROWS = "Name labelled rows to score them on with --data."

# By score's name and then by language: the score itself, followed by each resample's.
Resamples = dict[str, dict[str, np.ndarray]]


@dataclass(frozen=True)
class PairedRows:
    """The records of each run, for the same rows in the same order."""

    split: str  # or NEW_DATA
    records: list[list[Record]]
    learned_rows: int  # left out, as one of the runs had learned them
    calibrated_rows: list[int]  # for each run, how many of the rows `calibrate` had used


def require_one_task(runs: list[Results]) -> None:
    first = runs[0]
    for other in runs:
        if other.spec.name != first.spec.name:
            raise RunError(
                f"{first.run} is for {first.spec.name} and {other.run} for {other.spec.name}. "
                "Compare runs of one task."
            )


def compare(runs: list[Results], paired: PairedRows) -> dict[str, Any]:
    """Each later run against the first, as `compare --json` prints it."""
    first = runs[0]
    langs = [record["lang"] for record in paired.records[0]]
    groups = _common_groups(paired.records)
    resamples: list[Resamples] = []
    for results, records in track(zip(runs, paired.records, strict=True), "Comparing", len(runs), "runs"):
        # Every run draws the same resamples, so their scores can be subtracted one by one.
        measures = results.reporter.measures(results, records)
        resamples.append({name: resampled(measure, langs, groups) for name, measure in measures.items()})

    scores = [find_score(first.spec, name) for name in resamples[0] if all(name in run for run in resamples)]
    if not scores:
        raise RunError(
            "These runs have no score in common that their rows can give. "
            "Score each on one file with `glotfit evaluate`."
        )
    rows = {OVERALL: len(langs), **{lang: len(own) for lang, own in members(langs).items()}}

    comparisons = []
    for results, later in zip(runs[1:], resamples[1:], strict=True):
        by_lang: dict[str, dict[str, Any]] = {lang: {"rows": count} for lang, count in rows.items()}
        for lang, found in by_lang.items():
            for score in scores:
                found[score.name] = _difference(
                    score, resamples[0][score.name][lang], later[score.name][lang]
                )
        overall = by_lang.pop(OVERALL)
        comparisons.append(
            {
                "run": str(results.run),
                "against": str(first.run),
                "verdict": overall[scores[0].name]["verdict"],
                "overall": overall,
                "by_lang": by_lang,
            }
        )
    return {
        "task": first.spec.name,
        "split": paired.split,
        "score": scores[0].name,
        "runs": [str(results.run) for results in runs],
        "groups": len(np.unique(groups)),
        "learned_rows": paired.learned_rows,
        "calibrated_rows": paired.calibrated_rows,
        "settings": _differing_settings(runs),
        "comparisons": comparisons,
    }


def stored_rows(runs: list[Results], wanted_split: str | None) -> PairedRows:
    """The rows of a split that the runs share. Those that one left out as learned are left out of all."""
    split = _common_split(runs, wanted_split)
    # In the order of their hashes, equal rows meet however the files were sorted.
    records = [sorted(results.rows(split), key=lambda record: record["hash"]) for results in runs]
    hashes = [Counter(record["hash"] for record in own) for own in records]
    learned = [results.metrics[split].get("learned_rows", 0) for results in runs]
    for position in range(1, len(runs)):
        first, other = hashes[0], hashes[position]
        if (first - other).total() > learned[position] or (other - first).total() > learned[0]:
            raise RunError(_unpaired_message(runs[0], runs[position], split, first, other))

    common = reduce(and_, hashes)
    if not common:
        raise RunError(f"These runs share no {SPLITS[split]} row that none of them has learned. {_NEW_ROWS}")
    records = [[record for record in own if record["hash"] in common] for own in records]
    calibrated = [min(results.metrics[split].get("calibrated_rows", 0), common.total()) for results in runs]
    return PairedRows(split, records, learned[0] + hashes[0].total() - common.total(), calibrated)


def _common_split(runs: list[Results], wanted: str | None) -> str:
    all_tested = all("test" in results.splits for results in runs)
    split = wanted or ("test" if all_tested else "valid")
    for results in runs:
        if split not in results.splits:
            raise RunError(
                f"{results.run} has no {SPLITS[split]} scores, so the runs share none.\n{_NEW_ROWS}"
            )
    return split


def _unpaired_message(
    first: Results, other: Results, split: str, first_hashes: Counter[str], other_hashes: Counter[str]
) -> str:
    return (
        f"{first.run} and {other.run} were scored on different {SPLITS[split]} rows, so they cannot be "
        f"paired: {first_hashes.total():,} and {other_hashes.total():,} rows, of which "
        f"{(first_hashes & other_hashes).total():,} are the same.\n{_NEW_ROWS}"
    )


def _common_groups(records: list[list[Record]]) -> np.ndarray:
    """[rows]: a number that is equal for rows that any of the runs has in one group."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    rows = len(records[0])
    first_of_group = []
    for own in records:
        _, firsts, numbers = np.unique(record_groups(own), return_index=True, return_inverse=True)
        first_of_group.append(firsts[numbers])
    links = np.tile(np.arange(rows), len(records)), np.concatenate(first_of_group)
    graph = coo_array((np.ones(len(links[0])), links), shape=(rows, rows))
    return np.asarray(connected_components(graph, directed=False)[1])


def _difference(score: Score, first: np.ndarray, later: np.ndarray) -> dict[str, Any]:
    common = min(len(first), len(later))  # a run with more labels may afford fewer resamples
    differences = later[:common] - first[:common]
    bounds = interval(differences)
    verdict = "unclear"
    if bounds and (bounds[0] > 0 or bounds[1] < 0):
        verdict = "better" if score.gain(bounds[0]) > 0 else "worse"
    return {
        "first": defined(first[0]),
        "score": defined(later[0]),
        "difference": defined(differences[0]),
        "interval": list(bounds) if bounds else None,
        "significant": verdict != "unclear",
        "verdict": verdict,
    }


def _differing_settings(runs: list[Results]) -> dict[str, list[Any]]:
    """Data counts by its rows, so the same path can differ and another can be equal."""
    data_settings = {"data": "train", "valid": "valid", "test": "test"}  # each with its split
    settings = [results.settings.model_dump() for results in runs]
    differing = {}
    for name in dict.fromkeys(chain(*settings)):  # a student has other settings than its teacher
        values = [run_settings.get(name) for run_settings in settings]
        if name not in data_settings and any(value != values[0] for value in values):
            differing[name] = values
    for name, split in data_settings.items():
        seen = [results.record.data.get(split) for results in runs]
        if any(data != seen[0] for data in seen):
            differing[name] = [
                _data_text(run_settings[name], data)
                for run_settings, data in zip(settings, seen, strict=True)
            ]
    return differing


def _data_text(specs: list[str], data: SplitSummary | None) -> str:
    if data is None:
        return "none"
    return f"{', '.join(specs) or 'not named'} ({data.rows:,} rows {data.fingerprint[:8]})"
