"""The options of the commands other than `train`."""

from typing import Literal

from pydantic import Field

from glotfit.config.base import GivenData, Options, Strings
from glotfit.config.data import DOCUMENT_OPTIONS, LABEL_OPTIONS, PAIR_OPTIONS, DataOptions, RetrievalOptions
from glotfit.config.models import LongTexts, Widths
from glotfit.config.ranking import RankingOptions
from glotfit.config.train import BackendOptions, ByOptions, DeviceOptions, StopOptions

# What is of no use in reading a classifier's labelled data, and in reading single texts without answers.
_NOT_FOR_LABELS = PAIR_OPTIONS | DOCUMENT_OPTIONS
_NOT_FOR_TEXTS = _NOT_FOR_LABELS | LABEL_OPTIONS | {"group", "split_column"}
# Texts from Python have languages, but no columns and no dialect.
FILE_OPTIONS = ["keep", "paragraphs", *(name for name in DataOptions.model_fields if "_lang" not in name)]
_LONG_TEXTS = "read a long text whole, in windows or parts, or cut it at the model's limit"


class ResumeOptions(StopOptions, BackendOptions):
    """A later stop extends the run."""


class ModelOptions(Options):
    """What the files of a hub model, or of an ordinary model folder, may leave unsaid."""

    task: str | None = Field(None, description="the task of a hub model or folder whose files do not say")
    label_names: Strings = Field(
        [], description="your names for such a classifier's outputs, in their order and with commas between"
    )


class LoadOptions(ModelOptions, DeviceOptions):
    """How a model is opened, and where it runs."""


class InferenceOptions(Options):
    """How a model reads and writes, in scoring too."""

    long_texts: LongTexts = Field("windows", description=_LONG_TEXTS)
    beams: int | None = Field(None, ge=1, description="translate, summarize: beams; by default the run's")
    max_output_length: int | None = Field(
        None, ge=1, description="translate, summarize: most tokens generated; by default the run's"
    )
    split_sentences: bool | None = Field(
        None,
        description="translate: a sentence at a time, and not only to fit; by default as the model records",
    )
    protect_placeholders: bool | None = Field(
        None, description="translate: keep formats, tags, URLs and code; by default as the model records"
    )
    memory: Strings = Field([], description="translate: approved translations, given back word for word")
    glossary: Strings = Field([], description="translate: terms to enforce, and names that must stay")


class EvaluateOptions(InferenceOptions, LoadOptions, DataOptions):
    """What `evaluate` and `predict` share."""


class ScoreOptions(RankingOptions, RetrievalOptions, ByOptions, EvaluateOptions):
    """The options of the command `evaluate`. `predict` shares all but these."""

    unused = frozenset({"positive"})  # no score depends on which of two classes it is

    corpus: GivenData = Field([], description=RetrievalOptions.model_fields["corpus"].description)
    qrels: GivenData = Field([], description=RetrievalOptions.model_fields["qrels"].description)
    dimensions: Widths = Field(
        [], description="embed: also score these shorter widths; by default those of training"
    )


class ResultOptions(Options):
    """What is said of each text, by `predict` and by `serve`."""

    top_k: int | None = Field(None, ge=1, description="classify: give only the K most probable labels")
    min_probability: float | None = Field(
        None,
        ge=0,
        le=1,
        description="classify: abstain where the answer's probability is below this; "
        "tag: give the spans that are at least this likely, so a low one finds more",
    )
    redact: bool = Field(False, description="tag: add the text with [LABEL] in place of each span")
    explain: bool = Field(
        False, description="classify: add the words that decided, and the nearest training rows"
    )
    prompt_name: str | None = Field(None, description="embed: which of the model's prompts to use")


class PredictOptions(ResultOptions, EvaluateOptions):
    unused = _NOT_FOR_TEXTS - {"source", "target_lang", "positive"}  # for a translator, and a submission

    keep: Strings = Field([], description="copy this input column to the output; '*' copies all")
    paragraphs: bool = Field(
        False, description="translate: plain text is paragraphs between blank lines, not a row on each line"
    )
    submission: bool = Field(False, description="classify: write only the id and the raw probability")
    normalize: bool = Field(False, description="embed: give each vector length 1")
    dimensions: int | None = Field(None, ge=1, description="embed: keep a vector's first N numbers")


