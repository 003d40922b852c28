"""numpy's .npy: one float32 array with a vector for each row."""

from collections.abc import Iterable
from typing import IO

import numpy as np

from glotfit.data.output.spool import spooled
from glotfit.data.output.values import MAIN_COLUMN, OutputRow


def write_npy(rows: Iterable[OutputRow], file: IO[bytes], width: int) -> None:
    """The main column as [rows, width]. A row with no vector is all NaN."""
    missing = np.full(width, np.nan)
    with spooled(rows) as table:
        header = {"descr": "<f4", "fortran_order": False, "shape": (len(table), width)}
        np.lib.format.write_array_header_1_0(file, header)
        for row in table:
            vector = row[MAIN_COLUMN]
            if vector is None:
                vector = missing
            file.write(np.asarray(vector, "<f4").tobytes())
