"""How the rows for classification are read."""

from glotfit.data.reading import Reading

READING = Reading("classify", "labelled")
