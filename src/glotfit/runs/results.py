from glotfit.commands.results import write_predictions  # noqa: F401  # MOVED
from glotfit.report.results import SPLITS, Results  # noqa: F401  # MOVED
from glotfit.runs.predictions import predictions_path  # noqa: F401  # MOVED
