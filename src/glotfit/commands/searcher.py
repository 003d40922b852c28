"""The one search that `search`, `evaluate` and `serve` share."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from glotfit.commands.embedding import CachingEmbedder, identified, require_embedder
from glotfit.commands.inputs import Data, Inputs, Texts
from glotfit.commands.listing import with_kept
from glotfit.commands.model import LoadedModel
from glotfit.commands.search_corpus import SearchCorpus, file_states, open_corpus
from glotfit.config.commands import EvaluateOptions, LoadOptions
from glotfit.config.ranking import Filters, Match
from glotfit.config.search import SearchOptions
from glotfit.config.train import DeviceOptions
from glotfit.data import Row
from glotfit.data.findings import listed
from glotfit.data.output import OutputRow
from glotfit.data.rows.passages import with_title
from glotfit.data.rows.row import UNDETERMINED, text_row
from glotfit.engine.batching import by_length
from glotfit.errors import ModelError, SettingsError
from glotfit.models.backends import Item, Result
from glotfit.predictor import LabelPredictor, row_blocks
from glotfit.report.terminal.screen import Screen
from glotfit.tasks.embed.passages import PassageSplitter
from glotfit.tasks.embed.predictor import Embedder
from glotfit.vectors.search.filters import RowFilter
from glotfit.vectors.search.index import Encoder, index_of
from glotfit.vectors.search.ranking import DECIMALS, Hit, ranked

# A reranker reads so many of the best hits, or as many as were asked for.
RERANKED_HITS = 30
# Beside a searcher that answers, an update holds the model for so many tokens at a time.
_TOKENS_IN_A_TURN = 1024
_HANDOVER_SECONDS = 1e-4
_QUERIES_AT_ONCE = 64


class Found(NamedTuple):
    """A hit with its row."""

    hit: Hit
    row: Row

    @property
    def passage(self) -> str:
        return self.row.text[self.hit.start : self.hit.end].strip()


class Reranker:
    """A model that reads a query and a passage together."""

    def __init__(self, model: LoadedModel, options: DeviceOptions, screen: Screen) -> None:
        predictor = model.predictor
        if (
            not isinstance(predictor, LabelPredictor)
            or not predictor.takes_pairs
            or predictor.learned_pairs is False
        ):
            raise SettingsError(
                f"--rerank needs a model that scores pairs of texts, and {model.run} does not.\n"
                "Give a cross-encoder, or a run of `glotfit train classify` with two --text columns."
            )
        names = predictor.output_names
        if len(names) > 2 or (len(names) == 2 and predictor.labels.positive_class.in_doubt):
            raise SettingsError(
                f"--rerank needs one number for a pair, and nothing tells which of {listed(names)} means "
                "relevant.\nTrain it on a score, or on two labels with --positive."
            )
        self.name = model.run
        self._model = model
        self._running = partial(model.running, options, screen)
        self._positive = predictor.labels.positive_position(None) if len(names) == 2 else None

    @classmethod
    def open(cls, name: str, options: DeviceOptions, screen: Screen) -> Self:
        """It runs on the device that `options` name."""
        shared = LoadOptions.parse(
            options.model_dump(include=set(DeviceOptions.model_fields), exclude_unset=True)
        )
        return cls(LoadedModel.open(name, shared), shared, screen)

    def reranked(self, queries: list[Row], found: list[list[Found]]) -> list[list[Found]]:
        """Each score becomes the model's number, or the log odds of its positive class."""
        pairs = [
            Row(query.text, second=with_title(Row(each.passage, extra=each.row.extra)))
            for query, own in zip(queries, found, strict=True)
            for each in own
        ]
        scores = iter(self._scores(pairs).tolist() if pairs else ())
        rescored = [
            [Found(hit._replace(score=round(next(scores), DECIMALS)), row) for hit, row in own]
            for own in found
        ]
        return [sorted(own, key=lambda each: -each.hit.score) for own in rescored]

    def _scores(self, pairs: list[Row]) -> np.ndarray:
        with self._running() as executor:
            predictor = self._model.predictor
            assert isinstance(predictor, LabelPredictor)
            outputs = predictor.raw_outputs(pairs, executor, EvaluateOptions.parse({}))
        if not np.isfinite(outputs).all():
            raise ModelError(f"The scores of {self.name} are not finite. Try --precision fp32.")
        if self._positive is None:
            return outputs[:, 0]
        return np.asarray(outputs[:, self._positive] - outputs[:, 1 - self._positive])


