"""One example, in the same shape for every task and format."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from glotfit.terminal import SURROGATE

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
    soft_labels: tuple[
        float, ...
    ] = ()  # One for each of `labels`, when several columns hold shares of raters.
    id: str | None = None
    group: str | None = None
    by_source_lang: bool = False  # Whether a pair is scored under its source's language alone.
    extra: Any = None  # What a task's own row builder adds: strings, numbers, and tuples or dicts of them.
    second: str | None = None  # The second text of a pair that a classifier reads as one input.
    weight: float = 1.0  # In the training loss.
    file: str = ""
    line: int = 0
    by: str | None = None  # Its value in the column that `--by` names.
    detected: str = ""  # Its `key`, where a language of that was detected and not named.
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
        return self.detected or self.named_key

    @property
    def named_key(self) -> str:
        """The same by what the data says alone, with `und` for a language that it does not name."""
        return language_key(self.lang, self.target_lang, self.by_source_lang)


def text_row(texts: Sequence[str], lang: str, target_lang: str) -> Row:
    """The row for one text or a pair, as a program gives them."""
    first, *second = map(_without_surrogates, texts)
    row = Row(first, lang, target_lang=target_lang, second=second[0] if second else None)
    if not any(text.strip() for text in texts):
        row.problem = "it is empty"
    return row


def _without_surrogates(text: str) -> str:
    """No tokenizer takes them. The halves of a pair are joined, and a lone one becomes U+FFFD."""
    if not SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def language_key(lang: str, target_lang: str, by_source_lang: bool) -> str:
    if by_source_lang or not target_lang:
        return lang
    return f"{lang}-{target_lang}"
