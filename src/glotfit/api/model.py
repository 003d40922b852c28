"""`glotfit.load` and `glotfit.Model`: a trained model as a Python object."""

from collections.abc import Iterable
from typing import Any, TypeVar, cast

from glotfit.api.declaration import check_path, showing_progress
from glotfit.api.functions import with_keywords
from glotfit.api.results import Predictions, SplitScores
from glotfit.api.types import Data, Where
from glotfit.commands import model
from glotfit.commands.evaluate import evaluate
from glotfit.commands.generate import generate, word_vectors
from glotfit.commands.predict import predict, predict_probabilities, predict_texts
from glotfit.config.base import given
from glotfit.config.commands import (
    EvaluateOptions,
    GenerateOptions,
    LoadOptions,
    PredictOptions,
    ProbabilityOptions,
    ScoreOptions,
    TextOptions,
    TransformOptions,
)
from glotfit.engine.tuning import may_import_torch
from glotfit.errors import SettingsError
from glotfit.predictor import label_names

CallOptions = TypeVar("CallOptions", bound=EvaluateOptions)


class Model:
    """A trained model, as `glotfit.load` gives it. Call it with texts. Threads may share it."""

    @with_keywords(LoadOptions.offered())
    def __init__(self, run: Where, **options: Any) -> None:
        check_path(run, "run")
        with may_import_torch(), showing_progress():
            self._loaded = model.load(run, LoadOptions.from_user(options))

    def __repr__(self) -> str:
        return f"<glotfit.Model: {self.task}, from {self._loaded.run}>"

    @property
    def task(self) -> str:
        """The name of the task that it was trained for, such as "classify"."""
        return self._loaded.info.task

    @property
    def labels(self) -> list[str] | Any:
        """A classifier's labels, in the order of the columns of `predict_proba`. None for other models."""
        return label_names(self._loaded.predictor)

    @with_keywords(TextOptions.offered())
    def __call__(self, texts: Iterable[Any], **options: Any) -> Predictions:
        """One result for each text, in order. A string is always a text: never a file, a folder or a URL.

        A classifier and a language model give a list of dicts, an embedder one array, and a model that
        translates or summarizes a list of strings.

        Args:
            texts: one string, or any iterable of them. None, NaN and pandas' NA get an empty result.
                For a classifier, an item may be a pair of texts, as a 2-tuple
        """
        return predict_texts(self._loaded, texts, self._options(TextOptions, options))

    @with_keywords(ProbabilityOptions.offered())
    def predict_proba(self, texts: Iterable[Any], **options: Any) -> Any:
        """A classifier's probabilities: a [texts, labels] numpy array, in the order of `labels`.

        Args:
            texts: as for `model(texts)`. An empty one gets a row of NaN
        """
        return predict_probabilities(self._loaded, texts, self._options(ProbabilityOptions, options))

    @with_keywords(PredictOptions.offered())
    def predict(self, data: Data, out: Where | None = None, **options: Any) -> Predictions:
        """One result for each row, in order, in the form that `model(texts)` gives.

        Args:
            data: a path or a URL, a table, or a list of texts. A lone string is always a path
            out: write the results to this file, in the format that its ending names, and return None.
                "-" is standard output
        """
        if out is not None:
            check_path(out, "out")
        return predict(self._loaded, data, out, self._options(PredictOptions, options))

    @with_keywords(TransformOptions.offered())
    def transform(self, frame: Data, **options: Any) -> Data:
        """A new table of the same kind: its own columns and index, and then the columns of `predict`.

        Args:
            frame: a pandas or polars DataFrame, or an Arrow table. `text` names its column of texts
        """
        from glotfit.commands.transform import transform  # it imports pyarrow

        return transform(self._loaded, frame, self._options(TransformOptions, options))

    @with_keywords(ScoreOptions.offered())
    def evaluate(self, data: Data, **options: Any) -> SplitScores:
        """Scores on labelled data, as in metrics.json. Rows that the model has learned are left out."""
        return cast(SplitScores, evaluate(self._loaded, data, self._options(ScoreOptions, options)))

    @with_keywords(GenerateOptions.offered())
    def generate(self, prompt: str = "", **options: Any) -> str:
        """The prompt with a language model's continuation."""
        return generate(self._loaded, GenerateOptions.from_user({**options, "prompt": prompt}))

    def word_vectors(self, sentences: list[list[str]]) -> list[Any]:
        """From a language model: for each sentence, given as its words, a [words, width] numpy array."""
        return word_vectors(self._loaded, sentences)

    def _options(self, kind: type[CallOptions], values: dict[str, Any]) -> CallOptions:
        """The options of one call, over those that the model was loaded with."""
        loaded = self._loaded.options
        kind.refuse_unused(values)
        options = kind.parse(loaded.model_dump(exclude_unset=True) | given(values))
        if options.plain != loaded.plain:
            raise SettingsError("Give `plain` to glotfit.load, which builds the forward pass.")
        if options.task not in (None, self.task):
            raise SettingsError(f"This is a {self.task} model. Give another `task` to glotfit.load.")
        if options.label_names != loaded.label_names:
            raise SettingsError("Give `label_names` to glotfit.load, which names the model's outputs.")
        return options


@with_keywords(LoadOptions.offered())
def load(run: Where, **options: Any) -> Model:
    """The model of a run or of a model folder, local or remote, or the hub's model of this name."""
    return Model(run, **options)
