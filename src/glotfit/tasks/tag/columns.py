"""Which column holds the tokens or the text, which the tags or the spans, and how their cells are read."""

from collections.abc import Sequence
from typing import Any

from glotfit.data.columns import single_texts
from glotfit.data.columns.profile import Column
from glotfit.data.columns.roles import MissingRoleError, Roles, as_names
from glotfit.data.columns.token_rows import TOKEN_NAMES
from glotfit.data.formats.conll import SENTENCE_TEXT
from glotfit.data.formats.table import as_text
from glotfit.errors import DataError
from glotfit.tasks.tag.span_cells import JUDGED_ROWS, find_fields, parsed
from glotfit.tasks.tag.spans import OUTSIDE, split_tag
from glotfit.tasks.tag.spellings import find_spelling
from glotfit.terminal import excerpt

_TEXT_NAMES = (SENTENCE_TEXT, "text", "sentence", "raw")
# The best first.
_TAG_NAMES = (
    *("ner_tags", "ner", "tags", "tag", "labels", "label", "slots", "entities", "ents", "spans"),
    *("upos", "pos_tags", "pos"),
)
_CHUNK_TYPES = frozenset({"NP", "VP", "PP"})
_NO_TAG = ("", "_", "-")


def infer_roles(roles: Roles) -> None:
    """`text` gets the tokens or the raw text, and `label` the tags or the spans."""
    if roles.labelled and "label" not in roles.given:
        _infer_spans(roles)
    labels = roles.chosen.get("label", [])
    if len(labels) > 1:
        raise DataError(
            f"--label is given {len(labels)} times, but a tagger learns one column. Give it once."
        )

    # Spans belong to the raw text, whatever tokens the tool has added.
    has_raw_text = any(column.is_prose and not holds_lists(column) for column in roles.free())
    if not (labels and has_raw_text and find_fields(labels[0])):
        _infer_tokens(roles)
    if not roles.table.roles.get("id") and not is_conll(roles):
        single_texts.infer_id(roles)
    single_texts.infer_text(roles)
    if not is_conll(roles):
        single_texts.infer_lang(roles)
    if roles.labelled and "label" not in roles.chosen:
        _infer_tags(roles)
    if (raw_text := raw_text_column(roles)) is not None:
        roles.table.bookkeeping.add(raw_text)


def is_conll(roles: Roles) -> bool:
    return SENTENCE_TEXT in roles.table.columns


def raw_text_column(roles: Roles) -> int | None:
    """Beside a column of tokens, that of the text which they were cut from."""
    columns = roles.table.columns
    found = [columns.index(name) for name in _TEXT_NAMES if name in columns]
    return next((index for index in found if index != roles.index("text")), None)


def token_column(roles: Roles) -> Column | None:
    """Beside a raw text, the tokens that it was cut into."""
    return next(
        (column for column in roles.columns if column.key in TOKEN_NAMES and holds_lists(column)), None
    )


def holds_lists(column: Column) -> bool:
    """Whether most cells are flat lists."""
    cells = [cell for cell in column.cells[:JUDGED_ROWS] if cell not in (None, "")]
    return 2 * sum(as_items(cell) is not None for cell in cells) > len(cells)


def tags_in(column: Column, cell: object) -> list[str]:
    """A cell's tags by name, from a list or from a text with spaces between them."""
    tags = as_items(cell)
    if tags is None:
        tags = str(cell or "").split()
    class_names = column.table.class_names.get(column.index)
    if class_names:
        return [
            class_names[int(tag)] if tag.isdigit() and int(tag) < len(class_names) else "" for tag in tags
        ]
    return [tag.strip() for tag in tags]


def _infer_spans(roles: Roles) -> None:
    """A tool's own choice may be a question on the whole text, and its spans may count as bookkeeping."""
    before = roles.chosen.pop("label", [])
    if is_conll(roles):
        return
    fields = {column: own for column in roles.columns if (own := find_fields(column))}
    found = [column for column in fields if fields[column].is_sure]
    found = found or [column for column in fields if not roles.is_bookkeeping(column)]
    preferred = [column for column in found if column in before]
    if not found and roles.table.sample:
        # No row of the sample has an entity, which a list of none says.
        found = [
            column
            for column in roles.columns
            if column.key in _TAG_NAMES and all(cell in ([], {}, None) for cell in column.cells)
        ][:1]
    roles.settle("label", preferred or _best_named(roles, found) or found)


