"""How a user names data: paths, URLs, `a+b`, `{lang}`, `@lang`, `#key`, prefixes and folders."""

import difflib
import os
import re
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from glotfit.config.data import DataOptions
from glotfit.data import formats
from glotfit.data.findings import finding_at, listed
from glotfit.data.sources.files import (
    SPLIT_WORDS,
    WHOLE,
    File,
    Layout,
    Part,
    Shape,
    Source,
    ending_of,
    is_pipe,
    single,
    split_of,
)
from glotfit.data.sources.folders import by_language, file_parts, folder_layout
from glotfit.data.sources.listing import (
    LANG,
    archive_listing,
    exists,
    folder_listing,
    glob_matches,
    is_folder,
    is_web,
    lang_matches,
    with_prefix,
)
from glotfit.data.sources.projects import project_layout, with_file_languages, without_unlabelled_folders
from glotfit.data.sources.streams import Content
from glotfit.errors import DataError
from glotfit.storage.disk import expand_home
from glotfit.storage.urls import is_url

Side = tuple[str, str | None]  # A path, and the language after its `@`.

_FILE_URL = re.compile(r"(?:^|(?<=\+))(?:file|local)://")
_LANG_SUFFIX = re.compile(r"(.+)@([A-Za-z][\w-]*)", re.DOTALL)

_WITH_SECTIONS = frozenset({"json", "xlsx", "xlsm", "xlsb", "xls", "ods"})


def resolve(spec: str, shape: Shape, options: DataOptions) -> Layout:
    """The files that `spec` names."""
    layout = _named(spec, shape, options)
    return with_file_languages(layout, options) if shape == "pairs" else without_unlabelled_folders(layout)


def _named(spec: str, shape: Shape, options: DataOptions) -> Layout:
    """A path that exists as typed wins over the special forms."""
    if not _section_of(spec) and exists(spec):
        return _existing(spec, shape, options)
    sides = split_sides(spec, Path())
    if len(sides) > 1:
        return Layout({WHOLE: _aligned(sides)})
    path, lang = sides[0]
    layout = _one(path, shape, options)
    if lang:
        for split, parts in layout.splits.items():
            layout.splits[split] = [replace(part, lang=lang) for part in parts]
    return layout


def split_sides(spec: str, base: Path) -> list[Side]:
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


def join_sides(sides: list[Side]) -> str:
    """The inverse of `split_sides`."""
    return "+".join(f"{path}@{lang}" if lang else path for path, lang in sides)


def absolute_spec(spec: str, base: Path) -> str:
    """`spec` with its local paths made absolute against `base`."""
    if spec == "none" or is_url(spec):
        return spec
    return join_sides([(_against(path, base), lang) for path, lang in split_sides(spec, base)])


def spec_exists(spec: str, base: Path) -> bool:
    """Whether every local path in `spec` is there. A URL is taken on trust, so that no network is needed."""
    if spec == "none" or is_url(spec):
        return True
    return all(is_url(path) or _found(path, base) for path, _ in split_sides(spec, base))


def local_paths(spec: str) -> list[Path]:
    """Every local file or folder that `spec` names and that exists. It never raises or uses the network."""
    spec = _FILE_URL.sub("", spec)
    if _exists_locally(spec):
        return [Path(spec)]
    found: list[str] = []
    for path, _ in split_sides(spec, Path()):
        if path != "-" and not is_url(path):
            found += _local_matches(path) or _local_matches(expand_home(path))
    return [Path(path) for path in dict.fromkeys(found)]


def _local_matches(path: str) -> list[str]:
    if _exists_locally(path):
        return [path]
    if section := _section_of(path):
        return [section.path]
    if LANG in path:
        return list(lang_matches(path).values())
    # A member of an archive, as messages name it.
    archives = [str(parent) for parent in Path(path).parents if os.path.isfile(parent)]  # noqa: PTH113
    return archives or [source.path for source in with_prefix(path).values()] or glob_matches(path)


def _exists_locally(path: str) -> bool:
    return path != "-" and os.path.exists(path)  # noqa: PTH110  (Path.exists raises for a long name)


def _against(path: str, base: Path) -> str:
    if path == "-" or is_url(path):
        return path
    return os.path.abspath(base / expand_home(path))  # noqa: PTH100


def _side(piece: str, base: Path) -> Side:
    match = _LANG_SUFFIX.fullmatch(piece)
    if match and not _exists_locally(_against(piece, base)):
        return match[1], match[2]
    return piece, None


def _found(path: str, base: Path) -> bool:
    if is_url(path):
        return False
    path = _against(path, base)
    if exists(path) or _section_of(path):
        return True
    return bool(lang_matches(path) if LANG in path else with_prefix(path))


def _section_of(path: str) -> Source | None:
    """The one table that a path such as `data.json#train` names."""
    file, mark, section = path.rpartition("#")
    if not mark or not section or _exists_locally(path):
        return None
    if "+" in section or _LANG_SUFFIX.fullmatch(section):
        return None  # Those forms are taken apart first.
    is_file = ending_of(file) in _WITH_SECTIONS if is_url(file) else os.path.isfile(file)  # noqa: PTH113
    return Source(file, section=section) if is_file else None


def _existing(path: str, shape: Shape, options: DataOptions) -> Layout:
    name = Source(path).name.rstrip("/")
    if path != "-" and is_folder(path):
        entries = folder_listing(path)
    elif len(entries := archive_listing(path)) < 2:
        return _with_inner_splits(Layout({WHOLE: [single(Source(path))]}), options)
    layout = project_layout(name, entries, shape, options)
    layout = layout or folder_layout(name, entries, shape, _named_languages(options))
    return _with_inner_splits(layout, options)


