"""The classifier or tagger that `--model` names, as training further needs it."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath
from typing import Any

from glotfit.commands.model import load
from glotfit.commands.model_files import find_model
from glotfit.config.commands import LoadOptions, PredictOptions
from glotfit.config.models import RECURRENT
from glotfit.config.train import TrainSettings
from glotfit.data import Row
from glotfit.data.replay import Parent, ParentRows, Replay
from glotfit.errors import GlotfitError, SettingsError
from glotfit.predictor import TagPredictor
from glotfit.progress import track
from glotfit.runs.records import read_model_info
from glotfit.storage.urls import is_url
from glotfit.tasks import task_spec


def find_replay(task: str, settings: TrainSettings, rows: Callable[[], ParentRows]) -> Replay | None:
    """None unless the run starts from a model of its own task, whose labels it may have to keep."""
    spec = task_spec(task)
    forget = getattr(settings, "forget", True)
    if spec.replay is None or forget:
        return None
    parent = _find_parent(task, spec.replay(), settings, rows)
    if parent is None and forget is False:
        raise SettingsError(f"--no-forget keeps the labels of a trained {task} model. Name one with --model.")
    return spec.replay()(parent, forget, settings.seed) if parent else None


def _find_parent(
    task: str, replay: type[Replay], settings: TrainSettings, rows: Callable[[], ParentRows]
) -> Parent | None:
    name = settings.model
    if not name or name == RECURRENT:
        return None
    # In floats, so that its answers, and with them the rows, are the same on every machine.
    options = LoadOptions.parse({"task": task, "precision": "fp32", "device": settings.device})
    try:
        found = find_model(name, options, say=lambda _: None)
        if found.pretrained:
            predictor, info = found.open(plain=False)
            labels = predictor.labels
        else:
            info = read_model_info(found.folder)
            labels = replay.labels_of(info)
    except GlotfitError:  # it has no head for this task. If it is damaged, the task will say so
        return None
    assert labels is not None

    def predict(texts: Iterable[Row]) -> Iterator[tuple[Row, dict[str, Any]]]:
        model = load(name, options)
        tracked = track(texts, "Asking the starting model")
        with model.running(options, model.screen()) as executor:
            if isinstance(model.predictor, TagPredictor):
                model.predictor.min_probability = None  # spans that only serve its recall must not be learned
            yield from model.predictor.predict(
                tracked, executor, PredictOptions.parse({"top_k": 1}), notify=lambda _: None
            )

    columns = {} if found.pretrained else info.columns
    # Its name gets into the report, which must not show where the user keeps it.
    shown = PurePath(name).name if PurePath(name).is_absolute() or is_url(name) else name
    return Parent(shown, labels, columns, bool(found.pretrained), rows, predict)
