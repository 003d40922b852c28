"""Language codes in any spelling: `de`, `DE`, `deu`, `de_DE`, `deu_Latn`, `German`, `sr@latin`."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from functools import lru_cache
from itertools import combinations
from typing import TYPE_CHECKING

from glotfit.data.rows.row import UNDETERMINED

if TYPE_CHECKING:
    from langcodes import Language

# Valid ISO 639-3 codes that, in a file or column name, nearly always mean something else.
_NOT_LANGUAGES = frozenset(
    {"src", "tgt", "trg", "ref", "hyp", "raw", "tok", "dev", "val", "new", "bin", "pos"}
)
_SEVERAL_SCRIPTS = frozenset({"az", "bs", "ff", "kk", "ks", "ku", "mn", "mni", "pa", "sd", "sr", "uz"})
_MIN_SPEAKERS = 1_000_000
# As gettext names languages: sr@latin, de_DE.UTF-8, ca_ES@valencia.
_POSIX_LOCALE = re.compile(
    r"(?P<language>[a-z]{2,3})(?:_(?P<region>[A-Z]{2}))?(?i:\.(?:utf|iso)[-\d]+)?"
    r"(?:@(?P<modifier>(?i:latin|latn|cyrillic|cyrl|devanagari|arabic|valencia|euro|(?:bold)?quot|ije\w+)))?"
)
_MODIFIER_OF_SCRIPT = {"Latn": "latin", "Cyrl": "cyrillic", "Deva": "devanagari", "Arab": "arabic"}
_SCRIPT_OF_MODIFIER = {name: script for script, name in _MODIFIER_OF_SCRIPT.items()} | {
    "latn": "Latn",
    "cyrl": "Cyrl",
    "ijekavianlatin": "Latn",
}


@lru_cache(maxsize=4096)
def _parse(code: str) -> "Language | None":
    text = unicodedata.normalize("NFKC", code).strip(" .")
    if not text or len(text) > 40:
        return None
    if locale := _POSIX_LOCALE.fullmatch(text):
        script = _SCRIPT_OF_MODIFIER.get((locale["modifier"] or "").lower())
        text = "-".join(filter(None, (locale["language"], script, locale["region"])))
    if re.fullmatch(r"[A-Za-z]{2,3}([-_][A-Za-z0-9]{2,8})*", text):
        return _by_tag(text)
    return _by_name(text)


def _by_tag(tag: str) -> "Language | None":
    import langcodes

    tag = re.sub(r"(?i)[-_]XX$", "", tag)  # mBART writes en_XX for "no region".
    try:
        language = langcodes.Language.get(tag).prefer_macrolanguage()
        literal = langcodes.Language.get(tag, normalize=False)
    except ValueError:
        return None
    # Data sets keep Dari apart from Persian and Twi from Akan, which the standard folds together.
    if literal.language in ("prs", "swc", "tw"):
        language = literal
    elif literal.language == "twi":
        language = literal.update_dict({"language": "tw"})
    if language.language and langcodes.tag_is_valid(language.language):
        return language
    return None


def _by_name(name: str) -> "Language | None":
    import langcodes

    try:
        language = langcodes.find(name)
    except (LookupError, ValueError):
        return None
    # The search also matches the start of a name in any language, which finds one in most words.
    full_names = (language.display_name(), language.language_name(), language.autonym())
    if _words(name) in map(_words, full_names):
        return language.prefer_macrolanguage()
    return None


def _words(name: str) -> set[str]:
    return set(re.findall(r"\w+", name.casefold()))


def _base(language: "Language") -> str:
    # Bokmål is what data sets mean by Norwegian.
    return "no" if language.language == "nb" else str(language.language)


def canonical(code: str) -> str:
    """A standard tag, with the script and region if `code` gives them. An unknown code is lower-cased."""
    language = _parse(code)
    if language is None:
        return unicodedata.normalize("NFC", code.strip()).casefold()
    return "-".join(filter(None, (language.language, language.script, language.territory)))


def posix_locale(code: str) -> str:
    """gettext's spelling: `pt_BR` for `pt-BR`, and `sr@latin` for `sr-Latn`."""
    language = _parse(code)
    if language is None or language.language not in _SEVERAL_SCRIPTS:
        return canonical(code).replace("-", "_")
    name = "_".join(filter(None, (language.language, language.territory)))
    modifier = _MODIFIER_OF_SCRIPT.get(language.script or "")
    return f"{name}@{modifier}" if modifier else name


