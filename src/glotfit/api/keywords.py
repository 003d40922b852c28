"""The keywords of the public functions. Generated from the settings classes: python docs/keywords.py"""

# fmt: off
# ruff: noqa: E501

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, TypedDict

from glotfit.api.support import Data, Text


class DataKeywords(TypedDict, total=False):
    text: Annotated[Text | Sequence[Text] | None, "column with the text; repeat to classify pairs of texts"]
    label: Annotated[Text | Sequence[Text] | None, "column with the label; repeat for multi-label"]
    lang: Annotated[Text | None, "column with each row's language"]
    id: Annotated[Text | None, "column with each row's id"]
    group: Annotated[Text | None, "column whose equal values stay on one side of the split"]
    source: Annotated[Text | None, "column with the first text of a pair"]
    target: Annotated[Text | Sequence[Text] | None, "column with the second text; repeat for several references"]
    score: Annotated[Text | None, "column with a pair's similarity score"]
    negative: Annotated[Text | Sequence[Text] | None, "column with hard negatives; repeat for several"]
    source_lang: Annotated[Text | None, "source language: a code, codes with commas, or all"]
    target_lang: Annotated[Text | None, "target language: a code, codes with commas, or all"]
    label_kind: Annotated[Literal["binary", "multiclass", "multilabel", "regression"] | None, "binary|multiclass|multilabel|regression: the kind of label, in place of the inferred one"]
    label_separator: Annotated[Text | None, "what joins several labels in one cell, such as '#' or space; or none"]
    empty_labels: Annotated[Literal["skip", "none"] | None, "skip|none: skip a row that has no label, or keep it as a multi-label row that has none (default: skip)"]
    input_format: Annotated[Text | None, "file format, in place of the detected one"]
    encoding: Annotated[Text | None, "text encoding, such as utf-8 or cp1252"]
    delimiter: Annotated[Text | None, "field separator, such as ';' or tab"]
    quote: Annotated[Text | None, "quote character, or none"]
    header: Annotated[bool | None, "whether the table has a row of column names"]
    sheet: Annotated[Text | None, "spreadsheet tab: a name, or a position counted from 1"]
    document_delimiter: Annotated[Text | None, "what separates a language model's documents; \\n is a line break"]
    max_field_mb: Annotated[float | None, "limit on one field, line or record, in megabytes (default: 32)"]
    max_nesting: Annotated[int | None, "limit on the depth of JSON and XML (default: 64)"]
    max_expansion: Annotated[int | None, "limit on how many times an archive may grow (default: 200)"]
    max_labels: Annotated[int | None, "limit on the number of different labels (default: 20000)"]


class DeviceKeywords(TypedDict, total=False):
    device: Annotated[Text | None, "auto, cpu, cuda, cuda:N, mps or xla (default: auto)"]
    precision: Annotated[Literal["auto", "fp32", "bf16", "fp16"] | None, "auto|fp32|bf16|fp16: number format; auto is bf16 where the hardware has it, else fp32 (default: auto)"]
    plain: Annotated[bool | None, "turn the fast path off, and use the stock padded forward pass"]
    micro_batch_tokens: Annotated[int | None, "most tokens in one forward pass; lower it to save memory"]
    processes: Annotated[int | None, "worker processes to start on this machine, such as one for each GPU"]
    threads: Annotated[int | None, "CPU threads of each process; by default the cores that it may use"]


class ModelKeywords(TypedDict, total=False):
    task: Annotated[Text | None, "the task of a hub model or folder whose files do not say"]
    label_names: Annotated[Text | Sequence[Text] | None, "your names for such a classifier's outputs, in their order and with commas between"]


class LoadKeywords(DeviceKeywords, ModelKeywords, total=False):
    pass


class BackendKeywords(DeviceKeywords, total=False):
    strategy: Annotated[Literal["ddp", "fsdp", "deepspeed"] | None, "ddp|fsdp|deepspeed: how several processes share the model (default: ddp)"]
    zero_stage: Annotated[int | None, "DeepSpeed's ZeRO stage; by default 2"]
    deepspeed_config: Annotated[Text | None, "your own DeepSpeed configuration, a JSON file"]
    track: Annotated[Literal["tensorboard", "wandb"] | Sequence[Literal["tensorboard", "wandb"]] | None, "also log the training curves to tensorboard or wandb"]