def _one(path: str, shape: Shape, options: DataOptions) -> Layout:
    if path.startswith("~") and not exists(path):
        path = expand_home(path)
    if section := _section_of(path):
        return Layout({WHOLE: [single(section)]})
    if exists(path):
        return _existing(path, shape, options)
    if LANG in path and (matches := lang_matches(path)):
        return by_language({lang: _existing(match, shape, options) for lang, match in matches.items()})
    if entries := with_prefix(path):
        parts = file_parts(f"{Source(path).name}.*", entries, shape, _named_languages(options))
        return Layout({WHOLE: parts})
    if is_web(path):
        return Layout({WHOLE: [_unlisted(path, options)]})
    raise _not_found(path)


def _named_languages(options: DataOptions) -> list[str]:
    flags = f"{options.source_lang or ''},{options.target_lang or ''}"
    codes = [code.strip() for code in flags.split(",")]
    return list(dict.fromkeys(code for code in codes if code and code.lower() != "all"))


def _unlisted(url: str, options: DataOptions) -> Part:
    """A web server may not list its files, so the languages that the flags name are tried."""
    pattern = url if LANG in url else f"{url}.{LANG}"
    files = tuple(File(Source(pattern.replace(LANG, lang)), lang) for lang in _named_languages(options))
    if files and all(exists(file.source.path) for file in files):
        return Part("parallel", files)
    return single(Source(url))  # Opening it gives the server's own answer.


def _aligned(sides: list[Side]) -> list[Part]:
    """The parts of `a+b`: one, or one for each language that fits a `{lang}` in them."""
    patterns = [path for path, _ in sides if LANG in path and not exists(path)]
    if not patterns:
        return [_aligned_part(sides, patterns, None)]
    for pattern in patterns:
        if not lang_matches(pattern):
            raise _not_found(pattern)
    # A fixed side may fit the pattern too, as train.en does in `train.en+train.{lang}`.
    langs = [lang for lang in lang_matches(patterns[0]) if _distinct(sides, lang)]
    if not langs:
        raise _not_found(patterns[0])
    return [_aligned_part(sides, patterns, lang) for lang in langs]


def _aligned_part(sides: list[Side], patterns: list[str], match: str | None) -> Part:
    # In `a+b@en` the language is the row's; in `a@en+b@de` each side has its own.
    row_lang = None if any(lang for _, lang in sides[:-1]) else sides[-1][1]
    # Likewise, a `{lang}` in every side is the row's, and in only some it is theirs.
    in_every_side = len(patterns) == len(sides)
    files = []
    for path, given in sides:
        lang = None if row_lang else given
        if match and path in patterns:
            path = path.replace(LANG, match)
            if not in_every_side:
                lang = lang or match
        files.append(File(_file(path), lang))
    if in_every_side:
        row_lang = row_lang or match
    return Part("aligned", tuple(files), lang=row_lang, matched=bool(match))


def _distinct(sides: list[Side], lang: str) -> bool:
    return len({path.replace(LANG, lang) for path, _ in sides}) == len(sides)


def _file(path: str) -> Source:
    if section := _section_of(path):
        return section
    if not is_url(path) and not exists(path):
        path = expand_home(path)
        if not exists(path):
            raise _not_found(path)
    return Source(path)


def _not_found(path: str) -> DataError:
    name = Source(path).name
    if LANG in path:
        return DataError(
            f"No file matches {name}.\n{LANG} stands for a language code in a file or folder name."
        )
    near: list[str] = []
    if not is_url(path):
        with suppress(OSError, ValueError):
            beside = [entry.name for entry in Path(path).parent.iterdir()]
            near = [str(Path(path).with_name(n)) for n in difflib.get_close_matches(Path(path).name, beside)]
    hint = f"Did you mean {listed(near, width=200)}?" if near else "Check the path and the current folder."
    return DataError(f"{name or 'A file with an empty name'} does not exist.\n{hint}")


def _with_inner_splits(layout: Layout, options: DataOptions) -> Layout:
    """The splits under the keys of a JSON object or on the sheets of a workbook, if that is the only file."""
    parts = layout.splits.get(WHOLE, [])
    if len(parts) != 1 or parts[0].kind != "single" or options.sheet:
        return layout
    source = parts[0].files[0].source
    names = _sections(source, options)
    by_split: dict[str, list[str]] = {}
    for name in names:
        if split := split_of(name):
            by_split.setdefault(split, []).append(name)
    if len(by_split) < 2:
        return layout

    inner = Layout({}, layout.findings)
    for split, candidates in by_split.items():
        # `train` rather than `oos_train`, if there are both.
        chosen = [name for name in candidates if name.strip().lower() in SPLIT_WORDS] or candidates
        inner.splits[split] = [single(replace(source, section=name)) for name in chosen]
        names = [name for name in names if name not in chosen]
    if names:
        example = replace(source, section=min(names, key=lambda name: split_of(name) != "train")).name
        message = (
            f"{listed(names)} is not read. To add one to a split, name it beside the file, as in "
            f"{source.name} {example}"
        )
        inner.findings.append(finding_at("warning", source.name, [], message, quotes=()))
    return inner


def _sections(source: Source, options: DataOptions) -> list[str]:
    # Looking would use up a pipe, and means fetching a remote file once more.
    if is_pipe(source.path) or (is_url(source.path) and source.ending not in _WITH_SECTIONS):
        return []
    try:
        with ExitStack() as stack:
            return formats.sections(Content(source, options, stack))
    except DataError:
        return []  # Whatever is wrong with it is reported when it is read.
