"""The routes of text-embeddings-inference: status, a classifier's scores, vectors, and reranking."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, Field

from glotfit._version import __version__
from glotfit.data import Row
from glotfit.errors import SettingsError
from glotfit.metrics.classification import probabilities
from glotfit.metrics.geometry import unit
from glotfit.models.loading.hub import is_unchanged
from glotfit.predictor import (
    LabelPredictor,
    TextPredictor,
    TranslationPredictor,
    VectorPredictor,
    label_names,
)
from glotfit.server.batcher import Answer
from glotfit.server.errors import Error, documented_errors, json_response
from glotfit.server.model import Question
from glotfit.server.routes.fields import OneOrTwo, Texts, as_list, described_as
from glotfit.server.service import Service, answered, refuse_unreadable

_TAG = "text-embeddings-inference"
_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
_FORMS = 'a text, a pair such as ["a", "b"], or a batch such as [["a"], ["b", "c"]]'


def add_routes(app: FastAPI, service: Service) -> None:
    predictor = service.predictor
    _add_status_routes(app, service)
    if isinstance(predictor, LabelPredictor):
        _add_scoring_routes(app, service, predictor)
        has_one_score = predictor.labels.kind in ("binary", "regression")
        if predictor.takes_pairs and has_one_score:
            _add_rerank_route(app, partial(_scores_of_pairs, service, predictor))
    elif isinstance(predictor, VectorPredictor):
        _add_embedding_routes(app, service, predictor)
        _add_rerank_route(app, partial(_cosines, service, predictor))


class Truncation(BaseModel):
    """What every request of text-embeddings-inference may say of long texts."""

    truncate: bool | None = Field(None, description="With false, a text that is too long is refused.")
    truncation_direction: Literal["Right", "right", "Left", "left"] = Field(
        "Right", description="Texts are cut as in training. With Left, one that is too long is refused."
    )

    @property
    def may_cut(self) -> bool:
        return self.truncate is not False and self.truncation_direction.lower() == "right"


# /health, /info and /metrics


def _add_status_routes(app: FastAPI, service: Service) -> None:
    @app.get("/health", tags=[_TAG], response_class=Response)
    async def health() -> Response:
        """The server listens only once its model has answered, so this is its readiness too."""
        return Response()

    @app.get("/info", tags=[_TAG], response_model=dict[str, Any], responses={401: {"model": Error}})
    async def info() -> Response:
        """The model and the server's limits."""
        return json_response(_standard_info(service) | _own_info(service))

    @app.get(
        "/metrics", tags=[_TAG], response_class=Response, responses={200: {"content": {"text/plain": {}}}}
    )
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(service.metrics), media_type=CONTENT_TYPE_LATEST)


def _standard_info(service: Service) -> dict[str, Any]:
    model = service.model
    return {
        "model_id": model.name,
        "served_model_name": model.name,
        "model_sha": None,
        "model_dtype": _DTYPES.get(model.precision, model.precision),
        "model_type": _model_type(service),
        "max_concurrent_requests": service.options.max_queue,
        "max_input_length": service.max_length,
        "max_batch_tokens": model.batch_tokens,
        "max_batch_requests": None,
        "max_client_batch_size": service.options.max_texts,
        "auto_truncate": True,
        "tokenization_workers": 1,
        "version": __version__,
        "sha": None,
        "docker_label": None,
    }


def _model_type(service: Service) -> dict[str, Any]:
    predictor = service.predictor
    if isinstance(predictor, LabelPredictor):
        names = predictor.output_names
        labels = {
            "id2label": {str(position): name for position, name in enumerate(names)},
            "label2id": {name: position for position, name in enumerate(names)},
        }
        return {"reranker" if len(names) == 1 else "classifier": labels}
    if isinstance(predictor, VectorPredictor):
        return {"embedding": {"dimensions": predictor.vector_width}}
    return {service.model.info.task: {}}


