"""What the report is made of. The terminal and the card show tables too. Each escapes the strings itself."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from glotfit.metrics.groups import has_languages
from glotfit.report.html.charts import Chart

EXAMPLES = 10
NO_TEXTS = "The texts are left out of this run (--no-keep-texts)."


@dataclass(frozen=True)
class Remark:
    tone: Literal["good", "bad", "plain"]
    text: str


@dataclass(frozen=True)
class Table:
    titles: list[str]
    rows: list[list[str]]
    word_columns: int = 1  # the first columns, which hold words and not numbers
    shades: list[list[float]] = field(default_factory=list)  # from 0 to 1, for each cell with a number
    caption: str = ""


class Mark(NamedTuple):
    """A part of a text to highlight, by its characters."""

    start: int
    end: int
    label: str


class Quote(NamedTuple):
    """A text from the data, or one that the model wrote."""

    title: str
    text: str
    lang: str = ""
    mark: Mark | None = None
    words: Sequence[tuple[int, int]] = ()  # to highlight without a label: each start and end, in order


@dataclass(frozen=True)
class Example:
    facts: dict[str, str]
    quotes: list[Quote]


@dataclass(frozen=True)
class Section:
    title: str
    note: str = ""
    charts: list[Chart | None] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    examples: list[Example] = field(default_factory=list)


def language_fact(key: str, title: str = "language") -> dict[str, str]:
    """An example's language among its facts, if it has one."""
    return {title: key} if has_languages([key]) else {}


def pair_languages(key: str) -> tuple[str, str]:
    """The languages of a pair's two texts, from a key such as `en-de`, `de` or `pt-BR`."""
    source, _, target = key.partition("-")
    if target[:1].islower():
        return source, target
    return source, source  # in pt-BR, the second part is a region
