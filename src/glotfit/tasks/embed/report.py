"""What the report, the card and `compare` say of an embedder."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from glotfit.data.findings import counted
from glotfit.metrics import bootstrap
from glotfit.metrics.bootstrap import Measure
from glotfit.metrics.score import Score, defined_scores
from glotfit.report.html import charts
from glotfit.report.mistakes import Case, judged, mistakes_section
from glotfit.report.parts import (
    EXAMPLES,
    NO_TEXTS,
    Example,
    Quote,
    Remark,
    Section,
    Table,
    language_fact,
    pair_languages,
)
from glotfit.report.reporter import Reporter
from glotfit.report.results import SPLITS, Results
from glotfit.report.score_tables import group_table
from glotfit.runs.predictions import Record
from glotfit.runs.records import ModelInfo
from glotfit.tasks.embed.info import EmbedderInfo
from glotfit.tasks.embed.metrics import RANKING_DEPTH, RANKING_SCORES
from glotfit.tasks.embed.spec import EMBED


class EmbedReporter(Reporter):
    fields_without_text = frozenset({"output", "score", "found", "rival_cosine", "false_cosine"})
    other_scores = (Score("forward_retrieval", "retrieval accuracy from the source"),)
    loss_caption = "Validation searches the whole set and training one batch, so their levels differ."
    use = 'Search with it: `glotfit search RUN CORPUS --query "..."`'
    card_title = "A sentence embedder"
    pipeline_tag = "sentence-similarity"
    has_language_pairs = True

    def measures(self, results: Results, records: list[Record]) -> dict[str, Measure]:
        if _are_rated(records):
            return {"spearman": bootstrap.spearman(_column(records, "output"), _column(records, "score"))}
        found = np.array([_found(record) for record in records], float)  # [rows, directions]
        matched = {"forward_retrieval": bootstrap.of_mean(found[:, 0])}
        if "found" in records[0]:
            matched = {"retrieval_accuracy": bootstrap.of_mean(found.mean(1)), **matched}
        ranked = {
            name: bootstrap.of_mean(_column(records, name)) for name in RANKING_SCORES if name in records[0]
        }
        return ranked | matched

    def score_tables(self, scores: dict[str, Any]) -> Iterator[Table]:
        if "by_dimensions" not in scores:
            return
        shown = defined_scores(EMBED.scores, scores["overall"])
        baselines = scores.get("baseline_by_dimensions", {})
        yield group_table("dimensions", shown, scores["by_dimensions"], baselines)

    def outcome(self, results: Results, split: str, records: list[Record]) -> Iterator[Remark]:
        total = len(records)
        if _are_rated(records):
            yield from _order_of_ratings(records, SPLITS[split])
        elif "mrr_at_10" in records[0]:
            first = sum(record["mrr_at_10"] == 1 for record in records)
            lost = sum(record["mrr_at_10"] == 0 for record in records)
            text = (
                f"Of {counted(total, f'{SPLITS[split]} question')}, the first hit is right for {first:,}. "
                f"For {lost:,}, none of the first {RANKING_DEPTH} is."
            )
            yield judged(text, (lost, total))
        else:
            wrong = sum(not _found(record)[0] for record in records)
            text = (
                f"Of {counted(total, f'{SPLITS[split]} text')}, it matches {total - wrong:,} with their own "
                f"partner, and {wrong:,} with another's."
            )
            yield judged(text, (wrong, total))

    def sections(self, results: Results, split: str, records: list[Record]) -> Iterator[Section]:
        for table in self.score_tables(results.metrics[split]):
            note = f"In brackets is {self.name_baseline(results.metrics[split])}."
            yield Section("Scores by width", note, tables=[table])
        if _are_rated(records):
            yield _cosines_by_rating(records)
            yield _disagreements(records)
        else:
            yield _true_and_false_pairs(records)
            yield _failed_searches(records) if "mrr_at_10" in records[0] else _failed_retrievals(records)

    def card_sections(self, info: ModelInfo) -> Iterator[str]:
        info = EmbedderInfo.of(info)
        if info.dimensions:
            widths = ", ".join(map(str, info.dimensions))
            yield (
                f"## Shorter vectors\n\nThe model was also trained at these widths: {widths}. "
                "Keep a vector's first so many numbers, and compare by cosine."
            )

    def library(self, info: ModelInfo) -> str:
        return "safetensors" if EmbedderInfo.of(info).static else "sentence-transformers"


REPORTER = EmbedReporter()


def _are_rated(records: list[Record]) -> bool:
    return "score" in records[0]


def _column(records: list[Record], field: str) -> np.ndarray:
    """NaN where a record lacks the field."""
    return np.array([record.get(field) for record in records], float)


def _found(record: Record) -> list[bool]:
    """Whether the source found its pair, and then, if the record says, whether the target did."""
    return list(record.get("found") or [record["retrieved"] == record["reference"]])


def _order_of_ratings(records: list[Record], split_word: str) -> Iterator[Remark]:
    from scipy.stats import kendalltau

    tau = kendalltau(_column(records, "output"), _column(records, "score")).statistic
    if np.isfinite(tau):
        right = round(50 * (1 + tau))
        text = (
            f"Asked which of two {split_word} pairs is more alike, it agrees with the ratings about {right} "
            "times in 100. Guessing gives 50."
        )
        yield judged(text, (100 - right, 100))


def _section(
    title: str, note: str, worst_first: list[Record], example_of: Callable[[Record], Example]
) -> Section:
    if worst_first and "text" not in worst_first[0]:
        return Section(title, f"{note} {NO_TEXTS}")
    return mistakes_section(title, note, [Case(record, record["lang"]) for record in worst_first], example_of)


def _example(record: Record, facts: dict[str, str], source_title: str, others: dict[str, str]) -> Example:
    """`others` has the title and the field of each text that is shown below the source."""
    source_lang, target_lang = pair_languages(record["lang"])
    quotes = [Quote(source_title, record["text"], source_lang)]
    quotes += [Quote(title, record[field], target_lang) for title, field in others.items()]
    return Example(facts | language_fact(record["lang"], "languages"), quotes)


def _true_and_false_pairs(records: list[Record]) -> Section:
    groups = {
        "true pairs": _column(records, "output"),
        "false pairs": _column(records, "false_cosine"),
        "each text's nearest false pair": _column(records, "rival_cosine"),
    }
    caption = "Percent of pairs. A search fails where a false pair is nearer than the true one."
    return Section("True and false pairs", charts=[charts.histogram("Cosines", "cosine", groups, caption)])


def _failed_retrievals(records: list[Record]) -> Section:
    def example_of(record: Record) -> Example:
        facts = {"cosine with its pair": f"{record['output']:.2f}"}
        return _example(record, facts, "Source", {"Its pair": "reference", "Found": "retrieved"})

    failed = [record for record in records if not _found(record)[0]]
    failed.sort(key=lambda record: record["output"])
    note = f"{len(failed):,} of {len(records):,} sources found another text."
    return _section("Failed retrievals", note, failed, example_of)


def _failed_searches(records: list[Record]) -> Section:
    def example_of(record: Record) -> Example:
        rank = str(round(1 / record["mrr_at_10"])) if record["mrr_at_10"] else f"beyond {RANKING_DEPTH}"
        facts = {"rank of the first answer": rank}
        return _example(record, facts, "Query", {"An answer": "reference", "First hit": "first_hit"})

    failed = [record for record in records if record["mrr_at_10"] < 1]
    failed.sort(key=lambda record: (record["mrr_at_10"], record["output"]))
    note = f"For {len(failed):,} of {len(records):,} queries, the first hit in the corpus is not relevant."
    return _section("Failed searches", note, failed, example_of)


def _cosines_by_rating(records: list[Record]) -> Section:
    cosines = _column(records, "output")
    ratings = _column(records, "score")
    median = np.median(ratings)
    groups = {f"rated above {median:g}": cosines[ratings > median], "the others": cosines[ratings <= median]}
    chart = charts.histogram("Cosines", "cosine", groups, "Percent of pairs.")
    return Section("Pairs by their rating", charts=[chart])


def _disagreements(records: list[Record]) -> Section:
    from scipy.stats import rankdata

    def example_of(record: Record) -> Example:
        facts = {"rated": f"{record['score']:g}", "cosine": f"{record['output']:.2f}"}
        return _example(record, facts, "First", {"Second": "reference"})

    gaps = np.abs(rankdata(_column(records, "output")) - rankdata(_column(records, "score")))
    worst = [records[row] for row in np.argsort(-gaps, kind="stable")[: max(EXAMPLES, len(records) // 10)]]
    note = "The rank by cosine is farthest from that by rating."
    return _section("The largest disagreements", note, worst, example_of)
