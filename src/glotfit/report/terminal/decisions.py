# SHIM
from glotfit.report.terminal.calibration import print_calibration  # noqa: F401
from glotfit.report.terminal.comparison import print_comparison  # noqa: F401
