"""Turns an opened table's records into rows. A record that is of no use gives a row with a problem."""

from collections.abc import Iterator, Sequence
from typing import Any

from glotfit.data.columns import structure
from glotfit.data.columns.kept import kept_cells
from glotfit.data.columns.opening import RoleTable
from glotfit.data.columns.pairing import one_language
from glotfit.data.columns.unused import overflow_columns
from glotfit.data.findings import Finding, counted, listed
from glotfit.data.formats.table import BLANK, Problem, as_text
from glotfit.data.rows.label_cells import UNDECODABLE_BYTES, LabelReader, missing_labels
from glotfit.data.rows.labels import LabelSpace
from glotfit.data.rows.numbers import NO_WEIGHT, WeightReader, number_label
from glotfit.data.rows.row import UNDETERMINED, Row
from glotfit.data.rows.tally import Marks
from glotfit.errors import DataError
from glotfit.terminal import SURROGATE, excerpt

Cells = Sequence[Any]

NO_TEXT = Problem("the text is empty", "Fill it in or remove the row.")
NOT_TEXT = Problem("an object or a list of numbers stands for a text", "Write the text itself there.")


def text_problem(text: str, if_empty: Problem = NO_TEXT) -> Problem | None:
    """Why a text cannot be used, if it cannot."""
    if not text or text.isspace():
        return if_empty
    if not text.isascii():
        try:
            text.encode()  # Far faster than a search for the surrogates that such bytes become.
        except UnicodeEncodeError:
            return UNDECODABLE_BYTES
    return None


class RowBuilder:
    """Makes a row of one text from each record of a table. A task overrides `examples` to add its answers."""

    labels: LabelReader | None = None

    def __init__(self, opened: RoleTable) -> None:
        self.opened = opened
        roles = opened.roles
        self._text = roles.pairs[0].source if roles.pairs else roles.index("text")
        self._further_texts = [] if roles.pairs else roles.indexes("text")[1:]
        self._weight_of = WeightReader(opened)
        self._id = roles.index("id")
        self._group = roles.index("group")
        self._lang = roles.index("lang")
        file_langs = [file.lang for file in opened.part.files if file.lang]
        self._given_lang = opened.part.lang or next(iter(file_langs), None)
        self._default_lang = one_language(roles.options.source_lang) or UNDETERMINED
        self._overflow = overflow_columns(roles)
        self._overflowing = Marks()

    def examples(self, cells: Cells, number: int) -> Sequence[Row]:
        """The rows to learn from or to score in the record with this number, counted from 0."""
        row = self.input(cells)
        row.group = self.group_of(cells, number, row.id)
        return (row,)

    def input(self, cells: Cells) -> Row:
        """The row to predict from."""
        row = self.text_row(None if self._text is None else cells[self._text])
        if self._further_texts:
            self._add_second_text(row, cells)
        row.lang = self._given_lang or language_in(cells, self._lang) or self._default_lang
        row.id = self.id_of(cells)
        return row

    def findings(self) -> Iterator[Finding]:
        """What was left out of the rows that have been read."""
        marks = self._overflowing
        if marks.count:
            columns = listed(column.name for column in self._overflow)
            quote = excerpt(marks.example)
            message = (
                f"{counted(marks.count, 'row')} ran on into the unnamed column {columns}, which is left "
                f"out, as with {quote}. If a text was cut at a delimiter, put it in quotes; "
                "if not, name the column."
            )
            yield marks.finding("warning", message, quotes=[quote])

    def text_row(self, cell: Any) -> Row:
        """A row with the cell's text, and with a problem if that is of no use."""
        if not isinstance(cell, str):
            if structure.in_text(cell):
                return Row("", problem=NOT_TEXT)
            cell = as_text(cell)
        row = Row(cell)
        row.problem = text_problem(cell)  # As a keyword it would double the time that a row takes to make.
        return row

    def _add_second_text(self, row: Row, cells: Cells) -> None:
        """The columns after the first, joined. One text is enough for a row."""
        parts = [row, *(self.text_row(cells[index]) for index in self._further_texts)]
        filled = [part for part in parts if part.problem != NO_TEXT]
        row.second = " ".join(part.text for part in filled if part is not row)
        if filled:
            row.problem = next((part.problem for part in filled if part.problem), None)

    def id_of(self, cells: Cells) -> str | None:
        return _optional_text(cells, self._id)

    def group_of(self, cells: Cells, number: int, row_id: str | None) -> str | None:
        """Rows in different languages that share an id, or else a place, are taken for translations."""
        if self._group is not None:
            return _optional_text(cells, self._group)
        if self.opened.part.matched:
            return row_id or f"#{number}"
        if self._given_lang or self._lang is not None:
            return row_id
        return None

    def all_examples(self) -> Iterator[Row]:
        """The rows of every record. One that cannot be read counts as all the rows it would have given."""
        rows_per_record = max(1, len(self.opened.roles.pairs))
        has_weights = "weight" in self.opened.roles.chosen
        for number, (file, line, cells) in enumerate(self._records()):
            if cells is BLANK:
                rows: Sequence[Row] = [Row("", problem=BLANK)]
            elif isinstance(cells, Problem):
                rows = [Row("", problem=cells)] * rows_per_record
            else:
                rows = self.examples(cells, number)
                if self.opened.by:
                    for row in rows:
                        row.by = self.opened.by(cells)
            for row in rows:
                row.file = file
                row.line = line
                if has_weights and row.problem is None:
                    row.weight = self._weight_of(cells, file, line)
                    row.problem = None if row.weight else NO_WEIGHT
                yield row

    def all_inputs(self, keep: Sequence[str]) -> Iterator[Row]:
        """Exactly one row for each record, with the cells of the columns to `keep`."""
        kept = kept_cells(self.opened.roles, keep)
        width = len(self.opened.table.columns)
        for file, line, record in self._records():
            cells = _salvaged(record, width) if isinstance(record, Problem) else record
            row = self.input(cells)
            if isinstance(record, Problem):
                row.problem = record
            if row.problem:
                row.text = ""
                row.second = None
            row.file = file
            row.line = line
            row.keep = kept(cells)
            yield row

    def _records(self) -> Iterator[tuple[str, int, Cells | Problem]]:
        table = self.opened.table
        overflow = [column.index for column in self._overflow]
        for line, cells in table.records:
            file = table.name
            if table.files:  # Each record is a file of its own.
                file = table.files[line - 1]
                line = 1
            if overflow and not isinstance(cells, Problem):
                rest = "".join([as_text(cells[index]) for index in overflow]).strip()
                if rest:
                    self._overflowing.add(file, line, rest)
                    self._question_overflow(cells)
            yield file, line, cells

    def _question_overflow(self, cells: Cells) -> None:
        """What follows a text directly may be its end, or a remark on it."""
        roles = self.opened.roles
        first = self._overflow[0].index
        texts = [index for role in ("text", "source", "target") for index in roles.indexes(role)]
        if roles.labelled and not roles.options.extra_fields and first - 1 in texts and cells[first]:
            fact = f"{excerpt(cells[first])} follows the text, in a column with no name."
            raise DataError(
                f"{self._overflowing.finding('error', fact).message}\nIf the text was cut at a delimiter, "
                "give --extra-fields join. If that is a remark, give --extra-fields drop."
            )


