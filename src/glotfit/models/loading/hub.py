"""From what the user typed after `--model` to a local folder, and where that model came from."""

import os
import textwrap
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from glotfit.config.models import DEFAULT_ENCODER, DEFAULT_RETRIEVER, RECURRENT
from glotfit.errors import ModelError
from glotfit.models.loading.checksums import refuse_damaged
from glotfit.progress import phase
from glotfit.runs.folder import RunFolder
from glotfit.runs.records import ModelInfo, find_export_info, find_model_info
from glotfit.runs.remote import local_copy
from glotfit.storage.disk import expand_home
from glotfit.storage.urls import is_url

_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.spm", "*.codes", "README.md"]
_SAFETENSORS = "model*.safetensors"
_PICKLED_WEIGHTS = "pytorch_model*.bin"
# Of a repository's subfolders, only the numbered modules of sentence-transformers are wanted.
_OTHER_FOLDERS = "[!0-9]*/*"

# A key of `base` in glotfit.json: the model is that starting model itself, with no training.
UNCHANGED = "unchanged"

# As their cards state. Other tools cache a model without its card.
_LICENCES = {
    DEFAULT_ENCODER: "apache-2.0",
    DEFAULT_RETRIEVER: "apache-2.0",
    "google-t5/t5-small": "apache-2.0",
    "google/flan-t5-base": "apache-2.0",
    "google/mt5-base": "apache-2.0",
    "FacebookAI/xlm-roberta-base": "mit",
    "FacebookAI/xlm-roberta-large": "mit",
    "facebook/m2m100_418M": "mit",
}


def find_local(name: str) -> Path | None:
    """The model in the run or folder at this path or URL, or the file there. None if there is nothing."""
    path = local_copy(name) if is_url(name) else Path(expand_home(name))
    # Unlike the methods of `Path`, these do not raise for a name that is too long or an unknown "~user".
    if not os.path.exists(path):  # noqa: PTH110
        return None
    if RunFolder(path).exists:
        return RunFolder(name if is_url(name) else path).model_folder()
    return path


def locate(name: str, say: Callable[[str], None], weights: bool = True) -> Path:
    """The folder of a transformers model, given a run, a folder, a URL or a name on the hub.

    Without `weights`, only the tokenizer and the configuration are downloaded.
    """
    if local := find_local(name):
        if not local.is_dir():
            raise ModelError(
                f"{name} is a file. Give the folder that holds the model's config.json and weights."
            )
        if weights and (info := find_model_info(local)):
            refuse_damaged(local, info)
        return local
    if Path(name).is_absolute() or name.startswith((".", "~")) or name.count("/") > 1:
        raise ModelError(f"The model folder {name} does not exist. Check the path.")

    what = name if weights else f"the tokenizer of {name}"
    say(f"Getting {what} from the hub or its cache.")
    with phase(f"Downloading {what}"):
        folder = _snapshot(name, _SMALL_FILES)
        if find_model_info(folder) or find_export_info(folder):  # glotfit's, with heads and graphs of its own
            return _snapshot(name, ["*"], ignored=None) if weights else folder
        if not (folder / "config.json").is_file():
            raise ModelError(
                f"Cannot get the model {name!r}: it has no config.json, so it is not a transformers model."
            )
        return _with_weights(name) if weights else folder


def _with_weights(name: str) -> Path:
    """Many repositories hold their weights twice, so pickles are taken only where nothing else is."""
    folder = _snapshot(name, [*_SMALL_FILES, _SAFETENSORS, f"*/{_SAFETENSORS}"])
    lacking = [module for module in (folder, *folder.glob("*_Dense")) if not any(module.glob(_SAFETENSORS))]
    if lacking:
        pickles = [(module.relative_to(folder) / _PICKLED_WEIGHTS).as_posix() for module in lacking]
        folder = _snapshot(name, _SMALL_FILES + pickles)
    if not any(folder.glob(_SAFETENSORS)) and not any(folder.glob(_PICKLED_WEIGHTS)):
        raise ModelError(
            f"Cannot get the weights of {name!r}: it has none for PyTorch, or the hub is out of reach.\n"
            "Check the model's files on the hub, and the network."
        )
    return folder


def _snapshot(name: str, patterns: list[str], ignored: str | None = _OTHER_FOLDERS) -> Path:
    """The folder with these files. The hub is asked only if the cache may lack some of them."""
    from huggingface_hub import get_cached_repo_tree, snapshot_download
    from huggingface_hub.errors import GatedRepoError

    download = partial(snapshot_download, name, allow_patterns=patterns, ignore_patterns=ignored)
    with suppress(Exception):  # whatever is wrong, the hub mends it or says it below
        get_cached_repo_tree(name)  # without this list of files, the client takes any folder for whole
        return Path(download(local_files_only=True))
    try:
        return Path(download())
    except Exception as error:  # the hub's client raises many unrelated kinds
        # Other tools cache a model without its card. What they did cache is enough to work offline.
        cached = getattr(error, "snapshot_path", None)
        if cached and Path(cached, "config.json").is_file():
            return Path(cached)
        # The client's first line has only a status code. The cause follows.
        reason = textwrap.shorten(str(error) or type(error).__name__, 600)
        advice = "Check the name and the network. A private model needs `hf auth login`."
        if isinstance(error, GatedRepoError):
            advice = "The model is gated. Accept its terms on its page on the hub, then run `hf auth login`."
        raise ModelError(
            f"Cannot get the model {name!r}: it is no local folder, and the hub gave: {reason}\n{advice}"
        ) from None


def origin(model: str, folder: Path | None) -> dict[str, Any]:
    """For the card: `name`, `license`, and for a model on the hub its `base_model` and `revision`.

    An earlier run passes on its own, unless it is on the hub itself.
    """
    if model == RECURRENT:
        return {"name": None}
    licence = _LICENCES.get(model)
    # The hub's cache names each folder for the commit that it holds.
    revision = folder.name if folder and folder.parent.name == "snapshots" else None
    if folder:
        info = find_model_info(folder)
        if info and info.base and not revision:
            return {key: value for key, value in info.base.items() if key != UNCHANGED}
        licence = stated(folder, "license") or licence
    if is_url(model) or Path(model).is_absolute():
        found = {"name": Path(model).name, "base_model": None, "license": licence}
    else:
        found = {"name": model, "base_model": model, "license": licence}
    return found | {"revision": revision} if revision else found


def is_unchanged(info: ModelInfo) -> bool:
    """Whether the model is its starting model itself, which glotfit did not train."""
    return bool(info.base and info.base.get(UNCHANGED))


def stated(folder: Path, key: str) -> str | None:
    """What the front matter of the model's card says under `key`."""
    from huggingface_hub import ModelCard

    try:
        text = (folder / "README.md").read_text(encoding="utf-8-sig")
        if not text.startswith("---"):
            return None  # `ModelCard` would log a warning
        value = ModelCard(text, ignore_metadata_errors=True).data.get(key)
    except Exception:  # a foreign card can fail in any way, and a model works without one
        return None
    return value if isinstance(value, str) else None
