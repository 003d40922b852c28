"""The application: the routes that fit the models, behind the gate."""

from collections.abc import Callable, Sequence
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from glotfit._version import __version__
from glotfit.errors import GlotfitError, OutOfMemory
from glotfit.server import choice
from glotfit.server.errors import Refusal, invalid_status
from glotfit.server.gate import Gate
from glotfit.server.routes import libretranslate, openai, own, status, tei, tokens
from glotfit.server.service import Service

# Each adds those of its routes that some model can answer.
ROUTES = (own, status, tei, tokens, openai, libretranslate)
# What a server must hold for each path that not all have.
_NEEDS = {
    "/": choice.RATHER_CLASSIFIER,
    "/predict": choice.CLASSIFIER,
    "/rerank": choice.RERANKER,
    **dict.fromkeys(["/embed", "/similarity", "/v1/embeddings", "/embeddings"], choice.EMBEDDER),
    **dict.fromkeys(["/tokenize", "/decode"], choice.TOKENIZER),
    **dict.fromkeys(["/translate", "/detect", "/languages"], choice.TRANSLATOR),
}
# A predictor's messages name flags, and a client has fields.
_FIELDS = {
    "--source-lang": "`lang`",
    "--target-lang": "`target_lang`",
    "--top-k": "`top_k`",
    "--filter": "`filter`",
}
_MOST_PROBLEMS = 3


def create_app(service: Service) -> FastAPI:
    """It answers while the service is `running`."""
    app = FastAPI(
        title="glotfit",
        version=__version__,
        summary=f"Models for: {', '.join(model.info.task for model in service.models)}",
        docs_url=None,  # both of FastAPI's pages load their scripts from the internet
        redoc_url=None,
        redirect_slashes=False,
    )
    for routes in ROUTES:
        routes.add_routes(app, service)
    paths = {getattr(route, "path", "") for route in app.routes}
    app.add_middleware(Gate, service=service, paths=paths)

    def on_http_error(request: Request, error: HTTPException) -> Refusal:
        path = request.scope["path"]
        is_for_others = path not in paths or (path == "/" and request.method == "POST")
        if error.status_code in (404, 405) and path in _NEEDS and is_for_others:
            return choice.unfit(service.models, _NEEDS[path])
        if error.status_code == 404 and path == own.SEARCH_PATH:
            return Refusal(424, "This server has nothing to search. For that, it must be given --corpus.")
        if error.status_code == 404:
            return Refusal(404, "There is no such route. /openapi.json lists them.")
        return Refusal(error.status_code, error.detail)

    _refuse(app, HTTPException, on_http_error)
    _refuse(app, RequestValidationError, _on_invalid_request)
    _refuse(app, ValidationError, _on_invalid_request)
    _refuse(app, GlotfitError, _on_unusable_request)
    _describe_key(app, service)
    return app


def _refuse(app: FastAPI, kind: type[Exception], as_refusal: Callable[[Request, Any], Refusal]) -> None:
    async def handle(request: Request, error: Exception) -> Response:
        response = as_refusal(request, error).response(request.scope["path"])
        response.headers.update(getattr(error, "headers", None) or {})  # such as a 405's Allow
        return response

    app.add_exception_handler(kind, handle)


def _on_invalid_request(request: Request, error: RequestValidationError | ValidationError) -> Refusal:
    problems = error.errors()
    if problems[0]["type"] == "json_invalid":
        return Refusal(400, "The body is not valid JSON.")
    if isinstance(problems[0].get("input"), bytes):  # FastAPI has not read it
        message = "Send a JSON object, with the header `Content-Type: application/json`."
    else:
        message = " ".join(f"{_place(own['loc'])}: {own['msg']}." for own in problems[:_MOST_PROBLEMS])
    return Refusal(invalid_status(request.scope["path"]), message)


def _place(location: Sequence[str | int]) -> str:
    return ".".join(str(part) for part in location if part != "body") or "The body"


def _on_unusable_request(request: Request, error: GlotfitError) -> Refusal:
    if isinstance(error, OutOfMemory):
        return Refusal(413, "The server has too little memory for this request. Send shorter texts.")
    message = str(error)
    for flag, field in _FIELDS.items():
        message = message.replace(flag, field)
    return Refusal(invalid_status(request.scope["path"]), message)


def _describe_key(app: FastAPI, service: Service) -> None:
    """FastAPI cannot see the gate. It keeps the description that it has made, so this change lasts."""
    if service.api_key is not None:
        description = app.openapi()
        description["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        description["security"] = [{"key": []}]
