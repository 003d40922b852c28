"""What a finished run holds, read from its folder alone and without torch."""

from glotfit.results.folder import SPLITS, Results
from glotfit.results.labelled import Labelled
from glotfit.results.rows import Record

__all__ = ["SPLITS", "Labelled", "Record", "Results"]
