"""Infers a classifier's label and text columns. It stops where two answers are plausible."""

import re

from glotfit.data.columns import names, structure
from glotfit.data.columns.profile import Column
from glotfit.data.columns.roles import Roles, as_names
from glotfit.data.columns.single_texts import infer_id, infer_lang, infer_text
from glotfit.data.findings import listed
from glotfit.data.rows.labels import clean_label
from glotfit.errors import DataError
from glotfit.terminal import excerpt

# Columns with these words in their names say where a row came from.
ORIGIN_WORDS = names.words(
    "source origin dataset corpus file author user username annotator worker rater id "
    "date year month day fold"
)
WITHOUT_LABELS = "To train with no labels, name the classes, as in --classes billing,delivery,other"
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


def infer_text_and_label(roles: Roles) -> None:
    infer_id(roles)
    if roles.labelled:
        roles.settle("label", roles.as_before("label", lambda column: column.is_category), several=True)
    infer_text_pair(roles)
    infer_text(roles, may_be_pair=True)
    _question_lone_text(roles)
    if roles.labelled and "label" not in roles.chosen:
        eligible = roles.among(lambda column: _may_hold_known_labels(roles, column))
        _settle_label(roles, _label_candidates(eligible))
    infer_lang(roles)
    if roles.labelled:
        _refuse_clashes(roles)


def could_be_label(column: Column) -> bool:
    """Whether a column holds a few repeated values, or lists of them, and is no part of a structure."""
    if column.label_structure or column.key in structure.OFFSET_KEYS:
        return False
    return column.is_category


def _say_the_same(first: Column, second: Column) -> bool:
    """Whether two columns are one labelling in two spellings, such as a number and a name."""
    combinations = {(str(a), str(b)) for a, b in zip(first.cells, second.cells, strict=True)}
    return 1 < len(combinations) == len(first.counts) == len(second.counts) <= len(first.cells) / 5


def _may_hold_known_labels(roles: Roles, column: Column) -> bool:
    """In a file to score that has no labels, some other column must not pass for them."""
    known = roles.known_labels
    if column.name in roles.passed_over or _is_model_output(roles, column):
        return False
    if known is None or names.is_among(column.key, names.LABEL) or column.index in roles.table.class_names:
        return True
    if known.kind == "regression":
        return column.is_numeric
    if known.kind == "multilabel" and not known.pretrained:
        is_one_label = known.position(column.name) is not None
        cells = " ".join(column.counts).casefold()
        return is_one_label or any(name.casefold() in cells for name in known.names)
    fitting = sum(count for value, count in column.counts.items() if known.name_of(clean_label(value)))
    if 2 * fitting > len(column.values) or (fitting and not column.is_numeric):
        return True
    # Labels in other words are refused later, with advice that fits them.
    is_language = column.key in names.LANG[0] or column.is_language_codes
    return not is_language and (known.pretrained or not roles.table.named)


def _is_model_output(roles: Roles, column: Column) -> bool:
    """A model's own answers are labels only if `--label` says so."""
    if not names.MODEL_OUTPUT.fullmatch(names.folded(column.name)):
        return False
    keys = {other.key.removeprefix(names.OWN_PREFIX) for other in roles.columns}
    return "prediction" in keys or {"suggested", "line"} <= keys


def _settle_label(roles: Roles, candidates: list[Column]) -> None:
    if "label" in roles.chosen:
        return
    if len(candidates) == 2 and _say_the_same(*candidates):
        worded = [column for column in candidates if not column.is_numeric]
        if len(worded) == 1:
            candidates = worded  # A name reads better than its number.
    if len(candidates) > 1:
        likeliest = min(candidates, key=_unlikeliness)
        raise roles.ambiguous("label", candidates, roles.flag("label", likeliest))
    if not roles.settle("label", candidates):
        error = roles.missing("label")
        raise error if roles.earlier or roles.known_labels else type(error)(f"{error}\n{WITHOUT_LABELS}")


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
    says_origin = not ORIGIN_WORDS.isdisjoint(column.key.split("_"))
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


# Infers the two text columns of a classifier, where their names say that they belong together.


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


def _question_lone_text(roles: Roles) -> None:
    """Where training had pairs, and only one text was found in this table."""
    earlier = as_names(roles.earlier.get("text"))
    found = roles.chosen["text"]
    if len(earlier) < 2 or len(found) > 1 or "text" in roles.given:
        return
    fact = f"training has the texts {listed(earlier)}, but here only {excerpt(found[0].name)} is read."
    if others := roles.free(lambda column: column.is_prose):
        pair = sorted([*found, others[0]], key=lambda column: column.index)
        both = " ".join(roles.flag("text", column) for column in pair)
        raise DataError(
            f"{roles.table.name}: {fact}\n"
            f"Read a pair with {both}, or one text with {roles.flag('text', found[0])}."
        )
    roles.say("warning", f"{fact} If there is a second text, name both, each with --text.", quotes=())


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
