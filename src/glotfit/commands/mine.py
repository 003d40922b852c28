"""`mine`: the translations in two collections that are not aligned."""

from typing import Any

from glotfit.commands.embedding import (
    DECIMALS,
    CachingEmbedder,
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
from glotfit.errors import SettingsError
from glotfit.report.terminal.screen import Screen
from glotfit.storage.outputs import Out
from glotfit.vectors import margin, mining
from glotfit.vectors.cache import CachedVectors

_PAIR_COLUMNS = ("source", "target", "margin", "source_line", "target_line")


def mine(
    run: Out, source: Any, target: Any, out: Out | None, options: MineOptions, owns_process: bool = False
) -> list[OutputRow] | None:
    """The translations in two collections, the surest first, or None after writing them to `out`."""
    if options.threshold is not None and "min_precision" in options.model_fields_set:
        raise SettingsError(
            "Give either --threshold or --min-precision, as each decides where the pairs end."
        )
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
            sides = _sides(embedder, sources, targets)

    if options.threshold is None:
        mined = mining.at_precision(*sides, options.min_precision)
    else:
        mined = mining.at_margin(*sides, options.threshold)
    pairs = _pairs(mined.matches, sources, targets)
    if destination:
        destination.write(pairs, empty_header=_PAIR_COLUMNS)
    among = f"{counted(len(sources), 'different source')} and {counted(len(targets), 'target')}"
    screen.say(_summary(mined, among, options))
    return None if destination else pairs


def _sides(
    embedder: CachingEmbedder, sources: list[Row], targets: list[Row]
) -> tuple[mining.Side, mining.Side]:
    def side(rows: list[Row], own: CachedVectors, other: CachedVectors) -> mining.Side:
        across = embedder.neighbors(own.vectors, other, margin.NEIGHBORS)
        within = embedder.neighbors(own.vectors, own, margin.NEIGHBORS + 1)
        return mining.Side([row.text for row in rows], across, within)

    source_vectors = embedder.cached(sources)
    target_vectors = embedder.cached(targets)
    return side(sources, source_vectors, target_vectors), side(targets, target_vectors, source_vectors)


def _summary(mined: mining.Mined, among: str, options: MineOptions) -> str:
    rule = "" if options.threshold is None else f" with a margin of at least {options.threshold:g},"
    found = f"Found {counted(len(mined.matches), 'pair')}{rule} among {among}."
    if mined.precision is not None:
        return f"{found} The expected precision is {mined.precision:.2f}."
    if mined.matches:
        return f"{found} There are too few texts to tell the expected precision."
    if options.threshold is not None:
        return f"{found} A lower --threshold finds more."
    return (
        f"{found} None stands out enough from texts that are merely alike.\n"
        "A lower --min-precision may find some, and --threshold 1 lists the candidates."
    )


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
