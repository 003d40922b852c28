"""What the report, the card and `compare` say of translation and summarization."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar

import numpy as np

from glotfit.data.findings import counted
from glotfit.metrics import bootstrap, generation
from glotfit.metrics.bootstrap import Measure
from glotfit.metrics.groups import Scores, has_languages, members
from glotfit.report.html import charts
from glotfit.report.mistakes import Case, mistakes_section
from glotfit.report.parts import (
    EXAMPLES,
    NO_TEXTS,
    Example,
    Quote,
    Remark,
    Section,
    Table,
    language_fact,
    language_name,
    pair_languages,
)
from glotfit.report.reporter import Reporter
from glotfit.report.results import SPLITS, Results
from glotfit.runs.predictions import Record
from glotfit.runs.records import ModelInfo
from glotfit.tasks.seq2seq.info import Seq2SeqInfo
from glotfit.tasks.seq2seq.languages import base_language
from glotfit.tasks.seq2seq.outputs import FAULTS

# With a larger share of faulty outputs, the verdict is not good, whatever the score.
_ALARMING_SHARE = 0.2
_CLOSE_CHRF = 50


class Seq2SeqReporter(Reporter, ABC):
    fields_without_text = frozenset({"statistics"})
    writes_text = True
    # The score by which single outputs are ranked.
    row_score: ClassVar[str]

    @abstractmethod
    def compute_statistics(self, results: Results, key: str, records: list[Record]) -> list[Scores]:
        """The `statistics` of records that share the language `key`, from their texts."""

    @abstractmethod
    def row_values(self, statistics: np.ndarray) -> np.ndarray:
        """Each row's `row_score`, from its statistics for that score."""

    def statistics(self, results: Results, records: list[Record]) -> dict[str, np.ndarray]:
        """For each score, what the rows add to it. Records that lack it are scored from their texts."""
        by_row = [record.get("statistics", {}) for record in records]
        if "statistics" not in records[0]:
            for key, rows in members([record["lang"] for record in records]).items():
                computed = self.compute_statistics(results, key, [records[row] for row in rows])
                for row, statistics in zip(rows, computed, strict=True):
                    by_row[row] = statistics
        return {name: np.array([statistics[name] for statistics in by_row]) for name in by_row[0]}

    def sections(self, results: Results, split: str, records: list[Record]) -> Iterator[Section]:
        score = results.spec.score(self.row_score)
        values = self.row_values(self.statistics(results, records)[score.name])
        title = f"{score.title} of single rows"
        chart = charts.histogram(title, score.title, {"rows": values}, "Percent of rows.")
        if "text" not in records[0]:
            yield Section("Outputs", NO_TEXTS, charts=[chart])
            return
        yield Section("Outputs", charts=[chart])

        def example_of(row: int) -> Example:
            facts = {score.title: score.format(values[row])}
            if faults := _fault_titles(records[row]):
                facts["fault"] = ", ".join(faults)
            return _example(records[row], facts)

        # Every output with a fault, and the lowest tenth of the scores.
        order = np.argsort(values, kind="stable").tolist()
        lowest = max(EXAMPLES, len(records) // 10)
        cases = [
            Case(row, records[row]["lang"], kinds=_fault_titles(records[row]) or ["low score"])
            for rank, row in enumerate(order)
            if rank < lowest or "faults" in records[row]
        ]
        note = "A low score can also mean a free or misaligned reference."
        yield mistakes_section("The worst outputs", note, cases, example_of)
        yield Section("The best outputs", examples=[example_of(row) for row in order[::-1][: EXAMPLES // 2]])

    def library(self, info: ModelInfo) -> str:
        return "transformers"


class TranslateReporter(Seq2SeqReporter):
    card_title = "A translation model"
    pipeline_tag = "translation"
    has_language_pairs = True
    row_score = "chrf"
    fields_without_text = Seq2SeqReporter.fields_without_text | {"faults"}

    def outcome(self, results: Results, split: str, records: list[Record]) -> Iterator[Remark]:
        close = int((self.row_values(self.statistics(results, records)["chrf"]) >= _CLOSE_CHRF).sum())
        yield Remark(
            "plain",
            f"Of {counted(len(records), f'{SPLITS[split]} translation')}, {close:,} share most of their "
            f"wording with the reference. The other {len(records) - close:,} are freer, or wrong.",
        )
        if counts := _fault_counts(records):
            listed = ", ".join(
                f"{counts[name]:,} {FAULTS[name].title.lower()}" for name in FAULTS if counts[name]
            )
            faulty = sum("faults" in record for record in records)
            tone: Any = "bad" if faulty > _ALARMING_SHARE * len(records) else "plain"
            yield Remark(tone, f"{faulty:,} of {len(records):,} outputs have a fault: {listed}.")

    def sections(self, results: Results, split: str, records: list[Record]) -> Iterator[Section]:
        yield from super().sections(results, split, records)
        if _fault_counts(records):
            note = "These show without a reference, so predict counts them too. A copy is right for a name."
            yield Section("Faulty outputs", note, tables=[_fault_table(records)])

    def card_sections(self, info: ModelInfo) -> Iterator[str]:
        rules = Seq2SeqInfo.of(info).text_rules
        sentences = []
        if rules.split_sentences:
            sentences.append("Give the model one sentence at a time.")
        if rules.marks:
            sentences.append(
                "It was trained with `[1]`, `[2]` and so on in the place of format strings, tags, URLs and "
                "code, counted in the source's order. Replace them likewise, and put them back afterwards."
            )
        if sentences:
            yield f"## Input\n\n{' '.join(sentences)} `glotfit predict` does this for you."

    def measures(self, results: Results, records: list[Record]) -> dict[str, Measure]:
        statistics = self.statistics(results, records)
        # Languages are tokenized in different ways, so their counts cannot be pooled.
        return {
            name: bootstrap.of_sums(statistics[name], partial(generation.from_sums, name), pooled=False)
            for name in ("bleu", "chrf")
        }

    def compute_statistics(self, results: Results, key: str, records: list[Record]) -> list[Scores]:
        targets = {f"{source}-{target}": target for source, target in Seq2SeqInfo.of(results.info).pairs}
        target = targets.get(key) or key.partition("-")[2] or "und"
        return generation.translation_rows(*_texts(records), base_language(target))

    def row_values(self, statistics: np.ndarray) -> np.ndarray:
        return generation.from_sums(self.row_score, statistics)


class SummarizeReporter(Seq2SeqReporter):
    card_title = "A summarization model"
    pipeline_tag = "summarization"
    row_score = "rougeL"

    def outcome(self, results: Results, split: str, records: list[Record]) -> Iterator[Remark]:
        shared = self.statistics(results, records)["rouge1"]
        yield Remark(
            "plain",
            f"On {counted(len(records), f'{SPLITS[split]} text')}, its summary and the reference typically "
            f"have {np.median(shared):.0f} in 100 words in common. No score checks that a summary is true.",
        )

    def measures(self, results: Results, records: list[Record]) -> dict[str, Measure]:
        statistics = self.statistics(results, records)
        return {name: bootstrap.of_mean(statistics[name]) for name in ("rouge2", "rouge1", "rougeL")}

    def compute_statistics(self, results: Results, key: str, records: list[Record]) -> list[Scores]:
        return generation.summary_rows(*_texts(records))

    def row_values(self, statistics: np.ndarray) -> np.ndarray:
        return statistics


TRANSLATE_REPORTER = TranslateReporter()
SUMMARIZE_REPORTER = SummarizeReporter()


def _fault_counts(records: list[Record]) -> Counter[str]:
    return Counter(fault for record in records for fault in record.get("faults", ()))


def _fault_titles(record: Record) -> list[str]:
    return [FAULTS[name].title.lower() for name in record.get("faults", ())]


def _fault_table(records: list[Record]) -> Table:
    found = [name for name in FAULTS if _fault_counts(records)[name]]
    titles = ["Languages", "Rows", *(FAULTS[name].title for name in found)]
    by_key = members([record["lang"] for record in records])
    lines = []
    for key, rows in by_key.items():
        counts = _fault_counts([records[row] for row in rows])
        lines.append([language_name(key), f"{len(rows):,}", *(f"{counts[name]:,}" for name in found)])
    if has_languages(list(by_key)):
        return Table(titles, lines)
    return Table(titles[1:], [line[1:] for line in lines], word_columns=0)


def _texts(records: list[Record]) -> tuple[list[str], list[list[str]]]:
    """The outputs, and each one's references."""
    return [record["output"] for record in records], [record["reference"] for record in records]


def _example(record: Record, facts: dict[str, str]) -> Example:
    source_lang, target_lang = pair_languages(record["lang"])
    quotes = [Quote("Source", record["text"], source_lang), Quote("Output", record["output"], target_lang)]
    quotes += [Quote("Reference", reference, target_lang) for reference in record["reference"]]
    return Example(facts | language_fact(record["lang"]), quotes)
