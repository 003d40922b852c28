"""OpenAI's /v1/embeddings, and /v1/models for the clients that ask it first."""

import asyncio
import base64
import time
from typing import Annotated, Any, Literal

from fastapi import FastAPI, Response
from pydantic import BaseModel, Field, StrictInt

from glotfit.errors import DataError
from glotfit.metrics.geometry import unit
from glotfit.server.choice import EMBEDDER
from glotfit.server.errors import EMBEDDINGS_PATHS, OpenAIError, documented_errors, json_response
from glotfit.server.model import ServedModel, special_ids, tokenizer_of
from glotfit.server.routes.fields import as_list, described_as
from glotfit.server.routes.tei import EmbedOptions, check_dimensions, embedded
from glotfit.server.service import Service, answered

_TAG = "OpenAI"
_VOCABULARY = "cl100k_base"  # that of all of OpenAI's embedding models
_SEND_TEXTS = "Send texts. In LangChain, set check_embedding_ctx_length=False."

# Without `fail_fast`, each form that the input does not have would cost an error for each id.
_Strings = Annotated[list[str], Field(fail_fast=True)]
_Ids = Annotated[list[StrictInt], Field(fail_fast=True)]
_Input = str | _Strings | _Ids | Annotated[list[_Ids], Field(fail_fast=True)]


class EmbeddingsRequest(BaseModel):
    input: Annotated[_Input, described_as("a text, a text's token ids, or a list of either")] = Field(
        description=f"Token ids are those of OpenAI's {_VOCABULARY}, and not the served model's."
    )
    model: str | None = Field(None, description="If the server has one embedder, any name means that one.")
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
    errors = documented_errors(OpenAIError)
    about = {"object": "model", "created": int(time.time()), "owned_by": "glotfit"}
    names = [own.name for own in service.models]

    @app.get("/v1/models", response_model=dict[str, Any], responses={401: errors[401]}, tags=[_TAG])
    async def models() -> Response:
        """Every served model."""
        return json_response({"object": "list", "data": [{"id": name} | about for name in names]})

    async def embeddings(request: EmbeddingsRequest, model: str | None = None) -> Response:
        """A vector of length 1 for each text."""
        name = model or request.model
        if name not in names and len(EMBEDDER.candidates(service.models)) == 1:
            name = None  # these clients must send a name, and by default it is one of OpenAI's
        chosen = service.choose(EMBEDDER, name)
        check_dimensions(chosen, request.dimensions)
        options = EmbedOptions.model_construct(prompt_name=request.prompt_name)
        vectors, answer = await embedded(
            service, chosen, await _texts(chosen, request.input), "input", options
        )
        encoded: list[Any] = list(unit(vectors[:, : request.dimensions]))
        if request.encoding_format == "base64":
            encoded = [base64.b64encode(vector.astype("<f4").tobytes()).decode() for vector in encoded]
        tokens = sum(answer.tokens)
        content = {
            "object": "list",
            "data": [
                {"object": "embedding", "index": index, "embedding": own} for index, own in enumerate(encoded)
            ],
            "model": chosen.name,
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        }
        return await answered(content, answer)

    for path in EMBEDDINGS_PATHS if service.has(EMBEDDER) else ():
        app.post(path, response_model=EmbeddingsResponse, responses=errors, tags=[_TAG])(embeddings)


async def _texts(model: ServedModel, given: Any) -> list[str]:
    """LangChain sends token ids by default."""
    items = as_list(given)
    if not items or isinstance(items[0], str):
        return items
    return await asyncio.to_thread(_decoded, model, [given] if isinstance(given[0], int) else given)


def _are_own_ids(model: ServedModel, id_lists: list[list[int]]) -> bool:
    """Whether they are framed as /tokenize frames a text. Read as OpenAI's, they would be nonsense."""
    tokenizer = tokenizer_of(model.predictor)
    before, after = ([], []) if tokenizer is None else special_ids(tokenizer)
    is_framed = (ids[: len(before)] == before and ids[-len(after) :] == after for ids in id_lists)
    return bool(after) and all(is_framed)


def _decoded(model: ServedModel, id_lists: list[list[int]]) -> list[str]:
    import tiktoken

    if _are_own_ids(model, id_lists):
        raise DataError(f"These are the model's own token ids, and not OpenAI's. {_SEND_TEXTS}")
    try:
        encoding = tiktoken.get_encoding(_VOCABULARY)  # it is downloaded once, as the client's own was
    except (OSError, ValueError):
        raise DataError(
            f"The server could not get OpenAI's vocabulary for token ids. {_SEND_TEXTS}"
        ) from None
    try:
        return [encoding.decode(ids) for ids in id_lists]
    except (KeyError, OverflowError):
        raise DataError(f"These are not token ids of OpenAI's {_VOCABULARY}. {_SEND_TEXTS}") from None
