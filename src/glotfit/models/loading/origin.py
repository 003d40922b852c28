from glotfit.models.loading.hub import UNCHANGED, origin, stated  # noqa: F401  # MOVED
