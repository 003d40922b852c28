from glotfit.report.terminal import tables
from glotfit.report.terminal.tables import plain_table  # noqa: F401  # MOVED
from glotfit.tasks import task_spec


def print_scores(title, scores, console, task):  # MOVED: use tables.print_scores(..., task_spec(task))
    tables.print_scores(title, scores, console, task_spec(task))


def print_summary(metrics, folder, console):  # MOVED: use tables.print_summary(..., spec)
    tables.print_summary(metrics, folder, console, task_spec(metrics["task"]))
