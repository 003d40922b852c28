"""The routes of text-embeddings-inference that run a model: a classifier's scores, vectors, and reranking."""

from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from fastapi import FastAPI, Response
from pydantic import BaseModel, Field

from glotfit.data import Row
from glotfit.errors import SettingsError
from glotfit.metrics.classification import probabilities
from glotfit.metrics.geometry import unit
from glotfit.models.loading.hub import is_unchanged
from glotfit.predictor import LabelPredictor, VectorPredictor
from glotfit.server.batcher import Answer
from glotfit.server.choice import CLASSIFIER, EMBEDDER, RATHER_CLASSIFIER, RATHER_EMBEDDER, RERANKER
from glotfit.server.errors import documented_errors
from glotfit.server.model import Question, ServedModel
from glotfit.server.routes.fields import ForModel, OneOrTwo, Texts, as_list, described_as
from glotfit.server.service import Service, answered, check_pairs, refuse_unreadable

TAG = "text-embeddings-inference"
_FORMS = 'a text, a pair such as ["a", "b"], or a batch such as [["a"], ["b", "c"]]'


def add_routes(app: FastAPI, service: Service) -> None:
    described: dict[str, Any] = {"responses": documented_errors(), "tags": [TAG]}

    if service.has(CLASSIFIER):

        @app.post("/predict", response_model=list[Score] | list[list[Score]], **described)
        async def predict(request: ScoreRequest, model: str | None = None) -> Response:
            """Calibrated probabilities: first those of /v1/predict's answer, and none if it gives none."""
            return await _predict(service, service.choose(CLASSIFIER, request.model or model), request)

    if service.has(EMBEDDER):

        @app.post("/embed", response_model=list[list[float]], **described)
        async def embed(request: EmbedRequest, model: str | None = None) -> Response:
            """A vector for each text."""
            return await _embed(service, service.choose(EMBEDDER, request.model or model), request)

        @app.post("/similarity", response_model=list[float], **described)
        async def similarity(request: SimilarityRequest, model: str | None = None) -> Response:
            """The cosine of each of `sentences` with `source_sentence`."""
            return await _similarity(service, service.choose(EMBEDDER, request.model or model), request)

    if service.has(RERANKER):

        @app.post("/rerank", response_model=list[Rank], **described)
        async def rerank(request: RerankRequest, model: str | None = None) -> Response:
            """The texts in the order of their relevance to the query."""
            return await _rerank(service, service.choose(RERANKER, request.model or model), request)

    if service.has(RATHER_CLASSIFIER):

        @app.post("/", response_model=list[Any], **described)
        async def any_task(body: dict[str, Any], model: str | None = None) -> Response:
            """As /predict, /embed, /similarity or /rerank. huggingface_hub's client sends all tasks here."""
            return await _by_shape(service, ForModel.model_validate(body).model or model, body)


async def _by_shape(service: Service, name: str | None, body: dict[str, Any]) -> Response:
    if "query" in body:
        return await _rerank(service, service.choose(RERANKER, name), RerankRequest.model_validate(body))
    if isinstance(body.get("inputs"), dict):
        comparison = SimilarityRequest.model_validate(body)
        return await _similarity(service, service.choose(EMBEDDER, name), comparison)
    # huggingface_hub's client sends `parameters` for a classification, and none for vectors.
    model = service.choose(RATHER_CLASSIFIER if "parameters" in body else RATHER_EMBEDDER, name)
    if isinstance(model.predictor, VectorPredictor):
        return await _embed(service, model, EmbedRequest.model_validate(body))
    return await _predict_for_hub(service, model, HubScoreRequest.model_validate(body))


class Truncation(ForModel):
    """What every request of text-embeddings-inference may say of long texts."""

    truncate: bool | None = Field(None, description="With false, a text that is too long is refused.")
    truncation_direction: Literal["Right", "right", "Left", "left"] = Field(
        "Right", description="Texts are cut as in training. With Left, one that is too long is refused."
    )

    @property
    def may_cut(self) -> bool:
        return self.truncate is not False and self.truncation_direction.lower() == "right"


# /predict: a classifier's score for each label


class ScoreRequest(Truncation):
    inputs: Annotated[str | OneOrTwo | list[OneOrTwo], described_as(_FORMS)] = Field(description=_FORMS)
    raw_scores: bool = Field(False, description="Give logits, before calibration.")

    @property
    def is_batch(self) -> bool:
        return isinstance(self.inputs, list) and all(isinstance(item, list) for item in self.inputs)


