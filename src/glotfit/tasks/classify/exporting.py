"""How a model for classification is exported."""

from glotfit.exporters.exporting import Exporting

EXPORTING = Exporting()
