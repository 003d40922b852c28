"""The columns that hold text or could be a label, and are not used."""

from collections.abc import Collection
from dataclasses import dataclass

from glotfit.data.columns import names, structure
from glotfit.data.columns.label_columns import could_be_label, say_the_same
from glotfit.data.columns.profile import Column
from glotfit.data.columns.roles import Roles
from glotfit.data.findings import listed
from glotfit.terminal import excerpt

_SPLIT_NAMES = names.words("train test dev valid validation val")
_MAX_WARNINGS = 3
_ANNOTATIONS = (structure.SPANS, structure.OBJECTS, structure.TOKEN_TAGS)


@dataclass(frozen=True)
class Unused:
    name: str
    # Why it may be a mistake to leave the column out, and what to do. Empty if there is no such sign.
    warning: str = ""


def unused_columns(roles: Roles, used_roles: Collection[str]) -> list[Unused]:
    """What the table holds beyond the columns that have one of `used_roles`."""
    used = {index for role in (*used_roles, "target_lang") for index in roles.indexes(role)}
    columns = [
        column
        for column in roles.columns
        if column.index not in used and not roles.is_bookkeeping(column) and _has_content(column)
    ]
    # A few warnings of each kind make the point, and the second text of a pair comes first.
    by_urgency = sorted(columns, key=lambda column: column.key not in names.SECOND_OF_PAIR)
    warnings: dict[Column, str] = {}
    for check in (_marks_splits, _second_text, _rival_label):
        limit = len(warnings) + _MAX_WARNINGS
        for column in by_urgency:
            if len(warnings) < limit and (warning := check(roles, column, used_roles)):
                warnings.setdefault(column, warning)
    return [Unused(column.name, warnings.get(column, "")) for column in columns]


def overflow_columns(roles: Roles) -> list[Column]:
    """Mostly empty columns with no name. A text whose delimiter was not quoted runs on into them."""
    taken = {column.index for columns in roles.chosen.values() for column in columns}
    return [
        column
        for column in roles.columns[1:]
        if column.index not in taken and roles.is_unnamed(column) and column.is_sparse
    ]


def _has_content(column: Column) -> bool:
    """False for ids, dates, addresses, measurements and what is the same on every row."""
    if column.key in structure.OFFSET_KEYS and column.is_numeric:
        return True  # They mark a span.
    if column.is_identifier or column.key == "id" or column.key.endswith("_id"):
        return column.is_prose or (names.is_like_a_label(column.key) and column.repeats)
    if column.holds_texts or column.is_marks or column.label_structure in _ANNOTATIONS:
        return True
    if len(column.counts) == 1:
        # A file that is sorted by label shows only one at its start.
        return not column.table.sampled_whole and names.is_like_a_label(column.key)
    if column.is_sparse:
        return column.is_numeric and column.repeats
    return could_be_label(column) and (column.repeats or column.is_shares or not column.is_numeric)


def _marks_splits(roles: Roles, column: Column, used_roles: Collection[str]) -> str:
    if not names.is_among(column.key, names.SPLIT) or not len(column.counts.keys() & _SPLIT_NAMES) > 1:
        return ""
    marks = " or ".join(sorted(column.counts.keys() & _SPLIT_NAMES))
    return (
        f"column {excerpt(column.name)} marks rows as {marks}, but all are read alike. "
        "To keep that split, save each part as a file and give --valid and --test."
    )


def _second_text(roles: Roles, column: Column, used_roles: Collection[str]) -> str:
    role = "text" if "text" in used_roles else "source"
    if not column.is_prose or roles.among_languages or role not in roles.chosen:
        return ""
    texts = roles.chosen[role]
    text = texts[0]
    to_use_all = "join them in one column"
    if "label" in used_roles:
        to_use_all = "give " + " ".join(roles.flag(role, each) for each in (*texts, column))
    is_half_a_pair = len(texts) == 1 and text.key in names.FIRST_OF_PAIR
    if role == "text" and is_half_a_pair and column.key in names.SECOND_OF_PAIR:
        return (
            f"column {excerpt(column.name)} is the second text of a pair, and is not used: the model reads "
            f"only {excerpt(text.name)}. To use both, {to_use_all}."
        )
    is_category = len(column.counts) * 20 <= len(column.values)
    if is_category or role in roles.given or role in roles.table.roles:
        return ""
    # A title beside a summary is no loss, but it may be beside a text to classify.
    if "label" not in used_roles and column.mean_length < text.mean_length / 2:
        return ""
    return (
        f"column {excerpt(column.name)} holds text too, and is not used: the {role} is "
        f"{listed(each.name for each in texts)}. {roles.flag(role, column)} takes it instead; "
        f"to use it as well, {to_use_all}."
    )


def _rival_label(roles: Roles, column: Column, used_roles: Collection[str]) -> str:
    if "label" not in used_roles or "label" in roles.given or not could_be_label(column):
        return ""
    labels = roles.chosen["label"]
    if len(labels) > 1 and column.is_binary:
        return f"column {excerpt(column.name)} is not taken as a label. Repeat --label to name them all."
    has_few_values = column.repeats or column.is_label_list or len(column.counts) <= 3
    if not names.is_like_a_label(column.key) or not has_few_values or say_the_same(column, labels[0]):
        return ""
    return (
        f"the label is {excerpt(labels[0].name)}, but column {excerpt(column.name)} could be the label too. "
        f"{roles.flag('label', column)} takes it instead, "
        f"and {roles.flag('label', labels[0])} confirms the choice."
    )
