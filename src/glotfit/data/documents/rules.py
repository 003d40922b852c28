from glotfit.data.formats.document import MessageRules as Rules  # noqa: F401  # MOVED
