"""`search`: the texts of a corpus that best answer a query."""

from collections.abc import Iterator
from typing import Any

from glotfit.commands.embedding import (
    DECIMALS,
    destination_for,
    has_several_files,
    identified,
    open_embedder,
    read_texts,
)
from glotfit.commands.inputs import Data, Inputs, Texts, inputs_of_command, inputs_of_method
from glotfit.commands.listing import with_kept
from glotfit.config.search import SearchOptions
from glotfit.data import Row
from glotfit.data.output import OutputRow
from glotfit.data.passages import PassageReading, QueryReading, for_other_file
from glotfit.errors import SettingsError
from glotfit.report.terminal.screen import Screen
from glotfit.storage.outputs import Out
from glotfit.vectors.neighbors import Neighbors


def search(
    run: Out, corpus: Any, queries: Any, out: Out | None, options: SearchOptions, owns_process: bool = False
) -> list[OutputRow] | None:
    """The passages that are nearest to each query, or None after writing them to `out`."""
    corpus_inputs = inputs_of_command(corpus)
    query_inputs = _query_inputs(options, queries)
    destination = destination_for(out, run, corpus_inputs, query_inputs)

    screen = Screen()
    with screen.watching():
        query_options = for_other_file(options, [options.source] if options.source else [])
        query_rows = read_texts(query_inputs, QueryReading("search for"), query_options, screen)
        corpus_options = options.model_copy(update={"source": None})
        passages = read_texts(corpus_inputs, PassageReading("search"), corpus_options, screen, options.keep)
        with open_embedder("search", run, options, screen, owns_process) as embedder:
            corpus_vectors = embedder.cached(passages, embedder.document_prompt)
            if isinstance(query_inputs, Texts):  # each would leave an entry of its own in the cache
                query_vectors = embedder.vectors(query_rows, embedder.query_prompt)
            else:
                query_vectors = embedder.cached(query_rows, embedder.query_prompt).vectors
            found = embedder.neighbors(query_vectors, corpus_vectors, options.top_k)

    hits = _hits(query_rows, passages, found)
    if destination is None:
        return list(hits)
    destination.write(hits)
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


def _hits(queries: list[Row], passages: list[Row], found: Neighbors) -> Iterator[OutputRow]:
    with_file = has_several_files(passages)
    for query, positions, cosines in zip(queries, *found, strict=True):
        asked: OutputRow = {} if query.id is None else {"query_id": query.id}
        asked["query"] = query.text
        for rank, (position, cosine) in enumerate(zip(positions.tolist(), cosines.tolist(), strict=True), 1):
            passage = passages[position]
            hit = asked | {"rank": rank, "score": round(cosine, DECIMALS)} | identified(passage, with_file)
            yield with_kept(hit, passage)
