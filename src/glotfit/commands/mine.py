"""`mine`: the pairs of translations in two collections that are not aligned."""

from typing import Any

from glotfit.commands.embedding import (
    DECIMALS,
    destination_for,
    distinct_texts,
    embedding,
    has_several_files,
    read_texts,
)
from glotfit.commands.inputs import inputs_of_command
from glotfit.commands.request import given
from glotfit.config.commands import MineOptions
from glotfit.data import Row
from glotfit.data.findings import counted
from glotfit.data.output import Destination, Format, OutputRow
from glotfit.data.output.text import escape_formula
from glotfit.data.reading import Reading
from glotfit.data.rows.row import UNDETERMINED
from glotfit.errors import SettingsError
from glotfit.events import Notice
from glotfit.report.terminal.screen import Screen
from glotfit.storage.outputs import Out
from glotfit.vectors import margin

_COLUMNS = ("source", "target", "margin", "source_line", "target_line")


def mine(
    run: Out, source: Any, target: Any, out: Out | None, options: dict[str, Any], owns_process: bool = False
) -> list[OutputRow] | None:
    """The pairs, the surest first, or None after writing them to `out`."""
    parsed = MineOptions.parse(given(options))
    if parsed.source or parsed.target:
        raise SettingsError("Each collection has one text in a row. Name its column with --text.")
    source_inputs = inputs_of_command(source)
    target_inputs = inputs_of_command(target)
    destination = destination_for(out, run, source_inputs, target_inputs)

    screen = Screen()
    with screen.watching():
        reading = Reading("mine")
        source_options = parsed.model_copy(update={"target_lang": None})
        target_options = source_options.model_copy(update={"source_lang": parsed.target_lang})
        # A repeated text would be its own rival, and lower its margin.
        sources, _ = distinct_texts(read_texts(source_inputs, reading, source_options, screen))
        targets, _ = distinct_texts(read_texts(target_inputs, reading, target_options, screen))
        with embedding("mine", run, parsed, screen, owns_process) as model:
            stored_sources = model.stored(sources)
            stored_targets = model.stored(targets)
            forward = model.neighbors(stored_sources.vectors, stored_targets, margin.NEIGHBORS)
            backward = model.neighbors(stored_targets.vectors, stored_sources, margin.NEIGHBORS)

    pairs = _pairs(margin.matches(forward, backward, parsed.threshold), sources, targets)
    if destination:
        destination.write(pairs, empty_header=_COLUMNS)
        _warn_of_escapes(pairs, destination, screen)
    message = (
        f"Found {counted(len(pairs), 'pair')} with a margin of at least {parsed.threshold:g}, among "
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
        pair: OutputRow = dict(zip(_COLUMNS, values, strict=True))
        if with_langs:  # training reads them
            pair |= {"source_lang": source.lang, "target_lang": target.lang}
        if with_files:
            pair |= {"source_file": source.file, "target_file": target.file}
        pairs.append(pair)
    return pairs


def _warn_of_escapes(pairs: list[OutputRow], destination: Destination, screen: Screen) -> None:
    if destination.format not in (Format.CSV, Format.TSV):
        return
    texts = (pair[side] for pair in pairs for side in ("source", "target"))
    if escaped := sum(escape_formula(text) != text for text in texts):
        message = (
            f"An apostrophe was put before {counted(escaped, 'text')} that a spreadsheet would take for a "
            "formula, and training would read it too. To keep the texts as they are, end --out in .jsonl."
        )
        screen.show(Notice(message, warning=True))
