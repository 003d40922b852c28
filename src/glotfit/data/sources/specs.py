"""The forms in which a user names data: paths, URLs, `a+b`, `{lang}`, `@lang`, prefixes and folders."""

import difflib
import glob
import os
import re
import zipfile
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from glotfit.config.data import DataOptions
from glotfit.data.findings import listed
from glotfit.data.sources.folders import Entries, by_language, file_parts, folder_layout
from glotfit.data.sources.layout import WHOLE, File, Layout, Part, Shape, single
from glotfit.data.sources.streams import Source, is_data, is_pipe, open_raw, remote_errors, zip_members
from glotfit.errors import DataError
from glotfit.runs.remote import is_url

_LANG = "{lang}"
_FILE_URL = re.compile(r"(?:^|(?<=\+))(?:file|local)://")
_SUFFIX = re.compile(r"(.+)@([A-Za-z][\w-]*)", re.DOTALL)


def resolve(spec: str, shape: Shape, options: DataOptions) -> Layout:
    """The files that `spec` names. A path that exists as typed wins over the special forms."""
    if _exists(spec):
        return _existing(spec, shape)
    sides = split_sides(spec, Path())
    if len(sides) > 1:
        return Layout({WHOLE: _aligned(sides)})
    path, lang = sides[0]
    layout = _one(path, shape, options)
    if lang:
        layout.splits = {
            name: [replace(p, lang=lang) for p in parts] for name, parts in layout.splits.items()
        }
    return layout


def split_sides(spec: str, base: Path) -> list[tuple[str, str | None]]:
    """The paths between the plus signs, each with the language after its `@`. A name may hold a plus."""
    pieces = spec.split("+")
    sides = []
    while pieces:
        count = _pieces_in_first_path(pieces, base)
        sides.append(_side("+".join(pieces[:count]), base))
        pieces = pieces[count:]
    return sides


def _pieces_in_first_path(pieces: list[str], base: Path) -> int:
    def is_found(piece: str) -> bool:
        return bool(piece) and _found(_side(piece, base)[0], base)

    if is_url(pieces[0]):
        # No server is asked: a URL runs on until another one, or a local file, begins.
        for count, piece in enumerate(pieces[1:], 1):
            if is_url(piece) or is_found(piece):
                return count
        return len(pieces)
    for count in range(len(pieces), 1, -1):
        if is_found("+".join(pieces[:count])):
            return count
    return 1


def join_sides(sides: list[tuple[str, str | None]]) -> str:
    return "+".join(f"{path}@{lang}" if lang else path for path, lang in sides)


def absolute_spec(spec: str, base: Path) -> str:
    """`spec` with its local paths made absolute against `base`."""
    if spec == "none" or is_url(spec):
        return spec
    return join_sides([(_against(path, base), lang) for path, lang in split_sides(spec, base)])


def spec_exists(spec: str, base: Path) -> bool:
    """Whether every local path in `spec` is there. A URL is taken on trust, so that no network is needed."""
    return (
        spec == "none"
        or is_url(spec)
        or all(is_url(p) or _found(p, base) for p, _ in split_sides(spec, base))
    )


def local_paths(spec: str) -> list[Path]:
    """Every local file or folder that `spec` names and that exists. It never raises or uses the network."""
    spec = _FILE_URL.sub("", spec)
    if _exists_locally(spec):
        return [Path(spec)]
    found: list[str] = []
    for path, _ in split_sides(spec, Path()):
        if path != "-" and not is_url(path):
            found += _local_matches(path) or _local_matches(os.path.expanduser(path))  # noqa: PTH111
    return [Path(path) for path in dict.fromkeys(found)]


def _local_matches(path: str) -> list[str]:
    if _exists_locally(path):
        return [path]
    if _LANG in path:
        return list(_matches(path).values())
    # A member of an archive, as messages name it.
    archives = [str(parent) for parent in Path(path).parents if os.path.isfile(parent)]  # noqa: PTH113
    return archives or [source.path for source in _with_prefix(path).values()] or _glob(path)


def _exists_locally(path: str) -> bool:
    return path != "-" and os.path.exists(path)  # noqa: PTH110  (Path.exists raises for a long name)


def _against(path: str, base: Path) -> str:
    if path == "-" or is_url(path):
        return path
    return os.path.abspath(base / os.path.expanduser(path))  # noqa: PTH100, PTH111


def _side(piece: str, base: Path) -> tuple[str, str | None]:
    match = _SUFFIX.fullmatch(piece)
    if match and not _exists_locally(_against(piece, base)):
        return match[1], match[2]
    return piece, None


def _found(path: str, base: Path) -> bool:
    path = _against(path, base)
    return _exists(path) or bool(_matches(path) if _LANG in path else _with_prefix(path))


def _remote(url: str) -> tuple[Any, str]:
    import fsspec

    return fsspec.core.url_to_fs(url)


