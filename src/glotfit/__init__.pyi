# Generated from the declarations in api/ and config/: python docs/keywords.py
# fmt: off
# ruff: noqa

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from glotfit._version import __version__
from glotfit.api.results import Calibration, Check, Comparison, Predictions, Rows, Run, SplitScores
from glotfit.api.types import Data, Text, Where
from glotfit.errors import DataError, GlotfitError, Interrupted, ModelError, RunError, SettingsError

__all__ = ["DataError", "GlotfitError", "Interrupted", "Model", "ModelError", "Run", "RunError", "SettingsError", "__version__", "audit", "calibrate", "check", "compare", "dedupe", "demo", "distill", "evaluate", "export", "generate", "load", "mine", "predict", "resume", "search", "serve", "suggest", "train"]

def check(
    task: str | None = None,
    data: Data = None,
    *,
    config: Where | None = None,
    text: Text | Sequence[Text] | None = None,
    label: Text | Sequence[Text] | None = None,
    lang: Text | None = None,
    detect_lang: bool | None = None,
    id: Text | None = None,
    group: Text | None = None,
    split_column: Text | None = None,
    source_lang: Text | None = None,
    label_kind: Literal["binary", "multiclass", "multilabel", "regression"] | None = None,
    label_separator: Text | None = None,
    empty_labels: Literal["skip", "none"] | None = None,
    missing_labels: Text | None = None,
    merge_labels: bool | None = None,
    positive: Text | None = None,
    pending_records: bool | None = None,
    input_format: Text | None = None,
    encoding: Text | None = None,
    delimiter: Text | None = None,
    quote: Text | None = None,
    header: bool | None = None,
    extra_fields: Literal["join", "drop"] | None = None,
    sheet: Text | None = None,
    max_field_mb: float | None = None,
    max_nesting: int | None = None,
    max_expansion: int | None = None,
    max_labels: int | None = None,
    by: Text | None = None,
    valid: Data | None = None,
    test: Data | None = None,
    weight: Text | None = None,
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
    classes: Data | None = None,
    head: Literal["folded", "stock", "mean"] | None = None,
    refit: bool | None = None,
    folds: int | None = None,
    unlabelled: Data | None = None,
    match_shares: bool | None = None,
    learn_names: bool | None = None,
    judged_epochs: int | None = None,
    head_dropout: float | None = None,
    balance: Literal["none", "label", "lang", "label-lang"] | None = None,
    label_smoothing: float | None = None,
    class_weights: Literal["none", "balanced"] | Mapping[str, float] | str | None = None,
    bidirectional: bool | None = None,
    vocabulary_size: int | None = None,
    source: Text | None = None,
    target: Text | Sequence[Text] | None = None,
    score: Text | None = None,
    negative: Text | Sequence[Text] | None = None,
    target_lang: Text | None = None,
    check_alignment: bool | None = None,
    corpus: Data | None = None,
    qrels: Data | None = None,
    pooling: Literal["mean", "first"] | None = None,
    temperature: float | None = None,
    margin: float | None = None,
    sampling_temperature: float | None = None,
    teacher: Text | None = None,
    mine_negatives: int | None = None,
    dimensions: int | Sequence[int] | None = None,
    source_prompt: Text | None = None,
    target_prompt: Text | None = None,
    max_target_length: int | None = None,
    max_output_length: int | None = None,
    beams: int | None = None,
    prefix: Text | None = None,
    add_languages: bool | None = None,
    max_train_rows: int | None = None,
    max_valid_rows: int | None = None,
    max_test_rows: int | None = None,
    both_directions: bool | None = None,
    split_sentences: bool | None = None,
    protect_placeholders: bool | None = None,
    char_model: Text | Sequence[Text] | None = None,
    document_delimiter: Text | None = None,
    level: Literal["char", "word"] | None = None,
    cell: Literal["lstm", "gru"] | None = None,
    backward: bool | None = None,
    projection_size: int | None = None,
    sequence_length: int | None = None,
    max_sequence_length: int | None = None,
    dictionary: Text | None = None,
    min_count: int | None = None,
    random_case: bool | None = None,
) -> Check:
    """What is in my data, and what will go wrong?

    It takes the arguments of `train`, and ignores those that do not bear on the data.

    Args:
        task: classify | embed | translate | summarize | tag | lm
        data: files, folders or URLs; or a frame, an Arrow table, a dataset or a list of dicts
        config: a TOML or YAML file with any of these settings; keywords win over it"""

