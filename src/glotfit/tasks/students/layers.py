from glotfit.tasks.students.model import keep_lowest_layers  # noqa: F401  # MOVED
