"""The languages by which rows are scored and balanced: those that the data names, or else detected ones.

A detected language goes into `Row.detected`, and so into `Row.key`. What must not rest on a guess reads
`Row.lang`: a split's fingerprint and division, the search for translations, and what a translator is told.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, starmap
from typing import Literal

import numpy as np

from glotfit.data.detection import MOST_CHARACTERS, Detector
from glotfit.data.findings import Finding, counted, listed
from glotfit.data.rows.row import UNDETERMINED, Row, language_key
from glotfit.data.rows.split import Spool, mask
from glotfit.data.rows.tally import Integers, Tally
from glotfit.progress import track

# The languages of a split are those of a sample. If that has one, no other row is looked at.
SAMPLE_ROWS = 10_000
_BLOCK_ROWS = 1 << 15

Side = Literal["source", "target"]


@dataclass(frozen=True)
class RowLanguages:
    """Of the rows of one split."""

    keys: list[str]  # sorted
    numbers: Integers  # [rows] of positions among the keys
    code_counts: Counter[str]  # the texts in each language, on either side of pairs
    detected_rows: Counter[str]  # by key

    def key_counts(self) -> dict[str, int]:
        return dict(_counted(self.keys, self.numbers))


def settle_languages(
    spool: Spool, tally: Tally, spelling: Mapping[str, str], known: Mapping[str, int] | None, first: int = 0
) -> RowLanguages:
    """Detect what the spool's rows do not name, and note it in them. Without `known`, nothing is detected.

    `known` counts the texts in each language elsewhere, as in the training data. The rows before the
    `first` stay as they are.
    """
    stated = tally.numbers("language")
    codes: dict[str, int] = {}

    def numbered(langs: Iterable[str]) -> Integers:
        return np.array([codes.setdefault(spelling.get(lang, lang), len(codes)) for lang in langs], np.int32)

    undetermined = numbered([UNDETERMINED])[0]
    sides: dict[Side, Integers] = {
        "source": numbered(lang for lang, _, _ in tally.languages)[stated],
        "target": numbered("" if by_source else lang for _, lang, by_source in tally.languages)[stated],
    }
    lacks_any = any((langs == undetermined).any() for langs in sides.values())
    is_detected = np.zeros(tally.size, bool)
    for side, langs in sides.items():
        is_open = langs == undetermined
        is_open[:first] = False
        if known is not None and is_open.any():
            detector = Detector.of_data(list(_texts(spool, side, _sample(is_open))), known)
            langs[is_open] = numbered(detector.codes)[_positions(detector, spool, side, is_open)]
            is_detected |= is_open & (langs != undetermined)

    names = list(codes)
    pairs, pair_of_row = np.unique(
        sides["source"] * np.int64(len(names)) + sides["target"], return_inverse=True
    )
    pair_keys = [language_key(names[pair // len(names)], names[pair % len(names)], False) for pair in pairs]
    keys, key_of_pair = np.unique(pair_keys, return_inverse=True)
    numbers = key_of_pair.astype(np.uint32)[pair_of_row]
    if lacks_any:  # This also clears what another run detected in rows that are taken from it.
        spool.set_detected(["", *keys.tolist()], (numbers + 1) * is_detected)
    detected_rows = _counted(keys.tolist(), numbers[is_detected])
    code_counts = _counted(names, np.concatenate(list(sides.values())))
    del code_counts[""], code_counts[UNDETERMINED]
    return RowLanguages(keys.tolist(), numbers, code_counts, detected_rows)


def _counted(names: list[str], numbers: Integers) -> Counter[str]:
    return +Counter(dict(zip(names, np.bincount(numbers, minlength=len(names)).tolist(), strict=True)))


def _sample(is_open: np.ndarray) -> np.ndarray:
    positions = np.flatnonzero(is_open)
    if len(positions) <= SAMPLE_ROWS:
        return is_open
    return mask(len(is_open), np.random.default_rng(0).choice(positions, SAMPLE_ROWS, replace=False))


def _positions(detector: Detector, spool: Spool, side: Side, is_open: np.ndarray) -> Integers:
    """For each open row, the position of its language among the detector's."""
    count = int(is_open.sum())
    if len(detector.codes) == 1:
        return np.zeros(count, np.int8)
    texts = iter(track(_texts(spool, side, is_open), "Detecting the languages", count))
    blocks = iter(lambda: list(islice(texts, _BLOCK_ROWS)), [])
    return np.concatenate([detector.positions(block) for block in blocks])


def _texts(spool: Spool, side: Side, is_wanted: np.ndarray) -> Iterator[str]:
    if side == "target":
        return (_beginning(targets[0]) for (targets,) in spool.values(["targets"], is_wanted))
    return starmap(_beginning, spool.values(["text", "second"], is_wanted))


def _beginning(text: str, second: str | None = None) -> str:
    return (f"{text} {second}" if second else text)[:MOST_CHARACTERS]


def with_languages(
    rows: Iterable[Row], known: Mapping[str, int], notify: Callable[[Finding], None]
) -> Iterator[Row]:
    """Single texts that are read once, with their languages. Each block is a sample of its own."""
    rows = iter(rows)
    detected: Counter[str] = Counter()
    seen = Counter(known)
    while block := list(islice(rows, SAMPLE_ROWS)):
        seen.update(row.lang for row in block)
        if open_rows := [row for row in block if _lacks_language(row)]:
            texts = [_beginning(row.text, row.second) for row in open_rows]
            for row, lang in zip(open_rows, Detector.of_data(texts, seen + detected)(texts), strict=True):
                if lang != UNDETERMINED:
                    row.detected = lang
                    detected[lang] += 1
        yield from block
    if detected:
        notify(detection_note(detected))


def asked_languages(rows: Sequence[Row], known: Mapping[str, int]) -> list[str]:
    """The key of each row that a model is asked about. It does not depend on the other rows."""
    texts = [_beginning(row.text, row.second) for row in rows if _lacks_language(row)]
    detected = iter(_model_detector(tuple(known.items()))(texts) if texts else ())
    return [next(detected) if _lacks_language(row) else row.key for row in rows]


@lru_cache(16)
def _model_detector(known: tuple[tuple[str, int], ...]) -> Detector:
    return Detector.of_model(dict(known))


def _lacks_language(row: Row) -> bool:
    return row.key == UNDETERMINED and not row.problem


def detection_note(rows_by_key: Counter[str]) -> Finding:
    keys = listed((key for key, _ in rows_by_key.most_common()), 12)
    message = (
        f"The data names no language for {counted(rows_by_key.total(), 'row')}, so it was detected: {keys}. "
        "--no-detect-lang turns that off."
    )
    return Finding("note", message, quotes=())
