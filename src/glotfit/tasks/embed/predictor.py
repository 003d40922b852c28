"""A sentence encoder in use: vectors, and their scores."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from glotfit.config.commands import EvaluateOptions, PredictOptions
from glotfit.config.models import LongTexts
from glotfit.data import Row
from glotfit.errors import DataError, SettingsError
from glotfit.events import Notice, Notify
from glotfit.metrics import retrieval
from glotfit.metrics.groups import Scores, averaged, defined, members, overall_and_by_lang
from glotfit.models.loading import pretrained
from glotfit.models.networks import encoder_network, why_not_packed
from glotfit.models.sentence import Recipe, SentenceNetwork, read_recipe, write_recipe
from glotfit.models.sequences import Sequences
from glotfit.progress import Phase, phase
from glotfit.runs.records import ModelInfo
from glotfit.tasks.base import Evaluation, Executor, Predictor, row_blocks
from glotfit.tasks.embed.info import EmbedderInfo
from glotfit.tasks.long_texts import Join, Windows, cut_messages, joined_outputs
from glotfit.tokens import Cuts, encode
from glotfit.tokens.windows import text_windows

# Unrelated texts this alike can no longer be told apart.
COLLAPSED_COSINE = 0.98

_SNIPPET = """\
from sentence_transformers import SentenceTransformer

vectors = SentenceTransformer(folder).encode(texts{options})
"""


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

    def __init__(self, recipe: Recipe) -> None:
        self._normalizes = recipe.normalizes

    def summary(self, outputs: Tensor) -> Tensor:
        return outputs.sum(0, keepdim=True)

    def result(self, summary: Tensor, windows: int) -> Tensor:
        mean = summary[0] / windows
        return F.normalize(mean, dim=0) if self._normalizes else mean


class Embedder(Predictor):
    """A transformer with its pooling and prompts, which gives one vector for each text."""

    own_options = frozenset({"prompt_name", "long_texts"})
    long_texts: LongTexts = "cut"  # as in training, which holds wherever a call does not say

    def __init__(
        self,
        folder: Path,
        recipe: Recipe,
        max_length: int,
        temperature: float,
        plain: bool,
        dropout: float | None = None,
    ) -> None:
        self.recipe = recipe
        self.max_length = max_length
        self.temperature = temperature
        self.model = pretrained.load_model("AutoModel", folder, pretrained.load_config(folder, dropout))
        self.tokenizer = pretrained.load_tokenizer(folder)
        self.tokenizer.model_max_length = max_length
        self.tokenizer.padding_side = "right"
        self.fallback = None if plain else why_not_packed(self.model.config)
        self.fast_path = not plain and not self.fallback
        encoder = encoder_network(self.model, self.tokenizer.pad_token_id, self.fast_path)
        self.network = SentenceNetwork(encoder, recipe)
        self.join = MeanOfWindows(recipe)

    @staticmethod
    def open(folder: Path, info: ModelInfo, plain: bool) -> "Embedder":
        """The embedder that `save` wrote."""
        info = EmbedderInfo.of(info)
        embedder = Embedder(folder, read_recipe(folder), info.max_length, info.temperature, plain)
        embedder.long_texts = info.long_texts
        return embedder

    @property
    def vector_width(self) -> int:
        return self.recipe.width(self.model.config.hidden_size)

    @property
    def prompts(self) -> tuple[str, str]:
        """The prefixes of sources and of targets."""
        return self.recipe.training_prompts

    def save(self, folder: Path) -> dict[str, Any]:
        self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        write_recipe(self.recipe, folder, self.model.config.hidden_size, self.max_length)
        return {"max_length": self.max_length, "temperature": self.temperature, "long_texts": self.long_texts}

    def snippet(self) -> str:
        name = self.recipe.predict_prompt_name
        return _SNIPPET.format(
            options="" if name == self.recipe.default_prompt else f', prompt_name="{name}"'
        )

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

    def skipped(self, prompt: str) -> int:
        """How many leading tokens the pooling leaves out."""
        if self.recipe.include_prompt or not prompt:
            return 0
        (ids,), _ = self.encode([""], prompt)
        if ids[-1] in self.tokenizer.all_special_ids:
            return len(ids) - 1  # the end token follows the text, not the prompt
        return len(ids)

    def vectors(
        self, texts: Sequence[str], prompt: str, executor: Executor, long_texts: LongTexts
    ) -> tuple[np.ndarray, list[bool]]:
        """[texts, width], and whether each text was cut. A repeated text is encoded once."""
        distinct = {text: position for position, text in enumerate(dict.fromkeys(texts))}
        by_text, cut = self.windows(list(distinct), prompt, long_texts)
        skipped = self.skipped(prompt)

        def run(batch: list[list[int]]) -> np.ndarray:
            vectors = self.network(Sequences(batch, executor.layout), [skipped] * len(batch))
            return executor.layout.fetch(vectors)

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

    def _prompt(self, name: str | None) -> str:
        prompts = self.recipe.prompts
        if name is None:
            return ""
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
