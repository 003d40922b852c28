"""CoNLL and CoNLL-U: a line for each token, and a blank line after each sentence."""

import re
from collections.abc import Iterable
from typing import IO

from glotfit.data.output.values import OutputRow, as_text

# The keys of a row that hold a list each. Its other keys become comments.
TOKENS = "tokens"
TAGS = "tags"

_BREAKS = re.compile("[\t\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
_SPAN_TAG = re.compile(r"O|[BI]-.+")


def write_conll(rows: Iterable[OutputRow], file: IO[bytes], ten_columns: bool) -> None:
    """With `ten_columns`, a span's tag goes into MISC, and any other into UPOS."""
    for row in rows:
        lines = [
            f"# {'sent_id' if key == 'id' else _on_one_line(key)} = {_on_one_line(value)}"
            for key, value in row.items()
            if key not in (TOKENS, TAGS)
        ]
        if not row[TOKENS]:
            lines.append("# no tokens")
        for number, (token, tag) in enumerate(zip(row[TOKENS], row[TAGS], strict=True), 1):
            cells = [_on_one_line(token), _on_one_line(tag)]
            lines.append("\t".join(_ten_cells(number, *cells) if ten_columns else cells))
        file.write("\n".join([*lines, "", ""]).encode())


def _ten_cells(number: int, token: str, tag: str) -> list[str]:
    upos, misc = ("_", f"NER={tag}") if _SPAN_TAG.fullmatch(tag) else (tag, "_")
    return [str(number), token, "_", upos, *"_____", misc]


def _on_one_line(value: object) -> str:
    return _BREAKS.sub(" ", as_text(value))
