from glotfit.data.output.text import TAGS, TOKENS  # noqa: F401  # MOVED
