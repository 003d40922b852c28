"""gettext catalogues: each message and its translation, a plural form as a pair of its own."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from glotfit.data.formats.table import Problem, Record, Table
from glotfit.data.sources.decoding import Text
from glotfit.errors import DataError
from glotfit.terminal import printable

_FUZZY = Problem("the translation is marked fuzzy", "Review it and remove the flag to use it.")


def is_po(text: Text) -> bool:
    return re.match(r'(?:\s+|#[^\r\n]*)*+(?:msgctxt|msgid)\s+"', text.head) is not None


def read_po(text: Text) -> Table:
    catalogue = parse(text)
    target = catalogue.metadata.get("Language", "").strip()
    source = catalogue.metadata.get("X-Source-Language", "").strip()
    return Table(
        text.name,
        f"gettext PO, {text.encoding}",
        ["msgid", "msgstr"],
        _records(catalogue),
        findings=text.findings,
        languages={column: code for column, code in enumerate((source, target)) if code},
        roles={"source": [0], "target": [1], "text": [0]},
    )


def parse(text: Text) -> Any:
    """polib's catalogue."""
    import polib

    # Given a string, polib would split it at U+2028 too, or open it if it happened to be a path.
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "messages.po")
        try:
            with copy.open("w", encoding="utf-8") as file:
                file.writelines(line.rstrip("\r") + "\n" for line in text.lines())
            return polib.pofile(str(copy), encoding="utf-8")
        except UnicodeError:
            raise DataError(
                f"{text.name} holds bytes that are not {text.encoding}. Give its --encoding."
            ) from None
        except (OSError, ValueError, IndexError, KeyError) as error:
            line = re.search(r"\(line (\d+)\)", str(error))
            place = f"{text.name}, line {line[1]}" if line else text.name
            cause = "" if line else f" ({printable(str(error))})"
            raise DataError(
                f"{place}: this is not valid PO syntax{cause}.\n`msgfmt -c` shows more."
            ) from None


def _records(catalogue: Any) -> Iterator[Record]:
    for entry in catalogue:
        line = max(1, entry.linenum)
        if entry.obsolete:
            continue
        if entry.fuzzy:
            yield line, _FUZZY
        elif entry.msgid_plural:
            forms = entry.msgstr_plural
            if len(forms) != 1:  # A language with one form translates only the plural.
                yield line, (entry.msgid, forms.get(0))
            yield line, (entry.msgid_plural, forms.get(1, forms.get(0)))
        else:
            yield line, (entry.msgid, entry.msgstr)
