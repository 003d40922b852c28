"""What the report, the card and `compare` say of an embedder."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from glotfit.metrics import bootstrap
from glotfit.metrics.bootstrap import Measure
from glotfit.metrics.score import Score, defined_scores
from glotfit.report.html import charts
from glotfit.report.parts import (
    EXAMPLES,
    NO_TEXTS,
    Example,
    Quote,
    Section,
    Table,
    language_fact,
    pair_languages,
)
from glotfit.report.reporter import Reporter
from glotfit.report.results import Results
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


def _true_and_false_pairs(records: list[Record]) -> Section:
    groups = {
        "true pairs": _column(records, "output"),
        "false pairs": _column(records, "false_cosine"),
        "each text's nearest false pair": _column(records, "rival_cosine"),
    }
    caption = "Percent of pairs. A search fails where a false pair is nearer than the true one."
    return Section("True and false pairs", charts=[charts.histogram("Cosines", "cosine", groups, caption)])


def _failed_retrievals(records: list[Record]) -> Section:
    title = "Failed retrievals"
    failed = [record for record in records if not _found(record)[0]]
    note = f"{len(failed):,} of {len(records):,} sources found another text."
    if "text" not in records[0]:
        return Section(title, f"{note} {NO_TEXTS}")
    if failed:
        note += " These are the farthest from their pairs."
    examples = []
    for record in sorted(failed, key=lambda record: record["output"])[:EXAMPLES]:
        source_lang, target_lang = pair_languages(record["lang"])
        facts = {
            "cosine with its pair": f"{record['output']:.2f}",
            **language_fact(record["lang"], "languages"),
        }
        quotes = [
            Quote("Source", record["text"], source_lang),
            Quote("Its pair", record["reference"], target_lang),
            Quote("Found", record["retrieved"], target_lang),
        ]
        examples.append(Example(facts, quotes))
    return Section(title, note, examples=examples)


def _failed_searches(records: list[Record]) -> Section:
    title = "Failed searches"
    failed = [record for record in records if record["mrr_at_10"] < 1]
    note = f"For {len(failed):,} of {len(records):,} queries, the first hit in the corpus is not relevant."
    if "text" not in records[0]:
        return Section(title, f"{note} {NO_TEXTS}")
    examples = []
    for record in sorted(failed, key=lambda record: (record["mrr_at_10"], record["output"]))[:EXAMPLES]:
        source_lang, target_lang = pair_languages(record["lang"])
        rank = str(round(1 / record["mrr_at_10"])) if record["mrr_at_10"] else f"beyond {RANKING_DEPTH}"
        facts = {"rank of the first answer": rank, **language_fact(record["lang"], "languages")}
        quotes = [
            Quote("Query", record["text"], source_lang),
            Quote("An answer", record["reference"], target_lang),
            Quote("First hit", record["first_hit"], target_lang),
        ]
        examples.append(Example(facts, quotes))
    return Section(title, note, examples=examples)


def _cosines_by_rating(records: list[Record]) -> Section:
    cosines = _column(records, "output")
    ratings = _column(records, "score")
    median = np.median(ratings)
    groups = {f"rated above {median:g}": cosines[ratings > median], "the others": cosines[ratings <= median]}
    chart = charts.histogram("Cosines", "cosine", groups, "Percent of pairs.")
    return Section("Pairs by their rating", charts=[chart])


def _disagreements(records: list[Record]) -> Section:
    from scipy.stats import rankdata

    title = "The largest disagreements"
    if "text" not in records[0]:
        return Section(title, NO_TEXTS)
    gaps = np.abs(rankdata(_column(records, "output")) - rankdata(_column(records, "score")))
    examples = []
    for row in np.argsort(-gaps, kind="stable")[:EXAMPLES]:
        record = records[row]
        source_lang, target_lang = pair_languages(record["lang"])
        facts = {
            "rated": f"{record['score']:g}",
            "cosine": f"{record['output']:.2f}",
            **language_fact(record["lang"], "languages"),
        }
        quotes = [
            Quote("First", record["text"], source_lang),
            Quote("Second", record["reference"], target_lang),
        ]
        examples.append(Example(facts, quotes))
    return Section(title, "The rank by cosine is farthest from that by rating.", examples=examples)
