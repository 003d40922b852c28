"""The types of results. All but `Run` are plain values, which the command prints with `--json`.

`X | Any` stands for a value that is None in some runs: a type checker then knows the keys of X, and does
not ask for a test in a script whose run always has the value.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NotRequired, TypeAlias, TypedDict

# The task decides: a list of dicts, a [texts, width] array, or a list of strings. None after `out`.
Predictions: TypeAlias = Any

# What a command that makes a list returns. None after `out`.
Rows: TypeAlias = list[dict[str, Any]] | Any

# "rows", and the task's scores by name. One that is not defined is None.
Scores: TypeAlias = dict[str, float | Any]


class SplitScores(TypedDict):
    """What `evaluate` returns, and `valid` and `test` in metrics.json."""

    overall: Scores
    by_lang: dict[str, Scores]
    learned_rows: NotRequired[int]  # left out, as the model had learned them; absent if that is not known
    all_learned: NotRequired[bool]  # if so, none was left out, and the scores say nothing of new rows
    calibrated_rows: NotRequired[int]  # of those scored, how many `calibrate` had used
    baseline: NotRequired[Scores]
    baseline_by_lang: NotRequired[dict[str, Scores]]
    by_label: NotRequired[dict[str, Scores]]  # of a classifier: rows, precision, recall and f1
    by: NotRequired[str]  # the column of `by_column`
    by_column: NotRequired[dict[str, Scores]]
    baseline_by_column: NotRequired[dict[str, Scores]]
    by_dimensions: NotRequired[dict[str, Scores]]  # of an embedder, by the width of its vectors
    baseline_by_dimensions: NotRequired[dict[str, Scores]]
    search: NotRequired[dict[str, Any]]  # the match, filter and rerank of the search that was scored
    linear_baseline: NotRequired[dict[str, Any]]  # of a classifier's run: scores, and its `name`
    calibration: NotRequired[Scores]  # of a classifier: the error before and after
    self_training: NotRequired[dict[str, Any]]  # with --unlabelled: a score before and after
    signatures: NotRequired[dict[str, str]]  # sacreBLEU's
    generation: NotRequired[Scores]  # seconds, and the numbers of unfinished and of faulty outputs


class Metrics(TypedDict):
    """metrics.json."""

    task: str
    train: dict[str, Any]  # steps, examples, tokens, seconds and what the task adds
    valid: SplitScores | Any
    test: SplitScores | Any
    warnings: list[str]
    trials: NotRequired[list[dict[str, Any]]]  # of `tune`: each one's settings, score and seconds
    tuning: NotRequired[dict[str, Any]]  # how they were judged, and any blend that would win


@dataclass(frozen=True)
class Run:
    """A finished run. It can stand wherever a run's path is asked for."""

    path: Path  # for a remote run, a copy of its results that lasts as long as the process
    metrics: Metrics
    url: str | None = None  # of a remote run

    def __fspath__(self) -> str:
        return str(self.path)


class Finding(TypedDict):
    """Something that is wrong or notable in the data."""

    level: str  # "error", "warning" or "note"
    message: str
    lines: list[int]
    file: str | Any


class Check(TypedDict):
    """What `check` returns."""

    rows: int
    skipped: int
    columns: dict[str, Any]  # by role
    unused_columns: list[str]
    labels: dict[str, int] | Any  # rows with each
    label_kind: str | None
    label_separator: str | None
    langs: dict[str, int]  # rows in each
    detected_rows: int  # whose language was detected, in all splits
    splits: dict[str, int]  # rows in each
    files: list[dict[str, Any]]  # how each was read
    findings: list[Finding]


class Outcome(TypedDict):
    """What a threshold achieves on some rows."""

    chosen: int
    precision: float | Any
    recall: float | Any
    f1: float | Any


class Threshold(TypedDict):
    """A label's threshold in one language, or in all."""

    lang: str
    label: str
    rows_with_label: int
    threshold: float
    reached: bool
    shared: bool
    fitted: Outcome
    test: NotRequired[Outcome]


class SharedThreshold(TypedDict):
    """The threshold of all the labels that have too few rows for their own."""

    threshold: float
    labels: int
    rows_with_label: int
    reached: bool
    fitted: Outcome
    test: NotRequired[Outcome]


class Answered(TypedDict):
    """What abstaining achieves on some rows."""

    rows: int
    coverage: float
    answered_error: float | Any


class LeastConfidence(TypedDict):
    """When the model answers in one language, or in any other."""

    lang: str
    threshold: float | Any  # None if it never does
    rows_needed: int | Any  # about how many rows would then show the bound
    fitted: Answered
    test: NotRequired[Answered]


class Abstention(TypedDict):
    """What `max_error` chose."""

    max_error: float
    source: str  # of the rows that the bound rests on: "validation", "folds" or "data"
    detects_unfamiliar: bool
    thresholds: list[LeastConfidence]
    joint_languages: list[str]  # those with too few rows for a bound of their own
    rows_for_a_language: int  # how many that takes


class Calibration(TypedDict):
    """What `calibrate` returns. A tagger's has the first two keys, `reset`, and the last four."""

    rows: int
    learned_rows: int  # left out, as the model had learned them
    target_precision: float | Any
    max_error: float | Any
    reset: bool
    scale: Any  # a number, or a list with one for each label
    bias: Any
    calibration: dict[str, Scores]  # the error on the "fitted" and the "test" rows
    thresholds: list[Threshold]
    shared_threshold: SharedThreshold | Any
    abstention: Abstention | Any
    target_recall: NotRequired[float | Any]
    min_probability: NotRequired[float | Any]
    confirmed: NotRequired[bool]  # whether there were enough spans to show the recall
    outcomes: NotRequired[dict[str, Any]]  # recall and precision: "fitted", "even_odds" and "test"


class RunDifference(TypedDict):
    """A later run against the first. Each score has its `difference`, `interval` and `verdict`."""

    run: str
    against: str
    verdict: str  # "better", "worse" or "unclear"
    overall: dict[str, Any]
    by_lang: dict[str, dict[str, Any]]


class Comparison(TypedDict):
    """What `compare` returns."""

    task: str
    split: str  # "test", "valid" or "data"
    score: str  # the one that decides
    runs: list[str]
    groups: int  # how many of the rows are independent: translations of one text count once
    learned_rows: int  # left out, as one of the runs had learned them
    calibrated_rows: list[int]  # for each run, how many of the rows `calibrate` had used
    settings: dict[str, list[Any]]  # each run's value of those that differ
    comparisons: list[RunDifference]
