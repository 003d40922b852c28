"""A split's scores as tables, and the notes that go with them, for the terminal, the report and the card."""

from collections.abc import Mapping, Sequence

from glotfit.data.findings import counted
from glotfit.metrics.groups import Scores, has_languages
from glotfit.metrics.score import Score, defined_scores
from glotfit.report.parts import Table
from glotfit.report.reporter import ReportedTask

# Scores on fewer rows than this are said to be unsure.
FEW_ROWS = 100
# Resampling fewer groups than this gives too narrow an interval: 8 right answers are right in every resample.
TINY_SET = 30


def score_cells(shown: Sequence[Score], values: Scores, baseline: Scores | None = None) -> list[str]:
    """The number of rows, and each score with its baseline in brackets."""
    cells = [f"{values['rows']:,}"]
    for score in shown:
        cell = score.format(values.get(score.name))
        if baseline and score.name in baseline:
            cell += f" ({score.format(baseline[score.name])})"
        cells.append(cell)
    return cells


def score_titles(shown: Sequence[Score], headings: bool = False) -> list[str]:
    """The titles of `score_cells`. The terminal has the scores' names, and a page their `headings`."""
    if headings:
        return ["Rows", *(score.heading for score in shown)]
    return ["rows", *(score.name for score in shown)]


def group_table(
    title: str,
    shown: Sequence[Score],
    groups: Mapping[str, Scores],
    baselines: Mapping[str, Scores],
    headings: bool = False,
) -> Table:
    """A row for each of the `groups`, such as languages, with its baseline in brackets."""
    shown = [score for score in shown if any(own.get(score.name) is not None for own in groups.values())]
    rows = [[name, *score_cells(shown, values, baselines.get(name))] for name, values in groups.items()]
    return Table([title, *score_titles(shown, headings)], rows)


def table_with_baseline_rows(spec: ReportedTask, scores: Scores) -> Table:
    """A row for each language, one for all of them, and one for each baseline."""
    by_lang = scores["by_lang"]
    groups = list(by_lang.items()) if has_languages(by_lang) else []
    title = "Language" if groups else ""
    if len(groups) != 1:
        groups.append(("overall", scores["overall"]))
    if "baseline" in scores:
        groups.append((spec.reporter().name_baseline(scores), scores["baseline"]))
    if linear := scores.get("linear_baseline"):
        groups.append((linear["name"], linear))

    shown = defined_scores(spec.scores, scores["overall"])
    rows = [[name, *score_cells(shown, values)] for name, values in groups]
    return Table([title, *score_titles(shown, headings=True)], rows)


def largest_groups(scores: Scores, most: int) -> tuple[dict[str, Scores], str]:
    """The groups of `by_column` with the most rows, in their own order, and a note if others are left out."""
    by_column = scores["by_column"]
    largest = set(sorted(by_column, key=lambda value: -by_column[value]["rows"])[:most])
    note = ""
    if len(by_column) > most:
        note = f"These are the {most} largest of {len(by_column):,} groups. `by_column` in the JSON has all."
    return {value: own for value, own in by_column.items() if value in largest}, note


def charted_languages(by_lang: Mapping[str, Scores], score: Score) -> list[str]:
    """The languages in the order in which a chart takes them: the weakest, and then the largest."""
    scored = [lang for lang, scores in by_lang.items() if scores.get(score.name) is not None]
    weakest = min(scored, key=lambda lang: score.signed(by_lang[lang]), default=None)
    return sorted(by_lang, key=lambda lang: (lang != weakest, -by_lang[lang]["rows"]))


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


def used_rows_notes(scores: Scores) -> list[str]:
    """What every account of some scores says of rows that the model has learned or was calibrated on."""
    notes = []
    if scores.get("all_learned"):
        notes.append("The model has learned all of these rows, so the scores say nothing of new texts.")
    elif learned := scores.get("learned_rows"):
        notes.append(f"The scores leave out {counted(learned, 'row')} that the model has learned.")
    if calibrated := scores.get("calibrated_rows"):
        notes.append(f"The model was calibrated on {calibrated:,} of these rows, so the scores lean high.")
    return notes


def first_few(names: list[str], most: int = 8) -> str:
    """The names with commas between them, and a count of those beyond `most`."""
    listed = ", ".join(names[:most])
    if len(names) > most:
        return f"{listed} and {len(names) - most:,} more"
    return listed
