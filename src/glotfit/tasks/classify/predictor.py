"""The classifier: rows in, answers or scores out, on any backend. This module does not import torch."""

from collections.abc import Iterable, Iterator, Sized
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

import numpy as np

from glotfit.config.commands import EvaluateOptions, PredictOptions
from glotfit.config.models import LongTexts
from glotfit.data import LabelSpace, Row
from glotfit.data.findings import counted
from glotfit.data.rows.detected import asked_languages
from glotfit.errors import DataError, SettingsError
from glotfit.events import Notice, Notify
from glotfit.metrics import classification
from glotfit.models.backends import Backend, Encodes, Executor
from glotfit.models.onnx_backend import OnnxBackend
from glotfit.models.static.arrays import NumpyBackend
from glotfit.predictor import Evaluation, LabelPredictor, row_blocks
from glotfit.progress import phase
from glotfit.runs.records import ModelInfo
from glotfit.tasks.classify.data import row_targets, sample_by_label
from glotfit.tasks.classify.decisions import Calibration, Predictions, named
from glotfit.tasks.classify.explanation import TrainingRows, answer_directions, explain, number_directions
from glotfit.tasks.classify.info import ClassifierInfo
from glotfit.tasks.classify.joins import WithDistance, window_join
from glotfit.tasks.classify.prototypes import Prototypes
from glotfit.tasks.classify.scores import DISTANCE, ScoredRows, reference_of, regression_scores
from glotfit.tasks.long_texts import Windows, cut_messages, joined_outputs, tokens_in
from glotfit.tokens import Cuts, encode_inputs, save_tokenizer, segments_of
from glotfit.tokens.windows import long_enough, pair_windows, passage_windows

# With more labels than this, `predict` lists the best few instead of a column for each.
MANY_LABELS = 100
DEFAULT_TOP_K = 5
# Prototypes are made of about this many rows, but never too few or needlessly many of one label.
PROTOTYPE_ROWS = 3000
LEAST_ROWS_OF_A_LABEL = 10
MOST_ROWS_OF_A_LABEL = 500
# Predicted numbers that vary by less than this share of the labels' spread are all but constant.
_COLLAPSED = 1e-3