class Searcher:
    """An embedder with one state of a corpus. It never changes, and any thread may ask it."""

    def __init__(
        self,
        model: LoadedModel,
        corpus: SearchCorpus,
        options: SearchOptions,
        screen: Screen,
        gives_way: bool = False,
    ) -> None:
        """It builds the index if none is stored. With `gives_way`, others may use the model meanwhile."""
        require_embedder("search", model)
        self._model = model
        self._corpus = corpus
        self._options = options
        self._screen = screen
        self._seen_states = corpus.states
        self._filter = RowFilter(corpus.rows)
        self._embedder = CachingEmbedder(model, _TakingTurns(model, options, screen), options, screen)
        builder = CachingEmbedder(model, _TakingTurns(model, options, screen, gives_way), options, screen)
        self._index = index_of(corpus.rows, _encoder(model, builder, options), screen.say, corpus.replaces)

    @classmethod
    def open(
        cls, model: LoadedModel, corpus: Inputs | list[str], options: SearchOptions, screen: Screen
    ) -> Self:
        """`corpus` is a list of paths, or any inputs."""
        require_embedder("search", model)
        opened = open_corpus(corpus if isinstance(corpus, Texts | Data) else Data(corpus), options, screen)
        opened.rows.kept_columns(options.keep)  # a wrong name stops the command before the long work
        return cls(model, opened, options, screen)

    def __len__(self) -> int:
        return len(self._corpus.rows)

    @property
    def columns(self) -> list[str]:
        """What a filter may name, beside `lang`."""
        return self._corpus.rows.columns

    def is_stale(self) -> bool:
        """Whether the corpus's files have changed since they were read, or `updated` last tried to."""
        return file_states(self._corpus.inputs) != self._seen_states

    def updated(self) -> Self:
        """A searcher of the files as they are now. This one answers meanwhile, and afterwards."""
        self._seen_states = file_states(self._corpus.inputs)
        corpus = open_corpus(self._corpus.inputs, self._options, self._screen)
        corpus.rows.kept_columns(self._options.keep)
        return type(self)(self._model, corpus, self._options, self._screen, gives_way=True)

    def search(
        self,
        queries: Sequence[Row | str],
        top_k: int = 10,
        filters: Filters | None = None,
        reranker: Reranker | None = None,
        match: Match | None = None,
    ) -> list[list[OutputRow]]:
        """For each query, the rows of the command `search`."""
        rows = [text_row([query], UNDETERMINED, "") if isinstance(query, str) else query for query in queries]
        found = self.find(rows, top_k, filters or {}, reranker, match)
        return [self.output_rows(query, own) for query, own in zip(rows, found, strict=True)]

    def find(
        self,
        queries: list[Row],
        top_k: int,
        filters: Filters,
        reranker: Reranker | None = None,
        match: Match | None = None,
        vectors: np.ndarray | None = None,
    ) -> Iterable[list[Found]]:
        """Each query's hits, the best first. `vectors` are those of `query_vectors`, if they are at hand."""
        blocks = zip(
            range(0, len(queries), _QUERIES_AT_ONCE), row_blocks(queries, _QUERIES_AT_ONCE), strict=True
        )
        for first, block in blocks:
            groups = self._filter.for_queries(filters, block)
            own = self._embed(block) if vectors is None else vectors[first : first + len(block)]
            count = max(top_k, RERANKED_HITS) if reranker else top_k
            found = self._found(block, own, groups, count, match or self._options.match)
            yield from (hits[:top_k] for hits in (reranker.reranked(block, found) if reranker else found))

    def query_vectors(self, queries: list[Row], cached: bool) -> np.ndarray:
        """For many queries. They are embedded in large batches, and a stopped command goes on."""
        prompt = self._embedder.query_prompt
        return (
            self._embedder.cached(queries, prompt).vectors
            if cached
            else self._embedder.vectors(queries, prompt)
        )

    def output_rows(self, query: Row, found: list[Found]) -> list[OutputRow]:
        asked: OutputRow = {} if query.id is None else {"query_id": query.id}
        asked["query"] = query.text
        rows = []
        for rank, each in enumerate(found, 1):
            scores = {"rank": rank, "score": each.hit.score, "cosine": round(each.hit.cosine, DECIMALS)}
            source = identified(each.row, self._corpus.rows.has_several_files)
            rows.append(with_kept(asked | scores | source | {"passage": each.passage}, each.row))
        return rows

    def _embed(self, queries: list[Row]) -> np.ndarray:
        return self._embedder.unsaved(queries, self._embedder.query_prompt)

    def _found(
        self,
        queries: list[Row],
        vectors: np.ndarray,
        groups: list[tuple[np.ndarray | None, list[int]]],
        count: int,
        match: Match,
    ) -> list[list[Found]]:
        hits: dict[int, list[Hit]] = {}
        for passes, positions in groups:
            texts = [queries[position].text for position in positions]
            hits.update(
                zip(
                    positions,
                    ranked(self._index, texts, vectors[positions], count, match, passes),
                    strict=True,
                )
            )
        in_order = [hits[position] for position in range(len(queries))]
        rows = iter(self._corpus.rows.take([hit.row for own in in_order for hit in own], self._options.keep))
        return [[Found(hit, next(rows)) for hit in own] for own in in_order]


