"""`dedupe`: groups of texts that say the same."""

from collections import Counter
from typing import Any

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
from glotfit.data.findings import counted
from glotfit.data.output import OutputRow
from glotfit.data.passages import PassageReading
from glotfit.events import Notice
from glotfit.report.terminal.screen import Screen
from glotfit.storage.outputs import Out
from glotfit.vectors import duplicates

# A group with more different texts than this, and than this share of them, has probably grown by chaining.
_LARGE_GROUP = 20
_LARGE_SHARE = 0.05


def dedupe(
    run: Out, data: Any, out: Out | None, options: DedupeOptions, owns_process: bool = False
) -> list[OutputRow] | None:
    """Every row with its group of near-duplicates, in input order, or None after writing them to `out`."""
    inputs = inputs_of_command(data)
    destination = destination_for(out, run, inputs)

    screen = Screen()
    with screen.watching():
        rows = read_texts(inputs, PassageReading("dedupe"), options, screen, options.keep)
        firsts, positions = distinct_texts(rows)
        with open_embedder("dedupe", run, options, screen, owns_process) as embedder:
            group_of_text = duplicates.groups(embedder.cached(firsts).vectors, options.threshold, screen.say)

    numbers: dict[int, int] = {}  # from 1, in the order of the groups' first rows
    groups = [numbers.setdefault(group, len(numbers) + 1) for group in group_of_text[positions].tolist()]
    with_file = has_several_files(rows)
    output = (
        with_kept(identified(row, with_file) | {"group": group}, row)
        for row, group in zip(rows, groups, strict=True)
    )
    if destination:
        destination.write(output)

    screen.say(
        f"{len(rows) - len(numbers):,} of {counted(len(rows), 'row')} repeat an earlier one, "
        f"at a cosine of at least {options.threshold:g}. That leaves {counted(len(numbers), 'group')}."
    )
    ((largest, size),) = Counter(group_of_text.tolist()).most_common(1)
    if size > max(_LARGE_GROUP, _LARGE_SHARE * len(firsts)):
        message = (
            f"Group {numbers[largest]} has {size:,} different texts. A chain of similar texts makes one "
            "group, even if its ends differ. A higher --threshold splits it."
        )
        screen.show(Notice(message, warning=True))
    return None if destination else list(output)
