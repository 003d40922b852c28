"""text-embeddings-inference's /tokenize and /decode."""

from functools import partial
from itertools import accumulate
from typing import Annotated, Any

from fastapi import FastAPI, Response
from pydantic import BaseModel, Field

from glotfit.errors import SettingsError
from glotfit.server.choice import TOKENIZER
from glotfit.server.errors import Refusal, documented_errors
from glotfit.server.model import ServedModel, special_ids, tokenizer_of
from glotfit.server.routes.fields import ForModel, Texts, as_list, described_as
from glotfit.server.routes.tei import TAG
from glotfit.server.service import Service, answered
from glotfit.tasks.embed.predictor import Embedder
from glotfit.tokens import bare_encoding, fast_tokenizer

# The answer is some thirty times the size of the texts.
MOST_CHARACTERS = 200_000

_Ids = list[Annotated[int, Field(ge=0, lt=2**32)]]


class TokenizeRequest(ForModel):
    inputs: Texts
    add_special_tokens: bool = True
    prompt_name: str | None = Field(None, description="By default, the prompt that /embed uses.")


class Token(BaseModel):
    id: int
    text: str
    special: bool
    start: int | None = Field(description="In bytes of UTF-8, counted from the start of any prompt.")
    stop: int | None


class DecodeRequest(ForModel):
    ids: Annotated[_Ids | list[_Ids], described_as("a list of token ids, or a list of such lists")]
    skip_special_tokens: bool = True


def add_routes(app: FastAPI, service: Service) -> None:
    if not service.has(TOKENIZER):
        return

    @app.post("/tokenize", response_model=list[list[Token]], responses=documented_errors(), tags=[TAG])
    async def tokenize(request: TokenizeRequest, model: str | None = None) -> Response:
        """All the tokens of each text, even beyond the model's limit."""
        chosen = service.choose(TOKENIZER, request.model or model)
        texts = [row.text for row in service.rows_without_gaps(as_list(request.inputs), "inputs")]
        characters = sum(map(len, texts))
        if characters > MOST_CHARACTERS:
            raise Refusal(413, f"/tokenize takes {MOST_CHARACTERS:,} characters at a time. Send fewer.")
        work = partial(_tokenized, chosen, texts, request)
        return await answered(await service.batcher.call(chosen, work, characters))

    @app.post("/decode", response_model=list[str], responses=documented_errors(), tags=[TAG])
    async def decode(request: DecodeRequest, model: str | None = None) -> Response:
        """The text of each list of ids."""
        chosen = service.choose(TOKENIZER, request.model or model)
        if not request.ids:
            raise Refusal(400, "`ids` cannot be empty.", "Empty")
        id_lists: Any = request.ids if isinstance(request.ids[0], list) else [request.ids]
        fast = fast_tokenizer(tokenizer_of(chosen.predictor))

        def work() -> list[str]:
            return [fast.decode(ids, request.skip_special_tokens) for ids in id_lists]

        return await answered(await service.batcher.call(chosen, work, sum(map(len, id_lists))))


def _tokenized(model: ServedModel, texts: list[str], request: TokenizeRequest) -> list[list[dict[str, Any]]]:
    predictor = model.predictor
    if isinstance(predictor, Embedder):
        prompt = predictor.prompt(request.prompt_name or model.options.prompt_name)
        texts = [predictor.prompting.cased(prompt + text) for text in texts]
    elif request.prompt_name:
        raise SettingsError(f"A {model.info.task} model has no use for `prompt_name`.")

    tokenizer = tokenizer_of(predictor)
    before, after = (
        [_token(own, fast_tokenizer(tokenizer).id_to_token(own)) for own in ids]
        for ids in (special_ids(tokenizer) if request.add_special_tokens else ([], []))
    )
    return [[*before, *_bare_tokens(tokenizer, text), *after] for text in texts]


def _bare_tokens(tokenizer: Any, text: str) -> list[dict[str, Any]]:
    encoding = bare_encoding(tokenizer, text)
    bytes_before = [0, *accumulate(len(character.encode()) for character in text)]
    return [
        _token(own, text[start:stop], bytes_before[start], bytes_before[stop])
        for own, (start, stop) in zip(encoding.ids, encoding.offsets, strict=True)
    ]


def _token(token_id: int, text: str, start: int | None = None, stop: int | None = None) -> dict[str, Any]:
    return {"id": token_id, "text": text, "special": start is None, "start": start, "stop": stop}