class StopKeywords(TypedDict, total=False):
    epochs: Annotated[int | None, "passes over the training data; by default chosen from its size"]
    max_steps: Annotated[int | None, "stop after this many optimizer steps"]
    max_minutes: Annotated[float | None, "stop after this many minutes, summed over resumes"]


class TrainKeywords(DataKeywords, BackendKeywords, StopKeywords, total=False):
    by: Annotated[Text | None, "also give the scores for each value of this column"]
    valid: Annotated[Data | None, "validation data, or none; by default a tenth of the training data"]
    test: Annotated[Data | None, "test data, scored once with the best weights"]
    weight: Annotated[Text | None, "classify: column with each row's weight in the loss"]
    model: Annotated[Text | None, "the model to start from: a hub name, a folder or URL, an earlier run, or lstm"]
    max_length: Annotated[int | None, "most tokens of a text; longer texts are truncated"]
    seed: Annotated[int | None, "random seed of the split, shuffling, new weights and dropout"]
    batch_size: Annotated[int | None, "examples in one optimizer step, summed over all processes"]
    lr: Annotated[float | None, "peak learning rate"]
    head_lr: Annotated[float | None, "peak learning rate of the head, the layers on top of the model"]
    optimizer: Annotated[Literal["adamw", "sgd", "adafactor"] | None, "adamw|sgd|adafactor: the optimizer (default: adamw)"]
    momentum: Annotated[float | None, "momentum of SGD (default: 0.9)"]
    schedule: Annotated[Literal["linear", "cosine", "constant", "plateau"] | None, "linear|cosine|constant|plateau: how the learning rate falls after the warm-up (default: linear)"]
    warmup: Annotated[float | None, "learning-rate warm-up: a share of the run if below 1, else steps"]
    plateau_factor: Annotated[float | None, "what a plateau multiplies the learning rate by (default: 0.5)"]
    plateau_patience: Annotated[int | None, "evaluations without a better score that make a plateau (default: 2)"]
    weight_decay: Annotated[float | None, "weight decay; never on embeddings, biases or norms (default: 0.01)"]
    clip: Annotated[float | None, "largest gradient norm; 0 turns clipping off (default: 1.0)"]
    dropout: Annotated[float | None, "dropout probability of every layer; by default the model's own"]
    preset: Annotated[Literal["none", "fast"] | None, "none|fast: fast: classify and embed freeze the lower half of the layers (default: none)"]
    freeze: Annotated[Text | None, "what not to train: embeddings, N for those and the lowest N layers, or body (encoder) (default: none)"]
    lora: Annotated[int | None, "train LoRA adapters of this rank, such as 16, and save them merged"]
    ema: Annotated[float | None, "keep a moving average of the weights with this decay, such as 0.999"]
    gradient_checkpointing: Annotated[bool | None, "recompute activations to save memory"]
    eval_every: Annotated[int | None, "steps between evaluations; by default each epoch"]
    eval_minutes: Annotated[float | None, "most minutes between evaluations, unless eval_every is set (default: 30)"]
    best_by: Annotated[Text | None, "the validation score that chooses the best weights"]
    patience: Annotated[int | None, "stop early after this many evaluations without a better score"]
    save_every: Annotated[int | None, "steps between checkpoints; by default each epoch"]
    save_minutes: Annotated[float | None, "most minutes between checkpoints (default: 10)"]
    keep_checkpoints: Annotated[int | None, "how many checkpoints to keep (default: 2)"]
    keep_texts: Annotated[bool | None, "store your texts in predictions/ and the report; turn it off to share a run (default: True)"]
    log_every: Annotated[int | None, "steps between lines of log.jsonl (default: 1)"]
    embedding_size: Annotated[int | None, "[classify, tag, lm] recurrent models: width of the embeddings"]
    hidden_size: Annotated[int | None, "[classify, tag, lm] recurrent models: width of the hidden state"]
    layers: Annotated[int | None, "[classify, tag, lm] recurrent models: number of layers"]
    long_texts: Annotated[Literal["cut", "windows"] | None, "[classify, embed] cut texts at --max-length (the default), or read them in overlapping windows"]
    head: Annotated[Literal["folded", "stock", "mean"] | None, "[classify] folded: mean pooling inside a stock model, the default where the model allows; stock: the library's own; mean: mean pooling in a file of its own"]
    refit: Annotated[bool | None, "[classify] end by learning from the held-out rows too; by default where there are few rows"]
    folds: Annotated[int | None, "[classify] score every row by K-fold cross-validation, and then train on all rows"]
    unlabelled: Annotated[Data | None, "[classify] self-train on these texts too, with the labels that a first model gives them"]
    match_shares: Annotated[bool | None, "[classify] assume that a language with only unlabelled texts has the classes in the labelled rows' shares; by default with three or more classes"]
    learn_names: Annotated[bool | None, "[classify] learn from each label's name as one more row; by default where that helps"]
    judged_epochs: Annotated[int | None, "[classify] epochs before a refit begins; by default half of them"]
    head_dropout: Annotated[float | None, "[classify] dropout in the head alone"]
    balance: Annotated[Literal["none", "label", "lang", "label-lang"] | None, "[classify] none|label|lang|label-lang: draw each epoch so that these groups are equally common (default: none)"]
    label_smoothing: Annotated[float | None, "[classify, translate, summarize] share of each target spread over all classes"]
    class_weights: Annotated[Literal["none", "balanced"] | Mapping[str, float] | str | None, "[classify] none|balanced: weights in the loss: balanced, or as in spam=5,ham=1 (default: none)"]
    bidirectional: Annotated[bool | None, "[classify] lstm: read each text in both directions (default)"]
    vocabulary_size: Annotated[int | None, "[classify] lstm: word pieces to learn beyond the single characters"]
    corpus: Annotated[Data | None, "[embed] embed: passages to search, for scores such as nDCG@10"]
    qrels: Annotated[Data | None, "[embed] embed: which passages of --corpus answer each query of the data"]
    pooling: Annotated[Literal["mean", "first"] | None, "[embed] mean|first: by default the model's own, else mean"]
    temperature: Annotated[float | None, "[embed] cosines are divided by this in the loss (default: 0.05)"]
    margin: Annotated[float | None, "[embed] taken off each true pair's cosine in the loss"]
    sampling_temperature: Annotated[float | None, "[embed] 1 draws language pairs by their size, higher values more evenly (default: 3.0)"]
    teacher: Annotated[Text | None, "[embed] pull both sides onto this model's vector for the source"]
    mine_negatives: Annotated[int | None, "[embed] add this many hard negatives to each pair, as the starting model ranks"]
    dimensions: Annotated[int | Sequence[int] | None, "[embed] also train and score the vectors' first so many numbers, such as 64,128"]
    source_prompt: Annotated[Text | None, "[embed] prefix of each source; by default the model's query prompt"]
    target_prompt: Annotated[Text | None, "[embed] prefix of each target; by default the model's passage or document prompt"]
    max_target_length: Annotated[int | None, "[translate, summarize] tokens kept of each training target"]
    max_output_length: Annotated[int | None, "[translate, summarize] most tokens generated; by default from the data"]
    beams: Annotated[int | None, "[translate, summarize] beams of the search; 1 is greedy"]
    prefix: Annotated[Text | None, "[translate, summarize] text put before each source; by default the model family's"]
    add_languages: Annotated[bool | None, "[translate, summarize] give a new token to each language that the model lacks or cannot tell from another"]
    max_train_rows: Annotated[int | None, "[translate, summarize] train on the first N rows of each pair"]
    max_valid_rows: Annotated[int | None, "[translate, summarize] size of the fixed validation sample (default: 500)"]
    max_test_rows: Annotated[int | None, "[translate, summarize] score a fixed sample of the test rows"]
    both_directions: Annotated[bool | None, "[translate] also train and score each pair in reverse"]
    split_sentences: Annotated[bool | None, "[translate] translate a sentence at a time; by default unless the pairs are whole passages"]
    protect_placeholders: Annotated[bool | None, "[translate] keep formats, tags, URLs and code as they are; by default unless the pairs do not"]
    char_model: Annotated[Text | Sequence[Text] | None, "[tag] lstm: a character lm run or Flair file as features; repeat for both directions"]
    level: Annotated[Literal["char", "word"] | None, "[lm] char|word: what a token is; char by default"]
    cell: Annotated[Literal["lstm", "gru"] | None, "[lm] lstm|gru: the recurrent cell; lstm by default"]
    backward: Annotated[bool | None, "[lm] read the text from its end to its start"]
    projection_size: Annotated[int | None, "[lm] project the state to this width"]
    sequence_length: Annotated[int | None, "[lm] tokens that gradients flow back through (default: 100)"]
    max_sequence_length: Annotated[int | None, "[lm] double the sequence length each epoch, up to this"]
    dictionary: Annotated[Text | None, "[lm] take the tokens from this file, run or Flair model"]
    min_count: Annotated[int | None, "[lm] rarer tokens are unknown to the model"]
    random_case: Annotated[bool | None, "[lm] each epoch, lower-case 1% of documents and upper-case 1%"]


