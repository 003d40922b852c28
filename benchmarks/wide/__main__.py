"""Every command beside its fastest peer, in one table with the worst gap first.

It exits with 1 if a row fails, or if a peer's answers disagree with glotfit's.
"""

import argparse
import sys
import time
import traceback
from functools import partial
from pathlib import Path

from benchmarks import results
from benchmarks.results import Result, Results
from benchmarks.wide import commands, features, prediction, race, serving  # noqa: F401 (they add rows)
from benchmarks.wide.race import CASES, OURS, Case
from benchmarks.wide.workbench import MODELS, Workbench
from glotfit.engine.threads import default_threads

HEADER = """\
| Work | glotfit | Fastest peer | Speed ratio | Target | Agreement | Other peers |
|---|---|---|---|---|---|---|"""


def ranked_peers(row: Result) -> list[str]:
    return sorted(row["agreement"], key=row["seconds"].get)


def speed_ratio(row: Result) -> float:
    return row["seconds"][ranked_peers(row)[0]] / row["seconds"][OURS]


def disagreeing(row: Result) -> dict[str, float]:
    # Written so that NaN disagrees.
    return {name: own for name, own in row["agreement"].items() if not own >= row["least_agreement"]}


def table_line(row: Result) -> str:
    def speed(name: str) -> str:
        seconds = row["seconds"][name]
        return f"{row['items'] / seconds:,.1f}/s" if row["items"] > 1 else f"{seconds:.2f} s"

    fastest, *others = ranked_peers(row)
    faults = "".join(f", {name} DISAGREES ({own:.3f})" for name, own in disagreeing(row).items())
    cells = (
        row["name"],
        speed(OURS),
        f"{fastest} {speed(fastest)}",
        f"{speed_ratio(row):.2f}",
        f"{row['target']:.2f}",
        f"{row['agreement'][fastest]:.3f}{faults}",
        ", ".join(f"{name} {speed(name)}" for name in others),
    )
    return f"| {' | '.join(cells)} |"


def selected(patterns: list[str]) -> list[Case]:
    """The rows whose name has all the words of any pattern, the most important first."""
    cases = [own for own in CASES if any(set(words.split()) <= set(own.name.split()) for words in patterns)]
    return sorted(cases, key=lambda own: own.tier)


def measure(case: Case, bench: Workbench, cpu_time: bool) -> Result:
    with bench.cleanup:
        return race.run(case.build(bench), time.process_time if cpu_time else time.perf_counter)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="folder with the public data sets")
    add("--only", nargs="+", default=[""], metavar="WORDS", help="rows with these words, as 'embed int8'")
    add("--list", action="store_true", help="name the rows, and time nothing")
    add("--prepare", action="store_true", help="fill the cache, and time nothing")
    add("--minutes", type=float, default=float("inf"), help="start no row after this time")
    add("--size", type=float, default=1.0, help="multiplies the size of every input")
    add("--cpu-time", action="store_true", help="for 'python' rows on one thread of a busy machine")
    add("--model", action="append", default=[], metavar="NAME=MODEL", help=f"replace one of {list(MODELS)}")
    add("--cache", type=Path, default=results.ROOT / "benchmarks/results/cache", help="for runs and peers")
    results.add_arguments(parser, "wide")
    args = parser.parse_args()
    if args.cpu_time and any(own.name.split()[0] in ("cli", "serve") for own in selected(args.only)):
        parser.error("--cpu-time does not see other processes. Add --only python.")
    if not selected(args.only):
        parser.error(f"No row has the words of {args.only}. --list names the rows.")
    return args


def time_all(cases: list[Case], bench: Workbench, args: argparse.Namespace) -> bool:
    """Print the table, and say whether all its rows are sound."""
    saved = Results(args.results, args.restart)
    key = {"size": args.size, "cpu_time": args.cpu_time, "models": args.model}
    deadline = time.monotonic() + 60 * args.minutes
    rows, failed = [], []
    for position, case in enumerate(cases):
        if time.monotonic() > deadline:
            print(f"{len(cases) - position} rows are left. The same command goes on with them.\n")
            break
        try:
            rows.append(saved.get(partial(measure, case, bench, args.cpu_time), name=case.name, **key))
            print(table_line(rows[-1]), file=sys.stderr, flush=True)
        except Exception:  # the other rows are still worth having
            traceback.print_exc()
            failed.append(case.name)

    rows.sort(key=lambda row: speed_ratio(row) / row["target"])
    print(HEADER, *map(table_line, rows), *(f"| {name} | FAILED |" for name in failed), sep="\n")
    return not failed and not any(map(disagreeing, rows))


def main() -> int:
    args = parse_arguments()
    cases = selected(args.only)
    if args.list:
        print(*(case.name for case in cases), sep="\n")
        return 0
    models = MODELS | dict(pair.split("=", 1) for pair in args.model)
    bench = Workbench(args.data, args.cache.absolute(), default_threads(), args.size, models)
    with bench.kept_open:
        if not args.prepare:
            return 0 if time_all(cases, bench, args) else 1
        for case in cases:
            with bench.cleanup:
                case.build(bench)
    return 0


if __name__ == "__main__":
    sys.exit(main())
