"""`evaluate` with --match, --filter or --rerank: the scores of the hits that `search` gives with them."""

from statistics import fmean
from typing import Any

import numpy as np

from glotfit.commands.inputs import Texts
from glotfit.commands.model import LoadedModel
from glotfit.commands.search_corpus import SearchCorpus
from glotfit.commands.searcher import Reranker, Searcher
from glotfit.config.commands import ScoreOptions
from glotfit.config.ranking import RankingOptions, parse_filters
from glotfit.config.search import SearchOptions
from glotfit.config.train import DeviceOptions
from glotfit.data import Row, Split
from glotfit.errors import SettingsError
from glotfit.metrics.groups import Scores, overall_and_by_lang
from glotfit.predictor import Evaluation
from glotfit.progress import track
from glotfit.report.terminal.screen import Screen
from glotfit.tasks.embed.metrics import RANKING_DEPTH, RANKING_SCORES
from glotfit.tasks.embed.retrieval import Pool, RetrievalSet
from glotfit.tasks.embed.scoring import is_rated
from glotfit.vectors.search.rows import CorpusRows

# The key of the scores that says what was scored.
SCORED = "search"


def evaluate_search(model: LoadedModel, split: Split, options: ScoreOptions, screen: Screen) -> Evaluation:
    search_options = _search_options(split, options)
    reranker = Reranker.open(search_options.rerank, options, screen) if search_options.rerank else None
    retrieval = RetrievalSet(split, split.corpora, by_language=False)
    details: dict[int, dict[str, Any]] = {}
    for pool in retrieval.pools:
        details |= _searched(model, retrieval, pool, search_options, reranker, screen)
    rows = [query.row for query in retrieval.queries]

    def means(positions: np.ndarray) -> Scores:
        own = [details[position] for position in positions.tolist()]
        return {"rows": len(own)} | {name: fmean(each[name] for each in own) for name in RANKING_SCORES}

    def scores_of(positions: np.ndarray) -> Scores:
        return overall_and_by_lang([rows[at].key for at in positions], lambda part: means(positions[part]))

    scored = search_options.model_dump(include=set(RankingOptions.model_fields))
    screen.say(_description(search_options))
    return Evaluation(
        scores_of(np.arange(len(rows))) | {SCORED: scored},
        rows,
        lambda position, row: {"reference": row.targets[0], **details[position]},
        retrieval.warnings(),
        scores_of=scores_of,
    )


def _search_options(split: Split, options: ScoreOptions) -> SearchOptions:
    if not split.corpora or is_rated(split):
        raise SettingsError(
            "--match, --filter and --rerank score a search.\n"
            "Give queries with their answers and --corpus, or a BEIR folder."
        )
    if options.processes not in (None, 1):
        raise SettingsError("A search runs in one process. Leave out --processes.")
    if len(options.dimensions) > 1:
        raise SettingsError("A search has vectors of one width. Give --dimensions one number.")
    shared = {"long_texts", *RankingOptions.model_fields, *DeviceOptions.model_fields}
    values = options.model_dump(include=shared, exclude_unset=True)
    return SearchOptions.parse(values | {"dimensions": next(iter(options.dimensions), None)})


def _searched(
    model: LoadedModel,
    retrieval: RetrievalSet,
    pool: Pool,
    options: SearchOptions,
    reranker: Reranker | None,
    screen: Screen,
) -> dict[int, dict[str, Any]]:
    """The scores and the first hit of each of the pool's queries."""
    rows, places = pool.as_in_files()
    searcher = Searcher(model, SearchCorpus(Texts([]), CorpusRows.of(rows)), options, screen)
    queries = [Row(own.row.text, own.row.lang) for own in map(retrieval.queries.__getitem__, pool.queries)]
    vectors = searcher.query_vectors(queries, cached=False)
    # One more, as a query may find itself.
    found = searcher.find(
        queries, RANKING_DEPTH + 1, parse_filters(options.filter), reranker, vectors=vectors
    )
    details = {}
    for position, own in zip(pool.queries, track(found, "Searching", len(queries), "queries"), strict=True):
        hits = [places[each.hit.row] for each in own]
        scores, first_hit = retrieval.judged(position, hits)
        details[position] = scores | {"first_hit": first_hit}
    return details


def _description(options: SearchOptions) -> str:
    flags = [f"--match {options.match}", *(f"--filter {each}" for each in options.filter)]
    flags += [f"--rerank {options.rerank}"] if options.rerank else []
    scope = "the rows that pass" if options.filter else "the whole corpus, in all its languages"
    return f"Scored: `search {' '.join(flags)}`, with each query searching {scope}."