class ResumeKeywords(BackendKeywords, StopKeywords, total=False):
    pass


class EvaluateKeywords(DataKeywords, LoadKeywords, total=False):
    long_texts: Annotated[Literal["cut", "windows"] | None, "classify, embed: cut them, or read overlapping windows; by default as in training"]
    beams: Annotated[int | None, "translate, summarize: beams; by default the run's"]
    max_output_length: Annotated[int | None, "translate, summarize: most tokens generated; by default the run's"]
    split_sentences: Annotated[bool | None, "translate: a sentence at a time, and not only to fit; by default as the model records"]
    protect_placeholders: Annotated[bool | None, "translate: keep formats, tags, URLs and code; by default as the model records"]


class ScoreKeywords(EvaluateKeywords, total=False):
    by: Annotated[Text | None, "also give the scores for each value of this column"]
    corpus: Annotated[Data | None, "embed: passages to search, for scores such as nDCG@10"]
    qrels: Annotated[Data | None, "embed: which passages of --corpus answer each query of the data"]
    dimensions: Annotated[int | Sequence[int] | None, "embed: also score these shorter widths; by default those of training"]


class PredictKeywords(EvaluateKeywords, total=False):
    top_k: Annotated[int | None, "classify: give only the K most probable labels"]
    min_probability: Annotated[float | None, "classify: abstain where the answer's probability is below this"]
    prompt_name: Annotated[Text | None, "embed: which of the model's prompts to use"]
    keep: Annotated[Text | Sequence[Text] | None, "copy this input column to the output"]
    paragraphs: Annotated[bool | None, "translate: plain text is paragraphs between blank lines, not a row on each line"]
    submission: Annotated[bool | None, "classify: write only the id and the raw probability"]
    normalize: Annotated[bool | None, "embed: give each vector length 1"]
    dimensions: Annotated[int | None, "embed: keep a vector's first N numbers"]


