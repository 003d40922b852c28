"""Storing a run's predictions, reading a finished run back, and writing its report and its card."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from glotfit.events import Notice, Notify
from glotfit.progress import phase
from glotfit.report.card import model_card, unedited_snippet
from glotfit.report.results import Results
from glotfit.runs.folder import RunFolder
from glotfit.runs.predictions import Record, predictions_path, write_records
from glotfit.storage import backups, disk
from glotfit.tasks import run_settings, run_spec

_CARD = "README.md"


def write_predictions(run: RunFolder, split: str, records: Iterable[Record], keep_texts: bool) -> None:
    """Store a split's records. Without `keep_texts`, only the fields that are known to hold no text."""
    if not keep_texts:
        spec = run_spec(run)
        allowed = {"hash", "lang", "by", "group", *spec.reporter().fields_without_text}
        allowed.update(score.name for score in spec.scores)
        records = ({key: value for key, value in record.items() if key in allowed} for record in records)
    write_records(predictions_path(run, split), records)


def read_results(run: RunFolder) -> Results:
    """A run that is not finished is refused."""
    return Results(run, run_spec(run), run_settings(run))


@contextmanager
def edited_card_staying(model: Path) -> Iterator[None]:
    """Encloses saving a model over its earlier self. If its card was edited, the new one goes beside it."""
    card = model / _CARD
    edited = card.read_bytes() if card.is_file() and _snippet(card) is None else None
    yield
    if edited is not None:
        card.rename(model / backups.beside_edited_card(_CARD))
        with disk.new_file(card, binary=True) as file:
            file.write(edited)


def write_report_and_card(run: RunFolder, notify: Notify) -> None:
    """Write both from the run's files alone. A card that the user edited stays."""
    from glotfit.report.html.page import page  # it imports jinja2, which reading results does without

    results = read_results(run)
    for card in (run.model / _CARD, run.model / backups.beside_edited_card(_CARD)):
        if snippet := _snippet(card):
            with disk.new_file(card) as file:
                file.write(model_card(results.info, snippet, results, reporter=results.reporter))
            if card.name != _CARD:
                backups.say_card_stays(f"{run}/model/{_CARD}")
            break
    else:
        notify(Notice(f"{run}/model/{_CARD} is left as it is, as it was edited or is from an older glotfit."))
    with phase("Writing the report"), disk.new_file(run.report) as file:
        file.write(page(results))


def _snippet(card: Path) -> str | None:
    """None unless the card is there, and as glotfit wrote it."""
    return unedited_snippet(card.read_text(encoding="utf-8", errors="replace")) if card.is_file() else None
