"""`search`: the texts of a corpus that best answer a query."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

from glotfit.commands.embedding import destination_for, read_texts
from glotfit.commands.inputs import Data, Inputs, Texts, inputs_of_command, inputs_of_method
from glotfit.commands.model import LoadedModel
from glotfit.commands.search_corpus import open_corpus
from glotfit.commands.searcher import Reranker, Searcher
from glotfit.config.ranking import parse_filters
from glotfit.config.search import SearchOptions
from glotfit.data.findings import counted
from glotfit.data.output import OutputRow
from glotfit.data.passages import QueryReading, for_other_file
from glotfit.engine.threads import limited_libraries
from glotfit.errors import SettingsError
from glotfit.events import Notice
from glotfit.progress import track
from glotfit.report.terminal.screen import Screen
from glotfit.storage.outputs import Out
from glotfit.vectors.search.filters import check_columns

_COLUMNS = ("query", "rank", "score", "cosine", "id", "text", "passage")


def search(
    run: Out, corpus: Any, queries: Any, out: Out | None, options: SearchOptions, owns_process: bool = False
) -> list[OutputRow] | None:
    """The best hits of each query, or None after writing them to `out`."""
    corpus_inputs = inputs_of_command(corpus)
    query_inputs = _query_inputs(options, queries)
    filters = parse_filters(options.filter)
    destination = destination_for(out, run, corpus_inputs, query_inputs)

    screen = Screen()
    with screen.watching(), limited_libraries(options.threads):
        query_options = for_other_file(options, [options.source] if options.source else [])
        query_rows = read_texts(query_inputs, QueryReading("search for"), query_options, screen)
        opened = open_corpus(corpus_inputs, options, screen)
        opened.rows.kept_columns(options.keep)  # a wrong name stops the command before the long work
        check_columns(filters, opened.rows)
        model = LoadedModel.open(run, options)
        reranker = Reranker.open(options.rerank, options, screen) if options.rerank else None

        def hits(searcher: Searcher) -> Iterator[OutputRow]:
            # Queries that were typed would each leave an entry of their own in the cache.
            vectors = searcher.query_vectors(query_rows, cached=isinstance(query_inputs, Data))
            found = searcher.find(query_rows, options.top_k, filters, reranker, vectors=vectors)
            unanswered = 0
            for query, own in zip(
                query_rows, track(found, "Searching", len(query_rows), "queries"), strict=True
            ):
                unanswered += not own
                yield from searcher.output_rows(query, own)
            if unanswered:
                screen.show(Notice(_no_hits(unanswered, options), warning=True))

        with model.session() if owns_process else nullcontext():
            rows = hits(Searcher(model, opened, options, screen))
            if destination is None:
                return list(rows)
            destination.write(rows, empty_header=_COLUMNS)
    return None


def _query_inputs(options: SearchOptions, queries: Any) -> Inputs:
    if bool(options.query) == (queries is not None):
        raise SettingsError(
            'Give either --query or --queries, as in: glotfit search RUN corpus.csv --query "a red cat"'
        )
    if queries is not None:
        return Data(queries) if isinstance(queries, str) else inputs_of_method(queries)
    if not all(query.strip() for query in options.query):
        raise SettingsError("--query is empty. Give the text to search for.")
    return Texts(list(options.query))


def _no_hits(searches: int, options: SearchOptions) -> str:
    conditions = ["passes --filter"] * bool(options.filter) + ["has a keyword"] * (
        options.match == "keywords"
    )
    return f"{counted(searches, 'time')}, a query found nothing: no row {' and '.join(conditions)}."
