"""The options of the commands other than `train`."""

from typing import Literal

from pydantic import Field

from glotfit.config.base import Options, Strings
from glotfit.config.data import DataOptions
from glotfit.config.train import BackendOptions, DeviceOptions, StopOptions

DEMO_FOLDER = "runs/demo"


class ResumeOptions(StopOptions, BackendOptions):
    """A later stop extends the run."""


class EvaluateOptions(DeviceOptions, DataOptions):
    beams: int | None = Field(None, ge=1, description="translate, summarize: beams; by default the run's")
    max_output_length: int | None = Field(
        None, ge=1, description="translate, summarize: most tokens generated; by default the run's"
    )


class PredictOptions(EvaluateOptions):
    keep: Strings = Field([], description="copy this input column to the output")
    top_k: int | None = Field(None, ge=1, description="classify: give only the K most probable labels")
    submission: bool = Field(False, description="classify: write only the id and the raw probability")
    prompt_name: str | None = Field(None, description="embed: which of the model's prompts to use")


class GenerateOptions(Options):
    prompt: str = Field("", description="text to go on from")
    length: int = Field(500, ge=1, description="tokens to generate")
    temperature: float = Field(0.8, ge=0, description="0 always takes the likeliest token")
    seed: int | None = Field(None, ge=0, lt=2**32, description="makes the sample repeatable")


class ExportOptions(Options):
    format: Literal["flair"] = Field(description="flair: forward.pt or backward.pt for FlairEmbeddings")
    out: str = Field(description="the folder to write to")