def _own_info(service: Service) -> dict[str, Any]:
    """The page builds its form from these."""
    predictor = service.predictor
    return {
        "task": service.model.info.task,
        "engine": service.model.engine,
        "max_body_bytes": service.options.max_body_bytes,
        "labels": label_names(predictor),
        "takes_pairs": predictor.takes_pairs and predictor.learned_pairs is not False,
        "prompt_names": predictor.prompt_names if isinstance(predictor, VectorPredictor) else [],
        "language_pairs": predictor.directions if isinstance(predictor, TextPredictor) else [],
        "translates": isinstance(predictor, TranslationPredictor),
    }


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


def _add_scoring_routes(app: FastAPI, service: Service, predictor: LabelPredictor) -> None:
    described: dict[str, Any] = {
        "response_model": list[Score] | list[list[Score]],
        "responses": documented_errors(),
        "tags": [_TAG],
    }

    async def ranked(request: ScoreRequest, raw: bool) -> tuple[list[list[dict]], Answer]:
        inputs: Any = request.inputs if request.is_batch else [request.inputs]
        rows = service.rows_without_gaps(inputs, "inputs")
        scored, answer = await _label_scores(service, predictor, rows, raw, request.may_cut)
        labelled = [_ranked(own) for own in scored]
        for row, scores in zip(rows, labelled, strict=True):
            if scores and (warning := service.pair_warning([row])):
                scores[0]["warning"] = warning
        return labelled, answer

    @app.post("/predict", **described)
    async def predict(request: ScoreRequest) -> Response:
        """Calibrated probabilities: first those of /v1/predict's answer, and none if it gives none."""
        labelled, answer = await ranked(request, request.raw_scores)
        return await answered(labelled if request.is_batch else labelled[0], answer)

    @app.post("/", **described)
    async def classify(request: HubScoreRequest) -> Response:
        """As /predict. With `parameters`, as from huggingface_hub, the answer is always a batch."""
        if request.parameters is None:
            return await predict(request)
        raw = request.raw_scores or request.parameters.function_to_apply == "none"
        labelled, answer = await ranked(request, raw)
        return await answered([row[: request.parameters.top_k] for row in labelled], answer)


class _Scored(NamedTuple):
    prediction: Any  # as /v1/predict gives it
    scores: dict[str, float]  # by output; empty for a text that the model cannot read


async def _label_scores(
    service: Service, predictor: LabelPredictor, rows: list[Row], raw: bool, may_cut: bool
) -> tuple[list[_Scored], Answer]:
    """Probabilities, a regression's number, or with `raw` the model's outputs.

    They are taken from the rows of /v1/predict, so that the routes cannot disagree.
    """
    names = predictor.output_names
    is_regression = predictor.label_names is None
    question = Question(top_k=None if is_regression else len(names))
    answer = await service.batcher.answer(question, rows, may_cut)
    scores = [_scores_in(columns, names, is_regression) for columns in answer.results]

    if raw and not is_regression:
        logits = (await service.batcher.answer(Question("raw_outputs"), rows)).results
        scores = [
            own and dict(zip(names, own_logits.tolist(), strict=True))
            for own, own_logits in zip(scores, logits, strict=True)
        ]
    # The one output of a reranker from the hub is a logit. That of a run is in its labels' own scale.
    if is_regression and not raw and is_unchanged(service.model.info):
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


class SimilarityRequest(BaseModel):
    inputs: Sentences
    parameters: EmbedOptions | None = None


class HubEmbedRequest(EmbedRequest):
    inputs: Annotated[  # type: ignore[assignment]
        str | list[str] | Sentences,
        described_as("a text, a list of texts, or `source_sentence` and `sentences`"),
    ]
    parameters: EmbedOptions | None = None


