"""The options of `mine` and `dedupe`."""

from pydantic import Field

from glotfit.config.base import Strings
from glotfit.config.commands import VectorOptions


class MineOptions(VectorOptions):
    unused = (VectorOptions.unused | {"id"}) - {"target_lang"}

    min_precision: float = Field(
        0.95, gt=0, lt=1, description="the least share of true translations to expect among the pairs"
    )
    threshold: float | None = Field(
        None, ge=0, description="take the pairs with at least this margin, whatever their precision"
    )


class DedupeOptions(VectorOptions):
    threshold: float | None = Field(
        None, gt=0, le=1, description="the least cosine of two duplicates; by default the data decides"
    )
    keep: Strings = Field([], description="copy this input column to the output; '*' copies all")
