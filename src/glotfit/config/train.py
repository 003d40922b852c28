"""The settings that every task trains with. `None` means that glotfit chooses, and records its choice."""

from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field

from glotfit.config.base import ConfigOnly, Options, Strings, as_strings
from glotfit.config.data import DataOptions
from glotfit.errors import SettingsError


class DeviceOptions(Options):
    """Where and how a model runs, in training and in inference."""

    device: str = Field(
        "auto", pattern=r"^(auto|cpu|mps|xla|cuda(:\d+)?)$", description="auto, cpu, cuda, cuda:N, mps or xla"
    )
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = Field(
        "auto",
        description="number format; int8 multiplies in 8 bits on a CPU; auto is bf16 where the hardware "
        "has it, else fp32, and in training int8 where that is faster and as good",
    )
    plain: bool = Field(False, description="turn the fast path off, and use the stock padded forward pass")
    micro_batch_tokens: int | None = Field(
        None, ge=1, description="most tokens in one forward pass; lower it to save memory"
    )
    processes: int | None = Field(
        None, ge=1, description="worker processes to start on this machine, such as one for each GPU"
    )
    threads: int | None = Field(
        None, ge=1, le=1024, description="CPU threads of each process; by default the cores that it may use"
    )


class BackendOptions(DeviceOptions):
    """How a run is carried out. None of it changes what the run means."""

    strategy: Literal["ddp", "fsdp", "deepspeed"] = Field(
        "ddp", description="how several processes share the model"
    )
    zero_stage: int | None = Field(None, ge=1, le=3, description="DeepSpeed's ZeRO stage; by default 2")
    deepspeed_config: str | None = Field(None, description="your own DeepSpeed configuration, a JSON file")
    track: Annotated[list[Literal["tensorboard", "wandb"]], BeforeValidator(as_strings)] = Field(
        [], description="also log the training curves to tensorboard or wandb"
    )


class ByOptions(Options):
    by: str | None = Field(None, description="also give the scores for each value of this column")


class CorpusOptions(ByOptions, DataOptions):
    """What decides the rows of each split and how they are tokenized."""

    valid: Strings = Field(
        [], description="validation data, or none; by default a tenth of the training data"
    )
    test: Strings = Field([], description="test data, scored once with the best weights")
    weight: str | None = Field(None, description="classify: column with each row's weight in the loss")
    model: str | None = Field(
        None, description="the model to start from: a hub name, a folder or URL, an earlier run, or lstm"
    )
    max_length: int | None = Field(
        None, ge=4, lt=2**62, description="most tokens of a text; longer texts are truncated"
    )
    seed: int = Field(
        0, ge=0, lt=2**32, description="random seed of the split, shuffling, new weights and dropout"
    )


class StopOptions(Options):
    """When training ends: at whichever of these comes first."""

    epochs: int | None = Field(
        None, ge=1, description="passes over the training data; by default chosen from its size"
    )
    max_steps: int | None = Field(None, ge=1, description="stop after this many optimizer steps")
    max_minutes: float | None = Field(
        None, gt=0, description="stop after this many minutes, summed over resumes"
    )


