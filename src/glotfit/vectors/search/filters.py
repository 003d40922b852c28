"""`--filter`: which rows of a corpus a query may find."""

import json
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from glotfit.config.ranking import Filters
from glotfit.data import Row
from glotfit.data.detection import Detector
from glotfit.data.formats.table import as_text
from glotfit.data.languages import same_language
from glotfit.data.rows.row import UNDETERMINED
from glotfit.predictor import row_blocks
from glotfit.vectors.neighbors import fixed_positions
from glotfit.vectors.search.rows import CorpusRows

LANG = "lang"  # the rows' language, whatever names it
OF_QUERY = "query"
_DETECTION_SAMPLE = 2000


class _Values(NamedTuple):
    """A column's different values, and the rows that have each. A cell that is a list has several."""

    distinct: pa.Array  # as `_plain` writes them
    codes: np.ndarray  # positions in `distinct`
    rows: np.ndarray  # for each code


def check_columns(filters: Filters, rows: CorpusRows) -> None:
    """Refuse a column that the corpus lacks."""
    for column in filters.keys() - {LANG}:
        rows.find(column, "filter")


class RowFilter:
    """It reads a column when a filter first names it."""

    def __init__(self, rows: CorpusRows) -> None:
        self._rows = rows
        self._values: dict[str, _Values] = {}

    def for_queries(self, filters: Filters, queries: list[Row]) -> list[tuple[np.ndarray | None, list[int]]]:
        """For each row, whether it passes; and the positions of the queries for which that holds."""
        if not filters:
            return [(None, list(range(len(queries))))]
        passes = np.ones(len(self._rows), bool)
        for column, wanted in filters.items():
            if column != LANG:
                passes &= self._has_any(self._rows.find(column, "filter"), wanted)
        if LANG not in filters:
            return [(passes, list(range(len(queries))))]

        named = self._in_languages([code for code in filters[LANG] if code != OF_QUERY])
        if OF_QUERY not in filters[LANG]:
            return [(passes & named, list(range(len(queries))))]
        by_language: dict[str, list[int]] = {}
        for position, code in enumerate(self._languages_of(queries)):
            by_language.setdefault(code, []).append(position)
        return [(passes & (named | self._for_query_in(code)), own) for code, own in by_language.items()]

    def _has_any(self, column: str, wanted: Sequence[str]) -> np.ndarray:
        import pyarrow.compute as pc

        if column not in self._values:
            self._values[column] = _column_values(*self._rows.cells(column))
        distinct, codes, rows = self._values[column]
        is_wanted = pc.is_in(distinct, _plain(pa.array(wanted, pa.string()))).to_numpy(zero_copy_only=False)
        passes = np.zeros(len(self._rows), bool)
        passes[rows[is_wanted[codes]]] = True
        return passes

    def _in_languages(self, wanted: Sequence[str]) -> np.ndarray:
        codes, positions = self._languages
        return np.array([any(same_language(code, each) for each in wanted) for code in codes])[positions]

    def _for_query_in(self, code: str) -> np.ndarray:
        """The rows in this language or in none. All of them, if none is in this language."""
        own = self._in_languages([code])
        if code == UNDETERMINED or not own.any():
            return np.ones(len(own), bool)
        return own | self._in_languages([UNDETERMINED])

    def _languages_of(self, queries: list[Row]) -> list[str]:
        unnamed = [query.text for query in queries if query.lang == UNDETERMINED]
        detected = iter(self._query_detector(unnamed) if unnamed else ())
        return [next(detected) if query.lang == UNDETERMINED else query.lang for query in queries]

    @cached_property
    def _query_detector(self) -> Detector:
        """A query is short, so it is expected to be in one of the corpus's languages, each as likely."""
        return Detector.of_model(Counter(self._languages[0]))

    @cached_property
    def _languages(self) -> tuple[list[str], np.ndarray]:
        """The codes, and each row's position among them. They are detected if the corpus names none."""
        named = self._rows.languages().combine_chunks().dictionary_encode()
        if named.dictionary.to_pylist() != [UNDETERMINED]:
            return named.dictionary.to_pylist(), named.indices.to_numpy()
        return detected_languages(self._rows.texts())


def detected_languages(texts: list[str]) -> tuple[list[str], np.ndarray]:
    """The codes of the languages that these texts are in, and each text's position among them."""
    sample = [texts[position] for position in fixed_positions(len(texts), _DETECTION_SAMPLE)]
    detector = Detector.of_data(sample, {})
    return detector.codes, np.concatenate([detector.positions(block) for block in row_blocks(texts)])


def _column_values(column: pa.ChunkedArray, is_json: bool) -> _Values:
    rows = np.arange(len(column))
    if is_json or not (pa.types.is_string(column.type) or pa.types.is_integer(column.type)):
        cells = map(json.loads, column.to_pylist()) if is_json else column.to_pylist()
        items = [cell if isinstance(cell, list) else [cell] for cell in cells]
        rows = rows.repeat([len(own) for own in items])
        column = pa.chunked_array([[_as_typed(item) for own in items for item in own]], pa.large_string())
    encoded = column.cast(pa.large_string()).fill_null("").combine_chunks().dictionary_encode()
    return _Values(_plain(encoded.dictionary), encoded.indices.to_numpy(), rows)


def _as_typed(value: Any) -> str:
    """A value as a user would type it: a spreadsheet's 2024.0 is 2024, and its date has no time."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    text = as_text(value).encode(errors="replace").decode()
    return text if isinstance(value, str) else text.removesuffix(" 00:00:00")


def _plain(values: pa.Array) -> pa.Array:
    """Case, the spaces around a value, and how its accents are composed do not count."""
    import pyarrow.compute as pc

    return pc.utf8_lower(pc.utf8_normalize(pc.utf8_trim_whitespace(values.cast(pa.large_string())), "NFD"))
