"""A filled row of a sheet relabels every row that has its text. If there is none, it is a new row.

A split's sheets are read after its other files, so their rows are its last. One that corrects is taken out.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import PurePath
from typing import TYPE_CHECKING

import numpy as np

from glotfit.data.columns.sheets import NEW_LABEL, Entry, Sheet
from glotfit.data.findings import Finding, counted, finding_at, listed
from glotfit.data.formats.table import as_number
from glotfit.data.rows.row import Row
from glotfit.data.rows.spellings import loosely
from glotfit.data.rows.tally import normalised, row_key
from glotfit.errors import DataError

if TYPE_CHECKING:
    from glotfit.data.rows.collection import Collection

_SHORTEST_CUT = 255  # the limit on a cell in old spreadsheet formats


@dataclass
class _Filled:
    """A filled row of a sheet, as it was read."""

    row: Row
    entry: Entry
    key: int  # `row_key` of the rows that it corrects

    @property
    def answer(self) -> tuple[frozenset[str], float | None]:
        return frozenset(map(loosely, self.row.labels)), self.row.score

    def overrules(self, other: "_Filled") -> bool:
        """An audit overrules the row that gave the label which it doubted."""
        old = self.entry.old_labels
        if old is None or self.answer == other.answer:
            return False
        if other.entry.old_labels is None:
            return True
        return self.row.file != other.row.file and set(map(loosely, old)) == other.answer[0]


class Corrections:
    """What the sheets among the files of one split do."""

    def __init__(self, split: "Collection", sheets: Sequence[Sheet]) -> None:
        self._split = split
        self._sheets = sheets
        self._filled: list[_Filled] = []
        self._correcting: set[int] = set()  # the keys that some row of another file has
        self._corrected_rows = 0
        self._sheet_places = range(len(split.files) - len(sheets), len(split.files))
        self._own_rows = split.tally.size - sum(split.files[place].rows for place in self._sheet_places)
        if sheets:
            entries = {(sheet.name, entry.line): entry for sheet in sheets for entry in sheet.entries}
            rows = split.spool.rows(np.arange(split.tally.size) >= self._own_rows)
            self._filled = [_Filled(row, entries[row.file, row.line], _key(row)) for row in rows]
            self._find_altered_texts(split, self._own_rows)
            self._correct_own_rows()

    def apply_to(self, scored: Iterable["Collection"]) -> None:
        """Correct the validation and test rows too. The sheets' rows for those are not trained on."""
        if not self._filled:
            return
        before = self._new()
        for split in scored:
            self._find_altered_texts(split, split.tally.size)
            if (rows := self._relabelled(split, split.tally.size)) is not None:
                split.replace_rows(rows)
        is_new = [each.key not in self._correcting for each in before]
        if not all(is_new):
            is_kept = np.ones(self._split.tally.size, bool)
            is_kept[self._own_rows : self._own_rows + len(before)] = is_new
            self._split.replace_rows(self._split.spool.rows(is_kept))
            self._count_new_rows()

    def findings(self) -> Iterator[Finding]:
        for sheet in self._sheets:
            if not sheet.entries:
                message = f"no cell of {NEW_LABEL} is filled, so the sheet changes nothing."
                yield finding_at("warning", sheet.name, [], message, quotes=())
        if not self._filled:
            return
        new = self._new()
        files = ", ".join(dict.fromkeys(each.row.file for each in self._filled))
        answers = Counter(key for key, _ in {(each.key, each.answer) for each in self._filled})
        corrected = self._corrected_rows + sum(answers[each.key] > 1 for each in new)  # also a sheet's rows
        message = f"{NEW_LABEL} labels {counted(len(new), 'row')} and corrects {corrected:,}."
        yield finding_at("note", files, [], message, quotes=())
        strays = [each.row for each in new if self._is_from_other_file(each)]
        if strays and len(self._split.files) > len(self._sheets):
            lines = [row.line for row in strays if row.file == strays[0].file]
            message = (
                f"no other file has the text of {counted(len(strays), 'corrected row')}, so each is added as "
                "a new row. If its text was edited since the audit, correct its label in its own file."
            )
            yield finding_at("warning", strays[0].file, lines, message, quotes=())

    def _is_from_other_file(self, filled: _Filled) -> bool:
        """Whether it is an audit's row, and not of a row that another sheet gave."""
        sheets = {PurePath(sheet.name).name for sheet in self._sheets}
        return filled.entry.old_labels is not None and PurePath(filled.entry.text("file")).name not in sheets

    def _correct_own_rows(self) -> None:
        """Leave the split with the rows of its other files, and then the sheets' new rows."""
        split = self._split
        own = self._relabelled(split, self._own_rows)
        new = [each.row for each in self._new()]
        if split.tally.size > self._own_rows + len(new):
            split.replace_rows(chain(own or islice(split.spool, self._own_rows), new))
        self._count_new_rows()

    def _count_new_rows(self) -> None:
        """A sheet is reported with the rows that it adds."""
        files = self._split.files
        counts = Counter(each.row.file for each in self._new())
        for place in self._sheet_places:
            files[place] = replace(files[place], rows=counts.pop(files[place].name, 0))

    def _new(self) -> list[_Filled]:
        return [each for key, each in self._by_key().items() if key not in self._correcting]

    def _by_key(self) -> dict[int, _Filled]:
        """For each text, the row that holds."""
        rivals = defaultdict(list)
        for each in self._filled:
            rivals[each.key].append(each)
        return {key: _latest(rows) for key, rows in rivals.items()}

    def _relabelled(self, split: "Collection", count: int) -> Iterator[Row] | None:
        """The split's first `count` rows with their corrections, or None if there is none for them."""
        by_key = self._by_key()
        keys = split.tally.keys()[:count]
        is_corrected = np.isin(keys, np.fromiter(by_key, np.uint64))
        if not is_corrected.any():
            return None
        self._correcting.update(keys[is_corrected].tolist())
        self._corrected_rows += int(is_corrected.sum())
        return _with_labels(islice(split.spool, count), keys.tolist(), by_key)

    def _find_altered_texts(self, split: "Collection", count: int) -> None:
        """A spreadsheet may cut a text, garble it or take it for a number. Its place then finds its row."""
        keys = split.tally.keys()[:count]
        is_found = np.isin(np.array([each.key for each in self._filled], np.uint64), keys)
        by_place = {
            (PurePath(each.entry.text("file")).name, as_number(each.entry.text("line"))): each
            for each, found in zip(self._filled, is_found, strict=True)
            if not found and each.key not in self._correcting and each.entry.old_labels is not None
        }
        is_candidate = np.isin(split.tally.numbers("line"), [line or 0 for _, line in by_place])
        is_candidate[count:] = False
        for row in split.spool.rows(is_candidate) if is_candidate.any() else ():
            filled = by_place.get((PurePath(row.file).name, row.line))
            if filled and _may_be_altered(row, filled.row):
                filled.key = _key(row)


