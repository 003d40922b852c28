"""What a model wrote for a row, and the signs that something is wrong with it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import compress
from typing import NamedTuple

import numpy as np
import regex

from glotfit.data import Row
from glotfit.data.detection import identifier
from glotfit.data.findings import counted
from glotfit.data.languages import english_name, matching, script_of
from glotfit.data.rows.row import UNDETERMINED
from glotfit.data.rows.tally import Marks
from glotfit.tasks.seq2seq.languages import base_language
from glotfit.tokens import Cuts

GAP = "\ufffd"


@dataclass(frozen=True)
class Output:
    text: str
    tokens: int
    unfinished: bool  # it reached the length limit
    cut: bool = False  # the model did not read all of the source
    # Only a translation has the rest.
    faults: frozenset[str] = frozenset()  # keys of `FAULTS`
    with_gaps: str = ""  # the text with `GAP` for each unknown token, if it has any
    approved: bool = False  # all of it is from the memory
    missed_terms: tuple[tuple[str, str], ...] = ()  # each with the translation that the glossary asks for

    @property
    def broken_words(self) -> set[str]:
        return {word for word in _WORD_WITH_GAPS.findall(self.with_gaps) if GAP in word and word != GAP}

    def has_remains_of(self, damaged: "Output") -> bool:
        """Whether it only leaves out the character that the other lacks."""
        remains = {word.replace(GAP, "") for word in damaged.broken_words}
        return not remains.isdisjoint(_WORD.findall(self.text))

    def filled_from(self, other: "Output") -> "Output | None":
        """With a capital in its one gap, if the other has that word with the small letter, as öffnen."""
        for word in _WORD.findall(other.text) if self.with_gaps.count(GAP) == 1 else []:
            if GAP + word[1:] in self.broken_words and word[0].islower() and not word[0].isascii():
                text = self.with_gaps.replace(GAP, word[0].upper())
                return replace(self, text=text, faults=self.faults - {"unknown_token"}, with_gaps="")
        return None


class Fault(NamedTuple):
    title: str
    words: str  # that follow "3 translations"
    reason: str  # for one row


# By the key under which each is counted in metrics.json. A row's reason is that of its first.
FAULTS = {
    "code": Fault("Code", "with a line of code, which is kept as it is", "it looks like code"),
    "loops": Fault(
        "Looping", "with a loop, in which the same words come again and again", "the output loops"
    ),
    "empty": Fault("Empty", "with a sentence for which the model wrote no word", "the output is empty"),
    "unknown_token": Fault(
        "Missing a character",
        "with a gap where the model's vocabulary lacks a character, as T5's lacks Ä",
        "the model cannot write one of its characters",
    ),
    "wrong_script": Fault(
        "In the wrong script",
        "in the wrong script for the target language",
        "the output is in another script",
    ),
    "wrong_language": Fault(
        "In the wrong language", "in another language than the target", "the output is in another language"
    ),
    "cut_off": Fault("Cut off", "that the length limit cut off", "the output does not end"),
    "changed": Fault(
        "Changing what is not words",
        "whose placeholders, symbols, numbers or code differ from the source's",
        "the output changes a placeholder, a symbol, a number or code",
    ),
    "repaired": Fault(
        "Repaired",
        "repaired, as the model lost or misplaced a placeholder. Check the word order",
        "it was translated piece by piece",
    ),
    "searched_again": Fault(
        "From a second search",
        "from a second search, as the model's first choice was damaged. Check the meaning",
        "it is the model's second choice",
    ),
    "copies": Fault(
        "Copied",
        "with a copy of a source sentence, which is right only for names and the like",
        "the output is a copy of the source",
    ),
    "missed_terms": Fault("Missing a term", "without a term of the glossary", "a term is missing"),
    "untranslated": Fault(
        "Untranslated",
        "left untranslated, wholly or in part, for lack of a sound output",
        "there is no sound output",
    ),
}
# An output with one of these is not written.
DAMAGE = frozenset(
    {"loops", "empty", "unknown_token", "wrong_script", "wrong_language", "cut_off", "changed"}
)

# Four times the same word or more, or three times the same phrase.
_LOOP = regex.compile(r"(?s)(.{3,14}?)\1{3,}|(.{15,200}?)\2{2,}")
_LOOP_OF_SIGNS = regex.compile(r"([^\w\s]{1,3})(?: ?\1){3,}+")
_DOUBLED = regex.compile(r"(.{3,60}? )\1++")  # as a model answers a single word
_WORD = regex.compile(r"[\p{L}\p{M}]+")
_PLAIN_WORD = regex.compile(r"""(?<![^\s("“„«¿¡])\p{L}[\p{L}\p{M}'’-]*+(?=[.,;:!?)"”“»]*+(?!\S))""")
_WORD_WITH_GAPS = regex.compile(rf"[\w{GAP}]+")
_NO_WORD = regex.compile(r"\W+")
_LETTER = regex.compile(r"\p{L}")
# An output is in another language if it has so many words, and favours that language by so many nats.
_LEAST_WORDS = 4
_OTHER_LANGUAGE_ODDS = 4.0
# The Unicode scripts of those writing systems that are not one script.
_MIXED_SCRIPTS = {
    "Hans": ["Han"],
    "Hant": ["Han"],
    "Jpan": ["Han", "Hiragana", "Katakana"],
    "Kore": ["Han", "Hangul"],
    "Aran": ["Arabic"],
}


def faults_of_rows(rows: Sequence[Row], outputs: Sequence[str]) -> list[set[str]]:
    """The signs that each output is no translation of its row's text, which is what the model read."""
    faults = []
    by_lang: dict[str, list[int]] = defaultdict(list)
    for position, (row, output) in enumerate(zip(rows, outputs, strict=True)):
        may_copy = row.lang != UNDETERMINED and base_language(row.lang) == base_language(row.target_lang)
        faults.append(faults_of(row.text, output, row.target_lang, may_copy))
        if not faults[-1] - {"copies"} and not may_copy:
            by_lang[row.target_lang].append(position)
    for lang, positions in by_lang.items():
        is_other = _in_other_language(
            [rows[at].text for at in positions], [outputs[at] for at in positions], lang
        )
        for position in compress(positions, is_other):
            faults[position].add("wrong_language")
    return faults


def faults_of(source: str, output: str, target_lang: str, may_copy: bool) -> set[str]:
    """Those that show without detecting a language. `may_copy` is for a pair within one language."""
    if not output.strip():
        return {"empty"}
    if output.casefold().split() == source.casefold().split():
        if may_copy or not _LETTER.search(source):
            return set()
        # Names and single words are often the same in two languages, and any script takes Latin ones.
        is_phrase = any(word.islower() for word in _PLAIN_WORD.findall(output)[1:])
        is_foreign = not output.isascii() and _is_in_wrong_script(source, output, target_lang)
        return {"copies", "wrong_language"} if is_phrase or is_foreign else {"copies"}
    faults = set()
    if (_loops(output) and not _loops(source)) or looping_signs(source, output):
        faults.add("loops")
    elif _LETTER.search(source) and not any(map(str.isalnum, output)):
        faults.add("empty")
    if _is_in_wrong_script(source, output, target_lang):
        faults.add("wrong_script")
    return faults


def _loops(text: str) -> bool:
    words = _NO_WORD.sub(" ", f"{text.casefold()} ")
    loops = [*_LOOP.finditer(words), *filter(None, [_DOUBLED.fullmatch(words.lstrip())])]
    return any(_LETTER.search(loop[0]) for loop in loops)


def looping_signs(source: str, output: str) -> set[str]:
    """Those that come again and again, as in a run of dashes, unless the source has such a run."""
    return set() if _LOOP_OF_SIGNS.search(source) else set("".join(_LOOP_OF_SIGNS.findall(output)))


def _in_other_language(sources: Sequence[str], outputs: Sequence[str], target_lang: str) -> list[bool]:
    """For each output, whether it is clearly not in the target language. A short one never is."""
    texts = [_telling_words(source, output) for source, output in zip(sources, outputs, strict=True)]
    judged = [position for position, words in enumerate(texts) if len(words) >= _LEAST_WORDS]
    is_other = np.zeros(len(outputs), bool)
    if judged and (columns := _columns_of(target_lang)):
        evidence = identifier().evidence([" ".join(texts[position]) for position in judged])
        is_other[judged] = evidence.max(1) - evidence[:, columns].max(1) >= _OTHER_LANGUAGE_ODDS
    return list(is_other.tolist())


def _telling_words(source: str, output: str) -> list[str]:
    """Without acronyms, code and the source's names, which are the same in any language."""
    names = {word for word in _WORD.findall(source) if not word.islower()}
    return [word for word in _PLAIN_WORD.findall(output) if not word.isupper() and word not in names]


@lru_cache(maxsize=1024)
def _columns_of(lang: str) -> list[int]:
    """The language's places in the detector. Empty if that does not know it."""
    if english_name(lang) is None or lang == UNDETERMINED:
        return []
    return matching(base_language(lang), identifier().codes.tolist())


def _is_in_wrong_script(source: str, output: str, target_lang: str) -> bool:
    """Names keep their script, so words from the source count only where there are no others."""
    script_letter = letter_of(target_lang)
    if script_letter is None:
        return False
    words = _WORD.findall(output)
    from_source = set(_WORD.findall(source))
    letters = "".join([word for word in words if word not in from_source] or words)
    return 2 * len(script_letter.findall(letters)) < len(_LETTER.findall(letters))


@lru_cache(maxsize=1024)
def letter_of(lang: str) -> regex.Pattern[str] | None:
    """What matches a letter of the language's script, if it has only one."""
    script = script_of(lang)
    if script is None:
        return None
    scripts = "".join(rf"\p{{Script_Extensions={name}}}" for name in _MIXED_SCRIPTS.get(script, [script]))
    try:
        return regex.compile(f"[{scripts}]")
    except regex.error:  # a script that Unicode does not have
        return None


def reason_of(output: Output) -> str | None:
    """Why a translation was not made, or needs a look."""
    if not output.faults & {"untranslated", "repaired", "searched_again", *DAMAGE}:
        return None
    return next(fault.reason for name, fault in FAULTS.items() if name in output.faults)


class OutputWarnings:
    """Counts the outputs of one command that the user should know of."""

    def __init__(self) -> None:
        self.cuts = Cuts()
        self.unfinished = 0
        self.faults: dict[str, Marks] = defaultdict(Marks)

    def add(self, key: str, row: Row, output: Output) -> None:
        """`key` is the language that a cut source is counted under."""
        self.cuts.add([key], [output.cut])
        self.unfinished += output.unfinished
        for fault in output.faults:
            self.faults[fault].add(row.file, row.line)

    def limit_messages(self, max_length: int) -> list[str]:
        messages = self.cuts.messages("sources", max_length)
        if self.unfinished:
            messages.append(
                f"{self.unfinished:,} outputs reached the length limit unfinished (--max-output-length)."
            )
        return messages

    def fault_messages(self) -> list[str]:
        """Each names the first lines that it is about, and quotes no text."""
        messages = []
        for name, fault in FAULTS.items():
            marks = self.faults[name]
            if marks.count:
                message = f"{counted(marks.count, 'translation')} {fault.words}."
                messages.append(marks.finding("warning", message).message if marks.file else message)
        return messages
