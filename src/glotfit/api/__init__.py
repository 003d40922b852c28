"""The Python API. Every command is a function of the same name, and takes its flags as keywords."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from glotfit.api.keywords import (
    AuditKeywords,
    CalibrateKeywords,
    CompareKeywords,
    DedupeKeywords,
    DistillKeywords,
    ExportKeywords,
    GenerateKeywords,
    LoadKeywords,
    MineKeywords,
    PredictKeywords,
    ResumeKeywords,
    ScoreKeywords,
    SearchKeywords,
    ServeKeywords,
    SuggestKeywords,
    TrainKeywords,
)
from glotfit.api.model import Model
from glotfit.api.results import Calibration, Check, Comparison, Metrics, Predictions, SplitScores
from glotfit.api.support import Data, Where, checked_path, explain_keywords, private, showing_progress

DEMO_FOLDER = "runs/demo"


@dataclass(frozen=True)
class Run:
    """A finished run. It can stand wherever a run's path is asked for."""

    path: Path  # for a remote run, its local mirror
    metrics: Metrics
    url: str | None = None  # of a remote run

    def __fspath__(self) -> str:
        return str(self.path)


@explain_keywords
def check(task: str, data: Data, *, config: Where | None = None, **options: Unpack[TrainKeywords]) -> Check:
    """What is in the data and what will go wrong, as `glotfit check --json` gives it.

    It takes the arguments of `train`, and ignores those that do not bear on the data.
    """
    private("tasks").task_spec(task)
    request = {"task": task, "data": data, "config": config, **options}
    with showing_progress(), private("commands.check").checked(request) as corpus:
        return corpus.to_json()


@explain_keywords
def train(
    task: str | None = None,
    data: Data = None,
    *,
    out: Where | None = None,
    config: Where | None = None,
    overwrite: bool = False,
    **settings: Unpack[TrainKeywords],
) -> Run:
    """Check the data, train, keep the best weights and score them. Repeating a call resumes its run.

    Args:
        task: what to train, such as "classify"
        data: files, folders or URLs; or a frame, an Arrow table, a dataset or a list of dicts
        out: the run's folder, local or remote
        config: a TOML or YAML file with any of these settings; keywords win over it
        overwrite: replace the run that is in the folder
    """
    if task is not None or config is None:
        private("tasks").task_spec(task)  # a wrong name is refused before torch is imported
    for name, path in {"out": out, "config": config}.items():
        if path is not None:
            checked_path(path, name)
    request = {"task": task, "data": data, "out": out, "config": config, "overwrite": overwrite, **settings}
    with showing_progress():
        return _summarized(private("commands.train").train(request))


@explain_keywords
def resume(run: Where, **options: Unpack[ResumeKeywords]) -> Run:
    """Go on with a run. A later `epochs`, `max_steps` or `max_minutes` extends it."""
    run = _to_change(run)
    with showing_progress():
        return _summarized(private("commands.train").resume(run, options))


@explain_keywords
def load(run: Where, **options: Unpack[LoadKeywords]) -> Model:
    """The model of a run or of a model folder, local or remote, or the hub's model of this name."""
    return Model(run, **options)


@explain_keywords
def evaluate(run: Where, data: Data, **options: Unpack[ScoreKeywords]) -> SplitScores:
    """Scores on labelled data, overall and for each language."""
    checked_path(run, "run")
    _, scores = private("commands.evaluate").evaluate_run(run, data, options)
    return scores


@explain_keywords
def predict(
    run: Where, data: Data, *, out: Where | None = None, **options: Unpack[PredictKeywords]
) -> Predictions:
    """One result for each row of the files or table, as `Model.predict` gives them.

    Here a string is always a path. For texts, call `glotfit.load(run)(texts)`.

    Args:
        run: a run, a model folder, or a model's name on the hub
        data: files, folders or URLs; or a frame, an Arrow table, a dataset or a list of dicts
        out: write the results to this file, in the format that its ending names, and return None
    """
    _check_paths(run, out)
    return private("commands.predict").predict_run(run, data, out, options)


@explain_keywords
def generate(run: Where, prompt: str = "", **options: Unpack[GenerateKeywords]) -> str:
    """Sample text from a language model. It returns the prompt with its continuation."""
    checked_path(run, "run")
    return private("commands.generate").generate_run(run, prompt, options)


@explain_keywords
def calibrate(run: Where, data: Data = None, **options: Unpack[CalibrateKeywords]) -> Calibration:
    """Refit a classifier's probabilities and choose its thresholds, on `data` or its validation rows."""
    run = _to_change(run)
    with showing_progress():
        result = private("commands.calibrate").calibrate(run, data, options)
    private("report.terminal.calibration").print_calibration(result, _messages())
    return result


@explain_keywords
def audit(
    data: Data, *, out: Where | None = None, **options: Unpack[AuditKeywords]
) -> list[dict[str, Any]] | Any:
    """The rows whose label is probably wrong, the most doubtful first. `score` is the probability of that.

    Args:
        data: labelled data, as for `train`; or a run, whose out-of-fold predictions are used if it has folds
        out: write the rows to this file, in the format that its ending names, and return None
    """
    if out is not None:
        checked_path(out, "out")
    return private("commands.audit").audit(data, out, options)


@explain_keywords
def suggest(
    run: Where, data: Data, *, count: int, out: Where | None = None, **options: Unpack[SuggestKeywords]
) -> list[dict[str, Any]] | Any:
    """The unlabelled rows that are most worth labelling: uncertain, varied, and spread over languages.

    Args:
        run: a classifier's run, its model folder, or its name on the hub
        data: the pool: files, folders or URLs; or a frame, an Arrow table, a dataset or a list of dicts
        count: how many rows to choose
        out: write the rows to this file, in the format that its ending names, and return None
    """
    _check_paths(run, out)
    return private("commands.suggest").suggest(run, data, out, {"count": count, **options})


