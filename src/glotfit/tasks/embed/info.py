"""An embedder's keys in glotfit.json."""

from pydantic import BaseModel

from glotfit.config.models import LongTexts
from glotfit.runs.records import ModelInfo


class StaticRecipe(BaseModel):
    """What a transformer keeps in the files of sentence-transformers."""

    prompts: dict[str, str]
    default_prompt: str | None  # its name
    lower_case: bool
    normalizes: bool


class EmbedderInfo(ModelInfo):
    max_length: int
    temperature: float  # of the loss, which evaluation reports too
    long_texts: LongTexts = "cut"
    dimensions: tuple[int, ...] = ()  # the shorter widths that it was trained for
    static: StaticRecipe | None = None  # of a static student
