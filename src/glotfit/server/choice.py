"""Which of the served models answers a request."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from glotfit.errors import SettingsError
from glotfit.predictor import LabelPredictor, Predictor, TranslationPredictor, VectorPredictor
from glotfit.server.errors import Refusal
from glotfit.server.model import ServedModel, tokenizer_of
from glotfit.terminal import excerpt


class Need(NamedTuple):
    """What a route asks of a model."""

    words: str
    # 0 for a model that cannot answer. Where a request names none, the one with the highest is meant.
    fit: Callable[[Predictor], int]

    def candidates(self, models: Sequence[ServedModel]) -> list[ServedModel]:
        """Those that fit best."""
        fits = [self.fit(model.predictor) for model in models]
        return [model for model, fit in zip(models, fits, strict=True) if fit and fit == max(fits)]


def is_reranker(predictor: Predictor) -> bool:
    """Whether it was made to give a pair one score. Of a model from elsewhere, a lone output tells that."""
    if not _scores_pairs(predictor):
        return False
    assert predictor.labels is not None
    return len(predictor.labels.names) == 1 if predictor.learned_pairs is None else predictor.learned_pairs


def _scores_pairs(predictor: Predictor) -> bool:
    if not isinstance(predictor, LabelPredictor):
        return False
    return predictor.takes_pairs and predictor.labels.kind in ("binary", "regression")


def _fit_for_reranking(predictor: Predictor) -> int:
    if is_reranker(predictor):
        return 3
    return 2 if isinstance(predictor, VectorPredictor) else _scores_pairs(predictor)


ANY_MODEL = Need("a model", lambda _: True)
CLASSIFIER = Need("a classifier", lambda own: isinstance(own, LabelPredictor))
EMBEDDER = Need("an embedder", lambda own: isinstance(own, VectorPredictor))
TRANSLATOR = Need("a translation model", lambda own: isinstance(own, TranslationPredictor))
RERANKER = Need("an embedder, or a classifier of pairs with one score", _fit_for_reranking)
TOKENIZER = Need("a model with a tokenizer.json", lambda own: tokenizer_of(own) is not None)
RATHER_CLASSIFIER = Need(
    "a classifier or an embedder", lambda own: 2 * CLASSIFIER.fit(own) + EMBEDDER.fit(own)
)
RATHER_EMBEDDER = Need("a classifier or an embedder", lambda own: CLASSIFIER.fit(own) + 2 * EMBEDDER.fit(own))


def choose(models: Sequence[ServedModel], need: Need, name: str | None) -> ServedModel:
    """The model of this name, or without a name the only one that fits.

    Other projects' clients send names of their own, so a lone model answers their routes under any name.
    """
    if name and (len(models) > 1 or need is ANY_MODEL):
        models = [named(models, name)]
    candidates = need.candidates(models)
    if not candidates:
        raise unfit(models, need)
    if len(candidates) > 1:
        raise SettingsError(f"Several models can answer this. Choose with `model`: {_names(candidates)}.")
    return candidates[0]


def named(models: Sequence[ServedModel], name: str) -> ServedModel:
    for model in models:
        if model.name == name:
            return model
    raise Refusal(404, f"This server has no model named {excerpt(name)}. It has: {_names(models)}.")


def unfit(models: Sequence[ServedModel], need: Need) -> Refusal:
    """For a request that none of these models can answer."""
    if len(models) > 1:
        return Refusal(424, f"This route needs {need.words}, and the server has none. Use /v1/predict.")
    what = f"{models[0].name} is a {models[0].info.task} model"
    return Refusal(424, f"This route needs {need.words}, and {what}. Use /v1/predict.")


def _names(models: Sequence[ServedModel]) -> str:
    return ", ".join(model.name for model in models)
