"""The embedder: texts in, vectors or scores out, on any backend. This module does not import torch."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol, cast

import numpy as np

from glotfit.config.commands import EvaluateOptions, PredictOptions, ScoreOptions
from glotfit.config.models import LongTexts
from glotfit.data import Row, Split
from glotfit.engine.serial import SerialExecutor
from glotfit.errors import SettingsError
from glotfit.events import Notice, Notify
from glotfit.metrics.geometry import unit
from glotfit.models.backends import Backend, Encodes, Executor
from glotfit.models.onnx_backend import OnnxBackend
from glotfit.models.static.arrays import NumpyBackend
from glotfit.predictor import Evaluation, VectorPredictor, row_blocks
from glotfit.progress import phase
from glotfit.runs.records import ModelInfo
from glotfit.tasks.embed.info import EmbedderInfo, OnnxEmbedderInfo, Prompting
from glotfit.tasks.embed.retrieval import RetrievalSet
from glotfit.tasks.embed.scoring import EmbeddedPairs, is_rated
from glotfit.tasks.long_texts import MeanOfWindows, Windows, cut_messages, joined_outputs, tokens_in
from glotfit.tokens import Cuts, encode
from glotfit.tokens.windows import long_enough, text_windows

# What a backend calls its vectors. The name is that of sentence-transformers.
OUTPUT = "sentence_embedding"
_PROBE_TOKENS = 8


class SentenceEncoder(Encodes, Protocol):
    """An embedder's backend. If its pooling leaves prompts out, `run` also takes `prompt_tokens`."""

    normalizes: bool  # whether its vectors have length 1

    @property
    def width(self) -> int: ...