class HubParameters(BaseModel):
    top_k: int | None = Field(None, ge=1)
    function_to_apply: Literal["sigmoid", "softmax", "none"] | None = Field(
        None, description="With none, logits. Otherwise the model's own probabilities."
    )


class HubScoreRequest(ScoreRequest):
    parameters: HubParameters | None = None


class Score(BaseModel):
    label: str
    score: float | None
    warning: str | None = Field(None, description="Given only if there is one, with the first label.")


async def _predict(service: Service, model: ServedModel, request: ScoreRequest) -> Response:
    labelled, answer = await _ranked_labels(service, model, request, request.raw_scores)
    return await answered(labelled if request.is_batch else labelled[0], answer)


async def _predict_for_hub(service: Service, model: ServedModel, request: HubScoreRequest) -> Response:
    """With `parameters`, the answer is always a batch."""
    if request.parameters is None:
        return await _predict(service, model, request)
    raw = request.raw_scores or request.parameters.function_to_apply == "none"
    labelled, answer = await _ranked_labels(service, model, request, raw)
    return await answered([row[: request.parameters.top_k] for row in labelled], answer)


async def _ranked_labels(
    service: Service, model: ServedModel, request: ScoreRequest, raw: bool
) -> tuple[list[list[dict]], Answer]:
    inputs: Any = request.inputs if request.is_batch else [request.inputs]
    rows = service.rows_without_gaps(inputs, "inputs")
    warnings = [check_pairs(model, [row]) for row in rows]
    scored, answer = await _label_scores(service, model, rows, raw, request.may_cut)
    labelled = [_ranked(own) for own in scored]
    for scores, warning in zip(labelled, warnings, strict=True):
        if scores and warning:
            scores[0]["warning"] = warning
    return labelled, answer


class _Scored(NamedTuple):
    prediction: Any  # as /v1/predict gives it
    scores: dict[str, float]  # by output; empty for a text that the model cannot read


async def _label_scores(
    service: Service, model: ServedModel, rows: list[Row], raw: bool, may_cut: bool
) -> tuple[list[_Scored], Answer]:
    """Probabilities, a regression's number, or with `raw` the model's outputs.

    They are taken from the rows of /v1/predict, so that the routes cannot disagree.
    """
    predictor = model.predictor
    assert isinstance(predictor, LabelPredictor)
    names = predictor.output_names
    is_regression = predictor.label_names is None
    question = Question(top_k=None if is_regression else len(names))
    answer = await service.batcher.answer(model, question, rows, may_cut)
    scores = [_scores_in(columns, names, is_regression) for columns in answer.results]

    if raw and not is_regression:
        logits = (await service.batcher.answer(model, Question("raw_outputs"), rows)).results
        scores = [
            own and dict(zip(names, own_logits.tolist(), strict=True))
            for own, own_logits in zip(scores, logits, strict=True)
        ]
    # The one output of a reranker from the hub is a logit. That of a run is in its labels' own scale.
    if is_regression and not raw and is_unchanged(model.info):
        scores = [{name: _sigmoid(logit) for name, logit in own.items()} for own in scores]
    predictions = [columns["prediction"] for columns in answer.results]
    return list(map(_Scored, predictions, scores)), answer


def _scores_in(columns: dict[str, Any], names: list[str], is_regression: bool) -> dict[str, float]:
    if is_regression:
        scores = {names[0]: columns["prediction"]}
    else:
        ranks = range(1, len(names) + 1)
        scores = {columns[f"label_{rank}"]: columns[f"probability_{rank}"] for rank in ranks}
    return {} if None in scores.values() else scores


def _sigmoid(logit: float) -> float:
    return float(probabilities(np.array([[logit]]), multilabel=True)[0, 0])


def _ranked(scored: _Scored) -> list[dict[str, Any]]:
    """Clients take the first label for the answer, and a threshold may have chosen a less probable one."""
    if scored.prediction is None:
        return []
    chosen = scored.prediction if isinstance(scored.prediction, list) else [scored.prediction]
    order = sorted(scored.scores.items(), key=lambda own: (own[0] not in chosen, -own[1]))
    return [{"score": score, "label": label} for label, score in order]


# /embed and /similarity


class EmbedOptions(Truncation):
    prompt_name: str | None = Field(None, description="By default, the prompt that `glotfit predict` uses.")


class EmbedRequest(EmbedOptions):
    inputs: Texts
    normalize: bool = True
    dimensions: int | None = Field(None, ge=1, description="Keep only the first so many numbers.")


