"""text-embeddings-inference's /predict: a classifier's score for each label."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import FastAPI, Response
from pydantic import BaseModel, Field

from glotfit.metrics.classification import probabilities
from glotfit.models.loading.origin import UNCHANGED
from glotfit.server.batcher import Answer
from glotfit.server.errors import documented_errors
from glotfit.server.model import Question
from glotfit.server.routes.fields import OneOrTwo, Truncation, described_as
from glotfit.server.routes.status import TAG
from glotfit.server.service import Input, Service, answered

_FORMS = 'a text, a pair such as ["a", "b"], or a batch such as [["a"], ["b", "c"]]'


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


def add_routes(app: FastAPI, service: Service) -> None:
    names = service.predictor.output_names
    if not names:
        return
    described: dict[str, Any] = {
        "response_model": list[Score] | list[list[Score]],
        "responses": documented_errors(),
        "tags": [TAG],
    }

    async def ranked(request: ScoreRequest, raw: bool) -> tuple[list[list[dict]], Answer]:
        inputs: Any = request.inputs if request.is_batch else [request.inputs]
        scores, answer = await label_scores(service, inputs, "inputs", raw, request.may_cut)
        orders = np.argsort(-scores, axis=1, kind="stable")
        labelled = [
            [{"score": row[label], "label": names[label]} for label in order]
            for row, order in zip(scores.tolist(), orders.tolist(), strict=True)
        ]
        return labelled, answer

    @app.post("/predict", **described)
    async def predict(request: ScoreRequest) -> Response:
        """Calibrated probabilities, the highest first. /v1/predict also has the decision."""
        labelled, answer = await ranked(request, request.raw_scores)
        return answered(labelled if request.is_batch else labelled[0], answer)

    @app.post("/", **described)
    async def classify(request: HubScoreRequest) -> Response:
        """As /predict. With `parameters`, as from huggingface_hub, the answer is always a batch."""
        if request.parameters is None:
            return await predict(request)
        raw = request.raw_scores or request.parameters.function_to_apply == "none"
        labelled, answer = await ranked(request, raw)
        return answered([row[: request.parameters.top_k] for row in labelled], answer)


async def label_scores(
    service: Service, inputs: Sequence[Input], field: str, raw: bool, may_cut: bool
) -> tuple[np.ndarray, Answer]:
    """[inputs, outputs]: probabilities, a regression's number, or with `raw` the model's outputs."""
    has_probabilities = service.predictor.label_names is not None
    question = Question("probabilities" if has_probabilities and not raw else "raw_outputs")
    answer = await service.batcher.answer(question, service.rows_without_gaps(inputs, field), may_cut)
    scores = np.array(answer.results, np.float64)
    # The one output of a reranker from the hub is a logit. That of a run is in its labels' own scale.
    if not has_probabilities and not raw and (service.model.info.base or {}).get(UNCHANGED):
        scores = probabilities(scores, multilabel=True)
    return scores, answer
