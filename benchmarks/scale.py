"""Time and memory as the data or the batch grows. Exits 1 if a limit is passed. Linux only."""

import argparse
import csv
import json
import random
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import jobs, neighbors
from benchmarks.cost import first_step, glotfit
from glotfit.data import LabelSpace
from glotfit.tasks.classify.bpe import learn_tokenizer
from glotfit.tasks.classify.decisions import Calibration
from glotfit.tasks.classify.scores import ScoredRows
from glotfit.tasks.embed import metrics

ALPHABETS = {"en": "etaoinshrdlu", "de": "enisratdhüßä", "ru": "оеаинтсрвлкм", "hi": "कखगचजतदनपमरल"}
LABELS = ("billing", "delivery", "refund", "account", "other")


def short_rows(scratch: Path, count: int) -> Path:
    """A CSV of id, text, language and label. A text has 4 to 12 words, and one in four needs quotes."""
    path, rng = scratch / f"{count}.csv", random.Random(0)
    if path.exists():
        return path
    words = {
        lang: ["".join(rng.choices(letters, k=rng.randint(2, 8))) for _ in range(5000)]
        for lang, letters in ALPHABETS.items()
    }
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(("id", "text", "lang", "label"))
        for number in range(count):
            lang = rng.choice(list(words))
            text = " ".join(rng.choices(words[lang], k=rng.randint(4, 12)))
            writer.writerow((number, text if number % 4 else text + ", ok", lang, rng.choice(LABELS)))
    return path


def check(scratch: Path, data: Path | None) -> bool:
    """2 million rows are checked in under a minute and 1 GB."""
    cost = glotfit(scratch, "check", "classify", short_rows(scratch, 2_000_000), "--json")
    result = json.loads(cost.output[cost.output.index("{") :])  # lines of progress come first
    return result["rows"] == 2_000_000 and cost.seconds < 60 and cost.peak_mb < 1000


def start(scratch: Path, data: Path | None) -> bool:
    """Ten times the rows start within 300 MB."""
    few, many = (first_step(scratch, "classify", short_rows(scratch, n * 200_000)) for n in (1, 10))
    return many.private_mb < few.private_mb + 300


def rows(scratch: Path, data: Path | None) -> bool:
    """An epoch of ten times the rows takes at most 11 times as long, and within 100 MB of the memory."""
    costs, seconds = [], []
    for count in (640, 6400):
        run, options = scratch / f"epoch{count}", ("--valid", "none", "--epochs", 1, "--batch-size", 32)
        costs.append(
            glotfit(scratch, "train", "classify", short_rows(scratch, count), *options, "--out", run)
        )
        seconds.append(json.loads((run / "metrics.json").read_text())["train"]["seconds"])
    print(f"The steps took {seconds[0]:.1f} s and {seconds[1]:.1f} s.")
    return seconds[1] <= 11 * seconds[0] and costs[1].private_mb < costs[0].private_mb + 100


def evaluate(scratch: Path, data: Path | None) -> bool:
    """Scoring 20,000 rows takes within 100 MB of the memory for 200."""
    run = scratch / "scorer"
    glotfit(
        scratch,
        "train",
        "classify",
        short_rows(scratch, 200),
        "--model",
        "lstm",
        "--max-steps",
        1,
        "--out",
        run,
    )
    few, many = (glotfit(scratch, "evaluate", run, short_rows(scratch, count)) for count in (200, 20_000))
    return many.peak_mb < few.peak_mb + 100


def corpus(scratch: Path, data: Path | None) -> bool:
    """A language model starts on one file of 200 MB within 100 MB of its memory for 20 MB."""
    costs, rng = [], random.Random(0)
    for megabytes in (20, 200):
        path = scratch / f"{megabytes}MB.txt"
        with path.open("w") as file:
            file.writelines(rng.randbytes(50).hex() + "\n" for _ in range(megabytes * 10_000))
        costs.append(first_step(scratch, "lm", path))
    return costs[1].private_mb < costs[0].private_mb + 100


def batch(scratch: Path, data: Path | None) -> bool:
    """A batch of 1,024 pairs takes at most 1.2 times the peak memory of a batch of 64."""
    if data is None:
        raise SystemExit("The batch measurement needs --data.")
    options = "embed", jobs.multi30k(data, scratch, 1024), "--valid", "none"
    small, large = (
        glotfit(
            scratch,
            "train",
            *options,
            "--batch-size",
            size,
            "--max-steps",
            2,
            "--out",
            scratch / f"batch{size}",
        )
        for size in (64, 1024)
    )
    return large.peak_mb <= 1.2 * small.peak_mb


