from glotfit.data.sources.files import WHOLE, File, Layout, Part, Shape  # noqa: F401  # MOVED
