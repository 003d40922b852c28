"""LibreTranslate's /translate and /languages."""

from collections.abc import Sequence
from typing import Any, Literal

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel, Field

from glotfit.data.languages import english_name, fits_direction
from glotfit.predictor import Direction, TranslationPredictor
from glotfit.server.errors import TRANSLATE_PATH, Error, Refusal, documented_errors, json_response
from glotfit.server.gate import bearer_key
from glotfit.server.model import Question
from glotfit.server.routes.fields import Language, Texts, as_list
from glotfit.server.service import Service, answered, refuse_unreadable
from glotfit.terminal import excerpt

_TAG = "LibreTranslate"
_BODY_TYPES = ("application/json", "application/x-www-form-urlencoded", "multipart/form-data")


class TranslateRequest(BaseModel):
    q: Texts
    source: Language = Field(min_length=1, description="A code, or auto where the target leaves one source.")
    target: Language = Field(min_length=1)
    format: Literal["text", ""] | None = Field(None, description="HTML is not translated.")
    alternatives: int | None = Field(None, description="There are none, so the lists are empty.")
    api_key: str | None = None


class Translation(BaseModel):
    translatedText: str | list[str]
    alternatives: list[Any] = []


class SourceLanguage(BaseModel):
    code: str
    name: str
    targets: list[str]


def add_routes(app: FastAPI, service: Service) -> None:
    if not isinstance(service.predictor, TranslationPredictor):
        return
    directions = service.predictor.known_directions
    languages = _languages(directions)
    errors = documented_errors() | {403: {"model": Error, "description": "The API key is missing or wrong"}}
    # FastAPI reads either JSON or a form, so this route reads its own body.
    schema = {"schema": TranslateRequest.model_json_schema()}
    body = {"requestBody": {"required": True, "content": dict.fromkeys(_BODY_TYPES, schema)}}

    @app.post(TRANSLATE_PATH, response_model=Translation, responses=errors, tags=[_TAG], openapi_extra=body)
    async def translate(http_request: Request) -> Response:
        """Translate a text, or each of a list."""
        fields = await _fields(http_request)
        key = fields.get("api_key")
        if not service.admits(bearer_key(http_request.headers)) and not service.admits(str(key or "")):
            raise Refusal(403, "Invalid API key")
        request = TranslateRequest.model_validate(fields)
        if not request.q:
            raise Refusal(400, "Invalid request: missing q parameter", "Empty")

        source = None if request.source == "auto" else request.source
        # `predict` tries any pair that the model can be told, but this client would trust the result.
        if directions and not any(fits_direction((source, request.target), own) for own in directions):
            pair = f"{excerpt(request.source)} to {excerpt(request.target)}"
            raise Refusal(400, f"This model does not translate {pair}. /languages lists its languages.")
        texts = as_list(request.q)
        rows = service.rows(texts, source, request.target)
        answer = await service.batcher.answer(Question(), rows)
        refuse_unreadable(rows)
        # A blank text has no prediction, and is its own translation.
        translated = [
            text if columns["prediction"] is None else columns["prediction"]
            for text, columns in zip(texts, answer.results, strict=True)
        ]
        is_batch = isinstance(request.q, list)
        content: dict[str, Any] = {"translatedText": translated if is_batch else translated[0]}
        if request.alternatives:
            content["alternatives"] = [[] for _ in texts] if is_batch else []
        return await answered(content, answer)

    @app.get("/languages", response_model=list[SourceLanguage], tags=[_TAG])
    async def list_languages() -> Response:
        """Each language, with those that it can be translated into."""
        return json_response(languages)


async def _fields(request: Request) -> dict[str, Any]:
    if "json" not in request.headers.get("content-type", ""):
        async with request.form(max_files=0, max_part_size=len(await request.body()) + 1) as form:
            fields: dict[str, Any] = {**request.query_params, **form}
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


def _languages(directions: Sequence[Direction]) -> list[dict[str, Any]]:
    """Clients offer only the languages that are listed, so one that is only a target is listed too."""
    targets: dict[str, list[str]] = {}
    for source, target in directions:
        targets.setdefault(source, []).append(target)
        targets.setdefault(target, [])
    return [
        {"code": code, "name": english_name(code) or code, "targets": own} for code, own in targets.items()
    ]
