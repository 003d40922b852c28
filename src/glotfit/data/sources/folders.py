"""Works out from the names in a folder or archive what its splits, languages and classes are."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from glotfit.data.findings import Finding, finding_at, listed
from glotfit.data.formats import BINARY_ENDINGS, TABLE_ENDINGS
from glotfit.data.formats.conll import CONLL_ENDINGS
from glotfit.data.languages import is_language, same_language
from glotfit.data.sources.files import (
    SPLIT_WORDS,
    WHOLE,
    File,
    Layout,
    Part,
    Shape,
    Source,
    ending_of,
    single,
    split_of,
    unpacked_name,
)
from glotfit.errors import DataError
from glotfit.terminal import printable

Entries = dict[str, Source]  # By path inside the folder.

_FIRST_SIDE = frozenset({"source", "src", "input", "inputs", "article", "text", "texts", "sentences"})
_SECOND_SIDE = frozenset({"target", "tgt", "trg", "output", "summary", "label", "labels"})
_SELF_CONTAINED = TABLE_ENDINGS | BINARY_ENDINGS | CONLL_ENDINGS | {"tmx", "po", "xlf", "xliff"}
# A language stands before these endings, as in `strings.de.xml`.
_ONE_SIDED = frozenset({"txt", "xml", "srt", "vtt", "sgm", "sgml", "arb"})
# Intent data sets keep their texts in `seq.in`, beside `label` and the slot tags in `seq.out`.
_INTENT_TEXTS = "seq.in"
_SLOT_TAGS = "seq.out"


def folder_layout(name: str, entries: Entries, shape: Shape, langs: Sequence[str] = ()) -> Layout:
    """The splits and parts of a folder. `langs` are codes that the user named, so surely languages."""
    if not entries:
        raise DataError(f"{name} holds no data files.")
    slot_tags = [path for path in entries if path.endswith(_SLOT_TAGS)]
    if shape == "labelled" and 0 < len(slot_tags) < len(entries):
        others = {path: source for path, source in entries.items() if path not in slot_tags}
        layout = folder_layout(name, others, shape, langs)
        message = f"the slot tags in {listed(slot_tags)} are not read. `train tag` learns them."
        layout.findings.append(finding_at("note", name, [], message, quotes=()))
        return layout
    slots = {path: source for path, source in entries.items() if path.endswith((_INTENT_TEXTS, _SLOT_TAGS))}
    if shape == "tagged" and slot_tags and len(slots) < len(entries):
        layout = folder_layout(name, slots, shape, langs)
        message = f"{listed(sorted(entries.keys() - slots))} is not read. `train classify` learns intents."
        layout.findings.append(finding_at("note", name, [], message, quotes=()))
        return layout
    files, folders = _top_level(entries)
    splits: dict[str, Entries] = defaultdict(dict)
    for path, source in entries.items():
        if split := split_of(path.partition("/")[0]):
            splits[split][path] = source
    if "train" in splits or len(splits) > 1:
        return _split_layout(name, entries, splits, shape, langs)
    if len(folders) == 1 and not files:
        folder, inner = folders.popitem()
        return folder_layout(f"{name}/{folder}", inner, shape, langs)
    are_languages = len(folders) > 1 and all(_is_language(folder, langs) for folder in folders)
    # Folders of plain texts are classes even then, as in language identification.
    if are_languages and (shape != "labelled" or any(map(is_self_contained, entries))):
        layouts = {
            lang: folder_layout(f"{name}/{lang}", inner, shape, langs) for lang, inner in folders.items()
        }
        return by_language(layouts)
    findings: list[Finding] = []
    return Layout({WHOLE: _parts(name, entries, shape, langs, findings)}, findings)


def by_language(layouts: dict[str, Layout]) -> Layout:
    """One layout from a layout for each language."""
    merged = Layout({}, [finding for layout in layouts.values() for finding in layout.findings])
    for split in dict.fromkeys(split for layout in layouts.values() for split in layout.splits):
        found = [(lang, part) for lang, layout in layouts.items() for part in layout.splits.get(split, [])]
        one_part_each = len(dict(found)) == len(found)
        if one_part_each and all(part.kind == "single" for _, part in found):
            files = tuple(File(part.files[0].source, lang) for lang, part in found)
            merged.splits[split] = [Part("parallel", files)]
        else:
            merged.splits[split] = [replace(part, lang=lang, matched=True) for lang, part in found]
    return merged


def _top_level(entries: Entries) -> tuple[Entries, dict[str, Entries]]:
    """The files that lie directly in a folder, and the entries of each folder in it."""
    files: Entries = {}
    folders: dict[str, Entries] = defaultdict(dict)
    for path, source in entries.items():
        first, _, rest = path.partition("/")
        if rest:
            folders[first][rest] = source
        else:
            files[first] = source
    return files, folders


def is_self_contained(path: str) -> bool:
    """Whether a file's ending says that it holds whole rows, and not one text or one side."""
    return ending_of(path) in _SELF_CONTAINED


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", unpacked_name(name).lower())


