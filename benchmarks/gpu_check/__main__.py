"""Check glotfit on this machine's GPU, time it beside its peers, and write one JSON file."""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from benchmarks.gpu_check.jobs import JOBS, TIMED
from benchmarks.gpu_check.worker import Outcome, Worker

MOST_MINUTES = 7.5
MOST_SECONDS_OF_A_CHECK = 150  # so that one that hangs leaves time for the others


def plan() -> Iterator[tuple[str, str, tuple[str, ...]]]:
    """Each check's title, and its method in `Checks` with the arguments."""
    yield "machine", "machine", ()
    yield "fast path of each family", "families", ()
    for name in JOBS:
        yield f"against the CPU: {name}", "against_cpu", (name,)
    for name in (name for name, job in JOBS.items() if job.is_killed):
        yield f"kill and resume: {name}", "resume", (name,)
    for name in (name for name, job in JOBS.items() if job.runs_out_of_memory):
        yield f"out of memory: {name}", "out_of_memory", (name,)
    for name in TIMED:
        yield f"speed: {name}", "speed", (name,)


def carry_out(worker: Worker, method: str, arguments: tuple[str, ...], deadline: float) -> Outcome:
    def call(method: str) -> Outcome:
        seconds = min(MOST_SECONDS_OF_A_CHECK, deadline - time.monotonic())
        if seconds <= 0:
            return {"status": "unfinished", "reason": "no time was left"}
        return worker.call(method, arguments, seconds)

    if method == "resume" and (outcome := call("train_until_killed"))["status"] != "killed":
        return outcome
    return call(method)


def summary(title: str, outcome: Outcome) -> str:
    remark = outcome.get("reason") or outcome.get("device", "")
    if "lead" in outcome:
        remark = f"{outcome['lead']:.2f} times the speed of the tuned peer"
    return f"{outcome['status']:<10} {title:<32} {outcome['check_seconds']:4.0f} s  {remark}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "mps", "cpu"], help="on a CPU, the models are tiny")
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"))
    parser.add_argument(
        "--only", nargs="+", metavar="WORD", help="the checks with such a word in their title"
    )
    parser.add_argument("--minutes", type=float, default=MOST_MINUTES, help="the time limit")
    args = parser.parse_args()
    device = args.device or ("mps" if sys.platform == "darwin" else "cuda")
    deadline = time.monotonic() + 60 * args.minutes
    os.environ["HF_HUB_OFFLINE"] = "1"
    os.environ["PYTHONWARNINGS"] = "ignore:resource_tracker"  # it tidies up after each killed worker
    # The peers would spread a batch over all the GPUs.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]

    report: dict[str, Outcome] = {}
    args.out.parent.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as scratch,
        closing(Worker(device, device == "cpu", Path(scratch))) as worker,
    ):
        os.environ["GLOTFIT_CACHE"] = str(Path(scratch, "cache"))
        for title, method, arguments in plan():
            if args.only and method != "machine" and not any(word in title for word in args.only):
                continue
            started = time.monotonic()
            outcome = carry_out(worker, method, arguments, deadline)
            report[title] = outcome | {"check_seconds": round(time.monotonic() - started, 1)}
            print(summary(title, report[title]), flush=True)
            args.out.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")
            if method == "machine" and outcome["status"] != "passed":
                break  # there is no such device
    passed = sum(outcome["status"] == "passed" for outcome in report.values())
    print(f"{passed} of {len(report)} passed. Attach {args.out} to a bug report.")
    return 0 if passed == len(report) else 1


if __name__ == "__main__":
    sys.exit(main())
