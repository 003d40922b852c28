"""Turns an opened table's records into rows. A record that is of no use gives a row with a problem."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from glotfit.data.columns.opening import Opened
from glotfit.data.columns.pairing import Pair, one_language
from glotfit.data.columns.profile import Column
from glotfit.data.formats.table import BLANK, Problem, as_number, as_text
from glotfit.data.languages import same_language
from glotfit.data.rows.labels import clean_label, list_separator, share, written_list
from glotfit.data.rows.row import UNDETERMINED, Row
from glotfit.data.sources.decoding import UNDECODABLE
from glotfit.errors import DataError
from glotfit.terminal import excerpt

Cells = Sequence[Any]
Labels = tuple[tuple[str, ...], tuple[float, ...]]

NO_TEXT = Problem("the text is empty", "Fill it in or remove the row.")
_NO_TARGET = Problem("the target is empty or missing", "Fill it in or remove the pair.")
_NO_LABEL = Problem("the label is empty", "Fill it in, or leave the row for predict.")
_NOT_A_SHARE = Problem(
    "a label is not a number from 0 to 1", "Correct it, or name other columns with --label."
)
_NO_SCORE = Problem("the score is not a number", "Correct it, or name another column with --score.")
_UNDECODABLE = Problem("some bytes are not valid in the file's encoding", "Repair them, or give --encoding.")
_ANSWERS = {"yes": 1.0, "no": 0.0}


def text_problem(text: str, if_empty: Problem = NO_TEXT) -> Problem | None:
    if not text or text.isspace():
        return if_empty
    return _UNDECODABLE if not text.isascii() and UNDECODABLE.search(text) else None


class LabelReader:
    """Reads a row's labels. `several` and `soft` say what kind they have turned out to be."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._indexes = [column.index for column in columns]
        self._names = [column.name for column in columns]
        first = columns[0]
        self.several = len(columns) > 1
        self.soft = False
        self.vector_names: tuple[str, ...] = ()
        self._separator = None if self.several or _has_lists(first) else list_separator(first.counts)
        self._is_soft = (
            first.is_shares and not first.is_binary and not self._separator and not _has_lists(first)
        )
        self._is_vector = not self.several and _holds_vectors(first)
        if self.several and (
            other := next((c for c in columns if not (c.is_binary or c.is_shares or c.is_sparse)), None)
        ):
            raise DataError(
                f"{first.table.name}: several label columns must each hold 0 or 1, or a share, "
                f"but {excerpt(other.name)} holds {excerpt(other.example())}.\nGive only one --label."
            )
        self._read = lru_cache(maxsize=1 << 14)(self._from_columns if self.several else self._from_cell)

    def __call__(self, cells: Cells) -> Labels | Problem:
        if len(self._indexes) > 1:
            return self._read(tuple([as_text(cells[index]) for index in self._indexes]))
        cell = cells[self._indexes[0]]
        return self._read(tuple(map(as_text, cell)) if isinstance(cell, list) else as_text(cell))

    def _from_columns(self, cells: Any, names: Sequence[str] = ()) -> Labels | Problem:
        shares = [_ANSWERS.get(cell.strip().lower(), share(cell)) for cell in cells]
        if None in shares:
            return _NOT_A_SHARE if all(cell.strip() for cell in cells) else _NO_LABEL
        present = {name: value for name, value in zip(names or self._names, shares, strict=True) if value}
        if all(value == 1 for value in present.values()):
            return tuple(present), ()
        self.soft = True
        return tuple(present), tuple(present.values())

    def _from_cell(self, cell: Any) -> Labels | Problem:
        items = cell if isinstance(cell, tuple) else written_list(cell.strip())
        if items is None and self._separator and self._separator in cell:
            items = cell.split(self._separator)
        if items is not None and self._is_vector:
            self.several, self.vector_names = True, tuple(map(str, range(len(items))))
            return self._from_columns(list(map(as_text, items)), self.vector_names)
        labels = tuple(dict.fromkeys(filter(None, map(clean_label, [cell] if items is None else items))))
        if items is None and not labels:
            return _NO_LABEL
        if any(map(UNDECODABLE.search, labels)):
            return _UNDECODABLE
        if self._is_soft and (len(labels) != 1 or share(labels[0]) is None):
            return _NOT_A_SHARE
        self.several = self.several or len(labels) != 1
        return labels, ()


