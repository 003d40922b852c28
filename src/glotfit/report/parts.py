"""What the report is made of. The terminal and the card show tables too. Each escapes the strings itself."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, NamedTuple

from glotfit.data.languages import english_name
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
    narrow: "Table | None" = None  # what a phone shows in its place

    @property
    def own_words(self) -> list[str]:
        return [self.caption, *self.titles]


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
    tags: Sequence[str] = ()  # of the choices that it matches, in its section's filters


class Filter(NamedTuple):
    title: str
    choices: dict[str, str]  # each one's tag, and its words


@dataclass(frozen=True)
class Section:
    title: str
    note: str = ""
    charts: list[Chart | None] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    examples: list[Example] = field(default_factory=list)
    filters: list[Filter] | None = None  # with a list, only the first `EXAMPLES` show until the reader asks

    @property
    def own_words(self) -> list[str]:
        """All that it says, but for the data."""
        words = [self.title, self.note]
        words += [
            text for chart in self.charts if chart for text in (chart.title, chart.x_title, chart.caption)
        ]
        words += [text for table in self.tables for text in table.own_words]
        for example in self.examples[:1]:
            words += [*example.facts, *(quote.title for quote in example.quotes)]
        return words


@cache
def language_name(key: str) -> str:
    """Such as `Swahili (sw)` or `English to German (en-de)`. A code that names no language stays alone."""
    if not has_languages([key]):
        return key
    names = [english_name(code) for code in dict.fromkeys(pair_languages(key))]
    return f"{' to '.join(filter(None, names))} ({key})" if all(names) else key


def language_fact(key: str, title: str = "language") -> dict[str, str]:
    """An example's language among its facts, if it has one."""
    return {title: language_name(key)} if has_languages([key]) else {}


def pair_languages(key: str) -> tuple[str, str]:
    """The languages of a pair's two texts, from a key such as `en-de`, `de` or `pt-BR`."""
    source, _, target = key.partition("-")
    if target[:1].islower():
        return source, target
    return source, source  # in pt-BR, the second part is a region
