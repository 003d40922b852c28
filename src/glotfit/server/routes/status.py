"""/health, /info and /metrics, as in text-embeddings-inference."""

from typing import Any

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from glotfit._version import __version__
from glotfit.server.errors import Error, json_response
from glotfit.server.service import Service

TAG = "text-embeddings-inference"
_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


def add_routes(app: FastAPI, service: Service) -> None:
    @app.get("/health", tags=[TAG], response_class=Response)
    async def health() -> Response:
        """The server listens only once its model has answered, so this is its readiness too."""
        return Response()

    @app.get("/info", tags=[TAG], response_model=dict[str, Any], responses={401: {"model": Error}})
    async def info() -> Response:
        """The model and the server's limits."""
        return json_response(_standard_info(service) | _own_info(service))

    @app.get(
        "/metrics", tags=[TAG], response_class=Response, responses={200: {"content": {"text/plain": {}}}}
    )
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)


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
    if names := service.predictor.output_names:
        labels = {
            "id2label": {str(position): name for position, name in enumerate(names)},
            "label2id": {name: position for position, name in enumerate(names)},
        }
        return {"reranker" if len(names) == 1 else "classifier": labels}
    if width := service.predictor.vector_width:
        return {"embedding": {"dimensions": width}}
    return {service.model.info.task: {}}


def _own_info(service: Service) -> dict[str, Any]:
    """The page builds its form from these."""
    predictor = service.predictor
    return {
        "task": service.model.info.task,
        "engine": service.model.engine,
        "max_body_bytes": service.options.max_body_bytes,
        "labels": predictor.label_names,
        "takes_pairs": predictor.takes_pairs,
        "prompt_names": predictor.prompt_names,
        "language_pairs": predictor.directions,
        "translates": predictor.translates,
    }
