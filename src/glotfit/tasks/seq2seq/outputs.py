"""What a model wrote for a row, and the signs that something is wrong with it."""

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import regex

from glotfit.data import Row
from glotfit.data.findings import counted
from glotfit.data.languages import script_of
from glotfit.data.rows.tally import Marks
from glotfit.tokens import Cuts


@dataclass(frozen=True)
class Output:
    text: str
    tokens: int
    unfinished: bool  # it reached the length limit
    cut: bool = False  # the model did not read all of the source
    faults: frozenset[str] = frozenset()  # keys of `FAULTS`, which only a translation has


class Fault(NamedTuple):
    title: str
    words: str  # that follow "3 translations"


# By the key under which each is counted in metrics.json.
FAULTS = {
    "loops": Fault("Looping", "with a loop, in which the same words come again and again"),
    "empty": Fault("Empty", "with a sentence for which the model wrote nothing"),
    "copies": Fault("Copied", "with a copy of a source sentence, which is right only for names and the like"),
    "wrong_script": Fault("In the wrong script", "in the wrong script for the target language"),
    "unknown_token": Fault(
        "Missing a character", "with a gap where the model's vocabulary lacks a character, as T5's lacks Ä"
    ),
    "repaired": Fault(
        "Repaired", "repaired, as the model lost or misplaced a placeholder. Check the word order"
    ),
    "untranslated": Fault("Untranslated", "left untranslated, wholly or in part, for lack of a sound output"),
}

# Four times the same word or more, or three times the same phrase.
_LOOP = regex.compile(r"(?s)(.{3,14}?)\1{3,}|(.{15,200}?)\2{2,}")
_WORD = regex.compile(r"[\p{L}\p{M}]+")
_NO_WORD = regex.compile(r"\W+")
_LETTER = regex.compile(r"\p{L}")
# The Unicode scripts of those writing systems that are not one script.
_MIXED_SCRIPTS = {
    "Hans": ["Han"],
    "Hant": ["Han"],
    "Jpan": ["Han", "Hiragana", "Katakana"],
    "Kore": ["Han", "Hangul"],
    "Aran": ["Arabic"],
}


def faults_of(source: str, output: str, target_lang: str, may_copy: bool) -> set[str]:
    """The signs that an output is no translation of `source`, which is what the model read.

    `may_copy` is for a pair within one language.
    """
    if not output.strip():
        return {"empty"}
    if output.casefold().split() == source.casefold().split():
        return set() if may_copy or not _LETTER.search(source) else {"copies"}
    faults = set()
    if _loops(output) and not _loops(source):
        faults.add("loops")
    if _is_in_wrong_script(source, output, target_lang):
        faults.add("wrong_script")
    return faults


def _loops(text: str) -> bool:
    words = _NO_WORD.sub(" ", f"{text.casefold()} ")
    return any(_LETTER.search(loop[0]) for loop in _LOOP.finditer(words))


def _is_in_wrong_script(source: str, output: str, target_lang: str) -> bool:
    """Names keep their script, so words from the source count only where there are no others."""
    script_letter = _letter_of(target_lang)
    if script_letter is None:
        return False
    words = _WORD.findall(output)
    from_source = set(_WORD.findall(source))
    letters = "".join([word for word in words if word not in from_source] or words)
    return 2 * len(script_letter.findall(letters)) < len(_LETTER.findall(letters))


@lru_cache(maxsize=1024)
def _letter_of(lang: str) -> regex.Pattern[str] | None:
    script = script_of(lang)
    if script is None:
        return None
    scripts = "".join(rf"\p{{Script_Extensions={name}}}" for name in _MIXED_SCRIPTS.get(script, [script]))
    try:
        return regex.compile(f"[{scripts}]")
    except regex.error:  # a script that Unicode does not have
        return None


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
