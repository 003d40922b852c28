# Generated from the declarations in api/ and config/: python docs/keywords.py
# fmt: off
# ruff: noqa

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin  # type: ignore[import-untyped, unused-ignore]

from glotfit import Model
from glotfit.api.results import Metrics
from glotfit.api.types import Text, Where

class TextClassifier(ClassifierMixin, BaseEstimator):
    """Fine-tunes a model on texts, as `glotfit train classify` does.

    Attributes:
        classes_: the labels, sorted and of their own type. For an indicator matrix, its column numbers
        model_: the fitted `glotfit.Model`
        metrics_: the run's metrics.json"""
    classes_: np.ndarray
    model_: Model
    metrics_: Metrics

    def __init__(
        self,
        *,
        out: Where | None = None,
        overwrite: bool = False,
        valid: Literal['none'] | None = None,
        model: Text | None = None,
        max_length: int | None = None,
        seed: int | None = None,
        device: Text | None = None,
        precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] | None = None,
        plain: bool | None = None,
        micro_batch_tokens: int | None = None,
        processes: int | None = None,
        threads: int | None = None,
        strategy: Literal["ddp", "fsdp", "deepspeed"] | None = None,
        zero_stage: int | None = None,
        deepspeed_config: Text | None = None,
        track: Literal["tensorboard", "wandb"] | Sequence[Literal["tensorboard", "wandb"]] | None = None,
        epochs: int | None = None,
        max_steps: int | None = None,
        max_minutes: float | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        head_lr: float | None = None,
        optimizer: Literal["adamw", "sgd", "adafactor"] | None = None,
        momentum: float | None = None,
        schedule: Literal["linear", "cosine", "constant", "plateau"] | None = None,
        warmup: float | None = None,
        plateau_factor: float | None = None,
        plateau_patience: int | None = None,
        weight_decay: float | None = None,
        clip: float | None = None,
        dropout: float | None = None,
        preset: Literal["none", "fast"] | None = None,
        freeze: Text | None = None,
        lora: int | None = None,
        ema: float | None = None,
        gradient_checkpointing: bool | None = None,
        eval_every: int | None = None,
        eval_minutes: float | None = None,
        best_by: Text | None = None,
        patience: int | None = None,
        save_every: int | None = None,
        save_minutes: float | None = None,
        keep_checkpoints: int | None = None,
        keep_texts: bool | None = None,
        log_every: int | None = None,
        embedding_size: int | None = None,
        hidden_size: int | None = None,
        layers: int | None = None,
        long_texts: Literal["cut", "windows"] | None = None,
        forget: bool | None = None,
        head: Literal["folded", "stock", "mean"] | None = None,
        refit: bool | None = None,
        folds: int | None = None,
        match_shares: bool | None = None,
        learn_names: bool | None = None,
        judged_epochs: int | None = None,
        head_dropout: float | None = None,
        balance: Literal["none", "label", "lang", "label-lang"] | None = None,
        label_smoothing: float | None = None,
        class_weights: Literal["none", "balanced"] | Mapping[str, float] | str | None = None,
        bidirectional: bool | None = None,
        vocabulary_size: int | None = None,
    ) -> None:
        """A setting that is None is left to glotfit.

        Args:
            out: keep the run, with its report, in this folder. By default no folder is left behind
            overwrite: replace another run that is in `out`
            valid: "none" holds out no rows, and so leaves the probabilities uncalibrated"""

    def fit(
        self,
        X: Iterable[Any],
        y: Any,
        sample_weight: Any = None,
    ) -> Self:
        """Train on the texts, or pairs of texts, in `X`.

        Args:
            X: any iterable of strings or of 2-tuples, or a table of one or two columns
            y: a label for each text, or a [texts, labels] matrix of zeros and ones
            sample_weight: each text's weight in the loss"""

    def predict_proba(
        self,
        X: Iterable[Any],
    ) -> np.ndarray:
        """[texts, classes], in the order of `classes_`. An empty text gets each class's share in training."""

    def predict(
        self,
        X: Iterable[Any],
    ) -> np.ndarray:
        """Each text's likeliest class or, after an indicator matrix, a [texts, labels] one."""
