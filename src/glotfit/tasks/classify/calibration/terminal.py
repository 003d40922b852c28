"""What `calibrate` prints."""

from collections.abc import Iterator
from typing import Any

from rich.console import Console

from glotfit.data.findings import counted
from glotfit.metrics.score import format_share
from glotfit.report.score_tables import FEW_ROWS, first_few
from glotfit.report.terminal.tables import plain_table
from glotfit.tasks.classify.calibration.abstention import bound_note
from glotfit.tasks.classify.calibration.thresholds import LEAST_CHOSEN, LEAST_FOR_LANGUAGE
from glotfit.tasks.classify.decisions import EVERY_LANGUAGE
from glotfit.terminal import printable

_MOST_LINES = 40
_MOST_WARNINGS = 3
_FIGURES = ("precision", "recall", "f1")

Entry = dict[str, Any]  # an item of the result's `thresholds`, or its `shared_threshold`


def print_calibration(result: dict[str, Any], console: Console) -> None:
    """The calibration error, the thresholds and what they achieve, and a few warnings at most."""
    for name, errors in result["calibration"].items():
        rows = "the test rows"
        if name == "fitted":
            rows = f"the {counted(result['rows'], 'row')} that it was fitted to"
        before = format_share(errors.get("raw_error"))
        after = format_share(errors.get("error"))
        console.print(f"Calibration error on {rows}: {before} before, {after} after.")
    if result["reset"]:
        console.print("The model has no thresholds, and decides by its probabilities alone.")
        return
    if result["abstention"]:
        _print_abstention(result["abstention"], result["rows"], console)
        return

    individual = [threshold for threshold in result["thresholds"] if not threshold["shared"]]
    if individual:
        _print_table(individual, console)
    if result["shared_threshold"]:
        console.print(_shared_text(result["shared_threshold"]))
    if not result["thresholds"]:
        console.print("The likeliest class is predicted. --target-precision holds back unsure ones.")
    elif result["target_precision"] is None and {own["threshold"] for own in result["thresholds"]} == {0.5}:
        console.print("No threshold moved from 0.5, as these rows show no gain in F1 that is clear of noise.")
    else:
        console.print("New rows usually score below the fitted ones. --reset removes the thresholds.")
    for warning in _warnings(result, individual):
        console.print(f"Warning: {warning}", style="yellow")


def _print_abstention(abstention: dict[str, Any], rows: int, console: Console) -> None:
    thresholds = abstention["thresholds"]
    by_language = _by_language(thresholds)
    has_test = "test" in thresholds[0]
    numbers = ["rows", "least confidence", "coverage", "error"]
    if has_test:
        numbers += ["test coverage", "test error"]
    table = plain_table(["language"] if by_language else [], numbers)
    for threshold in thresholds[:_MOST_LINES]:
        cells = [_language(threshold)] if by_language else []
        cells += [f"{threshold['fitted']['rows']:,}", format_share(threshold["threshold"])]
        for split in ("fitted", "test") if has_test else ("fitted",):
            cells += [
                format_share(threshold.get(split, {}).get(key)) for key in ("coverage", "answered_error")
            ]
        table.add_row(*cells)
    console.print(table, soft_wrap=False)
    if len(thresholds) > _MOST_LINES:
        console.print(f"These are the first {_MOST_LINES} of {len(thresholds):,}. --json gives them all.")

    console.print(bound_note(abstention["max_error"], rows, abstention["source"]))
    if abstention["joint_languages"]:
        languages = first_few([printable(lang) for lang in abstention["joint_languages"]])
        console.print(
            f"A language needs {abstention['rows_for_a_language']:,} rows for a bound of its own. "
            f"These have fewer, so one of them alone may have more errors: {languages}."
        )
    if abstention["detects_unfamiliar"]:
        console.print("It also abstains on text that is unlike anything in training.")
    for threshold in thresholds:
        if threshold["threshold"] is None:
            console.print(f"Warning: {_never_answered(threshold)}", style="yellow")


def _never_answered(threshold: Entry) -> str:
    where = f"in {_language(threshold)}"
    if threshold["lang"] == EVERY_LANGUAGE:
        where = "in other languages, or where the language is not given"
    if threshold["rows_needed"] is None:
        return f"the model will not answer {where}: even its surest answers are too often wrong."
    return f"the model will not answer {where}: the bound needs about {threshold['rows_needed']:,} rows."