class Sentences(BaseModel):
    source_sentence: str
    sentences: list[str]


class SimilarityRequest(ForModel):
    inputs: Sentences
    parameters: EmbedOptions | None = None


async def _embed(service: Service, model: ServedModel, request: EmbedRequest) -> Response:
    check_dimensions(model, request.dimensions)
    vectors, answer = await embedded(service, model, as_list(request.inputs), "inputs", request)
    vectors = vectors[:, : request.dimensions]
    return await answered(unit(vectors) if request.normalize else vectors, answer)


async def _similarity(service: Service, model: ServedModel, request: SimilarityRequest) -> Response:
    texts = [request.inputs.source_sentence, *request.inputs.sentences]
    options = request.parameters or EmbedOptions.model_construct()
    vectors, answer = await embedded(service, model, texts, "inputs", options)
    vectors = unit(vectors)
    return await answered(vectors[1:] @ vectors[0], answer)


async def embedded(
    service: Service, model: ServedModel, texts: list[str], field: str, options: EmbedOptions
) -> tuple[np.ndarray, Answer]:
    """[texts, width]. `field` is the request's name for the texts."""
    rows = service.rows_without_gaps(texts, field)
    for row in rows:
        row.problem = None  # clients send blank chunks of documents, and need a vector for each
    question = Question(prompt_name=options.prompt_name)
    answer = await service.batcher.answer(model, question, rows, options.may_cut)
    refuse_unreadable(rows)
    return np.array([columns["prediction"] for columns in answer.results], np.float32), answer


def check_dimensions(model: ServedModel, dimensions: int | None) -> None:
    """Refuse more than the embedder has."""
    assert isinstance(model.predictor, VectorPredictor)
    width = model.predictor.vector_width
    if dimensions and dimensions > width:
        raise SettingsError(f"`dimensions` is {dimensions}, and this model's vectors have only {width}.")


# /rerank: by a classifier of pairs, or by an embedder's cosines


class RerankRequest(Truncation):
    query: str
    texts: list[str]
    raw_scores: bool = Field(False, description="Give a classifier's logits, before calibration.")
    return_text: bool = False


class Rank(BaseModel):
    index: int
    score: float | None
    text: str | None = None
    warning: str | None = Field(None, description="Given only if there is one, with the first text.")


class Relevance(NamedTuple):
    scores: np.ndarray  # [texts], with NaN for one that the model cannot read
    answers: list[Answer]  # that those came from
    warning: str | None = None


async def _rerank(service: Service, model: ServedModel, request: RerankRequest) -> Response:
    relevance = _cosines if isinstance(model.predictor, VectorPredictor) else _scores_of_pairs
    scores, answers, warning = await relevance(service, model, request)
    ranks: list[dict[str, Any]] = []
    for index in np.argsort(-scores, kind="stable").tolist():
        rank = {"index": index, "score": scores[index]}
        ranks.append(rank | {"text": request.texts[index]} if request.return_text else rank)
    if warning:
        ranks[0]["warning"] = warning
    return await answered(ranks, *answers)


async def _scores_of_pairs(service: Service, model: ServedModel, request: RerankRequest) -> Relevance:
    """A regression's number, or the probability of the positive class."""
    predictor = model.predictor
    assert isinstance(predictor, LabelPredictor)
    names = predictor.output_names
    positive = predictor.labels.positive_position(model.options.positive) if len(names) == 2 else 0
    rows = service.rows_without_gaps([(request.query, text) for text in request.texts], "texts")
    scored, answer = await _label_scores(service, model, rows, request.raw_scores, request.may_cut)
    outputs = np.array([[own.scores.get(name, np.nan) for name in names] for own in scored])
    scores = outputs[:, positive]
    if request.raw_scores and len(names) == 2:
        scores = scores - outputs[:, 1 - positive]
    return Relevance(scores, [answer], check_pairs(model, rows))


async def _cosines(service: Service, model: ServedModel, request: RerankRequest) -> Relevance:
    """Each side has the prompt that it had in training."""
    assert isinstance(model.predictor, VectorPredictor)
    truncation = request.model_dump(include=set(Truncation.model_fields))
    for_query, for_texts = (
        EmbedOptions(prompt_name=name, **truncation) for name in model.predictor.retrieval_prompt_names
    )
    documents, documents_answer = await embedded(service, model, request.texts, "texts", for_texts)
    query, query_answer = await embedded(service, model, [request.query], "query", for_query)
    return Relevance(unit(documents) @ unit(query)[0], [documents_answer, query_answer])