class ServeKeywords(LoadKeywords, total=False):
    long_texts: Annotated[Literal["cut", "windows"] | None, "classify, embed: cut them, or read overlapping windows; by default as in training"]
    beams: Annotated[int | None, "translate, summarize: beams; by default the run's"]
    max_output_length: Annotated[int | None, "translate, summarize: most tokens generated; by default the run's"]
    split_sentences: Annotated[bool | None, "translate: a sentence at a time, and not only to fit; by default as the model records"]
    protect_placeholders: Annotated[bool | None, "translate: keep formats, tags, URLs and code; by default as the model records"]
    top_k: Annotated[int | None, "classify: give only the K most probable labels"]
    min_probability: Annotated[float | None, "classify: abstain where the answer's probability is below this"]
    prompt_name: Annotated[Text | None, "embed: which of the model's prompts to use"]
    host: Annotated[Text | None, "the address to listen on; 0.0.0.0 for all (default: 127.0.0.1)"]
    port: Annotated[int | None, "the port to listen on; 0 for any free one (default: 8000)"]
    engine: Annotated[Literal["auto", "torch", "onnx", "ctranslate2"] | None, "auto|torch|onnx|ctranslate2: what runs the model; auto is the fastest that is installed and answers alike (default: auto)"]
    source_lang: Annotated[Text | None, "the texts' language, where a request names none"]
    target_lang: Annotated[Text | None, "the language to write in, where a request names none"]
    max_body_bytes: Annotated[int | None, "a larger request gets the status 413 (default: 2000000)"]
    max_texts: Annotated[int | None, "a request with more texts gets the status 422 (default: 256)"]
    max_queue: Annotated[int | None, "most texts that wait; further requests get the status 429 (default: 512)"]


