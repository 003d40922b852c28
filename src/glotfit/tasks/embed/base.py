"""What every embedder does with its vectors: predictions and scores. Exports use it without torch."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from glotfit.config.commands import EvaluateOptions, PredictOptions
from glotfit.config.models import LongTexts
from glotfit.data import Row
from glotfit.errors import DataError, SettingsError
from glotfit.events import Notice, Notify
from glotfit.metrics import retrieval
from glotfit.metrics.groups import Scores, averaged, defined, members, overall_and_by_lang
from glotfit.models.prompting import Prompting
from glotfit.progress import Phase, phase
from glotfit.tasks.base import Evaluation, Executor, Predictor, row_blocks
from glotfit.tasks.embed.info import EmbedderInfo
from glotfit.tasks.long_texts import Array, Join, Windows, cut_messages, joined_outputs, tokens_in
from glotfit.tokens import Cuts, encode
from glotfit.tokens.windows import text_windows

# Unrelated texts this alike can no longer be told apart.
COLLAPSED_COSINE = 0.98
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

    own_options = frozenset({"prompt_name", "long_texts"})
    long_texts: LongTexts = "cut"  # as in training, which holds wherever a call does not say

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

    def predict(
        self, rows: Iterable[Row], executor: Executor, options: PredictOptions, notify: Notify
    ) -> Iterator[tuple[Row, dict[str, Any]]]:
        prompt = self._prompt(options.prompt_name or self.recipe.predict_prompt_name)
        long_texts = options.long_texts or self.long_texts
        cuts = Cuts()
        for block in row_blocks(rows):
            vectors, cut = self.vectors([row.text for row in block], prompt, executor, long_texts)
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

    def gather(self, records: list[dict[str, Any]]) -> np.ndarray:
        vectors = np.full((len(records), self.vector_width), np.nan, np.float32)
        for vector, record in zip(vectors, records, strict=True):
            if record["prediction"] is not None:
                vector[:] = record["prediction"]
        return vectors

    def evaluate(self, rows: Iterable[Row], executor: Executor, options: EvaluateOptions) -> Evaluation:
        pairs = list(rows)
        rated = is_rated(pairs)
        keys = [row.key for row in pairs]
        texts = [(row.text, row.targets[0]) for row in pairs]
        source_prompt, target_prompt = self.prompts
        cuts = Cuts()

        def unit_vectors(side: list[str], prompt: str, progress: Phase) -> np.ndarray:
            parts = []
            for block, block_keys in zip(row_blocks(side), row_blocks(keys), strict=True):
                vectors, cut = self.vectors(block, prompt, executor, options.long_texts or self.long_texts)
                parts.append(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12))
                cuts.add(block_keys, cut)
                progress.advance(len(block))
            return np.concatenate(parts)

        with phase("Embedding", 2 * len(pairs), "texts") as progress:
            sources = unit_vectors([source for source, _ in texts], source_prompt, progress)
            targets = unit_vectors([target for _, target in texts], target_prompt, progress)
        cosines = (sources * targets).sum(1)

        def scores_of(positions: np.ndarray) -> Scores:
            own_keys = [keys[position] for position in positions]
            if not rated:
                own_texts = [texts[position] for position in positions]
                return self._search(sources[positions], targets[positions], own_texts, own_keys)[0]
            own_cosines = cosines[positions]
            ratings = np.array([pairs[position].score for position in positions])
            return overall_and_by_lang(
                own_keys,
                lambda part: retrieval.similarity(own_cosines[part], ratings[part], self.temperature),
            )

        if rated:
            scores = scores_of(np.arange(len(pairs)))
            particulars = [{"score": row.score} for row in pairs]
        else:
            scores, particulars = self._search(sources, targets, texts, keys)

        def details(position: int, row: Row) -> dict[str, Any]:
            return {"reference": row.targets[0], "output": float(cosines[position]), **particulars[position]}

        warnings = cut_messages(cuts, "texts", self.max_length)
        mean_cosine = float(sources.mean(0) @ targets.mean(0))  # over all sources with all targets
        if len(set(texts)) > 2 and (mean_cosine > COLLAPSED_COSINE or np.isnan(mean_cosine)):
            warnings.append(
                f"The vectors have collapsed: unrelated texts have a mean cosine of {mean_cosine:.3f}. "
                "Try a lower --lr, or train longer."
            )
        return Evaluation(scores, pairs, details, warnings, scores_of=scores_of)

    def _search(
        self, sources: np.ndarray, targets: np.ndarray, texts: list[tuple[str, str]], keys: list[str]
    ) -> tuple[Scores, list[dict[str, Any]]]:
        """Retrieval within each pair of languages: the scores, and what each row's record says of it."""
        by_lang = {}
        by_row = {}
        with phase("Searching", len(texts), "pairs") as progress:
            for key, rows in members(keys).items():
                lang_texts = [texts[row] for row in rows]
                by_lang[key], searches = retrieval.retrieval(
                    sources[rows], targets[rows], lang_texts, self.temperature, progress.advance
                )
                for position, row in enumerate(rows.tolist()):
                    by_row[row] = {
                        "retrieved": lang_texts[searches.nearest_target[position]][1],
                        "found": [
                            bool(searches.source_found[position]),
                            bool(searches.target_found[position]),
                        ],
                        "rival_cosine": defined(searches.rival_cosine[position]),
                        "false_cosine": defined(searches.false_cosine[position]),
                    }
        return {"overall": averaged(by_lang), "by_lang": by_lang}, [by_row[row] for row in range(len(texts))]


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
        if self.normalizes:
            return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12))
        return vectors
