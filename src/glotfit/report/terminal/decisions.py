"""What `calibrate` and `compare` print."""

from typing import Any

from rich.console import Console

from glotfit.metrics.calibration import EVERY_LANGUAGE
from glotfit.metrics.thresholds import LEAST_FOR_LANGUAGE
from glotfit.report.terminal.scores import format_score, plain_table, title_of
from glotfit.runs.results import SPLITS
from glotfit.terminal import printable


def print_calibration(result: dict[str, Any], console: Console) -> None:
    for name, errors in result["calibration"].items():
        before, after = (format_score("", errors.get(key)) for key in ("raw_error", "error"))
        rows = f"the {result['rows']:,} rows that it was fitted to" if name == "fitted" else "the test rows"
        console.print(f"Calibration error on {rows}: {before} before, {after} after.")
    if not result["thresholds"]:
        console.print("The likeliest class is predicted. --target-precision holds back unsure ones.")
        return
    shown = [(on, name) for on in result["calibration"] for name in ("precision", "recall", "f1")]
    titles = [name if on == "fitted" else f"test {name}" for on, name in shown]
    table = plain_table(["language", "label"], ["rows with it", "threshold", *titles])
    for own in result["thresholds"]:
        figures = [own["threshold"], *(own[on][name] for on, name in shown)]
        about = _language(own["lang"]), printable(own["label"]), f"{own['rows_with_label']:,}"
        table.add_row(*about, *(format_score("", value) for value in figures))
    console.print(table, soft_wrap=False)
    console.print(
        f"A language with under {LEAST_FOR_LANGUAGE} rows with and without a label takes the "
        "common threshold. New rows usually score below the fitted ones."
    )
    for own in result["thresholds"]:
        where = f"{printable(own['label'])!r} in {_language(own['lang'])}"
        if not own["rows_with_label"]:
            console.print(f"Warning: no row has {where}, so no threshold was chosen for it.", style="yellow")
        elif not own["reached"]:
            best = format_score("", own["fitted"]["precision"])
            console.print(
                f"Warning: a precision of {result['target_precision']:g} cannot be reached for {where}. "
                f"Its most precise threshold is used, which gives {best}.",
                style="yellow",
            )


def _language(lang: str) -> str:
    return "all languages" if lang == EVERY_LANGUAGE else printable(lang)


def print_comparison(result: dict[str, Any], console: Console) -> None:
    if result["settings"]:
        table = plain_table(["setting", *map(printable, result["runs"])], [])
        for name, values in result["settings"].items():
            table.add_row(name, *("not set" if value is None else printable(str(value)) for value in values))
        console.print(table, soft_wrap=False)
    else:
        console.print("The settings and the data are the same.\n")
    chief = result["score"]
    for own in result["comparisons"]:
        run, against = printable(own["run"]), printable(own["against"])
        verdict = {
            "better": f"{run} is better than {against}",
            "worse": f"{run} is worse than {against}",
            "unclear": f"No difference beyond noise between {run} and {against}",
        }[own["verdict"]]
        rows = f"{own['overall']['rows']:,} {SPLITS[result['split']]} rows"
        console.print(f"{verdict}, by {title_of(chief)} on {rows}.", style="bold")
        table = plain_table(["language", "score"], ["rows", against, run, "difference", "95% interval", ""])
        # The languages' other scores are in --json.
        lines = [("overall", name, own["overall"]) for name in own["overall"] if name != "rows"]
        lines += [(lang, chief, scores) for lang, scores in own["by_lang"].items() if len(own["by_lang"]) > 1]
        for lang, name, scores in lines:
            found = scores[name]
            table.add_row(
                *(printable(lang), name, f"{scores['rows']:,}"),
                *(format_score(name, found[key]) for key in ("first", "score")),
                format_score(name, found["difference"], "+"),
                " to ".join(format_score(name, bound, "+") for bound in found["interval"] or [None]),
                found["verdict"] if found["significant"] else "",
            )
        console.print(table, soft_wrap=False)
