"""Language pairs, and matching the user's language codes to a model's."""

from collections.abc import Sequence
from functools import lru_cache

from glotfit.data.languages import canonical, english_name, fits_direction, same_language
from glotfit.data.rows.row import UNDETERMINED
from glotfit.errors import SettingsError
from glotfit.predictor import Direction

# There is a limit, as a server's clients can name any languages.
CACHED_DIRECTIONS = 4096


@lru_cache(CACHED_DIRECTIONS)
def complete_direction(given: Direction, trained: tuple[Direction, ...]) -> Direction:
    """A language that is not given is the run's own, if that leaves one choice."""
    if given in trained or not trained:
        return given
    source, target = given
    fitting = [direction for direction in trained if fits_direction(given, direction)]
    if len(fitting) == 1:
        return fitting[0]
    candidates = fitting or trained
    if source == UNDETERMINED:
        source = _only_language({direction[0] for direction in candidates}, "source")
    if target == UNDETERMINED:
        target = _only_language({direction[1] for direction in candidates}, "target")
    return source, target


def _only_language(langs: set[str], side: str) -> str:
    if len(langs) > 1:
        raise SettingsError(
            f"This run has the {side} languages {', '.join(sorted(langs))}. Choose with --{side}-lang."
        )
    return langs.pop()


def base_language(lang: str) -> str:
    """The standard code without its script and region: zh for zho_Hant."""
    return canonical(lang).partition("-")[0]


def best_matches(lang: str, known: Sequence[str]) -> list[str]:
    """The codes among `known` that fit `lang` best. Several mean that it is ambiguous."""
    if lang in known:
        return [lang]
    matches = [code for code in known if canonical(code) == canonical(lang)]
    if not matches:
        matches = [code for code in known if same_language(code, lang)]
    if not matches:
        return _usual_forms(lang, known)
    return _usual_forms(lang, matches) or matches


def variants(lang: str, known: Sequence[str]) -> list[str]:
    """The codes among `known` that are members of the macrolanguage `lang`: pbt_Arab for ps."""
    from langcodes.data_dicts import MACROLANGUAGES

    members = {}  # by the code that each would have under its macrolanguage's name
    for code in known:
        language, separator, script = code.partition("_")
        if MACROLANGUAGES.get(language) == base_language(lang):
            members[code] = base_language(lang) + separator + script
    matches = best_matches(lang, list(members.values()))
    return [code for code, renamed in members.items() if renamed in matches]


def _usual_forms(lang: str, known: Sequence[str]) -> list[str]:
    """The codes that are the usual form of `lang`: zho_Hans for zh, arb_Arab for ar."""
    wanted = _language_and_script(lang) if english_name(lang) else None
    if wanted is None:
        return []
    return [code for code in known if _language_and_script(code) == wanted]


def _language_and_script(code: str) -> tuple[str | None, str | None] | None:
    """With the likeliest script if the code names none. None if it is no valid code."""
    from langcodes import Language

    try:
        language = Language.get(canonical(code)).prefer_macrolanguage().maximize()
    except ValueError:
        return None
    return language.language, language.script
