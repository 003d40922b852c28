"""glotfit's own routes, with the rows of `glotfit predict` and `glotfit search`, and the page for them."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any

from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, ConfigDict, Field

from glotfit.data import Row
from glotfit.errors import SettingsError
from glotfit.server.batcher import Answer
from glotfit.server.choice import ANY_MODEL
from glotfit.server.corpus import ServedCorpus
from glotfit.server.errors import Refusal, documented_errors
from glotfit.server.model import Question, ServedModel
from glotfit.server.page import render_page
from glotfit.server.routes.fields import ForModel, Language, OneOrTwo, described_as
from glotfit.server.service import Service, answered, check_pairs, unreadable

SEARCH_PATH = "/v1/search"
_USUAL_HITS = 10
_MOST_HITS = 1000

Item = Annotated[str | OneOrTwo | None, described_as("a text, a list of two texts for a pair, or null")]


class PredictRequest(ForModel):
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


FilterValue = str | bool | int | float


class SearchRequest(ForModel):
    model_config = ConfigDict(extra="forbid")

    query: str
    top_k: int | None = Field(None, ge=1, le=_MOST_HITS, description="By default `--top-k`, or else 10.")
    filter: Annotated[
        dict[str, FilterValue | list[FilterValue]] | str | list[str] | None,
        described_as('such as {"lang": "de"}, {"lang": ["de", "fr"]} or "lang=de"'),
    ] = Field(None, description="The values that a hit's columns must have.")


class SearchResponse(BaseModel):
    results: list[dict[str, Any]] = Field(description="The rows that `glotfit search` writes, best first.")


def add_routes(app: FastAPI, service: Service) -> None:
    html, policy = render_page()

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return HTMLResponse(html, headers={"Content-Security-Policy": policy})

    @app.post("/v1/predict", response_model=PredictResponse, responses=documented_errors(), tags=["glotfit"])
    async def predict_rows(request: PredictRequest, model: str | None = None) -> Response:
        """The model's answers, with the run's calibration, thresholds, abstention and prompts."""
        chosen = service.choose(ANY_MODEL, request.model or model)
        question = _question(chosen, request)
        rows = service.rows([item or "" for item in request.texts], request.lang, request.target_lang)
        pair_warning = check_pairs(chosen, rows)
        answer = await service.batcher.answer(chosen, question, rows)

        content: dict[str, Any] = {"results": answer.results}
        if warnings := list(filter(None, [*_warnings(chosen, rows, answer), pair_warning])):
            content["warnings"] = warnings
        return await answered(content, answer)

    if service.corpus:
        _add_search_route(app, service, service.corpus)


def _add_search_route(app: FastAPI, service: Service, corpus: ServedCorpus) -> None:
    @app.post(SEARCH_PATH, response_model=SearchResponse, responses=documented_errors(), tags=["glotfit"])
    async def search(request: SearchRequest, model: str | None = None) -> Response:
        """The corpus's best rows for the query."""
        name = request.model or model
        if name and service.choose(ANY_MODEL, name) is not corpus.model:
            raise Refusal(424, f"The corpus is searched with {corpus.model.name}. Leave out `model`.")
        (query,) = service.rows_without_gaps([request.query], "query")
        top_k = request.top_k or service.options.top_k or _USUAL_HITS
        find = partial(corpus.search, query, top_k, request.filter)
        hits = await service.batcher.call(corpus.model, find, corpus.cost(query, top_k))
        return await answered({"results": hits})


def _question(model: ServedModel, request: PredictRequest) -> Question:
    for name in ("prompt_name", "top_k", "explain"):
        if getattr(request, name) and name not in model.own_options:
            raise SettingsError(f"The model {model.name} has no use for `{name}`.")
    if request.explain and not model.explains:
        raise SettingsError("This server does not explain. For that, it must be started with --explain.")
    explain = model.explains and request.explain is not False
    return Question(prompt_name=request.prompt_name, top_k=request.top_k, explain=explain)


def _warnings(model: ServedModel, rows: list[Row], answer: Answer) -> Iterator[str]:
    if any(answer.cut):
        yield _cut_warning(answer.cut, model.max_length)
    for reason, positions in unreadable(rows).items():
        where = f" at these indices: {', '.join(map(str, positions))}" if len(rows) > 1 else ""
        yield f"No prediction{where}: {reason}."


def _cut_warning(is_cut: list[bool], limit: int | None) -> str:
    if len(is_cut) == 1:
        return f"The text was cut to {limit} tokens."
    positions = ", ".join(str(position) for position, cut in enumerate(is_cut) if cut)
    return f"Texts were cut to {limit} tokens, at these indices: {positions}."
