"""An embedder's scores: on pairs, against a corpus, and at each of its shorter widths."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from glotfit.data import Row
from glotfit.errors import DataError
from glotfit.metrics.geometry import unit
from glotfit.metrics.groups import Scores, averaged, defined, members, overall_and_by_lang
from glotfit.predictor import Evaluation
from glotfit.progress import phase
from glotfit.tasks.embed.metrics import RANKING_SCORES, PairMatches, pair_scores, similarity_scores
from glotfit.tasks.embed.retrieval import RetrievalSet

# Unrelated texts this alike can no longer be told apart.
COLLAPSED_COSINE = 0.98

# Gives the scores of the rows at some positions, and what each one's record says of it.
_Scorer = Callable[[np.ndarray], tuple[Scores, list[dict[str, Any]]]]


def is_rated(rows: Iterable[Row]) -> bool:
    """Whether the pairs have scores; they must all agree."""
    rated = next(iter(rows)).score is not None
    for row in rows:
        if (row.score is not None) != rated:
            raise DataError(
                f"{row.file}, line {row.line}: pairs with and without a score are mixed.\n"
                "Use one kind at a time; a second run can start from the first with --model RUN."
            )
    return rated


@dataclass(frozen=True)
class EmbeddedPairs:
    """Pairs with their unit vectors. With `retrieval`, each pair stands for one of its queries."""

    pairs: list[Row]
    sources: np.ndarray
    targets: np.ndarray
    temperature: float
    retrieval: RetrievalSet | None = None
    passages: np.ndarray | None = None  # of the retrieval set's texts

    def evaluation(self, dimensions: Sequence[int], warnings: list[str]) -> Evaluation:
        """`dimensions` are the shorter widths that are scored too."""
        everything = np.arange(len(self.pairs))
        scorer = self._scorer(None)
        scores, particulars = scorer(everything)
        if dimensions:
            by_width = {width: self._scorer(width)(everything)[0]["overall"] for width in dimensions}
            by_width[self.sources.shape[1]] = dict(scores["overall"])
            scores["by_dimensions"] = {str(width): values for width, values in by_width.items()}
        cosines = (self.sources * self.targets).sum(1)

        def details(position: int, row: Row) -> dict[str, Any]:
            return {"reference": row.targets[0], "output": float(cosines[position]), **particulars[position]}

        warnings = [*warnings, *self._collapse_warnings()]
        return Evaluation(scores, self.pairs, details, warnings, scores_of=lambda part: scorer(part)[0])

    def _scorer(self, width: int | None) -> _Scorer:
        def shortened(vectors: np.ndarray) -> np.ndarray:
            return vectors if width is None else unit(vectors[:, :width])

        sources = shortened(self.sources)
        targets = shortened(self.targets)
        ranked = None
        if self.retrieval and self.passages is not None:
            ranked = self.retrieval.ranked(sources, shortened(self.passages))

        def score(positions: np.ndarray) -> tuple[Scores, list[dict[str, Any]]]:
            pairs = [self.pairs[position] for position in positions]
            if pairs[0].score is not None:
                return _rate(pairs, sources[positions], targets[positions], self.temperature)
            scores, particulars = _match(pairs, sources[positions], targets[positions], self.temperature)
            if ranked:
                for position, particular in zip(positions, particulars, strict=True):
                    own_scores, first_hit = ranked[position]
                    particular |= own_scores | {"first_hit": first_hit}
                _add_ranking_means(scores, pairs, particulars)
            return scores, particulars

        return score

    def _collapse_warnings(self) -> list[str]:
        mean_cosine = float(self.sources.mean(0) @ self.targets.mean(0))  # of all sources with all targets
        distinct_pairs = {(row.text, row.targets[0]) for row in self.pairs}
        if len(distinct_pairs) <= 2 or mean_cosine <= COLLAPSED_COSINE:
            return []
        return [
            f"The vectors have collapsed: unrelated texts have a mean cosine of {mean_cosine:.3f}. "
            "Try a lower --lr, or train longer."
        ]


def _rate(
    pairs: list[Row], sources: np.ndarray, targets: np.ndarray, temperature: float
) -> tuple[Scores, list[dict[str, Any]]]:
    """How well the cosines follow the pairs' ratings."""
    cosines = (sources * targets).sum(1)
    ratings = np.array([row.score for row in pairs])
    scores = overall_and_by_lang(
        [row.key for row in pairs],
        lambda part: similarity_scores(cosines[part], ratings[part], temperature),
    )
    return scores, [{"score": row.score} for row in pairs]


def _match(
    pairs: list[Row], sources: np.ndarray, targets: np.ndarray, temperature: float
) -> tuple[Scores, list[dict[str, Any]]]:
    """How well each text finds its partner, within each pair of languages that the data names.

    A detected language does not narrow the search: a text that is taken for a rare one would have no rivals.
    """
    by_pool = {}
    by_lang: dict[str, dict[str, Scores]] = {}  # and then by pool
    by_row = {}
    with phase("Searching", len(pairs), "pairs") as progress:
        for key, rows in members([row.named_key for row in pairs]).items():
            texts = [(pairs[row].text, pairs[row].targets[0]) for row in rows]
            by_pool[key], matches = pair_scores(
                sources[rows], targets[rows], texts, temperature, progress.advance
            )
            cosines = (sources[rows] * targets[rows]).sum(1)
            for lang, part in members([pairs[row].key for row in rows]).items():
                own = (
                    by_pool[key] if len(part) == len(rows) else _of_part(by_pool[key], matches, cosines, part)
                )
                by_lang.setdefault(lang, {})[key] = dict(own)
            for position, row in enumerate(rows.tolist()):
                by_row[row] = {
                    "retrieved": texts[matches.nearest_target[position]][1],
                    "found": [bool(matches.source_found[position]), bool(matches.target_found[position])],
                    "rival_cosine": defined(matches.rival_cosine[position]),
                    "false_cosine": defined(matches.false_cosine[position]),
                }
    scores = {
        "overall": averaged(by_pool),
        "by_lang": {lang: averaged(by_lang[lang]) for lang in sorted(by_lang)},
    }
    return scores, [by_row[row] for row in range(len(pairs))]


def _of_part(pool: Scores, matches: PairMatches, cosines: np.ndarray, part: np.ndarray) -> Scores:
    """The scores of some rows of a pool. Those that only a whole pool has are None."""
    return dict.fromkeys(pool) | {
        "rows": len(part),
        "loss": defined(matches.loss[part].mean()),
        "retrieval_accuracy": float(matches.source_found[part].mean() + matches.target_found[part].mean())
        / 2,
        "positive_cosine": defined(cosines[part].mean()),
    }


def _add_ranking_means(scores: Scores, pairs: list[Row], particulars: list[dict[str, Any]]) -> None:
    for name in RANKING_SCORES:
        scores["overall"][name] = fmean(particular[name] for particular in particulars)
    for key, rows in members([row.key for row in pairs]).items():
        for name in RANKING_SCORES:
            scores["by_lang"][key][name] = fmean(particulars[row][name] for row in rows)