def _lists(column: Column) -> list[list[Any]]:
    found = (
        cell if isinstance(cell, list) else written_list(as_text(cell).strip()) for cell in column.cells[:200]
    )
    return [items for items in found if items is not None]


def _has_lists(column: Column) -> bool:
    return bool(_lists(column))


def _holds_vectors(column: Column) -> bool:
    """Lists such as [0, 1, 0], with a place for every label."""
    lists = _lists(column)
    same_length = len({len(items) for items in lists}) == 1 and len(lists[0]) > 1
    return same_length and all(share(item) is not None for items in lists for item in items)


class RowReader:
    """The rows of one opened table. `serial` tells its groups from those of other tables."""

    def __init__(self, opened: Opened, task: str, serial: int = 0) -> None:
        self.opened, self.task, self._serial = opened, task, serial
        roles = opened.roles
        self._id, self._group = roles.index("id"), roles.index("group")
        self._lang = roles.index("lang")
        self._given_lang = opened.part.lang or next(
            (file.lang for file in opened.part.files if file.lang), None
        )
        self._default_lang = one_language(roles.options.source_lang) or UNDETERMINED
        self.labels = LabelReader(roles.chosen["label"]) if "label" in opened.columns else None

    def rows(self) -> Iterator[Row]:
        """A row for each record, or for each of its pairs."""
        table = self.opened.table
        build = self._pairs() if self.opened.pairs else self._single()
        for number, (line, cells) in enumerate(table.records):
            file, line = (table.files[line - 1], 1) if table.files else (table.name, line)
            if isinstance(cells, Problem):
                for _ in range(1 if cells is BLANK else max(1, len(self.opened.pairs))):
                    yield Row("", file=file, line=line, problem=cells)
            else:
                yield from build(cells, number, file, line)

    def inputs(self, keep: Sequence[str]) -> Iterator[Row]:
        """Exactly one row for each record, to predict from."""
        table, roles = self.opened.table, self.opened.roles
        kept = {}
        for name in keep:
            if (column := roles.find(name)) is None:
                raise roles.no_such_column("keep", name)
            kept[column.name if name.isdigit() else name] = column.index
        pair = self.opened.pairs[0] if self.opened.pairs else Pair(roles.indexes("text")[0], ())
        sides = self._languages(pair) if self.opened.pairs else None
        for line, record in table.records:
            cells = _salvaged(record, len(table.columns)) if isinstance(record, Problem) else record
            text = as_text(cells[pair.source])
            problem = record if isinstance(record, Problem) else text_problem(text)
            lang, target_lang = sides(cells) if sides else (self._row_lang(cells), "")
            single = self.task == "embed" or target_lang == UNDETERMINED
            file, line = (table.files[line - 1], 1) if table.files else (table.name, line)
            row = Row("" if problem else text, lang, (), "" if single else target_lang, file=file, line=line)
            row.id, row.summary = _cell(cells, self._id), self.task == "summarize"
            row.keep, row.problem = {name: cells[index] for name, index in kept.items()}, problem
            yield row

    def _row_lang(self, cells: Cells) -> str:
        if self._given_lang or self._lang is None:
            return self._given_lang or self._default_lang
        return _language(cells[self._lang]) or self._default_lang

    def _group_of(self, cells: Cells, number: int, row_id: str | None) -> str | None:
        """Rows in different languages that share an id, or else a place, are taken for translations."""
        if self._group is not None:
            return _cell(cells, self._group)
        if self.opened.part.matched:
            return row_id or f"#{number}"
        return row_id if self._given_lang or self._lang is not None else None

    def _single(self) -> Callable[[Cells, int, str, int], Sequence[Row]]:
        at, read_labels = self.opened.roles.indexes("text")[0], self.labels

        def build(cells: Cells, number: int, file: str, line: int) -> Sequence[Row]:
            text = as_text(cells[at])
            row = Row(text, self._row_lang(cells), file=file, line=line)
            row.problem = text_problem(text)
            if read_labels:
                labels = read_labels(cells)
                if isinstance(labels, Problem):
                    row.problem = row.problem or labels
                else:
                    row.labels, row.shares = labels
            row.id = _cell(cells, self._id)
            row.group = self._group_of(cells, number, row.id)
            return (row,)

        return build

    def _pairs(self) -> Callable[[Cells, int, str, int], Sequence[Row]]:
        roles, pairs = self.opened.roles, self.opened.pairs
        languages = [self._languages(pair) for pair in pairs]
        score = roles.index("score") if self.task == "embed" else None
        negatives = roles.indexes("negative")
        aligned = self.opened.part.kind == "aligned"

        def build(cells: Cells, number: int, file: str, line: int) -> Sequence[Row]:
            row_id = _cell(cells, self._id)
            if self._group is None and (len(pairs) > 1 or self.opened.part.kind == "parallel"):
                group: str | None = f"{self._serial}:{number}"
            else:
                group = None if aligned else self._group_of(cells, number, row_id)
            rows = []
            for pair, sides in zip(pairs, languages, strict=True):
                text, targets, (lang, target_lang) = (
                    as_text(cells[pair.source]),
                    _texts(cells, pair.targets),
                    sides(cells),
                )
                row = Row(text, lang, targets, target_lang, id=row_id, group=group, file=file, line=line)
                row.summary = self.task == "summarize"
                row.negatives = _texts(cells, negatives) if negatives else ()
                row.problem = text_problem(text) or text_problem(
                    "".join(targets + row.negatives) if targets else "", _NO_TARGET
                )
                if score is not None:
                    row.score = as_number(cells[score])
                    row.problem = row.problem or (_NO_SCORE if row.score is None else None)
                rows.append(row)
            # In a table of many languages, a gap in both of a pair's columns is no pair at all.
            return rows if len(rows) == 1 else [row for row in rows if row.text or row.targets] or rows[:1]

        return build

    def _languages(self, pair: Pair) -> Callable[[Cells], tuple[str, str]]:
        """What gives a pair its two languages: its columns, the row's own fields, the path, or the flags."""
        roles, given = self.opened.roles, self.opened.part.lang
        flags = one_language(roles.options.source_lang), one_language(roles.options.target_lang)
        lang, target_lang = _spelled(pair.lang, flags[0]), _spelled(pair.target_lang, flags[1])
        source_at, target_at = self._lang, roles.index("target_lang")
        # With the source named, as for `en-{lang}.tsv`, the one language of a file or row is the target's.
        if flags[0] and not flags[1] and self.task != "summarize":
            if given and not same_language(given, flags[0]):
                target_lang, given = target_lang or given, None
            if target_at is None and source_at is not None and "source" not in roles.columns[source_at].key:
                source_at, target_at = None, source_at
        lang = lang or given
        one_sided = "score" in roles.chosen or not (flags[0] or pair.lang)
        same = self.task == "summarize" or (self.task == "embed" and one_sided)

        def sides(cells: Cells) -> tuple[str, str]:
            first = (
                lang
                or _language(cells[source_at] if source_at is not None else None)
                or flags[0]
                or UNDETERMINED
            )
            second = target_lang or _language(cells[target_at] if target_at is not None else None) or flags[1]
            return first, second or (first if same else UNDETERMINED)

        return sides


def _spelled(code: str | None, flag: str | None) -> str | None:
    return flag if code and flag and same_language(code, flag) else code


def _cell(cells: Cells, index: int | None) -> str | None:
    return None if index is None else as_text(cells[index]) or None


def _language(cell: Any) -> str:
    code = as_text(cell).strip()
    return code if code.isascii() or not UNDECODABLE.search(code) else ""


def _texts(cells: Cells, indexes: Sequence[int]) -> tuple[str, ...]:
    """The texts in some columns; a list gives one for each item."""
    items = [item for i in indexes for item in (cells[i] if isinstance(cells[i], list) else (cells[i],))]
    return tuple([text for text in map(as_text, items) if text and not text.isspace()])


def _salvaged(problem: Problem, width: int) -> Cells:
    """Of a malformed record only the first field is sure to be in its place; it is often the id."""
    return [*problem.cells[:1], *[None] * width][:width] if len(problem.cells) > 1 else [None] * width
