"""How the rows for language modelling are read."""

from glotfit.data.reading import Reading

READING = Reading("lm", "running")