class TrainSettings(StopOptions, BackendOptions, CorpusOptions):
    """What the user asked for. Each task adds its own settings in a subclass."""

    # Settings that may change when a run is continued.
    operational: ClassVar[frozenset[str]] = frozenset(
        {"device", "precision", "micro_batch_tokens", "gradient_checkpointing"}
        | {"processes", "threads", "strategy", "zero_stage", "deepspeed_config", "track"}
        | {"save_every", "save_minutes", "keep_checkpoints", "log_every"}
    )

    data: Annotated[Strings, ConfigOnly] = Field([], description="the training data")
    batch_size: int | None = Field(
        None, ge=1, description="examples in one optimizer step, summed over all processes"
    )
    lr: float | None = Field(None, gt=0, description="peak learning rate")
    head_lr: float | None = Field(
        None, gt=0, description="peak learning rate of the head, the layers on top of the model"
    )
    optimizer: Literal["adamw", "sgd", "adafactor"] = Field("adamw", description="the optimizer")
    momentum: Annotated[float, ConfigOnly] = Field(0.9, ge=0, lt=1, description="momentum of SGD")
    schedule: Literal["linear", "cosine", "constant", "plateau"] = Field(
        "linear", description="how the learning rate falls after the warm-up"
    )
    warmup: float | None = Field(
        None, ge=0, description="learning-rate warm-up: a share of the run if below 1, else steps"
    )
    plateau_factor: Annotated[float, ConfigOnly] = Field(
        0.5, gt=0, lt=1, description="what a plateau multiplies the learning rate by"
    )
    plateau_patience: Annotated[int, ConfigOnly] = Field(
        2, ge=1, description="evaluations without a better score that make a plateau"
    )
    weight_decay: float = Field(0.01, ge=0, description="weight decay; never on embeddings, biases or norms")
    clip: float = Field(1.0, ge=0, description="largest gradient norm; 0 turns clipping off")
    dropout: float | None = Field(
        None, ge=0, lt=1, description="dropout probability of every layer; by default the model's own"
    )
    preset: Literal["none", "fast"] = Field(
        "none", description="fast: classify, tag and embed freeze the lower half of the layers"
    )
    freeze: str = Field(
        "none",
        pattern=r"^(none|embeddings|body|encoder|\d+)$",
        description="what not to train: embeddings, N for those and the lowest N layers, or body (encoder)",
    )
    lora: int | None = Field(
        None, ge=1, description="train LoRA adapters of this rank, such as 16, and save them merged"
    )
    ema: float = Field(
        0.0, ge=0, lt=1, description="keep a moving average of the weights with this decay, such as 0.999"
    )
    gradient_checkpointing: bool = Field(False, description="recompute activations to save memory")
    eval_every: int | None = Field(None, ge=1, description="steps between evaluations; by default each epoch")
    eval_minutes: Annotated[float, ConfigOnly] = Field(
        30, gt=0, description="most minutes between evaluations, unless eval_every is set"
    )
    best_by: str | None = Field(None, description="the validation score that chooses the best weights")
    patience: int | None = Field(
        None, ge=1, description="stop early after this many evaluations without a better score"
    )
    save_every: int | None = Field(None, ge=1, description="steps between checkpoints; by default each epoch")
    save_minutes: Annotated[float, ConfigOnly] = Field(
        10, gt=0, description="most minutes between checkpoints"
    )
    keep_checkpoints: int = Field(2, ge=1, description="how many checkpoints to keep")
    keep_texts: bool = Field(
        True,
        description="store your texts in predictions/ and the report; turn it off to share a run",
    )
    log_every: Annotated[int, ConfigOnly] = Field(1, ge=1, description="steps between lines of log.jsonl")

    def with_defaults(self, **defaults: Any) -> Self:
        """A copy in which `defaults` fill the settings that the user left open."""
        open_settings = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        return self.model_copy(update=open_settings)

    def with_fixed(self, values: dict[str, Any]) -> Self:
        """A copy with `values`, which the starting model dictates and the user may not contradict."""
        for name, value in values.items():
            if getattr(self, name) not in (None, value):
                raise SettingsError(
                    f"{self.spelling(name)} is {getattr(self, name)}, but {self.model} was built with "
                    f"{value}. Leave the setting out."
                )
        return self.model_copy(update=values)

    def refuse(self, names: Iterable[str], reason: str) -> None:
        """Stop if one of these settings was given, rather than ignore it."""
        for name in names:
            if getattr(self, name) != type(self).model_fields[name].default:
                raise SettingsError(f"{self.spelling(name)} {reason}. Leave it out.")

    def with_epochs(self, epochs: int) -> Self:
        """A copy that stops after `epochs`, unless the user said when to stop."""
        if self.max_steps or self.max_minutes:
            return self
        return self.with_defaults(epochs=epochs)


class ResolvedSettings(TrainSettings):
    """What training runs with: `Task.start` has made every open choice."""

    model: str
    batch_size: int
    lr: float
    warmup: Annotated[float, BeforeValidator(lambda warmup: warmup or 0.0)] = (
        0.0  # a task need not choose one
    )
    best_by: str
