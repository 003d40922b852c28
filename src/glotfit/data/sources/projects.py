"""Folders that a tool has laid out: Android resources, an app's locales, a Rasa bot, doccano, BEIR."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import PurePosixPath

from glotfit.config.data import DataOptions
from glotfit.data.findings import Finding, listed
from glotfit.data.formats import Expect, android, open_table, rasa
from glotfit.data.formats.table import Table
from glotfit.data.formats.tools import doccano
from glotfit.data.languages import canonical, is_language, matching
from glotfit.data.sources.decoding import Text
from glotfit.data.sources.files import (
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
from glotfit.data.sources.folders import Entries
from glotfit.data.sources.streams import Content
from glotfit.errors import DataError

_UNLABELLED = re.compile(r"(?i)unsup(ervised)?|unlabell?ed")
_BEIR_FILE = re.compile(r"(.*/|)(corpus|queries|qrels)(\.[^/]+|/[^/]+)")
_ANDROID_STRINGS = re.compile(r"(.*/|)(values(?:-[^/]+)?)/([^/]*(?:strings|plurals|arrays)[^/]*\.xml)")


def project_layout(name: str, entries: Entries, shape: Shape, options: DataOptions) -> Layout | None:
    """The layout of a tool's folder or archive, or None if it is an ordinary one."""
    if shape in ("pairs", "running") and (layout := _beir(name, entries)):
        return layout
    if shape == "running":
        return None
    if shape == "pairs":
        layout = _android(name, entries, options) or _locale_folders(name, entries, options)
    else:
        layout = _rasa(name, entries, options)
    return layout or _annotators(name, entries, options)


def without_unlabelled_folders(layout: Layout) -> Layout:
    """`layout` without a class such as IMDB's `unsup`, whose name says that its texts have none."""
    for parts in layout.splits.values():
        for index, part in enumerate(parts):
            folders = {file.label for file in part.files if file.label}
            unlabelled = sorted(filter(_UNLABELLED.fullmatch, folders))
            if unlabelled and len(folders) - len(unlabelled) > 1:
                files = tuple(file for file in part.files if file.label not in unlabelled)
                parts[index] = replace(part, files=files)
                message = (
                    f"{part.name}: {listed(unlabelled)} is not read. Rename the folder if it is a class."
                )
                layout.findings.append(Finding("warning", message, quotes=()))
    return layout


def with_file_languages(layout: Layout, options: DataOptions) -> Layout:
    """`layout` with what the files of translations show of their languages."""
    for split, parts in layout.splits.items():
        parts = [part for part in parts if not _is_android_variant(part)] or parts
        parts = [_without_source_xliff(part, options, layout.findings) for part in parts]
        layout.splits[split] = [_with_folder_languages(part, options) for part in parts]
    return layout


def _peek(source: Source, expect: Expect, options: DataOptions) -> Table | None:
    """A file's table, of which only the sample can be read. Any fault is reported when it is read in full."""
    if is_pipe(source.path):
        return None
    try:
        with ExitStack() as stack:
            return open_table(Content(source, options, stack), expect)
    except DataError:
        return None


def _is_one_side(source: Source, options: DataOptions) -> bool:
    """Whether a file holds texts in one language, to be paired by their keys or times."""
    table = _peek(source, "lines", options)
    return table is not None and table.match_on != "order"


def _beir(name: str, entries: Entries) -> Layout | None:
    """`corpus.jsonl`, `queries.jsonl`, and a file for each split in `qrels/`."""
    found: dict[str, list[str]] = defaultdict(list)
    for path in entries:
        if match := _BEIR_FILE.fullmatch(path):
            found[match[2]].append(path)
    if len(found["corpus"]) != 1 or len(found["queries"]) != 1 or not found["qrels"]:
        return None
    queries, corpus = (File(entries[found[kind][0]]) for kind in ("queries", "corpus"))
    splits = {path: split_of(PurePosixPath(path).name) for path in found["qrels"]}
    layout = Layout({})
    read = {*found["corpus"], *found["queries"]}
    for path, split in splits.items():
        if split or not any(splits.values()):
            part = Part("judged", (queries, File(entries[path]), corpus))
            layout.splits.setdefault(split or WHOLE, []).append(part)
            read.add(path)
    layout.findings = _not_read(name, [path for path in entries if path not in read])
    return layout


def _android(name: str, entries: Entries, options: DataOptions) -> Layout | None:
    """Each file in `values` with its namesakes in `values-de` and the like."""
    by_name: dict[tuple[str, str], list[File]] = defaultdict(list)
    for path, source in entries.items():
        if match := _ANDROID_STRINGS.fullmatch(path):
            module, folder, filename = match.groups()
            lang = android.folder_language(folder)
            if lang or folder == "values":
                by_name[module, filename].append(File(source, lang))
    parts = [part for files in by_name.values() for part in _android_pairs(files, options)]
    if not parts:
        if any(len(files) > 1 for files in by_name.values()):
            langs = sorted({file.lang for files in by_name.values() for file in files if file.lang})
            raise DataError(
                f"{name} has Android strings in {listed(langs, 20)}, but not in the pair asked for.\n"
                "Choose among them with --source-lang and --target-lang."
            )
        return None
    known = {file.source for files in by_name.values() if len(files) > 1 for file in files}
    others = [path for path, source in entries.items() if source not in known]
    return Layout({WHOLE: parts}, _not_read(name, others))


