"""What every embedder does with its vectors: predictions and scores. Exports use it without torch."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from glotfit.config.commands import EvaluateOptions, PredictOptions
from glotfit.config.models import LongTexts
from glotfit.data import Row, Split
from glotfit.data.findings import counted
from glotfit.errors import DataError, SettingsError
from glotfit.events import Notice, Notify
from glotfit.metrics.geometry import unit
from glotfit.models.backends import Executor
from glotfit.predictor import Evaluation, Predictor, row_blocks
from glotfit.progress import phase
from glotfit.tasks.embed.info import EmbedderInfo, Prompting
from glotfit.tasks.embed.retrieval import RetrievalSet
from glotfit.tasks.embed.scoring import EmbeddedPairs
from glotfit.tasks.long_texts import Array, Join, Windows, cut_messages, joined_outputs, tokens_in
from glotfit.tokens import Cuts, encode
from glotfit.tokens.windows import text_windows

_LEAST_SQUARED_LENGTH = 1e-24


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


class MeanOfWindows(Join):
    """A text's vector is the mean of its windows'. It has length 1 if theirs have."""

    def __init__(self, normalizes: bool) -> None:
        self._normalizes = normalizes

    def summary(self, outputs: Array) -> Array:
        return outputs.sum(0)[None]

    def result(self, summary: Array, windows: int) -> Array:
        mean = summary[0] / windows
        if not self._normalizes:
            return mean
        return mean / (mean * mean).sum().clip(min=_LEAST_SQUARED_LENGTH) ** 0.5


class BaseEmbedder(Predictor):
    """A tokenizer, prompts, and a model that gives one vector for each text."""

    own_options = frozenset({"prompt_name", "long_texts", "normalize", "dimensions", "corpus", "qrels"})
    long_texts: LongTexts = "cut"  # as in training, which holds wherever a call does not say
    dimensions: Sequence[int] = ()  # the shorter widths that it was trained for

    # A subclass sets these.
    recipe: Prompting
    tokenizer: Any
    max_length: int
    temperature: float  # of the loss, which evaluation reports too
    join: Join

    @property
    @abstractmethod
    def vector_width(self) -> int: ...

    @abstractmethod
    def outputs(self, batch: list[list[int]], skipped: int, executor: Executor) -> np.ndarray:
        """[sequences, width]. The pooling leaves out the first `skipped` tokens of each."""

    def skipped(self, prompt: str) -> int:
        """How many leading tokens the pooling leaves out."""
        return 0

    @property
    def prompts(self) -> tuple[str, str]:
        """The prefixes of sources and of targets."""
        return self.recipe.training_prompts

    def encode(self, texts: Iterable[str], prompt: str) -> tuple[list[list[int]], list[bool]]:
        """The one way from text to ids, in training, scoring and prediction."""
        prompted = [prompt + text for text in texts]
        if self.recipe.lower_case:
            prompted = [text.lower() for text in prompted]
        return encode(self.tokenizer, prompted, self.max_length)

    def windows(
        self, texts: Sequence[str], prompt: str, long_texts: LongTexts
    ) -> tuple[list[Windows], list[bool]]:
        """Each text's windows, and whether it was cut instead."""
        ids, is_long = self.encode(texts, prompt)
        by_text: list[Windows] = [[sequence] for sequence in ids]
        if long_texts == "cut":
            return by_text, is_long
        cased = str.lower if self.recipe.lower_case else str
        for position in np.flatnonzero(is_long).tolist():
            by_text[position] = text_windows(
                self.tokenizer, cased(texts[position]), self.max_length, cased(prompt)
            )
        return by_text, [False] * len(texts)

    def vectors(
        self, texts: Sequence[str], prompt: str, executor: Executor, long_texts: LongTexts
    ) -> tuple[np.ndarray, list[bool]]:
        """[texts, width], and whether each text was cut. A repeated text is encoded once."""
        distinct = {text: position for position, text in enumerate(dict.fromkeys(texts))}
        by_text, cut = self.windows(list(distinct), prompt, long_texts)
        run = partial(self.outputs, skipped=self.skipped(prompt), executor=executor)
        vectors = joined_outputs(by_text, run, self.join, executor)
        positions = [distinct[text] for text in texts]
        return vectors[positions], [cut[position] for position in positions]

    def unit_vectors(
        self, texts: Sequence[str], prompt: str, executor: Executor, long_texts: LongTexts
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

    def shorter_widths(self, dimensions: Sequence[int]) -> list[int]:
        """These widths without the model's own. One beyond that is an error."""
        if dimensions and max(dimensions) > self.vector_width:
            raise SettingsError(
                f"--dimensions is {max(dimensions)}, and the model's vectors have only {self.vector_width}."
            )
        return [width for width in dimensions if width < self.vector_width]

    def output_width(self, options: PredictOptions) -> int:
        shorter = self.shorter_widths([options.dimensions] if options.dimensions else [])
        return min([self.vector_width, *shorter])

    def predict(
        self, rows: Iterable[Row], executor: Executor, options: PredictOptions, notify: Notify
    ) -> Iterator[tuple[Row, dict[str, Any]]]:
        prompt = self._prompt(options.prompt_name or self.recipe.predict_prompt_name)
        long_texts = options.long_texts or self.long_texts
        width = self.output_width(options)
        cuts = Cuts()
        for block in row_blocks(rows):
            vectors, cut = self.vectors([row.text for row in block], prompt, executor, long_texts)
            vectors = unit(vectors[:, :width]) if options.normalize else vectors[:, :width]
            cuts.add((row.lang for row in block), cut)
            for row, vector in zip(block, vectors, strict=True):
                yield row, {"prediction": None if row.problem else vector}
        for message in cut_messages(cuts, "texts", self.max_length):
            notify(Notice(message))

    def token_counts(self, rows: list[Row], options: PredictOptions) -> tuple[list[int], list[bool]]:
        prompt = self._prompt(options.prompt_name or self.recipe.predict_prompt_name)
        by_text, cut = self.windows([row.text for row in rows], prompt, options.long_texts or self.long_texts)
        return tokens_in(by_text), cut

    @property
    def prompt_names(self) -> list[str]:
        prompts = self.recipe.prompts
        return list(prompts) if any(prompts.values()) else []

    @property
    def retrieval_prompt_names(self) -> tuple[str | None, str | None]:
        query, document = self.prompts
        names = {text: name for name, text in self.recipe.prompts.items()}
        return names.get(query), names.get(document, "document" if query else None)

    def _prompt(self, name: str | None) -> str:
        prompts = self.recipe.prompts
        if name is None:
            return ""
        if name == "document" and name not in prompts and prompts.get("query"):
            return self.prompts[1]  # as in sentence-transformers, documents always have a name to go by
        if name not in prompts:
            known = ", ".join(prompts) or "none"
            raise SettingsError(f"This model has no prompt named {name!r}. It has: {known}.")
        return prompts[name]

    def evaluate(self, rows: Iterable[Row], executor: Executor, options: EvaluateOptions) -> Evaluation:
        dimensions = self.shorter_widths(getattr(options, "dimensions", None) or self.dimensions)
        long_texts = options.long_texts or self.long_texts
        source_prompt, target_prompt = self.prompts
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
        embedded = EmbeddedPairs(pairs, sources, targets, self.temperature, retrieval, passages)
        return embedded.evaluation(dimensions, warnings)


def _corpus_warnings(retrieval: RetrievalSet, is_cut: list[bool], limit: int) -> list[str]:
    cuts = Cuts()
    cuts.add([""] * len(is_cut), is_cut)
    warnings = cut_messages(cuts, "passages", limit)
    if retrieval.added_targets:
        missing = counted(retrieval.added_targets, "target")
        warnings.append(f"The corpus lacks {missing} of the pairs. They are searched along with it.")
    return warnings


class BaseStaticEmbedder(BaseEmbedder):
    """A static student, with or without torch. Its mean takes in the prompt's tokens too."""

    def __init__(self, tokenizer: Any, info: EmbedderInfo) -> None:
        assert info.static is not None
        self.info = info
        self.tokenizer = tokenizer
        self.recipe = Prompting(**info.static.model_dump(exclude={"normalizes"}))
        self.normalizes = info.static.normalizes
        self.max_length = info.max_length
        self.temperature = info.temperature
        self.long_texts = info.long_texts
        self.join = MeanOfWindows(self.normalizes)

    @abstractmethod
    def head_outputs(self, batch: list[list[int]], executor: Executor) -> np.ndarray:
        """[sequences, width], before any normalisation."""

    def outputs(self, batch: list[list[int]], skipped: int, executor: Executor) -> np.ndarray:
        vectors = self.head_outputs(batch, executor)
        return unit(vectors) if self.normalizes else vectors
