"""Turns records into pairs of texts, each side with its language."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from glotfit.data.columns import structure
from glotfit.data.columns.opening import RoleTable
from glotfit.data.columns.pairing import Sides, one_language
from glotfit.data.columns.roles import Pair
from glotfit.data.findings import Finding, finding_at, listed
from glotfit.data.formats.table import Problem, as_text
from glotfit.data.languages import same_language
from glotfit.data.rows.builders import NOT_TEXT, Cells, RowBuilder, language_in, text_problem
from glotfit.data.rows.row import UNDETERMINED, Row

_NO_TARGET = Problem("the target is empty or missing", "Fill it in or remove the pair.")
_MAX_LEFT_OUT_KEYS = 20


class PairBuilder(RowBuilder):
    """Makes a row for each pair of columns in a record."""

    def __init__(self, opened: RoleTable, sides: Sides) -> None:
        super().__init__(opened)
        self.pairs = [(pair, _PairLanguages.of(pair, opened, sides)) for pair in opened.roles.pairs]
        self._by_source_lang = not sides.across_languages
        self._left_out_keys: set[str] = set()

    def examples(self, cells: Cells, number: int) -> Sequence[Row]:
        row_id = self.id_of(cells)
        group = self.group_of(cells, number, row_id)
        rows = []
        for pair, languages in self.pairs:
            row = self.text_row(cells[pair.source])
            targets = self.texts(cells, pair.targets)
            if isinstance(targets, Problem):
                row.problem = row.problem or targets
            else:
                row.targets = targets
                row.problem = row.problem or text_problem("".join(targets), _NO_TARGET)
            row.lang, row.target_lang = languages.of_row(cells)
            row.by_source_lang = self._by_source_lang
            row.id = row_id
            row.group = group
            rows.append(row)
        if len(rows) == 1:
            return rows
        # In a table of many languages, a gap in both of a pair's columns is no pair at all.
        return [row for row in rows if row.text or row.targets] or rows[:1]

    def input(self, cells: Cells) -> Row:
        pair, languages = self.pairs[0]
        row = self.text_row(cells[pair.source])
        row.lang, target_lang = languages.of_row(cells)
        row.target_lang = "" if target_lang == UNDETERMINED else target_lang
        row.by_source_lang = self._by_source_lang
        row.id = self.id_of(cells)
        return row

    def group_of(self, cells: Cells, number: int, row_id: str | None) -> str | None:
        kind = self.opened.part.kind
        if self._group is None and (len(self.pairs) > 1 or kind == "parallel"):
            return f"{self.opened.number}:{number}"  # The pairs of one record translate each other.
        if kind == "aligned":
            return None
        return super().group_of(cells, number, row_id)

    def texts(self, cells: Cells, indexes: Sequence[int]) -> tuple[str, ...] | Problem:
        """The texts in some columns, without the empty ones. A list gives one for each item."""
        texts = []
        for index in indexes:
            cell = cells[index]
            for item in cell if isinstance(cell, list) else (cell,):
                if not isinstance(item, str):
                    item = self._passage_text(item)
                    if structure.in_text(item):
                        return NOT_TEXT
                text = as_text(item)
                if text and not text.isspace():
                    texts.append(text)
        return tuple(texts)

    def findings(self) -> Iterator[Finding]:
        yield from super().findings()
        if keys := sorted(self._left_out_keys - {"text"}):
            message = f"of each passage only the 'text' is used, and not {listed(keys)}."
            yield finding_at("note", self.opened.table.name, [], message, quotes=[listed(keys)])

    def _passage_text(self, item: object) -> object:
        if isinstance(item, dict) and len(self._left_out_keys) < _MAX_LEFT_OUT_KEYS:
            self._left_out_keys.update(map(str, item))
        return structure.passage_text(item)


@dataclass(frozen=True)
class _Language:
    """One side's language: as its column or file states it, else as the row does, else as the flag does."""

    stated: str | None
    column: int | None
    flag: str | None

    def of_row(self, cells: Cells) -> str | None:
        return self.stated or language_in(cells, self.column) or self.flag


@dataclass(frozen=True)
class _PairLanguages:
    source: _Language
    target: _Language
    shared: bool  # Whether a target with no language of its own has the source's.

    @classmethod
    def of(cls, pair: Pair, opened: RoleTable, sides: Sides) -> "_PairLanguages":
        roles = opened.roles
        source_flag = one_language(roles.options.source_lang)
        target_flag = one_language(roles.options.target_lang)
        source_lang = _as_flag_spells(pair.lang, source_flag)
        target_lang = _as_flag_spells(pair.target_lang, target_flag)
        source_column = roles.index("lang")
        target_column = roles.index("target_lang")
        file_lang = opened.part.lang

        # With the source named, as for `en-{lang}.tsv`, the one language of a file or row is the target's.
        if source_flag and not target_flag and sides.across_languages:
            if file_lang and not same_language(file_lang, source_flag):
                target_lang = target_lang or file_lang
                file_lang = None
            says_source = any("source" in column.key for column in roles.chosen.get("lang", []))
            if target_column is None and not says_source:
                source_column, target_column = None, source_column

        # Pairs with no direction are in one language, unless something says that they are translations.
        are_translations = (source_flag or pair.lang) and "score" not in roles.chosen
        shared = not sides.across_languages or not (sides.directed or are_translations)
        source = _Language(source_lang or file_lang, source_column, source_flag)
        return cls(source, _Language(target_lang, target_column, target_flag), shared)

    def of_row(self, cells: Cells) -> tuple[str, str]:
        source = self.source.of_row(cells) or UNDETERMINED
        target = self.target.of_row(cells)
        if not target:
            target = source if self.shared else UNDETERMINED
        return source, target


def _as_flag_spells(code: str | None, flag: str | None) -> str | None:
    return flag if code and flag and same_language(code, flag) else code
