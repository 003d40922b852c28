"""A run's `rows/`: the splits that it learns from and is scored on, as they were read at its start.

Every later command reads these, so a run depends neither on the user's files nor on how they are parsed.

    train.arrow       the training rows, and after them any unlabelled ones
    valid.arrow, test.arrow
    passages-N.arrow  a corpus that an embedder's queries are searched in
    split.arrow       for each row of the training data, whether it was held out, and its fold
    corpus.json       the labels, counts and findings, and each file's checksum. It is written last

split.arrow holds no text, so it is the one file that outlasts `--no-keep-texts`.
"""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from glotfit.data import Corpus, Finding, LabelSpace, Split
from glotfit.data.rows.collection import FileReport
from glotfit.data.rows.passages import Passages
from glotfit.data.rows.split import RowFile, Spool, mask
from glotfit.errors import RunError
from glotfit.progress import phase
from glotfit.runs import ownership
from glotfit.runs.folder import RunFolder
from glotfit.storage import disk

_INDEX = "corpus.json"
_SPLIT = "split.arrow"
_SUMMARY = ("task", "columns", "rows", "skipped", "label_counts", "lang_counts", "row_name")


def store_corpus(run: RunFolder, corpus: Corpus, workdir: Path) -> None:
    splits = corpus.splits() | {"train": corpus.all_training}
    passages = {own.fingerprint: own for split in corpus.splits().values() for own in split.corpora}
    passage_names = {fingerprint: f"passages-{number}" for number, fingerprint in enumerate(passages, 1)}
    tables = splits | {
        passage_names[key]: Split.of(Spool(workdir, own.rows)) for key, own in passages.items()
    }

    with phase("Storing the rows"):
        _write_split(run.rows / _SPLIT, corpus)
        for name, table in tables.items():
            with disk.new_file(run.rows / f"{name}.arrow", binary=True) as file:
                table.write(file)
    index = {
        **{name: getattr(corpus, name) for name in _SUMMARY},
        "labels": asdict(corpus.labels) if corpus.labels else None,
        "files": [asdict(file) for file in corpus.files],
        "findings": [asdict(finding) for finding in corpus.findings],
        "tables": {
            name: {"rows": len(table), "fingerprint": table.fingerprint} for name, table in tables.items()
        },
        "splits": {
            name: {
                "rows": len(split),
                "fingerprint": split.fingerprint,
                "passages": [passage_names[own.fingerprint] for own in split.corpora],
            }
            for name, split in corpus.splits().items()
        },
        "checksums": {
            name: disk.checksum(run.rows / name) for name in (_SPLIT, *(f"{n}.arrow" for n in tables))
        },
    }
    disk.write_json(run.rows / _INDEX, index)


def has_rows(run: RunFolder) -> bool:
    """Whether the run's rows are all there, and undamaged."""
    try:
        checksums = disk.read_json(run.rows / _INDEX)["checksums"]
        return all(disk.checksum(run.rows / name) == checksum for name, checksum in checksums.items())
    except (RunError, OSError, KeyError, TypeError):
        return False


def open_corpus(run: RunFolder, label_class: type[LabelSpace]) -> Corpus:
    """The corpus of a run that `has_rows`. Its splits read the run's files as they are iterated."""
    index = disk.read_json(run.rows / _INDEX)
    tables = index["tables"]
    files = {name: RowFile(run.rows / f"{name}.arrow", table["rows"]) for name, table in tables.items()}
    passages = {name: Passages(file) for name, file in files.items() if name not in index["splits"]}

    splits = {}
    for name, split in index["splits"].items():
        is_member = np.arange(files[name].size) < split["rows"]  # the unlabelled rows come last
        corpora = [passages[own] for own in split["passages"]]
        splits[name] = Split(files[name], split["fingerprint"], is_member, corpora=corpora)
    with_unlabelled = None
    if files["train"].size > len(splits["train"]):
        with_unlabelled = Split(files["train"], tables["train"]["fingerprint"])

    is_held, folds = _read_split(run.rows / _SPLIT)
    return Corpus(
        **{name: index[name] for name in _SUMMARY},
        train=splits["train"],
        valid=splits.get("valid"),
        test=splits.get("test"),
        train_and_unlabelled=with_unlabelled,
        held=np.flatnonzero(is_held).tolist(),
        folds=folds,
        labels=TypeAdapter(label_class).validate_python(index["labels"]) if index["labels"] else None,
        files=[FileReport.from_dict(file) for file in index["files"]],
        findings=[Finding(**finding) for finding in index["findings"]],
    )


def stored_split(run: RunFolder) -> tuple[np.ndarray, np.ndarray | None] | None:
    """For each row of the training data, whether it was held out, and any folds. None if that is lost."""
    try:
        return _read_split(run.rows / _SPLIT)
    except (OSError, ValueError, KeyError):
        return None


def discard_texts(run: RunFolder) -> None:
    """Remove the stored rows, and the tokens, from which their texts could be decoded."""
    names = [f"rows/{name}" for name in disk.files_in(run.rows) if name != _SPLIT]
    with disk.writing(run.path):
        for name in filter(ownership.has_fixed_name, names):
            (run.path / name).unlink()
        disk.remove(run.tokens)


def _write_split(path: Path, corpus: Corpus) -> None:
    import pyarrow as pa

    columns: dict[str, Any] = {"held_out": mask(len(corpus.train) + len(corpus.held), corpus.held)}
    if corpus.folds is not None:
        columns["fold"] = corpus.folds
    table = pa.table(columns)
    with disk.new_file(path, binary=True) as file, pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table)


def _read_split(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    import pyarrow as pa

    table = pa.ipc.open_stream(path.read_bytes()).read_all()
    folds = table["fold"].to_numpy() if "fold" in table.column_names else None
    return table["held_out"].to_numpy(), folds
