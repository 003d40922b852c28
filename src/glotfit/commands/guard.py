"""No output may be an input of its command, or a run's file or data. Links and other spellings count too."""

import os
import stat
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from glotfit.config.base import as_strings
from glotfit.config.data import DATA_KEYS
from glotfit.data.sources.specs import absolute_spec, local_paths
from glotfit.errors import SettingsError
from glotfit.runs import ownership
from glotfit.runs.folder import RunFolder
from glotfit.runs.records import MODEL_INFO
from glotfit.storage import backups, disk
from glotfit.storage.outputs import Out, descriptor_of, local_path, read_existing
from glotfit.storage.urls import RemoteFolder

_STANDARD_INPUT = ("-", "/dev/stdin")

# A file's device and inode, which all its names and links share.
Identity = tuple[int, int]


def refuse_overwriting(out: Out, data: Iterable[str] = (), paths: Iterable[Out] = ()) -> None:
    """Stop if writing the file or folder `out` would replace an input. "-" is standard output.

    `data` are data specs, and `paths` the runs, model folders and other files that the command reads.
    """
    name = os.fsdecode(out)
    specs = list(data)
    others = [os.fsdecode(path) for path in paths]
    target = local_path(name)
    if target is None:
        specs += [spec for other in others for spec in _data_of_run(other)]
        _refuse_remote(name, specs, others)
        _refuse_among_remote_data(name, specs)
        return
    descriptor = 1 if name == "-" else descriptor_of(name)
    inputs = [*_data_files(specs), *_files_read(others)]
    if descriptor is not None:
        _refuse_same_file(descriptor, "Standard output" if descriptor == 1 else name, inputs)
        return
    _refuse_same_file(target, f"--out {name}", inputs)
    _refuse_folder_of_inputs(target, inputs)
    _refuse_files_of_runs(target)
    _refuse_data_of_runs(target, others)


def refuse_replacing_inputs(run: RunFolder, data: Iterable[str], models: dict[str, str]) -> None:
    """Stop if training into `run` would replace an input. `models` are by the flag that names each."""
    if run.remote:
        own = {}
        own_folders = [run.name, f"{run.name}/model", f"{run.name}/checkpoints/start"]
    else:
        own = _by_identity(run.path / name for name in run.own_files() if name != run.config.name)
        own_folders = []
    own_folders += [os.path.realpath(path) for path in (run.path, run.model, run.start)]
    for flag, name in models.items():
        path = local_path(name)
        place = name.rstrip("/") if path is None else os.path.realpath(path)
        if place in own_folders or (path and _identity(path) in own):
            raise SettingsError(
                f"{flag} and --out are the same run, which would be lost. Choose another --out."
            )
    specs = list(data)
    for path in (path for spec in specs for path in local_paths(spec)):
        if os.path.realpath(path) == os.path.realpath(run.path):
            raise SettingsError(f"--out {run} is the folder of the data. Give the run a folder of its own.")
    for source in _data_files(specs):
        if replaced := own.get(_identity(source)):
            raise SettingsError(
                f"The data {replaced} is a file of the run that this would replace.\n"
                "Copy it elsewhere, or choose another --out."
            )
    if run.remote:
        for spec in specs:
            _refuse_remote(spec, [], [run.name])


def _identity(file: Path | int) -> Identity | None:
    """Of a regular file. A terminal or a device may well be both input and output."""
    with suppress(OSError, ValueError):
        status = os.stat(file)  # noqa: PTH116 - it takes a descriptor too
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return None


def _by_identity(files: Iterable[Path | int]) -> dict[Identity | None, Path | int]:
    """The regular files among these, each under the first name that it is given by."""
    found: dict[Identity | None, Path | int] = {}
    for file in files:
        if identity := _identity(file):
            found.setdefault(identity, file)
    return found


def _data_files(specs: list[str]) -> Iterator[Path | int]:
    for spec in specs:
        if spec.partition("@")[0] in _STANDARD_INPUT:
            yield 0
        for path in local_paths(spec):
            if path.is_dir():
                yield from (path / name for name in disk.files_in(path))
            else:
                yield path


def _files_read(names: list[str]) -> Iterator[Path]:
    """The user's other files in a run or a model folder are no inputs, so predictions may be kept there."""
    for name in names:
        path = local_path(name)
        if path is None:
            continue
        run = RunFolder(path)
        if run.exists:
            yield from (path / own for own in run.own_files())
        elif os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises if the name is too long
            yield from (path / own for own in disk.files_in(path) if ownership.MODEL_FILE.fullmatch(own))
        else:
            yield path


