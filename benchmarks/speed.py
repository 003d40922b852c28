"""Train each job with glotfit and its peer, each in its own process, and print the comparison."""

import argparse
import json
import statistics
import sys
import tempfile
from functools import cache, partial
from itertools import product
from pathlib import Path

from benchmarks import machine
from benchmarks.jobs import BATCH_SIZE, JOBS, PEERS, Job
from benchmarks.results import Result, Results, add_arguments

# `glotfit` trains in floats, as the peers do: in bf16 where the processor has it, else in fp32.
VARIANTS = ("glotfit", "int8", *PEERS, "plain")
OURS = ("glotfit", "int8", "plain")
# glibc keeps freed blocks instead of returning them, which spares the peers their page faults.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}


@cache
def ceiling(job: str) -> float:
    """GFLOP/s in floats, measured anew for each job."""
    return float(machine.measure([sys.executable, "-m", "benchmarks.machine"]).stdout)


def contend(name: str, variant: str, data: Path, flair_python: str) -> Result:
    job = JOBS[name]
    module = "ours" if variant in OURS else job.peer
    python = flair_python if module == "flair_lm" else sys.executable
    with tempfile.TemporaryDirectory() as out:
        command = [python, "-m", f"benchmarks.contenders.{module}", name, str(data), out, variant]
        measured = machine.measure(command, KEEP_MEMORY if variant == "allocator" else None)
    figures = json.loads(measured.stdout.splitlines()[-1])
    costs = {"peak_gb": measured.peak_gb, "disturbance": measured.disturbance, "ceiling": ceiling(name)}
    return figures | costs


def is_tunable(job: Job) -> bool:
    """Without bf16 or grouping by length, the tuned peer is the default one."""
    return job.peer_can_group or machine.has_bf16()


def median_seconds(runs: list[Result]) -> float:
    return statistics.median(run["seconds"] for run in runs)


def print_table(results: list[Result]) -> None:
    print(f"{machine.cpu_name()}, {'with' if machine.has_bf16() else 'without'} bf16 instructions")
    ceilings = [run["ceiling"] for run in results]
    print(
        f"Ceiling: {statistics.median(ceilings):.0f} GFLOP/s ({min(ceilings):.0f} to {max(ceilings):.0f})\n"
    )
    print(
        "| Job | Contender | Runs | Tokens/s (range) | Lead in floats | Lead in int8 | Peak GB | Of ceiling "
        "| Other load |"
    )
    print("|---|---|---|---|---|---|---|---|---|")
    for name in JOBS:
        runs = {v: [r for r in results if (r["job"], r["variant"]) == (name, v)] for v in VARIANTS}
        ours = runs["glotfit"]
        for variant, group in runs.items():
            if not group:
                continue
            rates = [run["tokens"] / run["seconds"] for run in group]
            leads = [
                f"{median_seconds(group) / median_seconds(own):.2f}" if own else ""
                for own in (ours, runs["int8"])
            ]
            share = ""
            # The default peer computes in fp32, which may have a lower ceiling, and int8 has a higher one.
            if ours and variant != "int8" and not (variant == "default" and machine.has_bf16()):
                shares = (ours[0]["gflop"] / run["seconds"] / run["ceiling"] for run in group)
                share = f"{statistics.median(shares):.0%}"
            print(
                f"| {name} | {variant} | {len(group)} "
                f"| {statistics.median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f}) "
                f"| {' | '.join(leads)} | {max(run['peak_gb'] for run in group):.1f} | {share} "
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
