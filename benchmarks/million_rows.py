"""A million short texts: `check` against pandas, and the first training step against `datasets`. Linux only.

A text joins the start of one Multi30k caption to the end of another, so nearly all differ. Each contender is
a process of its own, timed from its start.
"""

import argparse
import csv
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.cost import first_step, glotfit
from glotfit.config.models import DEFAULT_ENCODER

LABELS = ("negative", "neutral", "positive")
# The languages of each file, and whether it has a column for them.
FILES = {
    "named": (("en", "de", "fr", "cs"), True),
    "english": (("en",), False),
    "unnamed": (("en", "de", "fr", "cs"), False),
}

PANDAS = """
import sys, pandas
frame = pandas.read_csv(sys.argv[1])
print(frame["text"].duplicated().sum(), frame["label"].value_counts())
"""
DATASETS = """
import sys, datasets, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[2])
rows = datasets.load_dataset("csv", data_files=sys.argv[1], cache_dir=sys.argv[3], split="train")
rows.map(lambda batch: tokenizer(batch["text"], truncation=True, max_length=128), batched=True)
"""


def write_rows(data: Path, path: Path, count: int, langs: tuple[str, ...], has_column: bool) -> None:
    rng = random.Random(0)
    files = {lang: (data / f"multi30k/train.{lang}").read_text(encoding="utf-8") for lang in langs}
    captions = {lang: [line.split() for line in text.splitlines()] for lang, text in files.items()}
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "text", "label", *["lang"] * has_column])
        for number in range(count):
            lang = rng.choice(langs)
            first, second = rng.choices(captions[lang], k=2)
            text = " ".join(first[:8] + second[-7:])
            writer.writerow([number, text, rng.choice(LABELS), *[lang] * has_column])


def script(code: str, *arguments: object) -> None:
    subprocess.run([sys.executable, "-c", code, *map(str, arguments)], check=True, capture_output=True)


def seconds(work: Callable[[], object]) -> tuple[float, float]:
    """The wall time and the CPU time of the processes that it starts."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    work()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - started, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--files", nargs="+", choices=FILES, default=list(FILES))
    parser.add_argument("--only", choices=["check", "step"])
    args = parser.parse_args()

    table = ["| File | Work | glotfit, s | peer, s | Ratio | Ratio of CPU time |", "|---" * 6 + "|"]
    for name in args.files:
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder)
            path = scratch / f"{name}.csv"
            write_rows(args.data, path, args.rows, *FILES[name])
            contests = {
                "check": (
                    partial(glotfit, scratch, "check", "classify", path),
                    partial(script, PANDAS, path),
                ),
                "step": (
                    partial(first_step, scratch, "classify", path),
                    partial(script, DATASETS, path, DEFAULT_ENCODER, scratch / "datasets"),
                ),
            }
            for work in [args.only] if args.only else contests:
                (ours, our_cpu), (peer, peer_cpu) = map(seconds, contests[work])
                ratios = f"{ours / peer:.2f} | {our_cpu / peer_cpu:.2f}"
                table.append(f"| {name} | {work} | {ours:.1f} | {peer:.1f} | {ratios} |")
    print("\n".join(table))


if __name__ == "__main__":
    main()
