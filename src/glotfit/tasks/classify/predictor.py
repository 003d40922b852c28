"""What every classifier does with its logits: predictions and scores."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sized
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from glotfit.config.commands import EvaluateOptions, PredictOptions
from glotfit.config.train import ResolvedSettings
from glotfit.data import LabelSpace, Row
from glotfit.errors import SettingsError
from glotfit.events import Notice, Notify
from glotfit.metrics import classification
from glotfit.metrics.calibration import Calibration
from glotfit.models.sequences import Sequences
from glotfit.progress import phase
from glotfit.tasks.base import Evaluation, Executor, Predictor, windows
from glotfit.tasks.classify.scores import ScoredRows, decide, named
from glotfit.tokens import Cuts
from glotfit.tokens.pairs import encode_inputs

# With more labels than this, `predict` lists the best few instead of a column for each.
MANY_LABELS = 100
DEFAULT_TOP_K = 5


def target_matrix(encoded: list[Any] | np.ndarray, count: int) -> np.ndarray:
    """Class indices or shares, as `LabelSpace.encode` gives them, to [rows, labels]. None is all zeros."""
    targets = np.zeros((len(encoded), count), np.float32)
    if all(isinstance(value, int) for value in encoded):
        targets[np.arange(len(encoded)), np.asarray(encoded, int)] = 1
        return targets
    for row, value in zip(targets, encoded, strict=True):
        if isinstance(value, int | np.integer):
            row[value] = 1
        elif value is not None:
            row[:] = value
    return targets


class Classifier(Predictor):
    """A tokenizer and a network that gives a logit for each label."""

    labels: LabelSpace
    own_options = frozenset({"top_k", "submission"})
    static = True
    calibration = Calibration()

    def __init__(self, tokenizer: Any, labels: LabelSpace, shares: list[float], max_length: int) -> None:
        """`shares` says how common each label was in training."""
        self.tokenizer = tokenizer
        self.labels = labels
        self.shares = shares
        self.max_length = max_length
        self.multilabel = labels.kind == "multilabel"
        tokenizer.model_max_length = max_length  # so that the limit travels with the saved model

    @property
    @abstractmethod
    def output_layer(self) -> nn.Linear:
        """The last layer, which has a row for each label."""

    @abstractmethod
    def head(self) -> list[nn.Parameter]:
        """The parameters that learn at `head_lr`."""

    @abstractmethod
    def prepare_training(self, settings: ResolvedSettings, ids: Callable[[], np.ndarray]) -> None:
        """Freeze what the settings ask. `ids` gives the distinct tokens of the training texts."""

    def save(self, folder: Path) -> dict[str, Any]:
        self.tokenizer.save_pretrained(folder)
        return {"labels": self.labels.to_dict(), "shares": self.shares, "max_length": self.max_length}

    def encode(self, rows: list[Row]) -> tuple[list[list[int]], list[bool]]:
        """Each row's text or pair as one sequence of ids, and whether it was cut."""
        return encode_inputs(self.tokenizer, [row.texts for row in rows], self.max_length)

    def logits(self, rows: list[Row], executor: Executor, cuts: Cuts) -> np.ndarray:
        """[rows, labels], before calibration. `cuts` counts the texts that were too long."""
        ids, cut = self.encode(rows)
        cuts.add((row.key for row in rows), cut)

        def run(batch: list[list[int]]) -> np.ndarray:
            return executor.layout.fetch(self.network(Sequences(batch, executor.layout)))

        return np.array(executor.map(run, ids, [len(row) for row in ids]))

    def predict(
        self, rows: Iterable[Row], executor: Executor, options: PredictOptions, notify: Notify
    ) -> Iterator[tuple[Row, dict[str, Any]]]:
        if options.submission and options.top_k:
            raise SettingsError("--submission has fixed columns, so it takes no --top-k.")
        if options.submission and self.labels.kind == "multiclass":
            notify(Notice("With more than two classes, the submission holds the label, not a probability."))
        calibration = Calibration() if options.submission else self.calibration
        cuts = Cuts()
        for window in windows(rows):
            probabilities = calibration.probabilities(self.logits(window, executor, cuts), self.multilabel)
            chosen = decide(calibration, probabilities, [row.key for row in window], self.multilabel)
            for position, row in enumerate(window):
                if options.submission:
                    # A competition rejects a file with holes, so an empty text gets the model's answer too.
                    yield row, self._submission_columns(probabilities[position], chosen[position])
                    continue
                columns = self._columns(probabilities[position], chosen[position], options.top_k)
                yield row, dict.fromkeys(columns) if row.problem else columns
        for message in cuts.messages("texts", self.max_length):
            notify(Notice(message))

    def _columns(self, probabilities: np.ndarray, chosen: np.ndarray, top_k: int | None) -> dict[str, Any]:
        names = self.labels.names
        columns: dict[str, Any] = {"prediction": named(self.labels, chosen)}
        if top_k is None and len(names) <= MANY_LABELS:
            for name, probability in zip(names, probabilities.tolist(), strict=True):
                columns[f"p_{name}"] = probability
            return columns
        best = np.argsort(-probabilities, kind="stable")[: top_k or DEFAULT_TOP_K]
        for rank, label in enumerate(best, 1):
            columns[f"label_{rank}"] = names[label]
            columns[f"probability_{rank}"] = float(probabilities[label])
        return columns

    def _submission_columns(self, probabilities: np.ndarray, chosen: np.ndarray) -> dict[str, Any]:
        if self.multilabel:
            return dict(zip(self.labels.names, probabilities.tolist(), strict=True))
        if self.labels.kind == "binary":
            return {self.labels.columns[0]: float(probabilities[1])}
        return {self.labels.columns[0]: self.labels.as_in_data(self.labels.names[chosen.argmax()])}

    def evaluate(self, rows: Iterable[Row], executor: Executor, options: EvaluateOptions) -> Evaluation:
        cuts = Cuts()
        with phase("Scoring", len(rows) if isinstance(rows, Sized) else None) as progress:
            scored = self._scored_rows(rows, executor, cuts, progress.advance)
            scores = scored.scores(self.shares)
        warnings = cuts.messages("texts", self.max_length) + self._collapse_warnings(scored)

        # `details` outlives this call, so it holds the logits and none of the other large arrays.
        logits = scored.logits
        predictions = scored.predictions()

        def details(position: int, row: Row) -> dict[str, Any]:
            return {
                "reference": self._reference(row),
                "prediction": predictions[position],
                "output": logits[position],
            }

        return Evaluation(scores, rows, details, warnings)

    def _scored_rows(
        self, rows: Iterable[Row], executor: Executor, cuts: Cuts, advance: Callable[[int], None]
    ) -> ScoredRows:
        logits = []
        targets = []
        known = []
        langs = []
        for window in windows(rows):
            logits.append(self.logits(window, executor, cuts))
            encoded = [self.labels.encode(row) for row in window]
            shares = target_matrix(encoded, len(self.labels.names))
            # Booleans take a quarter of the memory, which counts with thousands of labels.
            is_true = shares == 1
            targets.append(is_true if np.array_equal(shares, is_true) else shares)
            known += [value is not None for value in encoded]
            langs += [row.key for row in window]
            advance(len(window))
        return ScoredRows(
            self.labels,
            langs,
            np.concatenate(logits),
            np.concatenate(targets),
            np.array(known),
            self.calibration,
        )

    def _reference(self, row: Row) -> str | list[str] | list[float] | None:
        """The row's label as its record holds it: names, raters' shares, or None if the model lacks it."""
        encoded = self.labels.encode(row)
        if isinstance(encoded, int):
            return self.labels.names[encoded]
        if encoded is None or self.labels.soft:
            return encoded
        return named(self.labels, classification.decisions(np.array([encoded]), self.multilabel)[0])

    def _collapse_warnings(self, scored: ScoredRows) -> list[str]:
        """A warning if the network, before any calibration, gives every row the same answer."""
        answers = scored.logits >= 0 if self.multilabel else classification.decisions(scored.logits, False)
        if (answers != answers[0]).any() or (scored.truth == scored.truth[0]).all():
            return []
        return [
            "The model has collapsed: it gives every row the same answer, "
            f"{named(self.labels, answers[0])!r}, like the majority baseline. "
            "Try a lower --lr, more epochs, or --balance label."
        ]
