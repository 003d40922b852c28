"""Reads `--classes`: names with commas between them, or a file that may describe them and give examples."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from glotfit.config.data import FILE_LIMITS, DataOptions
from glotfit.data.columns import names
from glotfit.data.findings import listed
from glotfit.data.formats import BINARY_ENDINGS, TABLE_ENDINGS, open_table, open_text
from glotfit.data.formats.table import BLANK, Problem, Table, as_text, written_list
from glotfit.data.rows.labels import clean_label
from glotfit.data.rows.spellings import loosely
from glotfit.data.sources.files import Source, is_pipe
from glotfit.data.sources.staging import stage
from glotfit.data.sources.streams import Content
from glotfit.errors import DataError
from glotfit.storage.disk import expand_home
from glotfit.storage.urls import is_url
from glotfit.terminal import SURROGATE, excerpt, printable

# What people call the keys or columns of a class.
_NAME = names.words("name names tag intent topic sentiment emotion").union(*names.LABEL)
_NAME_ALONE = names.words("name label class category")  # `spam: unwanted mail` is a class itself
_DESCRIPTION = names.words("description descriptions desc definition meaning")
_EXAMPLES = names.words("example examples text texts sample samples utterances patterns")
_WRAPPERS = names.words("classes labels categories intents")
_ONE_A_LINE = re.compile(r"(?:[-*•]\s+)?(?P<name>.*?)(?:(?:\t|:\s|：)(?P<description>.*))?")
_WORD_BREAK = re.compile(r"[_\-/.:|>]+|(?<=[a-z])(?=[A-Z])")
_FORMS = "Give each class a name, and if you like a `description` and a list of `examples`."


@dataclass
class Class:
    name: str
    description: str = ""
    examples: list[str] = field(default_factory=list)


def name_as_words(name: str) -> str:
    """Such as "card arrival" for `card_arrival` or `cardArrival`."""
    return _WORD_BREAK.sub(" ", name).strip()


def stage_classes(value: Any, folder: Path) -> list[str]:
    """The one spec that stands for `value`. What no line of names can hold is written into `folder`."""
    if isinstance(value, Mapping):
        value = [_as_entry(name, about) for name, about in value.items()]
    if isinstance(value, set | frozenset):
        value = sorted(value)
    items = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(items, list | tuple) and len(items) == 1 and isinstance(items[0], str | os.PathLike):
        items = items[0]
    if isinstance(items, str | os.PathLike):
        spec = os.fsdecode(items)
        return stage(spec, folder) if is_pipe(spec) else [spec]
    if not isinstance(items, list | tuple):
        return stage(items, folder)
    if all(isinstance(item, str) and "," not in item for item in items):
        return [",".join(items)]
    return stage([item if isinstance(item, Mapping) else {"name": item} for item in items], folder)


def _as_entry(name: Any, about: Any) -> dict[str, Any]:
    if isinstance(about, Mapping):
        return {"name": name, **about}
    return {"name": name, "description" if isinstance(about, str) else "examples": about}


def read_classes(spec: str, options: DataOptions) -> list[Class]:
    """The classes that `spec` lists, or that the file of this name does."""
    path = expand_home(spec)
    is_file = is_url(spec) or os.path.exists(path)  # noqa: PTH110  # a list may be too long for a path
    if not is_file and "," not in spec:
        raise DataError(
            f"--classes {excerpt(spec)} is neither a file nor a list of classes.\n"
            "Correct the path, or name two or more classes, as in --classes billing,delivery,other"
        )
    where = Source(path).name if is_file else "--classes"
    try:
        found = _in_file(path, options) if is_file else [Class(name) for name in spec.split(",")]
        return _checked(found, options)
    except ValueError as error:
        raise DataError(f"{where}: {error}") from None


def _checked(found: Iterable[Class], options: DataOptions) -> list[Class]:
    """Entries with one name are joined, as a table may have a row for each example."""
    by_name: dict[str, Class] = {}
    for entry in found:
        name = clean_label(entry.name)
        description = entry.description.strip()
        examples = [text.strip() for text in entry.examples if text.strip()]
        if SURROGATE.search("".join([name, description, *examples])):
            raise ValueError(f"the class {excerpt(name)} has bytes that are no text.\nSave it as UTF-8.")
        if not name and (description or examples):
            raise ValueError(f"{excerpt(description or examples[0])} belongs to no class.\n{_FORMS}")
        if not name:
            continue
        known = by_name.setdefault(loosely(name), Class(name))
        if description and known.description not in ("", description):
            raise ValueError(f"the class {excerpt(name)} has two descriptions.\nKeep one, or rename a class.")
        known.description = known.description or description
        known.examples += examples
    if len(by_name) < 2:
        only = f"only the class {listed(entry.name for entry in by_name.values())}" if by_name else "no class"
        raise ValueError(f"there is {only}.\nName two or more, with one such as `other` for the rest.")
    if len(by_name) > options.max_labels:
        raise ValueError(f"there are over {options.max_labels:,} classes.\nIf so, raise --max-labels.")
    return list(by_name.values())


def _in_file(path: str, options: DataOptions) -> list[Class]:
    # The training data's format and columns do not apply to this file.
    limits = DataOptions.parse(options.model_dump(include=FILE_LIMITS))
    source = Source(path)
    with ExitStack() as stack:
        content = Content(source, limits, stack, _NAME | _DESCRIPTION | _EXAMPLES)
        ending = content.source.ending
        if ending in (TABLE_ENDINGS | BINARY_ENDINGS) - {"json", "jsonl", "ndjson"}:
            return list(_in_table(open_table(content, "texts")))
        text = open_text(content).read_whole()
    try:
        if ending in ("jsonl", "ndjson"):
            return list(_in_document([_json(line) for line in text.split("\n") if line.strip()]))
        if ending in ("yaml", "yml"):
            return list(_in_document(yaml.load(text, _YamlLoader)))
        if ending == "json" or text.lstrip().startswith(("[", "{")):
            return list(_in_document(_json(text)))
    except (yaml.YAMLError, json.JSONDecodeError, RecursionError) as error:
        language = "JSON" if isinstance(error, json.JSONDecodeError) else "YAML"
        cause = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise ValueError(f"this is not valid {language}: {printable(cause)}\nCorrect it there.") from None
    return _in_lines(text.strip().splitlines())


def _in_lines(lines: list[str]) -> list[Class]:
    """A class on each line, with any description after a colon or a tab. A lone line is a list."""
    if len(lines) == 1:
        return [Class(name) for name in lines[0].split(",")]
    matches = [_ONE_A_LINE.fullmatch(line.strip()) for line in lines]
    return [Class(match["name"], match["description"] or "") for match in matches if match]


# YAML and JSON


class _YamlLoader(yaml.BaseLoader):
    """Every value stays text, so that a class `no` is not False."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        return _mapping(self.construct_pairs(node, deep))


