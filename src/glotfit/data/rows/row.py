"""One example, in the same shape for every task and format."""

from dataclasses import dataclass, field
from typing import Any

UNDETERMINED = "und"


@dataclass(slots=True)
class Row:
    """A text, a pair of texts or a document, with where it came from."""

    text: str
    lang: str = UNDETERMINED
    targets: tuple[str, ...] = ()  # The first is the training target, the rest are further references.
    target_lang: str = ""  # Empty for a single text.
    negatives: tuple[str, ...] = ()
    score: float | None = None
    labels: tuple[str, ...] = ()  # Read them through LabelSpace.encode.
    shares: tuple[float, ...] = ()  # One for each of `labels`, when several columns hold shares of raters.
    id: str | None = None
    group: str | None = None
    by_source_lang: bool = False  # Whether a pair is scored under its source's language alone.
    extra: Any = None  # What a task's own row builder adds: strings, numbers, and tuples or dicts of them.
    second: str | None = None  # The second text of a pair that a classifier reads as one input.
    weight: float = 1.0  # In the training loss.
    file: str = ""
    line: int = 0
    by: str | None = None  # Its value in the column that `--by` names.
    keep: dict[str, Any] = field(default_factory=dict)
    problem: str | None = None

    @property
    def texts(self) -> tuple[str, ...]:
        """What a classifier reads: two texts, or one. Half a pair is a lone text."""
        if not self.second or self.second.isspace():
            return (self.text,)
        if not self.text or self.text.isspace():
            return (self.second,)
        return self.text, self.second

    @property
    def key(self) -> str:
        """What scores are grouped by: a language such as `de`, or two such as `en-de`."""
        return language_key(self.lang, self.target_lang, self.by_source_lang)


def language_key(lang: str, target_lang: str, by_source_lang: bool) -> str:
    if by_source_lang or not target_lang:
        return lang
    return f"{lang}-{target_lang}"