class GenerateKeywords(TypedDict, total=False):
    length: Annotated[int | None, "tokens to generate (default: 500)"]
    temperature: Annotated[float | None, "0 always takes the likeliest token (default: 0.8)"]
    seed: Annotated[int | None, "makes the sample repeatable"]


class CalibrateKeywords(DataKeywords, DeviceKeywords, total=False):
    target_precision: Annotated[float | None, "choose thresholds for this precision, and not for the best F1"]
    max_error: Annotated[float | None, "abstain so that at most this share of answers is wrong, such as 0.05"]
    reset: Annotated[bool | None, "remove thresholds and abstaining, and calibrate as training did"]


class AuditKeywords(DataKeywords, DeviceKeywords, total=False):
    count: Annotated[int | None, "rows to list; by default as many as are estimated to be wrong"]
    model: Annotated[Text | None, "the pretrained model that gives the vectors; by default the one that train uses"]
    max_length: Annotated[int | None, "most tokens of a text; longer texts are truncated"]
    folds: Annotated[int | None, "each row is judged by models fitted on the other folds (default: 5)"]
    seed: Annotated[int | None, "random seed of the folds"]


class SuggestKeywords(DataKeywords, LoadKeywords, total=False):
    keep: Annotated[Text | Sequence[Text] | None, "copy this input column to the output"]


class SearchKeywords(DataKeywords, LoadKeywords, total=False):
    long_texts: Annotated[Literal["cut", "windows"] | None, "cut them, or read overlapping windows; by default as in training"]
    dimensions: Annotated[int | None, "compare only the vectors' first N numbers"]
    query: Annotated[Text | Sequence[Text] | None, "a text to search for; repeat for several"]
    top_k: Annotated[int | None, "hits for each query (default: 10)"]
    keep: Annotated[Text | Sequence[Text] | None, "copy this column of the corpus to the output"]


class MineKeywords(LoadKeywords, total=False):
    text: Annotated[Text | Sequence[Text] | None, "column with the text; repeat to classify pairs of texts"]
    label: Annotated[Text | Sequence[Text] | None, "column with the label; repeat for multi-label"]
    lang: Annotated[Text | None, "column with each row's language"]
    id: Annotated[Text | None, "column with each row's id"]
    group: Annotated[Text | None, "column whose equal values stay on one side of the split"]
    score: Annotated[Text | None, "column with a pair's similarity score"]
    negative: Annotated[Text | Sequence[Text] | None, "column with hard negatives; repeat for several"]
    source_lang: Annotated[Text | None, "source language: a code, codes with commas, or all"]
    target_lang: Annotated[Text | None, "target language: a code, codes with commas, or all"]
    label_kind: Annotated[Literal["binary", "multiclass", "multilabel", "regression"] | None, "binary|multiclass|multilabel|regression: the kind of label, in place of the inferred one"]
    label_separator: Annotated[Text | None, "what joins several labels in one cell, such as '#' or space; or none"]
    empty_labels: Annotated[Literal["skip", "none"] | None, "skip|none: skip a row that has no label, or keep it as a multi-label row that has none (default: skip)"]
    input_format: Annotated[Text | None, "file format, in place of the detected one"]
    encoding: Annotated[Text | None, "text encoding, such as utf-8 or cp1252"]
    delimiter: Annotated[Text | None, "field separator, such as ';' or tab"]
    quote: Annotated[Text | None, "quote character, or none"]
    header: Annotated[bool | None, "whether the table has a row of column names"]
    sheet: Annotated[Text | None, "spreadsheet tab: a name, or a position counted from 1"]
    document_delimiter: Annotated[Text | None, "what separates a language model's documents; \\n is a line break"]
    max_field_mb: Annotated[float | None, "limit on one field, line or record, in megabytes (default: 32)"]
    max_nesting: Annotated[int | None, "limit on the depth of JSON and XML (default: 64)"]
    max_expansion: Annotated[int | None, "limit on how many times an archive may grow (default: 200)"]
    max_labels: Annotated[int | None, "limit on the number of different labels (default: 20000)"]
    long_texts: Annotated[Literal["cut", "windows"] | None, "cut them, or read overlapping windows; by default as in training"]
    dimensions: Annotated[int | None, "compare only the vectors' first N numbers"]
    threshold: Annotated[float | None, "the least margin of a pair (default: 1.12)"]


