"""Few labels: the test accuracy and the time of glotfit's defaults, beside SetFit on the same encoder."""

import argparse
import json
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import machine
from benchmarks.results import Result, Results, add_arguments

# `stock` is glotfit with the library's own head, which trains every layer from a random head.
CONTENDERS = ("glotfit", "stock", "setfit")


def contend(name: str, banking: Path, shots: int) -> Result:
    with tempfile.TemporaryDirectory() as out:
        folders = [str(banking / f"train_{shots}"), str(banking / "test"), out]
        measured = machine.measure([sys.executable, "-m", "benchmarks.contenders.few_shot", name, *folders])
    return json.loads(measured.stdout.splitlines()[-1]) | {
        "seconds": measured.seconds,
        "processor_seconds": measured.processor_seconds,
        "disturbance": measured.disturbance,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--shots", nargs="+", type=int, choices=(5, 10), default=[5, 10])
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    add_arguments(parser, "few_shot")
    args = parser.parse_args()

    saved = Results(args.results, args.restart)
    banking = args.data / "banking77_few"
    print("Each time is that of a whole process, which starts, trains, and scores the test rows.\n")
    print("| Rows a class | Contender | Test accuracy | Seconds | Processor seconds | Other load |")
    print("|---|---|---|---|---|---|")
    for shots in args.shots:
        for name in args.contenders:
            result = saved.get(partial(contend, name, banking, shots), contender=name, shots=shots)
            print(
                f"| {shots} | {name} | {result['accuracy']:.3f} | {result['seconds']:.0f} "
                f"| {result['processor_seconds']:.0f} | {result['disturbance']:.0%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
