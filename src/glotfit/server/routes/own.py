"""glotfit's own route, with the rows of `glotfit predict` for every task, and the page that calls it."""

from collections.abc import Iterator
from typing import Annotated, Any

from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, ConfigDict, Field

from glotfit.data import Row
from glotfit.errors import SettingsError
from glotfit.server.batcher import Answer
from glotfit.server.errors import documented_errors
from glotfit.server.model import Question
from glotfit.server.page import render_page
from glotfit.server.routes.fields import Language, OneOrTwo, described_as
from glotfit.server.service import Service, answered, unreadable

Item = Annotated[str | OneOrTwo | None, described_as("a text, a list of two texts for a pair, or null")]


class PredictRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    texts: list[Item] = Field(description="An empty text, or null, gets a row of nulls.")
    lang: Language | None = Field(None, description="The texts' language, for thresholds and translation.")
    target_lang: Language | None = Field(None, description="The language to write in.")
    prompt_name: str | None = Field(None, description="Which of an embedder's prompts to use.")
    top_k: int | None = Field(None, ge=1, description="Give only a classifier's most probable labels.")
    explain: bool | None = Field(
        None, description="On a server with `--explain`, false leaves out `words` and `similar`."
    )


class Word(BaseModel):
    start: int = Field(description="Its first character in the text, counted in Unicode code points.")
    end: int
    text: str
    weight: float = Field(description="Its support for the answer. Below 0, it speaks against it.")
    second: bool = Field(False, description="For a pair: whether it is in the second text.")


class SimilarRow(BaseModel):
    text: str
    text_pair: str | None = Field(None, description="The second text, if the row is a pair.")
    label: str | list[str] | float
    score: float = Field(description="The cosine of the two texts' vectors.")


class Result(BaseModel):
    """The row that `glotfit predict` writes. Its other keys depend on the model."""

    model_config = ConfigDict(extra="allow")

    words: list[Word] | None = Field(
        None, description="With `--explain`: those that decided, strongest first."
    )
    similar: list[SimilarRow] | None = Field(None, description="With `--explain`: the nearest training rows.")


class PredictResponse(BaseModel):
    results: list[Result] = Field(description="For each text, the row that `glotfit predict` writes.")
    warnings: list[str] = Field([], description="Given only if there are any, as when texts were cut.")


def add_routes(app: FastAPI, service: Service) -> None:
    html, policy = render_page()

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return HTMLResponse(html, headers={"Content-Security-Policy": policy})

    @app.post("/v1/predict", response_model=PredictResponse, responses=documented_errors(), tags=["glotfit"])
    async def predict_rows(request: PredictRequest) -> Response:
        """The model's answers, with the run's calibration, thresholds, abstention and prompts."""
        for name in ("prompt_name", "top_k"):
            if getattr(request, name) and name not in service.predictor.own_options:
                raise SettingsError(f"A {service.model.info.task} model has no use for `{name}`.")
        if request.explain and not service.options.explain:
            raise SettingsError("This server does not explain. For that, it must be started with --explain.")
        rows = service.rows([item or "" for item in request.texts], request.lang, request.target_lang)
        explain = service.options.explain and request.explain is not False
        question = Question(prompt_name=request.prompt_name, top_k=request.top_k, explain=explain)
        answer = await service.batcher.answer(question, rows)

        content: dict[str, Any] = {"results": answer.results}
        if warnings := list(_warnings(service, rows, answer)):
            content["warnings"] = warnings
        return await answered(content, answer)


def _warnings(service: Service, rows: list[Row], answer: Answer) -> Iterator[str]:
    if any(answer.cut):
        yield _cut_warning(answer.cut, service.max_length)
    for reason, positions in unreadable(rows).items():
        where = f" at these indices: {', '.join(map(str, positions))}" if len(rows) > 1 else ""
        yield f"No prediction{where}: {reason}."
    if warning := service.pair_warning(rows):
        yield warning


def _cut_warning(is_cut: list[bool], limit: int | None) -> str:
    if len(is_cut) == 1:
        return f"The text was cut to {limit} tokens."
    positions = ", ".join(str(position) for position, cut in enumerate(is_cut) if cut)
    return f"Texts were cut to {limit} tokens, at these indices: {positions}."
