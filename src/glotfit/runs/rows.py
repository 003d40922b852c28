"""A run's `rows/`: the splits that it learns from and is scored on, as they were read at its start.

Every later command reads these, so a run depends neither on the user's files nor on how they are parsed.

    train.arrow       the training rows, and after them any unlabelled ones
    valid.arrow, test.arrow
    predict.arrow     the rows of a test file that has no answers
    passages-N.arrow  a corpus that an embedder's queries are searched in
    split.arrow       for each row that was read: its split, what became of it, its fold and its group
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
from glotfit.data.rows.division import NO_FOLD, Division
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
_OPTIONAL = ("languages", "detected_rows")  # which a run may lack


def store_corpus(run: RunFolder, corpus: Corpus, workdir: Path) -> None:
    splits = corpus.splits() | {"train": corpus.all_training}
    if corpus.to_predict:
        splits["predict"] = corpus.to_predict
    passages = {own.fingerprint: own for split in corpus.splits().values() for own in split.corpora}
    passage_names = {fingerprint: f"passages-{number}" for number, fingerprint in enumerate(passages, 1)}
    tables = splits | {
        passage_names[key]: Split.of(Spool(workdir, own.rows)) for key, own in passages.items()
    }

    with phase("Storing the rows"):
        _write_division(run.rows / _SPLIT, corpus.division)
        for name, table in tables.items():
            with disk.new_file(run.rows / f"{name}.arrow", binary=True) as file:
                table.write(file)
    index = {
        **{name: getattr(corpus, name) for name in _SUMMARY + _OPTIONAL},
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
    passages = {name: Passages(file) for name, file in files.items() if name.startswith("passages")}

    splits = {}
    for name, split in index["splits"].items():
        is_member = np.arange(files[name].size) < split["rows"]  # the unlabelled rows come last
        corpora = [passages[own] for own in split["passages"]]
        splits[name] = Split(files[name], split["fingerprint"], is_member, corpora=corpora)
    with_unlabelled = None
    if files["train"].size > len(splits["train"]):
        with_unlabelled = Split(files["train"], tables["train"]["fingerprint"])

    return Corpus(
        **{name: index[name] for name in _SUMMARY},
        **{name: index[name] for name in _OPTIONAL if name in index},
        train=splits["train"],
        valid=splits.get("valid"),
        test=splits.get("test"),
        train_and_unlabelled=with_unlabelled,
        to_predict=Split(files["predict"], tables["predict"]["fingerprint"]) if "predict" in files else None,
        division=_read_division(run.rows / _SPLIT),
        labels=TypeAdapter(label_class).validate_python(index["labels"]) if index["labels"] else None,
        files=[FileReport.from_dict(file) for file in index["files"]],
        findings=[Finding(**finding) for finding in index["findings"]],
    )


def stored_division(run: RunFolder) -> Division | None:
    """None if the run has none, or a damaged one."""
    try:
        return _read_division(run.rows / _SPLIT)
    except (OSError, ValueError, KeyError):
        return None


def discard_texts(run: RunFolder) -> None:
    """Remove the stored rows, and the tokens, from which their texts could be decoded."""
    names = [f"rows/{name}" for name in disk.files_in(run.rows) if name != _SPLIT]
    with disk.writing(run.path):
        for name in filter(ownership.has_fixed_name, names):
            (run.path / name).unlink()
        disk.remove(run.tokens)


def _write_division(path: Path, division: Division) -> None:
    """A record batch for each split, whose name is in the schema's metadata."""
    import pyarrow as pa

    fields = [("left_out", pa.bool_()), ("held_out", pa.bool_()), ("fold", pa.int32()), ("group", pa.int64())]
    schema = pa.schema(fields, metadata={"splits": " ".join(division.sizes)})
    with disk.new_file(path, binary=True) as file, pa.ipc.new_stream(file, schema) as writer:
        for split, size in division.sizes.items():
            is_left_out = mask(size, division.left_out.get(split, []))
            is_held = mask(size, division.held if split == "train" else [])
            folds = pa.nulls(size, pa.int32())
            if split == "train" and division.folds is not None:
                folds = np.full(size, NO_FOLD, np.int32)
                folds[~is_left_out] = division.folds
            groups = division.groups.get(split, pa.nulls(size, pa.int64()))
            writer.write_batch(pa.record_batch([is_left_out, is_held, folds, groups], schema=schema))


def _read_division(path: Path) -> Division:
    import pyarrow as pa

    def indexes(is_listed: Any) -> list[int]:
        return list(np.flatnonzero(is_listed.to_numpy(zero_copy_only=False)).tolist())

    stream = pa.ipc.open_stream(path.read_bytes())
    batches = dict(zip(stream.schema.metadata[b"splits"].decode().split(), stream, strict=True))
    division = Division(
        sizes={split: len(batch) for split, batch in batches.items()},
        left_out={split: indexes(batch["left_out"]) for split, batch in batches.items()},
        groups={
            split: batch["group"].to_numpy()
            for split, batch in batches.items()
            if not batch["group"].null_count
        },
    )
    if train := batches.get("train"):
        division.held = indexes(train["held_out"])
        if not train["fold"].null_count:
            division.folds = np.delete(train["fold"].to_numpy(), division.left_out["train"])
    return division