def train(
    task: str | None = None,
    data: Data = None,
    *,
    out: Where | None = None,
    config: Where | None = None,
    overwrite: bool = False,
    text: Text | Sequence[Text] | None = None,
    label: Text | Sequence[Text] | None = None,
    lang: Text | None = None,
    detect_lang: bool | None = None,
    id: Text | None = None,
    group: Text | None = None,
    split_column: Text | None = None,
    source_lang: Text | None = None,
    label_kind: Literal["binary", "multiclass", "multilabel", "regression"] | None = None,
    label_separator: Text | None = None,
    empty_labels: Literal["skip", "none"] | None = None,
    missing_labels: Text | None = None,
    merge_labels: bool | None = None,
    positive: Text | None = None,
    pending_records: bool | None = None,
    input_format: Text | None = None,
    encoding: Text | None = None,
    delimiter: Text | None = None,
    quote: Text | None = None,
    header: bool | None = None,
    extra_fields: Literal["join", "drop"] | None = None,
    sheet: Text | None = None,
    max_field_mb: float | None = None,
    max_nesting: int | None = None,
    max_expansion: int | None = None,
    max_labels: int | None = None,
    by: Text | None = None,
    valid: Data | None = None,
    test: Data | None = None,
    weight: Text | None = None,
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
    classes: Data | None = None,
    head: Literal["folded", "stock", "mean"] | None = None,
    refit: bool | None = None,
    folds: int | None = None,
    unlabelled: Data | None = None,
    match_shares: bool | None = None,
    learn_names: bool | None = None,
    judged_epochs: int | None = None,
    head_dropout: float | None = None,
    balance: Literal["none", "label", "lang", "label-lang"] | None = None,
    label_smoothing: float | None = None,
    class_weights: Literal["none", "balanced"] | Mapping[str, float] | str | None = None,
    bidirectional: bool | None = None,
    vocabulary_size: int | None = None,
    source: Text | None = None,
    target: Text | Sequence[Text] | None = None,
    score: Text | None = None,
    negative: Text | Sequence[Text] | None = None,
    target_lang: Text | None = None,
    check_alignment: bool | None = None,
    corpus: Data | None = None,
    qrels: Data | None = None,
    pooling: Literal["mean", "first"] | None = None,
    temperature: float | None = None,
    margin: float | None = None,
    sampling_temperature: float | None = None,
    teacher: Text | None = None,
    mine_negatives: int | None = None,
    dimensions: int | Sequence[int] | None = None,
    source_prompt: Text | None = None,
    target_prompt: Text | None = None,
    max_target_length: int | None = None,
    max_output_length: int | None = None,
    beams: int | None = None,
    prefix: Text | None = None,
    add_languages: bool | None = None,
    max_train_rows: int | None = None,
    max_valid_rows: int | None = None,
    max_test_rows: int | None = None,
    both_directions: bool | None = None,
    split_sentences: bool | None = None,
    protect_placeholders: bool | None = None,
    char_model: Text | Sequence[Text] | None = None,
    document_delimiter: Text | None = None,
    level: Literal["char", "word"] | None = None,
    cell: Literal["lstm", "gru"] | None = None,
    backward: bool | None = None,
    projection_size: int | None = None,
    sequence_length: int | None = None,
    max_sequence_length: int | None = None,
    dictionary: Text | None = None,
    min_count: int | None = None,
    random_case: bool | None = None,
) -> Run:
    """Check the data, train, keep the best weights, score them and write a report.

    Args:
        task: classify | embed | translate | summarize | tag | lm
        data: files, folders or URLs; or a frame, an Arrow table, a dataset or a list of dicts
        out: the run's folder; repeating the command resumes it
        config: a TOML or YAML file with any of these settings; keywords win over it
        overwrite: replace the run that is in the folder"""

def resume(
    run: Where,
    *,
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
) -> Run:
    """Go on after Ctrl-C, a crash or a move, or extend a run.

    A later `epochs`, `max_steps` or `max_minutes` extends it.

    Args:
        run: the run's folder"""

def evaluate(
    run: Where,
    data: Data,
    *,
    text: Text | Sequence[Text] | None = None,
    label: Text | Sequence[Text] | None = None,
    lang: Text | None = None,
    detect_lang: bool | None = None,
    id: Text | None = None,
    group: Text | None = None,
    split_column: Text | None = None,
    source: Text | None = None,
    target: Text | Sequence[Text] | None = None,
    score: Text | None = None,
    negative: Text | Sequence[Text] | None = None,
    source_lang: Text | None = None,
    target_lang: Text | None = None,
    label_kind: Literal["binary", "multiclass", "multilabel", "regression"] | None = None,
    label_separator: Text | None = None,
    empty_labels: Literal["skip", "none"] | None = None,
    missing_labels: Text | None = None,
    merge_labels: bool | None = None,
    check_alignment: bool | None = None,
    pending_records: bool | None = None,
    input_format: Text | None = None,
    encoding: Text | None = None,
    delimiter: Text | None = None,
    quote: Text | None = None,
    header: bool | None = None,
    extra_fields: Literal["join", "drop"] | None = None,
    sheet: Text | None = None,
    document_delimiter: Text | None = None,
    max_field_mb: float | None = None,
    max_nesting: int | None = None,
    max_expansion: int | None = None,
    max_labels: int | None = None,
    device: Text | None = None,
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] | None = None,
    plain: bool | None = None,
    micro_batch_tokens: int | None = None,
    processes: int | None = None,
    threads: int | None = None,
    task: Text | None = None,
    label_names: Text | Sequence[Text] | None = None,
    long_texts: Literal["cut", "windows"] | None = None,
    beams: int | None = None,
    max_output_length: int | None = None,
    split_sentences: bool | None = None,
    protect_placeholders: bool | None = None,
    by: Text | None = None,
    corpus: Data | None = None,
    qrels: Data | None = None,
    dimensions: int | Sequence[int] | None = None,
) -> SplitScores:
    """Scores on labelled data, overall and for each language.

    Rows that the model has learned are left out, and counted in `learned_rows`.

    Args:
        run: a run, a model folder, an export, or a model's name on the hub
        data: files, folders or URLs; or a frame, an Arrow table, a dataset or a list of dicts"""

