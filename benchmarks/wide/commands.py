"""Whole commands, loading included, against the scripts in `contenders/scripts.py`.

`resume`, `distill` and `demo` run the loop of `train`, which `benchmarks.speed` times.
"""

import json
import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import glotfit
from benchmarks import jobs, machine, million_rows
from benchmarks.contenders import scripts
from benchmarks.wide.race import Race, case, overlap, share_equal
from benchmarks.wide.workbench import Workbench

TEXT_COUNTS = {"small": 40, "large": 400}
CHECKED_ROWS = {"small": 1000, "large": 1_000_000}
# Stands for an output folder, which is new for each call.
NEW_FOLDER = object()
# What `--json` prints, and what is printed as plain text. The other commands print JSON Lines.
_HAS_JSON = ("check", "evaluate", "calibrate", "compare")
_PRINTS_TEXT = ("generate", "export", "train")

Agreement = Callable[[Any, Any], float]


def _glotfit_in_python(name: str, arguments: list[str], options: dict) -> Any:
    return getattr(glotfit, name)(*arguments, **options)


def _glotfit_in_shell(name: str, arguments: list[str], options: dict) -> Any:
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    flags += ["--json"] if name in _HAS_JSON else []
    printed = machine.measure([sys.executable, "-m", "glotfit", name, *arguments, *flags]).stdout
    if name in _PRINTS_TEXT:
        return printed.removesuffix("\n")
    return json.loads(printed) if name in _HAS_JSON else list(map(json.loads, printed.splitlines()))


def _script_in_python(name: str, arguments: list[str], options: dict) -> Any:
    return getattr(scripts, name)(*arguments, **options)


def _script_in_shell(*call: Any) -> Any:
    printed = machine.measure([sys.executable, "-m", scripts.__name__, json.dumps(call)]).stdout
    return json.loads(printed.splitlines()[-1])


def command_race(
    bench: Workbench, via: str, call: tuple, options: dict, peer: str, agreement: Agreement, **terms: Any
) -> Race:
    """`call` is the command's name and its arguments, and `terms` are further fields of the `Race`."""
    name, *arguments = map(str, call)

    def run(runner: Callable[..., Any]) -> Any:
        scratch, cache = bench.scratch(), bench.cache / "glotfit"
        for results in ("vectors", "tokens"):  # a user's first call would not find them
            shutil.rmtree(cache / results, ignore_errors=True)
        values = {key: scratch / "out" if own is NEW_FOLDER else own for key, own in options.items()}
        values = {key: str(own) if isinstance(own, Path) else own for key, own in values.items()}
        with patch.dict(os.environ, GLOTFIT_CACHE=str(cache)):
            return runner(name, arguments, values)

    in_shell = via == "cli"
    ours = partial(run, _glotfit_in_shell if in_shell else _glotfit_in_python)
    theirs = partial(run, _script_in_shell if in_shell else _script_in_python)
    # In Python, the first round also imports the libraries, so the better of two counts.
    return Race(ours, {peer: theirs}, agreement, **{"rounds": 1 if in_shell else 2} | terms)


def command(name: str, tier: int = 4) -> Callable:
    """Four rows. The shell on a small input shows the start-up, and Python on a large one the work."""

    def add(build: Callable[..., Race]) -> Callable[..., Race]:
        rows = [
            ("python", "large", tier),
            ("cli", "small", tier + 1),
            ("cli", "large", 7),
            ("python", "small", 7),
        ]
        for via, size, own_tier in rows:
            case(f"{via} {name} {size}", own_tier)(partial(build, via=via, size=size))
        return build

    return add


def written(bench: Workbench, rows: list[dict]) -> Path:
    return jobs.write_records(bench.scratch() / "rows.jsonl", rows)


def topics(bench: Workbench, size: str) -> list[dict]:
    return jobs.spread(jobs.sib200_rows(bench.data, test=True), bench.scaled(TEXT_COUNTS[size]))


def captions(bench: Workbench, count: int, lang: str = "en") -> list[dict]:
    return [{"text": text} for text in jobs.read_lines(bench.data / f"multi30k/train.{lang}")[:count]]


def closeness(ours: float, theirs: float) -> float:
    return 1 - abs(ours - theirs)


