from glotfit.report.terminal import tables
from glotfit.tasks import task_spec


def print_comparison(result, console):  # MOVED: use tables.print_comparison(..., spec)
    tables.print_comparison(result, console, task_spec(result["task"]))