def _key(row: Row) -> int:
    return int(np.frombuffer(row_key(row), np.uint64)[0])


def _with_labels(rows: Iterable[Row], keys: list[int], by_key: Mapping[int, _Filled]) -> Iterator[Row]:
    for row, key in zip(rows, keys, strict=True):
        if filled := by_key.get(key):
            row.labels = filled.row.labels
            row.soft_labels = filled.row.soft_labels
            row.score = filled.row.score
        yield row


def _may_be_altered(row: Row, listed_row: Row) -> bool:
    """Whether the row at a sheet's file and line is still the one that was listed."""
    text, listed_text = (" ".join(each.texts) for each in (row, listed_row))
    if (number := as_number(listed_text)) is not None:
        return number == as_number(text)
    is_cut = len(listed_text) >= _SHORTEST_CUT and normalised(text).startswith(normalised(listed_text))
    # Excel's plain CSV has a question mark for each character that the system's encoding lacks.
    return is_cut or text.encode("ascii", "replace") == listed_text.encode("ascii", "replace")


def _latest(rivals: list[_Filled]) -> _Filled:
    """Of the filled rows with one text, the one that no other overrules."""
    standing = [each for each in rivals if not any(other.overrules(each) for other in rivals)]
    if len({each.answer for each in standing}) == 1:
        return standing[0]
    first, *others = standing or rivals
    second = next(each for each in others if each.answer != first.answer)
    places = [
        f"{row.file}, line {row.line}: {listed(row.labels) or row.score}" for row in (first.row, second.row)
    ]
    raise DataError(
        f"One text has two different values of {NEW_LABEL}.\n  {places[0]}\n  {places[1]}\nClear one of them."
    )
