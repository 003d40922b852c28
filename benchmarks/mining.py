"""`mine` on Tatoeba, with 500 true pairs and 250 unmatched lines on each side.

The default threshold is chosen on the five other languages. German is only scored, at that threshold.
"""

import argparse
import random
from functools import partial
from pathlib import Path
from statistics import fmean

import glotfit
from benchmarks.results import Result, Results, add_arguments
from glotfit.config.models import DEFAULT_ENCODER

TUNING_LANGUAGES = ("fra", "spa", "tur", "rus", "cmn")
THRESHOLDS = [f"{1 + step / 50:.2f}" for step in range(16)]

Pairs = set[tuple[str, str]]


def collections(data: Path, lang: str, seed: int) -> tuple[list[dict[str, str]], list[dict[str, str]], Pairs]:
    """The sources, the targets, and the true pairs among them."""
    sides = (data / f"tatoeba/tatoeba.{lang}-eng.{side}" for side in (lang, "eng"))
    lines = list(zip(*(path.read_text(encoding="utf-8").splitlines() for path in sides), strict=True))
    rng = random.Random(seed)
    rng.shuffle(lines)
    sources = [{"text": source} for source, _ in rng.sample(lines[:750], 750)]
    targets = [{"text": target} for _, target in rng.sample(lines[250:], 750)]
    return sources, targets, set(lines[250:750])


def scores(mined: list[dict], true: Pairs) -> Result:
    right = sum((pair["source"], pair["target"]) in true for pair in mined)
    f1 = 2 * right / (len(mined) + len(true))
    return {"precision": right / max(1, len(mined)), "recall": right / len(true), "f1": f1}


def f1_by_threshold(model: str, data: Path, lang: str) -> Result:
    sources, targets, true = collections(data, lang, seed=0)
    mined = glotfit.mine(model, sources, targets, threshold=0)
    return {
        threshold: scores([pair for pair in mined if pair["margin"] >= float(threshold)], true)["f1"]
        for threshold in THRESHOLDS
    }


def german(model: str, data: Path, seed: int) -> Result:
    sources, targets, true = collections(data, "deu", seed)
    return scores(glotfit.mine(model, sources, targets), true)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--model", default=DEFAULT_ENCODER)
    parser.add_argument("--only", choices=["threshold", "german"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="of the German lines' split")
    add_arguments(parser, "mining")
    args = parser.parse_args()
    saved = Results(args.results, args.restart)

    if args.only != "german":
        by_lang = [
            saved.get(partial(f1_by_threshold, args.model, args.data, lang), model=args.model, lang=lang)
            for lang in TUNING_LANGUAGES
        ]
        print(f"| Threshold | {' | '.join(TUNING_LANGUAGES)} | Mean F1 |\n{'|---' * 7}|")
        for threshold in THRESHOLDS:
            values = [result[threshold] for result in by_lang]
            cells = " | ".join(f"{value:.3f}" for value in [*values, fmean(values)])
            print(f"| {threshold} | {cells} |", flush=True)
    if args.only != "threshold":
        print("\n| German, seed | Precision | Recall | F1 |\n|---|---|---|---|")
        for seed in args.seeds:
            result = saved.get(partial(german, args.model, args.data, seed), model=args.model, seed=seed)
            print(f"| {seed} | {result['precision']:.3f} | {result['recall']:.3f} | {result['f1']:.3f} |")


if __name__ == "__main__":
    main()
