"""Working through a large matrix a few rows at a time, so that its temporary copies stay small."""

from collections.abc import Iterator

# As float64 this is 2 MB, which stays in a processor's cache.
BLOCK_CELLS = 1 << 18


def row_slices(rows: int, columns: int, cells: int | None = None) -> Iterator[slice]:
    """Slices that cover the rows of a [rows, columns] matrix, each with about `cells` cells."""
    size = max(1, (cells or BLOCK_CELLS) // max(1, columns))
    for start in range(0, rows, size):
        yield slice(start, min(start + size, rows))
