from glotfit.tasks.students.model import TokenVectors  # noqa: F401  # MOVED