def _same_predictions(ours: list[dict], theirs: list[str]) -> float:
    return share_equal([row["prediction"] for row in ours], theirs)


@case("cli predict cold", 2)
def cold(bench: Workbench, model: Path | None = None) -> Race:
    call = "predict", model or bench.run("classify"), written(bench, topics(bench, "small")[:1])
    return command_race(bench, "cli", call, {}, "pipeline", _same_predictions, target=2, rounds=3)


@case("cli predict {export} cold", 6, export=["onnx", "onnx-int8", "onnx-int8-trim"])
def cold_export(bench: Workbench, export: str) -> Race:
    def write(folder: Path) -> None:
        options = {"int8": "int8" in export, "trim": "trim" in export, "check_rows": 8}
        glotfit.export(bench.run("classify"), format="onnx", out=folder / "export", **options)

    folder = bench.converted("default", f"glotfit-{export}", write) / "export"
    return replace(cold(bench), ours=cold(bench, folder).ours)


@command("predict")
def predict(bench: Workbench, via: str, size: str) -> Race:
    call = "predict", bench.run("classify"), written(bench, topics(bench, size))
    return command_race(bench, via, call, {}, "pipeline", _same_predictions, least_agreement=0.95)


@case("{via} check {size}", 7, via=["python"], size=["small", "large"])
@case("{via} check {size}", 2, via=["cli"], size=["large", "small"])
def check(bench: Workbench, via: str, size: str) -> Race:
    count = bench.scaled(CHECKED_ROWS[size])

    def write(folder: Path) -> None:
        million_rows.write_rows(bench.data, folder / "rows.csv", count, *million_rows.FILES["named"])

    def agreement(ours: dict, theirs: dict) -> float:
        return overlap(ours["labels"].items(), theirs["labels"].items())

    data = bench.cached(f"captions-{count}", write) / "rows.csv"
    return command_race(bench, via, ("check", "classify", data), {}, "pandas", agreement, target=1 / 3)


@command("evaluate")
def evaluate(bench: Workbench, via: str, size: str) -> Race:
    def agreement(ours: dict, theirs: dict) -> float:
        return closeness(ours["overall"]["accuracy"], theirs["overall"]["accuracy"])

    call = "evaluate", bench.run("classify"), written(bench, topics(bench, size))
    return command_race(bench, via, call, {}, "pipeline, scikit-learn", agreement, least_agreement=0.97)


