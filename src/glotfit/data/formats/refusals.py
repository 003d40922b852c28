"""Formats that glotfit knows but does not read, each with what to do instead."""

import re

from glotfit.data.formats.conll import is_conll
from glotfit.data.formats.table import Expect
from glotfit.data.formats.xml_tree import root_tag
from glotfit.data.sources.decoding import Text
from glotfit.data.sources.files import Source
from glotfit.data.sources.streams import Content
from glotfit.errors import DataError

_BY_FIRST_BYTES = {
    rb"(?s).{257}ustar": "a tar archive. Unpack it and name the folder or a file in it",
    rb"7z\xbc\xaf|Rar!\x1a": "packed with 7z or rar. Unpack it, or use gz or xz",
    rb"%PDF-": "a PDF. Save its text as a plain file or a table",
    rb"SQLite format 3\x00": "an SQLite database. Export the table as CSV",
    rb"\x80[\x02-\x05]": "a Python pickle, which is never opened. Save the table as Parquet or CSV",
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`",
    rb"\xde\x12\x04\x95|\x95\x04\x12\xde": "a compiled gettext catalogue. `msgunfmt` turns it into a PO file",
}
_AS_XLIFF = "Export the translations as XLIFF or PO"
_AS_SRT = "Save them as SRT or WebVTT in a subtitle editor"
_BY_ENDING = {
    "ann": "brat's annotations. For `train tag`, name the folder that holds them beside their texts",
    "ass": f"SubStation subtitles. {_AS_SRT}",
    "ssa": f"SubStation subtitles. {_AS_SRT}",
    "ttml": f"TTML subtitles. {_AS_SRT}",
    "strings": f"an Apple strings file. {_AS_XLIFF}",
    "properties": f"a Java properties file. {_AS_XLIFF}",
    "resx": f"a .NET resource file. {_AS_XLIFF}",
}
_WITH_TOOL = "Translate the PO or XLIFF file that its tools make"
# Their lines are fine to learn from, but a translator would translate their keys and commands.
_NOT_TO_TRANSLATE = {
    "ftl": f"a Fluent file. {_WITH_TOOL}",
    "rst": "reStructuredText. Translate the .pot files that `sphinx-build -b gettext` makes of it",
    "adoc": f"AsciiDoc. {_WITH_TOOL}, such as po4a",
    "asciidoc": f"AsciiDoc. {_WITH_TOOL}, such as po4a",
    "tex": f"LaTeX. {_WITH_TOOL}, such as po4a",
    "yml": f"YAML. {_WITH_TOOL}, or save it as JSON",
    "yaml": f"YAML. {_WITH_TOOL}, or save it as JSON",
    "toml": f"TOML. {_WITH_TOOL}, or save it as JSON",
    "ini": f"an INI file. {_WITH_TOOL}",
    "php": f"PHP. {_WITH_TOOL}, or save its messages as JSON",
    "stringsdict": f"an Apple strings file. {_AS_XLIFF}",
    "xcstrings": f"an Apple string catalogue. {_AS_XLIFF}",
}
_CONLL = (
    "a CoNLL file, with a tag for each word, from which `glotfit train tag` learns.\n"
    "For another task, save its sentences as a table or as one text a line"
)


def refuse_binary(content: Content) -> None:
    """Stop at a file whose first bytes show another format."""
    for magic, what in _BY_FIRST_BYTES.items():
        if re.match(magic, content.head):
            raise DataError(f"{content.name} is {what}.")


def refuse_translating(source: Source) -> None:
    """Stop at a file whose ending shows markup that cannot be written back."""
    if what := _NOT_TO_TRANSLATE.get(source.ending):
        raise DataError(f"{source.name} is {what}. --input-format text reads its lines as they stand.")


def refuse_text(text: Text, expect: Expect) -> None:
    """Stop at a text whose lines are markup, unless raw lines may be what is wanted."""
    ending = text.content.source.ending
    what = _CONLL if is_conll(text) else _BY_ENDING.get(ending)
    if what:
        raise DataError(f"{text.name} is {what}. --input-format text reads its lines as they stand.")
    if expect == "table" and re.search(r"(?m)^## ?intent:", text.head):
        raise DataError(
            f"{text.name} is the Markdown of Rasa 1.\n"
            "`rasa data convert nlu -f yaml` in Rasa 2 turns it into YAML, which glotfit reads."
        )
    if expect == "table" and ending in ("yml", "yaml") and re.search(r"(?m)^[ -]*\w+:(\s|$)", text.head):
        raise DataError(
            f"{text.name} is YAML without the examples of Rasa's `nlu` section.\n"
            "Name the file with the intents, or save the rows as CSV or JSON Lines."
        )


def refuse_markup(text: Text, *, needs_table: bool) -> None:
    """Stop at a web page or unknown XML."""
    if not re.match(r"(?i)\s*<(\?xml|!doctype|html)", text.head):
        return
    root = root_tag(text) or "?"
    what = (
        "a web page" if root.lower() == "html" else f"XML of a kind that glotfit does not know, <{root[:40]}>"
    )
    if needs_table:
        raise DataError(
            f"{text.name} is {what}.\n"
            "If it was downloaded, use the link to the raw file; otherwise save it as CSV or JSON Lines."
        )
    raise DataError(f"{text.name} is {what}.\nTo read its tags as text too, give --input-format text.")