def _json(text: str) -> Any:
    return json.loads(text, object_pairs_hook=_mapping)


def _mapping(pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    """Of a key that comes twice, the parsers would silently keep only the last value."""
    mapping = {}
    for key, value in pairs:
        if _text(key) in mapping:
            raise ValueError(f"the key {excerpt(key)} comes twice.\nJoin the two entries.")
        mapping[_text(key)] = value
    return mapping


def _in_document(document: Any) -> Iterator[Class]:
    """A list of classes or a mapping by their names, perhaps under one key such as `classes`."""
    if isinstance(document, dict):
        wrappers = [key for key in document if len(document) == 1 or names.folded(key) in _WRAPPERS]
        document = next(
            (document[key] for key in wrappers if isinstance(document[key], list | dict)), document
        )
    if isinstance(document, dict):
        yield from (_described(name, about) for name, about in document.items())
    elif isinstance(document, list):
        yield from map(_list_entry, document)
    elif document:
        raise ValueError("this is neither a list of classes nor a mapping.\nBegin each line with `- `.")


def _list_entry(entry: Any) -> Class:
    if not isinstance(entry, dict):
        return Class(_text(entry))
    name_key = next((key for key in entry if names.folded(key) in _NAME), None)
    if len(entry) == 1 and names.folded(name_key or "") not in _NAME_ALONE:
        return _described(*entry.popitem())
    if name_key is None:
        raise ValueError(f"an entry has the keys {listed(entry)}, but no `name`.\n{_FORMS}")
    return _described(_text(entry.pop(name_key)), entry)


def _described(name: str, about: Any) -> Class:
    """`about` is a description, a list of examples, or a mapping with either."""
    if isinstance(about, list):
        return Class(name, examples=list(map(_text, about)))
    if not isinstance(about, dict):
        return Class(name, _text(about))
    found = Class(name)
    for key, value in about.items():
        if names.folded(key) in _DESCRIPTION:
            found.description = _text(value)
        elif names.folded(key) in _EXAMPLES:
            found.examples += _examples(value)
        elif names.folded(key) != "id":
            raise ValueError(f"the class {excerpt(name)} has the key {excerpt(key)}.\n{_FORMS}")
    return found


def _examples(value: Any) -> list[str]:
    """A list, or a text with one on each line or between bars."""
    items = value if isinstance(value, list) else written_list(_text(value))
    if items is not None:
        return list(map(_text, items))
    return [line.strip().removeprefix("- ") for line in re.split(r"[\r\n|]", _text(value))]


def _text(value: Any) -> str:
    if isinstance(value, list | dict):
        raise ValueError(
            f"a list or a mapping stands where a text belongs.\n{_FORMS} Put a text with a colon in quotes."
        )
    return as_text(value)


# Tables


def _in_table(table: Table) -> Iterator[Class]:
    """Without a header, the names come first, then the descriptions, and then examples."""
    keys = [names.unnumbered(names.folded(column)) for column in table.columns]
    name_key = next((key for key in keys if key in _NAME), None)
    has_header = table.named and (name_key or not (_DESCRIPTION | _EXAMPLES).isdisjoint(keys))
    records = table.records
    if table.named and not has_header:  # its first class was taken for one
        records = iter([(1, table.columns), *records])
    if not has_header:
        keys = ["name", "description", *["example"] * len(keys)][: len(keys)]
    name_index = keys.index(name_key) if has_header and name_key else 0

    for line, cells in records:
        if cells is BLANK:
            continue
        if isinstance(cells, Problem):
            raise DataError(f"{table.name}, line {line}: {cells}.\n{cells.fix}")
        found = Class(_text(cells[name_index]))
        for key, cell in zip(keys, cells, strict=False):
            if key in _DESCRIPTION:
                found.description = _text(cell)
            elif key in _EXAMPLES:
                found.examples += _examples(cell)
        yield found