class DedupeKeywords(DataKeywords, LoadKeywords, total=False):
    long_texts: Annotated[Literal["cut", "windows"] | None, "cut them, or read overlapping windows; by default as in training"]
    dimensions: Annotated[int | None, "compare only the vectors' first N numbers"]
    threshold: Annotated[float | None, "the least cosine of two duplicates (default: 0.9)"]
    keep: Annotated[Text | Sequence[Text] | None, "copy this input column to the output"]


class CompareKeywords(TypedDict, total=False):
    split: Annotated[Literal["test", "valid"] | None, "test|valid: the rows to compare on; by default the test rows, if all the runs have some"]


class ExportKeywords(DataKeywords, ModelKeywords, total=False):
    int8: Annotated[bool | None, "onnx, ctranslate2: store the weights as 8-bit integers"]
    trim: Annotated[bool | None, "keep only the vocabulary that the run's languages need"]
    data: Annotated[Data | None, "labelled data to check the export on; by default the run's"]
    check_rows: Annotated[int | None, "most rows to check the export on; 1,000, or 200 to summarize"]


class DistillKeywords(DataKeywords, ModelKeywords, BackendKeywords, StopKeywords, total=False):
    by: Annotated[Text | None, "also give the scores for each value of this column"]
    student: Annotated[Text | None, "static, or the number of the teacher's layers to keep"]
    valid: Annotated[Data | None, "labelled validation data, or none; by default the teacher's"]
    test: Annotated[Data | None, "labelled test data, or none; by default the teacher's"]
    seed: Annotated[int | None, "random seed of shuffling, new weights and dropout"]
    batch_size: Annotated[int | None, "examples in one optimizer step, summed over all processes"]
    lr: Annotated[float | None, "peak learning rate"]
    head_lr: Annotated[float | None, "peak learning rate of the head, the layers on top of the model"]
    schedule: Annotated[Literal["linear", "cosine", "constant", "plateau"] | None, "linear|cosine|constant|plateau: how the learning rate falls after the warm-up (default: linear)"]
    warmup: Annotated[float | None, "learning-rate warm-up: a share of the run if below 1, else steps"]
    eval_every: Annotated[int | None, "steps between evaluations; by default each epoch"]
    best_by: Annotated[Text | None, "the validation score that chooses the best weights"]
    patience: Annotated[int | None, "stop early after this many evaluations without a better score"]
    save_every: Annotated[int | None, "steps between checkpoints; by default each epoch"]
    keep_checkpoints: Annotated[int | None, "how many checkpoints to keep (default: 2)"]
    keep_texts: Annotated[bool | None, "store your texts in predictions/ and the report; turn it off to share a run (default: True)"]


