from glotfit.tasks.classify.calibration.abstention import choose_abstention  # noqa: F401  # MOVED
