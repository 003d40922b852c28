"""Results saved one by one, so that a benchmark that was stopped goes on where it was."""

import argparse
import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks import machine

ROOT = Path(__file__).parent.parent

Result = dict[str, Any]


def conditions() -> dict[str, Any]:
    """What a timing depends on. Results from other conditions are never mixed into a comparison."""
    code = hashlib.sha256()
    for pattern in ("src/**/*.py", "src/**/*.c", "benchmarks/**/*.py"):
        for path in sorted(ROOT.glob(pattern)):
            code.update(path.read_bytes())
    return {
        "code": code.hexdigest()[:16],
        "cpu": machine.cpu_name(),
        "cores": len(os.sched_getaffinity(0)),
        "threads": os.environ.get("OMP_NUM_THREADS"),
        **{name: metadata.version(name) for name in ("torch", "transformers")},
    }


def add_arguments(parser: argparse.ArgumentParser, name: str) -> None:
    """The flags for `Results(args.results, args.restart)`."""
    parser.add_argument("--results", type=Path, default=ROOT / f"benchmarks/results/{name}.jsonl")
    parser.add_argument("--restart", action="store_true", help="measure again what has been saved")


class Results:
    """A file of JSON lines, each with one measurement's conditions, key and figures."""

    def __init__(self, path: Path, restart: bool = False) -> None:
        self.path = path
        self.conditions = conditions()
        self.lines: list[Result] = []
        if path.exists():
            for line in path.read_text().splitlines():
                with suppress(ValueError):  # a kill cut it short
                    self.lines.append(json.loads(line))
        if restart:
            self.lines = [line for line in self.lines if line.get("conditions") != self.conditions]
        path.parent.mkdir(parents=True, exist_ok=True)
        aside = path.with_suffix(".partial")
        aside.write_text("".join(json.dumps(line) + "\n" for line in self.lines))
        aside.replace(path)

    def get(self, measure: Callable[[], Result], **key: Any) -> Result:
        """The key with its figures: those that are saved, or else `measure()`, which is saved at once."""
        for line in self.lines:
            if line.get("conditions") == self.conditions and line["key"] == key:
                return key | line["figures"]
        line = {"conditions": self.conditions, "key": key, "figures": measure()}
        self.lines.append(line)
        with self.path.open("a") as file:
            file.write(json.dumps(line) + "\n")
        return key | line["figures"]
