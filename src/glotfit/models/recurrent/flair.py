"""Flair's language-model files. They are pickles: reading one here runs none of its code."""

import collections
import pickle
import zipfile
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import IO, Any

import torch
from torch import Tensor

from glotfit.errors import ModelError, first_line
from glotfit.models.recurrent.dictionary import UNKNOWN, Dictionary
from glotfit.models.recurrent.language import LanguageShape


class _FlairDictionary:
    """Holds the attributes of `flair.data.Dictionary`, and is pickled under that name."""


def _encode_latin_1(text: str, _encoding: str = "latin1") -> bytes:
    """How pickle's protocol 2 stores bytes. The real function would import any codec that a file names."""
    return text.encode("latin-1")


def _rebuild_tensor(*parts: Any) -> Tensor:
    """torch's files name this private function of its own. The wrapper keeps a pickle from altering it."""
    return torch._utils._rebuild_tensor_v2(*parts)


def _rebuild_parameter(tensor: Tensor, *_: object) -> Tensor:
    return tensor


# All that a pickle may refer to, by module and name, and what it is given in its place.
_ALLOWED = {
    ("flair.data", "Dictionary"): _FlairDictionary,
    ("collections", "OrderedDict"): collections.OrderedDict,
    ("collections", "defaultdict"): collections.defaultdict,
    ("builtins", "int"): int,
    ("__builtin__", "long"): int,
    ("_codecs", "encode"): _encode_latin_1,
    ("torch._utils", "_rebuild_tensor_v2"): _rebuild_tensor,
    ("torch._utils", "_rebuild_parameter"): _rebuild_parameter,
    ("torch", "FloatStorage"): torch.FloatStorage,
    ("torch", "HalfStorage"): torch.HalfStorage,
    ("torch", "BFloat16Storage"): torch.BFloat16Storage,
}


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(
                f"it asks to run {module}.{name}, which no Flair language model needs"
            )
        return _ALLOWED[module, name]


class _Writer(pickle._Pickler):
    """Names Flair's class without importing Flair, which only the private pickler in Python lets us do."""

    def save_global(self, obj: Any, name: str | None = None) -> None:
        if obj is _FlairDictionary:
            self.write(pickle.GLOBAL + b"flair.data\nDictionary\n")  # type: ignore[attr-defined]
        else:
            super().save_global(obj, name)  # type: ignore[misc]


def _load(file: IO[bytes], **options: Any) -> Any:
    return _Reader(file, **options).load()


# torch takes its pickler and unpickler as a module.
_PICKLE = ModuleType("restricted_pickle")
vars(_PICKLE).update(Unpickler=_Reader, Pickler=_Writer, load=_load)


@dataclass(frozen=True)
class FlairModel:
    """What a Flair file holds."""

    shape: LanguageShape
    dictionary: Dictionary
    backward: bool
    weights: dict[str, Tensor]  # Flair may have left out the decoder


def _refusal(path: Path, what: str, error: Exception) -> ModelError:
    reason = f"it has no {error}" if isinstance(error, KeyError) else first_line(error)
    return ModelError(
        f"{path} is not a Flair {what}: {reason}.\nGive a file that Flair saved, such as best-lm.pt."
    )


def read_model(path: Path) -> FlairModel:
    """The model in a file that Flair's `LanguageModel.save` wrote."""
    try:
        _refuse_torchscript(path)
        return _as_model(torch.load(path, "cpu", pickle_module=_PICKLE, weights_only=False))
    except Exception as error:  # a foreign file can fail in any way
        raise _refusal(path, "language model", error) from None


def _refuse_torchscript(path: Path) -> None:
    """torch.load would hand such a file to TorchScript, past our unpickler."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if any(name.lower().endswith("constants.pkl") for name in archive.namelist()):
            raise ValueError("it is a TorchScript program")


def _as_model(stored: dict[str, Any]) -> FlairModel:
    items = [item.decode("utf-8", "surrogatepass") for item in stored["dictionary"].idx2item]
    shape = LanguageShape(
        vocabulary_size=len(items),
        embedding_size=stored["embedding_size"],
        hidden_size=stored["hidden_size"],
        layers=stored["nlayers"],
        cell=stored.get("recurrent_type", "lstm").lower(),
        projection_size=stored["nout"],
        dropout=stored["dropout"],
    )
    # Flair does not record the level, but a dictionary of words shows it.
    longer_than_a_character = sum(len(item) > 1 for item in items)
    level = "word" if longer_than_a_character > max(1, len(items) / 2) else "char"
    dictionary = Dictionary(items, level, stored.get("document_delimiter", "\n"))
    return FlairModel(shape, dictionary, not stored["is_forward_lm"], dict(stored["state_dict"]))


def read_dictionary(path: Path) -> list[str]:
    """The items of a file that `flair.data.Dictionary.save` wrote."""
    try:
        with path.open("rb") as file:
            return [item.decode() for item in _load(file)["idx2item"]]
    except Exception as error:
        raise _refusal(path, "dictionary", error) from None


def write_model(file: IO[bytes], model: FlairModel) -> None:
    """Write a file that Flair's `LanguageModel.load_language_model` opens."""
    items = [item.encode("utf-8", "surrogatepass") for item in model.dictionary.items]
    dictionary = _FlairDictionary()
    vars(dictionary).update(
        idx2item=items,
        item2idx={item: position for position, item in enumerate(items)},
        add_unk=UNKNOWN in model.dictionary.ids,
        multi_label=False,
        span_labels=False,
    )
    stored = {
        "state_dict": {name: tensor.detach().cpu().clone() for name, tensor in model.weights.items()},
        "dictionary": dictionary,
        "is_forward_lm": not model.backward,
        "hidden_size": model.shape.hidden_size,
        "nlayers": model.shape.layers,
        "embedding_size": model.shape.embedding_size,
        "nout": model.shape.projection_size,
        "document_delimiter": model.dictionary.delimiter,
        "dropout": model.shape.dropout,
        "recurrent_type": model.shape.cell.upper(),
        "has_decoder": True,
    }
    torch.save(stored, file, pickle_module=_PICKLE, pickle_protocol=4)
