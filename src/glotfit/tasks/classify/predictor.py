"""What every classifier does with its logits: predictions and scores. Exports use it without torch."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from glotfit.config.commands import EvaluateOptions, PredictOptions
from glotfit.config.models import LongTexts
from glotfit.config.train import ResolvedSettings
from glotfit.data import LabelSpace, Row
from glotfit.errors import SettingsError
from glotfit.events import Notice, Notify
from glotfit.metrics import classification
from glotfit.metrics.calibration import Calibration
from glotfit.metrics.familiarity import Prototypes
from glotfit.models.backends import Executor
from glotfit.predictor import Evaluation, Predictor, row_blocks
from glotfit.progress import phase
from glotfit.tasks.classify import joins, regression
from glotfit.tasks.classify.regression import Units
from glotfit.tasks.classify.scores import DISTANCE, PredictedRows, ScoredRows, named
from glotfit.tasks.long_texts import Join, Windows, cut_messages, joined_outputs, tokens_in
from glotfit.tokens import Cuts, save_tokenizer
from glotfit.tokens.pairs import encode_inputs
from glotfit.tokens.windows import pair_windows, passage_windows

if TYPE_CHECKING:
    from torch import Tensor, nn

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


def with_distances(logits: np.ndarray, vectors: np.ndarray, prototypes: Prototypes) -> np.ndarray:
    """[rows, labels + 1]: the logits, and each vector's distance from the prototypes."""
    return np.column_stack([logits, prototypes.distances(np.nan_to_num(vectors)).astype(logits.dtype)])


