"""The report's sections for embedders and for models that write."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from glotfit.metrics import generation
from glotfit.report.html import charts
from glotfit.report.html.parts import EXAMPLES, NO_TEXTS, Example, Section
from glotfit.report.measures import statistics
from glotfit.report.terminal.scores import format_score, title_of
from glotfit.runs.predictions import Record
from glotfit.runs.records import ModelInfo
from glotfit.runs.results import Results


def _sides(record: Record) -> tuple[str, str]:
    source, _, target = record["lang"].partition("-")
    return source, target if target[:1].islower() else source  # in pt-BR, the second part is a region


def embedding(records: list[Record], notes: ModelInfo, scores: dict[str, Any]) -> Iterator[Section]:
    cosines = np.array([record["output"] for record in records])
    if "score" in records[0]:
        yield from _rated(records, cosines)
        return
    kinds = {
        "true pairs": "output",
        "false pairs": "false_cosine",
        "each text's nearest false pair": "rival_cosine",
    }
    groups: dict[str, Any] = {name: [r.get(key) for r in records] for name, key in kinds.items()}
    caption = "Percent of pairs. A search fails where a false pair is nearer than the true one."
    chart = charts.chart("Cosines", "cosine", charts.histograms(groups), caption, filled=True)
    yield Section("True and false pairs", charts=[chart])
    failed = [r for r in records if not (r["found"][0] if "found" in r else r["retrieved"] == r["reference"])]
    note = f"{len(failed):,} of {len(records):,} sources found another text."
    if "text" not in records[0]:
        yield Section("Failed retrievals", f"{note} {NO_TEXTS}")
        return
    examples = [
        Example(
            [("cosine with its pair", f"{r['output']:.2f}"), ("languages", r["lang"])],
            [
                ("Source", r["text"], _sides(r)[0]),
                ("Its pair", r["reference"], _sides(r)[1]),
                ("Found", r["retrieved"], _sides(r)[1]),
            ],
        )
        for r in sorted(failed, key=lambda record: record["output"])[:EXAMPLES]
    ]
    yield Section(
        "Failed retrievals",
        note + " These are the farthest from their pairs." * bool(failed),
        examples=examples,
    )


def _rated(records: list[Record], cosines: np.ndarray) -> Iterator[Section]:
    from scipy.stats import rankdata

    ratings = np.array([record["score"] for record in records])
    middle = np.median(ratings)
    groups: dict[str, Any] = {
        f"rated above {middle:g}": cosines[ratings > middle],
        "the others": cosines[ratings <= middle],
    }
    chart = charts.chart("Cosines", "cosine", charts.histograms(groups), "Percent of pairs.", filled=True)
    yield Section("Pairs by their rating", charts=[chart])
    if "text" not in records[0]:
        yield Section("The largest disagreements", NO_TEXTS)
        return
    gaps = np.abs(rankdata(cosines) - rankdata(ratings))
    examples = [
        Example(
            [("rated", f"{r['score']:g}"), ("cosine", f"{r['output']:.2f}"), ("languages", r["lang"])],
            [("First", r["text"], _sides(r)[0]), ("Second", r["reference"], _sides(r)[1])],
        )
        for r in (records[row] for row in np.argsort(-gaps, kind="stable")[:EXAMPLES])
    ]
    yield Section(
        "The largest disagreements", "The rank by cosine is farthest from that by rating.", examples=examples
    )


def generated(records: list[Record], notes: ModelInfo, scores: dict[str, Any]) -> Iterator[Section]:
    rows, name = statistics(records, notes), "chrf" if notes["task"] == "translate" else "rougeL"
    values = np.array([row[name] for row in rows])
    values = generation.from_sums(name, values) if name == "chrf" else values
    series = charts.histograms({"rows": values})
    chart = charts.chart(
        f"{title_of(name)} of single rows", title_of(name), series, "Percent of rows.", filled=True
    )
    yield Section("Outputs", "" if "text" in records[0] else NO_TEXTS, charts=[chart])
    if "text" not in records[0]:
        return
    order, count = np.argsort(values, kind="stable"), min(EXAMPLES // 2, (len(records) + 1) // 2)
    for title, chosen, note in (
        ("The worst outputs", order[:count], "A low score can also mean a free or misaligned reference."),
        ("The best outputs", order[::-1][:count], ""),
    ):
        examples = [
            Example(
                [(title_of(name), format_score(name, values[row])), ("language", r["lang"])],
                [
                    *(("Source", r["text"], _sides(r)[0]), ("Output", r["output"], _sides(r)[1])),
                    *(("Reference", reference, _sides(r)[1]) for reference in r["reference"]),
                ],
            )
            for row, r in ((row, records[row]) for row in chosen)
        ]
        yield Section(title, note, examples=examples)


def samples(results: Results) -> Section:
    if not results.settings.keep_texts:
        return Section("Samples", f"{NO_TEXTS} Samples are too, as they can repeat the training text.")
    examples = [
        Example([("temperature", f"{r['temperature']:g}")], [("", r["text"], "")]) for r in results.samples()
    ]
    return Section(
        "Samples",
        f"The generate command writes {'more' if examples else 'them'}.",
        examples=examples,
    )
