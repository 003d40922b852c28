"""What the terminal, the report and the card say of a blend."""

from typing import Any

from glotfit.metrics.score import LOSS, defined_scores
from glotfit.report.parts import Section, Table
from glotfit.report.reporter import ReportedTask
from glotfit.report.results import SPLITS, Results
from glotfit.runs.records import ModelInfo

REFIT_NOTE = (
    "A member went on to learn from the validation rows, so their scores are of its earlier weights, "
    "and cannot judge the final model."
)


def is_blend(metrics: dict[str, Any]) -> bool:
    return "members" in metrics["train"]


def member_tables(metrics: dict[str, Any], spec: ReportedTask) -> list[Table]:
    """Each member's weight and scores, for each split. There are none for a run that is no blend."""
    members = metrics["train"].get("members", [])
    splits = [split for split in ("valid", "test") if metrics.get(split)]
    if not members:
        return []
    if not splits:
        rows = [[member["name"], f"{member['weight']:.2f}"] for member in members]
        return [Table(["Member", "Weight"], rows, caption="The members")]

    tables = []
    for split in splits:
        # A member's loss is of its calibrated outputs, and the blend's of its raw ones.
        shown = [score for score in defined_scores(spec.scores, members[0][split]) if score != LOSS]
        lines = [(member["name"], member["weight"], member[split]) for member in members]
        lines.append(("the blend", 1, metrics[split]["overall"]))
        rows = [
            [name, f"{weight:.2f}", *(score.format(scores.get(score.name)) for score in shown)]
            for name, weight, scores in lines
        ]
        titles = ["Member", "Weight", *(score.heading for score in shown)]
        tables.append(Table(titles, rows, caption=f"The members, on the {SPLITS[split]} rows"))
    return tables


def members_section(results: Results) -> Section:
    """It takes the place of the learning curves, which are in the members' own reports."""
    note = "The blend and its members are scored on the same rows." if results.splits else ""
    return Section("The blend and its members", note, tables=member_tables(results.metrics, results.spec))


def lineage_table(info: ModelInfo) -> Table:
    """For the card: where each member is, and what it was trained from."""
    rows = []
    for folder, member in zip(info.member_names, info.members, strict=True):
        start = member.base.get("name")
        licence = (member.base.get("license") or "not known here") if start else ""
        rows.append([folder, member.name, f"{member.weight:.3f}", start or "scratch", licence])
    return Table(["Folder", "Run", "Weight", "Trained from", "Its licence"], rows, word_columns=5)