def predict(
    run: Where,
    data: Data,
    *,
    out: Where | None = None,
    text: Text | Sequence[Text] | None = None,
    lang: Text | None = None,
    detect_lang: bool | None = None,
    id: Text | None = None,
    source: Text | None = None,
    source_lang: Text | None = None,
    target_lang: Text | None = None,
    positive: Text | None = None,
    pending_records: bool | None = None,
    input_format: Text | None = None,
    encoding: Text | None = None,
    delimiter: Text | None = None,
    quote: Text | None = None,
    header: bool | None = None,
    extra_fields: Literal["join", "drop"] | None = None,
    sheet: Text | None = None,
    max_field_mb: float | None = None,
    max_nesting: int | None = None,
    max_expansion: int | None = None,
    device: Text | None = None,
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] | None = None,
    plain: bool | None = None,
    micro_batch_tokens: int | None = None,
    processes: int | None = None,
    threads: int | None = None,
    task: Text | None = None,
    label_names: Text | Sequence[Text] | None = None,
    long_texts: Literal["cut", "windows"] | None = None,
    beams: int | None = None,
    max_output_length: int | None = None,
    split_sentences: bool | None = None,
    protect_placeholders: bool | None = None,
    top_k: int | None = None,
    min_probability: float | None = None,
    explain: bool | None = None,
    prompt_name: Text | None = None,
    keep: Text | Sequence[Text] | None = None,
    paragraphs: bool | None = None,
    submission: bool | None = None,
    normalize: bool | None = None,
    dimensions: int | None = None,
) -> Predictions:
    """One result for each input row, in input order.

    The results are those of `Model.predict`. Here a string is always a path. For texts, call
    `glotfit.load(run)(texts)`.

    Args:
        run: a run, a model folder, an export, or a model's name on the hub
        data: files, folders or URLs; or a frame, an Arrow table, a dataset or a list of dicts
        out: write the rows to this file, in the format that its ending names, and return None"""

def generate(
    run: Where,
    prompt: str = '',
    *,
    length: int | None = None,
    temperature: float | None = None,
    seed: int | None = None,
) -> str:
    """Sample text from a language model.

    It returns the prompt with its continuation.

    Args:
        run: the run's folder
        prompt: text to go on from"""

def calibrate(
    run: Where,
    data: Data = None,
    *,
    text: Text | Sequence[Text] | None = None,
    label: Text | Sequence[Text] | None = None,
    lang: Text | None = None,
    detect_lang: bool | None = None,
    id: Text | None = None,
    group: Text | None = None,
    split_column: Text | None = None,
    source_lang: Text | None = None,
    label_kind: Literal["binary", "multiclass", "multilabel", "regression"] | None = None,
    label_separator: Text | None = None,
    empty_labels: Literal["skip", "none"] | None = None,
    missing_labels: Text | None = None,
    merge_labels: bool | None = None,
    positive: Text | None = None,
    pending_records: bool | None = None,
    input_format: Text | None = None,
    encoding: Text | None = None,
    delimiter: Text | None = None,
    quote: Text | None = None,
    header: bool | None = None,
    extra_fields: Literal["join", "drop"] | None = None,
    sheet: Text | None = None,
    max_field_mb: float | None = None,
    max_nesting: int | None = None,
    max_expansion: int | None = None,
    max_labels: int | None = None,
    device: Text | None = None,
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] | None = None,
    plain: bool | None = None,
    micro_batch_tokens: int | None = None,
    processes: int | None = None,
    threads: int | None = None,
    target_precision: float | None = None,
    max_error: float | None = None,
    reset: bool | None = None,
) -> Calibration:
    """Refit a classifier's probabilities, and choose its thresholds or when it abstains.

    Args:
        run: the run's folder
        data: labelled data; by default the rows named last time, or the validation rows"""