def _encoder(model: LoadedModel, embedder: CachingEmbedder, options: SearchOptions) -> Encoder:
    predictor = model.predictor
    assert isinstance(predictor, Embedder)
    prompt_name = embedder.document_prompt
    splitter = PassageSplitter(predictor.tokenizer, predictor.max_length, predictor.prompt(prompt_name))
    return Encoder(
        embedder.key(prompt_name),
        embedder.width,
        split=(lambda row: [(0, len(row.text))]) if options.long_texts == "cut" else splitter.bounds,
        embed=partial(embedder.stream, prompt_name=prompt_name),
    )


class _TakingTurns:
    """An `Executor` that holds the model only while it runs it. With `gives_way`, a small batch at a time."""

    processes = 1

    def __init__(
        self, model: LoadedModel, options: DeviceOptions, screen: Screen, gives_way: bool = False
    ) -> None:
        self._running = partial(model.running, options, screen)
        self._gives_way = gives_way
        with self._running() as executor:
            self.layout: Any = executor.layout
            self.precision = getattr(executor, "precision", None)
            self.device = getattr(executor, "device", "cpu")

    def map(
        self, function: Callable[[list[Item]], Iterable[Result]], items: Sequence[Item], tokens: Sequence[int]
    ) -> list[Result]:
        """See `Executor.map`."""
        if not self._gives_way:
            with self._running() as executor:
                return executor.map(function, items, tokens)
        results: dict[int, Result] = {}
        for batch in by_length(tokens, _TOKENS_IN_A_TURN, padded=False):
            own = batch.tolist()
            with self._running() as executor:
                outputs = executor.map(function, [items[at] for at in own], [tokens[at] for at in own])
            results.update(zip(own, outputs, strict=True))
            time.sleep(_HANDOVER_SECONDS)  # or this thread would take the lock again before one that waits
        return [results[position] for position in range(len(items))]
