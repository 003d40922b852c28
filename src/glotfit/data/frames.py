"""A table of pandas, polars or Arrow that is read where it lies, and given back with more columns."""

import sys
from abc import ABC, abstractmethod
from typing import Any

import pyarrow as pa

from glotfit.data.formats.arrow import flattened
from glotfit.data.formats.table import as_text
from glotfit.data.sources.staging import table_library
from glotfit.errors import DataError


class Frame(ABC):
    """`columns` are those to read from, which include the fields of structs."""

    columns: list[str]

    def __init__(self, given: Any, names: list[str]) -> None:
        self.given = given
        self.names = names  # of the table's own columns

    @abstractmethod
    def values(self, column: int, rows: slice) -> list[Any]:
        """Python values, with None for a missing one."""

    @abstractmethod
    def joined(self, added: pa.Table) -> Any:
        """A table of the given kind, with these columns after its own. The given one stays as it is."""


def as_frame(value: Any) -> Frame:
    library = table_library(value)
    if isinstance(value, pa.Table | pa.RecordBatch):
        return ArrowFrame(value, value)
    if library == "pandas" and hasattr(value, "columns"):
        return _PandasFrame(value)
    if library == "polars" and hasattr(value, "hstack"):
        return _PolarsFrame(value, value.to_arrow())
    raise DataError(
        f"The table is a {type(value).__name__}, and not a pandas or polars DataFrame or an Arrow table.\n"
        "Convert it, or call model.predict, which also takes files and lists."
    )


class ArrowFrame(Frame):
    def __init__(self, given: Any, table: pa.Table | pa.RecordBatch) -> None:
        super().__init__(given, table.column_names)
        self._flat = flattened(pa.table(table))
        self.columns = self._flat.column_names
        self.types = self._flat.schema.types

    def values(self, column: int, rows: slice) -> list[Any]:
        array = self._flat.column(column)[rows]
        try:
            return list(array.to_pylist())
        except UnicodeDecodeError:  # Arrow does not check that a string is UTF-8
            return list(map(_unchecked, array))

    def joined(self, added: pa.Table) -> Any:
        table = self.given
        for field, column in zip(added.schema, added.columns, strict=True):
            table = table.append_column(field, column.combine_chunks())
        return table


def _unchecked(scalar: pa.Scalar) -> Any:
    try:
        return scalar.as_py()
    except UnicodeDecodeError as error:
        return as_text(error.object)


class _PolarsFrame(ArrowFrame):
    def joined(self, added: pa.Table) -> Any:
        return self.given.hstack(sys.modules["polars"].from_arrow(added))


class _PandasFrame(Frame):
    def __init__(self, given: Any) -> None:
        super().__init__(given, list(map(str, given.columns)))
        self.columns = self.names

    def values(self, column: int, rows: slice) -> list[Any]:
        series = self.given.iloc[rows, column]
        cells = zip(series.tolist(), series.isna().tolist(), strict=True)
        # A list that came from Arrow or Parquet is an array here.
        return [
            None if absent else cell.tolist() if hasattr(cell, "tolist") else cell for cell, absent in cells
        ]

    def joined(self, added: pa.Table) -> Any:
        pandas = sys.modules["pandas"]
        answers = added.to_pandas(types_mapper={pa.bool_(): pandas.BooleanDtype()}.get)
        for field in added.schema:
            # Labels and spans are lists, as from `model(texts)`. Only a vector is an array.
            if pa.types.is_list(field.type) and not pa.types.is_floating(field.type.value_type):
                answers[field.name] = pandas.Series(added[field.name].to_pylist(), dtype=object)
        answers.index = self.given.index
        answers.columns.name = self.given.columns.name
        answers.attrs = self.given.attrs
        return pandas.concat([self.given, answers], axis=1)
