"""`search`, `mine` and `dedupe`: the commands that compare texts by their vectors."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np

from glotfit.commands.inputs import Data, Inputs, Texts, inputs_of_command, inputs_of_method
from glotfit.commands.listing import list_destination, with_kept
from glotfit.commands.model import LoadedModel
from glotfit.commands.request import scratch_folders
from glotfit.commands.unfinished import SavingExecutor, saving
from glotfit.config.commands import DedupeOptions, MineOptions, PredictOptions, SearchOptions, VectorOptions
from glotfit.config.data import DataOptions
from glotfit.data import Row, read_inputs, stage
from glotfit.data.findings import counted
from glotfit.data.output import Destination, OutputRow
from glotfit.data.passages import PassageReading, QueryReading, for_other_file
from glotfit.data.rows.passages import with_title
from glotfit.data.rows.row import UNDETERMINED, text_row
from glotfit.data.spec import DataSpec
from glotfit.engine.threads import default_threads, limited_libraries
from glotfit.errors import DataError, ModelError, SettingsError
from glotfit.events import Notice
from glotfit.models.backends import Executor
from glotfit.models.trimmed import refusing
from glotfit.predictor import VectorPredictor
from glotfit.progress import track
from glotfit.report.terminal.check import print_findings
from glotfit.report.terminal.screen import Screen
from glotfit.storage.outputs import Out
from glotfit.vectors import duplicates, margin, neighbors
from glotfit.vectors.cache import CachedVectors, cached_vectors, model_digest
from glotfit.vectors.neighbors import Neighbors

_DECIMALS = 6  # of a cosine in the output: float32 has no more
_PAIR_COLUMNS = ("source", "target", "margin", "source_line", "target_line")
# A group with more different texts than this, and than this share of them, has probably grown by chaining.
_LARGE_GROUP = 20
_LARGE_SHARE = 0.05


def search(
    run: Out, corpus: Any, queries: Any, out: Out | None, options: SearchOptions, owns_process: bool = False
) -> list[OutputRow] | None:
    """The passages that are nearest to each query, or None after writing them to `out`."""
    corpus_inputs = inputs_of_command(corpus)
    query_inputs = _query_inputs(options, queries)
    destination = _destination_for(out, run, corpus_inputs, query_inputs)

    screen = Screen()
    with screen.watching():
        query_options = for_other_file(options, [options.source] if options.source else [])
        query_rows = _read_texts(query_inputs, QueryReading("search for"), query_options, screen)
        corpus_options = options.model_copy(update={"source": None})
        passages = _read_texts(corpus_inputs, PassageReading("search"), corpus_options, screen, options.keep)
        with _open_embedder("search", run, options, screen, owns_process) as embedder:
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
    with_file = _has_several_files(passages)
    for query, positions, cosines in zip(queries, *found, strict=True):
        asked: OutputRow = {} if query.id is None else {"query_id": query.id}
        asked["query"] = query.text
        for rank, (position, cosine) in enumerate(zip(positions.tolist(), cosines.tolist(), strict=True), 1):
            passage = passages[position]
            hit = asked | {"rank": rank, "score": round(cosine, _DECIMALS)} | _identified(passage, with_file)
            yield with_kept(hit, passage)


def mine(
    run: Out, source: Any, target: Any, out: Out | None, options: MineOptions, owns_process: bool = False
) -> list[OutputRow] | None:
    """The translations in two collections, the surest first, or None after writing them to `out`."""
    source_inputs = inputs_of_command(source)
    target_inputs = inputs_of_command(target)
    destination = _destination_for(out, run, source_inputs, target_inputs)

    screen = Screen()
    with screen.watching():
        reading = DataSpec("mine")
        source_options = options.model_copy(update={"target_lang": None})
        target_options = source_options.model_copy(update={"source_lang": options.target_lang})
        # A repeated text would be its own rival, and lower its margin.
        sources, _ = _distinct_texts(_read_texts(source_inputs, reading, source_options, screen))
        targets, _ = _distinct_texts(_read_texts(target_inputs, reading, target_options, screen))
        with _open_embedder("mine", run, options, screen, owns_process) as embedder:
            source_vectors = embedder.cached(sources)
            target_vectors = embedder.cached(targets)
            forward = embedder.neighbors(source_vectors.vectors, target_vectors, margin.NEIGHBORS)
            backward = embedder.neighbors(target_vectors.vectors, source_vectors, margin.NEIGHBORS)

    pairs = _pairs(margin.matches(forward, backward, options.threshold), sources, targets)
    if destination:
        destination.write(pairs, empty_header=_PAIR_COLUMNS)
    message = (
        f"Found {counted(len(pairs), 'pair')} with a margin of at least {options.threshold:g}, among "
        f"{counted(len(sources), 'different source')} and {counted(len(targets), 'target')}."
    )
    screen.say(message if pairs else f"{message} A lower --threshold finds more.")
    return None if destination else pairs


def _pairs(matches: list[margin.Match], sources: list[Row], targets: list[Row]) -> list[OutputRow]:
    with_files = _has_several_files(sources) or _has_several_files(targets)
    with_langs = any(row.lang != UNDETERMINED for row in (*sources, *targets))
    pairs = []
    for match in matches:
        source = sources[match.source]
        target = targets[match.target]
        values = (source.text, target.text, round(match.margin, _DECIMALS), source.line, target.line)
        pair: OutputRow = dict(zip(_PAIR_COLUMNS, values, strict=True))
        if with_langs:  # training reads them
            pair |= {"source_lang": source.lang, "target_lang": target.lang}
        if with_files:
            pair |= {"source_file": source.file, "target_file": target.file}
        pairs.append(pair)
    return pairs


def dedupe(
    run: Out, data: Any, out: Out | None, options: DedupeOptions, owns_process: bool = False
) -> list[OutputRow] | None:
    """Every row with its group of near-duplicates, in input order, or None after writing them to `out`."""
    inputs = inputs_of_command(data)
    destination = _destination_for(out, run, inputs)

    screen = Screen()
    with screen.watching():
        rows = _read_texts(inputs, PassageReading("dedupe"), options, screen, options.keep)
        firsts, positions = _distinct_texts(rows)
        with _open_embedder("dedupe", run, options, screen, owns_process) as embedder:
            group_of_text = duplicates.groups(embedder.cached(firsts).vectors, options.threshold, screen.say)

    numbers: dict[int, int] = {}  # from 1, in the order of the groups' first rows
    groups = [numbers.setdefault(group, len(numbers) + 1) for group in group_of_text[positions].tolist()]
    with_file = _has_several_files(rows)
    output = (
        with_kept(_identified(row, with_file) | {"group": group}, row)
        for row, group in zip(rows, groups, strict=True)
    )
    if destination:
        destination.write(output)

    screen.say(
        f"{len(rows) - len(numbers):,} of {counted(len(rows), 'row')} repeat an earlier one, "
        f"at a cosine of at least {options.threshold:g}. That leaves {counted(len(numbers), 'group')}."
    )
    ((largest, size),) = Counter(group_of_text.tolist()).most_common(1)
    if size > max(_LARGE_GROUP, _LARGE_SHARE * len(firsts)):
        message = (
            f"Group {numbers[largest]} has {size:,} different texts. A chain of similar texts makes one "
            "group, even if its ends differ. A higher --threshold splits it."
        )
        screen.show(Notice(message, warning=True))
    return None if destination else list(output)


# Reading texts, and naming them in the output


def _destination_for(out: Out | None, run: Out, *inputs: Inputs) -> Destination | None:
    """Where the rows go, if to a file. It may be none of the inputs."""
    specs = [spec for each in inputs if not isinstance(each, Texts) for spec in each.specs]
    return list_destination(out, Data(specs), run)


def _read_texts(
    inputs: Inputs, reading: DataSpec, options: DataOptions, screen: Screen, keep: Sequence[str] = ()
) -> list[Row]:
    """The rows that have a text. The others are reported."""
    if isinstance(inputs, Texts):
        name = "The list"
        rows = _listed_rows(inputs, options, screen)
    else:
        assert isinstance(inputs, Data)
        name = ", ".join(inputs.specs) or "The table"
        with scratch_folders() as scratch:
            found = read_inputs(
                reading,
                stage(inputs.value, scratch.inputs) if inputs.has_tables else inputs.specs,
                options,
                keep=keep,
                skips_unusable=True,
                notify=lambda finding: print_findings([finding], screen.console),
            )
            rows = list(found)
    if not rows:
        raise DataError(f"{name} has no text to {reading.task}.")
    return rows


def _listed_rows(texts: Texts, options: DataOptions, screen: Screen) -> list[Row]:
    rows = []
    for line, item in enumerate(texts.items, 1):
        if not isinstance(item, str):
            raise DataError(f"The item at index {line - 1:,} is a pair. Give a string for each row.")
        row = text_row([item], options.source_lang or UNDETERMINED, "")
        row.file, row.line = "the list", line
        if not row.problem:
            rows.append(row)
    if rows and (empty := len(texts.items) - len(rows)):
        screen.show(Notice(f"{counted(empty, 'empty text')} skipped.", warning=True))
    return rows


def _distinct_texts(rows: list[Row]) -> tuple[list[Row], list[int]]:
    """The first row of each text, and for every row the position of its text among those."""
    firsts: list[Row] = []
    position_of: dict[str, int] = {}
    positions = []
    for row in rows:
        positions.append(position_of.setdefault(with_title(row).strip(), len(firsts)))
        if positions[-1] == len(firsts):
            firsts.append(row)
    return firsts, positions


def _has_several_files(rows: list[Row]) -> bool:
    """Whether a line alone cannot say which row is meant."""
    return any(row.file != rows[0].file for row in rows)


def _identified(row: Row, with_file: bool) -> OutputRow:
    """The row's id or else its line, and its text."""
    output: OutputRow = {"file": row.file} if with_file else {}
    return output | {"id": row.line if row.id is None else row.id, "text": row.text}


