"""What the terminal and the report say of a run with `--classes`, from `classes` in its metrics."""

from typing import Any

from glotfit.data.findings import counted
from glotfit.report.parts import NO_TEXTS, Example, Quote, Section, Table
from glotfit.report.score_tables import first_few

# The `classes` among a run's facts of training.
Survey = dict[str, Any]

_MOST_CLASSES_IN_TERMINAL = 20
_MOST_CLASSES_IN_REPORT = 300
_TERMINAL_CHARACTERS = 100

UNSCORED_NOTE = (
    "This model has no score, and its probabilities are not calibrated: there are too few labelled rows to "
    "judge it by."
)


def next_step(run: str) -> str:
    command = f"glotfit suggest {run} TEXTS --count 200 --out label.xlsx"
    return f"To get the texts that are most worth labelling: `{command}`"


def empty_classes_note(survey: Survey) -> str:
    """Empty if every class has a text."""
    empty = [name for name, found in survey["by_class"].items() if not found["share"]]
    if not empty:
        return ""
    return (
        f"None of {counted(survey['rows'], 'text')} went to {first_few(empty)}. "
        "If some should, describe the class or give examples of it."
    )


def class_table(survey: Survey) -> Table:
    """The largest classes, each with its most typical and its most doubtful text."""
    largest = sorted(survey["by_class"].items(), key=lambda item: -item[1]["share"])
    rows = [
        [name, f"{found['share']:.0%}", _first(found["typical"]), _first(found["doubtful"])]
        for name, found in largest[:_MOST_CLASSES_IN_TERMINAL]
    ]
    caption = f"The classes that the model gives {counted(survey['rows'], 'unlabelled text')}"
    if len(largest) > len(rows):
        caption += f". These are the largest {len(rows)}, and the report has more"
    return Table(["class", "share", "typical", "doubtful"], rows, word_columns=4, caption=caption)


def _first(places: list[dict[str, Any]]) -> str:
    if not places:
        return ""
    text = " ".join(_text(places[0]).split())
    return text if len(text) <= _TERMINAL_CHARACTERS else text[: _TERMINAL_CHARACTERS - 1] + "…"


def _text(place: dict[str, Any]) -> str:
    """A run without texts can still say where the user finds one."""
    return place.get("text") or f"{place['file']}, line {place['line']}"


def class_section(survey: Survey, keeps_texts: bool) -> Section:
    examples = []
    for name, found in list(survey["by_class"].items())[:_MOST_CLASSES_IN_REPORT]:
        quotes = [
            Quote(kind, _text(place), place["lang"])
            for kind in ("typical", "doubtful")
            for place in found[kind]
        ]
        examples.append(Example({"class": name, "share": f"{found['share']:.1%}"}, quotes))
    notes = [
        f"What the model makes of {counted(survey['rows'], 'unlabelled text')}. It is surest of the typical "
        "ones, and all but chose another class for the doubtful ones.",
        empty_classes_note(survey),
        "" if keeps_texts else NO_TEXTS,
    ]
    return Section("The classes' texts", " ".join(filter(None, notes)), examples=examples)
