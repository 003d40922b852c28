"""How each model family is told the languages: prefixes, language tokens and the decoder's start."""

import difflib
import re
from dataclasses import dataclass
from typing import Any

from glotfit.data.languages import canonical, english_name, same_language
from glotfit.errors import ModelError, SettingsError

UNKNOWN = "und"


@dataclass(frozen=True)
class Frame:
    """What surrounds a source and a target of one language pair, in training and ever after."""

    prefix: str
    before: tuple[int, ...]  # the source's ids
    after: tuple[int, ...]
    start: int  # the decoder's first input
    forced: int | None  # its first output


@dataclass(frozen=True)
class _Family:
    pattern: str  # of a language token; the group is its code
    spelling: str  # of a new one


_FAMILIES = {
    "MBart": _Family(r"([a-z]{2})_[A-Z]{2}", "{}_XX"),
    "MBart50": _Family(r"([a-z]{2})_[A-Z]{2}", "{}_XX"),
    "Nllb": _Family(r"([a-z]{3}_[A-Z][a-z]{3})", "{}_Xxxx"),
    "M2M100": _Family(r"__([a-z]{2,3})__", "__{}__"),
    "Marian": _Family(r">>(.+)<<", ">>{}<<"),
}
_OTHER = _Family(r"(?!)()", "<{}>")


class MissingLanguage(ModelError):
    def __init__(self, message: str, lang: str = "") -> None:
        super().__init__(message)
        self.lang = lang


class Framer:
    def __init__(
        self, task: str, model: Any, tokenizer: Any, prefix: str | None, added: dict[str, str]
    ) -> None:
        """`added` maps languages to the tokens that glotfit gave them."""
        self.task, self.config, self.tokenizer, self.prefix, self.added = (
            task,
            model.config,
            tokenizer,
            prefix,
            added,
        )
        self.kind = type(tokenizer).__name__.removesuffix("Fast").removesuffix("Tokenizer")
        self.family = _FAMILIES.get(self.kind, _OTHER)
        vocabulary = (
            [*tokenizer.get_vocab(), *getattr(tokenizer, "lang_token_to_id", ())]
            if self.kind in _FAMILIES
            else []
        )
        matches = (re.fullmatch(self.family.pattern, token) for token in vocabulary)
        self.tokens = dict(sorted((m[1], m[0]) for m in matches if m and m[0] not in added.values())) | added

    def frame(self, source: str, target: str) -> Frame:
        end, prefix = self.tokenizer.eos_token_id, self.prefix or ""
        start = getattr(self.config, "decoder_start_token_id", None)
        start = self.tokenizer.pad_token_id if start is None else start
        if self.kind == "Marian":
            return Frame(prefix, self._marian_target(source, target), (end,), start, None)
        if self.kind in _FAMILIES:
            source_id, target_id = self._token_id(source, "source"), self._token_id(target, "target")
            if self.kind == "MBart":
                return Frame(prefix, (), (end, source_id), target_id, None)
            if getattr(self.tokenizer, "legacy_behaviour", False):
                return Frame(prefix, (), (end, source_id), end, target_id)
            return Frame(prefix, (source_id,), (end,), end, target_id)
        # T5 and BART have no language tokens. They are told in words, and BART's texts begin with a mark.
        mark = tuple(self.tokenizer("")["input_ids"][:-1])
        prefix = self._instruction(source, target) if self.prefix is None else prefix
        return Frame(prefix, mark, (end,), start, mark[0] if mark else None)

    def _instruction(self, source: str, target: str) -> str:
        if self.task == "summarize":
            return "summarize: " if "t5" in self.config.model_type else ""
        if target == UNKNOWN:
            return "translate: "
        return (
            "translate "
            + ("" if source == UNKNOWN else f"{self._name(source)} ")
            + f"to {self._name(target)}: "
        )

    def _name(self, lang: str) -> str:
        name = self._find(lang) or english_name(lang)
        if name is None:
            raise self._missing(lang, f"{lang!r} is not a language code. Use one such as de, deu or de_DE.")
        return name

    def _marian_target(self, source: str, target: str) -> tuple[int, ...]:
        for side, lang in (("source", source), ("target", target)):
            own = getattr(self.tokenizer, f"{side}_lang", None) or ""
            # Longer codes may name a group of languages, which cannot be checked.
            fixed = len(own) == 2 and (side == "source" or not self.tokens.keys() - self.added.keys())
            if fixed and lang != UNKNOWN and not same_language(lang, own):
                if self._find(lang) is None:
                    raise self._missing(lang, f"This model's {side} language is {own}, not {lang}.")
            elif fixed and side == "target":
                return ()
        return (self._token_id(target, "target"),) if self.tokens else ()

    def _find(self, lang: str) -> str | None:
        if lang in self.tokens:
            return self.tokens[lang]
        exact = [code for code in self.tokens if canonical(code) == canonical(lang)]
        near = (
            exact
            or [code for code in self.tokens if same_language(code, lang)]
            or _likely(lang, list(self.tokens))
        )
        if len(near) > 1 and len(likely := _likely(lang, near)) != 1:
            raise ModelError(
                f"The language {lang} could be {' or '.join(near)} in this model. Give one of these codes."
            )
        return self.tokens[near[0] if len(near) == 1 else likely[0]] if near else None

    def _token_id(self, lang: str, side: str) -> int:
        if lang == UNKNOWN:
            raise SettingsError(
                f"This model must be told the {side} language. Add --{side}-lang, such as en."
            )
        token = self._find(lang)
        if token is None:
            nearest = ", ".join(difflib.get_close_matches(lang, self.tokens, n=3, cutoff=0))
            raise self._missing(
                lang, f"This model has no language {lang!r}. Its nearest codes are {nearest}."
            )
        return int(self.tokenizer.convert_tokens_to_ids(token))

    def _missing(self, lang: str, problem: str) -> MissingLanguage:
        return MissingLanguage(f"{problem}\nTo teach it a new language, train with --add-languages.", lang)

    def add(self, lang: str) -> int:
        """Give the language a token in the tokenizer, and return its id."""
        token = self.added[lang] = self.tokens[lang] = self.family.spelling.format(lang)
        # M2M100's tokenizer numbers its language tokens apart, and would give a new token one of their ids.
        self.tokenizer.add_tokens(
            [*getattr(self.tokenizer, "lang_token_to_id", ()), token], special_tokens=True
        )
        return int(self.tokenizer.convert_tokens_to_ids(token))


def _likely(lang: str, codes: list[str]) -> list[str]:
    """Those of `codes` that are the usual form of `lang`: zho_Hans for zh, arb_Arab for ar."""
    from langcodes import Language

    def usual(code: str) -> tuple[str | None, str | None] | None:
        try:
            language = Language.get(canonical(code)).prefer_macrolanguage().maximize()
        except ValueError:
            return None
        return language.language, language.script

    wanted = usual(lang) if english_name(lang) else None
    return [code for code in codes if wanted and usual(code) == wanted]
