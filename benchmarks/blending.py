"""A blend of classifiers on Jigsaw, and its student: their scores on the test rows.

Each member learns from all training rows, and the weights are equal, so nothing is chosen by a score.
Each run stays in --out, so a benchmark that was stopped goes on where it was.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import glotfit
from benchmarks import jobs

# The student is made of the first.
STARTS = {
    "minilm": jobs.MINILM,
    "granite": "ibm-granite/granite-embedding-97m-multilingual-r2",
    "xlmr": jobs.XLM_R,
}


def measured(name: str, make: Callable[[], glotfit.Run]) -> glotfit.Run:
    began = time.process_time()
    run = make()
    score = run.metrics["test"]["overall"]["roc_auc"]
    seconds = time.process_time() - began
    print(f"{name}: ROC AUC {score:.4f}, {seconds:,.0f} CPU s", flush=True)
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results/blending")
    parser.add_argument("--members", nargs="+", choices=STARTS, default=list(STARTS))
    parser.add_argument("--students", nargs="*", default=["4"], help="values of --student")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()

    args.out.mkdir(parents=True, exist_ok=True)
    train = jobs.write_records(args.out / "train.jsonl", jobs.jigsaw_rows(args.data))
    test = jobs.write_records(args.out / "test.jsonl", jobs.jigsaw_rows(args.data, test=True))
    member = partial(
        glotfit.train, "classify", train, valid="none", test=test, epochs=1, threads=args.threads
    )
    members = [
        measured(name, partial(member, model=STARTS[name], out=args.out / name)) for name in args.members
    ]

    name = "+".join(args.members)
    blend = measured(name, partial(glotfit.blend, members, out=args.out / name))
    for student in args.students:
        out = args.out / f"{name}-student-{student}"
        measured(out.name, partial(glotfit.distill, blend, student=student, threads=args.threads, out=out))


if __name__ == "__main__":
    main()
