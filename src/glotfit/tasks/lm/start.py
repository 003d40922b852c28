"""The language model that training starts from: new, from an earlier run, or from Flair."""

import math
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import torch

from glotfit.config.models import RECURRENT
from glotfit.data import Corpus, Split
from glotfit.engine.task import Start, enough_epochs
from glotfit.errors import DataError, ModelError, SettingsError
from glotfit.events import Notice, Notify
from glotfit.models.loading import hub
from glotfit.models.loading.pretrained import loading
from glotfit.models.recurrent import flair
from glotfit.models.recurrent.dictionary import UNKNOWN, Dictionary, closing, token_counts
from glotfit.models.recurrent.language import LanguageNetwork, LanguageShape
from glotfit.predictor import row_blocks
from glotfit.progress import track
from glotfit.runs.records import find_model_info
from glotfit.tasks import sizes
from glotfit.tasks.lm.model import TorchLm, open_predictor
from glotfit.tasks.lm.predictor import LmPredictor
from glotfit.tasks.lm.settings import LmSettings, ResolvedLmSettings
from glotfit.tasks.lm.spec import LM

# The settings that are also fields of `LanguageShape`.
_SHAPE_SETTINGS = ("embedding_size", "hidden_size", "layers", "cell", "projection_size")
_LEVEL_DEFAULTS = {
    "char": {"embedding_size": 100, "dropout": 0.1},
    "word": {"embedding_size": 256, "dropout": 0.3},
}
_DEFAULT_MIN_COUNTS = {"char": 1, "word": 2}
DEFAULT_HIDDEN_SIZE = 512
MOST_STREAMS = 64
LEAST_STEPS_IN_EPOCH = 20  # a small text gets fewer streams, to keep this many
NOTABLE_UNKNOWN_RATE = 0.05
_PICKLE_START = b"\x80"
# A dictionary is published with its model, so it takes no address, and no number that is longer than a year.
_MAY_IDENTIFY = re.compile(r"\w@\w|://|\d(?:\D*+\d){4}")


def start(settings: LmSettings, corpus: Corpus, notify: Notify) -> Start:
    """Count the corpus's tokens, settle the sizes and the dictionary, and build the network."""
    settings.refuse(["max_length", "gradient_checkpointing", "freeze"], "does not apply to a language model")
    settings.refuse(["lora"], "is for transformers, not for a recurrent language model")
    if settings.preset == "fast":
        notify(
            Notice("--preset fast changes nothing here: a language model has no pretrained layers to freeze.")
        )
    earlier = None
    if settings.model is not None and settings.model != RECURRENT:
        earlier = _read_earlier(settings.model)
        settings = _fixed_by_earlier(settings, earlier)
    counts = _count_tokens(corpus.train, settings.level or "char", settings.document_delimiter)
    settings = _with_defaults(settings, counts.total(), fine_tuning=earlier is not None)
    resolved = ResolvedLmSettings.parse(settings.model_dump())

    if earlier:
        dictionary = earlier.dictionary
        shape = replace(earlier.shape, dropout=resolved.dropout)
    else:
        dictionary = _new_dictionary(counts, resolved)
        shape = LanguageShape(len(dictionary), **resolved.model_dump(include={*_SHAPE_SETTINGS, "dropout"}))
    _check_size(shape, resolved, counts.total())
    network = LanguageNetwork(shape)
    with torch.no_grad():
        # Starting at the tokens' frequencies spares the first steps from learning them.
        log_counts = torch.tensor([counts[token] + 1.0 for token in dictionary.items]).log()
        network.decoder.bias.copy_(log_counts - log_counts.mean())
    if earlier:
        _copy_weights(earlier, network, resolved.model, notify)

    unknown = sum(count for token, count in counts.items() if token not in dictionary.ids)
    unknown_rate = unknown / counts.total()
    message = (
        f"The dictionary has {len(dictionary):,} tokens; {unknown_rate:.2%} of the text is unknown to it."
    )
    notify(Notice(message, warning=unknown_rate > NOTABLE_UNKNOWN_RATE))
    return Start(LmPredictor(TorchLm(network), dictionary, resolved.backward), settings)


def _read_earlier(name: str) -> flair.FlairModel:
    """From a Flair file, or from a run or its model folder, which may be remote."""
    path = hub.find_local(name)
    if path and path.is_file():
        return flair.read_model(path)
    info = find_model_info(path) if path else None
    if path is None or info is None or info.task != LM.name:
        raise ModelError(
            f"{name} is no language model. For lm, --model takes lstm, an lm run or a Flair .pt file."
        )
    return open_predictor(path, info, plain=False).as_flair()


def _fixed_by_earlier(settings: LmSettings, earlier: flair.FlairModel) -> LmSettings:
    settings.refuse(["dictionary", "min_count"], "cannot change the dictionary of a trained model")
    shape = {name: getattr(earlier.shape, name) for name in _SHAPE_SETTINGS}
    settings = settings.with_fixed({**shape, "backward": earlier.backward, "level": earlier.dictionary.level})
    if settings.document_delimiter != earlier.dictionary.delimiter:
        raise SettingsError(f"{settings.model} needs --document-delimiter {earlier.dictionary.delimiter!r}.")
    return settings


