"""Training beside one busy process, against the time on an idle machine. Run it on 2 cores. Linux only.

Each contender is glotfit with another spin count for OpenMP. They take turns at the same steps.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

import numpy as np

from benchmarks import jobs

OPENMP_DEFAULT = "300000"
WARM_UP_STEPS = 2


@contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def start(spin: str, data: Path, scratch: Path) -> "subprocess.Popen[str]":
    env = dict(os.environ) if spin == "glotfit" else {**os.environ, "GOMP_SPINCOUNT": spin}
    command = [sys.executable, "-m", "benchmarks.contenders.stepper", str(data), str(scratch / spin)]
    return subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def step(contender: "subprocess.Popen[str]") -> np.ndarray:
    """The tokens and the seconds of its next step."""
    print(file=contender.stdin, flush=True)
    return np.array(contender.stdout.readline().split(), float)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--spins", nargs="+", default=[OPENMP_DEFAULT, "glotfit"])
    parser.add_argument("--steps", type=int, default=20, help="idle, and as many beside the busy process")
    args = parser.parse_args()

    totals = {spin: np.zeros((2, 2)) for spin in args.spins}  # [idle or busy, tokens or seconds]
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        data = jobs.jigsaw(args.data, Path(name), (2 * args.steps + WARM_UP_STEPS + 1) * jobs.BATCH_SIZE)
        contenders = {spin: stack.enter_context(start(spin, data, Path(name))) for spin in args.spins}
        for contender in contenders.values():
            contender.stdout.readline()  # it takes its first step unasked
        for contender in [*contenders.values()] * WARM_UP_STEPS:
            step(contender)
        for is_busy in [0, 1] * args.steps:
            with busy_process() if is_busy else nullcontext():
                for spin, contender in contenders.items():
                    figures = step(contender)
                    totals[spin][is_busy] += figures
                    print(spin, "busy" if is_busy else "idle", *figures, file=sys.stderr)

    print("| Spin count | Tokens/s: idle | beside a busy process | Busy against idle time |")
    print("|---|---|---|---|")
    for spin, total in totals.items():
        idle, busy = total[:, 0] / total[:, 1]
        print(f"| {spin} | {idle:,.0f} | {busy:,.0f} | {idle / busy:.2f} |")


if __name__ == "__main__":
    main()
