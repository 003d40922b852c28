"""Shows how an export did in its check."""

from rich.console import Console

from glotfit.terminal import printable


def print_export(remarks: list[str], warning: str | None, console: Console) -> None:
    for remark in remarks:
        console.print(printable(remark))
    if warning:
        console.print(f"Warning: {warning}", style="yellow")
