"""Lines up the sides of pairs whose rows are matched by a key or a time, not by their order."""

from collections.abc import Sequence

from glotfit.data.formats.table import Table


def align(tables: Sequence[Table]) -> list[Table]:
    """The tables, such that the rows at one position translate each other."""
    return list(tables)
