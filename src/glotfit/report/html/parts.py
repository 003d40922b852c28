"""What a section of the report is made of."""

from dataclasses import dataclass, field

from glotfit.report.html.charts import Chart

EXAMPLES = 10
NO_TEXTS = "The texts are left out of this run (--no-keep-texts)."


@dataclass(frozen=True)
class Table:
    titles: list[str]
    rows: list[list[str]]
    names: int = 1  # the first columns, which hold words and not numbers
    shades: list[list[float]] = field(default_factory=list)  # from 0 to 1, for each cell after the names
    caption: str = ""


@dataclass(frozen=True)
class Example:
    facts: list[tuple[str, str]]
    texts: list[tuple[str, str, str]]  # title, text, language


@dataclass(frozen=True)
class Section:
    title: str
    note: str = ""
    charts: list[Chart | None] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    examples: list[Example] = field(default_factory=list)
