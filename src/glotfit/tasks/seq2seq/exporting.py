"""How a model for translation and summarization is exported."""

from glotfit.exporters.exporting import Exporting

TRANSLATE_EXPORTING = Exporting()
SUMMARIZE_EXPORTING = Exporting()
