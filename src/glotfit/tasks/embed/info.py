"""An embedder's keys in glotfit.json."""

from glotfit.config.models import LongTexts
from glotfit.runs.records import ModelInfo


class EmbedderInfo(ModelInfo):
    max_length: int
    temperature: float  # of the loss, which evaluation reports too
    long_texts: LongTexts = "cut"
