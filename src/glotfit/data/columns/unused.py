"""The columns that hold text or could be a label, and are not used."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from glotfit.data.columns import names, structure
from glotfit.data.columns.label_columns import ORIGIN_WORDS, could_be_label
from glotfit.data.columns.profile import Column
from glotfit.data.columns.roles import Roles
from glotfit.data.findings import listed
from glotfit.data.formats.table import as_text
from glotfit.errors import DataError
from glotfit.terminal import excerpt

_DETAIL_WORDS = ORIGIN_WORDS | names.words("name location address city place url email timezone created")
_MAX_WARNINGS = 3
_COMPARED_ROWS = 100
_ANNOTATIONS = (structure.SPANS, structure.OBJECTS, structure.TOKEN_TAGS)


@dataclass(frozen=True)
class Unused:
    name: str
    # Why it may be a mistake to leave the column out, and what to do. Empty if there is no such sign.
    warning: str = ""


def unused_columns(roles: Roles, used_roles: Collection[str]) -> list[Unused]:
    """What the table holds beyond the columns that have one of `used_roles`."""
    columns = _without_role(roles, used_roles)
    # A few warnings of each kind make the point, and the second text of a pair comes first.
    by_urgency = sorted(columns, key=lambda column: column.key not in names.SECOND_OF_PAIR)
    warnings: dict[Column, str] = {}
    for check in (_second_text, _rival_label):
        limit = len(warnings) + _MAX_WARNINGS
        for column in by_urgency:
            if len(warnings) < limit and (warning := check(roles, column, used_roles)):
                warnings.setdefault(column, warning)
    return [Unused(column.name, warnings.get(column, "")) for column in columns]


def refuse_rivals(roles: Roles, used_roles: Collection[str], by: Column | None) -> None:
    """Stop where a classifier's text or label was inferred, and another column may as well be it."""
    for column in _without_role(roles, used_roles):
        if column is by:
            continue
        if _second_text(roles, column, used_roles) and _may_be_the_text(roles, column):
            raise _text_question(roles, column)
        if _rival_label(roles, column, used_roles) and _may_be_the_label(roles, column):
            label = roles.chosen["label"][0]
            flags = f"{roles.flag('label', label)} or {roles.flag('label', column)}"
            raise roles.ambiguous("label", [label, column], flags)


def _text_question(roles: Roles, rival: Column) -> DataError:
    texts = sorted([*roles.chosen["text"], rival], key=lambda column: column.index)
    flags = [roles.flag("text", column) for column in texts]
    together = "a pair" if len(texts) == 2 else "them all"
    return roles.ambiguous("text", texts, f"{' or '.join(flags)}, or read {together} with {' '.join(flags)}")


def _may_be_the_text(roles: Roles, rival: Column) -> bool:
    """Not a remark on a few rows, a detail such as the author's name, or the text once more with markup."""
    if "text" in roles.given or rival.is_sparse or not _DETAIL_WORDS.isdisjoint(rival.key.split("_")):
        return False
    repeats = 0
    cells = list(zip(roles.chosen["text"][0].cells, rival.cells, strict=True))[:_COMPARED_ROWS]
    for pair in cells:
        fewer, more = sorted((set(re.findall(r"\w+", as_text(cell).casefold())) for cell in pair), key=len)
        repeats += fewer <= more
    return repeats < 0.9 * len(cells)


def _may_be_the_label(roles: Roles, rival: Column) -> bool:
    """A column that is called `label` is one, unless its rival is called so too or has the same classes."""
    label, *further = roles.chosen["label"]
    if further or "label" in roles.table.roles or label.key == "gold_label":
        return False
    if (label.is_measurements or roles.options.label_kind == "regression") and not rival.is_numeric:
        return False
    if label.key not in names.LABEL[0]:
        return True
    is_called_so = not {"label", "labels", "gold"}.isdisjoint(names.unnumbered(rival.key).split("_"))
    return is_called_so or (rival.counts.keys() <= label.counts.keys())


def _without_role(roles: Roles, used_roles: Collection[str]) -> list[Column]:
    used = {index for role in (*used_roles, "target_lang") for index in roles.indexes(role)}
    return [
        column
        for column in roles.columns
        if column.index not in used and not roles.is_bookkeeping(column) and _has_content(column)
    ]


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
    has_label = "label" in used_roles and "label" in roles.chosen
    if not has_label or "label" in roles.given or not could_be_label(column):
        return ""
    labels = roles.chosen["label"]
    if len(labels) > 1 and column.is_binary:
        return f"column {excerpt(column.name)} is not taken as a label. Repeat --label to name them all."
    has_few_values = column.repeats or column.is_label_list or len(column.counts) <= 3
    combinations = {(str(own), str(label)) for own, label in zip(column.cells, labels[0].cells, strict=True)}
    says_the_same = (
        len(combinations) == len(set(map(str, column.cells))) == len(set(map(str, labels[0].cells)))
    )
    if not names.is_like_a_label(column.key) or not has_few_values or says_the_same:
        return ""
    return (
        f"the label is {excerpt(labels[0].name)}, but column {excerpt(column.name)} could be the label too. "
        f"{roles.flag('label', column)} takes it instead, "
        f"and {roles.flag('label', labels[0])} confirms the choice."
    )
