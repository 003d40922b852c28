from glotfit.exporters.exporter import Exporter as Exporting  # noqa: F401  # MOVED
