"""Opens the parts of a layout as tables whose columns have their roles."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

from glotfit.config.data import DataOptions
from glotfit.data.columns import combine, names
from glotfit.data.columns.pairing import (
    Pair,
    holds_pairs,
    infer_pairs,
    infer_sources,
    language_pairs,
    select,
    with_earlier_languages,
)
from glotfit.data.columns.profile import Column
from glotfit.data.columns.roles import ROLES, Roles
from glotfit.data.columns.single_texts import infer_classify, infer_id, infer_lang, infer_text, warn_of_splits
from glotfit.data.formats import Expect, open_table
from glotfit.data.formats.table import Problem, Record, Table, as_text
from glotfit.data.languages import matching
from glotfit.data.rows.row import PAIR_TASKS
from glotfit.data.sources.folders import language_in_name
from glotfit.data.sources.layout import File, Part
from glotfit.data.sources.streams import Content, Source
from glotfit.errors import DataError

_SHOWN_ROLES = {
    "classify": ("text", "label"),
    "lm": ("text",),
    "embed": ("source", "target", "negative", "score"),
    "translate": ("source", "target"),
    "summarize": ("source", "target"),
}


@dataclass
class Opened:
    """A table that is ready to give rows."""

    table: Table
    roles: Roles
    columns: dict[str, Any]  # The roles by column name, as `check --json` shows them.
    part: Part
    pairs: list[Pair] = field(default_factory=list)


class Opener:
    """Opens parts one after another. The first file's roles guide the later ones."""

    def __init__(
        self,
        task: str,
        options: DataOptions,
        earlier: Mapping[str, Any] | None = None,
        *,
        labelled: bool = True,
    ) -> None:
        self.task, self.options, self.labelled = task, options, labelled
        self.columns: dict[str, Any] | None = None
        self._earlier = dict(earlier or {})

    def open(self, part: Part) -> Iterator[Opened]:
        """Each table stays open until the next is asked for."""
        if part.kind == "parallel" and not self._joins(part):
            for file in self._wanted(part):
                yield from self.open(Part("single", (file,), part.lang or file.lang, matched=True))
            return
        if part.kind == "aligned" and self.task in PAIR_TASKS and not self.labelled:
            part = replace(part, lang=part.files[0].lang or part.lang)
        with ExitStack() as stack:
            table = self._table(part, stack)
            if table.columns or table.first_problem:
                yield self._with_roles(table, part)
            elif self.labelled:
                raise DataError(f"{table.name} has no rows.")

    def _table(self, part: Part, stack: ExitStack) -> Table:
        if part.kind == "classes":
            return combine.class_folders(part, self.options)
        if part.kind == "parallel":
            return self._joined(part, stack)
        if part.kind == "aligned" and self.task == "lm":
            raise DataError(
                "A language model reads running text. List the files with spaces, not with a plus."
            )
        if part.kind == "aligned" and (self.labelled or self.task == "classify"):
            return self._aligned(part, stack)
        expect: Expect = "table" if self.labelled else "texts"
        if self.task == "lm":
            expect = "documents" if self.labelled else "lines"
        elif not self.labelled and (part.kind == "aligned" or (part.matched and self.task in PAIR_TASKS)):
            expect = "lines"
        return self._open_file(part.files[0].source, expect, stack)

    def _open_file(self, source: Source, expect: Expect, stack: ExitStack) -> Table:
        given = [getattr(self.options, role) for role in ROLES] + [self._earlier.get(role) for role in ROLES]
        each = [name for value in given if value for name in ([value] if isinstance(value, str) else value)]
        familiar = {names.folded(name) for name in each if not name.isdigit()} - {""}
        return open_table(Content(source, self.options, stack, familiar), expect)

    def _roles(self, table: Table, options: DataOptions | None = None) -> Roles:
        return Roles(table, options or self.options, self._earlier, strict=self.columns is None)

    def _with_roles(self, table: Table, part: Part) -> Opened:
        unused = [role for role in ("label", "target", "negative", "score") if not self._uses(role)]
        if part.kind == "parallel":
            unused += ["text", "source", "id"]  # They were applied to each file before the join.
        elif part.kind == "aligned" and self.task in PAIR_TASKS and self.labelled:
            unused += ["text", "id"]
        roles = self._roles(table, self._without(*unused))
        pairs: list[Pair] = []
        if self.task in PAIR_TASKS:
            pairs = infer_pairs(roles, self.task) if self.labelled else infer_sources(roles, self.task)
        elif self.task == "classify":
            infer_classify(roles, self.labelled)
        else:
            infer_id(roles)
            infer_text(roles)
            infer_lang(roles)
        if self.labelled:
            warn_of_splits(roles)
        columns = roles.to_json((*_SHOWN_ROLES[self.task], "lang", "id", "group"))
        if roles.among_languages:
            columns["source_langs"] = list(dict.fromkeys(pair.lang for pair in pairs))
            columns["target_langs"] = list(dict.fromkeys(pair.target_lang for pair in pairs))
        if self.columns is None:
            self.columns = columns
            self._earlier = self._earlier or columns
        return Opened(table, roles, columns, part, pairs)

    def _uses(self, role: str) -> bool:
        return self.labelled and role in _SHOWN_ROLES[self.task]

    def _without(self, *roles: str) -> DataOptions:
        return self.options.model_copy(
            update={role: DataOptions.model_fields[role].default for role in roles}
        )

    def _joins(self, part: Part) -> bool:
        """Whether the files are the sides of pairs, rather than data sets in their own right."""
        if self.task not in ("embed", "translate") or not self.labelled or len(part.files) < 2:
            return False
        with ExitStack() as stack:
            table = self._open_file(part.files[0].source, "lines", stack)
            if table.plain:
                return not table.sample or not all("\t" in cells[0] for cells in table.sample if cells[0])
            return not holds_pairs(Roles(table, self.options, None, strict=False), self.task)

    def _wanted(self, part: Part) -> list[File]:
        """Of a file for each language, those that the language flags ask for."""
        codes = [str(file.lang) for file in part.files]
        options = with_earlier_languages(self.options, self._earlier, codes)
        flags = {"--source-lang": options.source_lang, "--target-lang": options.target_lang}
        if not self.labelled and flags["--target-lang"] and not flags["--source-lang"]:
            return [
                file for i, file in enumerate(part.files) if i not in matching(flags["--target-lang"], codes)
            ]
        for option, flag in flags.items():
            if flag and (not self.labelled or all(matching(code.strip(), codes) for code in flag.split(","))):
                chosen = select(flag, codes, part.files[0].source.name, option)
                return [replace(part.files[index], lang=lang) for index, lang in chosen.items()]
        return list(part.files)

    def _one_side(self, table: Table) -> Roles:
        """The text, id and group of a table that holds one side of the pairs."""
        options = self._without("label", "target", "negative", "score", "source", "lang")
        roles = self._roles(
            table, options.model_copy(update={"text": self.options.text or self.options.source})
        )
        infer_id(roles)
        infer_text(roles)
        return roles

    def _joined(self, part: Part, stack: ExitStack) -> Table:
        codes = [str(file.lang) for file in part.files]
        name = part.files[0].source.name.replace(codes[0], "{lang}") if len(codes) > 2 else ""
        options = with_earlier_languages(self.options, self._earlier, codes)
        pairs = language_pairs(codes, self.task, options, name or part.files[0].source.name)
        used = dict.fromkeys(index for pair in pairs for index in (pair.source, *pair.targets))
        order = list(used) if options.source_lang or options.target_lang else sorted(used)
        sides = [self._one_side(self._open_file(part.files[i].source, "lines", stack)) for i in order]
        name = "+".join(side.table.name for side in sides) if len(sides) == 2 else name
        columns = [codes[index] for index in order]
        languages = dict(enumerate(columns))
        extras = [role for role in ("id", "group") if all(side.chosen.get(role) for side in sides)]
        roles = {role: [len(columns) + offset] for offset, role in enumerate(extras)}
        columns += [sides[0].chosen[role][0].name for role in extras]
        picked = [[side.indexes(role)[0] for role in ("text", *extras)] for side in sides]
        if "id" in extras:
            tables = [combine.narrowed(side.table, each) for side, each in zip(sides, picked, strict=True)]
            return combine.joined_on_id(tables, columns, name, languages=languages, roles=roles)
        tables = [
            combine.narrowed(side.table, each[:1]) for side, each in zip(sides[:-1], picked, strict=False)
        ]
        tables.append(combine.narrowed(sides[-1].table, picked[-1]))
        return combine.side_by_side(tables, columns, name, languages=languages, roles=roles)

    def _aligned(self, part: Part, stack: ExitStack) -> Table:
        tables = [self._open_file(file.source, "lines", stack) for file in part.files]
        if self.task in PAIR_TASKS:
            return self._aligned_pairs(part, tables)
        if all(table.plain for table in tables):
            return _text_and_labels(tables)
        return _merged(tables)

    def _aligned_pairs(self, part: Part, tables: Sequence[Table]) -> Table:
        tables = [t if t.plain else combine.narrowed(t, self._one_side(t).indexes("text")) for t in tables]
        firsts = [Column(table, 0) for table in tables]
        scores = [c for c in range(2, len(tables)) if self.task == "embed" and firsts[c].is_numeric][:1]
        targets = [index for index in range(1, len(tables)) if index not in scores]
        columns = [
            "source",
            *("target" if len(targets) == 1 else f"target{i}" for i in range(1, len(tables))),
        ]
        for index in scores:
            columns[index] = "score"
        named = [language_in_name(file.source.filename) for file in part.files]
        # Languages that are given win over those that the file names suggest.
        flags = [self.options.source_lang, *[self.options.target_lang] * (len(tables) - 1)]
        guesses = [
            found[1] if found and (part.matched or not (flag or part.lang)) else None
            for flag, found in zip(flags, named, strict=True)
        ]
        codes = [file.lang or guess for file, guess in zip(part.files, guesses, strict=True)]
        languages = {index: code for index, code in enumerate(codes) if code}
        if self.task != "summarize" and len({languages.get(index) for index in targets}) > 1 and all(codes):
            return combine.side_by_side(
                tables, list(map(str, codes)), languages=languages, source_lang=codes[0]
            )
        roles = {"source": [0], "target": targets, "score": scores}
        return combine.side_by_side(tables, columns, languages=languages, roles=roles)


