"""text-embeddings-inference's /rerank: by a classifier of pairs, or by an embedder's cosines."""

import numpy as np
from fastapi import FastAPI, Response
from pydantic import BaseModel, Field

from glotfit.metrics.geometry import unit
from glotfit.server.batcher import Answer
from glotfit.server.errors import documented_errors
from glotfit.server.routes.embedding import EmbedOptions, embedded
from glotfit.server.routes.fields import Truncation
from glotfit.server.routes.scoring import label_scores
from glotfit.server.routes.status import TAG
from glotfit.server.service import Service, answered


class RerankRequest(Truncation):
    query: str
    texts: list[str]
    raw_scores: bool = Field(False, description="Give a classifier's logits, before calibration.")
    return_text: bool = False


class Rank(BaseModel):
    index: int
    score: float | None
    text: str | None = None


def add_routes(app: FastAPI, service: Service) -> None:
    predictor = service.predictor
    has_one_score = predictor.labels is not None and predictor.labels.kind in ("binary", "regression")
    if predictor.output_names and predictor.takes_pairs and has_one_score:
        scores_of = _scores_of_pairs
    elif predictor.vector_width:
        scores_of = _cosines
    else:
        return

    @app.post("/rerank", response_model=list[Rank], responses=documented_errors(), tags=[TAG])
    async def rerank(request: RerankRequest) -> Response:
        """The texts in the order of their relevance to the query."""
        scores, answers = await scores_of(service, request)
        ranks = []
        for index in np.argsort(-scores, kind="stable").tolist():
            rank = {"index": index, "score": scores[index]}
            ranks.append(rank | {"text": request.texts[index]} if request.return_text else rank)
        return answered(ranks, *answers)


async def _scores_of_pairs(service: Service, request: RerankRequest) -> tuple[np.ndarray, list[Answer]]:
    """A regression's number, or the probability of the positive class."""
    pairs = [(request.query, text) for text in request.texts]
    scores, answer = await label_scores(service, pairs, "texts", request.raw_scores, request.may_cut)
    if request.raw_scores and scores.shape[1] == 2:
        return scores[:, 1] - scores[:, 0], [answer]
    return scores[:, -1], [answer]


async def _cosines(service: Service, request: RerankRequest) -> tuple[np.ndarray, list[Answer]]:
    """Each side has the prompt that it had in training."""
    truncation = request.model_dump(include=set(Truncation.model_fields))
    for_query, for_texts = (
        EmbedOptions(prompt_name=name, **truncation) for name in service.predictor.retrieval_prompt_names
    )
    documents, documents_answer = await embedded(service, request.texts, "texts", for_texts)
    query, query_answer = await embedded(service, [request.query], "query", for_query)
    return unit(documents) @ unit(query)[0], [documents_answer, query_answer]
