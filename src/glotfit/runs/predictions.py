"""The files in `predictions/`: one record for each scored row."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from glotfit.errors import RunError
from glotfit.storage import disk

if TYPE_CHECKING:
    from glotfit.runs.folder import RunFolder

Record = dict[str, Any]

# Outputs that are wider than this, and more numbers in all than this, are stored in a binary file.
MOST_JSON_WIDTH = 100
MOST_JSON_NUMBERS = 1_000_000


class ScoredRow(Protocol):
    """What a record needs of a `data.Row`."""

    text: str
    second: str | None
    detected: str

    @property
    def named_key(self) -> str: ...

    @property
    def key(self) -> str: ...


def new_record(row: ScoredRow, details: Record) -> Record:
    """The row's record. Its hash pairs it with the same row in another run, whatever either detected."""
    texts = {"text": row.text}
    if row.second:
        texts["text_pair"] = row.second
    identity = json.dumps([row.named_key, *texts.values(), details.get("reference")]).encode()
    record: Record = {"hash": hashlib.sha256(identity).hexdigest()[:16], "lang": row.key}
    if row.detected:
        record["lang_detected"] = True
    return record | texts | details


def record_groups(records: Sequence[Record]) -> np.ndarray:
    """[rows]: a number that is equal for rows of one group. A row that is in none has a number of its own."""
    return np.array([record.get("group", -1 - position) for position, record in enumerate(records)])


def predictions_path(run: "RunFolder", split: str) -> Path:
    """The file of the "valid" or "test" split's records."""
    return run.predictions / f"{split}.jsonl"


def outputs_path(path: Path) -> Path:
    """Where the outputs of the records in `path` are, if they are too many for JSON."""
    return path.with_suffix(".outputs.npy")


def write_records(path: Path, records: Iterable[Record]) -> None:
    """Write JSON Lines. A record's `output` may be a numpy vector."""
    with disk.new_file(path) as file:
        for record in _with_large_outputs_stored(records, outputs_path(path)):
            file.write(json.dumps(record, ensure_ascii=False, default=np.ndarray.tolist) + "\n")


def _with_large_outputs_stored(records: Iterable[Record], path: Path) -> Iterable[Record]:
    """The records to write. If their outputs are too many, they go to `path` and each record gets its row."""
    remaining = iter(records)
    first = next(remaining, None)
    if first is None:
        return []
    output = first.get("output")
    if not isinstance(output, np.ndarray) or output.size <= MOST_JSON_WIDTH:
        return chain([first], remaining)
    listed = [first, *remaining]
    if len(listed) * output.size <= MOST_JSON_NUMBERS:
        return listed
    with disk.new_file(path, binary=True) as file:
        np.save(file, np.stack([record["output"] for record in listed]))
    return [record | {"output": None, "output_row": row} for row, record in enumerate(listed)]


def read_records(path: Path, *needed: str) -> Iterator[Record]:
    """The records in a file of JSON Lines, each of which must have the `needed` keys."""
    try:
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                yield _parsed(line, needed, f"{path}, line {number}")
    except OSError as error:
        raise RunError(f"Cannot read {path}: {error.strerror}. Restore it from a copy.") from None


def _parsed(line: bytes, needed: tuple[str, ...], where: str) -> Record:
    try:
        record = json.loads(line)
    except ValueError:
        record = None
    if not isinstance(record, dict) or not all(key in record for key in needed):
        raise RunError(f"{where}: this is not what glotfit wrote. Restore it from a copy.")
    return record


def read_predictions(path: Path) -> list[Record]:
    """A split's records, with their outputs wherever those are stored."""
    records = list(read_records(path, "hash", "lang"))
    if not any("output_row" in record for record in records):
        return records
    stored = outputs_path(path)
    try:
        outputs = np.load(stored)
        for record in records:
            record["output"] = outputs[record.pop("output_row")]
    except (OSError, EOFError, ValueError, IndexError, KeyError) as error:
        reason = getattr(error, "strerror", None) or f"it is damaged, or does not belong to {path.name}"
        raise RunError(f"Cannot read {stored}: {reason}. Restore it from a copy.") from None
    return records
