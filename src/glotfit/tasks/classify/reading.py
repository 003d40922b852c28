"""How the rows for classification are read."""

from glotfit.data.reading import LabelledReading

READING = LabelledReading("classify")