def audit(
    data: Data,
    *,
    out: Where | None = None,
    text: Text | Sequence[Text] | None = None,
    label: Text | Sequence[Text] | None = None,
    lang: Text | None = None,
    detect_lang: bool | None = None,
    id: Text | None = None,
    group: Text | None = None,
    split_column: Text | None = None,
    source_lang: Text | None = None,
    label_kind: Literal["binary", "multiclass", "multilabel", "regression"] | None = None,
    label_separator: Text | None = None,
    empty_labels: Literal["skip", "none"] | None = None,
    missing_labels: Text | None = None,
    merge_labels: bool | None = None,
    pending_records: bool | None = None,
    input_format: Text | None = None,
    encoding: Text | None = None,
    delimiter: Text | None = None,
    quote: Text | None = None,
    header: bool | None = None,
    extra_fields: Literal["join", "drop"] | None = None,
    sheet: Text | None = None,
    max_field_mb: float | None = None,
    max_nesting: int | None = None,
    max_expansion: int | None = None,
    max_labels: int | None = None,
    device: Text | None = None,
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] | None = None,
    plain: bool | None = None,
    micro_batch_tokens: int | None = None,
    threads: int | None = None,
    count: int | None = None,
    model: Text | None = None,
    max_length: int | None = None,
    folds: int | None = None,
    seed: int | None = None,
) -> Rows:
    """Which labels are probably wrong?

    The most doubtful row comes first, and its `score` is the probability that its label is wrong.
    Of a run with folds, the out-of-fold predictions are used.

    Args:
        data: a run, or files, folders or URLs; or a frame, an Arrow table, a dataset or a list of dicts
        out: write the rows to this file, in the format that its ending names, and return None"""

def suggest(
    run: Where,
    data: Data,
    *,
    out: Where | None = None,
    text: Text | Sequence[Text] | None = None,
    lang: Text | None = None,
    detect_lang: bool | None = None,
    id: Text | None = None,
    source_lang: Text | None = None,
    pending_records: bool | None = None,
    input_format: Text | None = None,
    encoding: Text | None = None,
    delimiter: Text | None = None,
    quote: Text | None = None,
    header: bool | None = None,
    extra_fields: Literal["join", "drop"] | None = None,
    sheet: Text | None = None,
    max_field_mb: float | None = None,
    max_nesting: int | None = None,
    max_expansion: int | None = None,
    device: Text | None = None,
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] | None = None,
    plain: bool | None = None,
    micro_batch_tokens: int | None = None,
    processes: int | None = None,
    threads: int | None = None,
    task: Text | None = None,
    label_names: Text | Sequence[Text] | None = None,
    count: int,
    keep: Text | Sequence[Text] | None = None,
) -> Rows:
    """Which rows should I label next?

    Of the unlabelled rows in `data`, it chooses uncertain and varied ones, spread over the languages.

    Args:
        run: a run, a model folder, an export, or a model's name on the hub
        data: files, folders or URLs; or a frame, an Arrow table, a dataset or a list of dicts
        out: write the rows to this file, in the format that its ending names, and return None"""

def search(
    run: Where,
    corpus: Data,
    *,
    queries: Data = None,
    out: Where | None = None,
    text: Text | Sequence[Text] | None = None,
    lang: Text | None = None,
    id: Text | None = None,
    source: Text | None = None,
    source_lang: Text | None = None,
    pending_records: bool | None = None,
    input_format: Text | None = None,
    encoding: Text | None = None,
    delimiter: Text | None = None,
    quote: Text | None = None,
    header: bool | None = None,
    extra_fields: Literal["join", "drop"] | None = None,
    sheet: Text | None = None,
    max_field_mb: float | None = None,
    max_nesting: int | None = None,
    max_expansion: int | None = None,
    device: Text | None = None,
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] | None = None,
    plain: bool | None = None,
    micro_batch_tokens: int | None = None,
    threads: int | None = None,
    task: Text | None = None,
    long_texts: Literal["cut", "windows"] | None = None,
    dimensions: int | None = None,
    query: Text | Sequence[Text] | None = None,
    top_k: int | None = None,
    keep: Text | Sequence[Text] | None = None,
) -> Rows:
    """The texts of a corpus that are nearest to a query, in any language.

    There is a row for each hit of each query, the best first. `score` is the cosine.

    Args:
        run: a run, a model folder, an export, or a model's name on the hub
        corpus: files, folders or URLs; or a frame, an Arrow table, a dataset or a list of dicts
        queries: in place of `query`: a file or a table of queries, or a list of texts
        out: write the rows to this file, in the format that its ending names, and return None"""

