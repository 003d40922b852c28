"""Files that belong together, as one table whose columns say what each file holds."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from glotfit.config.data import DataOptions
from glotfit.data.columns import names
from glotfit.data.columns.joins import joined_on_id, side_by_side, with_columns
from glotfit.data.columns.profile import Column
from glotfit.data.columns.roles import Roles
from glotfit.data.findings import Finding, counted, listed
from glotfit.data.formats.table import Problem, Record, Table, as_text
from glotfit.data.limits import LimitError, field_limit, too_long
from glotfit.data.sources.decoding import Text
from glotfit.data.sources.files import Part
from glotfit.data.sources.folders import language_in_name
from glotfit.data.sources.streams import Content
from glotfit.errors import DataError

_UNREADABLE = Problem("the file is not readable text", "Remove it, or give --encoding.", malformed=True)
_SHOWN_GUESSES = 3


def joined_languages(sides: Sequence[Roles], codes: Sequence[str], name: str) -> Table:
    """A column for each language's texts, then the id and the group if every file has them."""
    shared = [role for role in ("id", "group") if all(side.chosen.get(role) for side in sides)]
    columns = [*codes, *(sides[0].chosen[role][0].name for role in shared)]
    languages = dict(enumerate(codes))
    roles = {role: [len(codes) + offset] for offset, role in enumerate(shared)}

    def table_of(side: Roles, more_roles: Sequence[str]) -> Table:
        return with_columns(side.table, [side.indexes(role)[0] for role in ("text", *more_roles)])

    if "id" in shared:
        tables = [table_of(side, shared) for side in sides]
        return joined_on_id(tables, columns, name, languages=languages, roles=roles)
    tables = [table_of(side, ()) for side in sides[:-1]] + [table_of(sides[-1], shared)]
    return side_by_side(tables, columns, name, languages=languages, roles=roles)


def aligned_pairs(
    part: Part, tables: Sequence[Table], options: DataOptions, across_languages: bool, *, rated: bool
) -> Table:
    """Tables of one column each: the source, then its targets. If `rated`, one of numbers is the score."""
    later = range(1, len(tables))
    scores = [index for index in later[1:] if rated and Column(tables[index], 0).is_numeric][:1]
    targets = [index for index in later if index not in scores]
    codes = _side_languages(part, options)
    languages = {index: code for index, code in enumerate(codes) if code}
    if across_languages and all(codes) and len({codes[index] for index in targets}) > 1:
        return side_by_side(tables, list(languages.values()), languages=languages, source_lang=codes[0])

    columns = ["source"]
    for index in later:
        if index in scores:
            columns.append("score")
        else:
            columns.append("target" if len(targets) == 1 else f"target{index}")
    roles = {"source": [0], "target": targets, "score": scores}
    return side_by_side(tables, columns, languages=languages, roles=roles)


def _side_languages(part: Part, options: DataOptions) -> list[str | None]:
    """Each file's language. One that is given wins over one that the file's name suggests."""
    codes = []
    for index, file in enumerate(part.files):
        flag = options.target_lang if index else options.source_lang
        code = file.lang
        if not code and (part.matched or not (flag or part.lang)):
            found = language_in_name(file.source.filename)
            code = found[1] if found else None
        codes.append(code)
    return codes


def texts_with_labels(tables: Sequence[Table], unlabelled_pairs: bool) -> Table:
    """Aligned files of which one or two hold the texts, and the others their labels."""
    if all(table.plain for table in tables):
        return _lines_with_labels(tables, unlabelled_pairs)
    return _tables_with_labels(tables)


def _lines_with_labels(tables: Sequence[Table], unlabelled_pairs: bool) -> Table:
    """The texts come first, unless the content clearly says otherwise."""
    prose = [index for index, table in enumerate(tables) if Column(table, 0).is_prose]
    if unlabelled_pairs and len(tables) == 2:
        texts = [0, 1]
    elif len(prose) == 1 or len(prose) == 2 < len(tables):
        texts = prose
    else:
        texts = [0]
    labels = [index for index in range(len(tables)) if index not in texts]
    columns = ["label" if len(labels) == 1 else f"label{index}" for index in range(len(tables))]
    for number, index in enumerate(texts, 1):
        columns[index] = "text" if len(texts) == 1 else f"text{number}"
    return side_by_side(tables, columns, roles={"text": texts, "label": labels})


def _tables_with_labels(tables: Sequence[Table]) -> Table:
    """An id column that several of the tables have must agree, and is kept once."""
    columns = []
    for table in tables:
        if table.plain or (len(table.columns) == 1 and not table.named):
            columns.append("text" if Column(table, 0).is_prose else "label")
        else:
            columns += table.columns if table.named else [""] * len(table.columns)
    whole = side_by_side(tables, columns)
    keys = [names.folded(name) for name in columns]
    ids = [index for index, key in enumerate(keys) if names.is_among(key, names.ID)]
    repeated_ids = [index for index in ids[1:] if keys[index] == keys[ids[0]]]

    def agreeing(records: Iterator[Record]) -> Iterator[Record]:
        for line, cells in records:
            if not isinstance(cells, Problem):
                for index in repeated_ids:
                    if as_text(cells[index]) != as_text(cells[ids[0]]):
                        raise DataError(
                            f"{whole.name}, line {line}: the files' ids differ.\nSort both by id."
                        )
            yield line, cells

    whole.records = agreeing(whole.records)
    return with_columns(whole, [index for index in range(len(columns)) if index not in repeated_ids])


# A folder for each class and a file for each text, as a table.


def class_folders(part: Part, options: DataOptions) -> Table:
    """A row for each file, labelled with the name of its folder."""
    findings: list[Finding] = []

    def records() -> Iterator[Record]:
        guesses = []
        for number, file in enumerate(part.files, 1):
            try:
                with ExitStack() as stack:
                    text = Text(Content(file.source, options, stack))
                    body = _whole(text)
            except LimitError:
                raise
            except DataError:
                yield number, _UNREADABLE
                continue
            guesses += text.findings
            yield number, (body, file.label, file.source.name.removeprefix(part.name + "/"))
        findings.extend(guesses[:_SHOWN_GUESSES])
        if more := guesses[_SHOWN_GUESSES:]:
            files = listed((finding.file for finding in more), 3, 200)
            message = f"The encoding was guessed for {counted(len(more), 'more file')}: {files}."
            findings.append(Finding("warning", message, quotes=()))

    return Table(
        part.name,
        "a folder for each class",
        ["text", "label", "file"],
        records(),
        findings=findings,
        roles={"text": [0], "label": [1], "id": [2]},
        files=[file.source.name for file in part.files],
    )


def _whole(text: Text) -> str:
    body = ""
    for block in text.blocks():
        body += block
        if len(body) > field_limit(text.options):
            raise too_long(text.name, 1, text.options)
    return body.rstrip("\r\n")