class LabelledBuilder(RowBuilder):
    """Adds each row's labels."""

    labels: LabelReader

    def __init__(self, opened: RoleTable, known: LabelSpace | None) -> None:
        super().__init__(opened)
        self.labels = LabelReader(opened, known)

    def examples(self, cells: Cells, number: int) -> Sequence[Row]:
        row = self.input(cells)
        row.group = self.group_of(cells, number, row.id)
        labels = self.labels(cells)
        if isinstance(labels, Problem):
            row.problem = row.problem or labels
        else:
            row.labels, row.soft_labels = labels
        return (row,)


class RegressionBuilder(RowBuilder):
    """Adds each row's label as its `score`."""

    def __init__(self, opened: RoleTable, known: LabelSpace | None) -> None:
        super().__init__(opened)
        self._missing = missing_labels(opened, known)
        (self._label,) = opened.roles.indexes("label")

    def examples(self, cells: Cells, number: int) -> Sequence[Row]:
        (row,) = super().examples(cells, number)
        label = number_label(cells[self._label], self._missing)
        if isinstance(label, Problem):
            row.problem = row.problem or label
        else:
            row.score = label
        return (row,)


def language_in(cells: Cells, index: int | None) -> str:
    """The language code in a column, or an empty string."""
    if index is None:
        return ""
    code = as_text(cells[index]).strip()
    return code if code.isascii() or not SURROGATE.search(code) else ""


def _optional_text(cells: Cells, index: int | None) -> str | None:
    if index is None:
        return None
    return as_text(cells[index]) or None


def _salvaged(problem: Problem, width: int) -> Cells:
    """Of a malformed record only the first field is sure to be in its place; it is often the id."""
    cells: list[Any] = [None] * width
    if width and len(problem.cells) > 1:
        cells[0] = problem.cells[0]
    return cells
