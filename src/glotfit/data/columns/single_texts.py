"""Infers the text, id and language columns. It stops where two answers are plausible."""

from glotfit.data.columns import names
from glotfit.data.columns.profile import Column
from glotfit.data.columns.roles import Roles
from glotfit.terminal import excerpt

# A text this many times longer than the other one is the body, and the other a title or a name.
_DOMINANCE = 3


def infer_id(roles: Roles) -> None:
    def is_code(column: Column) -> bool:
        return bool(column.values) and not column.is_prose

    def is_own_id(column: Column) -> bool:
        return (
            column.key.endswith("_id") and column.is_unique and not column.key.startswith(("label", "class"))
        )

    def is_serial(column: Column) -> bool:
        # Of two short columns, one is needed as the label.
        return column.is_identifier and (len(column.values) > 20 or len(roles.free()) > 2)

    found = (
        roles.as_before("id", lambda column: column.is_identifier)
        or roles.named(names.ID, is_code)
        or roles.free(is_own_id)
    )
    if not found and not roles.table.named:
        found = roles.free(is_serial)
    roles.settle("id", found[:1])


def infer_lang(roles: Roles) -> None:
    def is_codes(column: Column) -> bool:
        return column.is_language_codes and set(column.counts) != {"no"}

    found = (
        roles.as_before("lang", is_codes)
        or roles.named(names.LANG, lambda column: not column.is_prose)
        or roles.free(lambda column: (not column.key or "lang" in column.key) and is_codes(column))
    )
    roles.settle("lang", found[:1])


def infer_text(
    roles: Roles, role: str = "text", tiers: names.Tiers = names.TEXT, *, may_be_pair: bool = False
) -> None:
    """Settle the one column that a model reads."""
    by_name = roles.as_before(role, lambda column: column.is_prose) or roles.named(tiers, _can_be_text)
    if roles.settle(role, by_name):
        return
    found = _text_by_content(roles, role)
    found = _first_of_pair(roles, found) or found
    if not found and len(roles.free()) == 1:
        found = roles.free(lambda column: not (roles.labelled and _has_other_role(column)))
    if len(found) > 1:
        longest = max(found, key=lambda column: column.mean_length)
        example = roles.flag(role, longest)
        if may_be_pair:
            example += f", or read a pair with {roles.flag(role, found[0])} {roles.flag(role, found[1])}"
        raise roles.ambiguous(role, found, example)
    if not roles.settle(role, found):
        raise roles.missing(role)


def _text_by_content(roles: Roles, role: str) -> list[Column]:
    words = roles.free(
        lambda column: column.is_words and not column.is_sparse and not _has_other_role(column)
    )
    prose = [column for column in words if column.is_prose]
    varied = [column for column in words if not column.repeats]
    found = prose or varied or words
    if len(found) < 2:
        return found
    longest, second, *_ = sorted(found, key=lambda column: -column.mean_length)
    if longest.mean_length < _DOMINANCE * second.mean_length:
        return found
    if not roles.labelled:
        _say_which_text(roles, role, longest, second)
    return [longest]


def _say_which_text(roles: Roles, role: str, longest: Column, second: Column) -> None:
    """`check` and `train` name every unused column, but `predict` says only this."""
    if not second.repeats and len(second.values) > 20:
        message = (
            f"the text is the long column {excerpt(longest.name)}, not {excerpt(second.name)}. "
            f"--{role} chooses another."
        )
        roles.say("note", message, quotes=())


def _first_of_pair(roles: Roles, candidates: list[Column]) -> list[Column]:
    """`sentence1`, if its rival is `sentence2`. The second is then named as unused."""
    first = [column for column in candidates if column.key in names.FIRST_OF_PAIR]
    has_second = any(column.key in names.SECOND_OF_PAIR for column in candidates)
    return first if roles.labelled and has_second else []


def _can_be_text(column: Column) -> bool:
    # An exact `text` is believed even in a file of numbers; a `sentence` column of numbers is an id.
    return column.key == "text" or not column.cells or (bool(column.values) and not column.is_numeric)


def _has_other_role(column: Column) -> bool:
    if names.is_like_a_label(column.key) and column.label_structure:
        return True
    return names.is_among(column.key, (*names.LABEL, *names.WEAK_LABEL, *names.LANG)) and not column.is_prose
