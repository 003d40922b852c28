"""Shows what `check` found. Everything from the data is passed as Text, so it is never read as markup."""

from collections.abc import Iterable, Mapping
from itertools import chain, filterfalse, islice
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from glotfit.data import Corpus, Finding, Row
from glotfit.data.columns.roles import as_names
from glotfit.data.findings import counted
from glotfit.data.pile import defines_class, definitions
from glotfit.data.rows.row import UNDETERMINED
from glotfit.terminal import printable

_STYLES = {"error": "bold red", "warning": "yellow", "note": "cyan"}
_SPLITS = {"train": "to train", "valid": "to validate", "test": "to test"}
_SHOWN_ROWS = 5
_SHOWN_FILES = 3
_CELL_WIDTH = 90


def print_check(corpus: Corpus, console: Console, *, brief: bool = False, use: str | None = None) -> None:
    """What was detected, the counts and the findings; unless `brief`, some rows as read too.

    `use` says what all the rows are for, where that is not training.
    """
    _print_files(corpus, console)
    _print_line(console, "Rows", _sizes(corpus, use))
    most = 8 if brief else 40
    if corpus.labels and corpus.labels.kind == "regression":
        figures = f"mean {corpus.labels.mean:g}, standard deviation {corpus.labels.spread:g}"
        _print_line(console, "Labels", f"regression: {figures}")
    elif corpus.labels:
        _print_line(console, "Labels", f"{corpus.labels.description}: {_counts(corpus.label_counts, most)}")
        if positive := corpus.labels.positive:
            doubt = "; that is a guess, which --positive settles" if positive.in_doubt else ""
            _print_line(console, "Positive", f"{positive.label}, {positive.reason}{doubt}")
    if _has_languages(corpus):
        _print_line(console, "Languages", _counts(corpus.lang_counts, most))
    if not brief:
        console.print(_examples(corpus))
    print_findings(corpus.findings, console)
    if not brief and all(finding.level == "note" for finding in corpus.findings):
        console.print(Text("No problems found.", "green"))


def print_findings(findings: Iterable[Finding], console: Console) -> None:
    """Each finding on a line of its own, after its level."""
    for finding in findings:
        message = printable(finding.message, keep_newlines=True)
        # Soft wrapping keeps a finding on one line in a log.
        console.print(Text.assemble((f"{finding.level}: ", _STYLES[finding.level]), message), soft_wrap=True)


def _has_languages(corpus: Corpus) -> bool:
    return any(code != UNDETERMINED for key in corpus.lang_counts for code in key.split("-"))


def _print_line(console: Console, title: str, text: str) -> None:
    console.print(Text.assemble((f"{title:<11}", "bold"), printable(text)), soft_wrap=True)


def _print_files(corpus: Corpus, console: Console) -> None:
    """Files that were read in the same way share an entry."""
    alike: dict[tuple[str, str], list[str]] = {}
    for file in corpus.files:
        alike.setdefault((file.format, _roles(file.columns)), []).append(file.name)
    for (kind, roles), names in alike.items():
        more = f" and {len(names) - _SHOWN_FILES} more" if len(names) > _SHOWN_FILES else ""
        _print_line(console, "Data", ", ".join(names[:_SHOWN_FILES]) + more)
        _print_line(console, "  format", kind)
        _print_line(console, "  columns", roles)


def _roles(columns: Mapping[str, Any]) -> str:
    return "; ".join(f"{role} = {', '.join(as_names(names))}" for role, names in columns.items())


def _sizes(corpus: Corpus, use: str | None) -> str:
    uses = [f"{size:,} {_SPLITS[name]}" for name, size in corpus.split_sizes().items()]
    if defined := definitions(corpus):
        unlabelled = len(corpus.all_training) - len(corpus.train)
        uses[0] = f"{len(corpus.train) - len(defined):,} labelled and {unlabelled:,} unlabelled to train"
    if corpus.held_out:
        uses[1] += " (held out)"
    if corpus.folds is not None:
        uses[0] += f" (in {corpus.folds.max() + 1:,} folds)"
    usable = counted(corpus.rows, f"usable {corpus.row_name}")
    return f"{usable}, {corpus.skipped:,} skipped; {use or ', '.join(uses)}"


def _counts(counts: Mapping[str, int], most: int) -> str:
    """All counts, or the largest and the smallest few."""
    items = list(counts.items())
    if len(items) > most:
        items.sort(key=lambda item: -item[1])
    shown = [f"{name[:_CELL_WIDTH]} ({count:,})" for name, count in items]
    if len(shown) > most:
        shown[most - 3 : -3] = [f"… {len(shown) - most:,} more …"]
    return ", ".join(shown)


def _examples(corpus: Corpus) -> Table:
    of_data = filterfalse(defines_class, corpus.all_training)
    rows = [_cells(row) for row in islice(chain(of_data, definitions(corpus)), _SHOWN_ROWS)]
    titles = [title for title in rows[0] if any(row[title] for row in rows)]
    if not _has_languages(corpus):
        titles.remove("lang")
    table = Table(*titles, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(Text(printable(_shortened(row[title]))) for title in titles))
    return table


def _cells(row: Row) -> dict[str, str]:
    labels = list(row.labels)
    if row.soft_labels:
        labels = [f"{name} {share:g}" for name, share in zip(row.labels, row.soft_labels, strict=True)]
    return {
        "line": str(row.line),
        "lang": row.key,
        "source" if row.targets else "text": row.text,
        "second text": row.second or "",
        "target": row.targets[0] if row.targets else "",
        "score": "" if row.score is None else f"{row.score:g}",
        "label": ", ".join(labels),
    }


def _shortened(text: str) -> str:
    return text if len(text) <= _CELL_WIDTH else text[: _CELL_WIDTH - 1] + "…"