def _add_embedding_routes(app: FastAPI, service: Service, predictor: VectorPredictor) -> None:
    errors = documented_errors()

    @app.post("/embed", response_model=list[list[float]], responses=errors, tags=[_TAG])
    async def embed(request: EmbedRequest) -> Response:
        """A vector for each text."""
        check_dimensions(predictor, request.dimensions)
        vectors, answer = await embedded(service, as_list(request.inputs), "inputs", request)
        vectors = vectors[:, : request.dimensions]
        return await answered(unit(vectors) if request.normalize else vectors, answer)

    @app.post("/similarity", response_model=list[float], responses=errors, tags=[_TAG])
    async def similarity(request: SimilarityRequest) -> Response:
        """The cosine of each of `sentences` with `source_sentence`."""
        texts = [request.inputs.source_sentence, *request.inputs.sentences]
        vectors, answer = await embedded(
            service, texts, "inputs", request.parameters or EmbedOptions.model_construct()
        )
        vectors = unit(vectors)
        return await answered(vectors[1:] @ vectors[0], answer)

    @app.post("/", response_model=list[list[float]] | list[float], responses=errors, tags=[_TAG])
    async def embed_or_compare(request: HubEmbedRequest) -> Response:
        """As /embed or /similarity. huggingface_hub's client sends both here."""
        if isinstance(request.inputs, Sentences):
            return await similarity(SimilarityRequest(inputs=request.inputs, parameters=request.parameters))
        return await embed(request)


async def embedded(
    service: Service, texts: list[str], field: str, options: EmbedOptions
) -> tuple[np.ndarray, Answer]:
    """[texts, width]. `field` is the request's name for the texts."""
    rows = service.rows_without_gaps(texts, field)
    for row in rows:
        row.problem = None  # clients send blank chunks of documents, and need a vector for each
    answer = await service.batcher.answer(Question(prompt_name=options.prompt_name), rows, options.may_cut)
    refuse_unreadable(rows)
    return np.array([columns["prediction"] for columns in answer.results], np.float32), answer


def check_dimensions(predictor: VectorPredictor, dimensions: int | None) -> None:
    """Refuse more than the model has."""
    width = predictor.vector_width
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


def _add_rerank_route(app: FastAPI, scores_of: Callable[[RerankRequest], Awaitable[Relevance]]) -> None:
    @app.post("/rerank", response_model=list[Rank], responses=documented_errors(), tags=[_TAG])
    async def rerank(request: RerankRequest) -> Response:
        """The texts in the order of their relevance to the query."""
        scores, answers, warning = await scores_of(request)
        ranks: list[dict[str, Any]] = []
        for index in np.argsort(-scores, kind="stable").tolist():
            rank = {"index": index, "score": scores[index]}
            ranks.append(rank | {"text": request.texts[index]} if request.return_text else rank)
        if warning:
            ranks[0]["warning"] = warning
        return await answered(ranks, *answers)


async def _scores_of_pairs(service: Service, predictor: LabelPredictor, request: RerankRequest) -> Relevance:
    """A regression's number, or the probability of the positive class."""
    names = predictor.output_names
    positive = predictor.labels.positive_position(service.options.positive) if len(names) == 2 else 0
    rows = service.rows_without_gaps([(request.query, text) for text in request.texts], "texts")
    scored, answer = await _label_scores(service, predictor, rows, request.raw_scores, request.may_cut)
    outputs = np.array([[own.scores.get(name, np.nan) for name in names] for own in scored])
    scores = outputs[:, positive]
    if request.raw_scores and len(names) == 2:
        scores = scores - outputs[:, 1 - positive]
    return Relevance(scores, [answer], service.pair_warning(rows))


async def _cosines(service: Service, predictor: VectorPredictor, request: RerankRequest) -> Relevance:
    """Each side has the prompt that it had in training."""
    truncation = request.model_dump(include=set(Truncation.model_fields))
    for_query, for_texts = (
        EmbedOptions(prompt_name=name, **truncation) for name in predictor.retrieval_prompt_names
    )
    documents, documents_answer = await embedded(service, request.texts, "texts", for_texts)
    query, query_answer = await embedded(service, [request.query], "query", for_query)
    return Relevance(unit(documents) @ unit(query)[0], [documents_answer, query_answer])