@command("search")
def search(bench: Workbench, via: str, size: str) -> Race:
    def agreement(ours: list[dict], theirs: list) -> float:
        return overlap(((hit["query"], hit["text"]) for hit in ours), map(tuple, theirs))

    count = bench.scaled(TEXT_COUNTS[size])
    call = "search", bench.run("embed"), written(bench, captions(bench, count))
    options = {"queries": written(bench, captions(bench, 1 + count // 10, "de")), "match": "vectors"}
    return command_race(bench, via, call, options, "sentence-transformers", agreement, least_agreement=0.95)


@command("mine")
def mine(bench: Workbench, via: str, size: str) -> Race:
    def agreement(ours: list[dict], theirs: list) -> float:
        return overlap(((pair["source"], pair["target"]) for pair in ours), map(tuple, theirs))

    sides = [
        written(bench, captions(bench, bench.scaled(TEXT_COUNTS[size] / 2), lang)) for lang in ("en", "de")
    ]
    call, options = ("mine", bench.run("embed"), *sides), {"threshold": 1.12}
    return command_race(bench, via, call, options, "sentence-transformers", agreement, least_agreement=0.95)


@command("dedupe")
def dedupe(bench: Workbench, via: str, size: str) -> Race:
    def agreement(ours: list[dict], theirs: list[int]) -> float:
        """Of each row's first duplicate."""
        groups = [row["group"] for row in ours]
        return share_equal(list(map(groups.index, groups)), list(map(theirs.index, theirs)))

    count = bench.scaled(TEXT_COUNTS[size] / 2)
    call = "dedupe", bench.run("embed"), written(bench, captions(bench, count) + captions(bench, count, "de"))
    options = {"threshold": 0.9}
    return command_race(bench, via, call, options, "sentence-transformers", agreement, least_agreement=0.95)


@command("audit")
def audit(bench: Workbench, via: str, size: str) -> Race:
    """The two judge in different ways, so only some of their rows are the same."""

    def agreement(ours: list[dict], theirs: list[int]) -> float:
        return overlap((row["line"] for row in ours), theirs)

    rows = jobs.read_records(
        jobs.sib200_english(bench.data, bench.scratch(), bench.scaled(TEXT_COUNTS[size]))
    )
    wrong = range(0, len(rows), 10)
    for position in wrong:
        rows[position]["label"] = rows[position - len(rows) // 2]["label"]
    call, options = ("audit", written(bench, rows)), {"model": bench.run("embed"), "count": len(wrong)}
    return command_race(bench, via, call, options, "sentence-transformers", agreement, least_agreement=0.25)


@command("suggest")
def suggest(bench: Workbench, via: str, size: str) -> Race:
    def agreement(ours: list[dict], theirs: list[int]) -> float:
        """glotfit also wants varied rows. This is the share of its rows in the peer's less certain half."""
        return sum(row["line"] in theirs[: len(theirs) // 2] for row in ours) / len(ours)

    rows = topics(bench, size)
    call, options = ("suggest", bench.run("classify"), written(bench, rows)), {"count": 1 + len(rows) // 10}
    return command_race(bench, via, call, options, "pipeline", agreement, least_agreement=0.7)


@command("calibrate", tier=5)
def calibrate(bench: Workbench, via: str, size: str) -> Race:
    def agreement(ours: dict, theirs: dict) -> float:
        """glotfit also fits a bias for each class, and keeps near 1 where rows are few."""
        scales = [*ours["scale"], theirs["scale"]]
        return min(scales) / max(scales)

    run = shutil.copytree(bench.run("classify"), bench.scratch() / "run")  # as the command changes it
    call = "calibrate", run, written(bench, topics(bench, size))
    return command_race(bench, via, call, {}, "pipeline, SciPy", agreement, least_agreement=0.5)


@command("compare", tier=5)
def compare(bench: Workbench, via: str, size: str) -> Race:
    def agreement(ours: dict, theirs: dict) -> float:
        first, second = theirs["accuracies"]
        return closeness(ours["comparisons"][0]["overall"]["accuracy"]["difference"], second - first)

    call = "compare", bench.run("classify"), bench.run("classify", "granite")
    options = {"data": written(bench, topics(bench, size))}
    return command_race(bench, via, call, options, "pipeline, numpy", agreement, least_agreement=0.97)


@command("generate", tier=5)
def generate(bench: Workbench, via: str, size: str) -> Race:
    def train(folder: Path) -> None:
        text = jobs.shakespeare(bench.data, folder, jobs.BATCH_SIZE) / "train"
        glotfit.train("lm", text, out=folder / "run", valid="none", max_steps=2, hidden_size=512)

    options = {"prompt": "the ", "length": bench.scaled(10 * TEXT_COUNTS[size]), "temperature": 0}
    return command_race(
        bench, via, ("generate", bench.cached("lm", train) / "run"), options, "torch", share_equal
    )


@case("{via} export onnx", 6, via=["python", "cli"])
def export(bench: Workbench, via: str) -> Race:
    data = written(bench, topics(bench, "small"))

    def agreement(folder: Path, theirs: list[str]) -> float:
        return _same_predictions(glotfit.predict(folder, data), theirs)

    options = {"format": "onnx", "out": NEW_FOLDER, "data": data}
    return command_race(
        bench, via, ("export", bench.run("classify")), options, "torch.onnx", agreement, rounds=1
    )


@command("train", tier=5)
def train(bench: Workbench, via: str, size: str) -> Race:
    """One step, so this is all that surrounds the loop. Only the number of steps is compared."""

    def agreement(ours: Any, steps: int) -> float:
        return ours.metrics["train"]["steps"] == steps if via == "python" else f"{steps} step" in ours

    data = jobs.jigsaw(bench.data, bench.scratch(), bench.scaled({"small": 64, "large": 6400}[size]))
    options = {"model": bench.models["default"], "out": NEW_FOLDER, "max_steps": 1, "batch_size": 8}
    call = "train", "classify", data
    return command_race(bench, via, call, options | {"valid": "none"}, "Trainer", agreement, rounds=1)
