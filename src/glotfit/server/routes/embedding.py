"""text-embeddings-inference's /embed and /similarity."""

from typing import Annotated

import numpy as np
from fastapi import FastAPI, Response
from pydantic import BaseModel, Field

from glotfit.errors import SettingsError
from glotfit.metrics.geometry import unit
from glotfit.server.batcher import Answer
from glotfit.server.errors import documented_errors
from glotfit.server.model import Question
from glotfit.server.routes.fields import Texts, Truncation, as_list, described_as
from glotfit.server.routes.status import TAG
from glotfit.server.service import Service, answered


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


def add_routes(app: FastAPI, service: Service) -> None:
    if not service.predictor.vector_width:
        return
    errors = documented_errors()

    @app.post("/embed", response_model=list[list[float]], responses=errors, tags=[TAG])
    async def embed(request: EmbedRequest) -> Response:
        """A vector for each text."""
        check_dimensions(service, request.dimensions)
        vectors, answer = await embedded(service, as_list(request.inputs), "inputs", request)
        vectors = vectors[:, : request.dimensions]
        return answered(unit(vectors) if request.normalize else vectors, answer)

    @app.post("/similarity", response_model=list[float], responses=errors, tags=[TAG])
    async def similarity(request: SimilarityRequest) -> Response:
        """The cosine of each of `sentences` with `source_sentence`."""
        texts = [request.inputs.source_sentence, *request.inputs.sentences]
        vectors, answer = await embedded(
            service, texts, "inputs", request.parameters or EmbedOptions.model_construct()
        )
        vectors = unit(vectors)
        return answered(vectors[1:] @ vectors[0], answer)

    @app.post("/", response_model=list[list[float]] | list[float], responses=errors, tags=[TAG])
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
    answer = await service.batcher.answer(Question(prompt_name=options.prompt_name), rows, options.may_cut)
    return np.array([columns["prediction"] for columns in answer.results], np.float32), answer


def check_dimensions(service: Service, dimensions: int | None) -> None:
    """Refuse more than the model has."""
    width = service.predictor.vector_width or 0
    if dimensions and dimensions > width:
        raise SettingsError(f"`dimensions` is {dimensions}, and this model's vectors have only {width}.")
