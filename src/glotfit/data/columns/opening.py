"""Opens the parts of a layout as tables whose columns have their roles."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from glotfit.config.data import DataOptions
from glotfit.data.columns import combine, names
from glotfit.data.columns.by_column import ByColumn, find_by_column
from glotfit.data.columns.combine import class_folders
from glotfit.data.columns.joins import with_columns
from glotfit.data.columns.pairing import Sides, holds_pairs, language_pairs, select, with_earlier_languages
from glotfit.data.columns.refusals import refuse_structures
from glotfit.data.columns.roles import COMMON_ROLES, Roles, as_names
from glotfit.data.columns.sheets import Sheet, is_sheet
from glotfit.data.columns.single_texts import infer_id, infer_text
from glotfit.data.columns.span_tables import with_spans_gathered
from glotfit.data.columns.split_column import find_split_column, rows_of_split
from glotfit.data.columns.token_rows import as_sentences
from glotfit.data.columns.unused import Unused, refuse_rivals, unused_columns
from glotfit.data.formats import Expect, open_table
from glotfit.data.formats.brat import read_brat
from glotfit.data.formats.table import Table
from glotfit.data.formats.tools.doccano import merge_annotators
from glotfit.data.formats.translations import align
from glotfit.data.languages import matching
from glotfit.data.rows.labels import LabelSpace
from glotfit.data.sources.files import File, Part, Source, is_pipe
from glotfit.data.sources.streams import Content
from glotfit.errors import DataError, SettingsError

if TYPE_CHECKING:
    from glotfit.data.spec import DataSpec

# A flag for one of these counts as a column name when a header is looked for, whatever the task.
_FLAG_ROLES = ("text", "label", "source", "target", "negative", "score", "weight", *COMMON_ROLES)
# The flags that say how a file is written.
_DIALECT = ("input_format", "encoding", "delimiter", "quote", "header", "sheet")


@dataclass
class RoleTable:
    """A table that is ready to give rows."""

    table: Table
    roles: Roles
    part: Part
    split: str
    number: int  # Its position among the split's tables.
    columns: dict[str, Any]  # The roles by column name, as `check --json` shows them.
    unused: list[Unused]
    by: ByColumn | None = None


class _OtherSplitsOnly(Exception):
    """A table's split column marks no row as being of the split that is read."""


class _IsSheet(Exception):
    """A table is a sheet of `suggest` or `audit`, and has been set aside."""


