"""From what the user typed after `--model` to a local folder."""

from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path

from glotfit.errors import ModelError, first_line
from glotfit.runs.folder import RunFolder
from glotfit.runs.remote import is_url

_SMALL_FILES = ("*.json", "*.txt", "*.model", "*.spm", "*.codes", "README.md")
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")  # the first kind that a folder has
_VOCABULARIES = ("tokenizer.json", "vocab.*", "*.model", "*.spm")
_ANSWER_SECONDS = 15
_ANSWER_SECONDS_WITH_CACHE = 2


def locate(name: str, say: Callable[[str], None], with_modules: bool = False, weights: bool = True) -> Path:
    """A cached model is used without asking the hub.

    `with_modules` also wants the files of sentence-transformers, which other tools leave out of the cache.
    Without `weights`, only the tokenizer and the configuration are fetched.
    """
    if is_url(name):
        return RunFolder(name).model_folder()
    path = Path(name).expanduser()
    if path.is_dir():
        run = RunFolder(path)
        return run.model_folder() if run.exists else path
    if path.exists():
        raise ModelError(f"{name} is a file. Give the folder that holds the model's config.json and weights.")
    if path.is_absolute() or name.startswith(".") or name.count("/") > 1:
        raise ModelError(f"The model folder {name} does not exist. Check the path.")
    cached = _cached(name, weights)
    if cached and (not with_modules or (cached / "modules.json").exists()):
        return cached
    try:
        return _download(name, say, cached, weights)
    except Exception as error:  # the hub's client raises many unrelated kinds
        if cached:
            return cached
        reason = first_line(error)
        raise ModelError(
            f"Cannot get the model {name!r}: it is no local folder, and the hub gave: {reason}\n"
            "Check the name and the network. A private model needs `hf auth login`."
        ) from None


def _cached(name: str, weights: bool) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, "config.json")
    except ValueError:
        return None
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    kinds = [_VOCABULARIES, _WEIGHTS] if weights else [_VOCABULARIES]
    whole = all(any(any(folder.glob(pattern)) for pattern in kind) for kind in kinds)
    return folder if whole else None


def _download(name: str, say: Callable[[str], None], cached: Path | None, weights: bool) -> Path:
    from huggingface_hub import HfApi, hf_hub_download

    info = HfApi().model_info(name, timeout=_ANSWER_SECONDS_WITH_CACHE if cached else _ANSWER_SECONDS)
    listed = [Path(sibling.rfilename) for sibling in info.siblings or []]
    if cached and Path("modules.json") not in listed:
        return cached
    say(f"Downloading {name}." if weights else f"Downloading the tokenizer of {name}.")
    # The top folder, and the numbered module folders of sentence-transformers.
    listed = [file for file in listed if len(file.parts) == 1 or file.parts[0][0].isdigit()]
    wanted = [file for file in listed if any(fnmatch(file.name, pattern) for pattern in _SMALL_FILES)]
    for folder in {file.parent for file in listed if weights}:
        kinds = (
            [f for f in listed if f.parent == folder and fnmatch(f.name, pattern)] for pattern in _WEIGHTS
        )
        wanted += next(filter(None, kinds), [])
    if Path("config.json") not in wanted:
        raise FileNotFoundError("it has no config.json, so it is not a transformers model")
    # The files by which the cache is judged come last, so a download that is cut short never looks whole.
    wanted.sort(key=lambda file: (str(file) == "config.json", str(file) == "modules.json"))
    paths = [hf_hub_download(name, file.as_posix()) for file in wanted]
    return Path(paths[-1]).parent
