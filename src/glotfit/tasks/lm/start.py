"""The language model that training starts from: new, from an earlier run, or from Flair."""

import math
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path

import torch

from glotfit.config.models import RECURRENT
from glotfit.data import Corpus, Split
from glotfit.errors import DataError, ModelError, SettingsError
from glotfit.events import Notice, Notify
from glotfit.models.loading.pretrained import loading
from glotfit.models.recurrent import flair
from glotfit.models.recurrent.dictionary import UNKNOWN, Dictionary, closing, token_counts
from glotfit.models.recurrent.language import LanguageNetwork, LanguageShape
from glotfit.runs.folder import RunFolder, read_notes
from glotfit.runs.records import ModelInfo
from glotfit.tasks.base import Start, enough_epochs, windows
from glotfit.tasks.lm.predictor import RecurrentLanguageModel
from glotfit.tasks.lm.settings import LmSettings

_SIZES = ("embedding_size", "hidden_size", "layers", "cell", "projection_size")


def start(settings: LmSettings, corpus: Corpus, notify: Notify) -> Start:
    settings.refuse(["max_length", "gradient_checkpointing", "freeze"], "does not apply to a language model")
    if settings.preset == "fast":
        notify(
            Notice("--preset fast changes nothing here: a language model has no pretrained layers to fix.")
        )
    settings = settings.with_defaults(model=RECURRENT)
    earlier = None if settings.model == RECURRENT else _earlier(Path(settings.model or ""))
    if earlier:
        settings.refuse(["dictionary", "min_count"], "cannot change the dictionary of a trained model")
        sizes = {name: value for name, value in asdict(earlier.shape).items() if name in _SIZES}
        settings = settings.with_fixed(
            sizes | {"backward": earlier.backward, "level": earlier.dictionary.level}
        )
        if settings.document_delimiter != earlier.dictionary.delimiter:
            raise SettingsError(
                f"{settings.model} needs --document-delimiter {earlier.dictionary.delimiter!r}."
            )
    settings = settings.with_defaults(level="char", cell="lstm", backward=False, layers=1, hidden_size=512)
    counts = _count(corpus.train, settings)
    if counts.total() < 2 * (settings.batch_size or 1):
        raise DataError(
            f"The training text has {counts.total()} tokens, too few for {settings.batch_size} streams. "
            "Give more text, or lower --batch-size."
        )
    rate = 20.0 if settings.optimizer == "sgd" else 8e-3 * min(1, 512 / (settings.hidden_size or 1))
    settings = settings.with_defaults(
        embedding_size=100 if settings.level == "char" else 256,
        dropout=0.1 if settings.level == "char" else 0.3,
        batch_size=max(1, min(64, counts.total() // (20 * settings.sequence_length))),
        lr=rate / 4 if earlier else rate,
        warmup=0.03,
        best_by="loss",
    )
    steps = math.ceil(counts.total() / ((settings.batch_size or 1) * settings.sequence_length))
    settings = settings.with_epochs(enough_epochs(steps, least=1, most=10, wanted_steps=1500))

    if earlier:
        dictionary, shape = earlier.dictionary, replace(earlier.shape, dropout=settings.dropout or 0.0)
    else:
        settings = (
            settings
            if settings.dictionary
            else settings.with_defaults(min_count=1 if settings.level == "char" else 2)
        )
        dictionary = _dictionary(counts, settings)
        shape = LanguageShape(len(dictionary), **settings.model_dump(include={*_SIZES, "dropout"}))
    network = LanguageNetwork(shape)
    with torch.no_grad():  # start at the tokens' frequencies
        frequencies = torch.tensor([counts[item] + 1.0 for item in dictionary.items])
        network.decoder.bias.copy_(frequencies.log() - frequencies.log().mean())
    if earlier:
        _carry_over(earlier, network, Path(settings.model or ""), notify)
    unknown = sum(count for token, count in counts.items() if token not in dictionary.ids) / counts.total()
    notify(
        Notice(
            f"The dictionary has {len(dictionary):,} tokens; {unknown:.2%} of the text is unknown to it.",
            unknown > 0.05,
        )
    )
    return Start(RecurrentLanguageModel(network, dictionary, bool(settings.backward)), settings)


def _earlier(path: Path) -> flair.FlairModel:
    if path.is_file():
        return flair.read_model(path)
    folder = RunFolder(path).model_folder() if path.is_dir() else None
    if folder is None or read_notes(folder).get("task") != "lm":
        raise ModelError(
            f"{path} is no language model. For lm, --model takes lstm, an lm run or a Flair .pt file."
        )
    return RecurrentLanguageModel.open(folder, ModelInfo.parse(read_notes(folder)), False).as_flair()


def _carry_over(earlier: flair.FlairModel, network: LanguageNetwork, path: Path, notify: Notify) -> None:
    decoder = {name: tensor for name, tensor in network.state_dict().items() if name.startswith("decoder.")}
    if not decoder.keys() <= earlier.weights.keys():
        notify(Notice(f"{path} was saved without its output layer, so that layer is new."))
    with loading(path, "the language model"):
        network.load_state_dict(decoder | earlier.weights)


def _count(train: Split, settings: LmSettings) -> Counter[str]:
    level, counts = settings.level or "char", Counter[str]()
    for rows in windows(train, 256):
        counts.update(token_counts([row.text for row in rows], level))
    for token in closing(settings.document_delimiter, level):
        counts[token] += len(train)
    return counts


def _dictionary(counts: Counter[str], settings: LmSettings) -> Dictionary:
    level = settings.level or "char"
    if settings.dictionary:
        settings.refuse(["min_count"], "does not apply to a given --dictionary")
        items = _given_items(Path(settings.dictionary))
    else:
        items = sorted(
            (t for t, n in counts.items() if n >= (settings.min_count or 1)), key=lambda t: (-counts[t], t)
        )
        if settings.random_case:
            forms = (form for item in items for form in (item.lower(), item.upper()))
            items += [form for form in forms if level == "word" or len(form) == 1]
    ordered = dict.fromkeys([UNKNOWN, *items, *closing(settings.document_delimiter, level)])
    return Dictionary(ordered, level, settings.document_delimiter)


def _given_items(path: Path) -> list[str]:
    if path.is_dir() or path.suffix == ".pt":
        return _earlier(path).dictionary.items
    try:
        content = path.read_bytes()
        if content.startswith(b"\x80"):  # how a pickle begins
            return flair.read_dictionary(path)
        return [line for line in content.decode("utf-8-sig").replace("\r\n", "\n").split("\n") if line]
    except (OSError, UnicodeDecodeError) as error:
        raise SettingsError(
            f"Cannot read --dictionary {path}: {getattr(error, 'strerror', 'it is not UTF-8')}.\n"
            "Give a run, a Flair file, or a text file with one token a line."
        ) from None
