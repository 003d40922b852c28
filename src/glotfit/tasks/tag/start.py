"""The tagger that training starts from, and the defaults that fit it and the data."""

import math
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from glotfit.config.models import DEFAULT_ENCODER, DEFAULT_TAGGER, RECURRENT
from glotfit.data import Corpus, Row, Split, tokenizer_findings
from glotfit.data.findings import listed
from glotfit.engine.task import Start, enough_epochs
from glotfit.errors import ModelError
from glotfit.events import Notice, Notify
from glotfit.models.loading import hub, pretrained
from glotfit.models.loading.lengths import planned_limits
from glotfit.models.recurrent.lstm import LstmShape
from glotfit.models.trainable import with_default_lr
from glotfit.progress import track
from glotfit.runs.records import find_model_info, refuse_blend
from glotfit.tasks import sizes
from glotfit.tasks.tag.char_models import CharModels
from glotfit.tasks.tag.decoding import TagSet
from glotfit.tasks.tag.features import FeatureReader, learn_vocabulary
from glotfit.tasks.tag.info import TaggerInfo
from glotfit.tasks.tag.lstm import LstmTaggerNetwork, TorchLstm
from glotfit.tasks.tag.pieces import PieceReader
from glotfit.tasks.tag.settings import TagSettings
from glotfit.tasks.tag.spans import SpanTypes, spans_of, tag_names, words_of
from glotfit.tasks.tag.spec import DEFAULT_LENGTHS, TAG
from glotfit.tasks.tag.transformer import TorchTransformer
from glotfit.tasks.tag.words import Words

_FEW_ROWS = 2000
_SAMPLE_ROWS = 2000
_VECTOR_ROWS = 200
_VECTOR_CHARACTERS = 500
_VOCABULARY_ROWS = 200_000
_LEAST_WINDOW = 32
# Each word has its own loss, so a tagger bears a higher rate than a classifier.
_LR_FACTOR = 1.5
_LSTM_SHAPE = {"embedding_size": 128, "hidden_size": 128, "layers": 1}
_LSTM_DEFAULTS = {"dropout": 0.3, "max_length": 256, "lr": 5e-3, "warmup": 0.03}


class _EarlierLstm(NamedTuple):
    """An LSTM tagger that `--model` names."""

    backend: TorchLstm
    tags: list[str]


def start(settings: TagSettings, corpus: Corpus, notify: Notify) -> Start:
    """A new LSTM, or a pretrained model or an earlier run under a new output layer."""
    types = corpus.labels
    assert isinstance(types, SpanTypes)  # the task's `DataSpec` gives them
    tag_set = TagSet(tag_names(types.names, types.plain), types.plain)
    name = settings.model or (DEFAULT_ENCODER if settings.preset == "fast" else DEFAULT_TAGGER)
    batch_size = 16 if len(corpus.train) < _FEW_ROWS else 32
    settings = settings.with_defaults(model=name, batch_size=batch_size, best_by="f1")
    if name == RECURRENT:
        return _start_lstm(settings, corpus.train, tag_set, None, notify)

    folder = hub.locate(name, lambda text: notify(Notice(text)))
    refuse_blend(folder)
    info = find_model_info(folder)
    if info and info.task == TAG.name and (info := TaggerInfo.of(info)).head == "lstm":
        earlier = _EarlierLstm(TorchLstm.open(folder, info, settings.plain), info.tags)
        return replace(_start_lstm(settings, corpus.train, tag_set, earlier, notify), folder=folder)
    if info and not (folder / "config.json").is_file():
        raise ModelError(
            f"{name} is neither a transformer nor a tagger, so a tagger cannot start from it.\n"
            "For a character language model, give --model lstm and name it with --char-model."
        )
    return _start_transformer(settings, corpus.train, tag_set, folder, notify)


def _start_transformer(
    settings: TagSettings, train: Split, tag_set: TagSet, folder: Path, notify: Notify
) -> Start:
    settings.refuse([*_LSTM_SHAPE, "char_model"], "is for --model lstm")
    config = pretrained.load_config(folder, settings.dropout)
    if config.is_encoder_decoder:
        raise ModelError(f"{settings.model} is an encoder-decoder. To tag, choose an encoder such as XLM-R.")
    limit, _ = planned_limits(DEFAULT_LENGTHS, folder, settings)
    backend, old_rows = TorchTransformer.create(folder, config, tag_set, settings.plain)
    reader = PieceReader(backend.tokenizer.backend_tokenizer, tag_set, limit)

    sample = _spread(train, _SAMPLE_ROWS)
    texts = [words for words in map(words_of, sample) if len(words)]
    lengths = np.array([len(pieces.ids) for pieces in reader.pieces(texts)] or [1])
    windows_in_row = float(np.ceil(lengths / reader.window_size).mean())
    if settings.max_length is None:
        # A model tags worse at positions where it has seen no tags, so a window is as long as a long row.
        long_row = 16 * math.ceil((np.percentile(lengths, 99) + 2) / 16)
        limit = min(limit, max(_LEAST_WINDOW, long_row))
    _start_output(backend.output_layer, tag_set, sample, old_rows, notify)

    lr = _LR_FACTOR * pretrained.default_lr(config.hidden_size)
    settings = settings.with_defaults(max_length=limit, head_lr=1e-3, warmup=0.1)
    settings = with_default_lr(settings, lr, config)
    steps_in_epoch = _steps_in_epoch(len(train) * windows_in_row, settings)
    settings = settings.with_epochs(enough_epochs(steps_in_epoch, least=3, most=20, wanted_steps=300))
    findings = tokenizer_findings(TAG.data_spec(), train, backend.tokenizer, limit, cut=False)
    return Start(backend.tagger(tag_set, limit), settings, findings, folder)


