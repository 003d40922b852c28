"""What a column's first values say about its role."""

import re
from collections import Counter
from functools import cached_property

from glotfit.data.columns import names
from glotfit.data.formats.table import Table, as_number, as_text
from glotfit.data.languages import is_language
from glotfit.data.rows.labels import clean_label, share

_ADDRESS_OR_DATE = re.compile(
    r"(https?://|www\.)\S+|[\d\s:/.,+TZ-]+( ?[AP]M| UTC)?|(\w{3},? ){1,2}\d\d? (\w{3} \d{4} )?\d\d:\d\d.*"
)
_LICENCE = re.compile(r"(?i)CC[- ]?(BY|0)|copyright|©|public domain")
_BINARY = frozenset({"0", "1", "-1", "true", "false", "yes", "no"})
_SPACELESS_SCRIPT = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3000-\u9fff]")


class Column:
    """A column of a table's sample."""

    def __init__(self, table: Table, index: int) -> None:
        self.table, self.index = table, index
        self.name = table.columns[index] or str(index + 1)
        self.key = names.leaf(table.columns[index]) if table.named else ""
        self.cells = [row[index] for row in table.sample]

    @cached_property
    def values(self) -> list[str]:
        """The cells that are not empty, as text."""
        return [text for cell in self.cells if (text := as_text(cell).strip())]

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(self.values)

    @cached_property
    def mean_length(self) -> float:
        return sum(map(len, self.values)) / max(1, len(self.values))

    @property
    def is_sparse(self) -> bool:
        return len(self.values) * 2 < len(self.cells) or not self.values

    @cached_property
    def is_numeric(self) -> bool:
        values = self.values[:300]
        return bool(values) and sum(as_number(value) is not None for value in values) >= 0.9 * len(values)

    @cached_property
    def is_words(self) -> bool:
        """Could hold language: not numbers, dates, addresses or the same notice on every row."""
        values = self.values[:300]
        nested = any(isinstance(c, list) and c and not isinstance(c[0], str) for c in self.cells[:300])
        if not values or nested or self.is_numeric:
            return False
        if sum(len(v) < 300 and _ADDRESS_OR_DATE.fullmatch(v) is not None for v in values) > 0.8 * len(
            values
        ):
            return False
        notice = all(_LICENCE.match(value) for value in values)
        return not notice and not (len(values) > 3 and len(self.counts) == 1)

    @cached_property
    def is_prose(self) -> bool:
        """Holds phrases that mostly differ."""
        values = self.values[:300]
        phrases = sum(" " in v or (len(v) > 3 and _SPACELESS_SCRIPT.search(v) is not None) for v in values)
        return self.is_words and phrases >= 0.3 * len(values) and not (self.repeats and self.mean_length < 30)

    @property
    def repeats(self) -> bool:
        return len(self.counts) <= 0.5 * len(self.values)

    @property
    def is_unique(self) -> bool:
        return len(self.counts) == len(self.cells)

    @cached_property
    def is_identifier(self) -> bool:
        """Serial numbers or codes."""
        coded = all(
            re.fullmatch(r"[^\s,]*\d[^\s,]*", v) and not re.fullmatch(r"\d*\.\d+", v) for v in self.values
        )
        return self.is_unique and coded and len(self.values) > 2

    @cached_property
    def is_category(self) -> bool:
        if self.is_sparse or self.is_prose or not (self.is_words or self.is_numeric or len(self.counts) == 1):
            return self.is_label_list
        if len(self.counts) == 1:
            # A file that is sorted by label shows only one at its start.
            return len(self.cells) == 1 or (self.mean_length < 40 and not self.table.sampled_whole)
        return self.repeats or self.is_shares or (len(self.values) < 100 and not self.is_identifier)

    @property
    def is_label_list(self) -> bool:
        listed = any(isinstance(cell, list) for cell in self.cells) and not self.is_prose
        return listed or (
            self.repeats and all(re.fullmatch(r"\d+(,\d+)*", v) for v in self.counts) and not self.is_sparse
        )

    @cached_property
    def is_binary(self) -> bool:
        """Zeros and ones, but for a few slips, or the -1 that marks a row without labels."""
        fitting = sum(n for value, n in self.counts.items() if clean_label(value).lower() in _BINARY)
        return not self.is_sparse and fitting >= 0.9 * len(self.values) and set(self.counts) != {"-1"}

    @cached_property
    def is_shares(self) -> bool:
        fitting = sum(n for value, n in self.counts.items() if share(value) is not None)
        return not self.is_sparse and fitting >= 0.9 * len(self.values)

    @cached_property
    def is_language_codes(self) -> bool:
        few = 0 < len(self.counts) <= 300 and self.mean_length < 20 and not self.is_sparse
        return few and not self.is_numeric and all(map(is_language, self.counts))

    def example(self) -> str:
        return self.values[0] if self.values else ""
