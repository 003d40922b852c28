"""How a search ranks and filters its hits, for `search` and for `evaluate`, which scores it."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from glotfit.config.base import Options, as_strings
from glotfit.errors import SettingsError
from glotfit.terminal import SURROGATE, excerpt

Match = Literal["both", "vectors", "keywords"]
# The values that each column may have.
Filters = Mapping[str, list[str]]


def _as_conditions(value: Any) -> list[str]:
    """From Python, a dict of columns and their values will do too."""
    if not isinstance(value, Mapping):
        return list(as_strings(value))
    return [f"{column}={_typed(each)}" for column, values in value.items() for each in _listed(values)]


def _listed(values: Any) -> list[Any]:
    listed = list(values) if isinstance(values, list | tuple | set) else [values]
    if not listed or any(isinstance(each, Mapping | list) for each in listed):
        raise SettingsError("A filter gives each column a value, or a list of one or more values.")
    return listed


def _typed(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def parse_filters(value: Any) -> Filters:
    """From `COLUMN=VALUE`, a list of those, or a dict."""
    filters: dict[str, list[str]] = {}
    for condition in _as_conditions([] if value is None else value):
        column, equals, wanted = SURROGATE.sub("\ufffd", condition).partition("=")
        if not equals or not column.strip():
            raise SettingsError(f"The filter {excerpt(condition)} is not COLUMN=VALUE, as in lang=de.")
        filters.setdefault(column.strip(), []).append(wanted.strip())
    return filters


class RankingOptions(Options):
    match: Match | None = Field(
        None, description="embed: score what `search` finds with this --match, and not the vectors alone"
    )
    filter: Annotated[list[str], BeforeValidator(_as_conditions)] = Field(
        [],
        description="search only rows with COLUMN=VALUE; may be repeated. lang=query keeps to each query's "
        "language",
    )
    rerank: str | None = Field(
        None, description="a cross-encoder, or a run on pairs, that orders the best hits of a search again"
    )