class Embedder(VectorPredictor):
    """A tokenizer, prompts, and a backend that gives one vector for each sequence."""

    own_options = frozenset(
        {"prompt_name", "long_texts", "normalize", "dimensions", "corpus", "qrels"}
        | {"match", "filter", "rerank"}
    )

    def __init__(
        self,
        backend: Backend,
        tokenizer: Any,
        prompting: Prompting,
        info: EmbedderInfo,
        prompt_tokens: dict[str, int] | None = None,
    ) -> None:
        """`backend` is a `SentenceEncoder`.

        `prompt_tokens` has the length of each prompt, by its text, if the pooling leaves prompts out.
        """
        self.backend = backend
        self.tokenizer = tokenizer
        self.prompting = prompting
        self.info = info
        self.prompt_tokens = prompt_tokens or {}
        self.max_length = info.max_length
        self.long_texts = info.long_texts  # how training reads them. Answers do not depend on it
        self.dimensions = self.shorter_widths(info.dimensions)
        self.join = MeanOfWindows(self.encoder.normalizes)

    @property
    def encoder(self) -> SentenceEncoder:
        return cast(SentenceEncoder, self.backend)

    def save(self, folder: Path) -> dict[str, Any]:
        keys = self.info.model_dump(include={"max_length", "temperature"})
        keys |= {"long_texts": self.long_texts, "dimensions": self.dimensions}
        return keys | self.torch_backend.save(folder)

    # From texts to vectors

    def are_long(self, rows: list[Row]) -> list[bool]:
        """Whether each row has a source or a target beyond the limit."""
        source_prompt, target_prompt = self.prompting.training_prompts
        _, sources = self.windows([row.text for row in rows], source_prompt, "cut")
        _, targets = self.windows(["".join(row.targets[:1]) for row in rows], target_prompt, "cut")
        return [source or target for source, target in zip(sources, targets, strict=True)]

    def windows(
        self, texts: Sequence[str], prompt: str, long_texts: LongTexts | None = None
    ) -> tuple[list[Windows], list[bool]]:
        """Each text's windows of ids, and whether it was cut instead, as only `long_texts` can ask."""
        cased = self.prompting.cased
        inputs = [cased(prompt + text) for text in texts]
        if long_texts != "cut":
            inputs = [long_enough(self.tokenizer, text, self.max_length) for text in inputs]
        ids, is_long = encode(self.tokenizer, inputs, self.max_length)
        by_text: list[Windows] = [[sequence] for sequence in ids]
        if long_texts == "cut":
            return by_text, is_long
        for position in np.flatnonzero(is_long).tolist():
            text = cased(texts[position])
            by_text[position] = text_windows(self.tokenizer, text, self.max_length, cased(prompt))
        return by_text, [False] * len(texts)

    def vectors(
        self, texts: Sequence[str], prompt: str, executor: Executor, long_texts: LongTexts | None = None
    ) -> tuple[np.ndarray, list[bool]]:
        """[texts, width], and whether each text was cut. A repeated text is encoded once."""
        inputs = {"prompt_tokens": [self.prompt_tokens[prompt]]} if self.prompt_tokens else {}

        def run(batch: list[list[int]]) -> np.ndarray:
            return self.encoder.run(batch, [OUTPUT], executor, **inputs)[0]

        distinct = {text: position for position, text in enumerate(dict.fromkeys(texts))}
        by_text, cut = self.windows(list(distinct), prompt, long_texts)
        vectors = joined_outputs(by_text, run, self.join, executor)
        positions = [distinct[text] for text in texts]
        return vectors[positions], [cut[position] for position in positions]

    def unit_vectors(
        self, texts: Sequence[str], prompt: str, executor: Executor, long_texts: LongTexts | None = None
    ) -> tuple[np.ndarray, list[bool]]:
        """The same at length 1, for any number of texts."""
        parts = []
        is_cut = []
        with phase("Embedding", len(texts), "texts") as progress:
            for block in row_blocks(texts):
                vectors, cut = self.vectors(block, prompt, executor, long_texts)
                parts.append(unit(vectors))
                is_cut += cut
                progress.advance(len(block))
        return np.concatenate(parts), is_cut

    # Answers

    def predict(
        self, rows: Iterable[Row], executor: Executor, options: PredictOptions, notify: Notify
    ) -> Iterator[tuple[Row, dict[str, Any]]]:
        prompt = self.prompt(options.prompt_name)
        width = self.output_width(options)
        cuts = Cuts()
        for block in row_blocks(rows):
            vectors, cut = self.vectors([row.text for row in block], prompt, executor, options.long_texts)
            vectors = unit(vectors[:, :width]) if options.normalize else vectors[:, :width]
            cuts.add((row.lang for row in block), cut)
            for row, vector in zip(block, vectors, strict=True):
                yield row, {"prediction": None if row.problem else vector}
        for message in cut_messages(cuts, "texts", self.max_length):
            notify(Notice(message))

    def token_counts(self, rows: list[Row], options: PredictOptions) -> tuple[list[int], list[bool]]:
        prompt = self.prompt(options.prompt_name)
        by_text, cut = self.windows([row.text for row in rows], prompt, options.long_texts)
        return tokens_in(by_text), cut

    def evaluate(self, rows: Iterable[Row], executor: Executor, options: EvaluateOptions) -> Evaluation:
        dimensions = self.dimensions
        if isinstance(options, ScoreOptions) and options.dimensions:
            dimensions = self.shorter_widths(options.dimensions)
        long_texts = options.long_texts
        source_prompt, target_prompt = self.prompting.training_prompts
        pairs = list(rows)
        warnings = []
        retrieval = None
        corpora = rows.corpora if isinstance(rows, Split) else ()
        if is_rated(pairs) and corpora:
            warnings.append("These pairs have scores, so they are not searched for in the corpus.")
        elif corpora:
            retrieval = RetrievalSet(pairs, corpora)
            pairs = [query.row for query in retrieval.queries]

        keys = [row.key for row in pairs]
        cuts = Cuts()
        sources, cut = self.unit_vectors([row.text for row in pairs], source_prompt, executor, long_texts)
        cuts.add(keys, cut)
        passages = None
        if retrieval:
            passages, cut = self.unit_vectors(retrieval.texts, target_prompt, executor, long_texts)
            targets = passages[[query.answers[0] for query in retrieval.queries]]
            warnings += _corpus_warnings(retrieval, cut, self.max_length)
        else:
            target_texts = [row.targets[0] for row in pairs]
            targets, cut = self.unit_vectors(target_texts, target_prompt, executor, long_texts)
            cuts.add(keys, cut)
        warnings += cut_messages(cuts, "texts", self.max_length)
        embedded = EmbeddedPairs(pairs, sources, targets, self.info.temperature, retrieval, passages)
        return embedded.evaluation(dimensions, warnings)

    # Widths and prompts

    @property
    def vector_width(self) -> int:
        return self.encoder.width

    def shorter_widths(self, dimensions: Sequence[int]) -> list[int]:
        """These Matryoshka widths without the model's own. One beyond that is an error."""
        if dimensions and max(dimensions) > self.vector_width:
            raise SettingsError(
                f"--dimensions is {max(dimensions)}, and the model's vectors have only {self.vector_width}."
            )
        return [width for width in dimensions if width < self.vector_width]

    def output_width(self, options: PredictOptions) -> int:
        shorter = self.shorter_widths([options.dimensions] if options.dimensions else [])
        return min([self.vector_width, *shorter])

    @property
    def prompt_names(self) -> list[str]:
        prompts = self.prompting.prompts
        return list(prompts) if any(prompts.values()) else []

    @property
    def retrieval_prompt_names(self) -> tuple[str | None, str | None]:
        query, document = self.prompting.training_prompts
        names = {text: name for name, text in self.prompting.prompts.items()}
        return names.get(query), names.get(document, "document" if query else None)

    def prompt(self, name: str | None) -> str:
        """The text of the prompt with this name, or else of the model's default one."""
        prompts = self.prompting.prompts
        name = name or self.prompting.predict_prompt_name
        if name is None:
            return ""
        if name == "document" and name not in prompts and prompts.get("query"):
            # As in sentence-transformers, documents always have a name to go by.
            return self.prompting.training_prompts[1]
        if name not in prompts:
            known = ", ".join(prompts) or "none"
            raise SettingsError(f"This model has no prompt named {name!r}. It has: {known}.")
        return prompts[name]