# From texts to vectors


class CachingEmbedder:
    """An embedder at work for one command. Its vectors have length 1."""

    def __init__(
        self, model: LoadedModel, executor: Executor, options: VectorOptions, screen: Screen
    ) -> None:
        predictor = model.predictor
        assert isinstance(predictor, VectorPredictor)
        self._model = model
        self._executor = executor
        self._options = options
        self._screen = screen
        self._width = predictor.output_width(self._predict_options(None))
        self.query_prompt, self.document_prompt = predictor.retrieval_prompt_names

    def vectors(self, rows: list[Row], prompt_name: str | None = None) -> np.ndarray:
        """[rows, width], without the cache."""
        with self._saving(prompt_name) as executor:
            return np.stack(list(self._embed(rows, prompt_name, executor)))

    def cached(self, rows: list[Row], prompt_name: str | None = None) -> CachedVectors:
        """The same from the cache, which gains those that it lacks."""
        key = [
            self._digest,
            getattr(self._executor, "precision", None),
            self._predict_options(prompt_name).model_dump(exclude_unset=True),
        ]

        with self._saving(prompt_name) as executor:

            def embed(positions: list[int]) -> Iterator[np.ndarray]:
                return self._embed([rows[position] for position in positions], prompt_name, executor)

            cached = cached_vectors(key, [with_title(row) for row in rows], self._width, embed)
        if reused := len(rows) - cached.computed:
            self._screen.say(f"Reusing the cached vectors of {reused:,} of {counted(len(rows), 'text')}.")
        return cached

    def neighbors(self, queries: np.ndarray, among: CachedVectors, count: int) -> Neighbors:
        """Each query's nearest vectors. An index of them is cached with them."""
        threads = self._options.threads or default_threads()
        return neighbors.search(queries, among.vectors, count, among.folder, threads, self._screen.say)

    @cached_property
    def _digest(self) -> str:
        return model_digest(self._model.folder)

    def _predict_options(self, prompt_name: str | None) -> PredictOptions:
        values = self._options.model_dump(include={"long_texts", "dimensions"})
        return PredictOptions.parse(values | {"prompt_name": prompt_name, "normalize": True})

    def _saving(self, prompt_name: str | None) -> AbstractContextManager[SavingExecutor]:
        return saving(self._model, self._executor, self._predict_options(prompt_name), None, self._screen)

    def _embed(
        self, rows: list[Row], prompt_name: str | None, executor: SavingExecutor
    ) -> Iterator[np.ndarray]:
        inputs = (Row(with_title(row), row.lang, file=row.file, line=row.line) for row in rows)
        readable = refusing(inputs, self._model.info)
        options = self._predict_options(prompt_name)
        results = self._model.predictor.predict(
            executor.reading(readable), executor, options, self._screen.show
        )
        for row, columns in track(results, "Embedding", len(rows), "texts"):
            if not np.isfinite(columns["prediction"][0]):  # after normalising, all are or none is
                raise ModelError(
                    f"{row.file}, line {row.line}: the model's vector for this text is not finite.\n"
                    "Try --precision fp32. If that does not help, the weights are damaged."
                )
            yield columns["prediction"]


@contextmanager
def _open_embedder(
    command: str, run: Out, options: VectorOptions, screen: Screen, owns_process: bool
) -> Iterator[CachingEmbedder]:
    """The run's model on its device."""
    with limited_libraries(options.threads):
        model = LoadedModel.open(run, options)
        if not isinstance(model.predictor, VectorPredictor):
            raise SettingsError(
                f"`{command}` needs an embedder, and {os.fsdecode(run)} is a {model.info.task} model.\n"
                "Give a run of `glotfit train embed`, or a sentence-transformers model."
            )
        with model.session() if owns_process else nullcontext(), model.running(options, screen) as executor:
            yield CachingEmbedder(model, executor, options, screen)
