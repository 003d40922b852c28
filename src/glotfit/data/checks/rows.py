"""Checks for every task: duplicates, leaks between splits, garbled text and languages."""

from collections.abc import Iterator, Mapping

import numpy as np

from glotfit.data.findings import Finding, Level, counted, finding_at, listed
from glotfit.data.rows.collection import Collection
from glotfit.data.rows.row import UNDETERMINED
from glotfit.data.rows.tally import Integers, Tally
from glotfit.terminal import excerpt

SPLIT_NAMES = {"train": "training", "valid": "validation", "test": "test"}
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def combined_hashes(hashes: Integers, more: Integers) -> Integers:
    """One hash of two values for each row."""
    return hashes * _GOLDEN_RATIO + more.astype(np.uint64)


def _content_hashes(tally: Tally) -> Integers:
    texts = tally.hashes("text")
    targets = tally.hashes("target")
    return combined_hashes(texts, targets) if len(targets) else texts


def duplicates(data: Collection, labels: Integers) -> Iterator[Finding]:
    _, firsts = np.unique(combined_hashes(_content_hashes(data.tally), labels), return_index=True)
    is_repeat = np.ones(data.tally.size, bool)
    is_repeat[firsts] = False
    rows = np.flatnonzero(is_repeat)
    if len(rows):
        level: Level = "warning" if len(rows) > 0.1 * data.tally.size else "note"
        message = f"{counted(len(rows), 'duplicate row')}, kept. Remove repeats that should not count twice."
        yield data.tally.finding(level, rows, message, quotes=())


def leaks(train: Collection, other: Collection) -> Iterator[Finding]:
    if train.is_rated:  # A sentence recurs in many rated pairs by design, so only the whole pair counts.
        is_leaked = np.isin(_content_hashes(other.tally), _content_hashes(train.tally))
    else:
        is_leaked = np.isin(other.tally.hashes("text"), train.tally.hashes("text"))
    rows = np.flatnonzero(is_leaked)
    if len(rows):
        message = (
            f"{len(rows):,} of {other.tally.size:,} {SPLIT_NAMES[other.split]} rows are also in the "
            "training data. The overlap flatters the scores; remove them from one side."
        )
        yield other.tally.finding("warning", rows, message, quotes=())


def garbled(data: Collection) -> Iterator[Finding]:
    marks = data.tally.garbled
    if marks.count:
        quote = excerpt(marks.example)
        message = (
            f"the text looks garbled in {counted(marks.count, 'row')}, as in {quote}. "
            "It was once read in the wrong encoding; export it again as UTF-8, or give --encoding."
        )
        yield marks.finding("warning", message, quotes=[quote])


def spellings(spelling: Mapping[str, str]) -> Iterator[Finding]:
    for usual in dict.fromkeys(spelling.values()):
        if others := [code for code in spelling if code != usual and spelling[code] == usual]:
            message = f"The language {listed(others)} is counted as {excerpt(usual)}."
            yield Finding("note", message, quotes=[listed(others)])


def missing_languages(train: Collection, other: Collection, spelling: Mapping[str, str]) -> Iterator[Finding]:
    trained = train.tally.rows_by_language(spelling)
    scored = other.tally.rows_by_language(spelling)
    name = SPLIT_NAMES[other.split]
    if new := [key for key in scored if key not in trained]:
        fix = "Scores there measure transfer; add training rows if that is not the aim."
        if all(UNDETERMINED in key.split("-") for key in new) or list(trained) == [UNDETERMINED]:
            fix = "One side states no language; write FILE@LANG to give it one."
        message = f"the {name} data has the language {listed(new)}, which is missing from training. {fix}"
        if other.tally.per_row:
            is_new = np.isin(other.row_languages(spelling), [list(scored).index(key) for key in new])
            yield other.tally.finding("note", np.flatnonzero(is_new), message, quotes=())
        else:
            yield finding_at("note", other.files[0].name, [], message, quotes=())
    lost = [key for key in trained if key not in scored]
    if lost and lost != [UNDETERMINED]:
        message = f"The language {listed(lost)} is missing from the {name} data; add rows to score it."
        yield Finding("note", message, quotes=())
