"""`mine`: the translations in two collections that are not aligned."""

from typing import Any

from glotfit.commands.embedding import (
    DECIMALS,
    destination_for,
    distinct_texts,
    has_several_files,
    open_embedder,
    read_texts,
)
from glotfit.commands.inputs import inputs_of_command
from glotfit.config.matching import MineOptions
from glotfit.data import Row
from glotfit.data.findings import counted
from glotfit.data.output import OutputRow
from glotfit.data.rows.row import UNDETERMINED
from glotfit.data.spec import DataSpec
from glotfit.report.terminal.screen import Screen
from glotfit.storage.outputs import Out
from glotfit.vectors import margin

_PAIR_COLUMNS = ("source", "target", "margin", "source_line", "target_line")


def mine(
    run: Out, source: Any, target: Any, out: Out | None, options: MineOptions, owns_process: bool = False
) -> list[OutputRow] | None:
    """The translations in two collections, the surest first, or None after writing them to `out`."""
    source_inputs = inputs_of_command(source)
    target_inputs = inputs_of_command(target)
    destination = destination_for(out, run, source_inputs, target_inputs)

    screen = Screen()
    with screen.watching():
        reading = DataSpec("mine")
        source_options = options.model_copy(update={"target_lang": None})
        target_options = source_options.model_copy(update={"source_lang": options.target_lang})
        # A repeated text would be its own rival, and lower its margin.
        sources, _ = distinct_texts(read_texts(source_inputs, reading, source_options, screen))
        targets, _ = distinct_texts(read_texts(target_inputs, reading, target_options, screen))
        with open_embedder("mine", run, options, screen, owns_process) as embedder:
            source_vectors = embedder.cached(sources)
            target_vectors = embedder.cached(targets)
            forward = embedder.neighbors(source_vectors.vectors, target_vectors, margin.NEIGHBORS)
            backward = embedder.neighbors(target_vectors.vectors, source_vectors, margin.NEIGHBORS)

    pairs = _pairs(margin.matches(forward, backward, options.threshold), sources, targets)
    if destination:
        destination.write(pairs, empty_header=_PAIR_COLUMNS)
    message = (
        f"Found {counted(len(pairs), 'pair')} with a margin of at least {options.threshold:g}, among "
        f"{counted(len(sources), 'different source')} and {counted(len(targets), 'target')}."
    )
    screen.say(message if pairs else f"{message} A lower --threshold finds more.")
    return None if destination else pairs


def _pairs(matches: list[margin.Match], sources: list[Row], targets: list[Row]) -> list[OutputRow]:
    with_files = has_several_files(sources) or has_several_files(targets)
    with_langs = any(row.lang != UNDETERMINED for row in (*sources, *targets))
    pairs = []
    for match in matches:
        source = sources[match.source]
        target = targets[match.target]
        values = (source.text, target.text, round(match.margin, DECIMALS), source.line, target.line)
        pair: OutputRow = dict(zip(_PAIR_COLUMNS, values, strict=True))
        if with_langs:  # training reads them
            pair |= {"source_lang": source.lang, "target_lang": target.lang}
        if with_files:
            pair |= {"source_file": source.file, "target_file": target.file}
        pairs.append(pair)
    return pairs
