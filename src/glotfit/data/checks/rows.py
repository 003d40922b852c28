"""Checks for every task: duplicates, leaks between splits, garbled text and languages."""

from collections.abc import Iterator, Mapping

import numpy as np

from glotfit.data.findings import Finding, counted, finding_at, listed
from glotfit.data.rows.collection import Collection
from glotfit.data.rows.row import UNDETERMINED
from glotfit.data.rows.tally import Integers, Tally
from glotfit.terminal import excerpt

SPLIT_NAMES = {"train": "training", "valid": "validation", "test": "test"}
_MIX = np.uint64(0x9E3779B97F4A7C15)


def mixed(hashes: Integers, more: Integers) -> Integers:
    """One hash of two values for each row."""
    return hashes * _MIX + more.astype(np.uint64)


def _contents(tally: Tally) -> Integers:
    texts, targets = tally.hashes("text"), tally.hashes("target")
    return mixed(texts, targets) if len(targets) else texts


def duplicates(data: Collection, labels: Integers) -> Iterator[Finding]:
    repeated = np.ones(data.tally.size, bool)
    repeated[np.unique(mixed(_contents(data.tally), labels), return_index=True)[1]] = False
    if count := int(repeated.sum()):
        message = f"{counted(count, 'duplicate row')}, kept. Remove repeats that should not count twice."
        yield data.tally.finding(
            "warning" if count > 0.1 * len(repeated) else "note", np.flatnonzero(repeated), message
        )


def leaks(train: Collection, other: Collection) -> Iterator[Finding]:
    # A sentence recurs in many scored pairs by design, so there only the whole pair counts.
    scored = "score" in train.files[0].columns
    seen, asked = (_contents(data.tally) if scored else data.tally.hashes("text") for data in (train, other))
    leaked = np.flatnonzero(np.isin(asked, seen))
    if len(leaked):
        message = (
            f"{len(leaked):,} of {other.tally.size:,} {SPLIT_NAMES[other.split]} rows are also in the "
            "training data. The overlap flatters the scores; remove them from one side."
        )
        yield other.tally.finding("warning", leaked, message)


def garbled(data: Collection) -> Iterator[Finding]:
    marks = data.tally.garbled
    if marks.count:
        message = (
            f"the text looks garbled in {counted(marks.count, 'row')}, as in {excerpt(marks.example)}. "
            "It was once read in the wrong encoding; export it again as UTF-8, or give --encoding."
        )
        yield finding_at("warning", marks.file, marks.lines, message)


def spellings(spelling: Mapping[str, str]) -> Iterator[Finding]:
    for usual in dict.fromkeys(spelling.values()):
        if others := [code for code in spelling if spelling[code] == usual != code]:
            yield Finding("note", f"The language {listed(others)} is counted as {excerpt(usual)}.")


def missing_languages(train: Collection, other: Collection, spelling: Mapping[str, str]) -> Iterator[Finding]:
    trained, scored = train.tally.rows_by_language(spelling), other.tally.rows_by_language(spelling)
    name = SPLIT_NAMES[other.split]
    if new := [key for key in scored if key not in trained]:
        fix = "Scores there measure transfer; add training rows if that is not the aim."
        if all(UNDETERMINED in key.split("-") for key in new) or list(trained) == [UNDETERMINED]:
            fix = "One side states no language; write FILE@LANG to give it one."
        message = f"the {name} data has the language {listed(new)}, which is missing from training. {fix}"
        if other.tally.detailed:
            rows = np.isin(other.row_languages(spelling), [list(scored).index(key) for key in new])
            yield other.tally.finding("note", np.flatnonzero(rows), message)
        else:
            yield finding_at("note", other.files[0].name, [], message)
    if (lost := [key for key in trained if key not in scored]) and lost != [UNDETERMINED]:
        yield Finding(
            "note", f"The language {listed(lost)} is missing from the {name} data; add rows to score it."
        )