class TableOpener:
    """Opens the parts of one split, one after another.

    `earlier` has the columns of the training data; without it, the first table's guide the later ones.
    `passed_over` are its columns that were not used. With `strict`, the first table must have every column
    that a flag names.
    """

    def __init__(
        self,
        data_spec: "DataSpec",
        options: DataOptions,
        split: str,
        earlier: Mapping[str, Any] | None = None,
        *,
        strict: bool = True,
        labelled: bool = True,
        passed_over: Collection[str] = (),
    ) -> None:
        self.data_spec = data_spec
        self.options = options
        self.split = split
        self._earlier = dict(earlier or {})
        self._passed_over = passed_over
        self._strict = strict
        self._labelled = labelled
        self._answer_roles = data_spec.answer_roles if labelled else ()
        self._used_roles = (*data_spec.input_roles, *self._answer_roles, *COMMON_ROLES)
        if "weight" in data_spec.own_settings:
            self._used_roles += ("weight",)
        if len(options.text) > 1 and not data_spec.reads_text_pairs:
            raise SettingsError(
                f"--text is given {len(options.text)} times, but the task {data_spec.task} reads one column. "
                "Give it once."
            )
        self._tables_opened = 0
        self._unused_in_sides: list[Unused] = []
        self.labels: LabelSpace | None = None  # Those of the model that the rows are scored for.
        self.parent_labels: LabelSpace | None = None  # Those that training rows may be adding to.
        self.marked: Counter[str] = Counter()  # The rows that a split column has given to each split.
        self.sheets: list[tuple[Sheet, Part]] = []  # Those that `open` has set aside for `open_sheet`.

    def open(self, part: Part) -> Iterator[RoleTable]:
        """The part's tables. Each stays open until the next is asked for."""
        if part.kind == "parallel" and not self._files_are_sides(part):
            for file in self._wanted_files(part):
                lang = part.lang or file.lang
                yield from self.open(Part("single", (file,), lang, matched=True, split=part.split))
            return
        if part.kind == "annotators" and not self._labelled:
            for file in part.files:
                yield from self.open(Part("single", (file,), part.lang))
            return
        if part.kind == "aligned" and self.data_spec.sides and not self._labelled:
            part = replace(part, lang=part.files[0].lang or part.lang)
        with ExitStack() as stack:
            self._unused_in_sides = []
            try:
                table = self._table(part, stack)
            except (_OtherSplitsOnly, _IsSheet):
                return
            if table.columns or table.first_problem:
                yield self.with_roles(table, part)
            elif self._labelled:
                raise DataError(f"{table.name} has no rows.")

    def open_sheet(self, sheet: Sheet, part: Part, known: LabelSpace | None) -> RoleTable:
        """A sheet's filled rows. Its columns have fixed names, whatever the other files call theirs."""
        flags = {role: getattr(self.options, role, None) for role in ("group", "weight", "by")}
        wanted = {role: names.folded(name) for role, name in flags.items() if name}
        table = sheet.table(known, list(wanted.values()))
        given = {role: [name] for role, name in wanted.items() if name in table.columns}
        roles = Roles(table, self.options, given)
        by = ByColumn(roles.chosen["by"][0]) if "by" in given else None
        self._tables_opened += 1
        columns = roles.to_json(self._used_roles)
        return RoleTable(table, roles, part, self.split, self._tables_opened - 1, columns, [], by)

    def _table(self, part: Part, stack: ExitStack) -> Table:
        sides = self.data_spec.sides
        if part.kind == "classes":
            return class_folders(part, self.options)
        if part.kind == "brat":
            return read_brat(part, self.options)
        if part.kind == "annotators":
            tables = [self._open_file(file.source, "texts", stack) for file in part.files]
            return merge_annotators(part.name, tables)
        if part.kind == "parallel" and sides:
            return self._joined_languages(part, sides, stack)
        if part.kind == "aligned" and self.data_spec.shape == "running":
            raise DataError(
                f"The task {self.data_spec.task} reads running text. "
                "List the files with spaces, not with a plus."
            )
        if part.kind == "aligned" and (self._labelled or not sides):
            return self._own_rows(self._aligned(part, stack), part)
        expect = self.data_spec.expects(self._labelled)
        if part.kind == "judged":
            queries, _, corpus = part.files
            file = corpus if expect in ("passages", "documents") else queries
            return self._open_file(file.source, expect, stack)
        if sides and not self._labelled and (part.kind == "aligned" or part.matched):
            expect = "lines"
        source = part.files[0].source
        reads_sheets = self._labelled and self.data_spec.reads_text_pairs and part.split is None
        if reads_sheets and self.options.changed(_DIALECT) and not is_pipe(source.path):
            self._try_as_sheet(part)
        table = self._open_file(source, expect, stack)
        if reads_sheets:
            self._set_aside_if_sheet(table, part)
        return self._own_rows(table, part)

    def _try_as_sheet(self, part: Part) -> None:
        """Flags such as `--no-header` describe the user's own files, and not the sheet beside them."""
        for encoding in ("utf-8", self.options.encoding) if self.options.encoding else (None,):
            options = self.options.model_copy(update=dict.fromkeys(_DIALECT) | {"encoding": encoding})
            with suppress(DataError), ExitStack() as stack:
                table = open_table(Content(part.files[0].source, options, stack), "table")
                self._set_aside_if_sheet(table, part)
                return

    def _set_aside_if_sheet(self, table: Table, part: Part) -> None:
        if is_sheet(table, self.options, as_names(self._earlier.get("label"))):
            self.sheets.append((Sheet(table), part))
            raise _IsSheet

    def _own_rows(self, table: Table, part: Part) -> Table:
        """Without the rows that a column gives to another split. Rows to predict from are all read."""
        if not self._labelled and part.split is None:
            return table
        column = find_split_column(table, self.options, strict=self._strict and self.split == "train")
        if column is None or not table.sample:
            return table
        own = rows_of_split(table, column, part.split or self.split, self.marked)
        if not own.sample and own.sampled_whole and self.marked:
            raise _OtherSplitsOnly
        return own

    def _open_file(self, source: Source, expect: Expect, stack: ExitStack) -> Table:
        table = open_table(Content(source, self.options, stack, self._familiar_names()), expect)
        if expect in ("tagged", "tokens"):
            table = as_sentences(table, labelled=expect == "tagged")
        return with_spans_gathered(table, self.options.label) if expect == "tagged" else table

    def _familiar_names(self) -> set[str]:
        """Names that mark a row as a header, beside the common ones."""
        familiar = [*self.data_spec.input_roles, *self.data_spec.answer_roles]
        for role in {*_FLAG_ROLES, *self._used_roles}:
            familiar += as_names(getattr(self.options, role, None)) + as_names(self._earlier.get(role))
        return {names.folded(name) for name in familiar if not name.isdigit()} - {""}

    def _given(self, roles: Collection[str]) -> dict[str, list[str]]:
        return {role: as_names(getattr(self.options, role, None)) for role in roles}

    def _roles(self, table: Table, given: Mapping[str, list[str]]) -> Roles:
        return Roles(
            table,
            self.options,
            given,
            self._earlier,
            strict=self._strict,
            labelled=self._labelled,
            answer_roles=self._answer_roles,
        )

    def with_roles(self, table: Table, part: Part) -> RoleTable:
        """A table that is open already, as one in memory is."""
        given = self._given(dict.fromkeys(("text", "source", *self._used_roles)))
        if self.data_spec.sides and self._labelled and part.kind in ("parallel", "aligned"):
            # These flags were applied to each file before the join.
            del given["text"], given["id"]
            if part.kind == "parallel":
                del given["source"]
        roles = self._roles(table, given)
        roles.is_judged = part.kind == "judged"
        roles.known_labels = self.labels
        roles.passed_over = self._passed_over

        number = self._tables_opened
        self.data_spec.infer_roles(roles)
        exempt = self.data_spec.answer_roles if self.data_spec.labels_are_structures else ()
        refuse_structures(roles, [role for role in self._used_roles if role not in exempt])

        columns = roles.to_json(self._used_roles)
        unused = self._unused_in_sides + unused_columns(roles, self._used_roles) if self._labelled else []
        by = find_by_column(roles, self.split)
        # The first training table guides the later ones. Before it, `earlier` is of the starting model.
        if self.split == "train" and number == 0 and columns.get("text") != self._earlier.get("text"):
            self._earlier = {}
        if self._labelled and self.data_spec.reads_text_pairs and not self._earlier:
            refuse_rivals(roles, self._used_roles, by.column if by else None)
        if by:
            unused = [column for column in unused if column.name != by.column.name or column.warning]
        if not self._earlier or (self.split == "train" and number == 0):
            self._earlier = columns
        self._strict = False  # A later file may lack a column that a flag names.
        self._tables_opened += 1
        return RoleTable(table, roles, part, self.split, number, columns, unused, by)

    def _files_are_sides(self, part: Part) -> bool:
        """Whether files of one language each are the sides of pairs, rather than data sets of their own."""
        sides = self.data_spec.sides
        if not sides or not sides.across_languages or not self._labelled or len(part.files) < 2:
            return False
        with ExitStack() as stack:
            table = self._open_file(part.files[0].source, "lines", stack)
            if table.plain:
                lines = [cells[0] for cells in table.sample if cells[0]]
                return not table.sample or not all("\t" in line for line in lines)
            return not holds_pairs(Roles(table, self.options, self._given(_FLAG_ROLES)), sides)

    def _wanted_files(self, part: Part) -> list[File]:
        """Of a file for each language, those that the language flags ask for."""
        codes = [str(file.lang) for file in part.files]
        options = with_earlier_languages(self.options, self._earlier, codes)
        if not self._labelled and options.target_lang and not options.source_lang:
            targets = matching(options.target_lang, codes)
            return [file for index, file in enumerate(part.files) if index not in targets]
        for option, flag in (("--source-lang", options.source_lang), ("--target-lang", options.target_lang)):
            if not flag:
                continue
            if not self._labelled or all(matching(code.strip(), codes) for code in flag.split(",")):
                chosen = select(flag, codes, part.files[0].source.name, option)
                return [replace(part.files[index], lang=lang) for index, lang in chosen.items()]
        return list(part.files)

    def _one_side(self, table: Table) -> Roles:
        """The text, id and group of a table that holds one side of the pairs."""
        text = as_names(self.options.text or self.options.source)
        roles = self._roles(table, {"text": text, **self._given(("id", "group"))})
        infer_id(roles)
        infer_text(roles)
        refuse_structures(roles, ("text",))
        self._unused_in_sides += unused_columns(roles, ("text", "id", "group"))
        return roles

    def _open_sides(self, files: Collection[File], stack: ExitStack) -> list[Table]:
        return align([self._open_file(file.source, "lines", stack) for file in files])

    def _joined_languages(self, part: Part, sides: Sides, stack: ExitStack) -> Table:
        codes = [str(file.lang) for file in part.files]
        name = part.files[0].source.name
        if len(codes) > 2:
            name = name.replace(codes[0], "{lang}")
        options = with_earlier_languages(self.options, self._earlier, codes)
        pairs = language_pairs(codes, sides, options, name)
        used = list(dict.fromkeys(index for pair in pairs for index in (pair.source, *pair.targets)))
        if not options.source_lang and not options.target_lang:
            used.sort()
        tables = self._open_sides([part.files[index] for index in used], stack)
        tables = [self._own_rows(table, part) for table in tables]
        if len(tables) == 2:
            name = "+".join(table.name for table in tables)
        languages = [codes[index] for index in used]
        return combine.joined_languages([self._one_side(table) for table in tables], languages, name)

    def _aligned(self, part: Part, stack: ExitStack) -> Table:
        sides = self.data_spec.sides
        tables = self._open_sides(part.files, stack)
        if not sides:
            expects_pairs = len(as_names(self._earlier.get("text"))) > 1
            return combine.texts_with_labels(tables, unlabelled_pairs=expects_pairs and not self._labelled)
        for index, table in enumerate(tables):
            if not table.plain:
                tables[index] = with_columns(table, self._one_side(table).indexes("text"))
        return combine.aligned_pairs(
            part, tables, self.options, sides.across_languages, rated="score" in self._answer_roles
        )