def _corpus_warnings(retrieval: RetrievalSet, is_cut: list[bool], limit: int) -> list[str]:
    cuts = Cuts()
    cuts.add([""] * len(is_cut), is_cut)
    return cut_messages(cuts, "passages", limit) + retrieval.warnings()


class OnnxEncoder(OnnxBackend):
    """Only the graph knows what follows the pooling, so it is asked for one vector."""

    def __init__(self, folder: Path, threads: int) -> None:
        super().__init__(folder, threads)
        takes_prompt_tokens = any(node.name == "prompt_tokens" for node in self._session.get_inputs())
        inputs = {"prompt_tokens": [0]} if takes_prompt_tokens else {}
        probe, _ = encode(self.tokenizer, ["a"], _PROBE_TOKENS)
        ((vector,),) = self.run(probe, [OUTPUT], SerialExecutor(self.batch_tokens), **inputs)
        self.width = len(vector)
        self.normalizes = bool(np.isclose(np.linalg.norm(vector), 1))


def open_standalone(folder: Path, info: ModelInfo, threads: int) -> Embedder | None:
    """See `TaskSpec.standalone`."""
    if info.export_format == "onnx":
        export = OnnxEmbedderInfo.of(info)
        graph = OnnxEncoder(folder, threads)
        return Embedder(graph, graph.tokenizer, export.prompting(), export, export.prompt_tokens)
    info = EmbedderInfo.of(info)
    if info.static:
        arrays = NumpyBackend(folder, info.static.normalizes)
        return Embedder(arrays, arrays.tokenizer, info.static.prompting(), info)
    return None