@explain_keywords
def search(
    run: Where,
    corpus: Data,
    *,
    queries: Data = None,
    out: Where | None = None,
    **options: Unpack[SearchKeywords],
) -> list[dict[str, Any]] | Any:
    """A row for each hit of each query, the best first. `score` is the cosine.

    Args:
        run: an embedder's run, its model folder, an export, or its name on the hub
        corpus: files, folders or URLs; or a frame, an Arrow table, a dataset or a list of dicts
        queries: in place of `query`: a file or a table of queries, or a list of texts
        out: write the rows to this file, in the format that its ending names, and return None
    """
    _check_paths(run, out)
    return private("commands.search").search(run, corpus, queries, out, options)


@explain_keywords
def mine(
    run: Where, source: Data, target: Data, *, out: Where | None = None, **options: Unpack[MineKeywords]
) -> list[dict[str, Any]] | Any:
    """The translations in two collections that are not aligned, the surest first. `train` reads the rows.

    Args:
        run: an embedder's run, its model folder, an export, or its name on the hub
        source: files, folders or URLs; or a frame, an Arrow table, a dataset or a list of dicts
        target: the other collection
        out: write the rows to this file, in the format that its ending names, and return None
    """
    _check_paths(run, out)
    return private("commands.mine").mine(run, source, target, out, options)


@explain_keywords
def dedupe(
    run: Where, data: Data, *, out: Where | None = None, **options: Unpack[DedupeKeywords]
) -> list[dict[str, Any]] | Any:
    """Each row with its `group`. Rows of one group are near-duplicates, perhaps in different languages.

    Args:
        run: an embedder's run, its model folder, an export, or its name on the hub
        data: files, folders or URLs; or a frame, an Arrow table, a dataset or a list of dicts
        out: write the rows to this file, in the format that its ending names, and return None
    """
    _check_paths(run, out)
    return private("commands.dedupe").dedupe(run, data, out, options)


@explain_keywords
def compare(*runs: Where | Iterable[Where], **options: Unpack[CompareKeywords]) -> Comparison:
    """The settings that differ, and each later run's paired difference from the first."""
    paths: list[Where] = []
    for given in runs:
        if isinstance(given, str | os.PathLike) or not isinstance(given, Iterable):
            given = [given]
        paths += [checked_path(run, "run") for run in given]
    with showing_progress():
        return private("commands.compare").compare(paths, options)


@explain_keywords
def distill(
    run: Where,
    data: Data = None,
    *,
    out: Where | None = None,
    overwrite: bool = False,
    **options: Unpack[DistillKeywords],
) -> Run:
    """Train a small student on a classifier's or an embedder's outputs. Repeating a call resumes its run.

    Args:
        run: the teacher: a run, a model folder, or a model's name on the hub
        data: more texts to learn from, which need no labels. A teacher that is no run needs some
        out: the student's run folder, local or remote
        overwrite: replace the run that is in the folder
    """
    _check_paths(run, out)
    request = {"out": out, "overwrite": overwrite, **options}
    with showing_progress():
        return _summarized(private("commands.distill").distill(run, data, request))


@explain_keywords
def export(
    run: Where, *, format: str | None = None, out: Where | None = None, **options: Unpack[ExportKeywords]
) -> Path | Any:
    """Write the run's model in another tool's format and check it.

    It returns the folder, or Flair's file. For a remote `out`, it returns the URL as a string.

    Args:
        run: a run, a model folder, or a model's name on the hub
        format: "hf", "onnx", "ctranslate2" or "flair"
        out: the folder to write to
    """
    checked_path(run, "run")
    with showing_progress():
        result = private("commands.export").export(run, {"format": format, "out": out, **options})
    private("report.terminal.export").print_export(result.remarks, result.warning, _messages())
    return result.location


@explain_keywords
def serve(run: Where, **options: Unpack[ServeKeywords]) -> None:
    """Answer over HTTP. It returns after SIGTERM or Ctrl-C, once the accepted requests are answered.

    Args:
        run: a run, a model folder, an export, or a model's name on the hub
    """
    checked_path(run, "run")
    private("commands.serve").serve(run, options, announce=_messages().print)


def demo(out: Where = DEMO_FOLDER) -> Run:
    """Train on the bundled sample, in the folder `out`, and show the result."""
    checked_path(out, "out")
    with showing_progress():
        folder, predictions = private("commands.demo").demo(out)
    run = _as_run(folder)
    console = private("report.terminal.screen").plain_console()
    private("report.terminal.demo").print_demo(run.metrics, str(folder), predictions, console)
    return run


def _check_paths(run: Where, out: Where | None) -> None:
    checked_path(run, "run")
    if out is not None:
        checked_path(out, "out")


def _messages() -> Any:
    return private("report.terminal.screen").plain_console(stderr=True)


def _as_run(folder: Any) -> Run:
    return Run(folder.path, folder.read_metrics(), folder.name if folder.remote else None)


def _summarized(folder: Any) -> Run:
    run = _as_run(folder)
    private("report.terminal.scores").print_summary(run.metrics, str(folder), _messages())
    return run


def _to_change(run: Where) -> Where:
    """A change to a remote run must reach the store, and not only the mirror."""
    if isinstance(run, Run) and run.url:
        return run.url
    return checked_path(run, "run")