def mine(
    run: Where,
    source: Data,
    target: Data,
    *,
    out: Where | None = None,
    text: Text | Sequence[Text] | None = None,
    lang: Text | None = None,
    source_lang: Text | None = None,
    target_lang: Text | None = None,
    pending_records: bool | None = None,
    input_format: Text | None = None,
    encoding: Text | None = None,
    delimiter: Text | None = None,
    quote: Text | None = None,
    header: bool | None = None,
    extra_fields: Literal["join", "drop"] | None = None,
    sheet: Text | None = None,
    max_field_mb: float | None = None,
    max_nesting: int | None = None,
    max_expansion: int | None = None,
    device: Text | None = None,
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] | None = None,
    plain: bool | None = None,
    micro_batch_tokens: int | None = None,
    threads: int | None = None,
    task: Text | None = None,
    long_texts: Literal["cut", "windows"] | None = None,
    dimensions: int | None = None,
    threshold: float | None = None,
) -> Rows:
    """Find the translations in two collections that are not aligned.

    The surest pair comes first. `train` can read the rows.

    Args:
        run: a run, a model folder, an export, or a model's name on the hub
        source: files, folders or URLs; or a frame, an Arrow table, a dataset or a list of dicts
        target: the other collection
        out: write the rows to this file, in the format that its ending names, and return None"""

def dedupe(
    run: Where,
    data: Data,
    *,
    out: Where | None = None,
    text: Text | Sequence[Text] | None = None,
    lang: Text | None = None,
    id: Text | None = None,
    source_lang: Text | None = None,
    pending_records: bool | None = None,
    input_format: Text | None = None,
    encoding: Text | None = None,
    delimiter: Text | None = None,
    quote: Text | None = None,
    header: bool | None = None,
    extra_fields: Literal["join", "drop"] | None = None,
    sheet: Text | None = None,
    max_field_mb: float | None = None,
    max_nesting: int | None = None,
    max_expansion: int | None = None,
    device: Text | None = None,
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] | None = None,
    plain: bool | None = None,
    micro_batch_tokens: int | None = None,
    threads: int | None = None,
    task: Text | None = None,
    long_texts: Literal["cut", "windows"] | None = None,
    dimensions: int | None = None,
    threshold: float | None = None,
    keep: Text | Sequence[Text] | None = None,
) -> Rows:
    """Group near-duplicates, across languages too.

    Each row comes back with its `group`.

    Args:
        run: a run, a model folder, an export, or a model's name on the hub
        data: files, folders or URLs; or a frame, an Arrow table, a dataset or a list of dicts
        out: write the rows to this file, in the format that its ending names, and return None"""

def compare(
    *runs: Where | Iterable[Where],
    text: Text | Sequence[Text] | None = None,
    label: Text | Sequence[Text] | None = None,
    lang: Text | None = None,
    detect_lang: bool | None = None,
    id: Text | None = None,
    group: Text | None = None,
    split_column: Text | None = None,
    source: Text | None = None,
    target: Text | Sequence[Text] | None = None,
    score: Text | None = None,
    negative: Text | Sequence[Text] | None = None,
    source_lang: Text | None = None,
    target_lang: Text | None = None,
    label_kind: Literal["binary", "multiclass", "multilabel", "regression"] | None = None,
    label_separator: Text | None = None,
    empty_labels: Literal["skip", "none"] | None = None,
    missing_labels: Text | None = None,
    merge_labels: bool | None = None,
    check_alignment: bool | None = None,
    pending_records: bool | None = None,
    input_format: Text | None = None,
    encoding: Text | None = None,
    delimiter: Text | None = None,
    quote: Text | None = None,
    header: bool | None = None,
    extra_fields: Literal["join", "drop"] | None = None,
    sheet: Text | None = None,
    document_delimiter: Text | None = None,
    max_field_mb: float | None = None,
    max_nesting: int | None = None,
    max_expansion: int | None = None,
    max_labels: int | None = None,
    device: Text | None = None,
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] | None = None,
    plain: bool | None = None,
    micro_batch_tokens: int | None = None,
    processes: int | None = None,
    threads: int | None = None,
    long_texts: Literal["cut", "windows"] | None = None,
    beams: int | None = None,
    max_output_length: int | None = None,
    split_sentences: bool | None = None,
    protect_placeholders: bool | None = None,
    corpus: Data | None = None,
    qrels: Data | None = None,
    data: Data | None = None,
    split: Literal["test", "valid"] | None = None,
) -> Comparison:
    """Which run is better, and is it more than noise?

    It gives the settings that differ, and each later run's paired difference from the first.
    With `data`, the runs are scored on those of its rows that none of them has learned.

    Args:
        runs: each later run is held against the first"""

