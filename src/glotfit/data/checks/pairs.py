"""Checks of pairs: copies, lengths that do not fit, and alignment."""

from collections.abc import Iterator

import numpy as np

from glotfit.data.checks.alignment import find_slip
from glotfit.data.findings import Finding, counted
from glotfit.data.rows.collection import Collection
from glotfit.data.rows.tally import Integers, Tally

_EXTREME_RATIO = 3
_SHORT = 10  # Added to both lengths, since a few words vary too much to judge.


def pair_findings(data: Collection, task: str, languages: Integers) -> Iterator[Finding]:
    tally = data.tally
    scored = "score" in data.files[0].columns
    copies = np.flatnonzero(tally.hashes("text") == tally.hashes("target"))
    if len(copies):
        message = f"the target is an identical copy of the source in {counted(len(copies), 'pair')}."
        fix = "" if scored else " Remove those that were left undone; they teach the model to copy."
        yield tally.finding("note" if scored else "warning", copies, message + fix)
    lengths = tally.numbers("lengths").reshape(-1, 2)
    if task == "summarize":
        yield from _long_summaries(tally, lengths)
    elif not scored:
        yield from _length_faults(tally, lengths, languages, task)


def _long_summaries(tally: Tally, lengths: Integers) -> Iterator[Finding]:
    longer = np.flatnonzero(lengths[:, 1] > lengths[:, 0])
    if len(longer):
        swapped = len(longer) > tally.size / 2
        fix = "The sides may be swapped; set --source and --target." if swapped else "Check or remove them."
        message = f"by length, the summary exceeds its source in {counted(len(longer), 'pair')}. {fix}"
        yield tally.finding("warning", longer, message)


def _length_faults(tally: Tally, lengths: Integers, languages: Integers, task: str) -> Iterator[Finding]:
    series = tally.numbers("file").astype(np.int64) << 32 | languages
    order = np.argsort(series, kind="stable")
    ratios = np.log((lengths[:, 1] + np.float32(_SHORT)) / (lengths[:, 0] + np.float32(_SHORT)))
    extreme, slips = [], {}
    for rows in np.split(order, np.flatnonzero(np.diff(series[order])) + 1):
        # Chinese is a third as long as English, so each language pair is held to its own usual ratio.
        usual = np.median(ratios[rows]) if len(rows) > 4 else 0
        extreme.append(rows[np.abs(ratios[rows] - usual) > np.log(_EXTREME_RATIO)])
        if slip := find_slip(lengths[rows, 0], lengths[rows, 1]):
            slips[int(rows[slip.start])] = slip.offset
    for row, offset in list(slips.items())[:5]:
        message = (
            "the alignment seems to slip near here: the targets then fit the sources "
            f"{counted(abs(offset), 'line')} {'above' if offset > 0 else 'below'} them. "
            "Look for a missing line, or a line break inside a text."
        )
        yield tally.finding("warning", np.array([row]), message)
    rows = np.sort(np.concatenate(extreme))
    # Queries and passages differ in length by nature.
    if len(rows) and (task == "translate" or len(rows) < 0.1 * tally.size):
        message = (
            f"extreme length ratio in {counted(len(rows), 'pair')}, over {_EXTREME_RATIO} times off the "
            "usual. They may be cut or mismatched; check or remove them."
        )
        yield tally.finding("warning", rows, message)
