"""Cells of CSV and TSV that a spreadsheet would run as formulas. A leading apostrophe makes them text."""

import re
from collections.abc import Iterable

_SIGNS = r"=+\-@＝＋－＠"
# Signs alone, such as the label "+", are no formula.
_FORMULA = re.compile(rf"\s*+[{_SIGNS}][\s{_SIGNS}]*+[^\s{_SIGNS}]")
_ESCAPE = re.compile(rf"'\s*+[{_SIGNS}]")
_NUMBER = re.compile(r"\s*[-+][.,]?\d[\d.,]*+([eE][-+]?\d+)?%?\s*")
# As in a phone number, two numbers with no operator between them do not parse. `+49-30-1234` is a sum.
_DIGITS = re.compile(r"\s*[-+][\d ()./-]+")
_SIDE_BY_SIDE = re.compile(r"\d +\d|\d *\(|\) *\d")


def is_formula(text: str) -> bool:
    if not _FORMULA.match(text) or _NUMBER.fullmatch(text):
        return False
    return not (_DIGITS.fullmatch(text) and _SIDE_BY_SIDE.search(text))


def escape(text: str) -> str:
    """A text that looks escaped already gains an apostrophe too, so that `unescape` gives it back."""
    return "'" + text if is_formula(text.lstrip("'")) else text


def unescape(cell: str) -> str:
    return cell[1:] if _is_escaped(cell) else cell


def may_have_escapes(lines: str) -> bool:
    """False if `unescape` would change no cell of them. One search is far faster than asking it."""
    return _ESCAPE.search(lines) is not None


def are_escaped(cells: Iterable[str]) -> bool:
    """Whether the file with these cells escapes formulas. If it has them bare, its apostrophes are text."""
    return sum(_is_escaped(cell) - is_formula(cell) for cell in cells) >= 0


def _is_escaped(cell: str) -> bool:
    return cell.startswith("'") and is_formula(cell.lstrip("'"))
