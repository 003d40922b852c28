"""What `audit` says beside its list: how many labels are wrong, and how far to trust that."""

from dataclasses import dataclass

from rich.console import Console

from glotfit.data.findings import counted, listed
from glotfit.metrics.groups import has_languages
from glotfit.report.terminal.scores import plain_table
from glotfit.terminal import printable

# Below this, the texts tell too little of their labels to contradict them.
LEAST_EXPLAINED = 0.1


@dataclass(frozen=True)
class Estimate:
    """Of one language."""

    rows: int
    wrong: float  # the expected number of rows with a wrong label
    explained: float  # the share of the labels' cross-entropy that reading the texts removes


def print_estimates(by_lang: dict[str, Estimate], shown: int, wanted: int | None, console: Console) -> None:
    """`shown` rows are listed, and `wanted` is `--count`."""
    if len(by_lang) > 1:
        table = plain_table(["language"], ["rows", "estimated wrong", "share"])
        for lang, estimate in by_lang.items():
            share = estimate.wrong / estimate.rows
            table.add_row(printable(lang), f"{estimate.rows:,}", f"{estimate.wrong:,.0f}", f"{share:.1%}")
        console.print(table, soft_wrap=False)

    rows = sum(estimate.rows for estimate in by_lang.values())
    wrong = sum(estimate.wrong for estimate in by_lang.values())
    summary = f"Estimated wrong labels: {wrong:,.0f} in {counted(rows, 'row')} ({wrong / rows:.1%})."
    if not shown:
        summary += " No row is listed. To see the most doubtful ones anyway, give --count."
    elif wanted and wanted > shown:
        summary += f" All are listed, as there are fewer than --count {wanted}."
    else:
        summary += f" The list has {counted(shown, 'row')}, the most doubtful first."
    console.print(summary)

    if unclear := [lang for lang, estimate in by_lang.items() if estimate.explained < LEAST_EXPLAINED]:
        where = f" in {listed(unclear)}" if has_languages(by_lang) else ""
        console.print(
            f"Warning: The labels{printable(where)} could hardly be told from their texts, so wrong ones go "
            "unseen and the estimate means little. Add rows, or audit a run that was trained with --folds.",
            style="yellow",
        )
