"""Translations without an id: how many are found, what they do to a validation score, and what finding costs.

The classifier is a support vector machine on the starting model's frozen vectors. It fits in seconds, so many
hold-outs can be averaged, and it remembers its rows as a fine-tuned model does.
"""

import argparse
import csv
import random
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from benchmarks.jobs import MINILM, Record, read_table
from glotfit.commands.relatives import relative_finder
from glotfit.config.data import DataOptions
from glotfit.config.train import DeviceOptions
from glotfit.data import load_corpus
from glotfit.data.rows.division import Relatives
from glotfit.tasks.classify.data import DATA_SPEC

NOT_PARALLEL = {"Jigsaw": "jigsaw_multilingual/validation.csv", "Banking77": "banking77/train.csv"}


def timed_search(file: Path, model: str, workdir: Path) -> tuple[Relatives, dict[str, np.ndarray]]:
    """Print what is found in a file. Returns that, and the vectors of the texts that the model read."""
    finder = relative_finder(DATA_SPEC, model, DeviceOptions.parse({}))
    vectors: dict[str, np.ndarray] = {}

    def embed(texts: list[str]) -> np.ndarray:
        vectors.update(zip(texts, finder.embed(texts), strict=True))
        return np.stack([vectors[text] for text in texts])

    corpus = load_corpus(DATA_SPEC, [str(file)], DataOptions.parse({}), valid=["none"], workdir=workdir)
    start = time.process_time()
    relatives = replace(finder, embed=embed)({"train": corpus.train}, corpus.labels)
    seconds = time.process_time() - start
    largest = np.bincount(relatives.groups.get("train", [0]))[1:].max(initial=1)
    print(
        f"  The model read {len(vectors):,} of {corpus.rows:,} rows, and all took {seconds:.0f} CPU seconds. "
        f"The largest group has {largest} rows, or {largest / corpus.rows:.2%}."
    )
    return relatives, vectors


def sib200(data: Path, model: str, seeds: int, workdir: Path) -> None:
    rows = [
        {
            "id": row["index_id"],
            "text": row["text"].strip(),
            "lang": file.parent.name,
            "label": row["category"],
        }
        for file in sorted(data.glob("sib200/*/train.tsv"))
        for row in read_table(file, "\t")
    ]
    random.Random(0).shuffle(rows)  # so that their order tells nothing
    with_ids = write(workdir / "ids.csv", rows, ["id", "text", "lang", "label"])
    without_ids = write(workdir / "no_ids.csv", rows, ["text", "lang", "label"])
    relatives, vectors = timed_search(without_ids, model, workdir)
    id_of = {row["text"]: row["id"] for row in rows}
    if new := [text for text in id_of if text not in vectors]:
        embed = relative_finder(DATA_SPEC, model, DeviceOptions.parse({})).embed
        vectors.update(zip(new, embed(new), strict=True))

    position_of = {text: position for position, text in enumerate(vectors)}
    matrix = np.stack(list(vectors.values()))
    kernel = rbf_kernel(matrix, gamma=1 / (matrix.shape[1] * matrix.var()))

    print("\n| Hold-out | Rows with no translation in training (least) | Accuracy |\n|---|---|---|")
    ways = {
        "by ids": (with_ids, None),
        "by the groups found": (without_ids, lambda *_: relatives),
        "by rows": (without_ids, None),
    }
    for way, (file, find) in ways.items():
        clean, accuracies = [], []
        for seed in range(seeds):
            corpus = load_corpus(
                DATA_SPEC, [str(file)], DataOptions.parse({}), seed=seed, find_relatives=find, workdir=workdir
            )
            columns = [position_of[row.text] for row in corpus.train]
            train, valid = (
                (
                    kernel[np.ix_([position_of[row.text] for row in split], columns)],
                    [row.labels[0] for row in split],
                )
                for split in (corpus.train, corpus.valid)
            )
            accuracies.append(SVC(C=10, kernel="precomputed").fit(*train).score(*valid))
            learned = {id_of[row.text] for row in corpus.train}
            clean.append(np.mean([id_of[row.text] not in learned for row in corpus.valid]))
        accuracy = f"{np.mean(accuracies):.3f} ± {np.std(accuracies):.3f}"
        print(f"| {way} | {np.mean(clean):.3f} ({min(clean):.3f}) | {accuracy} |", flush=True)


def write(path: Path, rows: list[Record], columns: list[str]) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data sets")
    parser.add_argument("--model", default=MINILM)
    parser.add_argument("--seeds", type=int, default=10, help="how many hold-outs to average")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as workdir:
        print("SIB-200")
        sib200(arguments.data, arguments.model, arguments.seeds, Path(workdir))
        for name, file in NOT_PARALLEL.items():
            print(name)
            timed_search(arguments.data / file, arguments.model, Path(workdir))


if __name__ == "__main__":
    main()
