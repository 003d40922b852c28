"""How each model family is told the languages: prefixes, language tokens and the decoder's start."""

import difflib
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from glotfit.data.languages import canonical, english_name, same_language
from glotfit.data.rows.row import UNDETERMINED
from glotfit.errors import ModelError, SettingsError
from glotfit.predictor import Direction
from glotfit.tasks.seq2seq.info import Seq2SeqInfo
from glotfit.tasks.seq2seq.languages import CACHED_DIRECTIONS, best_matches, is_one_language, variants
from glotfit.tokens import bare_ids, call_tokenizer


@dataclass(frozen=True)
class Frame:
    """What surrounds a source and a target of one language pair, in training and ever after."""

    prefix: str  # text before the source
    before: tuple[int, ...]  # ids before the source's
    after: tuple[int, ...]  # ids after the source's
    start: int  # the decoder's first input
    forced: int | None  # the decoder's first output

    @property
    def target_start(self) -> list[int]:
        """The ids before the target's."""
        if self.forced is None:
            return [self.start]
        return [self.start, self.forced]


@dataclass(frozen=True)
class _LanguageTokens:
    pattern: str  # of a language token; the group is its code
    template: str  # of a new one


# By the name of the tokenizer's class. Other families are told the languages in words.
_FAMILIES = {
    "MBart": _LanguageTokens(r"([a-z]{2})_[A-Z]{2}", "{}_XX"),
    "MBart50": _LanguageTokens(r"([a-z]{2})_[A-Z]{2}", "{}_XX"),
    "Nllb": _LanguageTokens(r"([a-z]{3}_[A-Z][a-z]{3})", "{}_Xxxx"),
    "M2M100": _LanguageTokens(r"__([a-z]{2,3})__", "__{}__"),
    "Marian": _LanguageTokens(r">>(.+)<<", ">>{}<<"),
}
_TEMPLATE_AMONG_WORDS = "<{}>"
_T5_TASK = re.compile(r"translation_(\w+)_to_(\w+)")


class MissingLanguage(ModelError):
    def __init__(self, message: str, lang: str = "") -> None:
        super().__init__(message)
        self.lang = lang


def missing_language(lang: str, problem: str) -> MissingLanguage:
    """The error for a language that `--add-languages` could add."""
    return MissingLanguage(f"{problem}\nTo teach it a new language, train with --add-languages.", lang)


def unknown_code(lang: str) -> MissingLanguage:
    """The error for a code that names no language."""
    return missing_language(lang, f"{lang!r} is not a language code. Use one such as de, deu or de_DE.")


def tokenizer_family(tokenizer: Any) -> str:
    """Such as "MBart50" or "Marian"."""
    return type(tokenizer).__name__.removesuffix("Fast").removesuffix("Tokenizer")


class StoredFrames:
    """The frames in a model's record. An export has no others, as it lacks the library's configuration."""

    def __init__(self, info: Seq2SeqInfo) -> None:
        self._directions = info.pairs
        self._frames = info.frames

    def frame(self, source: str, target: str) -> Frame:
        if (source, target) not in self._directions:
            raise SettingsError(
                f"This export has the language pairs {', '.join(self._frames)}, and not {source}-{target}.\n"
                "Give one of them with --source-lang and --target-lang."
            )
        stored = self._frames[f"{source}-{target}"]
        before, after = tuple(stored["before"]), tuple(stored["after"])
        return Frame(stored["prefix"], before, after, stored["start"], stored["forced"])