def _refuse_same_file(file: Path | int, output: str, inputs: list[Path | int]) -> None:
    identity = _identity(file)
    if identity is None:
        return
    same = _by_identity(inputs).get(identity)
    if same is not None:
        what = "the file on standard input" if same == 0 else f"the input {same}"
        raise SettingsError(f"{output} is {what}, which would be lost. Write to another file.")


def _refuse_folder_of_inputs(target: Path, inputs: list[Path | int]) -> None:
    folder = Path(os.path.realpath(target))
    if not os.path.isdir(folder):  # noqa: PTH112
        return
    for path in inputs:
        if isinstance(path, Path) and folder in Path(os.path.realpath(path)).parents:
            raise SettingsError(
                f"--out {target} is a folder that holds the input {path}. Choose another --out."
            )


def _refuse_files_of_runs(target: Path) -> None:
    """Any run's or model's, and not only those of the one that the command reads."""
    with suppress(OSError, ValueError):
        resolved = Path(os.path.realpath(target))
        for folder in resolved.parents[:4]:  # a run's files lie no deeper
            name = resolved.relative_to(folder).as_posix()
            run = RunFolder(folder)
            of_run = run.exists and _is_reserved(name, run)
            of_model = (folder / MODEL_INFO).is_file() and ownership.MODEL_FILE.fullmatch(name)
            if of_run or of_model:
                kind = "run" if of_run else "model"
                raise SettingsError(
                    f"--out {target} belongs to the {kind} in {folder}. Choose another --out."
                )


def _refuse_data_of_runs(target: Path, runs: list[str]) -> None:
    identity = _identity(target)
    if identity is None:
        return
    for run in runs:
        if identity in _by_identity(_data_files(_data_of_run(run))) and not _is_later_output(target, run):
            raise SettingsError(
                f"--out {target} is a data file of the run {run}, which would be lost. Write to another file."
            )


def _data_of_run(name: str) -> list[str]:
    """The specs in the config.toml of this run, or of the run whose `model/` this is."""
    try:
        folder = _run_of(name)
        config = tomllib.loads((read_existing(folder, "config.toml") or b"").decode("utf-8-sig"))
    except (ValueError, RecursionError):
        return []  # whoever needs the settings will say what is wrong with them
    specs = [spec for key in DATA_KEYS for spec in as_strings(config.get(key, []))]
    base = local_path(folder)
    return [absolute_spec(spec, base.absolute()) for spec in specs] if base else specs


def _run_of(name: str) -> str:
    path = local_path(name)
    if path is None:
        return name.rstrip("/").removesuffix("/model")
    real = Path(os.path.realpath(path))
    return str(real.parent if real.name == "model" else real)


def _is_later_output(target: Path, run: str) -> bool:
    """Whether a command wrote this file after the run began, into a folder of its data."""
    folder = local_path(_run_of(run))
    is_older = folder and target.stat().st_mtime <= (folder / "config.toml").stat().st_mtime
    return not is_older and backups.is_own_output(target.resolve())


def _is_reserved(name: str, run: RunFolder) -> bool:
    return name in ownership.TOP_NAMES or ownership.is_own(name, run.read_record())


def _refuse_remote(url: str, specs: list[str], others: list[str]) -> None:
    """A store has no links, so names can be compared."""
    url = url.rstrip("/")
    for source in (name.rstrip("/") for name in (*specs, *others)):
        is_same = (
            source == url
            or source.startswith((f"{url}/", f"{url}@", f"{url}+"))
            or source.endswith(f"+{url}")
        )
        inner = url.removeprefix(f"{source}/")
        is_part = inner != url and _is_usual_name(inner)
        if is_same or is_part:
            raise SettingsError(
                f"{url} is, or is part of, {source}, which would be lost. Choose another --out."
            )


def _refuse_among_remote_data(url: str, specs: list[str]) -> None:
    """A new file may join a remote folder of data, but one that is there would be read."""
    for spec in specs:
        pattern = spec.rstrip("/").replace("{lang}", "*")
        if any(fnmatchcase(url, pattern + ending) for ending in ("", "/*", ".*")):
            store = RemoteFolder(url)
            with store.reaching("read"):
                if store.exists(""):
                    raise SettingsError(f"--out {url} is one of the files of {spec}. Write to another file.")


def _is_usual_name(name: str) -> bool:
    """Whether a run or a model folder usually has a file of this name."""
    scored = [f"predictions/{split}.jsonl" for split in ("valid", "test", "samples")]
    of_model = ownership.MODEL_FILE.fullmatch(name.removeprefix("model/").removeprefix("checkpoints/start/"))
    return bool(of_model) or name in (*ownership.TOP_NAMES, *scored) or ownership.has_fixed_name(name)
