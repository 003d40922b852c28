"""Recognises a file by its content, since its ending may be wrong, and opens it as a table."""

import codecs
import re
from typing import Literal

from glotfit.data.formats import arrow, delimited, excel, jsons, lines, po, tmx
from glotfit.data.formats.header import name_count
from glotfit.data.formats.table import Table
from glotfit.data.sources.decoding import Text
from glotfit.data.sources.streams import Content
from glotfit.errors import DataError

# What the caller needs decides doubtful cases: is `Yes, please` two fields or a sentence?
#   table: several columns.  texts: a column of texts, in a table or not.
#   lines: one side of aligned files.  documents: running text.
Expect = Literal["table", "texts", "lines", "documents"]

TABLE_ENDINGS = frozenset({"csv", "tsv", "tab", "psv", "json", "jsonl", "ndjson"})
BINARY_ENDINGS = frozenset({"parquet", "arrow", "feather", "xlsx", "xlsm", "xlsb", "xls", "ods"})
_FOREIGN = {
    rb"(?s).{257}ustar": "a tar archive. Unpack it and name the folder or a file in it",
    rb"\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a": "packed with zstd, 7z or rar. Unpack it, or use gz or xz",
    rb"%PDF-": "a PDF. Save its text as a plain file or a table",
    rb"SQLite format 3\x00": "an SQLite database. Export the table as CSV",
    rb"\x80[\x02-\x05]": "a Python pickle, which is never opened. Save the table as Parquet or CSV",
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`",
}
_DECLARED = re.compile(rb'<\?xml[^>]*encoding=["\']([\w-]+)|(?m:^)"Content-Type:[^"]*charset=([\w-]+)')


def open_table(content: Content, expect: Expect) -> Table:
    source = content.source
    if arrow.is_arrow(content.head):
        return arrow.read_arrow(content)
    if excel.is_spreadsheet(content.head):
        return excel.read_spreadsheet(content)
    for magic, what in _FOREIGN.items():
        if re.match(magic, content.head):
            raise DataError(f"{source.name} is {what}.")
    text = Text(content, _declared_encoding(content.head))
    tabular = content.source.ending in TABLE_ENDINGS | BINARY_ENDINGS
    if not text.head.strip() and text.is_whole and (tabular or expect == "table"):
        raise DataError(f"{source.name} is empty. The export or download may have failed.")
    if expect in ("lines", "documents") and not tabular:
        if jsons.is_json(text) and expect == "documents":
            return jsons.read_json(text)
        return lines.read_documents(text) if expect == "documents" else lines.read_plain(text)
    return _read_structured(text, expect, tabular)


def _declared_encoding(head: bytes) -> str | None:
    """The legacy encoding that an XML or PO file states. A claim of Unicode is checked, not trusted."""
    match = _DECLARED.search(head[:4096]) if head.startswith((b"<?xml", b"#", b"msgid")) else None
    try:
        name = codecs.lookup((match[1] or match[2]).decode()).name if match else "ascii"
        return None if name.startswith(("utf", "ascii")) or "a".encode(name) != b"a" else name
    except (LookupError, ValueError):
        return None


def _read_structured(text: Text, expect: Expect, tabular: bool) -> Table:
    if text.options.delimiter is None or text.content.source.ending not in ("csv", "tsv", "txt"):
        for recognises, read in (
            (tmx.is_tmx, tmx.read_tmx),
            (po.is_po, po.read_po),
            (jsons.is_json, jsons.read_json),
            (lines.is_fasttext, lines.read_fasttext),
        ):
            if recognises(text):
                return read(text)
    if (tabular or expect == "table") and re.match(r"(?i)\s*<(\?xml|!doctype|html)", text.head):
        raise DataError(
            f"{text.name} is a web page or XML other than TMX.\n"
            "If it was downloaded, use the link to the raw file; otherwise save it as CSV or JSON Lines."
        )
    trial = delimited.best_trial(text)
    label_first = expect == "table" and lines.is_label_first(text)
    if trial and _is_table(trial, text, expect, tabular) and not (label_first and trial.regular < 0.98):
        return delimited.read_delimited(text, trial)
    if label_first:
        return lines.read_label_first(text)
    first = text.head_lines()[0].strip()
    titled = text.content.source.ending != "txt" and (first == "text" or first in text.content.familiar)
    if tabular or text.options.header or (titled and text.options.header is None):
        return delimited.read_delimited(text, delimited.single_column(text))
    return lines.read_plain(text)


def _is_table(trial: delimited.Trial, text: Text, expect: Expect, tabular: bool) -> bool:
    if text.options.delimiter:
        return True
    if expect == "table":
        return trial.headed or trial.regular >= (0.5 if tabular or trial.dialect.delimiter == "\t" else 0.8)
    if trial.headed:
        return tabular or (trial.regular >= 0.9 and not trial.dialect.padded) or trial.regular == 1
    if len(trial.rows[0]) == 1 and name_count(trial.rows[0], text.content):
        return False
    if tabular:
        return trial.regular >= 0.8 and not trial.dialect.padded
    tabs = trial.dialect.delimiter == "\t" and len(trial.rows) > 2
    by_position = any((column or "").isdigit() for column in (text.options.text, text.options.source))
    return trial.regular >= 0.98 and (tabs or by_position or bool(text.options.header))
