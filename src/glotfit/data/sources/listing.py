"""What exists at a path or URL: the matches of a pattern, and the files of a folder or archive."""

import glob
import os
import re
import zipfile
from contextlib import ExitStack, suppress
from pathlib import Path

from glotfit.data.sources.files import Source, ending_of, is_data, is_hidden, is_pipe
from glotfit.data.sources.folders import Entries, is_self_contained
from glotfit.data.sources.streams import open_raw, remote_system, zip_members
from glotfit.storage.backups import is_backup
from glotfit.storage.urls import is_url

LANG = "{lang}"
_RASA_INTENTS = re.compile(r"(^|/)nlu[./]")


def is_web(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def exists(path: str) -> bool:
    if not is_url(path):
        return path == "-" or os.path.exists(path)  # noqa: PTH110  (Path.exists raises for a long name)
    with remote_system(path) as (system, inner):
        return bool(system.exists(inner))


def glob_matches(pattern: str) -> list[str]:
    """The paths or URLs that fit a shell pattern, sorted, and with forward slashes on Windows too."""
    if not is_url(pattern):
        with suppress(OSError, ValueError):  # No path holds a null character.
            return sorted(map(_with_slashes, glob.glob(pattern)))  # noqa: PTH207
        return []
    with remote_system(pattern) as (system, inner):
        start = pattern[: pattern.rfind(inner.lstrip("/"))]
        return sorted(start + found.lstrip("/").rstrip("/") for found in system.glob(inner))


def _with_slashes(path: str) -> str:
    return path.replace(os.sep, "/")


def lang_matches(pattern: str) -> dict[str, str]:
    """The paths that fit a pattern, by the language in the place of `{lang}`."""
    first, *rest = _with_slashes(pattern).rstrip("/").split(LANG)
    regex = re.escape(first) + "(?P<lang>[^/.]+)" + "(?P=lang)".join(map(re.escape, rest))
    found = (re.fullmatch(regex, path) for path in glob_matches("*".join(map(glob.escape, [first, *rest]))))
    return {match["lang"]: match[0] for match in found if match and is_data(Path(match[0]).name)}


def with_prefix(prefix: str) -> Entries:
    """The files named `prefix.*`, by their names."""
    if is_web(prefix) or not prefix:
        return {}
    paths = [
        path
        for path in glob_matches(glob.escape(prefix) + ".*")
        if not is_folder(path) and not is_backup(path)
    ]
    return {path.rpartition("/")[2]: Source(path) for path in paths}


def is_folder(path: str) -> bool:
    if not is_url(path):
        return os.path.isdir(path)  # noqa: PTH112
    with remote_system(path) as (system, inner):
        return not is_web(path) and bool(system.isdir(inner))


def folder_listing(folder: str) -> Entries:
    """The data files in a folder and below it."""
    if is_url(folder):
        with remote_system(folder) as (system, inner):
            inside = [path[len(inner.rstrip("/")) + 1 :] for path in system.find(inner)]
    else:
        inside = []
        for parent, folders, files in os.walk(folder, followlinks=True):
            folders[:] = filter(is_data, folders)
            inside += [Path(parent, name).relative_to(folder).as_posix() for name in files]
    # YAML is a data set's paperwork, unless it holds a Rasa bot's intents or there is nothing else.
    yaml_files = [path for path in inside if ending_of(path) in ("yml", "yaml") and not is_hidden(path)]
    data = [path for path in inside if is_data(path)]
    is_rasa = any(map(_RASA_INTENTS.search, yaml_files)) and not any(map(is_self_contained, data))
    if is_rasa or not data:
        data += yaml_files
    return {path: Source(f"{folder.rstrip('/')}/{path}") for path in sorted(data)}


def archive_listing(path: str) -> Entries:
    """The data files in a zip archive. Any other file has none."""
    if not path.lower().endswith(".zip") or is_pipe(path):
        return {}
    # Whatever is wrong with it is reported when it is read.
    with ExitStack() as stack, suppress(OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        members = zip_members(stack.enter_context(zipfile.ZipFile(open_raw(path, stack))))
        return {member: Source(path, member) for member in members or []}
    return {}
