"""The words that led to the mistakes which a run's report shows.

They are stored in those rows' records, so that writing the report again needs no model.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from glotfit.config.train import TrainSettings
from glotfit.engine.process import private_random_state
from glotfit.engine.serial import SerialExecutor
from glotfit.errors import SettingsError
from glotfit.models.loading.pretrained import only_answering
from glotfit.models.sequences import ON_CPU
from glotfit.progress import phase
from glotfit.runs.calibration import row_of
from glotfit.runs.folder import RunFolder
from glotfit.runs.predictions import predictions_path, read_predictions, write_records
from glotfit.runs.records import read_model_info
from glotfit.tasks.classify.calibration.run import calibrate_new_run
from glotfit.tasks.classify.explanation import (
    answer_directions,
    explain_words,
    number_directions,
    why_unexplainable,
)
from glotfit.tasks.classify.info import ClassifierInfo
from glotfit.tasks.classify.model import open_classifier
from glotfit.tasks.classify.predictor import Classifier, open_standalone
from glotfit.tasks.classify.scores import ScoredRows
from glotfit.tasks.classify.sections import EXPLANATION, largest_errors, most_confident_mistakes

# These bound the cost. The saved model is opened on the CPU, as the device still holds the training's state.
MOST_MODEL_BYTES = 3 << 30
MOST_CHARACTERS = 2000
_BATCH_TOKENS = 2048


def finish_new_run(run: RunFolder, metrics: dict[str, Any], settings: TrainSettings) -> None:
    """A classifier's `Task.postprocess`. Calibration comes first, as it may change the answers."""
    calibrate_new_run(run, metrics, settings)
    split = "test" if metrics["test"] else "valid"  # the one that the report shows
    size = sum(file.stat().st_size for file in run.model.glob("*.safetensors"))
    if metrics[split] and settings.keep_texts and size <= MOST_MODEL_BYTES:
        # An odd architecture or too little memory must not cost the run its results.
        with phase("Explaining the worst mistakes"), suppress(SettingsError, RuntimeError, MemoryError):
            _explain_mistakes(predictions_path(run, split), run.model, settings.plain)


def _explain_mistakes(path: Path, model: Path, plain: bool) -> None:
    info = ClassifierInfo.of(read_model_info(model))
    records = read_predictions(path)
    if info.is_regression:
        shown = largest_errors(records)
        numbers = np.array([records[row]["prediction"] for row in shown])
        directions = number_directions(numbers, info.label_space)
    else:
        shown = most_confident_mistakes(ScoredRows.from_records(records, info))
        if not shown:
            return
        directions = answer_directions(ScoredRows.from_records([records[row] for row in shown], info))

    classifier = _open(model, info, plain)
    if why_unexplainable(classifier):
        return
    rows = [row_of(records[row]) for row in shown]
    for row in rows:
        row.text = row.text[:MOST_CHARACTERS]
        row.second = row.second and row.second[:MOST_CHARACTERS]
    executor = SerialExecutor(_BATCH_TOKENS)
    executor.layout = ON_CPU
    words, _ = explain_words(classifier, rows, directions, executor)
    for position, own in zip(shown, words, strict=True):
        records[position][EXPLANATION] = {"prediction": records[position]["prediction"], "words": own}
    write_records(path, records)


def _open(model: Path, info: ClassifierInfo, plain: bool) -> Classifier:
    if static := open_standalone(model, info, threads=1):
        return static
    with only_answering(not plain), private_random_state():
        classifier = open_classifier(model, info, plain)
    classifier.torch_backend.network.eval()
    return classifier
