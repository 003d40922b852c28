"""From what the user typed after `--model` to a local folder."""

import os
import textwrap
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from glotfit.errors import ModelError
from glotfit.progress import phase
from glotfit.runs.disk import expand_home
from glotfit.runs.folder import RunFolder
from glotfit.runs.records import find_export_info, find_model_info
from glotfit.runs.remote import local_copy
from glotfit.runs.urls import is_url

_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.spm", "*.codes", "README.md"]
_SAFETENSORS = "model*.safetensors"
_PICKLED_WEIGHTS = "pytorch_model*.bin"
# Of a repository's subfolders, only the numbered modules of sentence-transformers are wanted.
_OTHER_FOLDERS = "[!0-9]*/*"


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
