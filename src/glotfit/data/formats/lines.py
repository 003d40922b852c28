"""Plain text: one text a line, documents, fastText lines, and lines that start with their label."""

import re
from collections.abc import Iterator

from glotfit.data.formats.delimited import NO_DELIMITER, Dialect, DialectFit, Rows, best_fit, read_delimited
from glotfit.data.formats.header import name_count
from glotfit.data.formats.table import Expect, Occurrences, Problem, Record, Table
from glotfit.data.sources.decoding import Text

_FASTTEXT_START = re.compile(r"\s*((?:__label__\S+\s*(?:,\s+)?)+)")
_FASTTEXT_END = re.compile(r"(?:^|\s)(__label__\S+(?:\s+__label__\S+)*)\s*$")
# People write `__label__a, __label__b`, where fastText itself would keep the comma.
_FASTTEXT_LABEL = re.compile(r"__label__(\S+?)[,;]?(?=__label__|\s|$)")
# doccano writes its lines as a CSV of one column, so those with a comma, quote or line break are quoted.
_FASTTEXT_QUOTED = re.compile(r'"__label__(?:[^"]|"")*+"?\r?')
_LABEL_FIRST = re.compile(r"([-+]?\d{1,3}|[A-Z][A-Z_]+(?::\w+)?) (.*)", re.DOTALL)


def read_lines_or_fields(text: Text, expect: Expect, tabular: bool) -> Table:
    """Text with no other structure, as a table or as one text a line.

    `tabular` says that the file's ending, or the user, calls it a table.
    """
    fit = best_fit(text)
    label_first = (
        text.options.input_format not in ("csv", "tsv") and expect == "table" and _is_label_first(text)
    )
    if fit and _is_table(fit, text, expect, tabular) and not (label_first and fit.regular < 0.98):
        return read_delimited(text, fit)
    if label_first:
        return read_label_first(text)
    if tabular or text.options.header or _has_column_name(text):
        return read_delimited(text, None)
    return read_plain(text)


def _has_column_name(text: Text) -> bool:
    """Whether a file of one text a line begins with the name of that column."""
    first = text.head_lines(1)[0].strip()
    is_name = first == "text" or first in text.content.familiar
    return is_name and text.content.source.ending != "txt" and text.options.header is None


def _is_table(fit: DialectFit, text: Text, expect: Expect, tabular: bool) -> bool:
    """Whether the delimiters separate fields, as opposed to being the commas of sentences."""
    if text.options.delimiter:
        return True
    has_tabs = fit.dialect.delimiter == "\t"
    if expect == "table":
        return fit.has_header or fit.regular >= (0.5 if tabular or has_tabs else 0.8)
    if fit.has_header:
        return tabular or (fit.regular >= 0.9 and not fit.dialect.padded) or fit.regular == 1
    if len(fit.rows[0]) == 1 and name_count(fit.rows[0], text.content):
        return False
    if tabular:
        return fit.regular >= 0.8 and not fit.dialect.padded
    by_position = any((column or "").isdigit() for column in (*text.options.text, text.options.source))
    has_evidence = (has_tabs and len(fit.rows) > 2) or by_position or bool(text.options.header)
    return has_evidence and fit.regular >= 0.98


def read_plain(text: Text) -> Table:
    records = ((number, (line.rstrip("\r"),)) for number, line in enumerate(text.lines(), 1))
    return _plain_table(text, records)


def read_documents(text: Text) -> Table:
    """The pieces between a language model's document delimiters, with LF for every line end."""
    delimiter = text.options.document_delimiter
    if delimiter == "\n":
        return read_plain(text)

    def records() -> Iterator[Record]:
        line = 1
        for piece in text.split(_with_line_feeds(text), delimiter):
            yield line, (piece,)
            line += piece.count("\n") + delimiter.count("\n")

    return _plain_table(text, records())


def _with_line_feeds(text: Text) -> Iterator[str]:
    held = ""  # A CR at the end of a block, whose LF may begin the next.
    for block in text.blocks():
        block = held + block
        held = "\r" if block.endswith("\r") else ""
        yield block.removesuffix(held).replace("\r\n", "\n").replace(text.newline, "\n")
    yield held.replace(text.newline, "\n")


def _plain_table(text: Text, records: Iterator[Record]) -> Table:
    kind = f"plain text, {text.encoding}"
    return Table(text.name, kind, ["text"], records, plain=True, findings=text.findings, roles={"text": [0]})


def _first_lines(text: Text) -> list[str]:
    return [line for line in text.head_lines() if line.strip()]


def is_fasttext(text: Text) -> bool:
    lines = _first_lines(text)
    labelled = sum(_split_fasttext(line)[0] is not None for line in lines)
    if 2 * labelled > len(lines):
        return True
    # In multi-label data, most lines may have no label.
    labelled = sum(line.startswith("__label__") or _is_quoted(line) for line in lines)
    return labelled > 1


def _is_quoted(line: str) -> bool:
    return _FASTTEXT_QUOTED.fullmatch(line) is not None


def read_fasttext(text: Text) -> Table:
    def records() -> Iterator[Record]:
        commented = Occurrences("line", "with an annotator's __comment__, which is left out.")
        for number, line in _fasttext_lines(text):
            if isinstance(line, Problem):
                yield number, line
                continue
            labels, rest = _split_fasttext(line)
            if " __comment__" in rest:
                rest = rest.partition(" __comment__")[0]
                commented.add(number)
            yield number, (labels and _FASTTEXT_LABEL.findall(labels), rest)
        text.findings += commented.findings(text.name)

    return _labelled(text, "fastText lines", records())


def _fasttext_lines(text: Text) -> Iterator[tuple[int, str | Problem]]:
    if not any(map(_is_quoted, _first_lines(text))):
        for number, line in enumerate(text.lines(), 1):
            yield number, line.rstrip("\r")
        return
    for number, cells in Rows(text.line_blocks(), Dialect(NO_DELIMITER), text, width=1):
        yield number, cells if isinstance(cells, Problem) else cells[0]


def _split_fasttext(line: str) -> tuple[str | None, str]:
    """The part of a line that holds its labels, and the text."""
    if match := _FASTTEXT_START.match(line):
        rest = line[match.end() :]
    elif "__label__" in line[-1000:] and (match := _FASTTEXT_END.search(line, max(0, len(line) - 1000))):
        rest = line[: match.start()]
    else:
        return None, line
    return match[1], rest


def _is_label_first(text: Text) -> bool:
    """Lines such as `1 a fine film` or `LOC:city Where is it?`, whose first words are few and repeat."""
    lines = _first_lines(text)
    labels = [match[1] for line in lines if (match := _LABEL_FIRST.fullmatch(line))]
    return len(labels) >= 0.98 * len(lines) and len(set(labels)) < 0.75 * len(labels)


def read_label_first(text: Text) -> Table:
    def records() -> Iterator[Record]:
        for number, line in enumerate(text.lines(), 1):
            match = _LABEL_FIRST.fullmatch(line.rstrip("\r"))
            yield number, match.groups() if match else (None, line.rstrip("\r"))

    return _labelled(text, "a label, a space and a text on each line", records())


def _labelled(text: Text, kind: str, records: Iterator[Record]) -> Table:
    roles = {"label": [0], "text": [1]}
    kind = f"{kind}, {text.encoding}"
    return Table(text.name, kind, ["label", "text"], records, findings=text.findings, roles=roles)
