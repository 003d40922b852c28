"""`dedupe`: groups of texts that say the same."""

from typing import Any

import numpy as np

from glotfit.commands.embedding import (
    destination_for,
    distinct_texts,
    has_several_files,
    identified,
    open_embedder,
    read_texts,
)
from glotfit.commands.inputs import inputs_of_command
from glotfit.commands.listing import with_kept
from glotfit.config.matching import DedupeOptions
from glotfit.data import Row
from glotfit.data.columns.roles import Roles
from glotfit.data.columns.unused import refuse_rivals
from glotfit.data.findings import counted
from glotfit.data.output import OutputRow
from glotfit.data.passages import PassageReading
from glotfit.data.rows.passages import with_title
from glotfit.report.terminal.screen import Screen
from glotfit.storage.outputs import Out
from glotfit.vectors import duplicates


class _Reading(PassageReading):
    """Rows that are equal in one column may differ in another, so a further text is never passed over."""

    reads_text_pairs = True

    def infer_roles(self, roles: Roles) -> None:
        super().infer_roles(roles)
        refuse_rivals(roles, ["text", "title", "id", "lang"], by=None)


def dedupe(
    run: Out, data: Any, out: Out | None, options: DedupeOptions, owns_process: bool = False
) -> list[OutputRow] | None:
    """Every row with its group of near-duplicates, in input order, or None after writing them to `out`."""
    inputs = inputs_of_command(data)
    destination = destination_for(out, run, inputs)

    screen = Screen()
    with screen.watching():
        rows = read_texts(inputs, _Reading("dedupe"), options, screen, options.keep)
        for row in rows:
            if row.second:
                row.text, row.second = f"{row.text} {row.second}".strip(), ""
        distinct, positions = distinct_texts(rows)
        found = _groups(run, distinct, options, screen, owns_process)

    numbers: dict[int, int] = {}  # from 1, in the order of the groups' first rows
    groups = [numbers.setdefault(first, len(numbers) + 1) for first in found.firsts[positions].tolist()]
    with_file = has_several_files(rows)
    output = (
        with_kept(identified(row, with_file) | {"group": group}, row)
        for row, group in zip(rows, groups, strict=True)
    )
    if destination:
        destination.write(output)
    screen.say(_summary(len(rows), len(distinct), len(numbers), found, options.threshold))
    return None if destination else list(output)


def _groups(
    run: Out, rows: list[Row], options: DedupeOptions, screen: Screen, owns_process: bool
) -> duplicates.Groups:
    texts = [with_title(row) for row in rows]
    with open_embedder("dedupe", run, options, screen, owns_process) as embedder:

        def embed(further: list[str]) -> np.ndarray:
            return embedder.vectors([Row(text) for text in further])

        vectors = embedder.cached(rows).vectors
        if options.threshold is None:
            return duplicates.from_data(texts, vectors, embed)
        return duplicates.at_cosine(texts, vectors, options.threshold)


def _summary(rows: int, distinct: int, groups: int, found: duplicates.Groups, threshold: float | None) -> str:
    repeats = rows - groups
    rule = f", at a cosine of at least {threshold:g}" if threshold else ""
    summary = f"{repeats:,} of {counted(rows, 'row')} repeat an earlier one{rule}. "
    summary += f"That leaves {counted(groups, 'group')}."
    if distinct == groups:
        return f"{summary} Only equal texts were joined." if repeats else summary
    if found.precision is None:
        return f"{summary} Too few texts can be compared to tell the expected precision."
    wrong = (1 - found.precision) * (distinct - groups)
    return f"{summary} The expected precision is {1 - wrong / repeats:.2f}."