class Classifier(LabelPredictor):
    """A tokenizer, and a backend that gives a logit for each label or the number of a regression."""

    max_length: int
    own_options = frozenset({"top_k", "min_probability", "submission", "long_texts", "explain"})
    takes_pairs = True
    long_texts: LongTexts = "cut"  # how training reads them. Answers do not depend on it
    calibration = Calibration()
    prototypes: Prototypes | None = None
    training_rows: TrainingRows | None = None  # for `--explain`, once they have been looked for

    def __init__(
        self,
        backend: Backend,
        tokenizer: Any,
        labels: LabelSpace,
        priors: list[float],
        max_length: int,
    ) -> None:
        """`priors` says how common each label was in training."""
        self.backend = backend
        self.tokenizer = tokenizer
        self.labels = labels
        self.priors = priors
        self.max_length = max_length
        self.languages: dict[str, int] = {}  # as in `ModelInfo`. Without any, it detects none
        tokenizer.model_max_length = max_length  # so that the limit travels with the saved model

    @classmethod
    def from_info(cls, backend: Backend, tokenizer: Any, info: ClassifierInfo) -> Self:
        """The classifier that a glotfit.json describes."""
        classifier = cls(backend, tokenizer, info.label_space, info.priors, info.max_length)
        classifier.adopt(info)
        return classifier

    def adopt(self, info: ClassifierInfo) -> None:
        """Answer by the rules in this record."""
        self.long_texts = info.long_texts
        if "text" in info.columns:
            self.learned_pairs = isinstance(info.columns["text"], list)
        self.calibration = info.calibration
        self.prototypes = info.prototypes
        self.languages = info.languages

    @property
    def multilabel(self) -> bool:
        return self.labels.kind == "multilabel"

    @property
    def is_regression(self) -> bool:
        return self.labels.kind == "regression"

    def save(self, folder: Path) -> dict[str, Any]:
        backend_keys = self.torch_backend.save(folder)
        save_tokenizer(self.tokenizer, folder)
        return {
            "labels": self.labels.to_dict(),
            "shares": self.priors,
            "max_length": self.max_length,
            "long_texts": self.long_texts,
            **backend_keys,
        }

    @property
    def label_names(self) -> list[str] | None:
        return None if self.is_regression else list(self.labels.names)

    @property
    def output_names(self) -> list[str]:
        return list(self.labels.names)

    def data_options(self, options: EvaluateOptions, labelled: bool) -> EvaluateOptions:
        """A regression's label is looked for among the columns of numbers."""
        if self.calibration.goes_by_language and not self.languages:  # scores are of what `predict` answers
            return options.model_copy(update={"detect_lang": False})
        if self.is_regression and labelled and options.label_kind is None:
            return options.model_copy(update={"label_kind": "regression"})
        return options

    # From rows to the model's outputs

    def encode(self, rows: list[Row]) -> tuple[list[list[int]], list[bool]]:
        """Each row's text or pair as one sequence of ids, and whether it was cut."""
        return encode_inputs(self.tokenizer, [row.texts for row in rows], self.max_length)

    def are_long(self, rows: list[Row]) -> list[bool]:
        return self.encode(rows)[1]

    def windows(
        self, rows: list[Row], long_texts: LongTexts | None = None
    ) -> tuple[list[Windows], list[bool]]:
        """Each row's windows, and whether it was cut instead, which it is only if `long_texts` says so."""
        if long_texts == "cut":
            ids, is_cut = self.encode(rows)
            return [[sequence] for sequence in ids], is_cut
        shortened = partial(long_enough, self.tokenizer, limit=self.max_length)
        inputs = [tuple(map(shortened, row.texts)) for row in rows]
        ids, is_long = encode_inputs(self.tokenizer, inputs, self.max_length)
        by_row: list[Windows] = [[sequence] for sequence in ids]
        for position in np.flatnonzero(is_long):
            first, *second = rows[position].texts
            if second:
                by_row[position] = pair_windows(self.tokenizer, first, second[0], self.max_length)
            else:
                by_row[position] = passage_windows(self.tokenizer, first, self.max_length)
        return by_row, [False] * len(rows)

    def token_counts(self, rows: list[Row], options: PredictOptions) -> tuple[list[int], list[bool]]:
        by_row, cut = self.windows(rows, options.long_texts)
        return tokens_in(by_row), cut

    def row_outputs(
        self, rows: list[Row], executor: Executor, cuts: Cuts, long_texts: LongTexts | None = None
    ) -> np.ndarray:
        """[rows, labels] raw logits, or [rows, 1] numbers. `cuts` counts the texts that were too long.

        A model with prototypes adds a column: each row's distance from those.
        """
        by_row, cut = self.windows(rows, long_texts)
        cuts.add((row.key for row in rows), cut)
        join = window_join(self.labels, self.priors, usual=self.labels.mean)
        if self.prototypes:
            join = WithDistance(join)
        outputs = joined_outputs(by_row, partial(self._window_outputs, executor=executor), join, executor)
        return outputs.astype(np.float64) if self.is_regression else outputs

    def _window_outputs(self, batch: list[list[int]], executor: Executor) -> np.ndarray:
        if self.prototypes is None:
            return self._run(batch, ["logits"], executor)[0]
        logits, vectors = self._run(batch, ["logits", "vectors"], executor)
        distances = self.prototypes.distances(np.nan_to_num(vectors))
        return np.column_stack([logits, distances.astype(logits.dtype)])

    def _run(self, batch: list[list[int]], outputs: list[str], executor: Executor) -> list[np.ndarray]:
        if not self.takes_pairs and any(map(segments_of, batch)):
            raise DataError(
                "This export reads one text at a time, as its run was trained to, and was given a pair.\n"
                "Give one --text, or use the run."
            )
        return cast(Encodes, self.backend).run(batch, outputs, executor)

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

    def raw_outputs(self, rows: list[Row], executor: Executor, options: EvaluateOptions) -> np.ndarray:
        logits, _ = self._logits_and_distances(self.row_outputs(rows, executor, Cuts(), options.long_texts))
        return logits

    def _logits_and_distances(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        if outputs.shape[1] == len(self.labels.names):
            return outputs, None
        return outputs[:, :-1], outputs[:, -1].astype(np.float64)

    def vectors(self, rows: list[Row], executor: Executor) -> np.ndarray:
        """[rows, width]: what the head reads of each row, or of a long one's beginning."""
        ids, _ = self.encode(rows)
        lengths = [len(sequence) for sequence in ids]
        vectors = executor.map(lambda batch: self._run(batch, ["vectors"], executor)[0], ids, lengths)
        return np.nan_to_num(np.stack(vectors))

    def fit_prototypes(self, learned: Iterable[Row], executor: Executor) -> Prototypes | None:
        """Sum up the rows that it learned from, under its present weights. A regression has no prototypes."""
        if self.is_regression:
            return None
        size = np.clip(PROTOTYPE_ROWS // len(self.labels.names), LEAST_ROWS_OF_A_LABEL, MOST_ROWS_OF_A_LABEL)
        with phase("Summing up the training texts"):
            sample = sample_by_label(learned, self.labels, int(size), seed=0)
            targets = row_targets(sample, self.labels)
            # A row with several labels goes by its strongest or first, and those with none are a group too.
            groups = np.where(targets.max(1) > 0, targets.argmax(1), -1)
            return Prototypes.fit(self.vectors(sample, executor), groups)

    # Predicting

    def classify(
        self,
        rows: list[Row],
        executor: Executor,
        cuts: Cuts,
        long_texts: LongTexts | None = None,
        min_probability: float | None = None,
        detect_lang: bool = True,
    ) -> Predictions:
        """The rows' calibrated probabilities and answers."""
        logits, distances = self._logits_and_distances(self.row_outputs(rows, executor, cuts, long_texts))
        detects = detect_lang and self.languages and self.calibration.goes_by_language
        return Predictions(
            self.labels,
            asked_languages(rows, self.languages) if detects else [row.key for row in rows],
            logits,
            calibration=self.calibration,
            distances=distances,
            min_probability=min_probability,
        )

    def predict(
        self, rows: Iterable[Row], executor: Executor, options: PredictOptions, notify: Notify
    ) -> Iterator[tuple[Row, dict[str, Any]]]:
        self._validate(options, notify)
        cuts = Cuts()
        merged = 0
        for block in row_blocks(rows):
            for row, columns in zip(block, self._columns(block, executor, cuts, options), strict=True):
                if self._merges(row):
                    merged += 1
                    if not options.submission:
                        columns["merged_pair"] = True
                # A competition rejects a file with holes, so there an empty text gets an answer too.
                is_blank = row.problem and not options.submission
                yield row, dict.fromkeys(columns) if is_blank else columns
        for message in self._messages(cuts, merged):
            notify(Notice(message))

    def probabilities(
        self, rows: Iterable[Row], executor: Executor, options: EvaluateOptions, notify: Notify
    ) -> np.ndarray:
        cuts = Cuts()
        merged = 0
        parts = [np.empty((0, len(self.labels.names)))]
        for block in row_blocks(rows):
            merged += sum(map(self._merges, block))
            probabilities = self.classify(
                block, executor, cuts, options.long_texts, detect_lang=False
            ).probabilities
            probabilities[[row.problem is not None for row in block]] = np.nan
            parts.append(probabilities)
        for message in self._messages(cuts, merged):
            notify(Notice(message))
        return np.concatenate(parts)

    def _merges(self, row: Row) -> bool:
        """Whether this is a pair, and the model has learned only from single texts."""
        return self.learned_pairs is False and len(row.texts) == 2

    def _messages(self, cuts: Cuts, merged: int) -> list[str]:
        """What is to be said of how the rows were read."""
        messages = cut_messages(cuts, "texts", self.max_length)
        if merged:
            messages.append(
                f"This model learned from single texts, so it reads {counted(merged, 'pair')} "
                "as one text each. To compare two texts, train on pairs: --text FIRST --text SECOND."
            )
        return messages

    def _validate(self, options: PredictOptions, notify: Notify) -> None:
        has_min_probability = options.min_probability is not None
        if self.is_regression and options.top_k:
            raise SettingsError("This model predicts a number, so it has no labels for --top-k to rank.")
        if self.is_regression and has_min_probability:
            raise SettingsError(
                "This model predicts a number, so it has no probability for --min-probability."
            )
        if options.submission and options.top_k:
            raise SettingsError("--submission has fixed columns, so it takes no --top-k.")
        if options.submission and has_min_probability:
            raise SettingsError("--submission answers every row, so it takes no --min-probability.")
        if options.submission and self.labels.kind == "binary":
            self.labels.positive_position(options.positive)  # it asks now, before anything is written
        if options.submission and self.labels.kind == "multiclass":
            notify(Notice("With more than two classes, the submission holds the label, not a probability."))

    def _columns(
        self, rows: list[Row], executor: Executor, cuts: Cuts, options: PredictOptions
    ) -> Iterator[dict[str, Any]]:
        """Each row's output columns."""
        if self.is_regression:
            name = self.labels.names[0] if options.submission else "prediction"
            numbers = self.row_outputs(rows, executor, cuts, options.long_texts)[:, 0]
            columns = ({name: number} for number in numbers.tolist())
            if options.explain:
                return self._explained(
                    columns, rows, number_directions(numbers, self.labels), executor, options
                )
            return columns
        predictions = self.classify(
            rows, executor, cuts, options.long_texts, options.min_probability, options.detect_lang
        )
        if options.submission:
            raw = replace(predictions, calibration=Calibration())
            return map(partial(self._submission_columns, options), raw.probabilities, raw.chosen)
        results = zip(predictions.answers(), predictions.probabilities, strict=True)
        columns = (answer | self._probability_columns(own, options.top_k) for answer, own in results)
        if options.explain:
            return self._explained(columns, rows, answer_directions(predictions), executor, options)
        return columns

    def _explained(
        self,
        columns: Iterable[dict[str, Any]],
        rows: list[Row],
        directions: np.ndarray,
        executor: Executor,
        options: PredictOptions,
    ) -> Iterator[dict[str, Any]]:
        """The explanations come from a pass of their own, so they cannot change an answer."""
        explanations = explain(self, rows, directions, executor, options.long_texts)
        return (own | explanation for own, explanation in zip(columns, explanations, strict=True))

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

    def _submission_columns(
        self, options: PredictOptions, probabilities: np.ndarray, chosen: np.ndarray
    ) -> dict[str, Any]:
        if self.multilabel:
            return dict(zip(self.labels.names, probabilities.tolist(), strict=True))
        if self.labels.kind == "binary":
            positive = self.labels.positive_position(options.positive)
            return {self.labels.columns[0]: float(probabilities[positive])}
        return {self.labels.columns[0]: self.labels.as_in_data(self.labels.names[chosen.argmax()])}

    # Scoring

    def evaluate(self, rows: Iterable[Row], executor: Executor, options: EvaluateOptions) -> Evaluation:
        cuts = Cuts()
        outputs = self.all_outputs(rows, executor, cuts, options.long_texts)
        return self.evaluation(rows, outputs, self._messages(cuts, sum(map(self._merges, rows))))

    def evaluation(self, rows: Iterable[Row], outputs: np.ndarray, warnings: list[str]) -> Evaluation:
        """What the rows' `row_outputs` come to."""
        if self.is_regression:
            return self._regression_evaluation(rows, outputs[:, 0], warnings)
        logits, distances = self._logits_and_distances(outputs)
        with phase("Scoring"):
            scored = ScoredRows.from_rows(rows, self.labels, logits, self.calibration, distances)
            scores = scored.scores(self.priors)
        warnings = warnings + self._collapse_warnings(scored)
        answers = scored.answers()

        def details(position: int, row: Row) -> dict[str, Any]:
            record = {
                "reference": reference_of(self.labels, row),
                **answers[position],
                "output": logits[position],
            }
            return record if distances is None else record | {DISTANCE: float(distances[position])}

        def scores_of(positions: np.ndarray) -> dict[str, Any]:
            return scored.scores_of(positions, self.priors)

        return Evaluation(scores, rows, details, warnings, scores_of=scores_of)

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

    def _regression_evaluation(
        self, rows: Iterable[Row], numbers: np.ndarray, warnings: list[str]
    ) -> Evaluation:
        references = np.array([row.score for row in rows], np.float64)
        langs = [row.key for row in rows]
        if numbers.std() < _COLLAPSED * references.std():
            warnings = [
                *warnings,
                f"The model has collapsed: it predicts about {numbers.mean():g} for every row. "
                "Try a lower --lr, or more epochs.",
            ]

        def details(position: int, row: Row) -> dict[str, Any]:
            prediction = float(numbers[position])
            return {"reference": row.score, "prediction": prediction, "output": [prediction]}

        def scores_of(positions: np.ndarray) -> dict[str, Any]:
            own_langs = [langs[position] for position in positions]
            return regression_scores(
                own_langs, numbers[positions], references[positions], self.labels, self.priors
            )

        return Evaluation(scores_of(np.arange(len(langs))), rows, details, warnings, scores_of=scores_of)


def open_standalone(folder: Path, info: ModelInfo, threads: int) -> Classifier | None:
    """An ONNX export or a static student. Other classifiers need torch: see `model.open_classifier`."""
    info = ClassifierInfo.of(info)
    if info.export_format == "onnx":
        graph = OnnxBackend(folder, threads)
        classifier = Classifier.from_info(graph, graph.tokenizer, info)
        # The graph of a run on single texts has no input for segments, even if its network reads them.
        if isinstance(info.columns.get("text"), str) and not graph.takes_segments:
            classifier.takes_pairs = not any(graph.tokenizer("a", "b")["token_type_ids"])
        return classifier
    if info.head == "static":
        arrays = NumpyBackend(folder)
        return Classifier.from_info(arrays, arrays.tokenizer, info)
    return None
