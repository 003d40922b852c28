"""Text that a trimmed model cannot read. Its answer would not be its run's, so it gives none.

Every function here leaves the rows of any other model as they are.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import pairwise

import numpy as np

from glotfit.data import Row, Split
from glotfit.data.findings import counted
from glotfit.errors import DataError
from glotfit.events import Notice, Notify
from glotfit.runs.records import ModelInfo

# A key of a trimmed model's record: the scripts of which it has every character.
SCRIPTS = "scripts"
# Unicode calls these letters or marks, but no script owns them.
_NO_SCRIPTS = ("COMBINING", "MODIFIER", "VARIATION", "FEMININE", "MASCULINE", "MICRO")
_FIX = "Use the run, or export it without --trim."


@cache
def script(character: str) -> str | None:
    """The first word of its Unicode name. None for digits, punctuation, symbols and combining accents."""
    if unicodedata.category(character)[0] not in "LM":
        return None
    words = unicodedata.name(character, "").replace("-", " ").split()
    name = next((word for word in words if word not in ("FULLWIDTH", "HALFWIDTH")), None)
    if name in _NO_SCRIPTS:
        return None
    return "CJK" if name == "IDEOGRAPHIC" else name


def script_title(name: str) -> str:
    return name if name == "CJK" else name.title()


def kept_scripts(info: ModelInfo) -> list[str] | None:
    """None for a model that has its whole vocabulary."""
    return (info.model_extra or {}).get(SCRIPTS)


def why_unreadable(row: Row, info: ModelInfo) -> str | None:
    """A reason in the form of `Row.problem`, or None if the model can read the row."""
    kept = kept_scripts(info)
    if kept is None:
        return None
    for text in (*row.texts, *row.targets):
        if name := _lost_script(text, kept):
            return f"it has words in the {script_title(name)} script, which this trimmed model cannot read"
    return None


def _lost_script(text: str, kept: list[str]) -> str | None:
    """One word may decide an answer, so one is enough. A lone letter among other words is a symbol."""
    if text.isascii() and "LATIN" in kept:
        return None
    # Tokenizers read ornate letters as plain ones. Normalising the whole text could take quadratic time.
    script_of = {character: script(unicodedata.normalize("NFKC", character)[0]) for character in set(text)}
    lost = {name for name in script_of.values() if name and name not in kept}
    if not lost:
        return None
    scripts = [script_of[character] for character in text]
    if lost.issuperset(filter(None, scripts)):
        return min(lost)
    return next((first for first, second in pairwise(scripts) if first in lost and second in lost), None)


def declining(rows: Iterable[Row], info: ModelInfo, notify: Notify) -> Iterator[Row]:
    """The rows, with a `problem` on each that the model cannot read. After the last, it says why."""
    reasons: Counter[str] = Counter()
    for row in rows:
        if not row.problem and (reason := why_unreadable(row, info)):
            row.problem = reason
            reasons[reason] += 1
        yield row
    for reason, count in reasons.items():
        notify(Notice(f"No prediction for {counted(count, 'row')}: {reason}. {_FIX}", warning=True))


def refusing(rows: Iterable[Row], info: ModelInfo) -> Iterator[Row]:
    """The rows, for a use that needs an answer to each. One that the model cannot read is an error."""
    for position, row in enumerate(rows):
        if reason := why_unreadable(row, info):
            where = f"{row.file}, line {row.line}" if row.file else f"The text at index {position:,}"
            raise DataError(f"{where}: {reason}.\n{_FIX}")
        yield row


def readable_part(split: Split, info: ModelInfo, notify: Notify) -> Split:
    """The rows that the model answers, which are all that it can be scored on."""
    if kept_scripts(info) is None:
        return split
    reasons = [why_unreadable(row, info) for row in split]
    if all(reasons):
        raise DataError(f"No row can be scored. Of the first, {reasons[0]}.\n{_FIX}")
    for reason, count in Counter(filter(None, reasons)).items():
        notify(Notice(f"The scores leave out {counted(count, 'row')}: {reason}. {_FIX}", warning=True))
    return split.part(np.array([reason is None for reason in reasons]))
