"""A sentence encoder in use: vectors, and their scores."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from glotfit.config.commands import EvaluateOptions, PredictOptions
from glotfit.data import Row
from glotfit.errors import DataError, SettingsError
from glotfit.events import Notice, Notify
from glotfit.metrics import retrieval
from glotfit.metrics.groups import Scores, averaged, defined, members, overall_and_by_lang
from glotfit.models.loading import pretrained
from glotfit.models.packed.encoder import PackedEncoder, PaddedEncoder, why_not_packed
from glotfit.models.sentence import Recipe, SentenceNetwork, read_recipe, write_recipe
from glotfit.models.sequences import Sequences
from glotfit.models.tokens import Cuts, encode
from glotfit.runs.records import ModelInfo
from glotfit.tasks.base import Evaluation, Executor, Predictor, windows

# Unrelated texts this alike can no longer be told apart.
COLLAPSED_COSINE = 0.98

_SNIPPET = """\
from sentence_transformers import SentenceTransformer

vectors = SentenceTransformer(folder).encode(texts)
"""


def is_rated(rows: Iterable[Row]) -> bool:
    """Whether the pairs have scores; they must all agree."""
    first = next(iter(rows))
    if odd := next((row for row in rows if (row.score is None) != (first.score is None)), None):
        raise DataError(
            f"{odd.file}, line {odd.line}: pairs with and without a score are mixed.\n"
            "Use one kind at a time; a second run can start from the first with --model RUN."
        )
    return first.score is not None


class Embedder(Predictor):
    def __init__(
        self,
        folder: Path,
        recipe: Recipe,
        max_length: int,
        temperature: float,
        plain: bool,
        dropout: float | None = None,
    ) -> None:
        self.recipe, self.max_length, self.temperature = recipe, max_length, temperature
        self.model = pretrained.load_model("AutoModel", folder, pretrained.load_config(folder, dropout))
        self.tokenizer = pretrained.load_tokenizer(folder)
        self.tokenizer.model_max_length, self.tokenizer.padding_side = max_length, "right"
        self.fallback = None if plain else why_not_packed(self.model.config)
        self.fast_path = not plain and not self.fallback
        encoder = (
            PackedEncoder(self.model)
            if self.fast_path
            else PaddedEncoder(self.model, self.tokenizer.pad_token_id)
        )
        self.network = SentenceNetwork(encoder, recipe)

    @staticmethod
    def open(folder: Path, notes: ModelInfo, plain: bool) -> "Embedder":
        return Embedder(folder, read_recipe(folder), notes["max_length"], notes["temperature"], plain)

    @property
    def width(self) -> int:
        return self.recipe.width(self.model.config.hidden_size)

    @property
    def prompts(self) -> tuple[str, str]:
        """The prefixes of sources and of targets."""
        prompts = self.recipe.prompts
        default = prompts.get(self.recipe.default_prompt or "", "")
        asymmetric = "query" in prompts
        target = (prompts[name] for name in ("document", "passage", "corpus") if name in prompts)
        return prompts.get("query", default), next(target, "" if asymmetric else default)

    def save(self, folder: Path) -> dict[str, Any]:
        self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        write_recipe(self.recipe, folder, self.model.config.hidden_size, self.max_length)
        return {"max_length": self.max_length, "temperature": self.temperature}

    def snippet(self) -> str:
        return _SNIPPET

    def encode(self, texts: Iterable[str], prompt: str) -> tuple[list[list[int]], list[bool]]:
        """The one way from text to ids, in training, scoring and prediction."""
        whole = [prompt + text for text in texts]
        return encode(
            self.tokenizer, [t.lower() for t in whole] if self.recipe.lower_case else whole, self.max_length
        )

    def skipped(self, prompt: str) -> int:
        """How many leading tokens the pooling leaves out."""
        if self.recipe.include_prompt or not prompt:
            return 0
        ids = self.encode([""], prompt)[0][0]
        return len(ids) - (ids[-1] in self.tokenizer.all_special_ids)

    def vectors(self, texts: Sequence[str], prompt: str, executor: Executor) -> tuple[np.ndarray, list[bool]]:
        """[texts, width], and whether each text was cut. A repeated text is encoded once."""
        place = {text: position for position, text in enumerate(dict.fromkeys(texts))}
        (ids, cut), skipped = self.encode(place, prompt), self.skipped(prompt)

        def run(batch: list[list[int]]) -> np.ndarray:
            return executor.layout.fetch(
                self.network(Sequences(batch, executor.layout), [skipped] * len(batch))
            )

        order = [place[text] for text in texts]
        return np.array(executor.map(run, ids, [len(row) for row in ids]))[order], [cut[p] for p in order]

    def predict(
        self, rows: Iterable[Row], executor: Executor, options: PredictOptions, notify: Notify
    ) -> Iterator[tuple[Row, dict[str, Any]]]:
        prompts, name = self.recipe.prompts, options.prompt_name or self.recipe.default_prompt
        if name is not None and name not in prompts:
            raise SettingsError(
                f"This model has no prompt named {name!r}. It has: {', '.join(prompts) or 'none'}."
            )
        cuts = Cuts()
        for window in windows(rows):
            vectors, cut = self.vectors([row.text for row in window], prompts.get(name or "", ""), executor)
            cuts.add((row.lang for row in window), cut)
            for row, vector in zip(window, vectors, strict=True):
                yield row, {"prediction": None if row.problem else vector}
        for message in cuts.messages("texts", self.max_length):
            notify(Notice(message))

    def gather(self, records: list[dict[str, Any]]) -> np.ndarray:
        vectors = np.full((len(records), self.width), np.nan, np.float32)
        for vector, record in zip(vectors, records, strict=True):
            if record["prediction"] is not None:
                vector[:] = record["prediction"]
        return vectors

    def evaluate(self, rows: Iterable[Row], executor: Executor, options: EvaluateOptions) -> Evaluation:
        pairs, cuts = list(rows), Cuts()
        keys, texts = [row.key for row in pairs], [(row.text, row.targets[0]) for row in pairs]
        sides = []
        for side, prompt in zip(zip(*texts, strict=True), self.prompts, strict=True):
            parts = [self.vectors(window, prompt, executor) for window in windows(side)]
            cuts.add(keys, (flag for _, cut in parts for flag in cut))
            vectors = np.concatenate([vectors for vectors, _ in parts])
            sides.append(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12))
        sources, targets = sides
        cosines, searched = (sources * targets).sum(1), dict[int, dict[str, Any]]()
        if is_rated(pairs):
            ratings = np.array([row.score for row in pairs])
            scores = overall_and_by_lang(
                keys, lambda p: retrieval.similarity(cosines[p], ratings[p], self.temperature)
            )
        else:
            by_lang: dict[str, Scores] = {}
            for key, part in members(keys).items():
                by_lang[key], (forward, backward) = retrieval.retrieval(
                    sources[part], targets[part], [texts[p] for p in part], self.temperature
                )
                for own, position in enumerate(part.tolist()):
                    searched[position] = {
                        "retrieved": texts[part[forward.nearest[own]]][1],
                        "found": [bool(forward.found[own]), bool(backward.found[own])],
                        "rival_cosine": defined(forward.rival[own]),
                        "false_cosine": defined(forward.stranger[own]),
                    }
            scores = {"overall": averaged(by_lang), "by_lang": by_lang}

        def details(position: int, row: Row) -> dict[str, Any]:
            extra = searched.get(position, {"score": row.score})
            return {"reference": row.targets[0], "output": float(cosines[position]), **extra}

        warnings = cuts.messages("texts", self.max_length)
        alike = float(sources.mean(0) @ targets.mean(0))  # the mean cosine over all pairs of rows
        if len(set(texts)) > 2 and not alike <= COLLAPSED_COSINE:
            warnings.append(
                f"The vectors have collapsed: unrelated texts have a mean cosine of {alike:.3f}. "
                "Try a lower --lr, or train longer."
            )
        return Evaluation(scores, pairs, details, warnings)
