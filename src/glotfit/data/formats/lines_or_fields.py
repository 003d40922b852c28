"""Decides whether text with no other structure is a table or one text a line."""

from glotfit.data.formats import delimited, lines
from glotfit.data.formats.header import name_count
from glotfit.data.formats.table import Expect, Table
from glotfit.data.sources.decoding import Text


def read_lines_or_fields(text: Text, expect: Expect, tabular: bool) -> Table:
    """`tabular` says that the file's ending, or the user, calls it a table."""
    fit = delimited.best_fit(text)
    label_first = (
        text.options.input_format not in ("csv", "tsv") and expect == "table" and lines.is_label_first(text)
    )
    if fit and _is_table(fit, text, expect, tabular) and not (label_first and fit.regular < 0.98):
        return delimited.read_delimited(text, fit)
    if label_first:
        return lines.read_label_first(text)
    if tabular or text.options.header or _has_column_name(text):
        return delimited.read_delimited(text, None)
    return lines.read_plain(text)


def _has_column_name(text: Text) -> bool:
    """Whether a file of one text a line begins with the name of that column."""
    first = text.head_lines(1)[0].strip()
    is_name = first == "text" or first in text.content.familiar
    return is_name and text.content.source.ending != "txt" and text.options.header is None


def _is_table(fit: delimited.Fit, text: Text, expect: Expect, tabular: bool) -> bool:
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