def _is_web(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def _exists(path: str) -> bool:
    if not is_url(path):
        return path == "-" or os.path.exists(path)  # noqa: PTH110  (Path.exists raises for a long name)
    with remote_errors(path):
        system, inner = _remote(path)
        return bool(system.exists(inner))


def _glob(pattern: str) -> list[str]:
    if not is_url(pattern):
        with suppress(OSError, ValueError):  # No path holds a null character.
            return sorted(glob.glob(pattern))  # noqa: PTH207
        return []
    with remote_errors(pattern):
        system, inner = _remote(pattern)
        start = pattern[: pattern.rfind(inner.lstrip("/"))]
        return sorted(start + found.lstrip("/").rstrip("/") for found in system.glob(inner))


def _matches(pattern: str) -> dict[str, str]:
    """The paths that fit a pattern, by the language in the place of `{lang}`."""
    first, *rest = pattern.rstrip("/").split(_LANG)
    shape = re.escape(first) + "(?P<lang>[^/.]+)" + "(?P=lang)".join(map(re.escape, rest))
    found = (re.fullmatch(shape, path) for path in _glob("*".join(map(glob.escape, [first, *rest]))))
    return {match["lang"]: match[0] for match in found if match and is_data(Path(match[0]).name)}


def _with_prefix(prefix: str) -> Entries:
    if _is_web(prefix) or not prefix:
        return {}
    paths = [path for path in _glob(glob.escape(prefix) + ".*") if not _is_folder(path)]
    return {path.rpartition("/")[2]: Source(path) for path in paths}


def _is_folder(path: str) -> bool:
    if not is_url(path):
        return os.path.isdir(path)  # noqa: PTH112
    with remote_errors(path):
        system, inner = _remote(path)
        return not _is_web(path) and bool(system.isdir(inner))


def _listing(folder: str) -> Entries:
    if is_url(folder):
        with remote_errors(folder):
            system, inner = _remote(folder)
            inside = [path[len(inner.rstrip("/")) + 1 :] for path in system.find(inner)]
    else:
        inside = []
        for parent, folders, files in os.walk(folder, followlinks=True):
            folders[:] = filter(is_data, folders)
            inside += [Path(parent, name).relative_to(folder).as_posix() for name in files]
    return {path: Source(f"{folder.rstrip('/')}/{path}") for path in sorted(inside) if is_data(path)}


def _archive_listing(path: str) -> Entries:
    if not path.lower().endswith(".zip") or is_pipe(path):
        return {}
    # Whatever is wrong with it is reported when it is read.
    with ExitStack() as stack, suppress(OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        members = zip_members(stack.enter_context(zipfile.ZipFile(open_raw(path, stack))))
        return {member: Source(path, member) for member in members or []}
    return {}


def _existing(path: str, shape: Shape) -> Layout:
    name = Source(path).name.rstrip("/")
    if path != "-" and _is_folder(path):
        return folder_layout(name, _listing(path), shape)
    members = _archive_listing(path)
    return (
        folder_layout(name, members, shape) if len(members) > 1 else Layout({WHOLE: [single(Source(path))]})
    )


def _one(path: str, shape: Shape, options: DataOptions) -> Layout:
    if not _exists(path) and path.startswith("~"):
        path = os.path.expanduser(path)  # noqa: PTH111
    if _exists(path):
        return _existing(path, shape)
    if _LANG in path and (matches := _matches(path)):
        return by_language({lang: _existing(match, shape) for lang, match in matches.items()})
    if entries := _with_prefix(path):
        return Layout({WHOLE: file_parts(f"{Source(path).name}.*", entries, shape)})
    if _is_web(path):
        return Layout({WHOLE: [_unlisted(path, options)]})
    raise _not_found(path)


def _unlisted(url: str, options: DataOptions) -> Part:
    """A web server may not list its files, so the languages that the flags name are tried."""
    langs = [
        code
        for flag in (options.source_lang, options.target_lang)
        for code in (flag or "").split(",")
        if code
    ]
    pattern = url if _LANG in url else f"{url}.{_LANG}"
    files = tuple(File(Source(pattern.replace(_LANG, lang)), lang) for lang in dict.fromkeys(langs))
    if files and all(_exists(file.source.path) for file in files):
        return Part("parallel", files)
    return single(Source(url))  # Opening it gives the server's own answer.


def _aligned(sides: list[tuple[str, str | None]]) -> list[Part]:
    # In `a+b@en` the language is the row's; in `a@en+b@de` each side has its own.
    shared = sides[-1][1] if not any(lang for _, lang in sides[:-1]) else None
    patterns = [path for path, _ in sides if _LANG in path and not _exists(path)]
    matched = [_matches(pattern) for pattern in patterns]
    for pattern, matches in zip(patterns, matched, strict=True):
        if not matches:
            raise _not_found(pattern)
    # A fixed side may fit the pattern too, as train.en does in `train.en+train.{lang}`.
    langs = [lang for lang in matched[0] if _distinct(sides, lang)] if matched else [None]
    everywhere = len(patterns) == len(sides)
    parts = []
    for match in langs:
        files = []
        for path, lang in sides:
            own = match if path in patterns else None
            side_lang = (not shared and lang) or (None if everywhere else own)
            files.append(File(_file(path.replace(_LANG, own) if own else path), side_lang))
        row_lang = shared or (match if everywhere else None)
        parts.append(Part("aligned", tuple(files), lang=row_lang, matched=bool(match)))
    if not parts:
        raise _not_found(patterns[0])
    return parts


def _distinct(sides: list[tuple[str, str | None]], lang: str) -> bool:
    return len({path.replace(_LANG, lang) for path, _ in sides}) == len(sides)


def _file(path: str) -> Source:
    if not is_url(path) and not _exists(path):
        path = os.path.expanduser(path)  # noqa: PTH111
        if not _exists(path):
            raise _not_found(path)
    return Source(path)


def _not_found(path: str) -> DataError:
    name = Source(path).name
    if _LANG in path:
        return DataError(
            f"No file matches {name}.\n{_LANG} stands for a language code in a file or folder name."
        )
    near: list[str] = []
    if not is_url(path):
        with suppress(OSError, ValueError):
            beside = [entry.name for entry in Path(path).parent.iterdir()]
            near = [str(Path(path).with_name(n)) for n in difflib.get_close_matches(Path(path).name, beside)]
    hint = f"Did you mean {listed(near, width=200)}?" if near else "Check the path and the current folder."
    return DataError(f"{name or 'A file with an empty name'} does not exist.\n{hint}")
