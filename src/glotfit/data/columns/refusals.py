"""Stops a column of spans, objects or the like from being turned into strings and learnt."""

from collections import Counter
from collections.abc import Collection

from glotfit.data.columns import structure
from glotfit.data.columns.label_columns import could_be_label
from glotfit.data.columns.profile import Column
from glotfit.data.columns.roles import MissingRoleError, Roles
from glotfit.errors import DataError
from glotfit.terminal import excerpt

_TEXT_ROLES = ("text", "source", "target", "negative")
# A subtitle file that is read as lines has a time code in every third or fourth.
_STRUCTURED_SHARE = 0.2


def refuse_structures(roles: Roles, used_roles: Collection[str]) -> None:
    for role in used_roles:
        columns = roles.chosen.get(role, [])
        if role == "label" and len(columns) == 1:  # Several have to hold numbers anyway.
            _refuse_as_label(roles, columns[0])
        elif role in _TEXT_ROLES:
            for column in columns:
                _refuse_as_text(roles, column, role)
                _warn_of_written_structure(roles, column, role)


def _refuse_as_label(roles: Roles, column: Column) -> None:
    kind = column.label_structure
    if kind is None:
        return
    advice = "A label is a name, a number, or a list of them for the whole text."
    if kind in (structure.SPANS, structure.TOKEN_TAGS):
        advice = "A classifier labels a whole text, and `glotfit train tag` learns to tag its parts."
    if others := roles.free(lambda other: could_be_label(other) and other.repeats):
        advice += f" Name another column, as in {roles.flag('label', others[0])}."
    else:
        advice += " Add a column with such a label."
    raise MissingRoleError(f"{_describe(column, kind, 'labels')}\n{advice}")


def _refuse_as_text(roles: Roles, column: Column, role: str) -> None:
    kind = column.text_structure
    if kind is None or (column.is_passages and role in ("target", "negative")):
        return
    if others := roles.free(lambda other: other.is_prose):
        advice = f"Name another column, as in {roles.flag(role, others[0])}."
    else:
        advice = "Save the text itself in a column of its own."
    raise DataError(f"{_describe(column, kind, 'text')}\n{advice}")


def _describe(column: Column, kind: str, wanted: str) -> str:
    return (
        f"{column.table.name}: column {excerpt(column.name)} holds {kind}, not {wanted}, "
        f"as in {excerpt(column.example(), 60)}."
    )


def _warn_of_written_structure(roles: Roles, column: Column, role: str) -> None:
    """Strings are the user's to choose, since code and logs are classified too."""
    values = column.values[:300]
    found = Counter(filter(None, map(structure.written_in_text, values)))
    if column.is_passages or not found or found.total() < _STRUCTURED_SHARE * len(values):
        return
    roles.say(
        "warning" if roles.table.plain else "note",
        f"the {role} holds {found.most_common(1)[0][0]}, which the model reads as if it were language. "
        "If that is not meant, give --input-format, or save the text alone.",
        quotes=(),
    )
