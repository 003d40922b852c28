"""The options of `mine` and `dedupe`."""

from pydantic import Field

from glotfit.config.base import Strings
from glotfit.config.commands import VectorOptions


class MineOptions(VectorOptions):
    unused = (VectorOptions.unused | {"id"}) - {"target_lang"}

    threshold: float = Field(1.12, ge=0, description="the least margin of a pair")


class DedupeOptions(VectorOptions):
    threshold: float = Field(0.9, gt=0, le=1, description="the least cosine of two duplicates")
    keep: Strings = Field([], description="copy this input column to the output; '*' copies all")