def _split_layout(
    name: str, everything: Entries, splits: dict[str, Entries], shape: Shape, langs: Sequence[str]
) -> Layout:
    layout = Layout({})
    left = dict(everything)
    for split, entries in splits.items():
        chosen = _plainly_named(entries)
        left = {path: source for path, source in left.items() if path not in chosen}
        files, folders = _top_level(chosen)
        if len(folders) == 1 and not files:
            inner = next(iter(folders))
            layout.splits[split] = _parts(f"{name}/{inner}", folders[inner], shape, langs, layout.findings)
        else:
            layout.splits[split] = file_parts(name, chosen, shape, langs)
    layout.findings += _not_read(name, left)
    return layout


def _not_read(name: str, paths: Iterable[str]) -> list[Finding]:
    left = sorted({path.partition("/")[0] for path in paths})
    if not left:
        return []
    return [Finding("note", f"{name}: {listed(left)} is not read. Name it to use it.", quotes=())]


def _plainly_named(entries: Entries) -> Entries:
    """`train.csv` rather than `train_old.csv`, if there are both."""

    def is_plain(path: str) -> bool:
        words = re.findall(r"[^\W_]+", re.split("[./]", path.lower())[0])
        rest = [word for word in words if word not in _FIRST_SIDE | _SECOND_SIDE]
        return len(rest) == 1 and rest[0] in SPLIT_WORDS

    plain = {path: source for path, source in entries.items() if is_plain(path)}
    # A file of labels alone belongs to one with another name.
    return plain if any(_SECOND_SIDE.isdisjoint(_words(path)) for path in plain) else entries


def _parts(
    name: str, entries: Entries, shape: Shape, langs: Sequence[str], findings: list[Finding]
) -> list[Part]:
    if shape == "tagged" and (documents := _brat_documents(entries)):
        findings += _not_read(name, [path for path in entries if path not in documents])
        return file_parts(name, documents, shape, langs)
    loose, folders = _top_level(entries)
    inside = {path: source for path, source in entries.items() if path not in loose}
    if shape == "labelled" and len(folders) > 1 and not any(map(is_self_contained, inside)):
        findings += _not_read(name, loose)
        files = tuple(
            File(source, label=printable(path.partition("/")[0])) for path, source in inside.items()
        )
        return [Part("classes", files, name=name)]
    tables = {path: source for path, source in entries.items() if is_self_contained(path)}
    notes = entries.keys() - tables.keys()
    if tables and shape != "running" and all(ending_of(path) in ("txt", "md", "html", "") for path in notes):
        findings += _not_read(name, notes)
        entries = tables
    return file_parts(name, entries, shape, langs)


