"""Scoring generated texts against their references, for each language pair and overall."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from glotfit.data import Row
from glotfit.data.rows.row import UNDETERMINED
from glotfit.metrics import generation
from glotfit.metrics.groups import Scores, averaged, defined, members
from glotfit.predictor import Evaluation
from glotfit.tasks.seq2seq.languages import base_language
from glotfit.tasks.seq2seq.outputs import Output

_SHOWN_SAMPLES = 3


@dataclass(frozen=True)
class TextScores:
    """How good the outputs of one language pair are."""

    scores: Scores
    statistics: list[Scores]  # of each row, from which intervals are computed
    signatures: dict[str, str]  # sacreBLEU's, by score


# Holds the outputs for rows of one language pair against those rows' references.
Scorer = Callable[[list[str], list[Row]], TextScores]


def score_translations(texts: list[str], rows: list[Row]) -> TextScores:
    """BLEU and chrF."""
    references = [row.targets for row in rows]
    lang = base_language(rows[0].target_lang or UNDETERMINED)  # chooses BLEU's tokenizer
    scores, signatures = generation.translation(texts, references, lang)
    return TextScores(scores, generation.translation_rows(texts, references, lang), signatures)


def score_summaries(texts: list[str], rows: list[Row]) -> TextScores:
    """ROUGE."""
    statistics = generation.summary_rows(texts, [row.targets for row in rows])
    return TextScores(generation.summarization(statistics), statistics, signatures={})


@dataclass(frozen=True)
class RowResult:
    """What the model made of a row that has a reference."""

    row: Row
    output: Output
    loss: float  # summed over the target's tokens
    target_tokens: int


def evaluation(results: list[RowResult], scorer: Scorer, warnings: list[str]) -> Evaluation:
    scores, statistics = _scores(results, scorer)

    def scores_of(positions: np.ndarray) -> Scores:
        return _scores([results[position] for position in positions], scorer)[0]

    def details(position: int, row: Row) -> dict[str, Any]:
        output = results[position].output
        record = {"reference": list(row.targets), "output": output.text, "statistics": statistics[position]}
        return record | {"faults": sorted(output.faults)} if output.faults else record

    rows = [result.row for result in results]
    return Evaluation(scores, rows, details, warnings, _samples(results), scores_of)


def _scores(results: list[RowResult], scorer: Scorer) -> tuple[Scores, dict[int, Scores]]:
    """The scores, and the statistics of the row at each position."""
    by_lang: dict[str, Scores] = {}
    signatures: dict[str, str] = {}
    statistics: dict[int, Scores] = {}
    for key, positions in members([result.row.key for result in results]).items():
        part = [results[position] for position in positions]
        found = scorer([result.output.text for result in part], [result.row for result in part])
        signatures |= {f"{key} {name}": signature for name, signature in found.signatures.items()}
        statistics.update(zip(positions.tolist(), found.statistics, strict=True))
        loss = np.sum([result.loss for result in part]) / sum(result.target_tokens for result in part)
        by_lang[key] = {
            "rows": len(part),
            "loss": defined(loss),
            **found.scores,
            "output_tokens": float(np.mean([result.output.tokens for result in part])),
        }
    return {"overall": averaged(by_lang), "by_lang": by_lang, "signatures": signatures}, statistics


def _samples(results: list[RowResult]) -> list[dict[str, str]]:
    """A few outputs, evenly spaced, to print while training."""
    positions = np.unique(np.linspace(0, len(results) - 1, _SHOWN_SAMPLES, dtype=int))
    shown = [results[position] for position in positions]
    return [
        {"source": result.row.text, "output": result.output.text, "reference": result.row.targets[0]}
        for result in shown
    ]


def overall_scores(texts: Sequence[str], rows: list[Row], scorer: Scorer) -> Scores:
    """Of texts alone, with no loss."""
    by_lang = {}
    for key, positions in members([row.key for row in rows]).items():
        found = scorer(
            [texts[position] for position in positions], [rows[position] for position in positions]
        )
        by_lang[key] = {"rows": len(positions), **found.scores}
    return averaged(by_lang)
