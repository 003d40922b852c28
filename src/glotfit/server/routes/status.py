"""What the server says of itself, as text-embeddings-inference does: /health, /info and /metrics."""

from typing import Any

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from glotfit._version import __version__
from glotfit.data.languages import english_name
from glotfit.predictor import (
    LabelPredictor,
    LanguageModel,
    TagPredictor,
    TextPredictor,
    TranslationPredictor,
    VectorPredictor,
    label_names,
)
from glotfit.server.choice import is_reranker, named
from glotfit.server.errors import Error, json_response
from glotfit.server.model import ServedModel
from glotfit.server.routes.tei import TAG
from glotfit.server.service import Service

_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
# What a model gives, by the first of these that its predictor is. The page has a view for each.
_OUTPUTS = {
    LabelPredictor: "labels",
    VectorPredictor: "vectors",
    TagPredictor: "spans",
    TranslationPredictor: "translations",
    TextPredictor: "texts",
    LanguageModel: "perplexities",
}


def add_routes(app: FastAPI, service: Service) -> None:
    @app.get("/health", tags=[TAG], response_class=Response)
    @app.get("/ping", tags=[TAG], response_class=Response)
    async def health() -> Response:
        """The server listens only once its models have answered, so this is its readiness too."""
        return Response()

    errors: dict[int | str, dict[str, Any]] = {401: {"model": Error}, 404: {"model": Error}}

    @app.get("/info", tags=[TAG], response_model=dict[str, Any], responses=errors)
    async def info(model: str | None = None) -> Response:
        """A model, by default the first, and the server's limits."""
        chosen = named(service.models, model) if model else service.model
        return json_response(_standard_info(service, chosen) | _model_info(chosen) | _server_info(service))

    @app.get(
        "/metrics", tags=[TAG], response_class=Response, responses={200: {"content": {"text/plain": {}}}}
    )
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)


def _standard_info(service: Service, model: ServedModel) -> dict[str, Any]:
    return {
        "model_id": model.name,
        "served_model_name": model.name,
        "model_sha": None,
        "model_dtype": _DTYPES.get(model.precision, model.precision),
        "model_type": _model_type(model),
        "max_concurrent_requests": service.options.max_queue,
        "max_input_length": model.max_length,
        "max_batch_tokens": model.batch_tokens,
        "max_batch_requests": None,
        "max_client_batch_size": service.options.max_texts,
        "auto_truncate": True,
        "tokenization_workers": 1,
        "version": __version__,
        "sha": None,
        "docker_label": None,
    }


def _model_type(model: ServedModel) -> dict[str, Any]:
    """Clients go by its key to choose among /predict, /rerank and /embed."""
    predictor = model.predictor
    if isinstance(predictor, LabelPredictor):
        names = predictor.output_names
        labels = {
            "id2label": {str(position): name for position, name in enumerate(names)},
            "label2id": {name: position for position, name in enumerate(names)},
        }
        return {"reranker" if len(names) == 1 or is_reranker(predictor) else "classifier": labels}
    if isinstance(predictor, VectorPredictor):
        recipe = getattr(predictor.backend, "recipe", None)  # an export's pooling is inside its graph
        pooling = "+".join(getattr(recipe, "modes", ["unknown"])).replace("lasttoken", "last_token")
        return {"embedding": {"pooling": pooling, "dimensions": predictor.vector_width}}
    return {model.info.task: {}}


def _model_info(model: ServedModel) -> dict[str, Any]:
    """The page builds its form from these."""
    predictor = model.predictor
    columns = predictor.labels.columns if isinstance(predictor, LabelPredictor) else ()
    languages = {code for direction in model.directions for code in direction}
    return {
        "task": model.info.task,
        "engine": model.engine,
        "output": next((name for kind, name in _OUTPUTS.items() if isinstance(predictor, kind)), None),
        "labels": label_names(predictor),
        "label_column": columns[0] if len(columns) == 1 else None,
        "takes_pairs": predictor.takes_pairs and predictor.learned_pairs is not False,
        "needs_pairs": bool(predictor.learned_pairs) or is_reranker(predictor),
        "prompt_names": predictor.prompt_names if isinstance(predictor, VectorPredictor) else [],
        "language_pairs": model.directions,
        "language_names": {code: english_name(code) or code for code in sorted(languages)},
        "source_lang": model.options.source_lang,
        "target_lang": model.options.target_lang,
        "translates": isinstance(predictor, TranslationPredictor),
    }


def _server_info(service: Service) -> dict[str, Any]:
    return {
        "max_body_bytes": service.options.max_body_bytes,
        "models": [model.name for model in service.models],
        "corpus": service.corpus and service.corpus.info(),
    }
