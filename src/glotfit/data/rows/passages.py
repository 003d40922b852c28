"""A corpus in memory, which the queries of a split are searched in."""

import hashlib
from collections.abc import Iterable
from functools import cached_property

from glotfit.data.rows.row import UNDETERMINED, Row
from glotfit.errors import DataError
from glotfit.terminal import excerpt


def with_title(row: Row) -> str:
    """What a model reads of a passage, whose `extra` is its title."""
    return f"{row.extra} {row.text}" if row.extra else row.text


def _id(row: Row) -> str:
    return str(row.line) if row.id is None else row.id.strip()


class Passages:
    """`fingerprint` depends on their content alone."""

    def __init__(self, rows: Iterable[Row]) -> None:
        # Of two equal cosines, the earlier passage ranks first. For trec_eval that is the greater id.
        self.rows = sorted(rows, key=_id, reverse=True)
        digest = hashlib.sha256()
        for row in self.rows:
            digest.update(ascii((_id(row), row.lang, row.extra, row.text)).encode())
        self.fingerprint = digest.hexdigest()

    @cached_property
    def lang(self) -> str | None:
        """The language of all the passages, if they have one."""
        first, *others = {row.lang for row in self.rows}
        return None if others or first == UNDETERMINED else first

    @cached_property
    def position_of_id(self) -> dict[str, int]:
        """A passage without an id is known by its line."""
        positions: dict[str, int] = {}
        for position, row in enumerate(self.rows):
            earlier = self.rows[positions.setdefault(_id(row), position)]
            if earlier is not row:
                raise DataError(
                    f"{row.file}, line {row.line}: the id {excerpt(_id(row))} is also that of "
                    f"{earlier.file}, line {earlier.line}, so the qrels could mean either.\n"
                    "Give each passage its own id."
                )
        return positions
