"""Language codes in any spelling: `de`, `DE`, `deu`, `de_DE`, `deu_Latn`, `German`."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import combinations
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from langcodes import Language

# Valid ISO 639-3 codes that, in a file or column name, nearly always mean something else.
_NOT_LANGUAGES = frozenset(
    {"src", "tgt", "trg", "ref", "hyp", "raw", "tok", "dev", "val", "new", "bin", "pos"}
)
_MIN_SPEAKERS = 1_000_000


@lru_cache(maxsize=4096)
def _parse(code: str) -> "Language | None":
    import langcodes

    text = unicodedata.normalize("NFKC", code).strip(" .")
    if not text or len(text) > 40:
        return None
    if re.fullmatch(r"[A-Za-z]{2,3}([-_][A-Za-z0-9]{2,8})*", text):
        # mBART writes en_XX for "no region".
        tag = re.sub(r"(?i)[-_]XX$", "", text)
        try:
            language = langcodes.Language.get(tag).prefer_macrolanguage()
            literal = langcodes.Language.get(tag, normalize=False)
            # Data sets keep Dari apart from Persian and Twi from Akan, which the standard folds together.
            if literal.language in ("prs", "swc", "tw", "twi"):
                language = literal.update_dict({"language": "tw"}) if literal.language == "twi" else literal
        except ValueError:
            return None
        return language if language.language and langcodes.tag_is_valid(language.language) else None
    return _by_name(text)


def _by_name(name: str) -> "Language | None":
    import langcodes

    try:
        language = langcodes.find(name)
    except (LookupError, ValueError):
        return None
    # The search also matches the start of a name in any language, which finds one in most words.
    names = (language.display_name(), language.language_name(), language.autonym())
    known = {frozenset(re.findall(r"\w+", each.casefold())) for each in names}
    return (
        language.prefer_macrolanguage() if frozenset(re.findall(r"\w+", name.casefold())) in known else None
    )


def _base(language: "Language") -> str:
    # Bokmål is what data sets mean by Norwegian.
    return "no" if language.language == "nb" else str(language.language)


def canonical(code: str) -> str:
    """A standard tag, with the script and region if `code` gives them. An unknown code is lower-cased."""
    language = _parse(code)
    if language is None:
        return code.strip().casefold()
    return "-".join(filter(None, (language.language, language.script, language.territory)))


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


def english_name(code: str) -> str | None:
    language = _parse(code)
    return language.language_name() if language else None


@lru_cache(maxsize=4096)
def is_language(word: str) -> bool:
    """Whether a file ending or column name is probably a language. Most three-letter words are some code."""
    language = _parse(word)
    if language is None or word.lower() in _NOT_LANGUAGES:
        return False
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


def unify(counts: Mapping[str, int]) -> dict[str, str]:
    """Map each spelling to the most frequent spelling of its language."""
    if len(counts) < 2:
        return {code: code for code in counts}
    families = defaultdict(list)
    for code in sorted(counts, key=lambda code: -counts[code]):
        language = _parse(code)
        families[_base(language) if language else canonical(code)].append(code)
    spelling = {}
    for family in families.values():
        # Beside both zh_Hans and zh_Hant, a bare zh is neither of them.
        alike = all(same_language(a, b) for a, b in combinations(family, 2))
        first: dict[str, str] = {}
        for code in family:
            spelling[code] = first.setdefault("" if alike else canonical(code), code)
    return spelling
