"""LibreTranslate's /translate, /detect and /languages."""

from collections import defaultdict
from functools import partial
from itertools import islice
from typing import Any, Literal, TypeVar

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel, Field

from glotfit.data import Row
from glotfit.data.detection import MOST_CHARACTERS
from glotfit.data.formats.document import MessageRules
from glotfit.server.batcher import Answer
from glotfit.server.choice import TRANSLATOR
from glotfit.server.errors import Error, Refusal, documented_errors, json_response
from glotfit.server.gate import bearer_key
from glotfit.server.html import HtmlTexts
from glotfit.server.model import Question
from glotfit.server.routes.fields import ForModel, Language, Texts, as_list
from glotfit.server.service import Service, answered, refuse_unreadable
from glotfit.server.translators import Translators

_TAG = "LibreTranslate"
_BODY_TYPES = ("application/json", "application/x-www-form-urlencoded", "multipart/form-data")
_AUTO = "auto"


class DetectRequest(ForModel):
    q: Texts
    api_key: str | None = None


class TranslateRequest(DetectRequest):
    source: Language = Field(min_length=1, description="A code, or auto to detect each text's language.")
    target: Language = Field(min_length=1)
    format: Literal["text", "html", ""] | None = None
    alternatives: int | None = Field(None, description="There are none, so the lists are empty.")


class Detection(BaseModel):
    confidence: float = Field(description="From 0 to 100.")
    language: str


class Translation(BaseModel):
    translatedText: str | list[str]
    detectedLanguage: Detection | list[Detection] | None = Field(None, description="If `source` is auto.")
    alternatives: list[Any] = []


class SourceLanguage(BaseModel):
    code: str
    name: str
    targets: list[str]


SomeRequest = TypeVar("SomeRequest", bound=DetectRequest)


def add_routes(app: FastAPI, service: Service) -> None:
    if not service.has(TRANSLATOR):
        return
    errors = documented_errors() | {403: {"model": Error, "description": "The API key is missing or wrong"}}
    models = TRANSLATOR.candidates(service.models)
    together = Translators(models)
    alone = {model: Translators([model]) for model in models}

    def chosen(name: str | None) -> Translators:
        return alone[service.choose(TRANSLATOR, name)] if name else together

    def described(kind: type[DetectRequest]) -> dict[str, Any]:
        """FastAPI reads either JSON or a form, so these routes read their own bodies."""
        content = dict.fromkeys(_BODY_TYPES, {"schema": kind.model_json_schema()})  # noqa: RUF024
        body = {"requestBody": {"required": True, "content": content}}
        return {"responses": errors, "tags": [_TAG], "openapi_extra": body}

    @app.post("/translate", response_model=Translation, **described(TranslateRequest))
    async def translate(http_request: Request) -> Response:
        """Translate a text, or each of a list."""
        request = await _read(service, http_request, TranslateRequest)
        return await _translate(service, chosen(request.model), request)

    @app.post("/detect", response_model=list[Detection], **described(DetectRequest))
    async def detect(http_request: Request) -> Response:
        """The language of a text. It need not be one that the server translates."""
        request = await _read(service, http_request, DetectRequest)
        translators = chosen(request.model)
        text = " ".join(row.text for row in service.rows(as_list(request.q)))
        return await answered(await service.batcher.call(models[0], partial(translators.detect, [text]), 0))

    @app.get("/languages", response_model=list[SourceLanguage], responses=errors, tags=[_TAG])
    async def list_languages(http_request: Request, model: str | None = None) -> Response:
        """Each language, with those that it can be translated into."""
        if model:  # a wrong name gets a list of the right ones
            _check_key(service, http_request, http_request.query_params.get("api_key"))
        return json_response(chosen(model).languages)


async def _read(service: Service, http_request: Request, kind: type[SomeRequest]) -> SomeRequest:
    fields = {**http_request.query_params, **await _body_fields(http_request)}
    _check_key(service, http_request, fields.get("api_key"))
    request = kind.model_validate(fields)
    if not request.q:
        raise Refusal(400, "Invalid request: missing q parameter", "Empty")
    return request


def _check_key(service: Service, request: Request, api_key: Any) -> None:
    if not service.admits(bearer_key(request.headers)) and not service.admits(str(api_key or "")):
        raise Refusal(403, "Invalid API key")


async def _body_fields(request: Request) -> dict[str, Any]:
    if "json" not in request.headers.get("content-type", ""):
        async with request.form(max_files=0, max_part_size=len(await request.body()) + 1) as form:
            fields: dict[str, Any] = dict(form)
            if len(texts := form.getlist("q")) > 1:
                fields["q"] = texts
            return fields
    try:
        fields = await request.json()
    except (ValueError, RecursionError):
        raise Refusal(400, "The body is not valid JSON.") from None
    if not isinstance(fields, dict):
        raise Refusal(400, "The body must be a JSON object.")
    return fields


async def _translate(service: Service, translators: Translators, request: TranslateRequest) -> Response:
    in_turn = partial(service.batcher.call, translators.models[0])
    texts = [row.text for row in service.rows(as_list(request.q))]
    size = sum(map(len, texts))
    pages = await in_turn(lambda: list(map(HtmlTexts, texts)), size) if request.format == "html" else []
    parts = [page.texts for page in pages] or [[text] for text in texts]

    detections = []
    sources = [request.source] * len(texts)
    if request.source == _AUTO:
        detect = partial(translators.detect, [" ".join(own) for own in parts], request.target)
        detections = await in_turn(detect, min(size, len(texts) * MOST_CHARACTERS))
        sources = [detection["language"] for detection in detections]

    rows = service.rows([part for own in parts for part in own], target_lang=request.target)
    row_sources = (source for source, own in zip(sources, parts, strict=True) for _ in own)
    for row, source in zip(rows, row_sources, strict=True):
        row.lang = source
        row.extra = MessageRules() if pages else None  # so that its tags are verified, whatever the options
    translations, answers = await _translated_rows(service, translators, rows)
    if pages:
        remaining = iter(translations)
        translations = [page.translated(list(islice(remaining, len(page.texts)))) for page in pages]

    content: dict[str, Any] = {"translatedText": translations}
    if detections:
        content["detectedLanguage"] = detections
    if request.alternatives:
        content["alternatives"] = [[] for _ in texts]
    if isinstance(request.q, str):
        content = {key: values[0] for key, values in content.items()}
    response = await answered(content, *answers)
    untranslated = sum("untranslated" in columns for answer in answers for columns in answer.results)
    response.headers["x-untranslated-texts"] = str(untranslated)
    return response


async def _translated_rows(
    service: Service, translators: Translators, rows: list[Row]
) -> tuple[list[str], list[Answer]]:
    """Each row goes to the model that has its pair. A blank one is its own translation."""
    positions_by_model = defaultdict(list)
    for position, row in enumerate(rows):
        if model := translators.model_for((row.lang, row.target_lang)):
            positions_by_model[model].append(position)

    translations = [row.text for row in rows]
    answers = []
    for model, positions in positions_by_model.items():
        answers.append(await service.batcher.answer(model, Question(), [rows[at] for at in positions]))
        for position, columns in zip(positions, answers[-1].results, strict=True):
            if columns["prediction"] is not None:
                translations[position] = columns["prediction"]
    refuse_unreadable(rows)
    return translations, answers