class TextOptions(PredictOptions):
    """The options of `model(texts)`, which reads no file and starts no process."""

    unused = frozenset({*FILE_OPTIONS, "submission", "processes"})


class TransformOptions(PredictOptions):
    """The options of `model.transform` and `glotfit.batch.Predictor`, whose tables are in memory."""

    unused = TextOptions.unused - {"text", "source", "lang", "max_field_mb"}


class ProbabilityOptions(EvaluateOptions):
    """The options of `model.predict_proba`, which is for classifiers."""

    unused = TextOptions.unused | {"target_lang"} | (InferenceOptions.model_fields.keys() - {"long_texts"})


def task_only_options(options: EvaluateOptions) -> list[str]:
    """The names of those options that a task may have no use for."""
    shared = {"keep", "by", *LoadOptions.model_fields, *DataOptions.model_fields}
    return [name for name in type(options).model_fields if name not in shared]


class GenerateOptions(Options):
    prompt: str = Field("", description="text to go on from")
    length: int = Field(500, ge=1, description="tokens to generate")
    temperature: float = Field(0.8, ge=0, description="0 always takes the likeliest token")
    seed: int | None = Field(None, ge=0, lt=2**32, description="makes the sample repeatable")


class CalibrateOptions(DeviceOptions, DataOptions):
    unused = _NOT_FOR_LABELS

    target_precision: float | None = Field(
        None, gt=0, le=1, description="choose thresholds for this precision, and not for the best F1"
    )
    target_recall: float | None = Field(
        None, gt=0, le=1, description="tag: choose the --min-probability that finds this share of the spans"
    )
    max_error: float | None = Field(
        None,
        ge=1e-6,
        lt=1,
        description="abstain so that at most this share of answers is wrong, such as 0.05",
    )
    reset: bool = Field(
        False,
        description="drop the thresholds, the targets and the error bound, and calibrate as training did",
    )


class AuditOptions(DeviceOptions, DataOptions):
    unused = _NOT_FOR_LABELS | {"processes", "positive"}

    count: int | None = Field(
        None, ge=1, description="rows to list; by default as many as are estimated to be wrong"
    )
    model: str | None = Field(
        None, description="the pretrained model that gives the vectors; by default the one that train uses"
    )
    max_length: int | None = Field(
        None, ge=4, lt=2**62, description="most tokens of a window; a longer text is read in several"
    )
    folds: int = Field(5, ge=2, le=100, description="each row is judged by models fitted on the other folds")
    seed: int = Field(0, ge=0, lt=2**32, description="random seed of the folds")


class SuggestOptions(LoadOptions, DataOptions):
    unused = _NOT_FOR_TEXTS

    count: int = Field(ge=1, description="how many rows to choose")
    keep: Strings = Field([], description="copy this input column to the output; '*' copies all")


class VectorOptions(LoadOptions, DataOptions):
    """What `search`, `mine` and `dedupe` share."""

    unused = _NOT_FOR_TEXTS | {"label_names", "processes", "detect_lang"}

    long_texts: LongTexts = Field("windows", description=_LONG_TEXTS)
    dimensions: int | None = Field(None, ge=1, description="compare only the vectors' first N numbers")


class CompareOptions(ScoreOptions):
    """All but `split` are for `data`."""

    unused = ScoreOptions.unused | {
        "by",
        "dimensions",
        *ModelOptions.model_fields,
        *RankingOptions.model_fields,
    }

    data: GivenData = Field([], description="labelled data to score the runs on, in place of their own rows")
    split: Literal["test", "valid"] | None = Field(
        None, description="the rows to compare on; by default the test rows, if all the runs have some"
    )


class ExportOptions(ModelOptions, DataOptions):
    format: Literal["hf", "onnx", "ctranslate2", "flair"] = Field(
        description="hf, onnx (classify, embed, tag), ctranslate2 (translate, summarize) or flair (lm)"
    )
    out: str = Field(description="the folder to write to")
    int8: bool = Field(False, description="onnx, ctranslate2: store the weights as 8-bit integers")
    trim: bool = Field(False, description="keep only the vocabulary that the run's languages need")
    data: GivenData = Field([], description="labelled data to check the export on; by default the run's")
    check_rows: int | None = Field(
        None, ge=1, description="most rows to check the export on; 1,000, or 200 to summarize"
    )