def distill(
    run: Where,
    data: Data = None,
    *,
    text: Text | Sequence[Text] | None = None,
    label: Text | Sequence[Text] | None = None,
    lang: Text | None = None,
    detect_lang: bool | None = None,
    id: Text | None = None,
    group: Text | None = None,
    split_column: Text | None = None,
    source: Text | None = None,
    target: Text | Sequence[Text] | None = None,
    score: Text | None = None,
    negative: Text | Sequence[Text] | None = None,
    source_lang: Text | None = None,
    target_lang: Text | None = None,
    label_kind: Literal["binary", "multiclass", "multilabel", "regression"] | None = None,
    label_separator: Text | None = None,
    empty_labels: Literal["skip", "none"] | None = None,
    missing_labels: Text | None = None,
    merge_labels: bool | None = None,
    positive: Text | None = None,
    check_alignment: bool | None = None,
    pending_records: bool | None = None,
    input_format: Text | None = None,
    encoding: Text | None = None,
    delimiter: Text | None = None,
    quote: Text | None = None,
    header: bool | None = None,
    extra_fields: Literal["join", "drop"] | None = None,
    sheet: Text | None = None,
    max_field_mb: float | None = None,
    max_nesting: int | None = None,
    max_expansion: int | None = None,
    max_labels: int | None = None,
    by: Text | None = None,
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
    task: Text | None = None,
    label_names: Text | Sequence[Text] | None = None,
    student: Text,
    out: Text | None = None,
    overwrite: bool | None = None,
    valid: Data | None = None,
    test: Data | None = None,
    seed: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    head_lr: float | None = None,
    schedule: Literal["linear", "cosine", "constant", "plateau"] | None = None,
    warmup: float | None = None,
    eval_every: int | None = None,
    best_by: Text | None = None,
    patience: int | None = None,
    save_every: int | None = None,
    keep_checkpoints: int | None = None,
    keep_texts: bool | None = None,
) -> Run:
    """Train a small, fast student on a classifier's or an embedder's outputs.

    `run` is the teacher. One that is no run needs some `data`.

    Args:
        run: a run, a model folder, an export, or a model's name on the hub
        data: more texts to learn from; they need no labels"""

def export(
    run: Where,
    *,
    text: Text | Sequence[Text] | None = None,
    label: Text | Sequence[Text] | None = None,
    lang: Text | None = None,
    detect_lang: bool | None = None,
    id: Text | None = None,
    group: Text | None = None,
    split_column: Text | None = None,
    source: Text | None = None,
    target: Text | Sequence[Text] | None = None,
    score: Text | None = None,
    negative: Text | Sequence[Text] | None = None,
    source_lang: Text | None = None,
    target_lang: Text | None = None,
    label_kind: Literal["binary", "multiclass", "multilabel", "regression"] | None = None,
    label_separator: Text | None = None,
    empty_labels: Literal["skip", "none"] | None = None,
    missing_labels: Text | None = None,
    merge_labels: bool | None = None,
    positive: Text | None = None,
    check_alignment: bool | None = None,
    pending_records: bool | None = None,
    input_format: Text | None = None,
    encoding: Text | None = None,
    delimiter: Text | None = None,
    quote: Text | None = None,
    header: bool | None = None,
    extra_fields: Literal["join", "drop"] | None = None,
    sheet: Text | None = None,
    document_delimiter: Text | None = None,
    max_field_mb: float | None = None,
    max_nesting: int | None = None,
    max_expansion: int | None = None,
    max_labels: int | None = None,
    task: Text | None = None,
    label_names: Text | Sequence[Text] | None = None,
    format: Literal["hf", "onnx", "ctranslate2", "flair"],
    out: Text,
    int8: bool | None = None,
    trim: bool | None = None,
    data: Data | None = None,
    check_rows: int | None = None,
) -> Path | Any:
    """Write the model in another tool's format, and check it.

    It returns the folder, or Flair's file. For a remote `out`, it returns the URL as a string.

    Args:
        run: a run, a model folder, an export, or a model's name on the hub"""

def serve(
    run: Where,
    *,
    device: Text | None = None,
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] | None = None,
    plain: bool | None = None,
    micro_batch_tokens: int | None = None,
    processes: int | None = None,
    threads: int | None = None,
    task: Text | None = None,
    label_names: Text | Sequence[Text] | None = None,
    long_texts: Literal["cut", "windows"] | None = None,
    beams: int | None = None,
    max_output_length: int | None = None,
    split_sentences: bool | None = None,
    protect_placeholders: bool | None = None,
    top_k: int | None = None,
    min_probability: float | None = None,
    explain: bool | None = None,
    prompt_name: Text | None = None,
    host: Text | None = None,
    port: int | None = None,
    allow_host: Text | Sequence[Text] | None = None,
    auth: bool | None = None,
    engine: Literal["auto", "torch", "onnx", "ctranslate2"] | None = None,
    source_lang: Text | None = None,
    detect_lang: bool | None = None,
    target_lang: Text | None = None,
    positive: Text | None = None,
    max_body_bytes: int | None = None,
    max_texts: int | None = None,
    max_queue: int | None = None,
) -> None:
    """Answer over HTTP, with a page to try the model.

    It returns after SIGTERM or Ctrl-C, once the accepted requests are answered or five seconds have passed.

    Args:
        run: a run, a model folder, an export, or a model's name on the hub"""

