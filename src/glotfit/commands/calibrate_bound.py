"""The rows for `calibrate --max-error`: only those that the answering model never learned from."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from glotfit.commands.evaluate import model_records
from glotfit.commands.model import LoadedModel, load
from glotfit.commands.request import Scratch
from glotfit.commands.training import setup
from glotfit.config.commands import CalibrateOptions
from glotfit.config.train import DeviceOptions
from glotfit.data import Corpus, Row
from glotfit.data.findings import counted
from glotfit.errors import DataError
from glotfit.events import Notice, Notify
from glotfit.runs.folder import RunFolder
from glotfit.runs.predictions import Record
from glotfit.runs.records import ModelInfo
from glotfit.runs.results import Results
from glotfit.tasks.calibrator import Calibrator


@dataclass
class BoundRows:
    """The model and its run's data are opened only when they are needed."""

    folder: Path  # the model's
    results: Results | None  # None for a model outside its run
    options: CalibrateOptions
    scratch: Scratch
    notify: Notify

    def with_prototypes(
        self, calibrator: Calibrator, info: ModelInfo, stored: dict[str, list[Record]]
    ) -> ModelInfo:
        """The info of a model that knows what its training texts were like. `stored` gains what follows."""
        if calibrator.has_prototypes(info):
            return info
        corpus = self._corpus
        if isinstance(corpus, Corpus) and not corpus.train:
            corpus = "this student learned from unlabelled texts alone"
        if not isinstance(corpus, Corpus):
            message = (
                f"The training data cannot be read: {corpus}. So the model will abstain by its "
                "probabilities alone, and may answer a text that is unlike anything in training."
            )
            self.notify(Notice(message, warning=True))
            return info

        scored = [(corpus.test, stored["test"])] if corpus.test else []
        if corpus.valid and not self._was_refitted:
            scored.append((corpus.valid, stored["valid"]))
        model = self._model
        screen = model.screen()
        with screen.watching(), model.running(model.options, screen) as executor:
            return calibrator.add_prototypes(info, model.predictor, executor, self._learned(corpus), scored)

    def fresh_records(self, data: Any, reading: dict[str, Any]) -> list[Record]:
        """The scored rows of `data`, without any that the model learned from."""
        records = model_records(self._model, data, reading | {"processes": None})
        corpus = self._corpus
        if not isinstance(corpus, Corpus):
            message = (
                "The bound holds only if the model never learned from these rows, which cannot be checked"
            )
            self.notify(Notice(f"{message}: {corpus}.", warning=True))
            return records

        texts = [_texts(Row(record["text"], second=record.get("text_pair"))) for record in records]
        learned = set(texts).intersection(map(_texts, self._learned(corpus)))
        fresh = [record for record, own in zip(records, texts, strict=True) if own not in learned]
        if not fresh:
            raise DataError(
                "The model learned from all of these rows, so they cannot show how often it is wrong.\n"
                "Name other labelled data, or train with --folds 5."
            )
        if left_out := len(records) - len(fresh):
            message = f"The model learned from {counted(left_out, 'row')} here, so the bound leaves them out."
            self.notify(Notice(message, warning=True))
        return fresh

    @property
    def _was_refitted(self) -> bool:
        return self.results is not None and self.results.refit_step is not None

    def _learned(self, corpus: Corpus) -> Iterable[Row]:
        if self._was_refitted and corpus.valid:
            return chain(corpus.train, corpus.valid)
        return corpus.train

    @cached_property
    def _model(self) -> LoadedModel:
        placement = set(DeviceOptions.model_fields) - {"processes"}
        return load(self.folder, self.options.model_dump(include=placement, exclude_unset=True))

    @cached_property
    def _corpus(self) -> Corpus | str:
        run = self.results.run if self.results else RunFolder(self.folder)
        return setup.corpus_or_reason(run, self.scratch)


def _texts(row: Row) -> tuple[str, ...]:
    return tuple(text.strip() for text in row.texts)
