"""Works out from the names in a folder or archive what its splits, languages and classes are."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePosixPath

from glotfit.data.findings import Finding, listed
from glotfit.data.formats import BINARY_ENDINGS, TABLE_ENDINGS
from glotfit.data.languages import is_language
from glotfit.data.sources.layout import WHOLE, File, Layout, Part, Shape, single
from glotfit.data.sources.streams import Source, unpacked_name
from glotfit.errors import DataError

Entries = dict[str, Source]  # By path inside the folder.

_SPLITS = {
    "train": "train",
    "training": "train",
    "valid": "valid",
    "validation": "valid",
    "val": "valid",
    "dev": "valid",
    "test": "test",
    "testing": "test",
}
_FIRST_SIDE = frozenset({"source", "src", "input", "inputs", "article", "text", "texts", "sentences"})
_SECOND_SIDE = frozenset({"target", "tgt", "trg", "output", "summary", "label", "labels"})
_SELF_CONTAINED = TABLE_ENDINGS | BINARY_ENDINGS | {"tmx", "po"}


def folder_layout(name: str, entries: Entries, shape: Shape) -> Layout:
    if not entries:
        raise DataError(f"{name} holds no data files.")
    files, folders = _top_level(entries)
    splits: dict[str, Entries] = defaultdict(dict)
    for path, source in entries.items():
        if split := _split_of(path.partition("/")[0]):
            splits[split][path] = source
    if "train" in splits or len(splits) > 1:
        return _split_layout(name, entries, splits, shape)
    tables = [path for path in entries if _ending(path) in _SELF_CONTAINED]
    if len(folders) == 1 and not files:
        return folder_layout(f"{name}/{next(iter(folders))}", next(iter(folders.values())), shape)
    if len(folders) > 1 and all(map(is_language, folders)) and (tables or shape != "labelled"):
        return by_language(
            {lang: folder_layout(f"{name}/{lang}", inner, shape) for lang, inner in folders.items()}
        )
    findings: list[Finding] = []
    return Layout({WHOLE: _parts(name, entries, shape, findings)}, findings)


def by_language(layouts: dict[str, Layout]) -> Layout:
    """One layout from a layout for each language."""
    merged = Layout({}, [finding for layout in layouts.values() for finding in layout.findings])
    for split in dict.fromkeys(split for layout in layouts.values() for split in layout.splits):
        found = [(lang, part) for lang, layout in layouts.items() for part in layout.splits.get(split, [])]
        if all(part.kind == "single" for _, part in found) and len(dict(found)) == len(found):
            merged.splits[split] = [
                Part("parallel", tuple(File(p.files[0].source, lang) for lang, p in found))
            ]
        else:
            merged.splits[split] = [replace(part, lang=lang, matched=True) for lang, part in found]
    return merged


def _top_level(entries: Entries) -> tuple[Entries, dict[str, Entries]]:
    files: Entries = {}
    folders: dict[str, Entries] = defaultdict(dict)
    for path, source in entries.items():
        first, _, rest = path.partition("/")
        if rest:
            folders[first][rest] = source
        else:
            files[first] = source
    return files, folders


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", unpacked_name(name).lower())


def _split_of(name: str) -> str | None:
    return next((_SPLITS[word] for word in _words(name) if word in _SPLITS), None)


def _ending(path: str) -> str:
    return PurePosixPath(unpacked_name(path)).suffix[1:].lower()


def _split_layout(name: str, everything: Entries, splits: dict[str, Entries], shape: Shape) -> Layout:
    layout = Layout({})
    left = dict(everything)
    for split, entries in splits.items():
        chosen = _plainly_named(entries)
        left = {path: source for path, source in left.items() if path not in chosen}
        files, folders = _top_level(chosen)
        if len(folders) == 1 and not files:
            inner = next(iter(folders))
            layout.splits[split] = _parts(f"{name}/{inner}", folders[inner], shape, layout.findings)
        else:
            layout.splits[split] = file_parts(name, chosen, shape)
    layout.findings += _not_read(name, left)
    return layout


def _not_read(name: str, paths: Iterable[str]) -> list[Finding]:
    left = sorted({path.partition("/")[0] for path in paths})
    return [Finding("note", f"{name}: {listed(left)} is not read. Name it to use it.")] if left else []


def _plainly_named(entries: Entries) -> Entries:
    """`train.csv` rather than `train_old.csv`, if there are both."""

    def is_plain(path: str) -> bool:
        words = re.findall(r"[^\W_]+", re.split("[./]", path.lower())[0])
        rest = [word for word in words if word not in _FIRST_SIDE | _SECOND_SIDE]
        return len(rest) == 1 and rest[0] in _SPLITS

    plain = {path: source for path, source in entries.items() if is_plain(path)}
    # A file of labels alone belongs to one with another name.
    return plain if any(_SECOND_SIDE.isdisjoint(_words(path)) for path in plain) else entries


def _parts(name: str, entries: Entries, shape: Shape, findings: list[Finding]) -> list[Part]:
    loose, folders = _top_level(entries)
    inside = {path: source for path, source in entries.items() if path not in loose}
    if shape == "labelled" and len(folders) > 1 and not any(_ending(p) in _SELF_CONTAINED for p in inside):
        findings += _not_read(name, loose)
        files = tuple(File(source, label=path.partition("/")[0]) for path, source in inside.items())
        return [Part("classes", files, name=name)]
    tables = {path: source for path, source in entries.items() if _ending(path) in _SELF_CONTAINED}
    notes = entries.keys() - tables.keys()
    if tables and shape != "running" and all(_ending(path) in ("txt", "md", "html", "") for path in notes):
        findings += _not_read(name, notes)
        entries = tables
    return file_parts(name, entries, shape)


def file_parts(name: str, entries: Entries, shape: Shape) -> list[Part]:
    """Files of one split: the sides of aligned text, one text in several languages, or shards."""
    if len(entries) == 1:
        return [single(*entries.values())]
    if shape != "running" and (sides := _sides(entries)):
        return [Part("aligned", (File(first), File(second))) for first, second in sides]
    if groups := _language_groups(entries):
        return [Part("parallel", files) for files in groups]
    kinds = {_ending(path) for path in entries}
    if len(kinds) > 1 and (shape != "running" or kinds & _SELF_CONTAINED):
        advice = "Name the file to read" + (", or two aligned files as A+B." if shape == "pairs" else ".")
        raise DataError(f"{name} holds files of several kinds: {listed(entries)}.\n{advice}")
    return [single(source) for source in entries.values()]


def _sides(entries: Entries) -> list[tuple[Source, Source]]:
    """Files whose names differ only in a word such as `source` and `target`, or `text` and `labels`."""
    pairs: dict[tuple[str, ...], dict[bool, Source]] = defaultdict(dict)
    for path, source in entries.items():
        words = re.findall(r"[^\W_]+", unpacked_name(path).lower())
        rest = tuple(word for word in words if word not in _FIRST_SIDE | _SECOND_SIDE | {"txt"})
        pairs[rest][not _SECOND_SIDE.isdisjoint(words)] = source
    complete = [(sides[False], sides[True]) for sides in pairs.values() if len(sides) == 2]
    return complete if 2 * len(complete) == len(entries) else []


def _language_groups(entries: Entries) -> list[tuple[File, ...]]:
    """Files whose names differ only in a language, such as `train.de` and `train.en`."""
    groups: dict[str, list[File]] = defaultdict(list)
    for path, source in entries.items():
        if found := language_in_name(path):
            groups[found[0]].append(File(source, found[1]))
    grouped = [
        tuple(files) for files in groups.values() if len({file.lang for file in files}) == len(files) > 1
    ]
    left = len(entries) - sum(map(len, grouped))
    if any({"aa", "ab"} <= {file.lang for file in files} for files in grouped):
        return []  # The pieces that the split command makes.
    # OPUS puts a list of sentence ids beside the two sides.
    return grouped if left <= sum(_ending(path) in ("ids", "xml", "scores") for path in entries) else []


def language_in_name(path: str) -> tuple[str, str] | None:
    """The rest of the name and the language, for `train.de`, `train.de.txt`, `train_de.csv` or `de.txt`."""
    name = unpacked_name(path)
    if _ending(name) in _SELF_CONTAINED | {"txt"}:
        name = name.rpartition(".")[0]
    for pattern in (r"(.*[./]|)([^./]+)", r"(.*[_-])([a-z]{2,3}(?:_[A-Z][a-z]{3})?)"):
        match = re.fullmatch(pattern, name)
        # In `train.de-en`, EN is not a region.
        if match and not re.fullmatch(r"[a-z]+-[a-z]+", match[2]) and is_language(match[2]):
            return match[1], match[2]
    return None
