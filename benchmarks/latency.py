"""One short text, from a cold command and on a loaded model, beside transformers' `pipeline`."""

import argparse
import statistics
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import glotfit
from benchmarks import jobs, machine

SHORT_TEXT_WORDS = range(5, 16)
PIPELINE_SCRIPT = """\
import json, sys
from transformers import pipeline

classify = pipeline("text-classification", sys.argv[1], device="cpu")
print(classify([json.loads(line)["text"] for line in open(sys.argv[2], encoding="utf-8")]))
"""


def alternate(title: str, rounds: list[dict[str, Callable[[], object]]]) -> None:
    """Print the contenders' median times. The first round warms up, and the last contender is the peer."""
    seconds = [{name: timeit.timeit(call, number=1) for name, call in calls.items()} for calls in rounds][1:]
    medians = {name: statistics.median(times[name] for times in seconds) for name in rounds[0]}
    *_, peer = medians.values()
    for name, median in medians.items():
        print(f"| {title} | {name} | {median * 1000:,.1f} | {median / peer:.2f} |", flush=True)


def cold(run: Path, exports: list[Path], text: str, scratch: Path, repeats: int) -> None:
    row = str(jobs.write_records(scratch / "row.jsonl", [{"text": text}]))
    models = {export.name: export for export in exports} or {"glotfit predict": run}
    commands = {
        name: [sys.executable, "-m", "glotfit", "predict", str(model), row, "--device", "cpu"]
        for name, model in models.items()
    }
    commands["pipeline"] = [sys.executable, "-c", PIPELINE_SCRIPT, str(run / "model"), row]
    calls = {name: partial(machine.measure, command) for name, command in commands.items()}
    alternate("a cold command", [calls] * (repeats + 1))


def warm(run: Path, texts: list[str]) -> None:
    from transformers import pipeline

    models = {
        "glotfit": glotfit.load(run, device="cpu"),
        "glotfit in fp32": glotfit.load(run, device="cpu", precision="fp32"),
        "pipeline": pipeline("text-classification", str(run / "model"), device="cpu"),
    }
    rounds = [{name: partial(model, [text]) for name, model in models.items()} for text in texts]
    alternate("a loaded model", rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--run", type=Path, help="a classifier; by default the default one, after a step")
    parser.add_argument("--repeats", type=int, default=3, help="of the cold commands")
    parser.add_argument(
        "--export", type=Path, action="append", default=[], help="start it cold in place of --run"
    )
    args = parser.parse_args()
    comments = [row["text"] for row in jobs.jigsaw_rows(args.data)]
    texts = [text for text in comments if len(text.split()) in SHORT_TEXT_WORDS][:100]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        run = args.run or scratch / "run"
        if not args.run:
            glotfit.train("classify", jobs.jigsaw(args.data, scratch, 64), out=run, valid="none", max_steps=1)
        print("| One short text from | Contender | Milliseconds | Of pipeline's time |\n|---|---|---|---|")
        if not args.export:
            warm(run, texts)
        cold(run, args.export, texts[0], scratch, args.repeats)


if __name__ == "__main__":
    main()
