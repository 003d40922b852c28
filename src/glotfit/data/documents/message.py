from glotfit.data.formats.document import not_translated  # noqa: F401  # MOVED
