"""How a model for language modelling is exported."""

from glotfit.exporters.exporting import Exporting

EXPORTING = Exporting()
