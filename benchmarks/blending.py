"""A blend of classifiers on Jigsaw, and its student: their scores on the validation and the test rows.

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
    valid, test = (run.metrics[split]["overall"]["roc_auc"] for split in ("valid", "test"))
    seconds = time.process_time() - began
    print(f"{name}: ROC AUC {valid:.4f} on validation, {test:.4f} on test, {seconds:,.0f} CPU s", flush=True)
    return run


def held_out(run: glotfit.Run, folder: Path) -> Path:
    """Its validation rows, for the other members, which would each hold out rows of their own."""
    records = jobs.read_records(run.path / "predictions/valid.jsonl")
    rows = [{"text": own["text"], "label": own["reference"], "lang": own["lang"]} for own in records]
    return jobs.write_records(folder / "valid.jsonl", rows)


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
    member = partial(glotfit.train, "classify", train, test=test, epochs=1, threads=args.threads)
    members: list[glotfit.Run] = []
    for name in args.members:
        valid = held_out(members[0], args.out) if members else None
        members.append(measured(name, partial(member, model=STARTS[name], valid=valid, out=args.out / name)))

    name = "+".join(args.members)
    blend = measured(name, partial(glotfit.blend, members, out=args.out / name))
    print("weights:", ", ".join(f"{own['weight']:.2f}" for own in blend.metrics["train"]["members"]))
    for student in args.students:
        out = args.out / f"{name}-student-{student}"
        measured(out.name, partial(glotfit.distill, blend, student=student, threads=args.threads, out=out))


if __name__ == "__main__":
    main()
