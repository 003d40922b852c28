"""How `tune` tries and judges classifiers."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize_scalar

from glotfit.config.train import TrainSettings
from glotfit.data import Row
from glotfit.metrics import bootstrap, classification, regression
from glotfit.metrics.bootstrap import Measure
from glotfit.metrics.score import Score
from glotfit.models.backends import Executor
from glotfit.predictor import Predictor
from glotfit.runs.predictions import Record
from glotfit.tasks import tuning
from glotfit.tasks.classify.baseline import VectorBaseline
from glotfit.tasks.classify.data import labels_of
from glotfit.tasks.classify.decisions import Calibration
from glotfit.tasks.classify.defaults import FEW_ROWS
from glotfit.tasks.classify.model import backend_of
from glotfit.tasks.classify.predictor import Classifier
from glotfit.tasks.classify.scores import ScoredRows
from glotfit.tasks.classify.settings import ClassifySettings

BRIER = Score("brier", "Brier score", lower_is_better=True)
_LOG_SCALES = (-4, 4)


class ClassifierTuner(tuning.Tuner):
    settings: ClassifySettings
    has_folds = True

    def candidates(self, few_rows: bool) -> Sequence[tuning.Candidate]:
        if few_rows:  # they are too few to teach a masked language model what a sentence means
            return tuning.GRANITE_311M, tuning.GRANITE_97M, tuning.GRANITE_107M, tuning.XLM_R_BASE
        return (
            tuning.GRANITE_311M,
            tuning.XLM_R_BASE,
            tuning.GRANITE_97M,
            tuning.XLM_R_LARGE,
            tuning.GRANITE_107M,
        )

    def trial_settings(self) -> TrainSettings:
        settings = self.settings.model_copy(update={"refit": False})
        if settings.classes:
            return settings
        return settings.model_copy(update={"unlabelled": [], "match_shares": None})

    def prepare(self, predictor: Predictor) -> None:
        assert isinstance(predictor, Classifier)
        backend_of(predictor).use_standard_units()

    def probes(self, few_rows: bool) -> bool:
        """The folded head starts as a linear probe on the frozen vectors. Many rows can outgrow that."""
        return few_rows and self.settings.head in (None, "folded")

    def measures(self, rows: list[Row], records: list[Record]) -> dict[str, Measure]:
        labels = labels_of(self.corpus)
        logits = _logits(records)
        if labels.kind == "regression":
            return regression.measures(logits[:, 0], np.array([row.score for row in rows]))
        scored = ScoredRows.from_rows(rows, labels, logits, Calibration())
        measures = scored.measures()
        measures["loss"] = bootstrap.of_mean(classification.losses(logits, scored.targets, scored.multilabel))
        if labels.kind == "multiclass":
            measures[BRIER.name] = bootstrap.of_mean(brier_scores(logits, scored.targets))
        return measures

    def steadier_score(self) -> Score | None:
        """Macro F1 counts a row as right or wrong, and so needs far more rows to tell two models apart."""
        return BRIER if labels_of(self.corpus).kind == "multiclass" else None

    def logits(
        self, predictor: Predictor, rows: list[Row], records: list[Record], executor: Executor
    ) -> np.ndarray:
        return _logits(records)

    def records_of(self, rows: list[Row], logits: np.ndarray) -> list[Record]:
        return [{"output": own} for own in logits]

    def rows_of_baseline(self) -> int:
        corpus = self.corpus
        if len(corpus.train) >= FEW_ROWS:
            return 0
        scored = [len(split) for split in (corpus.valid, corpus.test) if split]
        return len(corpus.train) + sum(min(rows, VectorBaseline.most_scored_rows) for rows in scored)


def _logits(records: list[Record]) -> np.ndarray:
    """[rows, labels], or [rows, 1] for a regression."""
    return np.array([record["output"] for record in records], np.float64).reshape(len(records), -1)


def brier_scores(logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """[rows], after temperature scaling, so that a model gains nothing by its confidence alone."""

    def by_row(log_scale: float) -> np.ndarray:
        probabilities = classification.probabilities(logits * np.exp(log_scale), multilabel=False)
        return np.asarray(np.square(probabilities - targets).sum(1))

    best = minimize_scalar(lambda log_scale: by_row(log_scale).mean(), bounds=_LOG_SCALES, method="bounded")
    return by_row(best.x)
