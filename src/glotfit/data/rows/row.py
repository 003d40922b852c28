"""One example, in the same shape for every task and format."""

from dataclasses import dataclass, field
from typing import Any

UNDETERMINED = "und"
PAIR_TASKS = ("embed", "translate", "summarize")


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
    summary: bool = False
    file: str = ""
    line: int = 0
    keep: dict[str, Any] = field(default_factory=dict)
    problem: str | None = None

    @property
    def key(self) -> str:
        """What scores are grouped by: `de` for a text or a summary, `en-de` for other pairs."""
        return language_key(self.lang, self.target_lang, self.summary)


def language_key(lang: str, target_lang: str, summary: bool) -> str:
    return f"{lang}-{target_lang}" if target_lang and not summary else lang
