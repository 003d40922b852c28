from glotfit.tasks.classify.calibration.terminal import print_calibration  # noqa: F401  # MOVED
