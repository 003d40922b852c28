"""Writing rows of results. The ending of the file's name says the format and the compression."""

from glotfit.data.output.destination import Destination, Format
from glotfit.data.output.values import OutputRow

__all__ = ["Destination", "Format", "OutputRow"]
