"""The plural forms that a language needs, by Unicode's CLDR, and the source's form that serves for each."""

import re
from collections.abc import Mapping
from functools import lru_cache

from glotfit.data.edits import Edit, edited
from glotfit.data.languages import canonical
from glotfit.data.placeholders import find_placeholders

CATEGORIES = ("zero", "one", "two", "few", "many", "other")
TRIED_NUMBERS = range(200)

_PLURAL_CHOICE = re.compile(r"\{\s*\w+\s*,\s*(plural|selectordinal)\s*,")
_SELECTOR = re.compile(r"(\s*+)(=?\w++)\s*+\{$")


@lru_cache(maxsize=256)
def _numbers(lang: str | None, ordinal: bool) -> dict[str, list[int]]:
    """The small numbers of each of the language's categories. Empty for an unknown language."""
    from babel import Locale, UnknownLocaleError

    try:
        locale = Locale.parse(canonical(lang or "und").partition("-")[0], resolve_likely_subtags=False)
    except (UnknownLocaleError, ValueError):
        return {}
    rule = locale.ordinal_form if ordinal else locale.plural_form
    used = [category for category in CATEGORIES if category in rule.tags | {"other"}]
    return {category: [number for number in TRIED_NUMBERS if rule(number) == category] for category in used}


def source_forms(forms: Mapping[str, str], lang: str | None, ordinal: bool = False) -> dict[str, str]:
    """For each category that the translation has, the one of `forms` that it is translated from."""
    if "other" not in forms:
        return {category: category for category in forms}
    numbers = _numbers(lang, ordinal)
    sources = dict.fromkeys(numbers, "other") | {category: category for category in forms}
    # Russian's form for 1 is also that for 21, where "One file" would be wrong.
    counts_on = not ordinal and max(numbers.get("one", [1]), default=1) > 1
    if counts_on and "one" in forms and not has_same_values(forms["one"], forms["other"]):
        sources["one"] = "other"
    return sources


def has_same_values(singular: str, plural: str) -> bool:
    own, others = (sorted(each.text for each in find_placeholders(text)) for text in (singular, plural))
    return own == others


def with_all_branches(message: str, lang: str | None) -> str:
    """Each ICU plural in it gains the branches that the language needs, as copies of `other`."""
    if not _PLURAL_CHOICE.search(message):
        return message
    edits = []
    for choice in find_placeholders(message):
        branches = {}
        position = choice.start
        for start, end in choice.branches:
            text = with_all_branches(message[start:end], lang)
            edits.append(Edit(start, end, text))
            if selector := _SELECTOR.search(message, position, start):
                branches[selector[2]] = selector, text
            position = end
        plural = _PLURAL_CHOICE.match(choice.text)
        if plural is None or "other" not in branches:
            continue
        selector, text = branches["other"]
        needed = _numbers(lang, plural[1] == "selectordinal")
        for category, numbers in needed.items():
            is_covered = numbers and all(f"={number}" in branches for number in numbers)
            if category not in branches and not is_covered:
                at = selector.start(2)
                edits.append(Edit(at, at, f"{category} {{{text}}}{selector[1] or ' '}"))
    return edited(message, edits)
