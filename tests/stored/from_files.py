"""Stores runs that were trained on files as people save them, together with those files.

    python tests/stored/from_files.py ARCHIVE [JOB...]

It uses only what every release has, so that a checkout of an older one can run it with `PYTHONPATH=src:.`.
"""

import csv
import json
import os
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

import glotfit
from tests import tiny
from tests.support import stop_at

TEXTS = ["red cat runs today", "grün hund schläft oft", "bird"]
# What an archive has in place of the folder that it was made in.
STORED = "/stored"
COMMON = {"max_steps": 8, "eval_every": 3, "batch_size": 8, "lr": 0.01, "dropout": 0, "precision": "fp32"}
LSTM = {"model": "lstm", "hidden_size": 8, "embedding_size": 8}


def write_csv(path, rows, encoding="utf-8", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, rows[0], **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def european_csv(folder):
    """As Excel saves it in Germany, with a column that is not used, and with a test file."""
    for name, count, seed in (("train", 40, 0), ("test", 10, 1)):
        rows = [row | {"checked": "2024-05-01"} for row in tiny.labelled_rows(count, seed)]
        write_csv(folder / f"{name}.csv", rows, "cp1252", delimiter=";")
    return folder / "train.csv", {"test": folder / "test.csv"}


def joined_labels(folder):
    """Format 1 took `a#b` for one label, where later readers see two."""
    rows = tiny.labelled_rows(48, labels=["a", "b", "a#b", "b#a"])
    return write_csv(folder / "train.csv", rows), {}


def excel(folder):
    book = openpyxl.Workbook()
    rows = tiny.labelled_rows(48, labels=list("abcdefghijkl"))  # so that the hold-out has ties
    for cells in (rows[0], *(row.values() for row in rows)):
        book.active.append(list(cells))
    book.save(folder / "train.xlsx")
    return folder / "train.xlsx", {}


def fasttext(folder, after_label=""):
    lines = [f"__label__{row['label']}{after_label} {row['text']}\n" for row in tiny.labelled_rows(40)]
    (folder / "train.txt").write_text("".join(lines), encoding="utf-8")
    return folder / "train.txt", {}


def fasttext_lists(folder):
    """Format 1 took `calm,` and `calm` for two labels."""
    labels = ["calm", "loud", "calm, __label__loud", "loud, __label__calm"]
    lines = [f"__label__{row['label']} {row['text']}\n" for row in tiny.labelled_rows(40, labels=labels)]
    (folder / "train.txt").write_text("".join(lines), encoding="utf-8")
    return folder / "train.txt", {}


def class_codes(folder):
    """As the datasets library saves a ClassLabel. Format 1 did not read the names."""
    names = ["world", "sport", "art"]
    rows = [row | {"label": int(row["label"])} for row in tiny.labelled_rows(40, labels="012")]
    info = {"info": {"features": {"label": {"_type": "ClassLabel", "names": names}}}}
    table = pa.Table.from_pylist(rows, metadata={"huggingface": json.dumps(info)})
    pq.write_table(table, folder / "train.parquet")
    return folder / "train.parquet", {}


def title_and_text(folder):
    """Format 1 read one text, where later readers see a pair."""
    titles = tiny.labelled_rows(40, seed=1)
    rows = [{"title": title["text"]} | row for title, row in zip(titles, tiny.labelled_rows(40), strict=True)]
    return write_csv(folder / "train.csv", rows), {}


def untidy(folder):
    """Earlier readers kept `Loud` apart from `loud`, took `N/A` for a class, and trained on every split."""
    rows = tiny.labelled_rows(48, labels=["calm", "loud", "Loud", "N/A"])
    rows = [row | {"split": "train" if number % 5 else "test"} for number, row in enumerate(rows)]
    test = write_csv(
        folder / "test.csv", [rows[0], *(row | {"split": "test"} for row in tiny.labelled_rows(6, 1))]
    )
    return write_csv(folder / "train.csv", rows), {"test": test}


FILES = {
    "csv": european_csv,
    "joined-labels": joined_labels,
    "excel": excel,
    "fasttext": fasttext,
    "fasttext-commas": lambda folder: fasttext(folder, after_label=","),
    "fasttext-lists": fasttext_lists,
    "untidy": untidy,
    "class-codes": class_codes,
    "title-and-text": title_and_text,
}


def store_answers(name, run):
    answers = glotfit.load(run, precision="fp32").predict(TEXTS)
    Path(f"runs/{name}/answers.json").write_text(json.dumps(answers, default=np.ndarray.tolist))


def write_archive(target, scratch):
    """Of the folder `runs` in `scratch`."""
    with zipfile.ZipFile(target, "x", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(Path(scratch, "runs").rglob("*")):
            # Tokens are made again, and a checksum covers the rows, which so must keep their bytes.
            if path.is_file() and path.name != ".lock" and "tokens" not in path.parts:
                content = path.read_bytes()
                if path.suffix != ".arrow":
                    content = content.replace(scratch.encode(), STORED.encode())
                archive.writestr(path.relative_to(Path(scratch, "runs")).as_posix(), content)


def main(target, names):
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for name, write in FILES.items():
            if names and name not in names:
                continue
            folder = Path(f"runs/{name}/data")
            folder.mkdir(parents=True)
            data, own = write(folder)
            options = COMMON | LSTM | own | {"keep_checkpoints": 1}
            run = glotfit.train("classify", data, out=f"runs/{name}/finished", **options)
            stop_at(4, "classify", data, out=f"runs/{name}/stopped", **options)
            store_answers(name, run)
            scores = glotfit.evaluate(run, data, precision="fp32")["overall"]
            Path(f"runs/{name}/scores.json").write_text(json.dumps(scores))
        write_archive(target, scratch)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2:])