class BaseClassifier(Predictor):
    """A tokenizer and a model that gives a logit for each label, or the number of a regression."""

    labels: LabelSpace
    own_options = frozenset({"top_k", "min_probability", "submission", "long_texts"})
    takes_pairs = True
    static = True
    calibration = Calibration()
    # Whether it has `outputs_with_vectors`, so that it can be given prototypes of its training texts.
    has_vectors = False
    prototypes: Prototypes | None = None
    long_texts: LongTexts = "cut"  # as in training, which holds wherever a call does not say
    units = Units()  # of a regression's outputs

    def __init__(self, tokenizer: Any, labels: LabelSpace, shares: list[float], max_length: int) -> None:
        """`shares` says how common each label was in training."""
        self.tokenizer = tokenizer
        self.labels = labels
        self.shares = shares
        self.max_length = max_length
        self.multilabel = labels.kind == "multilabel"
        self.is_regression = labels.kind == "regression"
        tokenizer.model_max_length = max_length  # so that the limit travels with the saved model

    @abstractmethod
    def outputs(self, batch: list[list[int]], executor: Executor) -> np.ndarray:
        """[sequences, labels]: what the model makes of each sequence of ids."""

    def outputs_with_vectors(
        self, batch: list[list[int]], executor: Executor
    ) -> tuple[np.ndarray, np.ndarray]:
        """`outputs`, and from the same pass a [sequences, width] vector for each."""
        raise NotImplementedError

    def encode(self, rows: list[Row]) -> tuple[list[list[int]], list[bool]]:
        """Each row's text or pair as one sequence of ids, and whether it was cut."""
        return encode_inputs(self.tokenizer, [row.texts for row in rows], self.max_length)

    def windows(self, rows: list[Row], long_texts: LongTexts) -> tuple[list[Windows], list[bool]]:
        """Each row's windows, and whether it was cut instead."""
        ids, is_long = self.encode(rows)
        by_row: list[Windows] = [[sequence] for sequence in ids]
        if long_texts == "cut":
            return by_row, is_long
        for position in np.flatnonzero(is_long):
            first, *second = rows[position].texts
            if second:
                by_row[position] = pair_windows(self.tokenizer, first, second[0], self.max_length)
            else:
                by_row[position] = passage_windows(self.tokenizer, first, self.max_length)
        return by_row, [False] * len(rows)

    @property
    def join(self) -> Join:
        """How the network's outputs for a row's windows become one."""
        if self.is_regression:
            return joins.ExtremeWindows(usual=float(self.units.to_outputs(np.array(self.labels.mean))))
        if self.multilabel:
            return joins.AnyWindow()
        count = len(self.labels.names)
        return joins.BestWindows(self.shares or [1 / count] * count)

    def logits(
        self, rows: list[Row], executor: Executor, cuts: Cuts, long_texts: LongTexts | None = None
    ) -> np.ndarray:
        """[rows, labels], before calibration, or [rows, 1] in a regression's own scale.

        `cuts` counts the texts that were too long.
        """
        logits, _ = self._apart(self.row_outputs(rows, executor, cuts, long_texts))
        return logits

    def row_outputs(
        self, rows: list[Row], executor: Executor, cuts: Cuts, long_texts: LongTexts | None = None
    ) -> np.ndarray:
        """The `logits`. A model with prototypes adds a column: each row's distance from those."""
        by_row, cut = self.windows(rows, long_texts or self.long_texts)
        cuts.add((row.key for row in rows), cut)
        if prototypes := self.prototypes:

            def run(batch: list[list[int]]) -> np.ndarray:
                return with_distances(*self.outputs_with_vectors(batch, executor), prototypes)

            return joined_outputs(by_row, run, joins.WithDistance(self.join), executor)
        outputs = joined_outputs(by_row, partial(self.outputs, executor=executor), self.join, executor)
        return self.units.to_labels(outputs) if self.is_regression else outputs

    def _apart(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """`row_outputs` as the logits, and any distances."""
        if outputs.shape[1] == len(self.labels.names):
            return outputs, None
        return outputs[:, :-1], outputs[:, -1].astype(np.float64)

    def predict(
        self, rows: Iterable[Row], executor: Executor, options: PredictOptions, notify: Notify
    ) -> Iterator[tuple[Row, dict[str, Any]]]:
        cuts = Cuts()
        if self.is_regression:
            yield from self._predict_numbers(rows, executor, options, cuts)
        else:
            yield from self._predict_labels(rows, executor, options, cuts, notify)
        for message in cut_messages(cuts, "texts", self.max_length):
            notify(Notice(message))

    def reading(self, options: EvaluateOptions, labelled: bool) -> EvaluateOptions:
        """A regression's label is looked for among the columns of numbers."""
        if self.is_regression and labelled and options.label_kind is None:
            return options.model_copy(update={"label_kind": "regression"})
        return options

    @property
    def label_names(self) -> list[str] | None:
        return None if self.is_regression else list(self.labels.names)

    @property
    def output_names(self) -> list[str]:
        return list(self.labels.names)

    def raw_outputs(self, rows: list[Row], executor: Executor, options: EvaluateOptions) -> np.ndarray:
        return self.logits(rows, executor, Cuts(), options.long_texts)

    def token_counts(self, rows: list[Row], options: PredictOptions) -> tuple[list[int], list[bool]]:
        by_row, cut = self.windows(rows, options.long_texts or self.long_texts)
        return tokens_in(by_row), cut

    def probabilities(
        self, rows: Iterable[Row], executor: Executor, options: EvaluateOptions, notify: Notify
    ) -> np.ndarray:
        cuts = Cuts()
        parts = [np.empty((0, len(self.labels.names)))]
        for block in row_blocks(rows):
            logits = self.logits(block, executor, cuts, options.long_texts)
            probabilities = self.calibration.probabilities(logits, self.multilabel)
            probabilities[[row.problem is not None for row in block]] = np.nan
            parts.append(probabilities)
        for message in cut_messages(cuts, "texts", self.max_length):
            notify(Notice(message))
        return np.concatenate(parts)

    def _predict_numbers(
        self, rows: Iterable[Row], executor: Executor, options: PredictOptions, cuts: Cuts
    ) -> Iterator[tuple[Row, dict[str, Any]]]:
        if options.top_k:
            raise SettingsError("This model predicts a number, so it has no labels for --top-k to rank.")
        if options.min_probability is not None:
            raise SettingsError(
                "This model predicts a number, so it has no probability for --min-probability."
            )
        for block in row_blocks(rows):
            numbers = self.logits(block, executor, cuts, options.long_texts)[:, 0]
            for row, number in zip(block, numbers.tolist(), strict=True):
                if options.submission:
                    yield row, {self.labels.names[0]: number}
                else:
                    yield row, {"prediction": None if row.problem else number}

    def _predict_labels(
        self, rows: Iterable[Row], executor: Executor, options: PredictOptions, cuts: Cuts, notify: Notify
    ) -> Iterator[tuple[Row, dict[str, Any]]]:
        if options.submission and options.top_k:
            raise SettingsError("--submission has fixed columns, so it takes no --top-k.")
        if options.submission and options.min_probability is not None:
            raise SettingsError("--submission answers every row, so it takes no --min-probability.")
        if options.submission and self.labels.kind == "multiclass":
            notify(Notice("With more than two classes, the submission holds the label, not a probability."))
        calibration = Calibration() if options.submission else self.calibration
        for block in row_blocks(rows):
            logits, distances = self._apart(self.row_outputs(block, executor, cuts, options.long_texts))
            predicted = PredictedRows(
                self.labels,
                [row.key for row in block],
                logits,
                calibration=calibration,
                distances=distances,
                min_probability=options.min_probability,
            )
            results = zip(block, predicted.probabilities, predicted.chosen, predicted.answers(), strict=True)
            for row, probabilities, chosen, answer in results:
                if options.submission:
                    # A competition rejects a file with holes, so an empty text gets the model's answer too.
                    yield row, self._submission_columns(probabilities, chosen)
                    continue
                columns = answer | self._probability_columns(probabilities, options.top_k)
                yield row, dict.fromkeys(columns) if row.problem else columns

    def _probability_columns(self, probabilities: np.ndarray, top_k: int | None) -> dict[str, Any]:
        names = self.labels.names
        columns: dict[str, Any] = {}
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
        outputs = self.all_outputs(rows, executor, cuts, options.long_texts)
        return self.evaluation(rows, outputs, cut_messages(cuts, "texts", self.max_length))

    def all_outputs(
        self, rows: Iterable[Row], executor: Executor, cuts: Cuts, long_texts: LongTexts | None = None
    ) -> np.ndarray:
        """`row_outputs` for any number of rows, of which few are in memory at once."""
        parts = []
        with phase("Scoring", len(rows) if isinstance(rows, Sized) else None) as progress:
            for block in row_blocks(rows):
                parts.append(self.row_outputs(block, executor, cuts, long_texts))
                progress.advance(len(block))
        return np.concatenate(parts)

    def evaluation(self, rows: Iterable[Row], outputs: np.ndarray, warnings: list[str]) -> Evaluation:
        """What the rows' `row_outputs` come to."""
        if self.is_regression:
            return regression.evaluation(rows, outputs[:, 0], self.labels, self.shares, warnings)
        logits, distances = self._apart(outputs)
        with phase("Scoring"):
            scored = self._scored_rows(rows, logits, distances)
            scores = scored.scores(self.shares)
        warnings = warnings + self._collapse_warnings(scored)

        # `details` outlives this call, so it holds the outputs and none of the other large arrays.
        answers = scored.answers()

        def details(position: int, row: Row) -> dict[str, Any]:
            record = {"reference": self._reference(row), **answers[position], "output": logits[position]}
            return record if distances is None else record | {DISTANCE: float(distances[position])}

        def scores_of(positions: np.ndarray) -> dict[str, Any]:
            return scored.take(positions).scores(self.shares)

        return Evaluation(scores, rows, details, warnings, scores_of=scores_of)

    def _scored_rows(
        self, rows: Iterable[Row], logits: np.ndarray, distances: np.ndarray | None
    ) -> ScoredRows:
        targets = []
        known = []
        langs = []
        for block in row_blocks(rows):
            encoded = [self.labels.encode(row) for row in block]
            shares = target_matrix(encoded, len(self.labels.names))
            # Booleans take a quarter of the memory, which counts with thousands of labels.
            is_true = shares == 1
            targets.append(is_true if np.array_equal(shares, is_true) else shares)
            known += [value is not None for value in encoded]
            langs += [row.key for row in block]
        return ScoredRows(
            self.labels,
            langs,
            logits,
            np.concatenate(targets),
            np.array(known),
            calibration=self.calibration,
            distances=distances,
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


class Classifier(BaseClassifier):
    """A classifier whose model is a torch network, which can be trained and saved."""

    network: Any  # beside its forward pass, it has `with_vectors`
    has_vectors = True
    # In the starting model of a run with folds: the output layer's parameters for each, stacked.
    fold_heads: dict[str, Tensor] | None = None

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

    @abstractmethod
    def save_network(self, folder: Path) -> dict[str, Any]:
        """Write the weights, and return the keys of glotfit.json that describe them."""

    def save(self, folder: Path) -> dict[str, Any]:
        with self.in_label_scale():
            network_keys = self.save_network(folder)
        save_tokenizer(self.tokenizer, folder)
        return {
            "labels": self.labels.to_dict(),
            "shares": self.shares,
            "max_length": self.max_length,
            "long_texts": self.long_texts,
            **network_keys,
        }

    def use_standard_units(self) -> None:
        """Make a regression's network, as it came from its files, give standard units."""
        if self.is_regression:
            self.units = Units.standard(self.labels, self.output_layer)
            self.units.adopt(self.output_layer)

    def in_label_scale(self) -> AbstractContextManager[None]:
        """Within this, the network is as its files hold it."""
        return self.units.giving_labels(self.output_layer) if self.is_regression else nullcontext()

    def outputs(self, batch: list[list[int]], executor: Executor) -> np.ndarray:
        from glotfit.models.sequences import Sequences  # it imports torch

        return executor.layout.fetch(self.network(Sequences(batch, executor.layout)))

    def outputs_with_vectors(
        self, batch: list[list[int]], executor: Executor
    ) -> tuple[np.ndarray, np.ndarray]:
        from glotfit.models.sequences import Sequences

        logits, vectors = self.network.with_vectors(Sequences(batch, executor.layout))
        return executor.layout.fetch(logits), executor.layout.fetch(vectors)
