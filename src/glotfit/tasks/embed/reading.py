"""How the rows for embedding are read."""

from glotfit.data.reading import Reading

READING = Reading("embed", "pairs")
