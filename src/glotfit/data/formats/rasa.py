"""Rasa NLU training data in YAML: each intent's examples and their entities. No tag or alias is resolved."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from glotfit.data.findings import finding_at, listed
from glotfit.data.formats.table import Occurrences, Problem, Record, Table, as_list
from glotfit.data.limits import field_limit, too_deep, too_long, whole_file_limit
from glotfit.data.sources.decoding import Text
from glotfit.errors import DataError
from glotfit.terminal import excerpt, printable

# [Berlin](city), [Berlin]{"entity": "city"} and [Berlin][{"entity": "city"}, {"entity": "goal"}]
_ENTITY = re.compile(r"\[([^\[\]]+)\](\([^()]+\)|\{[^{}]+\}|\[\s*\{[^\[\]]+\}\s*\])")
_ENTITY_NAME = re.compile(r"""^\(([^:)]+)|["']entity["']\s*:\s*["']([^"']+)""")
_NO_DASH = Problem("an example does not begin with a dash", "Write each as `- text` on a line of its own.")


def is_rasa(text: Text) -> bool:
    has_section = re.search(r"""(?:^|[\r\n])["']?nlu["']?:[ \t]*(?:#.*)?[\r\n]""", text.head) is not None
    return has_section and re.search(r"""[\r\n][ \t-]*["']?examples["']?:""", text.head) is not None


def json_examples(document: Any) -> list[Any]:
    """The examples in the JSON of Rasa 1, which are ordinary records of a text and an intent."""
    inner = document.get("rasa_nlu_data") if isinstance(document, dict) else None
    return as_list(inner.get("common_examples")) if isinstance(inner, dict) else []


def read_rasa(text: Text) -> Table:
    sections = _fields(_parse(text))
    if "nlu" not in sections:
        raise DataError(f"{text.name} is YAML without Rasa's `nlu` section.\nName the file with the intents.")
    return Table(
        text.name,
        f"Rasa NLU, {text.encoding}",
        ["text", "intent", "entities"],
        _records(sections, text),
        findings=text.findings,
        roles={"text": [0], "label": [1]},
        bookkeeping={2},
    )


def _parse(text: Text) -> yaml.Node | None:
    """The document as nodes, which know their lines and are all text: an intent `no` is not False."""
    source = ""
    for block in text.blocks():
        source += block
        if len(source) > whole_file_limit(text.options):
            raise too_long(text.name, 1, text.options)
    try:
        _check_events(source, text)
        document: yaml.Node | None = yaml.compose(source, yaml.BaseLoader)
        _check_keys(document, text)
    except RecursionError:
        raise too_deep(text.name, 1, text.options) from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{text.name}, line {mark.line + 1}" if mark else text.name
        cause = getattr(error, "problem", None) or str(error).partition("\n")[0]
        raise DataError(
            f"{place}: this is not valid YAML: {printable(cause)}.\n`rasa data validate` shows more."
        ) from None
    return document


def _check_keys(node: yaml.Node | None, text: Text) -> None:
    """Of a key that comes twice, only the last value would be read."""
    if isinstance(node, yaml.MappingNode):
        seen = set()
        for key, _ in node.value:
            if _scalar(key) in seen:
                line = key.start_mark.line + 1
                raise DataError(
                    f"{text.name}, line {line}: the key {excerpt(_scalar(key))} comes twice.\n"
                    "Begin each intent with a dash, and keep all of them under one `nlu`."
                )
            seen.add(_scalar(key))
    for inner in (*_fields(node).values(), *_items(node)):
        _check_keys(inner, text)


def _check_events(source: str, text: Text) -> None:
    depth = 0
    for event in yaml.parse(source, yaml.BaseLoader):
        line = event.start_mark.line + 1 if event.start_mark else 1
        if isinstance(event, yaml.AliasEvent) or getattr(event, "tag", None):
            raise DataError(
                f"{text.name}, line {line}: glotfit never resolves a YAML tag or alias.\n"
                "Write the value itself, in quotes if it begins with ! or *."
            )
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > text.options.max_nesting:
            raise too_deep(text.name, line, text.options)


def _records(sections: dict[str, yaml.Node], text: Text) -> Iterator[Record]:
    left_out = sections.keys() - {"nlu", "version"}
    entities = Occurrences(
        "example", "with entities, which `train tag` learns. Other tasks read their words."
    )
    for entry in map(_fields, _items(sections["nlu"])):
        if "intent" not in entry:
            left_out |= entry.keys() - {"examples", "metadata"}
            continue
        intent = _scalar(entry["intent"])
        for line, example in _examples(entry.get("examples")):
            if isinstance(example, Problem):
                yield line, example
                continue
            if len(example) > field_limit(text.options):
                raise too_long(text.name, line, text.options)
            words, spans = _without_markup(example)
            if spans:
                entities.add(line)
            yield line, (words, [intent] if intent else None, spans)
    text.findings += entities.findings(text.name)
    if left_out:
        message = f"only the intents' examples are read, not {listed(sorted(left_out))}."
        text.findings.append(finding_at("note", text.name, [], message, quotes=()))


def _without_markup(example: str) -> tuple[str, list[list[Any]]]:
    """The example's text, and its entities as spans. Their roles and synonyms are left out."""
    text, *pieces = _ENTITY.split(example)
    spans = []
    for words, markup, after in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        labels = ["".join(groups).strip() for groups in _ENTITY_NAME.findall(markup)]
        spans += [[len(text), len(text) + len(words), label] for label in labels or [""]]
        text += words + after
    return text, spans


def _examples(node: yaml.Node | None) -> Iterator[tuple[int, str | Problem]]:
    """Examples are the lines of one block of text, or a list whose items may have metadata."""
    for item in _items(node):
        yield item.start_mark.line + 1, _scalar(_fields(item).get("text", item))
    if isinstance(node, yaml.ScalarNode):
        first_line = node.start_mark.line + (2 if node.style == "|" else 1)
        for number, line in enumerate(node.value.split("\n"), first_line):
            example = line.strip()
            if example.startswith("-"):
                yield number, example[1:].strip()
            elif example:
                yield number, _NO_DASH


def _fields(node: yaml.Node | None) -> dict[str, yaml.Node]:
    return {_scalar(key): value for key, value in node.value} if isinstance(node, yaml.MappingNode) else {}


def _items(node: yaml.Node | None) -> list[yaml.Node]:
    return list(node.value) if isinstance(node, yaml.SequenceNode) else []


def _scalar(node: yaml.Node) -> str:
    return str(node.value).strip() if isinstance(node, yaml.ScalarNode) else ""
