"""The scores of the same weights under `--precision fp32` and `--precision int8`, on validation rows."""

import argparse
import csv
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

import glotfit
from benchmarks import jobs
from benchmarks.results import Result, Results, add_arguments
from benchmarks.wide.workbench import MODELS

EMBEDDERS = [MODELS[name] for name in ("default", "granite", "xlm-r")]
TAGGER = "dslim/bert-base-NER"
PRECISIONS = ("fp32", "int8")


def similarity(name: str, data: Path) -> Result:
    """Spearman's correlation on the English STS benchmark."""
    with (data / "stsb_multi_mt/stsb-en-dev.csv").open(encoding="utf-8", newline="") as file:
        firsts, seconds, ratings = zip(*csv.reader(file), strict=True)
    model = glotfit.load(name, task="embed", device="cpu")
    scores = {}
    for precision in PRECISIONS:
        embed = partial(model, precision=precision, normalize=True)
        cosines = (embed(firsts) * embed(seconds)).sum(1)
        scores[precision] = float(spearmanr(cosines, np.array(ratings, float)).statistic)
    return scores


def entities(name: str, data: Path) -> Result:
    """F1 on Danish Universal NER."""
    rows = jobs.uner_rows(data, "da", "dev")
    model = glotfit.load(name, device="cpu")
    return {precision: model.evaluate(rows, precision=precision)["overall"]["f1"] for precision in PRECISIONS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--embedders", nargs="*", default=EMBEDDERS)
    parser.add_argument("--taggers", nargs="*", default=[TAGGER])
    add_arguments(parser, "int8_scores")
    args = parser.parse_args()
    saved = Results(args.results, args.restart)

    print("| Model | Score | fp32 | int8 |\n|---|---|---|---|")
    for score, measure, names in (("Spearman", similarity, args.embedders), ("F1", entities, args.taggers)):
        for name in names:
            result = saved.get(partial(measure, name, args.data), model=name, score=score)
            print(f"| {name} | {score} | {result['fp32']:.4f} | {result['int8']:.4f} |", flush=True)


if __name__ == "__main__":
    main()
