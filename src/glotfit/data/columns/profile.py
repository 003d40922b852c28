"""What a column's first values say about its role."""

import re
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import Any

from glotfit.data.columns import names, structure
from glotfit.data.formats.table import Table, as_number, as_text, written_list
from glotfit.data.languages import is_language
from glotfit.data.rows.labels import clean_label, share
from glotfit.data.rows.missing import is_never_a_label

_ADDRESS_OR_DATE = re.compile(
    r"(https?://|www\.)\S+|[\d\s:/.,+TZ-]+( ?[AP]M| UTC)?|(\w{3},? ){1,2}\d\d? (\w{3} \d{4} )?\d\d:\d\d.*"
)
_LICENCE = re.compile(r"(?i)CC[- ]?(BY|0)|copyright|©|public domain")
_BINARY = frozenset({"0", "1", "-1", "true", "false", "yes", "no"})
MARKS = frozenset({"x", "×", "✓", "✔", "✔️", "√", "○", "1", "1.0", "y", "yes"})
_SPACELESS_SCRIPT = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3000-\u9fff]")
MOST_NUMBER_CLASSES = 20  # More fractions than this are measurements.
_FIRST_VALUES = 300  # The slower tests look at no more than these.


class Column:
    """A column of a table's sample."""

    def __init__(self, table: Table, index: int) -> None:
        self.table = table
        self.index = index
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
    def _gaps(self) -> set[str]:
        """The values such as N/A, which say nothing of the column's kind."""
        return {value for value in self.counts if value in ("NA", "nan") or is_never_a_label(value)}

    @cached_property
    def mean_length(self) -> float:
        return sum(map(len, self.values)) / max(1, len(self.values))

    @cached_property
    def lists(self) -> list[list[Any]]:
        """The first cells that are lists, or lists written as text."""
        lists = []
        for cell in self.cells[:200]:
            items = cell if isinstance(cell, list) else written_list(as_text(cell).strip())
            if items is not None:
                lists.append(items)
        return lists

    @property
    def lists_repeat_items(self) -> bool:
        """Whether most of the lists have some item twice."""
        repeating = sum(len(set(map(str, items))) < len(items) for items in self.lists)
        return repeating * 2 > len(self.lists)

    @property
    def is_sparse(self) -> bool:
        return len(self.values) * 2 < len(self.cells) or not self.values

    @property
    def repeats(self) -> bool:
        return len(self.counts) <= 0.5 * len(self.values)

    @property
    def is_unique(self) -> bool:
        return len(self.counts) == len(self.cells)

    @cached_property
    def is_numeric(self) -> bool:
        values = [value for value in self.values[:_FIRST_VALUES] if value not in self._gaps]
        numbers = sum(as_number(value) is not None for value in values)
        return bool(values) and numbers >= 0.9 * len(values)

    @cached_property
    def is_words(self) -> bool:
        """Could hold language: not numbers, dates, addresses or the same notice on every row."""
        values = self.values[:_FIRST_VALUES]
        nested = sum(map(_is_nested, self.cells[:_FIRST_VALUES]))
        if not values or self.is_numeric or nested > 0.1 * len(values):
            return False
        addresses = sum(len(value) < 300 and bool(_ADDRESS_OR_DATE.fullmatch(value)) for value in values)
        if addresses > 0.8 * len(values) or all(_LICENCE.match(value) for value in values):
            return False
        return len(values) <= 3 or len(self.counts) > 1

    @cached_property
    def is_prose(self) -> bool:
        """Holds phrases that mostly differ."""
        if not self.is_words or (self.repeats and self.mean_length < 30):
            return False
        values = self.values[:_FIRST_VALUES]
        return sum(map(_is_phrase, values)) >= 0.3 * len(values)

    @cached_property
    def is_passages(self) -> bool:
        """Holds lists of objects that each have a `text`, as retrieval data does."""
        items = [item for cell in self.cells[:_FIRST_VALUES] if isinstance(cell, list) for item in cell]
        return bool(items) and all(structure.passage_text(item) is not item for item in items)

    @property
    def holds_texts(self) -> bool:
        return self.is_words or self.is_passages

    @cached_property
    def is_identifier(self) -> bool:
        """Serial numbers or codes."""
        return self.is_unique and len(self.values) > 2 and all(map(_is_code, self.values))

    @cached_property
    def is_category(self) -> bool:
        """Could be a label."""
        is_constant = len(self.counts) == 1
        if self.is_sparse or self.is_prose or not (self.is_words or self.is_numeric or is_constant):
            return self.is_label_list
        if is_constant:
            # A file that is sorted by label shows only one at its start.
            return len(self.cells) == 1 or (self.mean_length < 40 and not self.table.sampled_whole)
        return self.repeats or self.is_shares or (len(self.values) < 100 and not self.is_identifier)

    @property
    def is_label_list(self) -> bool:
        if any(isinstance(cell, list) and cell for cell in self.cells) and not self.is_prose:
            return True
        is_numbers = all(re.fullmatch(r"\d+(,\d+)*", value) for value in self.counts)
        return is_numbers and self.repeats and not self.is_sparse

    @cached_property
    def is_binary(self) -> bool:
        """Zeros and ones, but for a few slips, or the -1 that marks a row without labels."""
        return self._mostly(lambda value: clean_label(value).lower() in _BINARY) and set(self.counts) != {
            "-1"
        }

    @cached_property
    def is_marks(self) -> bool:
        """A mark such as `x` in the rows to which the column's name applies, and nothing in the others."""
        marks = {value.lower() for value in self.counts}
        return self.table.named and bool(marks) and marks <= MARKS and len(self.values) < len(self.cells)

    @cached_property
    def is_shares(self) -> bool:
        return self._mostly(lambda value: share(value) is not None)

    @cached_property
    def is_measurements(self) -> bool:
        """Real numbers. Shares from 0 to 1 are not, and neither are a few steps such as half stars."""
        if not self.is_numeric or self.is_shares:
            return False
        numbers = {as_number(value) for value in self.counts} - {None}
        fractions = sum(1 for number in numbers if number and number % 1)
        are_many = len(numbers) > MOST_NUMBER_CLASSES or len(numbers) > max(5, len(self.values) / 2)
        return are_many and fractions * 2 > len(numbers)

    @cached_property
    def is_language_codes(self) -> bool:
        if self.is_sparse or self.is_numeric or len(self.counts) > 300 or self.mean_length >= 20:
            return False
        return all(map(is_language, self.counts))

    @cached_property
    def label_structure(self) -> str | None:
        """What most cells hold, if that cannot be labels: spans, for example."""
        if self._is_token_tags():
            return structure.TOKEN_TAGS
        return self._usual(structure.in_label)

    @cached_property
    def text_structure(self) -> str | None:
        """What most cells hold, if that cannot be text."""
        return self._usual(structure.in_text)

    def example(self) -> str:
        for cell in self.cells:
            if isinstance(cell, list) and cell:
                return str(cell)
            if text := as_text(cell).strip():
                return text
        return ""

    def _mostly(self, test: Callable[[str], bool]) -> bool:
        fitting = sum(count for value, count in self.counts.items() if test(value))
        filled = len(self.values) - sum(self.counts[value] for value in self._gaps)
        return not self.is_sparse and fitting >= 0.9 * filled > 0

    def _usual(self, recognise: Callable[[Any], str | None]) -> str | None:
        filled = [cell for cell in self.cells if cell not in (None, "", [], "[]")][:_FIRST_VALUES]
        found = Counter(filter(None, map(recognise, filled)))
        if found and found.total() * 2 >= len(filled):
            return found.most_common(1)[0][0]
        return None

    def _is_token_tags(self) -> bool:
        """A row has a label once, but a sentence has the same tag many times, and its own length."""
        if len({len(items) for items in self.lists}) < 2:
            return False
        longest = max(map(len, self.lists))
        return self.lists_repeat_items and longest > 3 and not any(map(_of_structures, self.lists))


def _of_structures(items: list[Any]) -> bool:
    return any(isinstance(item, dict | list | tuple) for item in items)


def _is_nested(cell: Any) -> bool:
    return isinstance(cell, dict) or (isinstance(cell, list) and bool(cell) and not isinstance(cell[0], str))


def _is_phrase(value: str) -> bool:
    return " " in value or (len(value) > 3 and _SPACELESS_SCRIPT.search(value) is not None)


def _is_code(value: str) -> bool:
    return bool(re.fullmatch(r"[^\s,]*\d[^\s,]*", value)) and not re.fullmatch(r"\d*\.\d+", value)
