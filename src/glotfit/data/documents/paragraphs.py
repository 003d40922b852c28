from glotfit.data.formats.document import Paragraphs  # noqa: F401  # MOVED
