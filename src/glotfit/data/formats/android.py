"""Android string resources: strings, the items of arrays and the forms of plurals, each with its name."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from glotfit.data.formats.table import Occurrences, Record, Table, keyed_table
from glotfit.data.formats.xml_elements import elements, root_tag
from glotfit.data.sources.decoding import Text

REFERENCE = re.compile(r"\s*[@?][\w.:+]+/[\w.]+\s*")
_SYNTAX = re.compile(r'\\u[0-9A-Fa-f]{4}|\\.|"|[ \t\r\n]+', re.DOTALL)
_ESCAPES = {"n": "\n", "t": "\t"}


def is_android(text: Text) -> bool:
    return root_tag(text) == "resources"


def read_android(text: Text) -> Table:
    return keyed_table(text, "Android strings", _records(text))


def folder_language(folder: str) -> str | None:
    """The language of a folder such as `values-de`, `values-pt-rBR` or `values-b+sr+Latn`."""
    if match := re.fullmatch(r"values-b\+([a-z]{2,3}(?:\+\w+)*)", folder):
        return match[1].replace("+", "-")
    match = re.fullmatch(r"values-(?!car$|hdr$)([a-z]{2,3})(?:-r([A-Z]{2}))?", folder)
    return "-".join(filter(None, match.groups())) if match else None


def _records(text: Text) -> Iterator[Record]:
    left_out = Occurrences("string", 'left out: marked translatable="false", or only a reference to another.')
    for line, resource, _ in elements(text, ("string", "string-array", "plurals")):
        for key, element in _strings(resource):
            raw = "".join(element.itertext())
            if resource.get("translatable") == "false" or REFERENCE.fullmatch(raw):
                left_out.add(line)
            else:
                yield line, (unescaped(raw), key)
    text.findings += left_out.findings(text.name)


def _strings(resource: Element) -> Iterator[tuple[str, Element]]:
    name = resource.get("name", "")
    if resource.get("product", "default") != "default":
        name += f"@{resource.get('product')}"
    if resource.tag == "string":
        yield name, resource
    for position, item in enumerate(resource.findall("item")):
        yield f"{name}[{item.get('quantity', position)}]", item


def unescaped(raw: str) -> str:
    """The text that the app shows. Outside double quotes, any run of white space is one space."""
    in_quotes = False

    def replace(match: re.Match[str]) -> str:
        nonlocal in_quotes
        token = match[0]
        if token == '"':
            in_quotes = not in_quotes
            return ""
        if token.isspace():
            return token if in_quotes else " "
        if len(token) > 2:
            return chr(int(token[2:], 16))
        return _ESCAPES.get(token[1], token[1])

    shown = _SYNTAX.sub(replace, raw.strip(" \t\r\n"))
    # An emoji is escaped as two surrogates.
    return shown.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
