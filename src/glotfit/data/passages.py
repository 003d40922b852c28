"""Collections of single texts: the passages to search among, queries, and the sides to mine."""

from collections.abc import Sequence

from glotfit.config.data import FILE_LIMITS, DataOptions
from glotfit.data.columns import names, single_texts
from glotfit.data.columns.opening import RoleTable
from glotfit.data.columns.roles import Roles
from glotfit.data.formats import Expect
from glotfit.data.formats.table import as_text
from glotfit.data.rows.builders import NO_TEXT, Cells, RowBuilder, text_problem
from glotfit.data.rows.labels import LabelSpace
from glotfit.data.rows.row import Row
from glotfit.data.spec import DataSpec

_PASSAGE_NAMES = (names.TEXT[0], names.words("passage passage_text context contents positive"), *names.TEXT)
_QUERY_NAMES = (names.QUERY, names.TEXT[0], names.words("question"), *names.TEXT)
_ID_NAMES = names.words("docid doc_id pid qid")
_TITLE = names.words("title")
# The settings that suit any file, whatever its columns and its dialect.
_FOR_ANY_FILE = {"encoding", *FILE_LIMITS}


def for_other_file(options: DataOptions, text: Sequence[str] = ()) -> DataOptions:
    """The settings for a file beside the main data, which has other columns. `text` names its text."""
    return DataOptions.parse(options.model_dump(include=_FOR_ANY_FILE) | {"text": list(text)})


def infer_id(roles: Roles) -> None:
    """As for any table, and by the names that retrieval data uses. Of two bare columns, codes are ids."""
    if is_from_beir(roles):  # even if the ids are sentences
        roles.settle("id", roles.free(lambda column: column.name == "_id"))
    roles.settle("id", roles.named((names.ID[0], _ID_NAMES), lambda column: not column.is_prose)[:1])
    if not roles.table.named and len(roles.columns) == 2:
        roles.settle("id", roles.free(lambda column: column.index == 0 and column.is_identifier))
    single_texts.infer_id(roles)


def is_from_beir(roles: Roles) -> bool:
    """Whether the table has the columns of BEIR's queries and passages."""
    return {"_id", "text"} <= set(roles.table.columns)


def take_text_of_beir(roles: Roles, role: str) -> None:
    """Such a table has its text in `text`, even if its metadata has a `query`."""
    if is_from_beir(roles):
        roles.settle(role, roles.free(lambda column: column.name == "text"))


class QueryReading(DataSpec):
    def infer_roles(self, roles: Roles) -> None:
        infer_id(roles)
        take_text_of_beir(roles, "text")
        single_texts.infer_text(roles, "text", _QUERY_NAMES)
        single_texts.infer_lang(roles)


class PassageReading(DataSpec):
    """A row's `extra` is its title, if it has one."""

    def expects(self, labelled: bool) -> Expect:
        return "passages"

    def infer_roles(self, roles: Roles) -> None:
        infer_id(roles)
        single_texts.infer_text(roles, "text", _PASSAGE_NAMES)
        single_texts.infer_lang(roles)
        titles = roles.named((_TITLE,), lambda column: bool(column.values))
        if "text" not in roles.given and roles.settle("title", titles[:1]):
            roles.say("note", "each text is read with its title before it.", quotes=())

    def row_builder(self, opened: RoleTable, labels: LabelSpace | None) -> RowBuilder:
        return _PassageBuilder(opened)


class _PassageBuilder(RowBuilder):
    def __init__(self, opened: RoleTable) -> None:
        super().__init__(opened)
        self._title = opened.roles.index("title")

    def input(self, cells: Cells) -> Row:
        row = super().input(cells)
        title = "" if self._title is None else as_text(cells[self._title]).strip()
        if title and row.problem == NO_TEXT:
            row.text, row.problem = title, text_problem(title)
        elif title:
            row.extra, row.problem = title, row.problem or text_problem(title)
        return row
