"""What `search`, `mine` and `dedupe` share: reading texts, naming them in the output, and their vectors."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property

import numpy as np

from glotfit.commands.inputs import Data, Inputs, Texts
from glotfit.commands.listing import list_destination
from glotfit.commands.model import LoadedModel
from glotfit.commands.request import scratch_folders
from glotfit.commands.unfinished import SavingExecutor, saving
from glotfit.config.commands import PredictOptions, VectorOptions
from glotfit.config.data import DataOptions
from glotfit.data import Row, read_inputs, stage
from glotfit.data.findings import counted
from glotfit.data.output import Destination, OutputRow
from glotfit.data.rows.passages import with_title
from glotfit.data.rows.row import UNDETERMINED, text_row
from glotfit.data.spec import DataSpec
from glotfit.engine.threads import limited_libraries
from glotfit.errors import DataError, ModelError, SettingsError
from glotfit.events import Notice
from glotfit.models.backends import Executor
from glotfit.models.trimmed import refusing
from glotfit.predictor import VectorPredictor
from glotfit.progress import track
from glotfit.report.terminal.check import print_findings
from glotfit.report.terminal.screen import Screen
from glotfit.storage.outputs import Out
from glotfit.vectors import neighbors
from glotfit.vectors.cache import CachedVectors, cached_vectors, model_digest
from glotfit.vectors.neighbors import Neighbors

DECIMALS = 6  # of a cosine in the output: float32 has no more

# Reading texts, and naming them in the output


def destination_for(out: Out | None, run: Out, *inputs: Inputs) -> Destination | None:
    """Where the rows go, if to a file. It may be none of the inputs."""
    specs = [spec for each in inputs if not isinstance(each, Texts) for spec in each.specs]
    return list_destination(out, Data(specs), run)


def read_texts(
    inputs: Inputs, reading: DataSpec, options: DataOptions, screen: Screen, keep: Sequence[str] = ()
) -> list[Row]:
    """The rows that have a text. The others are reported."""
    if isinstance(inputs, Texts):
        name = "The list"
        rows = listed_rows(inputs, options, screen)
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


def listed_rows(texts: Texts, options: DataOptions, screen: Screen) -> list[Row]:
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


def distinct_texts(rows: list[Row]) -> tuple[list[Row], list[int]]:
    """The first row of each text, and for every row the position of its text among those."""
    firsts: list[Row] = []
    position_of: dict[str, int] = {}
    positions = []
    for row in rows:
        positions.append(position_of.setdefault(with_title(row).strip(), len(firsts)))
        if positions[-1] == len(firsts):
            firsts.append(row)
    return firsts, positions


def has_several_files(rows: list[Row]) -> bool:
    """Whether a line alone cannot say which row is meant."""
    return any(row.file != rows[0].file for row in rows)


def identified(row: Row, with_file: bool) -> OutputRow:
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
        self.width = predictor.output_width(self._predict_options(None))
        self.query_prompt, self.document_prompt = predictor.retrieval_prompt_names

    def vectors(self, rows: list[Row], prompt_name: str | None = None) -> np.ndarray:
        """[rows, width], without the cache."""
        with self.stream(rows, prompt_name) as vectors:
            return np.stack(list(vectors))

    @contextmanager
    def stream(self, rows: list[Row], prompt_name: str | None = None) -> Iterator[Iterator[np.ndarray]]:
        """The same, one after another. If the command is stopped within the block, it can go on later."""
        with self._saving(prompt_name) as executor:
            yield self._embed(rows, prompt_name, executor)

    def unsaved(self, rows: list[Row], prompt_name: str | None = None) -> np.ndarray:
        """The same for a few rows, of which nothing is written to the disk."""
        return np.stack(list(self._embed(rows, prompt_name, self._executor)))

    def key(self, prompt_name: str | None) -> object:
        """JSON that holds all but the text that a vector depends on."""
        options = self._predict_options(prompt_name).model_dump(exclude_unset=True)
        return [self._digest, getattr(self._executor, "precision", None), options]

    def cached(self, rows: list[Row], prompt_name: str | None = None) -> CachedVectors:
        """The same from the cache, which gains those that it lacks."""
        with self._saving(prompt_name) as executor:

            def embed(positions: list[int]) -> Iterator[np.ndarray]:
                return self._embed([rows[position] for position in positions], prompt_name, executor)

            texts = [with_title(row) for row in rows]
            cached = cached_vectors(self.key(prompt_name), texts, self.width, embed)
        if reused := len(rows) - cached.computed:
            self._screen.say(f"Reusing the cached vectors of {reused:,} of {counted(len(rows), 'text')}.")
        return cached

    def neighbors(self, queries: np.ndarray, among: CachedVectors, count: int) -> Neighbors:
        """Each query's nearest vectors."""
        return neighbors.search(queries, among.vectors, count, self._screen.say)

    @cached_property
    def _digest(self) -> str:
        return model_digest(self._model.folder)

    def _predict_options(self, prompt_name: str | None) -> PredictOptions:
        values = self._options.model_dump(include={"long_texts", "dimensions"})
        return PredictOptions.parse(values | {"prompt_name": prompt_name, "normalize": True})

    def _saving(self, prompt_name: str | None) -> AbstractContextManager[SavingExecutor]:
        return saving(self._model, self._executor, self._predict_options(prompt_name), None, self._screen)

    def _embed(self, rows: list[Row], prompt_name: str | None, executor: Executor) -> Iterator[np.ndarray]:
        inputs = (Row(with_title(row), row.lang, file=row.file, line=row.line) for row in rows)
        readable = refusing(inputs, self._model.info)
        if isinstance(executor, SavingExecutor):
            readable = executor.reading(readable)
        options = self._predict_options(prompt_name)
        results = self._model.predictor.predict(readable, executor, options, self._screen.show)
        for row, columns in track(results, "Embedding", len(rows), "texts"):
            if not np.isfinite(columns["prediction"][0]):  # after normalising, all are or none is
                raise ModelError(
                    f"{row.file}, line {row.line}: the model's vector for this text is not finite.\n"
                    "Try --precision fp32. If that does not help, the weights are damaged."
                )
            yield columns["prediction"]


def require_embedder(command: str, model: LoadedModel) -> None:
    if not isinstance(model.predictor, VectorPredictor):
        raise SettingsError(
            f"`{command}` needs an embedder, and {model.run} is a {model.info.task} model.\n"
            "Give a run of `glotfit train embed`, or a sentence-transformers model."
        )


@contextmanager
def open_embedder(
    command: str, run: Out, options: VectorOptions, screen: Screen, owns_process: bool
) -> Iterator[CachingEmbedder]:
    """The run's model on its device."""
    with limited_libraries(options.threads):
        model = LoadedModel.open(run, options)
        require_embedder(command, model)
        with model.session() if owns_process else nullcontext(), model.running(options, screen) as executor:
            yield CachingEmbedder(model, executor, options, screen)
