"""A chatbot's `intents.json`: each record has a `tag` and a list of `patterns`, which are its examples."""

from collections.abc import Iterator

from glotfit.data.findings import finding_at, listed
from glotfit.data.formats.table import Expect, Problem, Record, Table, as_list

_NAME_KEYS = ("tag", "intent")


def is_intents(table: Table) -> bool:
    has_name = any(table.values(key) for key in _NAME_KEYS)
    return has_name and any(isinstance(cell, list) for cell in table.values("patterns"))


def read_intents(table: Table, expect: Expect) -> Table:
    """A row for each pattern. Its line is that of its intent."""
    name_key = next(key for key in _NAME_KEYS if table.values(key))
    if left_out := [column for column in table.columns if column not in (name_key, "patterns")]:
        message = f"each pattern is a row. Left out: {listed(left_out)}."
        table.findings.append(finding_at("note", table.name, [], message, quotes=()))

    def records() -> Iterator[Record]:
        for line, cells in table.records:
            if isinstance(cells, Problem):
                yield line, cells
                continue
            intent = dict(zip(table.columns, cells, strict=True))
            for pattern in as_list(intent["patterns"]) or [intent["patterns"]]:
                yield line, (pattern or None, [intent[name_key]] if intent[name_key] is not None else None)

    return Table(
        table.name,
        f"intents, {table.format}",
        ["patterns", name_key],
        records(),
        findings=table.findings,
        roles={"text": [0], "label": [1]},
    )
