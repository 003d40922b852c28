"""What every classifier does with its logits: predictions and scores."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from glotfit.config.commands import EvaluateOptions, PredictOptions
from glotfit.config.train import TrainSettings
from glotfit.data import LabelSpace, Row
from glotfit.errors import SettingsError
from glotfit.events import Notice, Notify
from glotfit.metrics import classification
from glotfit.metrics.calibration import Calibration
from glotfit.models.sequences import Sequences
from glotfit.models.tokens import Cuts, encode
from glotfit.runs.records import ModelInfo
from glotfit.tasks.base import Evaluation, Executor, Predictor, windows
from glotfit.tasks.classify.scores import Labelled, decide, named

# With more labels than this, `predict` lists the best few instead of a column for each.
MANY_LABELS = 100
DEFAULT_TOP_K = 5

# Ends each classifier's snippet, which has read the `notes` and found the `logits`.
CALIBRATING = """\
calibration = notes.get("calibration", {"scale": 1, "bias": 0})  # and any thresholds, by language
moved = logits * torch.tensor(calibration["scale"]) + torch.tensor(calibration["bias"])
probabilities = moved.sigmoid() if notes["labels"]["kind"] == "multilabel" else moved.softmax(-1)
"""


def target_matrix(encoded: list[Any] | np.ndarray, count: int) -> np.ndarray:
    """Class indices or shares, as `LabelSpace.encode` gives them, to [rows, labels]. None is all zeros."""
    targets = np.zeros((len(encoded), count), np.float32)
    if all(isinstance(value, int) for value in encoded):
        targets[np.arange(len(encoded)), np.asarray(encoded, int)] = 1
        return targets
    for row, value in zip(targets, encoded, strict=True):
        if np.ndim(value):
            row[:] = value
        elif value is not None:
            row[value] = 1
    return targets


class Classifier(Predictor):
    labels: LabelSpace
    static = True
    calibration = Calibration()

    def __init__(self, tokenizer: Any, labels: LabelSpace, shares: list[float], max_length: int) -> None:
        """`shares` says how common each label was in training."""
        self.tokenizer, self.labels, self.shares, self.max_length = tokenizer, labels, shares, max_length
        self.multilabel = labels.kind == "multilabel"
        tokenizer.model_max_length = max_length  # so that the limit travels with the saved model

    @staticmethod
    def shared_arguments(notes: ModelInfo) -> tuple[LabelSpace, list[float], int]:
        return LabelSpace.from_dict(notes["labels"]), notes["shares"], notes["max_length"]

    @property
    @abstractmethod
    def output_layer(self) -> nn.Linear: ...

    @abstractmethod
    def head(self) -> list[nn.Parameter]: ...

    @abstractmethod
    def prepare_training(self, settings: TrainSettings, ids: Callable[[], np.ndarray]) -> None: ...

    def save(self, folder: Path) -> dict[str, Any]:
        self.tokenizer.save_pretrained(folder)
        return {"labels": self.labels.to_dict(), "shares": self.shares, "max_length": self.max_length}

    def logits(self, rows: list[Row], executor: Executor, cuts: Cuts) -> np.ndarray:
        ids, cut = encode(self.tokenizer, [row.text for row in rows], self.max_length)
        cuts.add((row.key for row in rows), cut)

        def run(batch: list[list[int]]) -> np.ndarray:
            return executor.layout.fetch(self.network(Sequences(batch, executor.layout)))

        return np.array(executor.map(run, ids, [len(row) for row in ids]))

    def predict(
        self, rows: Iterable[Row], executor: Executor, options: PredictOptions, notify: Notify
    ) -> Iterator[tuple[Row, dict[str, Any]]]:
        if options.submission and self.labels.kind == "multiclass":
            notify(Notice("With more than two classes, the submission holds the label, not a probability."))
        if options.submission and options.top_k:
            raise SettingsError("--submission has fixed columns, so it takes no --top-k.")
        cuts = Cuts()
        for window in windows(rows):
            calibration = Calibration() if options.submission else self.calibration
            chances = calibration.probabilities(self.logits(window, executor, cuts), self.multilabel)
            chosen = decide(calibration, chances, [row.key for row in window], self.multilabel)
            for row, row_chances, row_chosen in zip(window, chances, chosen, strict=True):
                columns = self._columns(row_chances, named(self.labels, row_chosen), options)
                # A competition rejects a file with holes, so there an empty text gets the model's answer too.
                yield row, dict.fromkeys(columns) if row.problem and not options.submission else columns
        for message in cuts.messages("texts", self.max_length):
            notify(Notice(message))

    def _columns(
        self, chances: np.ndarray, prediction: str | list[str] | None, options: PredictOptions
    ) -> dict[str, Any]:
        names = self.labels.names
        if options.submission:
            if self.multilabel:
                return dict(zip(names, chances.tolist(), strict=True))
            return {self.labels.columns[0]: float(chances[1]) if self.labels.kind == "binary" else prediction}
        columns: dict[str, Any] = {"prediction": prediction}
        if top := options.top_k or (DEFAULT_TOP_K if len(names) > MANY_LABELS else None):
            for place, label in enumerate(np.argsort(-chances, kind="stable")[:top], 1):
                columns |= {f"label_{place}": names[label], f"probability_{place}": float(chances[label])}
            return columns
        return columns | {f"p_{name}": chance for name, chance in zip(names, chances.tolist(), strict=True)}

    def evaluate(self, rows: Iterable[Row], executor: Executor, options: EvaluateOptions) -> Evaluation:
        cuts, parts, keys, encoded = Cuts(), [], [], []
        for window in windows(rows):
            parts.append(self.logits(window, executor, cuts))
            keys += [row.key for row in window]
            encoded += [self.labels.encode(row) for row in window]
        logits, targets = np.concatenate(parts), target_matrix(encoded, len(self.labels.names))
        known = np.array([value is not None for value in encoded])
        scored = Labelled(self.labels, keys, logits, targets, known, self.calibration)

        def details(position: int, row: Row) -> dict[str, Any]:
            reference = encoded[position] if self.labels.soft else named(self.labels, scored.truth[position])
            return {
                "reference": reference if known[position] else None,
                "prediction": named(self.labels, scored.chosen[position]),
                "output": logits[position].tolist(),
            }

        warnings, own = (
            cuts.messages("texts", self.max_length),
            classification.decisions(scored.raw_chances, self.multilabel),
        )
        if (own == own[0]).all() and (scored.truth != scored.truth[0]).any():
            warnings.append(
                f"The model has collapsed: it gives every row the same answer, "
                f"{named(self.labels, own[0])!r}, like the majority baseline. "
                "Try a lower --lr, more epochs, or --balance label."
            )
        return Evaluation(scored.scores(self.shares), rows, details, warnings)