def _count_tokens(train: Split, level: str, delimiter: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for rows in row_blocks(track(train, "Counting the tokens", len(train)), 256):
        counts.update(token_counts([row.text for row in rows], level))
    for token in closing(delimiter, level):
        counts[token] += len(train)
    return counts


def _with_defaults(settings: LmSettings, tokens: int, fine_tuning: bool) -> LmSettings:
    level = settings.level or "char"
    hidden_size = settings.hidden_size or DEFAULT_HIDDEN_SIZE
    streams_that_fit = tokens // (LEAST_STEPS_IN_EPOCH * settings.sequence_length)
    streams = settings.batch_size or max(1, min(MOST_STREAMS, streams_that_fit))
    if tokens < 2 * streams:
        raise DataError(
            f"The training text has {tokens} tokens, too few for {streams} streams. "
            "Give more text, or lower --batch-size."
        )

    lr = 8e-3 * min(1, DEFAULT_HIDDEN_SIZE / hidden_size)  # a wider state needs smaller steps
    if settings.optimizer == "sgd":
        lr = 20.0
    if fine_tuning:
        lr /= 4
    elif not settings.dictionary:
        settings = settings.with_defaults(min_count=_DEFAULT_MIN_COUNTS[level])
    settings = settings.with_defaults(
        model=RECURRENT,
        level=level,
        cell="lstm",
        backward=False,
        layers=1,
        hidden_size=hidden_size,
        batch_size=streams,
        lr=lr,
        warmup=0.03,
        best_by="loss",
        **_LEVEL_DEFAULTS[level],
    )
    steps_in_epoch = math.ceil(tokens / (streams * settings.sequence_length))
    return settings.with_epochs(enough_epochs(steps_in_epoch, least=1, most=10, wanted_steps=1500))


def _check_size(shape: LanguageShape, settings: ResolvedLmSettings, tokens: int) -> None:
    weights = shape.vocabulary_size * shape.embedding_size
    weights += sizes.recurrent_weights(shape.cell, shape.embedding_size, shape.hidden_size, shape.layers)
    if shape.projection_size:
        weights += shape.projection_size * (shape.hidden_size + shape.vocabulary_size)
    else:
        weights += shape.hidden_size * shape.vocabulary_size
    sizes.require_trainable(weights, settings, ["hidden_size", "embedding_size", "projection_size", "layers"])

    # A micro-batch holds at least one whole sequence, with every gate of every step.
    longest = max(settings.sequence_length, settings.max_sequence_length or 0)
    if settings.epochs:
        longest = min(longest, settings.sequence_length * 2 ** min(settings.epochs - 1, 64))
    longest = min(longest, math.ceil(tokens / settings.batch_size))
    state_floats = shape.layers * shape.hidden_size
    floats = state_floats * (longest * sizes.GATES[shape.cell] + settings.batch_size)
    sizes.require_memory(
        floats * sizes.FLOAT_BYTES,
        f"A step over {settings.batch_size:,} streams of {longest:,} tokens",
        "Lower --sequence-length, --max-sequence-length or --batch-size.",
    )


def _copy_weights(earlier: flair.FlairModel, network: LanguageNetwork, name: str, notify: Notify) -> None:
    new_decoder = network.decoder.state_dict(prefix="decoder.")
    if not new_decoder.keys() <= earlier.weights.keys():
        notify(Notice(f"{name} was saved without its output layer, so that layer is new."))
    with loading(Path(name), "the language model"):
        network.load_state_dict(new_decoder | earlier.weights)


def _new_dictionary(counts: Counter[str], settings: ResolvedLmSettings) -> Dictionary:
    if settings.dictionary:
        settings.refuse(["min_count"], "does not apply to a given --dictionary")
        tokens = _read_tokens(settings.dictionary)
    else:
        tokens = _common_tokens(counts, settings)
    delimiter = settings.document_delimiter
    unique = dict.fromkeys([UNKNOWN, *tokens, *closing(delimiter, settings.level)])
    return Dictionary(unique, settings.level, delimiter)


def _common_tokens(counts: Counter[str], settings: ResolvedLmSettings) -> list[str]:
    """The commonest first."""
    least = settings.min_count or _DEFAULT_MIN_COUNTS[settings.level]
    tokens = [token for token, count in counts.items() if count >= least and not _MAY_IDENTIFY.search(token)]
    tokens.sort(key=lambda token: (-counts[token], token))
    if not settings.random_case:
        return tokens
    other_cases = [form for token in tokens for form in (token.lower(), token.upper())]
    if settings.level == "char":
        other_cases = [form for form in other_cases if len(form) == 1]  # ß becomes SS
    return tokens + other_cases


def _read_tokens(name: str) -> list[str]:
    """`--dictionary`: a run, a Flair model or dictionary, or a text file with one token a line."""
    path = hub.find_local(name) or Path(name)
    if path.is_dir() or path.suffix == ".pt":
        return _read_earlier(name).dictionary.items
    try:
        content = path.read_bytes()
        if content.startswith(_PICKLE_START):
            return flair.read_dictionary(path)
        lines = content.decode("utf-8-sig").replace("\r\n", "\n").split("\n")
    except (OSError, UnicodeDecodeError) as error:
        raise SettingsError(
            f"Cannot read --dictionary {name}: {getattr(error, 'strerror', 'it is not UTF-8')}.\n"
            "Give a run, a Flair file, or a text file with one token a line."
        ) from None
    return [line for line in lines if line]
