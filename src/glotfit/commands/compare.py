"""`compare`: which run is better, and is it more than noise?"""

import os
from collections.abc import Sequence
from typing import Any

from glotfit.commands.results import read_results
from glotfit.config.commands import CompareOptions
from glotfit.errors import SettingsError
from glotfit.report import comparison
from glotfit.runs.folder import RunFolder


def compare(runs: Sequence[str | os.PathLike[str]], options: CompareOptions) -> dict[str, Any]:
    """Each later run against the first, on the rows that they were all scored on."""
    if len(runs) < 2:
        raise SettingsError("Name at least two runs, as in: glotfit compare runs/first runs/second")
    return comparison.compare([read_results(RunFolder(run).readable()) for run in runs], options.split)
