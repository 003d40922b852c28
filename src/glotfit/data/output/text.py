"""The formats that are text: CSV, TSV, JSON, JSON Lines, plain lines and CoNLL. All are UTF-8."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import IO

from glotfit.data import formulas
from glotfit.data.formats import conllu
from glotfit.data.formats.conll import SENTENCE_SOURCE
from glotfit.data.output.spool import spooled
from glotfit.data.output.values import MAIN_COLUMN, OutputRow, as_json, as_text

# The keys of a tagger's row that hold a list each. In CoNLL its other keys become comments.
TOKENS = "tokens"
TAGS = "tags"
# A tagger's text without its spans. A file of plain lines gets it in place of the prediction.
REDACTED = "redacted"

_LINE_BREAK = re.compile("\r\n|[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
_TAB_OR_BREAK = re.compile("[\t\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
_SPAN_TAG = re.compile(r"O|[BI]-.+")


def write_json_lines(rows: Iterable[OutputRow], file: IO[bytes]) -> None:
    """One object on each line."""
    for row in rows:
        file.write(f"{as_json(row)}\n".encode())


def write_json(rows: Iterable[OutputRow], file: IO[bytes]) -> None:
    """One array of objects."""
    file.write(b"[")
    separator = "\n"
    for row in rows:
        file.write(f"{separator}{as_json(row)}".encode())
        separator = ",\n"
    file.write(b"\n]\n")


def write_plain_lines(rows: Iterable[OutputRow], file: IO[bytes]) -> None:
    """The main column alone. A line break in it becomes a space, so that line n stays the n-th row."""
    for row in rows:
        line = _LINE_BREAK.sub(" ", as_text(row.get(REDACTED, row[MAIN_COLUMN])))
        file.write(f"{line}\n".encode())


def write_delimited(
    rows: Iterable[OutputRow], file: IO[bytes], delimiter: str, exact: bool, empty_header: Sequence[str] = ()
) -> None:
    """A header and a line for each row. Unless `exact`, formulas are escaped."""
    # csv quotes a cell that holds a lone CR only if CR is part of its own line ending.
    writer = csv.writer(_LfEndings(file), delimiter=delimiter, lineterminator="\r\n")

    def cell(value: object) -> str:
        return as_text(value) if exact else formulas.escape(as_text(value))

    texts = ({column: cell(value) for column, value in row.items()} for row in rows)
    with spooled(texts, empty_header) as spool:
        if spool.columns:
            writer.writerow(map(cell, spool.columns))
        writer.writerows(spool)


class _LfEndings:
    """Takes the lines that csv ends with CRLF, and writes them with LF."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def write(self, line: str) -> None:
        self._file.write(line.removesuffix("\r\n").encode() + b"\n")


def write_conll(rows: Iterable[OutputRow], file: IO[bytes], ten_columns: bool) -> None:
    """A line for each token, and a blank line after each sentence.

    With `ten_columns` it is CoNLL-U: a span's tag goes into MISC, and any other into UPOS.
    A sentence that came as such keeps all else that it had.
    """
    for row in rows:
        comments = [
            f"# {'sent_id' if key == 'id' else _on_one_line(key)} = {_on_one_line(value)}"
            for key, value in row.items()
            if key not in (TOKENS, TAGS, SENTENCE_SOURCE)
        ]
        if ten_columns and row.get(SENTENCE_SOURCE):
            lines = conllu.with_tags(row[SENTENCE_SOURCE], row[TAGS], comments)
        else:
            lines = comments + (_token_lines(row, ten_columns) or ["# no tokens"])
        file.write("\n".join([*lines, "", ""]).encode())


def _token_lines(row: OutputRow, ten_columns: bool) -> list[str]:
    lines = []
    for number, (token, tag) in enumerate(zip(row[TOKENS], row[TAGS], strict=True), 1):
        cells = [_on_one_line(token), _on_one_line(tag)]
        lines.append("\t".join(_ten_cells(number, *cells) if ten_columns else cells))
    return lines


def _ten_cells(number: int, token: str, tag: str) -> list[str]:
    upos, misc = ("_", f"NER={tag}") if _SPAN_TAG.fullmatch(tag) else (tag, "_")
    return [str(number), token, "_", upos, *"_____", misc]


def _on_one_line(value: object) -> str:
    return _TAB_OR_BREAK.sub(" ", as_text(value))
