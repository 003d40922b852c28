from glotfit.data.formats.translations import align  # noqa: F401  # MOVED