def _infer_tokens(roles: Roles) -> None:
    lists = roles.free(lambda column: holds_lists(column) and column.index not in roles.table.class_names)
    found = [column for column in lists if column.key in TOKEN_NAMES]
    if not found and (
        is_conll(roles) or not any(column.is_prose for column in roles.free() if column not in lists)
    ):
        # The words are the most varied, but for a lemma or a stem, which come after them.
        words = [column for column in lists if not _span_tag_count(column)] or lists
        variety = [len(set(_all_items(column))) for column in words]
        found = [
            column for column, distinct in zip(words, variety, strict=True) if 2 * distinct >= max(variety)
        ]
    if "text" not in roles.chosen and roles.settle("text", found[:1]):
        roles.table.roles["text"] = roles.indexes("text")  # no other list is a rival text


def _infer_tags(roles: Roles) -> None:
    text = roles.chosen["text"][0]
    tagged = roles.free(lambda column: _has_tag_for_each_token(column, text))
    as_in_training = [column for column in tagged if column.name in as_names(roles.earlier.get("label"))]
    of_spans = sorted(filter(_span_tag_count, tagged), key=lambda column: -_span_tag_count(column))
    entities = [column for column in of_spans if not _holds_chunks(column)] or of_spans

    # A bare position may mean something else in another file.
    if as_in_training and (not as_in_training[0].name.isdigit() or as_in_training[0] in entities):
        found = as_in_training
    elif entities:
        found = _best_named(roles, entities) or entities[:1]
        if rivals := [column for column in entities if column not in found and not _holds_chunks(column)]:
            message = (
                f"the tags are read from column {excerpt(found[0].name)}, and {excerpt(rivals[0].name)} has "
                f"such tags too. {roles.flag('label', rivals[0])} takes those instead."
            )
            roles.say("warning", message, quotes=())
    else:
        all_outside = [column for column in tagged if set(_all_items(column)) == {OUTSIDE}]
        found = as_in_training or all_outside[:1] or _best_named(roles, tagged) or tagged
    if not roles.settle("label", found):
        raise MissingRoleError(
            f"{roles.table.name}: no column holds tags or spans. It has "
            f"{', '.join(excerpt(column.name) for column in roles.columns[:12])}.\n"
            "A tagger learns from CoNLL columns, from a list of tokens with a list of tags, or from a text "
            'with spans such as [[0, 5, "PER"]]. --label names the column.'
        )
    _require_names(roles, found[0])


def _require_names(roles: Roles, column: Column) -> None:
    if all(tag.isdigit() for tag in _all_items(column)):
        raise DataError(
            f"{roles.table.name}: the tags in column {excerpt(column.name)} are numbers without names, so "
            "nothing says where a span begins.\nWrite tags such as B-PER, or save the data as Parquet with "
            f"its ClassLabel. If each number is a plain tag, confirm it with {roles.flag('label', column)}."
        )


def _best_named(roles: Roles, columns: Sequence[Column]) -> list[Column]:
    for name in (*as_names(roles.earlier.get("label")), *_TAG_NAMES):
        if not name.isdigit() and (
            found := [column for column in columns if name in (column.name, column.key)]
        ):
            return found
    return []


def _all_items(column: Column) -> list[str]:
    return [tag for cell in column.cells[:JUDGED_ROWS] for tag in tags_in(column, cell)]


def _has_tag_for_each_token(column: Column, text: Column) -> bool:
    pairs = list(zip(column.cells, text.cells, strict=True))[:JUDGED_ROWS]
    fitting = sum(len(tags_in(column, tags)) == len(tags_in(text, tokens)) for tags, tokens in pairs)
    is_filled = any(tag not in _NO_TAG for tag in _all_items(column))
    return is_filled and (2 * fitting > len(pairs) or _span_tag_count(column) > 0)


def _usual_tags(column: Column) -> list[str]:
    sentences = [tags_in(column, cell) for cell in column.cells[:JUDGED_ROWS]]
    spelling = find_spelling(sentences)
    return [spelling.usual(tag)[0] for tags in sentences for tag in tags]


def _span_tag_count(column: Column) -> int:
    """How many tags are part of a span. 0 unless nearly all are like O and B-PER."""
    prefixes = [split_tag(tag)[0] for tag in _usual_tags(column) if tag not in _NO_TAG]
    if prefixes.count("") > 0.1 * len(prefixes):
        return 0
    return len(prefixes) - prefixes.count(OUTSIDE) - prefixes.count("")


def _holds_chunks(column: Column) -> bool:
    """CoNLL-2003 has noun and verb phrases beside its entities."""
    types = [split_tag(tag)[1].upper() for tag in _usual_tags(column) if tag != OUTSIDE]
    return 2 * sum(label in _CHUNK_TYPES for label in types) > len(types)


def as_items(cell: Any) -> list[str] | None:
    """A list of tokens or tags, or None if the cell is no flat list."""
    items = parsed(cell)
    if not isinstance(items, list) or any(isinstance(item, list | dict | tuple) for item in items):
        return None
    return [as_text(item) for item in items]
