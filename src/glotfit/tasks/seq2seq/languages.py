"""Language pairs, and matching the user's language codes to a model's."""

from collections.abc import Sequence
from functools import cache, lru_cache

from glotfit.data.languages import canonical, english_name, fits_direction, same_language
from glotfit.data.rows.row import UNDETERMINED
from glotfit.errors import SettingsError
from glotfit.predictor import Direction
from glotfit.terminal import excerpt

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


def require_direction(direction: Direction, own: Sequence[Direction]) -> None:
    """Asked for another pair than its `own`, a model writes some language that it knows."""
    if not own or direction in own:
        return
    source, target = direction
    # British English is as good a source as American.
    if not any(fits_direction((base_language(source), target), pair) for pair in own):
        raise SettingsError(
            f"This model does not translate {excerpt(f'{source}-{target}')}. "
            f"Its language pairs are {', '.join(map('-'.join, own))}.\n"
            "Choose one with --source-lang and --target-lang, or train a model for the new pair."
        )


def _only_language(langs: set[str], side: str) -> str:
    if len(langs) > 1:
        raise SettingsError(
            f"This model has the {side} languages {', '.join(sorted(langs))}. Choose with --{side}-lang."
        )
    return langs.pop()


@lru_cache(CACHED_DIRECTIONS)
def base_language(lang: str) -> str:
    """The standard code without its script and region: zh for zho_Hant."""
    return canonical(lang).partition("-")[0]


def is_one_language(code: str) -> bool:
    """Unlike the name of a group, as OPUS-MT's gem, ROMANCE and mul are."""
    if len(code) == 2:
        return True
    return code.islower() and english_name(code) is not None and code not in _groups()


@cache
def _groups() -> frozenset[str]:
    from langcodes.registry_parser import parse_registry

    scopes = ("collection", "special")
    return frozenset(entry["Subtag"] for entry in parse_registry() if entry.get("Scope") in scopes)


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
