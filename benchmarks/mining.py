"""`mine` on Tatoeba with no flag, where few lines have a partner and where most do.

No rule of `mine` was chosen on Tatoeba.
"""

import argparse
import io
import random
import re
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path
from statistics import fmean

import glotfit
from benchmarks.embedder_students import LANGUAGES, tatoeba
from benchmarks.results import Result, Results, add_arguments
from glotfit.config.models import DEFAULT_ENCODER

MODELS = [DEFAULT_ENCODER, "ibm-granite/granite-embedding-107m-multilingual"]
# The lines on each side, and how many of them have a partner.
CASES = {"5%": (500, 25), "67%": (750, 500)}


def expected_precision(said: str) -> float | None:
    found = re.search(r"expected\s+precision\s+is\s+(\d\.\d+)", said)
    return float(found[1]) if found else None


def mined(model: str, data: Path, lang: str, case: str, seed: int) -> Result:
    size, partners = CASES[case]
    lines = list(zip(*tatoeba(data, lang), strict=True))
    rng = random.Random(seed)
    rng.shuffle(lines)
    sources = [{"text": source} for source, _ in rng.sample(lines[:size], size)]
    targets = [{"text": target} for _, target in rng.sample(lines[size - partners :][:size], size)]
    true = set(lines[size - partners : size])
    with redirect_stderr(io.StringIO()) as said:
        pairs = glotfit.mine(model, sources, targets)
    right = sum((pair["source"], pair["target"]) in true for pair in pairs)
    return {"pairs": len(pairs), "right": right, "expected": expected_precision(said.getvalue())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--languages", nargs="+", choices=LANGUAGES, default=LANGUAGES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="of the lines' split")
    add_arguments(parser, "mining")
    args = parser.parse_args()
    saved = Results(args.results, args.restart)

    print(f"| Model | Language | Partners | Expected | Precision | Recall | F1 | Each split |\n{'|---' * 8}|")
    for model in args.models:
        for lang in args.languages:
            for case in reversed(CASES):
                key = {"model": model, "lang": lang, "case": case}
                measure = partial(mined, model, args.data, lang, case)
                results = [saved.get(partial(measure, seed), **key, seed=seed) for seed in args.seeds]
                pairs, right = (sum(result[name] for result in results) for name in ("pairs", "right"))
                true = CASES[case][1] * len(results)
                expected = fmean([result["expected"] for result in results if result["expected"]] or [0])
                scores = expected, right / max(pairs, 1), right / true, 2 * right / (pairs + true)
                cells = " | ".join(f"{score:.3f}" for score in scores)
                each = ", ".join(f"{result['right']}/{result['pairs']}" for result in results)
                print(f"| {Path(model).name} | {lang} | {case} | {cells} | {each} |", flush=True)


if __name__ == "__main__":
    main()
