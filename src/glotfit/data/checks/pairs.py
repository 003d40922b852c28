"""Checks of pairs: copies, lengths that do not fit, and alignment."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from glotfit.data.checks.alignment import find_slip
from glotfit.data.findings import Finding, counted
from glotfit.data.rows.collection import Collection
from glotfit.data.rows.tally import Integers, Tally
from glotfit.errors import DataError

_EXTREME_RATIO = 3
_PADDING = np.float32(10)  # Characters added to both lengths, since a few words vary too much to judge.
_SHOWN_SLIPS = 5
_CHAIN_ROWS = 50


def copies(data: Collection) -> Iterator[Finding]:
    rows = np.flatnonzero(data.tally.hashes("text") == data.tally.hashes("target"))
    if not len(rows):
        return
    message = f"the target is an identical copy of the source in {counted(len(rows), 'pair')}."
    if data.is_rated:
        yield data.tally.finding("note", rows, message, quotes=())
    else:
        message += " Remove those that were left undone; they teach the model to copy."
        yield data.tally.finding("warning", rows, message, quotes=())


def alignment_slips(data: Collection, languages: Integers) -> Iterator[Finding]:
    """Stops at the first slip. With `--no-check-alignment`, it names a few."""
    for row, offset in islice(_slips(data.tally, languages), _SHOWN_SLIPS):
        message = (
            "the alignment seems to slip near here: the targets then fit the sources "
            f"{counted(abs(offset), 'line')} {'above' if offset > 0 else 'below'} them. "
            "Look for a missing line, or a line break inside a text."
        )
        finding = data.tally.finding("warning", np.array([row]), message, quotes=())
        if data.options.check_alignment:
            raise DataError(f"{finding.message}\nIf the pairs are right, --no-check-alignment goes on.")
        yield finding


def _slips(tally: Tally, languages: Integers) -> Iterator[tuple[int, int]]:
    """The row at which each series slips, and by how many rows."""
    lengths = tally.pair_lengths()
    for rows in _series(tally, languages):
        if slip := find_slip(lengths[rows, 0], lengths[rows, 1]):
            # In a dialogue each answer is the next source, so that their lengths match as after a slip.
            shifted = np.roll(lengths[rows, 1], -slip.offset)
            is_chain = np.mean((shifted == lengths[rows, 0])[slip.start :][:_CHAIN_ROWS]) > 0.5
            if not is_chain:
                yield int(rows[slip.start]), slip.offset


def extreme_lengths(data: Collection, languages: Integers, *, any_lengths: bool = False) -> Iterator[Finding]:
    """With `any_lengths` the sides need not match, so nothing is said unless nearly all of them do."""
    lengths = data.tally.pair_lengths()
    log_ratios = np.log((lengths[:, 1] + _PADDING) / (lengths[:, 0] + _PADDING))
    if any_lengths and abs(np.median(log_ratios)) > np.log(_EXTREME_RATIO):
        return
    extreme = []
    for rows in _series(data.tally, languages):
        # Chinese is a third as long as English, so each language pair is held to its own usual ratio.
        usual = np.median(log_ratios[rows]) if len(rows) > 4 else 0
        extreme.append(rows[np.abs(log_ratios[rows] - usual) > np.log(_EXTREME_RATIO)])
    rows = np.sort(np.concatenate(extreme))
    if not len(rows) or (any_lengths and len(rows) >= 0.1 * data.tally.size):
        return
    message = (
        f"extreme length ratio in {counted(len(rows), 'pair')}, over {_EXTREME_RATIO} times off the "
        "usual. They may be cut or mismatched; check or remove them."
    )
    yield data.tally.finding("warning", rows, message, quotes=())


def _series(tally: Tally, languages: Integers) -> list[Integers]:
    """The rows of each language pair in each file, in their order."""
    series = tally.numbers("file").astype(np.int64) << 32 | languages
    order = np.argsort(series, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(series[order])) + 1)