def _android_pairs(files: Sequence[File], options: DataOptions) -> list[Part]:
    """`values` does not state its language. It is the source, unless the flags name another."""
    default = [file for file in files if not file.lang]
    translated = [file for file in files if file.lang]
    # `en` means `values`, and not the few strings in `values-en-rGB`.
    sources = _in_languages(translated, options.source_lang, exactly=True) or default
    if not options.target_lang:
        targets = translated
    elif sources == default:
        targets = _in_languages(translated, options.target_lang, exactly=False)
    else:
        targets = _in_languages(translated, options.target_lang, exactly=True) or default
    return [Part("aligned", (source, target)) for source in sources for target in targets if source != target]


def _in_languages(files: Sequence[File], flag: str | None, *, exactly: bool) -> list[File]:
    if flag == "all":
        return list(files)
    codes = [str(file.lang) for file in files]
    found = []
    for wanted in filter(None, map(str.strip, (flag or "").split(","))):
        for index in matching(wanted, codes):
            if not exactly or canonical(wanted) == canonical(codes[index]):
                found.append(files[index])
    return found


def _locale_folders(name: str, entries: Entries, options: DataOptions) -> Layout | None:
    """A folder for each language, with files such as `common.json` and `home.json` in each."""
    by_name: dict[str, list[File]] = defaultdict(list)
    for path, source in entries.items():
        folder, _, rest = path.partition("/")
        if rest and is_language(folder):
            by_name[rest].append(File(source, folder))
    groups = [tuple(files) for files in by_name.values() if len(files) > 1]
    if not groups or any(map(split_of, by_name)) or not _is_one_side(groups[0][0].source, options):
        return None
    read = {file.source for files in groups for file in files}
    others = [path for path, source in entries.items() if source not in read]
    return Layout({WHOLE: [Part("parallel", files) for files in groups]}, _not_read(name, others))


def _rasa(name: str, entries: Entries, options: DataOptions) -> Layout | None:
    """The files with intents, among those with stories, rules and settings."""
    yaml_files = [path for path in entries if ending_of(path) in ("yml", "yaml")]
    # A bot's own folder keeps its training data in `data`, and its tests elsewhere.
    paths = [path for path in yaml_files if path.startswith("data/")] or yaml_files
    with_intents = [path for path in paths if _has_intents(entries[path], options)]
    if not with_intents:
        return None
    layout = Layout({}, _not_read(name, [path for path in entries if path not in with_intents]))
    splits = [split_of(path) for path in with_intents]
    has_splits = all(splits) and "train" in splits
    for path, split in zip(with_intents, splits, strict=True):
        layout.splits.setdefault(split if split and has_splits else WHOLE, []).append(single(entries[path]))
    return layout


def _has_intents(source: Source, options: DataOptions) -> bool:
    with ExitStack() as stack:
        text = Text(Content(source, options, stack))
        return rasa.is_rasa(text) and bool(rasa.read_rasa(text).sample)


def _annotators(name: str, entries: Entries, options: DataOptions) -> Layout | None:
    """doccano writes the same texts into a file for each member of the project."""
    if len(entries) < 2 or any("/" in path or split_of(path) for path in entries):
        return None
    seen: set[object] = set()
    is_shared = False
    for source in entries.values():
        table = _peek(source, "texts", options) if source.ending in ("json", "jsonl", "csv") else None
        if table is None or not doccano.is_export(table):
            return None
        keys = doccano.sample_keys(table)
        is_shared = is_shared or not seen.isdisjoint(keys)
        seen |= keys
    files = tuple(map(File, entries.values()))
    return Layout({WHOLE: [Part("annotators", files, name=name)]}) if is_shared else None


def _not_read(name: str, paths: Sequence[str]) -> list[Finding]:
    if not paths:
        return []
    return [Finding("note", f"{name}: {listed(paths, 6)} is not read.", quotes=())]


def _folder(file: File) -> str:
    return PurePosixPath(file.source.path).parent.name


def _is_android_variant(part: Part) -> bool:
    """Whether `values-{lang}` has matched a folder such as `values-v21`, which is for no language."""
    file = part.files[-1]
    is_matched = part.kind == "aligned" and _folder(file) == f"values-{file.lang}"
    return is_matched and not android.folder_language(_folder(file))


def _without_source_xliff(part: Part, options: DataOptions, findings: list[Finding]) -> Part:
    """Among an app's translations, the file for the source language only repeats its texts."""
    if part.kind != "parallel" or any(file.source.ending not in ("xlf", "xliff") for file in part.files):
        return part
    kept = []
    for file in part.files:
        table = _peek(file.source, "table", options)
        languages = [canonical(code) for code in table.languages.values()] if table else []
        if len(languages) == 2 and languages[0] == languages[1]:
            message = f"{file.source.name} is not read, as its source and target have the same language."
            findings.append(Finding("note", message, quotes=()))
        else:
            kept.append(file)
    return replace(part, files=tuple(kept)) if kept else part


def _with_folder_languages(part: Part, options: DataOptions) -> Part:
    """The sides in `en/app.json+de/app.json` have the languages of their folders, unless others are given."""
    if part.kind not in ("aligned", "parallel"):
        return part
    folders = [_folder(file) for file in part.files]
    codes = [folder if is_language(folder) else android.folder_language(folder) for folder in folders]
    if len(set(codes)) < len(codes) or not _is_one_side(part.files[0].source, options):
        return part
    files = []
    for index, (file, folder, code) in enumerate(zip(part.files, folders, codes, strict=True)):
        flag = options.target_lang if index else options.source_lang
        # `{lang}` has matched Android's own spelling, such as pt-rBR.
        is_matched = folder == f"values-{file.lang}"
        if code and (is_matched or not (file.lang or flag or part.lang)):
            file = replace(file, lang=code)
        files.append(file)
    return replace(part, files=tuple(files))
