"""Splits that lie inside one file, under the keys of a JSON object or on the sheets of a workbook."""

from contextlib import ExitStack
from dataclasses import replace

from glotfit.config.data import DataOptions
from glotfit.data import formats
from glotfit.data.findings import finding_at, listed
from glotfit.data.sources.layout import SPLIT_WORDS, WHOLE, Layout, single, split_of
from glotfit.data.sources.source import Source, is_pipe
from glotfit.data.sources.streams import Content
from glotfit.errors import DataError
from glotfit.runs.urls import is_url

WITH_SECTIONS = frozenset({"json", "xlsx", "xlsm", "xlsb", "xls", "ods"})


def with_inner_splits(layout: Layout, options: DataOptions) -> Layout:
    """The splits inside the layout's file, if it is a single one that has some. Otherwise the layout."""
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
    if is_pipe(source.path) or (is_url(source.path) and source.ending not in WITH_SECTIONS):
        return []
    try:
        with ExitStack() as stack:
            return formats.sections(Content(source, options, stack))
    except DataError:
        return []  # Whatever is wrong with it is reported when it is read.