class Framer:
    """Finds the `Frame` of a language pair for one model."""

    def __init__(
        self,
        config: Any,
        tokenizer: Any,
        translates: bool,
        prefix: str | None,
        added: dict[str, str],
        generation: Any = None,
    ) -> None:
        """`prefix` is the user's own. `added` maps languages to the tokens that glotfit gave them.

        A model that glotfit did not train has its own `generation` settings, which say how its outputs begin.
        """
        self.generation = generation
        self.config = config
        self.tokenizer = tokenizer
        self.translates = translates
        self.prefix = prefix
        self.added = added
        self.family = tokenizer_family(tokenizer)
        self.tokens = self._native_tokens() | added  # by language code
        self.frame = lru_cache(CACHED_DIRECTIONS)(self._find_frame)

    def _native_tokens(self) -> dict[str, str]:
        if self.family not in _FAMILIES:
            return {}
        pattern = re.compile(_FAMILIES[self.family].pattern)
        found = []
        for token in [*self.tokenizer.get_vocab(), *self._tokens_outside_vocabulary()]:
            match = pattern.fullmatch(token)
            if match and token not in self.added.values():
                found.append((match[1], token))
        return dict(sorted(found))

    def _tokens_outside_vocabulary(self) -> list[str]:
        """M2M100's tokenizer numbers its language tokens apart."""
        return list(getattr(self.tokenizer, "lang_token_to_id", ()))

    @property
    def can_name_languages(self) -> bool:
        """False where the languages would be told in words, and the user's prefix replaces those."""
        return self.family in _FAMILIES or self.prefix is None

    def _find_frame(self, source: str, target: str) -> Frame:
        """Raises `MissingLanguage` for a language that the model cannot be told."""
        prefix = self.prefix or ""
        eos = self.tokenizer.eos_token_id
        start = getattr(self.generation, "decoder_start_token_id", None)
        if start is None:
            start = getattr(self.config, "decoder_start_token_id", None)
        if start is None:
            start = self.tokenizer.pad_token_id

        if self.family == "Marian":
            self._check_marian_source(source)
            return Frame(prefix, self._marian_target(target), (eos,), start, None)
        if self.family in _FAMILIES:
            source_id = self._token_id(source, "source")
            target_id = self._token_id(target, "target")
            if self.family == "MBart":
                return Frame(prefix, (), (eos, source_id), target_id, None)
            if getattr(self.tokenizer, "legacy_behaviour", False):
                return Frame(prefix, (), (eos, source_id), eos, target_id)
            return Frame(prefix, (source_id,), (eos,), eos, target_id)

        # T5 and BART have no language tokens. BART's texts begin with a BOS token, and T5's do not.
        if self.prefix is None:
            prefix = self._instruction(source, target)
        bos = tuple(call_tokenizer(self.tokenizer, None, text="")["input_ids"][:-1])
        if self.generation:
            return Frame(prefix, bos, (eos,), start, self.generation.forced_bos_token_id)
        return Frame(prefix, bos, (eos,), start, bos[0] if bos else None)

    def _instruction(self, source: str, target: str) -> str:
        if not self.translates:
            return "summarize: " if "t5" in self.config.model_type else ""
        if target == UNDETERMINED:
            return "translate: "
        if source == UNDETERMINED:
            return f"translate to {self._name(target)}: "
        return f"translate {self._name(source)} to {self._name(target)}: "

    def _name(self, lang: str) -> str:
        name = self._token(lang) or english_name(lang)
        if name is None:
            raise unknown_code(lang)
        return name

    def native_directions(self) -> list[Direction]:
        """The language pairs that the model was made for, if its files name them."""
        if not self.translates:
            return []
        if self.family != "Marian":
            tasks = getattr(self.config, "task_specific_params", None) or {}
            return [(match[1], match[2]) for match in map(_T5_TASK.fullmatch, tasks) if match]
        source = self._marian_language("source")
        targets = [self._usual_code(code) for code in self.tokens] or [self._marian_language("target")]
        return [(source or UNDETERMINED, target) for target in targets if target]

    def _usual_code(self, code: str) -> str:
        """de for deu, if that finds the same token."""
        usual = canonical(code)
        return usual if best_matches(usual, list(self.tokens)) == [code] else code

    def _marian_language(self, side: str) -> str | None:
        """The one language that the model was made for. None for a group."""
        code = getattr(self.tokenizer, f"{side}_lang", None) or ""
        return canonical(code) if is_one_language(code) else None

    def _check_marian_source(self, source: str) -> None:
        model_source = self._marian_language("source")
        if model_source is None or source == UNDETERMINED or same_language(source, model_source):
            return
        if self._token(source) is None:
            raise missing_language(source, f"This model's source language is {model_source}, not {source}.")

    def _marian_target(self, target: str) -> tuple[int, ...]:
        """A model with several targets is told which by a token before the source."""
        model_target = self._marian_language("target")
        had_tokens = bool(self.tokens.keys() - self.added.keys())
        if model_target and not had_tokens and target not in self.added:
            if target == UNDETERMINED or same_language(target, model_target):
                return ()
            if self._token(target) is None:
                raise missing_language(
                    target, f"This model's target language is {model_target}, not {target}."
                )
        if not self.tokens:
            return ()
        return (self._token_id(target, "target"),)

    def code(self, lang: str) -> str | None:
        """The model's own code for a language, if it has a token for it."""
        known = list(self.tokens)
        matches = best_matches(lang, known)
        if not matches and self.family == "Nllb":
            matches = variants(lang, known)
        if len(matches) > 1:
            # The model's own token is for the language as a whole, and an added one for one form of it.
            matches = [code for code in matches if code not in self.added] or matches
        if len(matches) > 1:
            raise ModelError(
                f"The language {lang} could be {' or '.join(matches)} in this model. Give one of these codes."
            )
        return matches[0] if matches else None

    def _token(self, lang: str) -> str | None:
        code = self.code(lang)
        return None if code is None else self.tokens[code]

    def _token_id(self, lang: str, side: str) -> int:
        if lang == UNDETERMINED:
            raise SettingsError(
                f"This model must be told the {side} language. Add --{side}-lang, such as en."
            )
        token = self._token(lang)
        if token is None:
            nearest = ", ".join(difflib.get_close_matches(lang, self.tokens, n=3, cutoff=0))
            raise missing_language(
                lang, f"This model has no language {lang!r}. Its nearest codes are {nearest}."
            )
        return int(self.tokenizer.convert_tokens_to_ids(token))

    def naming_ids(self, lang: str) -> list[int]:
        """The ids that stand for a language so far: its token, or its name in words, or none."""
        if token := self._token(lang):
            return [self.tokenizer.convert_tokens_to_ids(token)]
        if self.family in _FAMILIES:
            return []
        return bare_ids(self.tokenizer, self._name(lang))

    def add(self, lang: str) -> int:
        """Give the language a token in the tokenizer, and return its id."""
        family = _FAMILIES.get(self.family)
        token = (family.template if family else _TEMPLATE_AMONG_WORDS).format(lang)
        self.added[lang] = token
        self.tokens[lang] = token
        self.frame.cache_clear()
        # Unless M2M100's own tokens are added first, the new one would get the id of one of them.
        self.tokenizer.add_tokens([*self._tokens_outside_vocabulary(), token], special_tokens=True)
        return int(self.tokenizer.convert_tokens_to_ids(token))
