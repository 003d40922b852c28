"""Paired differences between runs that were scored on the same rows."""

from collections import Counter
from typing import Any

from glotfit.errors import RunError
from glotfit.metrics.bootstrap import OVERALL, interval, resampled
from glotfit.metrics.groups import defined, merit
from glotfit.report.measures import measures
from glotfit.runs.results import SPLITS, Results


def compare(runs: list[Results], split: str | None) -> dict[str, Any]:
    """Each later run against the first."""
    first = runs[0]
    if other := next((each for each in runs if each.task != first.task), None):
        raise RunError(
            f"{first.run} is for {first.task} and {other.run} for {other.task}. Compare runs of one task."
        )
    split = split or next((name for name in SPLITS if all(name in each.splits for each in runs)), "valid")
    if lacking := next((each for each in runs if split not in each.splits), None):
        raise RunError(
            f"{lacking.run} has no {SPLITS[split]} scores, and the runs need a split in common.\n"
            "Train them with the same --test, or score each on one file with `glotfit evaluate`."
        )
    # In the order of their hashes, equal rows meet however the files were sorted.
    rows = [sorted(each.rows(split), key=lambda record: record["hash"]) for each in runs]
    hashes = [Counter(record["hash"] for record in own) for own in rows]
    for each, own in zip(runs, hashes, strict=True):
        if own != hashes[0]:
            raise RunError(
                f"{first.run} and {each.run} were scored on different {SPLITS[split]} rows, so they "
                f"cannot be paired: {hashes[0].total():,} and {own.total():,} rows, of which "
                f"{(own & hashes[0]).total():,} are the same.\nTrain them with the same --test, or with the "
                "same --valid and then give --split valid. Held-out rows change with --seed."
            )
    langs = [record["lang"] for record in rows[0]]
    offered = [measures(own, each.notes) for each, own in zip(runs, rows, strict=True)]
    names = [name for name in offered[0] if all(name in own for own in offered)]
    if not names:
        raise RunError("These runs have no score in common: only some of them were scored on rated pairs.")
    scores = [{name: resampled(own[name], langs) for name in names} for own in offered]

    def differences(own: dict[str, Any], lang: str) -> dict[str, Any]:
        count = {"rows": len(langs) if lang == OVERALL else langs.count(lang)}
        return count | {name: _difference(name, scores[0][name][lang], own[name][lang]) for name in names}

    comparisons = [
        {
            "run": str(each.run),
            "against": str(first.run),
            "verdict": differences(own, OVERALL)[names[0]]["verdict"],
            "overall": differences(own, OVERALL),
            "by_lang": {lang: differences(own, lang) for lang in sorted(set(langs))},
        }
        for each, own in zip(runs[1:], scores[1:], strict=True)
    ]
    about = {"task": first.task, "split": split, "score": names[0], "runs": [str(each.run) for each in runs]}
    return about | {"settings": _settings(runs), "comparisons": comparisons}


def _difference(name: str, before: Any, after: Any) -> dict[str, Any]:
    bounds, verdict = interval(after[: len(before)] - before[: len(after)]), "unclear"
    if bounds and (bounds[0] > 0 or bounds[1] < 0):
        verdict = "better" if merit({name: bounds[0]}, name) > 0 else "worse"
    return {
        "first": defined(before[0]),
        "score": defined(after[0]),
        "difference": defined(after[0] - before[0]),
        "interval": list(bounds) if bounds else None,
        "significant": verdict != "unclear",
        "verdict": verdict,
    }


def _settings(runs: list[Results]) -> dict[str, list[Any]]:
    """Those that differ. Data counts by its rows, so the same path can differ and another can be equal."""
    values = [each.settings.model_dump() for each in runs]
    found = {name: [own[name] for own in values] for name in values[0]}
    found = {name: own for name, own in found.items() if any(value != own[0] for value in own)}
    for key, split in (("data", "train"), ("valid", "valid"), ("test", "test")):
        found.pop(key, None)
        prints = [each.record["data"].get(split, {"rows": 0, "fingerprint": ""}) for each in runs]
        if any(own != prints[0] for own in prints):
            found[key] = [
                f"{', '.join(own[key]) or 'not named'} ({seen['rows']:,} rows {seen['fingerprint'][:8]})"
                if seen["rows"]
                else "none"
                for own, seen in zip(values, prints, strict=True)
            ]
    return found
