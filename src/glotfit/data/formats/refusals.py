"""Formats that glotfit knows but does not read, each with what to do instead."""

import re
from collections.abc import Collection

from glotfit.data.findings import finding_at
from glotfit.data.formats.table import Expect
from glotfit.data.formats.xml_elements import root_tag
from glotfit.data.sources.decoding import Text
from glotfit.data.sources.source import ending_of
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
    "ass": f"SubStation subtitles. {_AS_SRT}",
    "ssa": f"SubStation subtitles. {_AS_SRT}",
    "ttml": f"TTML subtitles. {_AS_SRT}",
    "strings": f"an Apple strings file. {_AS_XLIFF}",
    "properties": f"a Java properties file. {_AS_XLIFF}",
    "resx": f"a .NET resource file. {_AS_XLIFF}",
}
_TAGGED = (
    "with a tag for each word. glotfit cannot train a tagger yet.\n"
    "To use the sentences, save them as a table or as one text a line"
)
_CONLL_ENDINGS = frozenset({"conll", "conllu", "iob", "iob2", "bio"})
_SPAN_TAG = re.compile(r"O|[BIESLU]-\S+")


def refuse_conll_folder(name: str, paths: Collection[str]) -> None:
    """Stop at a folder of CoNLL files, before they are taken for classes or for splits that lack one."""
    if paths and all(ending_of(path) in _CONLL_ENDINGS for path in paths):
        raise DataError(f"{name} holds CoNLL files, {_TAGGED}.")


def refuse_binary(content: Content) -> None:
    """Stop at a file whose first bytes show another format."""
    for magic, what in _BY_FIRST_BYTES.items():
        if re.match(magic, content.head):
            raise DataError(f"{content.name} is {what}.")


def refuse_text(text: Text, expect: Expect) -> None:
    """Stop at a text whose lines are markup, unless raw lines may be what is wanted."""
    ending = text.content.source.ending
    what = f"a CoNLL file, {_TAGGED}" if _is_conll(text) else _BY_ENDING.get(ending)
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
    """Stop at a web page or unknown XML. As running text it is read with a warning."""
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
    message = f"it is {what}, so its tags are read as text. --input-format text says that this is meant."
    text.findings.append(finding_at("warning", text.name, [], message, quotes=()))


def _is_conll(text: Text) -> bool:
    """A word on each line with its tags, and a blank line after each sentence."""
    lines = [line.strip() for line in text.head_lines()]
    rows = [line.split() for line in lines if line and not line.startswith(("# ", "-DOCSTART-"))]
    if not rows or sum(len(row) == len(rows[0]) for row in rows) < 0.9 * len(rows) or len(rows[0]) < 2:
        return False
    if text.content.source.ending in _CONLL_ENDINGS:
        return True
    if "" not in lines:
        return False
    if len(rows[0]) == 10 and [row[0] for row in rows].count("1") > 1 and rows[0][0].startswith("1"):
        return True  # CoNLL-U numbers the words of each sentence.
    for column in range(1, len(rows[0])):
        tags = [row[column] for row in rows if column < len(row) and _SPAN_TAG.fullmatch(row[column])]
        if len(tags) >= 0.9 * len(rows) and len(set(tags)) > 1:
            return True
    return False
