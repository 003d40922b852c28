"""Paired differences between runs that were scored on the same rows."""

from collections import Counter
from itertools import chain
from typing import Any

import numpy as np

from glotfit.errors import RunError
from glotfit.metrics.bootstrap import OVERALL, interval, resampled
from glotfit.metrics.groups import defined
from glotfit.metrics.score import Score
from glotfit.progress import track
from glotfit.report.reporter import find_score
from glotfit.report.results import SPLITS, Results
from glotfit.runs.predictions import Record
from glotfit.runs.records import SplitSummary

# By score's name and then by language: the score itself, followed by each resample's.
Resamples = dict[str, dict[str, np.ndarray]]


def compare(runs: list[Results], split: str | None) -> dict[str, Any]:
    """Each later run against the first, as `compare --json` prints it."""
    first = runs[0]
    for other in runs:
        if other.spec.name != first.spec.name:
            raise RunError(
                f"{first.run} is for {first.spec.name} and {other.run} for {other.spec.name}. "
                "Compare runs of one task."
            )
    split = _common_split(runs, split)

    hashes = []
    resamples = []
    for results in track(runs, "Comparing", len(runs), "runs"):
        # In the order of their hashes, equal rows meet however the files were sorted.
        records = sorted(results.rows(split), key=lambda record: record["hash"])
        hashes.append(Counter(record["hash"] for record in records))
        if hashes[-1] != hashes[0]:
            raise RunError(_unpaired_message(first, results, split, hashes[0], hashes[-1]))
        resamples.append(_resamples(results, records))

    scores = [find_score(first.spec, name) for name in resamples[0] if all(name in run for run in resamples)]
    if not scores:
        raise RunError(
            "These runs have no score in common that their stored rows can give. "
            "Score each on one file with `glotfit evaluate`."
        )
    stored = first.metrics[split]
    rows = {OVERALL: stored["overall"]["rows"]}
    rows |= {lang: values["rows"] for lang, values in sorted(stored["by_lang"].items())}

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
        "split": split,
        "score": scores[0].name,
        "runs": [str(results.run) for results in runs],
        "settings": _differing_settings(runs),
        "comparisons": comparisons,
    }


def _common_split(runs: list[Results], wanted: str | None) -> str:
    all_tested = all("test" in results.splits for results in runs)
    split = wanted or ("test" if all_tested else "valid")
    for results in runs:
        if split not in results.splits:
            raise RunError(
                f"{results.run} has no {SPLITS[split]} scores, and the runs need a split in common.\n"
                "Train them with the same --test, or score each on one file with `glotfit evaluate`."
            )
    return split


def _unpaired_message(
    first: Results, other: Results, split: str, first_hashes: Counter[str], other_hashes: Counter[str]
) -> str:
    return (
        f"{first.run} and {other.run} were scored on different {SPLITS[split]} rows, so they cannot be "
        f"paired: {first_hashes.total():,} and {other_hashes.total():,} rows, of which "
        f"{(first_hashes & other_hashes).total():,} are the same.\nTrain them with the same --test, or with "
        "the same --valid and then give --split valid. Held-out rows change with --seed."
    )


def _resamples(results: Results, records: list[Record]) -> Resamples:
    """Every run draws the same resamples, so their scores can be subtracted one by one."""
    langs = [record["lang"] for record in records]
    measures = results.reporter.measures(results, records)
    return {name: resampled(measure, langs) for name, measure in measures.items()}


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
