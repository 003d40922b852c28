"""The corpus of a search. Its files are read once, and again only when they have changed."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from glotfit.commands.embedding import listed_rows
from glotfit.commands.inputs import Data, Inputs, Texts
from glotfit.commands.request import scratch_folders
from glotfit.config.data import DataOptions
from glotfit.data import Finding, read_inputs, stage
from glotfit.data.columns.kept import EVERY_COLUMN
from glotfit.data.passages import PassageReading
from glotfit.data.sources.files import is_pipe
from glotfit.data.sources.listing import folder_listing
from glotfit.data.sources.specs import local_paths, split_sides
from glotfit.errors import DataError
from glotfit.progress import track
from glotfit.report.terminal.check import print_findings
from glotfit.report.terminal.screen import Screen
from glotfit.storage.urls import is_url
from glotfit.vectors.search import store
from glotfit.vectors.search.rows import CorpusRows

_ABOUT = "about.json"
_PREFIX = "rows-"

# By the path of each file: what any write to it changes.
FileStates = dict[str, list[int]]


@dataclass(frozen=True)
class SearchCorpus:
    inputs: Inputs
    rows: CorpusRows
    states: FileStates | None = None  # before they were read. None unless they are all local files
    replaces: tuple[str, ...] = ()  # the digests of the rows that these files had before


def file_states(inputs: Inputs) -> FileStates | None:
    """None if any of the corpus is in memory, in a pipe or at a URL."""
    if not isinstance(inputs, Data) or inputs.has_tables:
        return None
    states = {}
    for spec in inputs.specs:
        if is_url(spec) or any(is_url(path) or is_pipe(path) for path, _ in split_sides(spec, Path())):
            return None
        for path in _files_in(local_paths(spec)):
            with suppress(OSError):  # reading it will say what is wrong
                status = path.stat()
                states[str(path.absolute())] = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    return states


def _files_in(paths: list[Path]) -> Iterable[Path]:
    for path in paths:
        if os.path.isdir(path):  # noqa: PTH112 - pathlib raises where a folder cannot be entered
            yield from (Path(source.path) for source in folder_listing(str(path)).values())
        else:
            yield path


def open_corpus(inputs: Inputs, options: DataOptions, screen: Screen) -> SearchCorpus:
    """The rows of local files are stored. Any others stay in memory, so their texts reach no disk."""
    reading = DataOptions.parse(options.model_dump(include=set(DataOptions.model_fields) - {"source"}))
    states = file_states(inputs)
    if not states:
        return SearchCorpus(inputs, _read(inputs, reading, screen, []), states)

    assert isinstance(inputs, Data)
    # A hit names its file as it was typed.
    source = [inputs.specs, [os.path.abspath(spec) for spec in inputs.specs], reading.model_dump()]  # noqa: PTH100
    prefix = f"{_PREFIX}{store.digest(source)}-"
    folder = store.root() / (prefix + store.digest(states))
    if rows := _stored_rows(folder):
        print_findings([Finding(*finding) for finding in _about(folder).get("findings", [])], screen.console)
    else:
        _store_rows(folder, inputs, reading, screen, list(states))
        rows = _stored_rows(folder) or _read(inputs, reading, Screen(quiet=True), [])

    earlier = [path for path in store.root().glob(f"{prefix}*") if path != folder]
    replaces = tuple(_about(path).get("digest", "") for path in earlier)
    for path in chain(earlier, _orphans()):
        store.remove(path)
    return SearchCorpus(inputs, rows, states, replaces)


def _stored_rows(folder: Path) -> CorpusRows | None:
    with suppress(OSError):  # another process may be removing them
        if store.is_whole(folder):
            return CorpusRows.open(folder)
    return None


def _store_rows(folder: Path, inputs: Inputs, options: DataOptions, screen: Screen, files: list[str]) -> None:
    findings: list[Finding] = []
    rows = _read(inputs, options, screen, findings)
    about = {
        "files": files,
        "digest": rows.digest,
        "findings": [(own.level, own.message) for own in findings],
    }

    def write(staged: Path) -> None:
        rows.save(staged)
        (staged / _ABOUT).write_text(json.dumps(about))

    store.write_entry(folder, write)


def _about(folder: Path) -> dict:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / _ABOUT).read_text()))
    return {}


def _orphans() -> Iterable[Path]:
    """The texts of a file do not outlive it."""
    for folder in store.root().glob(f"{_PREFIX}*"):
        if not all(map(os.path.exists, _about(folder).get("files", []))):
            yield folder


def _read(inputs: Inputs, options: DataOptions, screen: Screen, findings: list[Finding]) -> CorpusRows:
    """The rows that have a text. The others are reported, on the screen and in `findings`."""

    def report(finding: Finding) -> None:
        findings.append(finding)
        print_findings([finding], screen.console)

    if isinstance(inputs, Texts):
        name = "The list"
        rows = CorpusRows.of(listed_rows(inputs, options, screen))
    else:
        name = ", ".join(inputs.specs) or "The table"
        with scratch_folders() as scratch:
            specs = stage(inputs.value, scratch.inputs) if inputs.has_tables else inputs.specs
            found = read_inputs(
                PassageReading("search"),
                specs,
                options,
                keep=[EVERY_COLUMN],
                skips_unusable=True,
                notify=report,
            )
            rows = CorpusRows.of(track(found, "Reading the corpus"))
    if not len(rows):
        raise DataError(f"{name} has no text to search.")
    return rows