def same_language(a: str, b: str) -> bool:
    """Whether two codes can name one language. Scripts and regions count only where both give them."""
    first, second = _parse(a), _parse(b)
    if first is None or second is None:
        return canonical(a) == canonical(b)
    if _base(first) != _base(second):
        return False
    if first.territory and second.territory and first.territory != second.territory:
        return False
    if (first.script or first.territory) and (second.script or second.territory):
        return first.maximize().script == second.maximize().script  # zh_TW implies Hant.
    return True


def fits_direction(given: tuple[str | None, str | None], own: tuple[str, str]) -> bool:
    """Whether a source and a target language can be a model's own. One that is not known fits any."""
    return all(
        not code or UNDETERMINED in (code, own_code) or same_language(code, own_code)
        for code, own_code in zip(given, own, strict=True)
    )


def english_name(code: str) -> str | None:
    """`German` for `de`, or None for an unknown code."""
    language = _parse(code)
    return language.language_name() if language else None


def script_of(code: str) -> str | None:
    """`Cyrl` for `ru`. None where the code leaves it open, as that of an unknown language does."""
    language = _parse(code)
    if language is None or language.language is None:
        return None
    if language.script is None and language.language in _SEVERAL_SCRIPTS:
        return None
    likely = language.maximize()
    # For a language that the tables lack, `maximize` answers as for English.
    return likely.script if language.script or likely.speaking_population() else None


@lru_cache(maxsize=4096)
def is_language(word: str) -> bool:
    """Whether a file ending or column name is probably a language. Most three-letter words are some code."""
    language = _parse(word)
    if language is None or word.lower() in _NOT_LANGUAGES:
        return False
    if language.variants and not language.is_valid():
        return False  # NO_QUERY is not Norwegian.
    if len(str(language.language)) == 2 or language.script:
        return True
    return language.speaking_population() >= _MIN_SPEAKERS


def matching(wanted: str, codes: Sequence[str]) -> list[int]:
    """Positions of the codes that fit `wanted` best: as typed, else the same tag, else the same language."""
    return (
        [i for i, code in enumerate(codes) if code == wanted]
        or [i for i, code in enumerate(codes) if canonical(code) == canonical(wanted)]
        or [i for i, code in enumerate(codes) if same_language(code, wanted)]
    )


def unify(counts: Mapping[str, int], side_by_side: Iterable[Set[str]] = ()) -> dict[str, str]:
    """Map each spelling to the most frequent spelling of its language.

    Variants that stand `side_by_side` in the data, such as columns `pt` and `pt-BR`, stay apart.
    """
    if len(counts) < 2:
        return {code: code for code in counts}

    families = defaultdict(list)
    for code in sorted(counts, key=lambda code: -counts[code]):
        language = _parse(code)
        families[_base(language) if language else canonical(code)].append(code)
    contrasts = list(side_by_side)
    spelling = {}
    for family in families.values():
        # Beside both zh_Hans and zh_Hant, a bare zh is neither of them.
        is_one = all(same_language(a, b) for a, b in combinations(family, 2))
        is_contrasted = any(
            len({canonical(code) for code in family if code in codes}) > 1 for codes in contrasts
        )
        usual: dict[str, str] = {}
        for code in family:
            variant = "" if is_one and not is_contrasted else canonical(code)
            spelling[code] = usual.setdefault(variant, code)
    return spelling
