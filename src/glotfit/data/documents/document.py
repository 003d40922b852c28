from glotfit.data.formats.document import Document  # noqa: F401  # MOVED
