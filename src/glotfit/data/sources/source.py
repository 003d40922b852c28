from glotfit.data.sources.files import Source, is_pipe  # noqa: F401  # MOVED
