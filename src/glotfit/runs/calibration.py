"""What a run remembers of the rows that `calibrate` used: to fit to them again, and to mark scores on them.

Rows that the user named are in `predictions/calibration.jsonl`. Without it, the validation rows served.
"""

from collections.abc import Iterable
from pathlib import Path

from glotfit.data import Row
from glotfit.data.rows.tally import row_key
from glotfit.runs.folder import RunFolder
from glotfit.runs.predictions import Record, outputs_path, predictions_path, read_predictions
from glotfit.storage import disk
from glotfit.storage.urls import is_url

# What the named rows' records are stored as, beside the splits'.
NAMED = "calibration"
# The key, in a split's scores, of how many of its rows `calibrate` used.
CALIBRATED_ROWS = "calibrated_rows"


def named_records(run: RunFolder) -> list[Record]:
    """Of the rows that were last named to `calibrate`. Under `--no-keep-texts` they have no texts."""
    path = predictions_path(run, NAMED)
    return read_predictions(path) if path.is_file() else []


def forget_named_records(run: RunFolder) -> None:
    path = predictions_path(run, NAMED)
    disk.remove(path)
    disk.remove(outputs_path(path))


def calibrated_among(name: str, model_folder: Path, records: Iterable[Record]) -> int:
    """How many of these rows `calibrate` used for this model. A model outside its run does not know."""
    run = RunFolder(model_folder.parent)
    if run.model != model_folder:
        return 0
    if is_url(name) and run.learned.is_file():  # of a remote run, only the model has been fetched
        run = RunFolder(name).readable()
    if not run.exists or not run.finished:
        return 0
    used = named_records(run)
    if not used and (run.read_metrics().get("valid") or {}).get(CALIBRATED_ROWS):
        used = read_predictions(predictions_path(run, "valid"))
    return count_shared(used, records) if used else 0


def count_shared(used: list[Record], records: Iterable[Record]) -> int:
    """How many of the `records` are of a text in `used`. Where no text is kept, only the same row counts."""
    hashes = {record["hash"] for record in used}
    texts = {row_key(row_of(record)) for record in used if "text" in record}
    return sum(
        record["hash"] in hashes or ("text" in record and row_key(row_of(record)) in texts)
        for record in records
    )


def row_of(record: Record) -> Row:
    """The input that a record with texts is of."""
    if record.get("lang_detected"):
        return Row(record["text"], second=record.get("text_pair"), detected=record["lang"])
    return Row(record["text"], record["lang"], second=record.get("text_pair"))


def with_texts(records: list[Record]) -> list[Record]:
    """Under `--no-keep-texts`, none."""
    return [record for record in records if "text" in record]
