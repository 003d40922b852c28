"""Few labels: the test accuracy and the time of glotfit's defaults, beside SetFit on the same encoder."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from benchmarks import machine

# `stock` is glotfit with the library's own head, which trains every layer from a random head.
CONTENDERS = ("glotfit", "stock", "setfit")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--shots", nargs="+", type=int, choices=(5, 10), default=[5, 10])
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    args = parser.parse_args()

    banking = args.data / "banking77_few"
    print("Each time is that of a whole process, which starts, trains, and scores the test rows.\n")
    print("| Rows a class | Contender | Test accuracy | Seconds | Processor seconds | Other load |")
    print("|---|---|---|---|---|---|")
    for shots in args.shots:
        for name in args.contenders:
            with tempfile.TemporaryDirectory() as out:
                folders = [str(banking / f"train_{shots}"), str(banking / "test"), out]
                measured = machine.measure(
                    [sys.executable, "-m", "benchmarks.contenders.few_shot", name, *folders]
                )
            figures = json.loads(measured.stdout.splitlines()[-1])
            print(
                f"| {shots} | {name} | {figures['accuracy']:.3f} | {measured.seconds:.0f} "
                f"| {measured.processor_seconds:.0f} | {measured.disturbance:.0%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