def _by_language(thresholds: list[Entry]) -> bool:
    return any(threshold["lang"] != EVERY_LANGUAGE for threshold in thresholds)


def _language(threshold: Entry) -> str:
    return "all languages" if threshold["lang"] == EVERY_LANGUAGE else printable(threshold["lang"])


def _print_table(thresholds: list[Entry], console: Console) -> None:
    by_language = _by_language(thresholds)
    splits = [name for name in ("fitted", "test") if name in thresholds[0]]
    numbers = ["rows with it", "threshold", *_FIGURES]
    if "test" in splits:
        numbers += [f"test {figure}" for figure in _FIGURES]
    table = plain_table(["language", "label"] if by_language else ["label"], numbers)
    for threshold in thresholds[:_MOST_LINES]:
        cells = [_language(threshold)] if by_language else []
        cells += [printable(threshold["label"]), f"{threshold['rows_with_label']:,}"]
        cells.append(format_share(threshold["threshold"]))
        cells += [format_share(threshold[split][figure]) for split in splits for figure in _FIGURES]
        table.add_row(*cells)
    console.print(table, soft_wrap=False)
    if len(thresholds) > _MOST_LINES:
        console.print(f"These are the first {_MOST_LINES} of {len(thresholds):,}. --json gives them all.")
    if by_language:
        console.print(
            f"A language with under {LEAST_FOR_LANGUAGE} rows with and without a label takes the "
            "common threshold."
        )


def _shared_text(shared: Entry) -> str:
    value = format_share(shared["threshold"])
    if shared["labels"] == 1:
        text = f"1 label has too few rows for its own threshold, and takes a shared one: {value}."
    else:
        text = (
            f"{shared['labels']:,} labels have too few rows for their own thresholds, and share one: {value}."
        )
    for split in ("fitted", "test"):
        if split in shared:
            outcome = shared[split]
            text += (
                f"\nOn the {split} rows it gives precision {format_share(outcome['precision'])} and recall "
                f"{format_share(outcome['recall'])}, with {outcome['chosen']:,} chosen."
            )
    return text


def _warnings(result: dict[str, Any], individual: list[Entry]) -> Iterator[str]:
    if result["rows"] < FEW_ROWS:
        yield (
            f"this calibration rests on only {counted(result['rows'], 'row')}, so it is rough. "
            "Name more labelled data, as in: glotfit calibrate RUN held-out.csv"
        )
    by_language = _by_language(individual)
    named = []  # each threshold, with what a sentence calls it
    for threshold in individual:
        name = f"'{printable(threshold['label'])}'"
        named.append((f"{name} in {_language(threshold)}" if by_language else name, threshold))
    if result["shared_threshold"]:
        named.append(("the shared threshold", result["shared_threshold"]))

    target = result["target_precision"]
    for name, threshold in named:
        if not threshold["rows_with_label"] and "label" in threshold:
            yield f"no row has {name}, so no threshold was chosen for it."
    if target is not None:
        yield from _missed_targets(named, target)


def _missed_targets(named: list[tuple[str, Entry]], target: float) -> Iterator[str]:
    missed = [(name, threshold["fitted"]) for name, threshold in named if not threshold["reached"]]
    opening = f"a precision of {target:g} cannot be reached for"
    if len(missed) > _MOST_WARNINGS:
        yield f"{opening} {first_few([name for name, _ in missed])}. The most precise thresholds are used."
    else:
        for name, outcome in missed:
            if outcome["chosen"] < LEAST_CHOSEN:
                rule = f"It counts only over {LEAST_CHOSEN} chosen rows, and there are {outcome['chosen']}."
                yield f"{opening} {name}. {rule}"
            else:
                best = format_share(outcome["precision"])
                yield f"{opening} {name}. The most precise threshold is used, which gives {best}."

    short_on_test = []
    for name, threshold in named:
        precision = threshold.get("test", {}).get("precision")
        if threshold["reached"] and precision is not None and precision < target:
            short_on_test.append(f"{name} ({format_share(precision)})")
    if short_on_test:
        yield f"on the test rows the precision is under {target:g} for {first_few(short_on_test)}."
