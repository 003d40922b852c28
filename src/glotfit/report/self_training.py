"""What the terminal and the report say of `--unlabelled`: whether it helped."""

from glotfit.metrics.groups import Scores
from glotfit.metrics.score import Score
from glotfit.report.html.parts import HtmlTable, Remark
from glotfit.report.score_tables import first_few


def self_training_remark(comparison: Scores, score: Score, split_word: str) -> Remark:
    """`comparison` is `self_training` in a split's scores."""
    change = comparison["overall"]
    unscored = ""
    if langs := comparison["unscored_langs"]:
        unscored = (
            f" No {split_word} row is in {first_few(langs)}. To judge it there, give such rows as --test."
        )
    if change["interval"] is None:
        return Remark("plain", f"The {split_word} rows cannot tell whether self-training helped.{unscored}")

    facts = (
        f"{score.name} on the {split_word} rows went from {score.format(change['before'])} to "
        f"{score.format(change['after'])} (likely change: {_range(change, score)})"
    )
    gains = [score.gain(bound) for bound in change["interval"]]
    if min(gains) > 0:
        return Remark("good", f"Self-training helped: {facts}.{unscored}")
    if max(gains) < 0:
        return Remark("bad", f"Self-training did harm: {facts}. Train without --unlabelled.{unscored}")
    return Remark("plain", f"Self-training made no clear difference: {facts}.{unscored}")


def self_training_table(comparison: Scores, score: Score) -> HtmlTable:
    """Each language's score without the unlabelled texts, and with them."""
    rows = [
        [lang, score.format(change["before"]), score.format(change["after"]), _range(change, score)]
        for lang, change in comparison["by_lang"].items()
    ]
    caption = f"{score.heading} without and with the unlabelled texts, both before calibration"
    return HtmlTable(["Language", "Without", "With", "Likely change"], rows, caption=caption)


def _range(change: Scores, score: Score) -> str:
    return " to ".join(score.format(bound, "+") for bound in change["interval"] or ())
