"""A split's scores as the lines of a table, the same for the report and the card."""

from typing import TYPE_CHECKING

from glotfit.metrics.groups import Scores, has_languages
from glotfit.metrics.score import Score, defined_scores

if TYPE_CHECKING:
    from glotfit.tasks.spec import TaskSpec

# Scores on fewer rows than this are said to be unsure.
FEW_ROWS = 100
# Resamples of fewer rows than this give too narrow an interval: 8 right answers are right in every resample.
TINY_SET = 30


def score_table(spec: "TaskSpec", scores: Scores) -> tuple[list[str], list[list[str]]]:
    """The titles, and a line for each language, for all rows and for each baseline."""
    by_lang = scores["by_lang"]
    lines = list(by_lang.items()) if has_languages(by_lang) else []
    first_title = "Language" if lines else ""
    if len(lines) != 1:
        lines.append(("overall", scores["overall"]))
    if "baseline" in scores:
        lines.append((spec.reporting().name_baseline(scores), scores["baseline"]))
    if linear := scores.get("linear_baseline"):
        lines.append((linear["name"], linear))

    shown = defined_scores(spec.scores, scores["overall"])
    titles = [first_title, "Rows", *(score.heading for score in shown)]
    rows = [
        [name, f"{values['rows']:,}", *(score.format(values.get(score.name)) for score in shown)]
        for name, values in lines
    ]
    return titles, rows


def shown_values(scores: Scores, most: int) -> tuple[list[str], str]:
    """The values of `by_column` with the most rows, in their own order, and a note if others are left out."""
    by_column = scores["by_column"]
    largest = set(sorted(by_column, key=lambda value: -by_column[value]["rows"])[:most])
    note = ""
    if len(by_column) > most:
        note = f"These are the {most} largest of {len(by_column):,} groups. `by_column` in the JSON has all."
    return [value for value in by_column if value in largest], note


def score_cells(shown: list[Score], values: Scores, baseline: Scores | None) -> list[str]:
    """The number of rows, and each score with its baseline in brackets."""
    cells = [f"{values['rows']:,}"]
    for score in shown:
        cell = score.format(values.get(score.name))
        if baseline and score.name in baseline:
            cell += f" ({score.format(baseline.get(score.name))})"
        cells.append(cell)
    return cells


def column_lines(shown: list[Score], scores: Scores, values: list[str]) -> list[list[str]]:
    """A line of cells for each of these values of `by_column`."""
    baselines = scores.get("baseline_by_column", {})
    return [
        [value, *score_cells(shown, scores["by_column"][value], baselines.get(value))] for value in values
    ]


def refit_note(step: int) -> str:
    """What every account of a run says of its refit."""
    return (
        f"The validation scores are from step {step:,}. Training then learned from the validation rows too, "
        "so they cannot judge the final model."
    )


def folds_note(folds: int) -> str:
    """What every account of a run says of its folds."""
    return (
        f"The validation scores are of all the training rows, out of fold: {folds:,} models each left out "
        "the rows that they scored. The final model learned from all rows, so it tends to be a little better."
    )


def first_few(names: list[str], most: int = 8) -> str:
    """The names with commas between them, and a count of those beyond `most`."""
    listed = ", ".join(names[:most])
    if len(names) > most:
        return f"{listed} and {len(names) - most:,} more"
    return listed
