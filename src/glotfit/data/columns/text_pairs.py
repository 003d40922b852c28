"""Infers the two text columns of a classifier, where their names say that they belong together."""

from glotfit.data.columns import names
from glotfit.data.columns.profile import Column
from glotfit.data.columns.roles import Roles, as_names
from glotfit.data.findings import listed
from glotfit.terminal import excerpt

_TITLES = names.words("title headline subject review_title")
# The names of a first text, and those of the second texts that go with it. An earlier line wins.
_PAIRINGS = (
    (names.FIRST_OF_PAIR, names.SECOND_OF_PAIR),
    (names.words("claim"), names.words("evidence")),
    (
        names.words("question query"),
        names.words("passage context paragraph document doc sentence text answer response"),
    ),
    (names.words("prompt"), names.words("response completion")),
    (
        _TITLES,
        names.words(
            "text body content description abstract article message selftext review review_body review_text"
        ),
    ),
)


def infer_text_pair(roles: Roles) -> None:
    """Settle the text as several columns if they are a pair. Otherwise it is left open."""
    if "text" in roles.chosen:
        return
    earlier = as_names(roles.earlier.get("text"))
    if len(earlier) == 1:
        return  # The model, or the first file, has lone texts.
    if earlier and roles.settle("text", roles.as_before("text", _holds_text), several=True):
        return
    pair = _by_names(roles)
    if roles.settle("text", pair, several=True) and not earlier:
        first, second = pair
        message = (
            f"columns {excerpt(first.name)} and {excerpt(second.name)} are read as a pair of texts. "
            f"{roles.flag('text', max(pair, key=lambda column: column.mean_length))} reads one alone."
        )
        roles.say("note", message, quotes=())


def warn_of_lone_text(roles: Roles) -> None:
    """Where training had pairs, and this table has only one text."""
    earlier = as_names(roles.earlier.get("text"))
    found = roles.chosen["text"]
    if len(earlier) > 1 and len(found) == 1 and "text" not in roles.given:
        message = (
            f"training has the texts {listed(earlier)}, but here only {excerpt(found[0].name)} is read. "
            "If there is a second text, name both, each with --text."
        )
        roles.say("warning", message, quotes=())


def _by_names(roles: Roles) -> list[Column]:
    free = roles.free() + roles.chosen.get("group", [])  # A premise or a query may be the group too.
    if roles.labelled and "label" not in roles.chosen and len(free) < 3:
        return []  # One of two columns has to be the label.
    has_plain_text = any(column.key == "text" for column in free)
    for first_names, second_names in _PAIRINGS:
        firsts = [column for column in free if column.key in first_names and _holds_text(column)]
        seconds = [column for column in free if column.key in second_names and _holds_text(column)]
        if second_names is not names.SECOND_OF_PAIR:
            # An `answer` may be yes or no, and a `subject` one of a few topics.
            seconds = [column for column in seconds if column.is_prose]
            firsts = [column for column in firsts if not _is_category(column)]
        if has_plain_text:
            seconds = [column for column in seconds if column.key == "text"]
        if len(firsts) == 1 and len(seconds) == 1:
            return firsts + seconds
    return []


def _holds_text(column: Column) -> bool:
    # A query is the same in every row of a file to rerank, which `is_words` does not allow.
    return bool(column.values) and not column.is_numeric and not column.text_structure


def _is_category(column: Column) -> bool:
    return column.key in _TITLES and column.repeats and not column.is_prose
