"""Infers the roles that were not given, for single texts. It stops where two answers are plausible."""

from glotfit.data.columns import names
from glotfit.data.columns.profile import Column
from glotfit.data.columns.roles import Roles
from glotfit.data.findings import listed
from glotfit.errors import DataError
from glotfit.terminal import excerpt

# A text this many times longer than the other one is the body, and the other a title or a name.
_DOMINANCE = 3
_SPLIT_NAMES = frozenset({"train", "test", "dev", "valid", "validation", "val"})


def infer_classify(roles: Roles, labelled: bool) -> None:
    infer_id(roles)
    if labelled:
        roles.settle("label", roles.as_before("label", _is_category), several=True)
    infer_text(roles)
    if labelled and "label" not in roles.chosen:
        _infer_label(roles)
    infer_lang(roles)
    if not labelled:
        return
    if roles.index("text") in roles.indexes("label"):
        raise DataError(f"{roles.table.name}: one column cannot be both the text and the label.")
    before = roles.earlier.get("label", [])
    found = {names.folded(column.name) for column in roles.chosen["label"]}
    if len(before) > 1 and len(found) > 1 and found != set(map(names.folded, before)):
        raise DataError(
            f"{roles.table.name} has the label columns {listed(sorted(found))}, "
            f"but training has {listed(before)}.\n"
            "Give every file the same ones, or choose those they share with --label."
        )


def infer_id(roles: Roles) -> None:
    def is_code(column: Column) -> bool:
        return bool(column.values) and not column.is_prose

    def is_own_id(column: Column) -> bool:
        return (
            column.key.endswith("_id") and column.is_unique and not column.key.startswith(("label", "class"))
        )

    found = roles.as_before("id", lambda column: column.is_identifier) or roles.named(names.ID, is_code)
    roles.settle("id", (found or roles.free(is_own_id))[:1])
    if not roles.table.named:
        roles.settle(
            "id", roles.free(lambda c: c.is_identifier and (len(c.values) > 20 or len(roles.free()) > 2))[:1]
        )


def infer_lang(roles: Roles) -> None:
    def is_codes(column: Column) -> bool:
        return column.is_language_codes and set(column.counts) != {"no"}

    found = roles.as_before("lang", is_codes) or roles.named(names.LANG, lambda c: not c.is_prose)
    roles.settle("lang", (found or roles.free(lambda c: (not c.key or "lang" in c.key) and is_codes(c)))[:1])


def infer_text(roles: Roles, role: str = "text", tiers: names.Tiers = names.TEXT) -> None:
    if roles.settle(role, roles.as_before(role, lambda c: c.is_prose) or roles.named(tiers, _can_be_text)):
        return
    free = roles.free(lambda c: c.is_words and not c.is_sparse and not _has_other_role(c))
    found = [column for column in free if column.is_prose] or [c for c in free if not c.repeats] or free
    found.sort(key=lambda column: -column.mean_length)
    if len(found) > 1 and found[0].mean_length >= _DOMINANCE * found[1].mean_length:
        if not found[1].repeats and len(found[1].values) > 20:
            longest, other = excerpt(found[0].name), excerpt(found[1].name)
            roles.say(
                "note", f"the text is the long column {longest}, not {other}. --{role} chooses another."
            )
        found = found[:1]
    only = roles.free() if len(roles.free()) == 1 else []
    if not roles.settle(role, sorted(found, key=lambda column: column.index) or only):
        raise roles.missing(role)


def warn_of_splits(roles: Roles) -> None:
    for column in roles.named(names.SPLIT, lambda c: len(c.counts) > 1 and set(c.counts) <= _SPLIT_NAMES):
        message = (
            f"column {excerpt(column.name)} marks rows as {listed(column.counts)}, but all are read alike."
        )
        roles.say(
            "warning", f"{message} To keep that split, save each part as a file and give --valid and --test."
        )


def _can_be_text(column: Column) -> bool:
    # An exact `text` is believed even in a file of numbers; a `sentence` column of numbers is an id.
    return column.key == "text" or not column.cells or (bool(column.values) and not column.is_numeric)


def _has_other_role(column: Column) -> bool:
    tiers = (*names.LABEL, *names.WEAK_LABEL, *names.LANG)
    return any(column.key in tier for tier in tiers) and not column.is_prose


def _is_category(column: Column) -> bool:
    return column.is_category


def _infer_label(roles: Roles) -> None:
    def is_filled(column: Column) -> bool:
        return bool(column.values) or not column.cells

    if roles.settle("label", _one_of_twins(roles.named(names.LABEL, is_filled))):
        return
    flags = _flag_columns(roles)
    if len(flags) > 1:
        roles.settle("label", flags, several=True)
        return
    weak = roles.named(names.WEAK_LABEL, lambda column: is_filled(column) and not column.is_prose)
    if roles.settle("label", _one_of_twins(weak + [c for c in flags if weak and c not in weak])):
        return
    found = roles.free(lambda c: c.is_category and not any(c.key in tier for tier in names.SPLIT))
    # The language is the label only where nothing else can be.
    others = [c for c in found if c.key not in names.LANG[0] and not c.is_language_codes]
    hinted = [column for column in others if {"label", "class"} & set(column.key.split("_"))]
    repeating = [column for column in others if column.repeats]
    only = roles.free(is_filled) if len(roles.columns) == 2 and not roles.chosen.get("id") else []
    found = hinted or repeating or others or found or [column for column in only if not column.is_prose]
    if not roles.settle("label", _one_of_twins(found)):
        raise roles.missing("label")


def _flag_columns(roles: Roles) -> list[Column]:
    """Columns of zeros and ones, or of shares, which together are one multi-label target."""
    flags = roles.free(lambda column: column.is_binary)
    shares = roles.free(lambda column: column.is_shares and not column.is_binary)
    if len(shares) > 1:
        flags = roles.free(lambda column: column.is_binary or column.is_shares)
    worded = [column for column in flags if not column.is_numeric]
    if worded and len(flags) - len(worded) >= 3 * len(worded):
        roles.say(
            "note", f"{listed(c.name for c in worded)} is not taken as a label. --label names them all."
        )
        return [column for column in flags if column.is_numeric]
    return flags


def _one_of_twins(columns: list[Column]) -> list[Column]:
    """A label's number and its name are the same choice, and the name reads better."""
    if len(columns) == 2 and min(len(column.counts) for column in columns) > 1:
        pairs = {tuple(map(str, cells)) for cells in zip(*(column.cells for column in columns), strict=True)}
        same = len(pairs) == len(columns[0].counts) == len(columns[1].counts) <= len(columns[0].cells) / 5
        if same and columns[0].is_numeric != columns[1].is_numeric:
            return [column for column in columns if not column.is_numeric]
    return columns
