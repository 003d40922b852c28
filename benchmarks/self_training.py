"""From English labels to other languages: test scores without `--unlabelled` and with it."""

import argparse
import csv
from pathlib import Path
from typing import Any

import glotfit
from benchmarks.results import ROOT


def sib200(data: Path) -> dict[str, Any]:
    """The pool is the other languages' validation files, so it has no translation of a labelled sentence."""
    others = sorted(path for path in (data / "sib200").glob("*_*") if path.name != "eng_Latn")
    return {
        "data": f"{data}/sib200/eng_Latn/train.tsv@eng_Latn",
        "unlabelled": [f"{folder}/dev.tsv@{folder.name}" for folder in others],
        "test": [f"{folder}/test.tsv@{folder.name}" for folder in others],
    }


def jigsaw(data: Path) -> dict[str, Any]:
    """The test rows are those of the other benchmarks, and the pool is 1,000 of the rest."""

    def read(name: str) -> list[dict[str, str]]:
        with (data / name).open(encoding="utf-8", newline="") as file:
            return [
                {"text": row["comment_text"], "lang": row.get("lang", "en"), "toxic": row["toxic"]}
                for row in csv.DictReader(file)
            ]

    others = read("jigsaw_multilingual/validation.csv")  # in the order of their ids
    pool = [{"text": row["text"], "lang": row["lang"]} for row in others[1::5][:1000]]
    english = read("jigsaw_english/train_sample.csv")
    return {"data": english, "unlabelled": pool, "test": others[::5], "max_length": 64, "epochs": 2}


JOBS = {"sib200": sib200, "jigsaw": jigsaw}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--out", type=Path, default=ROOT / "benchmarks/results", help="where the runs go, and go on"
    )
    args = parser.parse_args()

    print("| Job | Language | Without | With | 95% interval of the change |\n|---|---|---|---|---|")
    for job in args.jobs:
        out = args.out / f"self-training-{job}-{args.seed}"
        run = glotfit.train("classify", valid="none", seed=args.seed, out=out, **JOBS[job](args.data))
        comparison = run.metrics["test"]["self_training"]
        for lang, change in (comparison["by_lang"] | {"all": comparison["overall"]}).items():
            low, high = change["interval"]
            scores = f"{change['before']:.3f} | {change['after']:.3f} | {low:+.3f} to {high:+.3f}"
            print(f"| {job}, {comparison['score']} | {lang} | {scores} |", flush=True)


if __name__ == "__main__":
    main()
