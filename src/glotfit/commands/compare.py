"""`compare`: which run is better, and is it more than noise?"""

import os
from collections.abc import Sequence
from typing import Any

from glotfit.commands.results import read_results
from glotfit.config.commands import CompareOptions, ScoreOptions
from glotfit.errors import DataError, SettingsError
from glotfit.report import comparison
from glotfit.report.results import Results
from glotfit.runs.folder import RunFolder
from glotfit.runs.predictions import Record


def compare(
    runs: Sequence[str | os.PathLike[str]], options: CompareOptions, owns_process: bool = False
) -> dict[str, Any]:
    """Each later run against the first, on `--data` or on the rows that they were all scored on."""
    if len(runs) < 2:
        raise SettingsError("Name at least two runs, as in: glotfit compare runs/first runs/second")
    has_data = "data" in options.model_fields_set
    given = {name: value for name, value in options if name in options.model_fields_set - {"data", "split"}}
    if has_data and options.split:
        raise SettingsError(
            f"{options.spelling('split')} and {options.spelling('data')} each choose the rows."
        )
    if not has_data and given:
        raise SettingsError(f"{options.spelling(min(given))} is for scoring --data, and none is named.")

    results = [read_results(RunFolder(run).readable()) for run in runs]
    comparison.require_one_task(results)
    if has_data:
        paired = _scored_on_data(results, options.data, ScoreOptions.parse(given), owns_process)
    else:
        paired = comparison.stored_rows(results, options.split)
    return comparison.compare(results, paired)


def _scored_on_data(
    runs: list[Results], data: Any, options: ScoreOptions, owns_process: bool
) -> comparison.PairedRows:
    from glotfit.commands.evaluate import evaluate_together  # stored rows need no model

    scored = evaluate_together([results.run for results in runs], data, options, owns_process)

    first_scores, first_records = scored[0]
    for results, (scores, records) in zip(runs, scored, strict=True):
        if scores.get("all_learned"):
            raise DataError(
                "Each of these rows was learned by one of the runs. Give --data that is new to all."
            )
        if _texts(records) != _texts(first_records):
            raise DataError(
                f"{runs[0].run} and {results.run} read different rows from this data, as each looks for the "
                "columns and languages of its training.\nName them, as with --text, --label and --lang."
            )
    return comparison.PairedRows(
        comparison.NEW_DATA,
        [records for _, records in scored],
        first_scores.get("learned_rows", 0),
        [scores.get("calibrated_rows", 0) for scores, _ in scored],
    )


def _texts(records: list[Record]) -> list[tuple[str, str, str | None]]:
    return [(record["lang"], record["text"], record.get("text_pair")) for record in records]
