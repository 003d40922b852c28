"""Storing a run's predictions, reading a finished run back, and writing its report and its card."""

from collections.abc import Iterable

from glotfit.events import Notice, Notify
from glotfit.progress import phase
from glotfit.report.card import model_card, unedited_snippet
from glotfit.report.results import Results
from glotfit.runs.folder import RunFolder
from glotfit.runs.predictions import Record, predictions_path, write_records
from glotfit.storage import disk
from glotfit.tasks import run_settings, run_spec


def write_predictions(run: RunFolder, split: str, records: Iterable[Record], keep_texts: bool) -> None:
    """Store a split's records. Without `keep_texts`, only the fields that are known to hold no text."""
    if not keep_texts:
        spec = run_spec(run)
        allowed = {"hash", "lang", "by", *spec.reporter().fields_without_text}
        allowed.update(score.name for score in spec.scores)
        records = ({key: value for key, value in record.items() if key in allowed} for record in records)
    write_records(predictions_path(run, split), records)


def read_results(run: RunFolder) -> Results:
    """A run that is not finished is refused."""
    return Results(run, run_spec(run), run_settings(run))


def write_report_and_card(run: RunFolder, notify: Notify) -> None:
    """Write both from the run's files alone. A card that the user edited stays."""
    from glotfit.report.html.page import page  # it imports jinja2, which reading results does without

    results = read_results(run)
    card = run.model / "README.md"
    snippet = None
    if card.is_file():
        snippet = unedited_snippet(card.read_text(encoding="utf-8", errors="replace"))
    if snippet:
        snippet = results.reporter.card_code(results.info, snippet)
        with disk.new_file(card) as file:
            file.write(model_card(results.info, snippet, results, reporter=results.reporter))
    else:
        notify(
            Notice(f"{run}/model/README.md is left as it is, as it was edited or is from an older glotfit.")
        )
    with phase("Writing the report"), disk.new_file(run.report) as file:
        file.write(page(results))
