"""The Python API. Every command is a function of the same name, and takes its flags as keywords."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from glotfit.config.commands import DEMO_FOLDER

if TYPE_CHECKING:
    from glotfit.commands.model import Model
    from glotfit.runs.folder import RunFolder

Where = str | os.PathLike[str]


@dataclass(frozen=True)
class Run:
    """A finished run. It can stand wherever a run's path is asked for."""

    path: Path  # for a remote run, its local mirror
    metrics: dict[str, Any]
    url: str | None = None  # of a remote run

    def __fspath__(self) -> str:
        return str(self.path)


def _finished(folder: "RunFolder", summarize: bool = True) -> Run:
    from glotfit.report.terminal.scores import print_summary
    from glotfit.report.terminal.screen import plain_console

    run = Run(folder.path, folder.read_metrics(), folder.name if folder.remote else None)
    if summarize:
        print_summary(run.metrics, str(folder), plain_console(stderr=True))
    return run


def _to_change(run: Where) -> Where:
    """A change to a remote run must reach the store, and not only the mirror."""
    return run.url if isinstance(run, Run) and run.url else run


def check(task: str, data: Any, **options: Any) -> dict[str, Any]:
    """What is in the data and what will go wrong, as `glotfit check --json` gives it."""
    from glotfit.commands.check import check

    return check({"task": task, "data": data, **options})


def train(
    task: str | None = None,
    data: Any = None,
    *,
    out: Where | None = None,
    config: Where | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Run:
    """Check the data, train, keep the best weights and score them. Repeating a call resumes its run."""
    from glotfit.commands.train import train

    return _finished(
        train({"task": task, "data": data, "out": out, "config": config, "overwrite": overwrite, **settings})
    )


def resume(run: Where, **options: Any) -> Run:
    """Go on with a run. A later `epochs`, `max_steps` or `max_minutes` extends it."""
    from glotfit.commands.train import resume

    return _finished(resume(_to_change(run), options))


def load(run: Where, **options: Any) -> "Model":
    """The trained model of a run, or of a `model/` folder. Takes `device`, `precision` and `plain`."""
    from glotfit.commands.model import Model

    return Model(run, **options)


def evaluate(run: Where, data: Any, **options: Any) -> dict[str, Any]:
    """Scores on labelled data, overall and for each language."""
    from glotfit.commands.model import together

    return dict(together(run, "evaluate", data, options))


def predict(run: Where, data: Any, *, out: Where | None = None, **options: Any) -> Any:
    """One result for each row of the files or table; see `Model.predict`. Here a string is always a path."""
    from glotfit.commands.model import Files, together

    paths = [data] if isinstance(data, str) else data
    if isinstance(paths, list | tuple) and paths and all(isinstance(path, str) for path in paths):
        data = Files(list(paths))
    return together(run, "predict", data, {"out": out, **options})


def generate(run: Where, prompt: str = "", **options: Any) -> str:
    """Sample text from a language model."""
    return load(run).generate(prompt, **options)


def calibrate(run: Where, data: Any = None, **options: Any) -> dict[str, Any]:
    """Refit a classifier's probabilities and choose its thresholds, on `data` or its validation rows."""
    from glotfit.commands.calibrate import calibrate
    from glotfit.report.terminal.decisions import print_calibration
    from glotfit.report.terminal.screen import plain_console

    result = calibrate(_to_change(run), data, options)
    print_calibration(result, plain_console(stderr=True))
    return result


def compare(*runs: Where | Sequence[Where], **options: Any) -> dict[str, Any]:
    """The settings that differ, and each later run's paired difference from the first."""
    from glotfit.commands.compare import compare

    return compare(
        [run for given in runs for run in ([given] if isinstance(given, str | os.PathLike) else given)],
        options,
    )


def export(run: Where, *, format: str | None = None, out: Where | None = None, **options: Any) -> Path:
    """Write the run's model in another tool's format and check it. Returns the folder, or Flair's file."""
    from glotfit.commands.export import export
    from glotfit.report.terminal.screen import plain_console

    return export(run, {"format": format, "out": out, **options}, plain_console(stderr=True))


def demo(out: Where = DEMO_FOLDER) -> Run:
    """Train on the bundled sample and show the result."""
    from glotfit.commands.demo import demo
    from glotfit.report.terminal.screen import plain_console

    return _finished(demo(out, plain_console()), summarize=False)
