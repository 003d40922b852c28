"""The settings of `train translate` and `train summarize`."""

from typing import Annotated

from pydantic import Field

from glotfit.config.base import ConfigOnly, Strings
from glotfit.config.data import DOCUMENT_OPTIONS, LABEL_OPTIONS
from glotfit.config.models import LabelSmoothing
from glotfit.config.train import ResolvedSettings, TrainSettings


class Seq2SeqSettings(TrainSettings):
    unused = LABEL_OPTIONS | DOCUMENT_OPTIONS | {"weight", "score", "negative", "head_lr"}

    max_target_length: int | None = Field(
        None, ge=4, lt=2**62, description="tokens kept of each training target"
    )
    max_output_length: int | None = Field(
        None, ge=1, description="most tokens generated; by default from the data"
    )
    beams: int | None = Field(None, ge=1, description="beams of the search; 1 is greedy")
    prefix: Annotated[str | None, ConfigOnly] = Field(
        None, description="text put before each source; by default the model family's"
    )
    add_languages: bool = Field(
        False,
        description="give a new token to each language that the model lacks or cannot tell from another",
    )
    label_smoothing: LabelSmoothing = 0.0
    max_train_rows: int | None = Field(None, ge=1, description="train on the first N rows of each pair")
    max_valid_rows: int = Field(500, ge=1, description="size of the fixed validation sample")
    max_test_rows: int | None = Field(None, ge=1, description="score a fixed sample of the test rows")

    @property
    def reverses_rows(self) -> bool:
        """Whether each row is also used from its target to its source."""
        return False


class TranslateSettings(Seq2SeqSettings):
    both_directions: bool = Field(False, description="also train and score each pair in reverse")
    split_sentences: bool | None = Field(
        None, description="translate a sentence at a time; by default unless the pairs are whole passages"
    )
    protect_placeholders: bool | None = Field(
        None, description="keep formats, tags, URLs and code as they are; by default unless the pairs do not"
    )
    memory: Strings = Field([], description="approved translations, which the model keeps and gives back")
    glossary: Strings = Field([], description="terms and names, which the model keeps and enforces")

    @property
    def reverses_rows(self) -> bool:
        return self.both_directions


class SummarizeSettings(Seq2SeqSettings):
    """It adds no setting of its own."""


class ResolvedSeq2SeqSettings(ResolvedSettings, Seq2SeqSettings):
    """With every open choice made."""


class ResolvedTranslateSettings(ResolvedSeq2SeqSettings, TranslateSettings):
    """With every open choice made."""


class ResolvedSummarizeSettings(ResolvedSeq2SeqSettings, SummarizeSettings):
    """With every open choice made."""
