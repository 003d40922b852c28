"""Train each job with glotfit and its peer, each in its own process, and print the comparison."""

import argparse
import json
import statistics
import sys
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks import machine
from benchmarks.jobs import BATCH_SIZE, JOBS, Job
from benchmarks.results import Result, Results, add_arguments

VARIANTS = ("glotfit", "tuned", "allocator", "default", "plain")
OURS = ("glotfit", "plain")
# glibc keeps freed blocks instead of returning them, which spares the peers their page faults.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}


def contend(name: str, variant: str, data: Path, flair_python: str) -> Result:
    job = JOBS[name]
    module = "ours" if variant in OURS else job.peer
    python = flair_python if module == "flair_lm" else sys.executable
    ceiling = float(machine.measure([sys.executable, "-m", "benchmarks.machine"]).stdout)
    with tempfile.TemporaryDirectory() as out:
        command = [python, "-m", f"benchmarks.contenders.{module}", name, str(data), out, variant]
        measured = machine.measure(command, KEEP_MEMORY if variant == "allocator" else None)
    figures = json.loads(measured.stdout.splitlines()[-1])
    costs = {"peak_gb": measured.peak_gb, "disturbance": measured.disturbance, "ceiling": ceiling}
    return figures | costs


def is_tunable(job: Job) -> bool:
    """Without bf16 or grouping by length, the tuned peer is the default one."""
    return job.peer_can_group or machine.has_bf16()


def print_table(results: list[Result]) -> None:
    print(f"{machine.cpu_name()}, {'with' if machine.has_bf16() else 'without'} bf16 instructions")
    ceilings = [run["ceiling"] for run in results]
    print(
        f"Ceiling: {statistics.median(ceilings):.0f} GFLOP/s ({min(ceilings):.0f} to {max(ceilings):.0f})\n"
    )
    print(
        "| Job | Contender | Runs | Tokens/s (range) | glotfit's lead | Peak GB | Of ceiling | Other load |"
    )
    print("|---|---|---|---|---|---|---|---|")
    for name in JOBS:
        runs = {v: [r for r in results if (r["job"], r["variant"]) == (name, v)] for v in VARIANTS}
        ours = runs["glotfit"]
        for variant, group in runs.items():
            if not group:
                continue
            rates = [run["tokens"] / run["seconds"] for run in group]
            seconds = statistics.median(run["seconds"] for run in group)
            lead = share = ""
            if ours:
                lead = f"{seconds / statistics.median(run['seconds'] for run in ours):.2f}"
                shares = (ours[0]["gflop"] / run["seconds"] / run["ceiling"] for run in group)
                # The default peer computes in fp32, which has a lower ceiling.
                share = (
                    "" if variant == "default" and machine.has_bf16() else f"{statistics.median(shares):.0%}"
                )
            print(
                f"| {name} | {variant} | {len(group)} "
                f"| {statistics.median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f}) | {lead} "
                f"| {max(run['peak_gb'] for run in group):.1f} | {share} "
                f"| {max(run['disturbance'] for run in group):.0%} |"
            )
    for run in results:
        if "bits_per_char" in run:
            print(f"\n{run['job']}, {run['variant']}: {run['bits_per_char']:.3f} test bits per character")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, help="by default those of each job")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--flair-python", default=".venv-flair/bin/python")
    add_arguments(parser, "speed")
    args = parser.parse_args()

    saved = Results(args.results, args.restart)
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.jobs:
            data = JOBS[name].prepare(args.data, Path(scratch), args.steps * BATCH_SIZE)
            wanted = args.variants or JOBS[name].variants
            variants = [v for v in wanted if v != "default" or is_tunable(JOBS[name])]
            for repeat, variant in product(range(args.repeats), variants):
                measure = partial(contend, name, variant, data, args.flair_python)
                result = saved.get(measure, job=name, variant=variant, steps=args.steps, repeat=repeat)
                print(json.dumps(result), file=sys.stderr, flush=True)
                results.append(result)
    print_table(results)


if __name__ == "__main__":
    main()