def _text_and_labels(tables: Sequence[Table]) -> Table:
    """Plain files of texts and labels. The texts come first, unless the content clearly says otherwise."""
    firsts = [Column(table, 0) for table in tables]
    prose = [index for index, column in enumerate(firsts) if column.is_prose]
    text = prose[0] if len(prose) == 1 else 0
    labels = [index for index in range(len(tables)) if index != text]
    columns = [
        "text" if i == text else "label" if len(labels) == 1 else f"label{i}" for i in range(len(tables))
    ]
    return combine.side_by_side(tables, columns, roles={"text": [text], "label": labels})


def _merged(tables: Sequence[Table]) -> Table:
    """Tables side by side. A column that two of them have, such as the id, must agree and is kept once."""
    columns = []
    for table in tables:
        if table.plain or (len(table.columns) == 1 and not table.named):
            columns.append("text" if Column(table, 0).is_prose else "label")
        else:
            columns += table.columns if table.named else [""] * len(table.columns)
    whole = combine.side_by_side(tables, columns)
    ids = [
        index for index, name in enumerate(columns) if any(names.folded(name) in tier for tier in names.ID)
    ]
    twins = [index for index in ids[1:] if names.folded(columns[index]) == names.folded(columns[ids[0]])]

    def agreeing(records: Iterator[Record]) -> Iterator[Record]:
        for line, cells in records:
            if not isinstance(cells, Problem) and any(
                as_text(cells[i]) != as_text(cells[ids[0]]) for i in twins
            ):
                raise DataError(f"{whole.name}, line {line}: the files' ids differ.\nSort both by id.")
            yield line, cells

    whole.records = agreeing(whole.records)
    return combine.narrowed(whole, [index for index in range(len(columns)) if index not in twins])