class EstimatorKeywords(BackendKeywords, StopKeywords, total=False):
    model: Annotated[Text | None, "the model to start from: a hub name, a folder or URL, an earlier run, or lstm"]
    max_length: Annotated[int | None, "most tokens of a text; longer texts are truncated"]
    seed: Annotated[int | None, "random seed of the split, shuffling, new weights and dropout"]
    batch_size: Annotated[int | None, "examples in one optimizer step, summed over all processes"]
    lr: Annotated[float | None, "peak learning rate"]
    head_lr: Annotated[float | None, "peak learning rate of the head, the layers on top of the model"]
    optimizer: Annotated[Literal["adamw", "sgd", "adafactor"] | None, "adamw|sgd|adafactor: the optimizer (default: adamw)"]
    momentum: Annotated[float | None, "momentum of SGD (default: 0.9)"]
    schedule: Annotated[Literal["linear", "cosine", "constant", "plateau"] | None, "linear|cosine|constant|plateau: how the learning rate falls after the warm-up (default: linear)"]
    warmup: Annotated[float | None, "learning-rate warm-up: a share of the run if below 1, else steps"]
    plateau_factor: Annotated[float | None, "what a plateau multiplies the learning rate by (default: 0.5)"]
    plateau_patience: Annotated[int | None, "evaluations without a better score that make a plateau (default: 2)"]
    weight_decay: Annotated[float | None, "weight decay; never on embeddings, biases or norms (default: 0.01)"]
    clip: Annotated[float | None, "largest gradient norm; 0 turns clipping off (default: 1.0)"]
    dropout: Annotated[float | None, "dropout probability of every layer; by default the model's own"]
    preset: Annotated[Literal["none", "fast"] | None, "none|fast: fast: classify and embed freeze the lower half of the layers (default: none)"]
    freeze: Annotated[Text | None, "what not to train: embeddings, N for those and the lowest N layers, or body (encoder) (default: none)"]
    lora: Annotated[int | None, "train LoRA adapters of this rank, such as 16, and save them merged"]
    ema: Annotated[float | None, "keep a moving average of the weights with this decay, such as 0.999"]
    gradient_checkpointing: Annotated[bool | None, "recompute activations to save memory"]
    eval_every: Annotated[int | None, "steps between evaluations; by default each epoch"]
    eval_minutes: Annotated[float | None, "most minutes between evaluations, unless eval_every is set (default: 30)"]
    best_by: Annotated[Text | None, "the validation score that chooses the best weights"]
    patience: Annotated[int | None, "stop early after this many evaluations without a better score"]
    save_every: Annotated[int | None, "steps between checkpoints; by default each epoch"]
    save_minutes: Annotated[float | None, "most minutes between checkpoints (default: 10)"]
    keep_checkpoints: Annotated[int | None, "how many checkpoints to keep (default: 2)"]
    keep_texts: Annotated[bool | None, "store your texts in predictions/ and the report; turn it off to share a run (default: True)"]
    log_every: Annotated[int | None, "steps between lines of log.jsonl (default: 1)"]
    embedding_size: Annotated[int | None, "recurrent models: width of the embeddings"]
    hidden_size: Annotated[int | None, "recurrent models: width of the hidden state"]
    layers: Annotated[int | None, "recurrent models: number of layers"]
    long_texts: Annotated[Literal["cut", "windows"] | None, "cut texts at --max-length (the default), or read them in overlapping windows"]
    head: Annotated[Literal["folded", "stock", "mean"] | None, "folded: mean pooling inside a stock model, the default where the model allows; stock: the library's own; mean: mean pooling in a file of its own"]
    refit: Annotated[bool | None, "end by learning from the held-out rows too; by default where there are few rows"]
    folds: Annotated[int | None, "score every row by K-fold cross-validation, and then train on all rows"]
    match_shares: Annotated[bool | None, "assume that a language with only unlabelled texts has the classes in the labelled rows' shares; by default with three or more classes"]
    learn_names: Annotated[bool | None, "learn from each label's name as one more row; by default where that helps"]
    judged_epochs: Annotated[int | None, "epochs before a refit begins; by default half of them"]
    head_dropout: Annotated[float | None, "dropout in the head alone"]
    balance: Annotated[Literal["none", "label", "lang", "label-lang"] | None, "none|label|lang|label-lang: draw each epoch so that these groups are equally common (default: none)"]
    label_smoothing: Annotated[float | None, "share of each target spread over all classes"]
    class_weights: Annotated[Literal["none", "balanced"] | Mapping[str, float] | str | None, "none|balanced: weights in the loss: balanced, or as in spam=5,ham=1 (default: none)"]
    bidirectional: Annotated[bool | None, "lstm: read each text in both directions (default)"]
    vocabulary_size: Annotated[int | None, "lstm: word pieces to learn beyond the single characters"]
