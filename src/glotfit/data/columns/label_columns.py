"""Infers the label columns. It stops where two answers are plausible."""

import re

from glotfit.data.columns import names, structure
from glotfit.data.columns.profile import Column
from glotfit.data.columns.roles import Roles
from glotfit.data.columns.single_texts import infer_id, infer_lang, infer_text
from glotfit.data.columns.text_pairs import infer_text_pair, warn_of_lone_text
from glotfit.data.findings import listed
from glotfit.errors import DataError

# Columns with these words in their names say where a row came from.
_ORIGIN_WORDS = names.words(
    "source origin dataset corpus file author user username annotator worker rater id "
    "date year month day fold"
)


def infer_text_and_label(roles: Roles) -> None:
    infer_id(roles)
    if roles.labelled:
        roles.settle("label", roles.as_before("label", lambda column: column.is_category), several=True)
    infer_text_pair(roles)
    infer_text(roles, may_be_pair=True)
    warn_of_lone_text(roles)
    if roles.labelled and "label" not in roles.chosen:
        _settle_label(roles, _label_candidates(roles))
    infer_lang(roles)
    if roles.labelled:
        _refuse_clashes(roles)


def could_be_label(column: Column) -> bool:
    """Whether a column holds a few repeated values, or lists of them, and is no part of a structure."""
    if column.label_structure or column.key in structure.OFFSET_KEYS:
        return False
    return column.is_category


def say_the_same(first: Column, second: Column) -> bool:
    """Whether two columns are one labelling in two spellings, such as a number and a name."""
    combinations = {(str(a), str(b)) for a, b in zip(first.cells, second.cells, strict=True)}
    return 1 < len(combinations) == len(first.counts) == len(second.counts) <= len(first.cells) / 5


def _settle_label(roles: Roles, candidates: list[Column]) -> None:
    if "label" in roles.chosen:
        return
    if len(candidates) == 2 and say_the_same(*candidates):
        worded = [column for column in candidates if not column.is_numeric]
        if len(worded) == 1:
            candidates = worded  # A name reads better than its number.
    if len(candidates) > 1:
        likeliest = min(candidates, key=_unlikeliness)
        raise roles.ambiguous("label", candidates, roles.flag("label", likeliest))
    if not roles.settle("label", candidates):
        raise roles.missing("label")


def _label_candidates(roles: Roles) -> list[Column]:
    """The columns that could each be the label. Several that are one label together are settled here."""
    if roles.options.label_kind == "regression" and (numbers := _number_candidates(roles)):
        return numbers
    if named := roles.named(names.LABEL, _is_filled):
        return named
    is_pair = len(roles.chosen["text"]) > 1
    if is_pair and (similarities := roles.named(names.SCORE, lambda column: column.is_measurements)):
        return similarities
    flags = _flag_columns(roles)
    if len(flags) > 1:
        roles.settle("label", flags, several=True)
        return flags
    if weak := roles.named(names.WEAK_LABEL, lambda column: _is_filled(column) and not column.is_prose):
        return weak + [column for column in flags if column not in weak]
    found = _candidates_by_content(roles)
    marked = roles.free(lambda column: column.is_marks)
    if len(marked) > 1 and all(column.is_marks for column in found):
        roles.settle("label", marked, several=True)
        return marked
    if found:
        return found
    # Structures are refused later, by their name, which says more than that there is no label.
    if structured := roles.free(lambda column: column.label_structure is not None):
        return structured[:1]
    other = roles.free(lambda column: _is_filled(column) and not column.is_prose)
    if other and len(roles.columns) == 2 and "id" not in roles.chosen:
        return other
    # Many tags with spaces between them look like prose.
    tags = roles.named((names.words("tags genres topics"),), _is_filled)
    if tags or roles.earlier.get("label"):
        return tags  # In a test file that has no labels, some other measurement must not pass for them.
    return roles.free(lambda column: column.is_measurements)


def _number_candidates(roles: Roles) -> list[Column]:
    def is_number(column: Column) -> bool:
        return column.is_numeric

    named = roles.named((*names.LABEL, *names.SCORE, names.RATING), is_number)
    if named or roles.earlier.get("label"):
        return named
    return roles.free(is_number)


def _candidates_by_content(roles: Roles) -> list[Column]:
    found = roles.free(lambda column: could_be_label(column) and not names.is_among(column.key, names.SPLIT))
    # The language is the label only where nothing else can be.
    others = [column for column in found if not (column.key in names.LANG[0] or column.is_language_codes)]
    hinted = [column for column in others if {"label", "class"} & set(column.key.split("_"))]
    repeating = [column for column in others if column.repeats]
    return hinted or repeating or others or found


def _flag_columns(roles: Roles) -> list[Column]:
    """Columns of zeros and ones, or of shares, which together are one multi-label target."""
    flags = roles.free(lambda column: column.is_binary)
    shares = roles.free(lambda column: column.is_shares and not column.is_binary)
    if len(shares) > 1:
        flags = roles.free(lambda column: column.is_binary or column.is_shares)
    numeric = [column for column in flags if column.is_numeric]
    # Among many zeros and ones, a column of True and False is a remark on the row.
    if len(numeric) >= 3 * (len(flags) - len(numeric)):
        return numeric
    return flags


def _is_filled(column: Column) -> bool:
    return bool(column.values) or not column.cells


def _unlikeliness(column: Column) -> tuple[bool, ...]:
    """Sorts the candidates so that the flag in a question's example is a right one."""
    says_origin = not _ORIGIN_WORDS.isdisjoint(column.key.split("_"))
    holds_codes = all(re.fullmatch(r"[^\W\d]+[-_]?\d{2,}\w*|(19|20)\d\d", value) for value in column.counts)
    return (
        len(column.counts) < 2,
        not names.is_like_a_label(column.key),
        says_origin or holds_codes,
        not column.repeats,
        len(column.counts) > 20,
    )


def _refuse_clashes(roles: Roles) -> None:
    for first, second in (("text", "label"), ("text", "weight"), ("label", "weight")):
        if set(roles.indexes(first)) & set(roles.indexes(second)):
            raise DataError(f"{roles.table.name}: one column cannot be both the {first} and the {second}.")
    before = roles.earlier.get("label", [])
    found = {names.folded(column.name) for column in roles.chosen["label"]}
    if len(before) > 1 and len(found) > 1 and found != set(map(names.folded, before)):
        raise DataError(
            f"{roles.table.name} has the label columns {listed(sorted(found))}, "
            f"but training has {listed(before)}.\n"
            "Give every file the same ones, or choose those they share with --label."
        )