def languages(scratch: Path, data: Path | None) -> bool:
    """2,000 rows in 200 languages, with 7 labels, are scored in under 3 s."""
    rng = np.random.default_rng(0)
    scored = ScoredRows(
        LabelSpace("multiclass", tuple("abcdefg")),
        langs=[f"language {row % 200}" for row in range(2000)],
        logits=rng.normal(size=(2000, 7)),
        targets=np.eye(7, dtype=bool)[rng.integers(7, size=2000)],
        known=np.ones(2000, bool),
        calibration=Calibration(),
    )
    seconds = timeit.timeit(lambda: scored.scores([1 / 7] * 7), number=1)
    print(f"{seconds:6.2f} s")
    return seconds < 3


def labels(scratch: Path, data: Path | None) -> bool:
    """A run with 5,000 labels and 5,000 validation rows ends, report and all, in a minute and 1.5 GB."""
    rng = random.Random(0)
    for split in ("train", "valid"):
        with (scratch / f"{split}.jsonl").open("w") as file:
            for label in range(5000):
                row = {"text": f"item {label} {rng.randbytes(4).hex()}", "label": f"class {label}"}
                file.write(json.dumps(row) + "\n")
    run = scratch / "labels"
    files = scratch / "train.jsonl", "--valid", scratch / "valid.jsonl"
    costs = [
        glotfit(scratch, "train", "classify", *files, "--model", "lstm", "--max-steps", 4, "--out", run),
        glotfit(scratch, "calibrate", run),
    ]
    return sum(cost.seconds for cost in costs) < 60 and max(cost.peak_mb for cost in costs) < 1500


def long_text(scratch: Path, data: Path | None) -> bool:
    """`predict` of one text of 20 MB takes under 2 s more than of a short one."""
    run = scratch / "reader"
    glotfit(scratch, "train", "classify", short_rows(scratch, 200), "--max-steps", 1, "--out", run)
    words = short_rows(scratch, 200).read_text(encoding="utf-8").replace("\n", " ").encode()
    seconds = []
    for size in (100, 20_000_000):
        path = scratch / f"{size}.jsonl"
        content = (words * (size // len(words) + 1))[:size].decode(errors="ignore")
        path.write_text(json.dumps({"text": content}, ensure_ascii=False) + "\n", encoding="utf-8")
        seconds.append(min(glotfit(scratch, "predict", run, path).seconds for _ in range(2)))
    return seconds[1] < seconds[0] + 2


def tokenizer(scratch: Path, data: Path | None) -> bool:
    """The LSTM's tokenizer learns 2 MB without spaces in under 10 s."""
    rng = random.Random(0)
    slowest = 0.0
    for letters in (ALPHABETS["en"], "".join(map(chr, range(0x4E00, 0x5600)))):
        weights = [1 / rank for rank in range(1, len(letters) + 1)]
        content = "".join(rng.choices(letters, weights, k=2_000_000 // len(letters[0].encode())))
        seconds = timeit.timeit(partial(learn_tokenizer, [content], 8000), number=1)
        print(f"{seconds:6.2f} s for an alphabet of {len(letters):,}")
        slowest = max(slowest, seconds)
    return slowest < 10


def retrieval(scratch: Path, data: Path | None) -> bool:
    """Retrieval among 30,000 pairs is scored within 1.5 times a bare matrix product and its maximum."""
    rng = np.random.default_rng(0)
    sources = rng.standard_normal((30_000, 384), np.float32)
    targets = sources + 3 * rng.standard_normal(sources.shape, np.float32)
    for vectors in (sources, targets):
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    texts = [(f"source {row}", f"target {row}") for row in range(len(sources))]

    def multiply() -> None:
        for start in range(0, len(sources), 1024):
            (sources[start : start + 1024] @ targets.T).argmax(1)

    score = partial(metrics.pair_scores, sources, targets, texts, 0.05)
    times = [[timeit.timeit(work, number=1) for work in (multiply, score)] for _ in range(3)]
    bare, scored = np.median(times, axis=0)
    print(f"{scored:6.2f} s, and {bare:.2f} s for the bare product: {scored / bare:.2f} times")
    return bool(scored <= 1.5 * bare)


MEASUREMENTS: dict[str, Callable[[Path, Path | None], bool]] = {
    measure.__name__: measure
    for measure in (
        check,
        start,
        rows,
        evaluate,
        corpus,
        batch,
        languages,
        labels,
        long_text,
        tokenizer,
        retrieval,
        neighbors.search,
        neighbors.dedupe,
    )
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="folder with the public data sets")
    parser.add_argument("--only", nargs="+", choices=MEASUREMENTS, default=list(MEASUREMENTS))
    args, missed = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.only:
            met = MEASUREMENTS[name](Path(scratch), args.data)
            print(f"{'Met' if met else 'MISSED'}: {MEASUREMENTS[name].__doc__}\n", flush=True)
            missed += not met
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
