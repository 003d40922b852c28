from glotfit.data.formats.locales import JsonLocale  # noqa: F401  # MOVED