def file_parts(name: str, entries: Entries, shape: Shape, langs: Sequence[str] = ()) -> list[Part]:
    """Files of one split: the sides of aligned text, one text in several languages, or shards."""
    if len(entries) == 1:
        return [single(*entries.values())]
    if shape == "tagged" and (documents := _brat_documents(entries)):
        return [Part("brat", tuple(map(File, documents.values())), name=name)]
    if shape != "running" and (sides := _sides(entries)):
        return [Part("aligned", (File(first), File(second))) for first, second in sides]
    if groups := _language_groups(entries, langs):
        return [Part("parallel", files) for files in groups]
    kinds = {ending_of(path) for path in entries}
    if len(kinds) > 1 and (shape != "running" or kinds & _SELF_CONTAINED):
        advice = "Name the file to read."
        if shape == "pairs":
            advice = "Name the file to read, or two aligned files as A+B."
            advice += " If their endings are languages, give them as --source-lang and --target-lang."
        raise DataError(f"{name} holds files of several kinds: {listed(entries)}.\n{advice}")
    return [single(source) for source in entries.values()]


def _brat_documents(entries: Entries) -> Entries:
    """Each text that has annotations, followed by them."""
    stems = [path.removesuffix(".ann") for path in entries if path.endswith(".ann")]
    paths = [f"{stem}.{ending}" for stem in stems if f"{stem}.txt" in entries for ending in ("txt", "ann")]
    return {path: entries[path] for path in paths}


def _sides(entries: Entries) -> list[tuple[Source, Source]]:
    """Files whose names differ only in a word such as `source` and `target`, or `text` and `labels`."""
    pairs: dict[tuple[str, ...], dict[str, Source]] = defaultdict(dict)
    for path, source in entries.items():
        name = unpacked_name(path).lower().replace(_INTENT_TEXTS, "text").replace(_SLOT_TAGS, "labels")
        words = re.findall(r"[^\W_]+", name)
        rest = tuple(word for word in words if word not in _FIRST_SIDE | _SECOND_SIDE | {"txt"})
        side = "first" if _SECOND_SIDE.isdisjoint(words) else "second"
        pairs[rest][side] = source
    complete = [(sides["first"], sides["second"]) for sides in pairs.values() if len(sides) == 2]
    return complete if 2 * len(complete) == len(entries) else []


def _language_groups(entries: Entries, langs: Sequence[str]) -> list[tuple[File, ...]]:
    """Files whose names differ only in a language, such as `train.de` and `train.en`."""
    groups: dict[str, list[File]] = defaultdict(list)
    for path, source in entries.items():
        if found := language_in_name(path, langs):
            rest, lang = found
            if ending_of(path) == "sgm":  # WMT names its sides as in `news-src.en.sgm` and `news-ref.de.sgm`.
                rest = re.sub(r"-(src|ref)\.$", ".", rest)
            groups[rest].append(File(source, lang))
    grouped = [
        tuple(files) for files in groups.values() if len({file.lang for file in files}) == len(files) > 1
    ]
    left = len(entries) - sum(map(len, grouped))
    if any({"aa", "ab"} <= {file.lang for file in files} for files in grouped):
        return []  # The pieces that the split command makes.
    # OPUS puts a list of sentence ids beside the two sides.
    return grouped if left <= sum(ending_of(path) in ("ids", "xml", "scores") for path in entries) else []


def language_in_name(path: str, langs: Sequence[str] = ()) -> tuple[str, str] | None:
    """The rest of the name and the language, for `train.de`, `train.de.txt`, `train_de.csv` or `de.txt`."""
    name = unpacked_name(path)
    if ending_of(name) in _SELF_CONTAINED | _ONE_SIDED:
        name = name.rpartition(".")[0]
    for pattern in (r"(.*[./]|)([^./]+)", r"(.*[_-])([a-z]{2,3}(?:_[A-Z][a-z]{3})?)"):
        match = re.fullmatch(pattern, name)
        # In `train.de-en`, EN is not a region.
        if match and not re.fullmatch(r"[a-z]+-[a-z]+", match[2]) and _is_language(match[2], langs):
            return match[1], match[2]
    return None


def _is_language(word: str, langs: Sequence[str]) -> bool:
    """A code that the user names is a language, however few speak it."""
    return is_language(word) or any(same_language(word, lang) for lang in langs)
