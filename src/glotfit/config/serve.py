"""The options of `serve`."""

from typing import Literal

from pydantic import Field

from glotfit.config.base import Strings
from glotfit.config.commands import InferenceOptions, LoadOptions, ResultOptions
from glotfit.config.data import DataOptions
from glotfit.config.ranking import Match
from glotfit.config.search import SearchOptions

# Of the options for reading data, those that are about requests here.
_FOR_REQUESTS = {"source_lang", "target_lang", "detect_lang", "positive"}
_FOR_READING = DataOptions.model_fields.keys() - SearchOptions.unused - _FOR_REQUESTS - {"source"}
# Those that have an effect only with `corpus`.
CORPUS_OPTIONS = ["match", "keep", *sorted(_FOR_READING)]


class ServeOptions(ResultOptions, InferenceOptions, LoadOptions, DataOptions):
    unused = frozenset(DataOptions.model_fields.keys() - _FOR_READING - _FOR_REQUESTS)

    host: str = Field(
        "127.0.0.1",
        min_length=1,
        description="the address to listen on; beyond loopback, set GLOTFIT_API_KEY",
    )
    port: int = Field(8000, ge=0, le=65535, description="the port to listen on; 0 for any free one")
    allow_host: Strings = Field(
        [], description="a further name by which clients may call a server with no key"
    )
    auth: bool = Field(
        True,
        description="need a key to listen beyond loopback; --no-auth says that a proxy guards the server",
    )
    engine: Literal["auto", "torch", "onnx", "ctranslate2"] = Field(
        "auto", description="what runs the model; auto is the fastest that is installed and answers alike"
    )
    source_lang: str | None = Field(None, description="the texts' language, where a request names none")
    detect_lang: bool = Field(
        True, description="classify: detect a text's language, if the model has thresholds by language"
    )
    target_lang: str | None = Field(None, description="the language to write in, where a request names none")
    positive: str | None = Field(None, description="classify: the one of two classes that /rerank ranks by")
    corpus: Strings = Field(
        [], description="embed: texts for /v1/search; changes to their files are picked up"
    )
    match: Match = Field(
        "both", description="rank the corpus by the model's vectors, by keywords, or by both"
    )
    rerank: str | None = Field(None, description=SearchOptions.model_fields["rerank"].description)
    keep: Strings = Field([], description=SearchOptions.model_fields["keep"].description)
    max_body_bytes: int = Field(5_000_000, ge=1, description="a larger request gets the status 413")
    max_texts: int = Field(2048, ge=1, description="a request with more texts gets the status 422")
    max_queue: int = Field(
        512,
        ge=1,
        description="most texts that wait in requests of like size, each counted up to 64; then comes 429",
    )
