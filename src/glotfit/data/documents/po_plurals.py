"""A language's plural forms in a PO file, and which of English's two texts each is translated from."""

import gettext
import re

from babel import UnknownLocaleError
from babel.messages.plurals import get_plural

from glotfit.data.languages import canonical
from glotfit.data.placeholders import find_placeholders
from glotfit.errors import DataError

RULE = re.compile(r"nplurals\s*=\s*([1-9])\s*;\s*plural\s*=\s*([^;\\]+)")
_DEFAULT_RULE = "nplurals=2; plural=(n != 1);"
_TRIED_NUMBERS = range(200)
# These refuse a value for which the text has no place: some always, and some unless it has a name.
_STRICT_FORMATS = {"qt-format", "lua-format"}
_STRICT_BY_POSITION = {"python-format", "ruby-format"}


def usual_rule(lang: str | None) -> str:
    """The value of the header's Plural-Forms."""
    try:
        return get_plural(canonical(lang).replace("-", "_")).plural_forms if lang else _DEFAULT_RULE
    except (UnknownLocaleError, ValueError):
        return _DEFAULT_RULE


def numbers_of_forms(rule: str, file: str) -> list[list[int]]:
    """For each form, the small numbers that take it. `rule` fits `RULE`."""
    ((count, formula), *_) = RULE.findall(rule)
    try:
        forms = list(map(gettext.c2py(formula), _TRIED_NUMBERS))
    except (ValueError, ZeroDivisionError):
        raise DataError(
            f"{file}: the formula in the header's Plural-Forms cannot be read.\n"
            "Mend it, or remove that line to get the usual one of the target language."
        ) from None
    return [[number for number in _TRIED_NUMBERS if forms[number] == form] for form in range(int(count))]


def takes_singular(numbers: list[int], singular: str, plural: str, flags: list[str]) -> bool:
    """Whether the form for these numbers is translated from the singular."""
    if 1 not in numbers or 2 in numbers:
        return False
    own, others = find_placeholders(singular), find_placeholders(plural)
    if sorted(each.text for each in own) == sorted(each.text for each in others):
        return True
    # The singular is like "One file". Russian's form for 1 is also that for 21, so there it would be wrong.
    is_strict = _STRICT_FORMATS.intersection(flags) or (
        _STRICT_BY_POSITION.intersection(flags) and any(each.is_positional for each in others)
    )
    return max(numbers) == 1 and not is_strict