def demo(
    out: Where = 'runs/demo',
) -> Run:
    """Train on the bundled sample and show the result.

    Args:
        out: the run's folder (default: runs/demo)"""

def load(
    run: Where,
    *,
    device: Text | None = None,
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] | None = None,
    plain: bool | None = None,
    micro_batch_tokens: int | None = None,
    processes: int | None = None,
    threads: int | None = None,
    task: Text | None = None,
    label_names: Text | Sequence[Text] | None = None,
) -> Model:
    """The model of a run or of a model folder, local or remote, or the hub's model of this name."""

class Model:
    """A trained model, as `glotfit.load` gives it. Call it with texts. Threads may share it."""

    def __init__(
        self,
        run: Where,
        *,
        device: Text | None = None,
        precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] | None = None,
        plain: bool | None = None,
        micro_batch_tokens: int | None = None,
        processes: int | None = None,
        threads: int | None = None,
        task: Text | None = None,
        label_names: Text | Sequence[Text] | None = None,
    ) -> None:
        """Keyword Args:
            device: auto, cpu, cuda, cuda:N, mps or xla (default: auto)
            precision: auto|fp32|bf16|fp16|int8: number format; int8 multiplies in 8 bits on a CPU; auto is bf16 where the hardware has it, else fp32, and in training int8 where that is faster and as good (default: auto)
            plain: turn the fast path off, and use the stock padded forward pass
            micro_batch_tokens: most tokens in one forward pass; lower it to save memory
            processes: worker processes to start on this machine, such as one for each GPU
            threads: CPU threads of each process; by default the cores that it may use
            task: the task of a hub model or folder whose files do not say
            label_names: your names for such a classifier's outputs, in their order and with commas between"""

    @property
    def task(
        self,
    ) -> str:
        """The name of the task that it was trained for, such as "classify"."""

    @property
    def labels(
        self,
    ) -> list[str] | Any:
        """A classifier's labels, in the order of the columns of `predict_proba`. None for other models."""

    def __call__(
        self,
        texts: Iterable[Any],
        *,
        detect_lang: bool | None = None,
        source_lang: Text | None = None,
        target_lang: Text | None = None,
        device: Text | None = None,
        precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] | None = None,
        plain: bool | None = None,
        micro_batch_tokens: int | None = None,
        threads: int | None = None,
        task: Text | None = None,
        label_names: Text | Sequence[Text] | None = None,
        long_texts: Literal["cut", "windows"] | None = None,
        beams: int | None = None,
        max_output_length: int | None = None,
        split_sentences: bool | None = None,
        protect_placeholders: bool | None = None,
        top_k: int | None = None,
        min_probability: float | None = None,
        explain: bool | None = None,
        prompt_name: Text | None = None,
        normalize: bool | None = None,
        dimensions: int | None = None,
    ) -> Predictions:
        """One result for each text, in order. A string is always a text: never a file, a folder or a URL.

        A classifier and a language model give a list of dicts, an embedder one array, and a model that
        translates or summarizes a list of strings.

        Args:
            texts: one string, or any iterable of them. None, NaN and pandas' NA get an empty result.
                For a classifier, an item may be a pair of texts, as a 2-tuple"""

    def predict_proba(
        self,
        texts: Iterable[Any],
        *,
        detect_lang: bool | None = None,
        source_lang: Text | None = None,
        device: Text | None = None,
        precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] | None = None,
        plain: bool | None = None,
        micro_batch_tokens: int | None = None,
        threads: int | None = None,
        task: Text | None = None,
        label_names: Text | Sequence[Text] | None = None,
        long_texts: Literal["cut", "windows"] | None = None,
    ) -> Any:
        """A classifier's probabilities: a [texts, labels] numpy array, in the order of `labels`.

        Args:
            texts: as for `model(texts)`. An empty one gets a row of NaN"""

    def predict(
        self,
        data: Data,
        out: Where | None = None,
        *,
        text: Text | Sequence[Text] | None = None,
        lang: Text | None = None,
        detect_lang: bool | None = None,
        id: Text | None = None,
        source: Text | None = None,
        source_lang: Text | None = None,
        target_lang: Text | None = None,
        positive: Text | None = None,
        pending_records: bool | None = None,
        input_format: Text | None = None,
        encoding: Text | None = None,
        delimiter: Text | None = None,
        quote: Text | None = None,
        header: bool | None = None,
        extra_fields: Literal["join", "drop"] | None = None,
        sheet: Text | None = None,
        max_field_mb: float | None = None,
        max_nesting: int | None = None,
        max_expansion: int | None = None,
        device: Text | None = None,
        precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] | None = None,
        plain: bool | None = None,
        micro_batch_tokens: int | None = None,
        processes: int | None = None,
        threads: int | None = None,
        task: Text | None = None,
        label_names: Text | Sequence[Text] | None = None,
        long_texts: Literal["cut", "windows"] | None = None,
        beams: int | None = None,
        max_output_length: int | None = None,
        split_sentences: bool | None = None,
        protect_placeholders: bool | None = None,
        top_k: int | None = None,
        min_probability: float | None = None,
        explain: bool | None = None,
        prompt_name: Text | None = None,
        keep: Text | Sequence[Text] | None = None,
        paragraphs: bool | None = None,
        submission: bool | None = None,
        normalize: bool | None = None,
        dimensions: int | None = None,
    ) -> Predictions:
        """One result for each row, in order, in the form that `model(texts)` gives.

        Args:
            data: a path or a URL, a table, or a list of texts. A lone string is always a path
            out: write the results to this file, in the format that its ending names, and return None.
                "-" is standard output"""

    def transform(
        self,
        frame: Data,
        *,
        text: Text | Sequence[Text] | None = None,
        lang: Text | None = None,
        detect_lang: bool | None = None,
        source: Text | None = None,
        source_lang: Text | None = None,
        target_lang: Text | None = None,
        max_field_mb: float | None = None,
        device: Text | None = None,
        precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] | None = None,
        plain: bool | None = None,
        micro_batch_tokens: int | None = None,
        threads: int | None = None,
        task: Text | None = None,
        label_names: Text | Sequence[Text] | None = None,
        long_texts: Literal["cut", "windows"] | None = None,
        beams: int | None = None,
        max_output_length: int | None = None,
        split_sentences: bool | None = None,
        protect_placeholders: bool | None = None,
        top_k: int | None = None,
        min_probability: float | None = None,
        explain: bool | None = None,
        prompt_name: Text | None = None,
        normalize: bool | None = None,
        dimensions: int | None = None,
    ) -> Data:
        """A new table of the same kind: its own columns and index, and then the columns of `predict`.

        Args:
            frame: a pandas or polars DataFrame, or an Arrow table. `text` names its column of texts"""

    def evaluate(
        self,
        data: Data,
        *,
        text: Text | Sequence[Text] | None = None,
        label: Text | Sequence[Text] | None = None,
        lang: Text | None = None,
        detect_lang: bool | None = None,
        id: Text | None = None,
        group: Text | None = None,
        split_column: Text | None = None,
        source: Text | None = None,
        target: Text | Sequence[Text] | None = None,
        score: Text | None = None,
        negative: Text | Sequence[Text] | None = None,
        source_lang: Text | None = None,
        target_lang: Text | None = None,
        label_kind: Literal["binary", "multiclass", "multilabel", "regression"] | None = None,
        label_separator: Text | None = None,
        empty_labels: Literal["skip", "none"] | None = None,
        missing_labels: Text | None = None,
        merge_labels: bool | None = None,
        check_alignment: bool | None = None,
        pending_records: bool | None = None,
        input_format: Text | None = None,
        encoding: Text | None = None,
        delimiter: Text | None = None,
        quote: Text | None = None,
        header: bool | None = None,
        extra_fields: Literal["join", "drop"] | None = None,
        sheet: Text | None = None,
        document_delimiter: Text | None = None,
        max_field_mb: float | None = None,
        max_nesting: int | None = None,
        max_expansion: int | None = None,
        max_labels: int | None = None,
        device: Text | None = None,
        precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] | None = None,
        plain: bool | None = None,
        micro_batch_tokens: int | None = None,
        processes: int | None = None,
        threads: int | None = None,
        task: Text | None = None,
        label_names: Text | Sequence[Text] | None = None,
        long_texts: Literal["cut", "windows"] | None = None,
        beams: int | None = None,
        max_output_length: int | None = None,
        split_sentences: bool | None = None,
        protect_placeholders: bool | None = None,
        by: Text | None = None,
        corpus: Data | None = None,
        qrels: Data | None = None,
        dimensions: int | Sequence[int] | None = None,
    ) -> SplitScores:
        """Scores on labelled data, as in metrics.json. Rows that the model has learned are left out."""

    def generate(
        self,
        prompt: str = '',
        *,
        length: int | None = None,
        temperature: float | None = None,
        seed: int | None = None,
    ) -> str:
        """The prompt with a language model's continuation."""

    def word_vectors(
        self,
        sentences: list[list[str]],
    ) -> list[Any]:
        """From a language model: for each sentence, given as its words, a [words, width] numpy array."""
