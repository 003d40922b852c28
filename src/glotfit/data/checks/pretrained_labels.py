from glotfit.data.checks.labels import (
    _MOST_NAMES_IN_EXAMPLE,  # noqa: F401  # MOVED
    _advice,  # noqa: F401  # MOVED
    matching_findings,  # noqa: F401  # MOVED
)
