"""`audit` on Banking77 with labels changed at random, beside cleanlab on the same model's vectors."""

import argparse
import csv
import json
import random
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import machine
from benchmarks.results import Result, Results, add_arguments

ROWS = 3000
CHANGED = 150


def noisy_rows(data: Path, seed: int) -> tuple[list[dict[str, str]], set[int]]:
    """The rows, and the ids of those that were given another label."""
    with (data / "banking77/train.csv").open(encoding="utf-8", newline="") as file:
        everything = list(csv.DictReader(file))
    labels = sorted({row["category"] for row in everything})
    lots = random.Random(seed)
    rows = [{"id": str(number), **row} for number, row in enumerate(lots.sample(everything, ROWS))]
    changed = set(lots.sample(range(ROWS), CHANGED))
    for number in sorted(changed):
        rows[number]["category"] = lots.choice([name for name in labels if name != rows[number]["category"]])
    return rows, changed


def audit(rows: list[dict[str, str]], changed: set[int]) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.jsonl")
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        measured = machine.measure(
            [sys.executable, "-m", "glotfit", "audit", str(path), "--count", str(ROWS)]
        )
    listed = [json.loads(line) for line in measured.stdout.splitlines()]
    return {
        "found": sum(int(row["id"]) in changed for row in listed[:CHANGED]),
        "estimate": sum(row["score"] for row in listed),
        "seconds": measured.seconds,
    }


def cleanlab(rows: list[dict[str, str]], changed: set[int]) -> Result:
    """As in its tutorial for text, with the better of its two usual rankings."""
    import numpy as np
    from cleanlab.count import num_label_issues
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict
    from sklearn.preprocessing import normalize

    import glotfit
    from glotfit.config.models import DEFAULT_ENCODER

    vectors = glotfit.load(DEFAULT_ENCODER, task="embed", precision="bf16" if machine.has_bf16() else "fp32")(
        [row["text"] for row in rows]
    )
    _, labels = np.unique([row["category"] for row in rows], return_inverse=True)
    features = normalize(vectors - vectors.mean(0))
    model = LogisticRegression(C=10, max_iter=1000)
    probabilities = cross_val_predict(model, features, labels, cv=5, method="predict_proba")
    found = []
    for method in ("self_confidence", "normalized_margin"):
        quality = get_label_quality_scores(labels, probabilities, method=method)
        found.append(len(changed.intersection(np.argsort(quality)[:CHANGED].tolist())))
    return {"found": max(found), "estimate": int(num_label_issues(labels, probabilities))}


CONTENDERS = {"audit": audit, "cleanlab": cleanlab}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    add_arguments(parser, "wrong_labels")
    args = parser.parse_args()

    saved = Results(args.results, args.restart)
    print(f"| Seed | Contender | Changed among the first {CHANGED} | Estimate | Seconds |")
    print("|---|---|---|---|---|")
    for seed in args.seeds:
        for name in args.contenders:
            measure = partial(CONTENDERS[name], *noisy_rows(args.data, seed))
            result = saved.get(measure, contender=name, seed=seed)
            seconds = f"{result['seconds']:.0f}" if "seconds" in result else ""
            print(
                f"| {seed} | {name} | {result['found']} | {result['estimate']:.0f} | {seconds} |", flush=True
            )


if __name__ == "__main__":
    main()
