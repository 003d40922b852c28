"""Each task's scores as functions of its stored rows, for the bootstrap."""

import math
from functools import partial
from typing import Any

import numpy as np

from glotfit.data.languages import canonical
from glotfit.metrics import bootstrap, generation
from glotfit.metrics.bootstrap import Measure
from glotfit.metrics.groups import members
from glotfit.runs.predictions import Record
from glotfit.runs.records import ModelInfo
from glotfit.tasks.classify.scores import Labelled


def measures(records: list[Record], notes: ModelInfo) -> dict[str, Measure]:
    """The task's chief score comes first."""
    return _BY_TASK[notes["task"]](records, notes)


def _classify(records: list[Record], notes: ModelInfo) -> dict[str, Measure]:
    rows = Labelled.of(records, notes)
    found = {
        "macro_f1": bootstrap.macro_f1(rows.chosen, rows.truth),
        "accuracy": bootstrap.of_ratio(rows.right),
        "roc_auc": bootstrap.roc_auc(rows.chances[:, rows.asked], rows.truth[:, rows.asked]),
    }
    ranks = rows.labels.kind != "multiclass" and any(
        0 < rows.truth[:, label].sum() < len(records) for label in rows.asked
    )
    return {"roc_auc": found["roc_auc"]} | found if ranks else found


def _embed(records: list[Record], notes: ModelInfo) -> dict[str, Measure]:
    if "score" in records[0]:
        return {"spearman": bootstrap.spearman(*np.array([[r["output"], r["score"]] for r in records]).T)}
    if "found" not in records[0]:  # an older run has only the search from source to target
        return {"forward_retrieval": bootstrap.of_ratio([r["retrieved"] == r["reference"] for r in records])}
    found = np.array([record["found"] for record in records])
    return {
        "retrieval_accuracy": bootstrap.of_ratio(found.mean(1)),
        "forward_retrieval": bootstrap.of_ratio(found[:, 0]),
    }


def statistics(records: list[Record], notes: ModelInfo) -> list[dict[str, Any]]:
    """Of generated texts. An older run did not store them, but has the texts."""
    if "statistics" in records[0]:
        return [record["statistics"] for record in records]
    found: dict[int, dict[str, Any]] = {}
    targets = {"-".join(pair): pair[1] for pair in notes["pairs"]}
    for key, part in members([record["lang"] for record in records]).items():
        texts = [records[p]["output"] for p in part], [records[p]["reference"] for p in part]
        lang = canonical(targets.get(key, key.partition("-")[2] or "und")).partition("-")[0]
        own = (
            generation.translation_rows(*texts, lang)
            if notes["task"] == "translate"
            else generation.summary_rows(*texts)
        )
        found.update(zip(part.tolist(), own, strict=True))
    return [found[position] for position in range(len(records))]


def _translate(records: list[Record], notes: ModelInfo) -> dict[str, Measure]:
    rows = statistics(records, notes)
    return {
        name: bootstrap.of_sums(
            np.array([row[name] for row in rows]), partial(generation.from_sums, name), False
        )
        for name in ("bleu", "chrf")
    }


def _summarize(records: list[Record], notes: ModelInfo) -> dict[str, Measure]:
    rows = statistics(records, notes)
    return {name: bootstrap.of_ratio([row[name] for row in rows]) for name in ("rouge2", "rouge1", "rougeL")}


def _lm(records: list[Record], notes: ModelInfo) -> dict[str, Measure]:
    def sizes(record: Record) -> tuple[int, int]:
        if "tokens" in record:
            return record["tokens"], record["characters"]
        characters = len(record["text"]) + len(notes["delimiter"])
        return characters if notes["level"] == "char" else len(record["text"].split()) + 1, characters

    tokens, characters = zip(*map(sizes, records), strict=True)
    bits = np.array([record["output"] for record in records]) * tokens / math.log(2)
    return {"bits_per_char": bootstrap.of_ratio(bits, characters)}


_BY_TASK = {
    "classify": _classify,
    "embed": _embed,
    "translate": _translate,
    "summarize": _summarize,
    "lm": _lm,
}
