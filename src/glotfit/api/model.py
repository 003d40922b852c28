"""`glotfit.Model`: a trained model as a Python object."""

from collections.abc import Iterable
from typing import Any, Unpack

from glotfit.api.keywords import (
    EvaluateKeywords,
    GenerateKeywords,
    LoadKeywords,
    PredictKeywords,
    ScoreKeywords,
)
from glotfit.api.results import Predictions, SplitScores
from glotfit.api.support import Data, Where, checked_path, explain_keywords, private, showing_progress


class Model:
    """A trained model, as `glotfit.load` gives it. Call it with texts. Threads may share it."""

    def __init__(self, run: Where, **options: Unpack[LoadKeywords]) -> None:
        checked_path(run, "run")
        with showing_progress():
            self._loaded = private("commands.model").load(run, options)
        private("commands.predict")  # so that not even the first call has a module to read

    def __repr__(self) -> str:
        return f"<glotfit.Model: {self.task}, from {self._loaded.run}>"

    @property
    def task(self) -> str:
        """The name of the task that it was trained for, such as "classify"."""
        return self._loaded.info.task

    @property
    def labels(self) -> list[str] | Any:
        """A classifier's labels, in the order of the columns of `predict_proba`. None for other models."""
        return self._loaded.predictor.label_names

    @explain_keywords
    def __call__(self, texts: Iterable[Any], **options: Unpack[PredictKeywords]) -> Predictions:
        """One result for each text, in order. A string is always a text: never a file, a folder or a URL.

        A classifier and a language model give a list of dicts, an embedder one array, and a model that
        translates or summarizes a list of strings.

        Args:
            texts: one string, or any iterable of them. None, NaN and pandas' NA get an empty result.
                For a classifier, an item may be a pair of texts, as a 2-tuple
        """
        return private("commands.predict").predict_texts(self._loaded, texts, options)

    @explain_keywords
    def predict_proba(self, texts: Iterable[Any], **options: Unpack[EvaluateKeywords]) -> Any:
        """A classifier's probabilities: a [texts, labels] numpy array, in the order of `labels`.

        Args:
            texts: as for `model(texts)`. An empty one gets a row of NaN
        """
        return private("commands.predict").predict_probabilities(self._loaded, texts, options)

    @explain_keywords
    def predict(
        self, data: Data, out: Where | None = None, **options: Unpack[PredictKeywords]
    ) -> Predictions:
        """One result for each row, in order, in the form that `model(texts)` gives.

        Args:
            data: a pathlib.Path, a table, or a list of texts. A lone string is read as data if it names some
            out: write the results to this file, in the format that its ending names, and return None.
                "-" is standard output
        """
        if out is not None:
            checked_path(out, "out")
        return private("commands.predict").predict(self._loaded, data, out, options)

    @explain_keywords
    def evaluate(self, data: Data, **options: Unpack[ScoreKeywords]) -> SplitScores:
        """Scores on labelled data: `overall` and `by_lang`, as in metrics.json."""
        return private("commands.evaluate").evaluate(self._loaded, data, options)

    @explain_keywords
    def generate(self, prompt: str = "", **options: Unpack[GenerateKeywords]) -> str:
        """The prompt with a language model's continuation."""
        return private("commands.generate").generate(self._loaded, prompt, options)

    def word_vectors(self, sentences: list[list[str]]) -> list[Any]:
        """From a language model: for each sentence, given as its words, a [words, width] numpy array."""
        return private("commands.generate").word_vectors(self._loaded, sentences)
