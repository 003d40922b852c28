"""How a model for embedding is exported."""

from glotfit.exporters.exporting import Exporting

EXPORTING = Exporting()
