from glotfit.report.log import TrackedRun, Trackers, check_trackers  # noqa: F401  # MOVED
