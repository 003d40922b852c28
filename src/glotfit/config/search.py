"""The options of `search`."""

from pydantic import Field

from glotfit.config.base import Strings
from glotfit.config.commands import VectorOptions
from glotfit.config.ranking import Match, RankingOptions


class SearchOptions(RankingOptions, VectorOptions):
    unused = VectorOptions.unused - {"source"}  # it names the column of the queries

    query: Strings = Field([], description="a text to search for; repeat for several")
    top_k: int = Field(10, ge=1, description="hits for each query")
    match: Match = Field("both", description="rank by the model's vectors, by keywords, or by both")
    keep: Strings = Field([], description="copy this column of the corpus to the output; '*' copies all")
