from glotfit.tasks.classify.decisions import Calibration  # noqa: F401  # MOVED
