"""The files in `predictions/`: one record for each scored row."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from glotfit.data import Row
from glotfit.errors import RunError
from glotfit.runs import disk

Record = dict[str, Any]


def new_record(row: Row, details: Record) -> Record:
    identity = json.dumps([row.key, row.text, details.get("reference")]).encode()
    return {"hash": hashlib.sha256(identity).hexdigest()[:16], "lang": row.key, "text": row.text} | details


def without_texts(record: Record, task: str) -> Record:
    """A classifier's reference is a label, and stays."""
    texts = {"text", "retrieved", *(() if task == "classify" else ("reference",))}
    return {k: v for k, v in record.items() if k not in texts and not (k == "output" and isinstance(v, str))}


def write_records(path: Path, records: Iterable[Record]) -> None:
    with disk.new_file(path) as file:
        file.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def read_records(path: Path, *needed: str) -> Iterator[Record]:
    number = 0
    try:
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):  # noqa: B007
                record = json.loads(line)
                if not isinstance(record, dict) or not record.keys() >= set(needed):
                    raise ValueError
                yield record
    except OSError as error:
        raise RunError(f"Cannot read {path}: {error.strerror}. Restore it from a copy.") from None
    except ValueError:
        raise RunError(
            f"{path}, line {number}: this is not what glotfit wrote. Restore it from a copy."
        ) from None
