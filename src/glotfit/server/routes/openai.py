"""OpenAI's /v1/embeddings, and /v1/models for the clients that ask it first."""

import base64
import time
from typing import Annotated, Any, Literal

from fastapi import FastAPI, Response
from pydantic import BaseModel, Field

from glotfit.metrics.geometry import unit
from glotfit.predictor import VectorPredictor
from glotfit.server.errors import OpenAIError, documented_errors, json_response
from glotfit.server.routes.fields import as_list, described_as
from glotfit.server.routes.tei import EmbedOptions, check_dimensions, embedded
from glotfit.server.service import Service, answered

_TAG = "OpenAI"
_NO_TOKENS = "a text or a list of texts. Token ids are those of another model, so they are not taken"


class EmbeddingsRequest(BaseModel):
    input: Annotated[str | list[str], described_as(_NO_TOKENS)]
    model: str | None = Field(None, description="Any name: the server has one model.")
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = Field(None, ge=1, description="Keep only the first so many numbers.")
    prompt_name: str | None = Field(None, description="By default, the prompt that `glotfit predict` uses.")


class Embedding(BaseModel):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str


class Usage(BaseModel):
    prompt_tokens: int
    total_tokens: int


class EmbeddingsResponse(BaseModel):
    object: Literal["list"]
    data: list[Embedding]
    model: str
    usage: Usage


def add_routes(app: FastAPI, service: Service) -> None:
    predictor = service.predictor
    if not isinstance(predictor, VectorPredictor):
        return
    errors = documented_errors(OpenAIError)
    listed = {"id": service.model.name, "object": "model", "created": int(time.time()), "owned_by": "glotfit"}

    @app.post("/v1/embeddings", response_model=EmbeddingsResponse, responses=errors, tags=[_TAG])
    async def embeddings(request: EmbeddingsRequest) -> Response:
        """A vector of length 1 for each text."""
        check_dimensions(predictor, request.dimensions)
        options = EmbedOptions.model_construct(prompt_name=request.prompt_name)
        vectors, answer = await embedded(service, as_list(request.input), "input", options)
        encoded: list[Any] = list(unit(vectors[:, : request.dimensions]))
        if request.encoding_format == "base64":
            encoded = [base64.b64encode(vector.astype("<f4").tobytes()).decode() for vector in encoded]
        tokens = sum(answer.tokens)
        content = {
            "object": "list",
            "data": [
                {"object": "embedding", "index": index, "embedding": own} for index, own in enumerate(encoded)
            ],
            "model": service.model.name,
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        }
        return await answered(content, answer)

    @app.get("/v1/models", response_model=dict[str, Any], responses={401: errors[401]}, tags=[_TAG])
    async def models() -> Response:
        """The one model."""
        return json_response({"object": "list", "data": [listed]})