def _start_lstm(
    settings: TagSettings, train: Split, tag_set: TagSet, earlier: _EarlierLstm | None, notify: Notify
) -> Start:
    settings.refuse(["lora", "freeze", "gradient_checkpointing"], "is for transformers, not for an LSTM")
    if settings.preset == "fast":
        notify(Notice("--preset fast changes nothing here: an LSTM has no pretrained layers to freeze."))
    if earlier:
        settings.refuse(["char_model"], f"cannot change those that {settings.model} was trained with")
        earlier_shape = earlier.backend.network.shape
        settings = settings.with_fixed({size: getattr(earlier_shape, size) for size in _LSTM_SHAPE})
        char_models = earlier.backend.char_models
        vocabulary = earlier.backend.vocabulary
    else:
        char_models = CharModels.read(settings.char_model)
        rows = _spread(train, _VOCABULARY_ROWS)
        vocabulary = learn_vocabulary(map(words_of, track(rows, "Learning a vocabulary", len(rows))))
    settings = settings.with_defaults(**_LSTM_SHAPE, **_LSTM_DEFAULTS)
    max_length = settings.max_length or DEFAULT_LENGTHS.text

    chosen = settings.model_dump(include={*_LSTM_SHAPE, "dropout"})
    shape = LstmShape(len(vocabulary), len(tag_set.names), bidirectional=True, **chosen)
    weights = (shape.vocabulary_size + char_models.width) * shape.embedding_size
    weights += sizes.recurrent_weights("lstm", shape.embedding_size, shape.hidden_size, shape.layers, 2)
    sizes.require_trainable(weights, settings, list(_LSTM_SHAPE))
    network = LstmTaggerNetwork(shape, char_models.width, settings.plain)
    network.vocabulary.copy_(torch.from_numpy(vocabulary))

    old_rows = _keep_body(network, earlier, tag_set) if earlier else {}
    sample = _spread(train, _SAMPLE_ROWS)
    if char_models.width and not earlier:
        reader = FeatureReader(vocabulary, char_models.infos)
        texts = [Words.of(row.text[:_VECTOR_CHARACTERS]) for row in _spread(sample, _VECTOR_ROWS)]
        vectors = char_models.vectors([reader.read(words) for words in texts], torch.device("cpu"))
        network.standardize(torch.from_numpy(np.concatenate(vectors)))
    _start_output(network.output, tag_set, sample, old_rows, notify)
    chunks_in_row = float(np.mean([math.ceil(len(words_of(row)) / max_length) for row in sample]))
    steps_in_epoch = _steps_in_epoch(len(train) * chunks_in_row, settings)
    settings = settings.with_epochs(enough_epochs(steps_in_epoch, least=5, most=50, wanted_steps=1500))
    return Start(TorchLstm(network, char_models).tagger(tag_set, max_length), settings)


def _spread(rows: Split | list[Row], most: int) -> list[Row]:
    """At most this many rows, evenly spaced."""
    return list(islice(rows, 0, None, math.ceil(len(rows) / most)))


def _steps_in_epoch(examples: float, settings: TagSettings) -> int:
    return max(1, math.ceil(examples / (settings.batch_size or 1)))


def _keep_body(network: LstmTaggerNetwork, earlier: _EarlierLstm, tag_set: TagSet) -> dict[str, Tensor]:
    """Copy all but the output layer, whose rows are returned by their tags."""
    weights = earlier.backend.network.state_dict()
    rows = torch.cat([weights.pop("output.weight"), weights.pop("output.bias")[:, None]], 1)
    old_transitions = weights.pop("transitions")
    network.load_state_dict(weights, strict=False)
    # The last row and column stand for the text's two ends.
    kept = [name for name in earlier.tags if name in tag_set.names]
    old = torch.tensor([*map(earlier.tags.index, kept), -1])
    new = torch.tensor([*map(tag_set.names.index, kept), -1])
    network.transitions.data[new[:, None], new] = old_transitions[old[:, None], old]
    return dict(zip(earlier.tags, rows, strict=True))


@torch.no_grad()
def _start_output(
    layer: nn.Linear, tag_set: TagSet, sample: list[Row], old_rows: dict[str, Tensor], notify: Notify
) -> None:
    """Start the bias at the tags' log priors, to spare the first steps. Old tags keep their trained rows."""
    if layer.bias is None:
        return
    tags = np.concatenate([tag_set.encode(words_of(row), spans_of(row)) for row in sample])
    log_counts = np.log1p(np.bincount(tags[tags >= 0], minlength=len(tag_set.names)))
    layer.bias.copy_(torch.from_numpy(log_counts - log_counts.max()))

    kept = [name for name in tag_set.names if name in old_rows]
    for number, name in enumerate(tag_set.names):
        if name in old_rows:
            layer.weight[number] = old_rows[name][:-1]
            layer.bias[number] = old_rows[name][-1]
    if old_rows:
        notify(Notice(f"The head keeps its rows for {listed(kept)}." if kept else "The head is new."))
