"""Why a request is refused, in the form that its client expects."""

import logging
import traceback
from typing import Any

from pydantic import BaseModel
from starlette.responses import Response

from glotfit.data.output.values import as_json

EMBEDDINGS_PATHS = ("/v1/embeddings", "/embeddings")
OPENAI_PATHS = (*EMBEDDINGS_PATHS, "/v1/models")
LIBRETRANSLATE_PATHS = ("/translate", "/detect")

# As text-embeddings-inference names them. All others are "Validation".
_ERROR_TYPES = {
    401: "Unauthorized",
    403: "Unauthorized",
    424: "Backend",
    429: "Overloaded",
    500: "Backend",
    503: "Unhealthy",
}
_OPENAI_TYPES = {429: "rate_limit_error", 500: "server_error", 503: "server_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 429: {"Retry-After": "1"}}
_LONGEST_MESSAGE = 1000  # one may quote a field, which may be as long as the body


class Refusal(Exception):
    """The request gets this status and message, and no answer."""

    def __init__(self, status: int, message: str, error_type: str = "") -> None:
        super().__init__(message if len(message) <= _LONGEST_MESSAGE else f"{message[:_LONGEST_MESSAGE]}…")
        self.status = status
        self.error_type = error_type or _ERROR_TYPES.get(status, "Validation")

    def response(self, path: str) -> Response:
        """OpenAI's clients read a form of their own. The other form serves all the rest."""
        content: dict[str, Any] = {"error": str(self), "error_type": self.error_type}
        if path in OPENAI_PATHS:
            kind = _OPENAI_TYPES.get(self.status, "invalid_request_error")
            content = {"error": {"message": str(self), "type": kind, "param": None, "code": None}}
        return json_response(content, self.status, _HEADERS.get(self.status))


class Error(BaseModel):
    error: str
    error_type: str


class OpenAIErrorDetail(BaseModel):
    message: str
    type: str
    param: str | None
    code: str | None


class OpenAIError(BaseModel):
    error: OpenAIErrorDetail


def documented_errors(form: type[BaseModel] = Error) -> dict[int | str, dict[str, Any]]:
    """A route's refusals, for the OpenAPI description."""
    reasons = {
        400: "The request cannot be read, or has nothing to answer",
        401: "The API key is missing or wrong",
        404: "The server has no model of this name",
        413: "The body is too large",
        422: "A field is wrong, there are too many texts, or one that may not be cut is too long",
        424: "This model cannot answer this route",
        429: "The queue is full",
        503: "The server stopped before it had the answer",
    }
    return {status: {"model": form, "description": reason} for status, reason in reasons.items()}


def invalid_status(path: str) -> int:
    """The status that this route's own project gives a request that it cannot use."""
    return 400 if path in (*OPENAI_PATHS, *LIBRETRANSLATE_PATHS) else 422


def json_response(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """With numbers as `predict` writes them."""
    return Response(as_json(content), status, headers, media_type="application/json")


def log_failure(error: BaseException) -> None:
    """Log where an unexpected error arose. Its message is left out, as it may quote a text."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    logging.getLogger("glotfit.server").error("A request failed with %s:\n%s", type(error).__name__, frames)
