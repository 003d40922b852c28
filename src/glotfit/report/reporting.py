from glotfit.report.reporter import Baseline, Rival, find_score  # noqa: F401  # MOVED
from glotfit.report.reporter import Reporter as Reporting  # noqa: F401  # MOVED
