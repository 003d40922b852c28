"""A language model in use: scores of texts, samples, and vectors for words."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from glotfit.config.commands import EvaluateOptions, GenerateOptions, PredictOptions
from glotfit.data import Row
from glotfit.events import Notice, Notify
from glotfit.metrics.groups import Scores, defined
from glotfit.models.loading.pretrained import loading
from glotfit.models.recurrent.dictionary import UNKNOWN_ID, Dictionary
from glotfit.models.recurrent.flair import FlairModel
from glotfit.models.recurrent.language import LanguageNetwork, LanguageShape
from glotfit.models.sequences import Sequences
from glotfit.runs.records import ModelInfo
from glotfit.tasks.base import Evaluation, Executor, LanguageModel, windows
from glotfit.tasks.lm.stream import passages

WEIGHTS = "model.safetensors"
# Neighbouring documents are scored as one text of about this length, with the state carried along.
PASSAGE_CHARACTERS = 2048
SLICE_TOKENS = 128
LEAST_SCORED_TOKENS = 1000

_SNIPPET = """\
import json
import torch
from safetensors.torch import load_file

with open(f"{folder}/glotfit.json", encoding="utf-8") as file:
    notes = json.load(file)
shape, weights = notes["shape"], load_file(f"{folder}/model.safetensors")
rnn = getattr(torch.nn, shape["cell"].upper())(shape["embedding_size"], shape["hidden_size"], shape["layers"])
rnn.load_state_dict({name[4:]: value for name, value in weights.items() if name.startswith("rnn.")})
index = {item: position for position, item in enumerate(notes["dictionary"])}
by_char, order = notes["level"] == "char", -1 if notes["backward"] else 1
end = list(notes["delimiter"]) if by_char else [notes["delimiter"]]
losses = []  # of each text, in nats a token
for text in texts:
    tokens = (end + (list(text) if by_char else text.split()) + end)[::order]
    ids = torch.tensor([index.get(token, 0) for token in tokens[len(end) - 1 :]])
    states = rnn(weights["encoder.weight"][ids[:-1]])[0]
    if shape["projection_size"]:
        states = states @ weights["proj.weight"].T + weights["proj.bias"]
    logits = states @ weights["decoder.weight"].T + weights["decoder.bias"]
    losses.append(torch.nn.functional.cross_entropy(logits, ids[1:]).item())
"""


def _scores(nats: float, tokens: float, characters: float) -> Scores:
    loss = nats / tokens
    return {
        "loss": defined(loss),
        "perplexity": defined(math.exp(loss)) if loss < 700 else None,
        "bits_per_char": defined(nats / math.log(2) / characters),
    }


class RecurrentLanguageModel(LanguageModel):
    network: LanguageNetwork

    def __init__(self, network: LanguageNetwork, dictionary: Dictionary, backward: bool) -> None:
        self.network, self.dictionary, self.backward = network, dictionary, backward
        self.fast_path, self.order = not network.plain, -1 if backward else 1
        self.closing = dictionary.closing[:: self.order]

    @staticmethod
    def open(folder: Path, notes: ModelInfo, plain: bool) -> "RecurrentLanguageModel":
        with loading(folder, "the language model"):
            network = LanguageNetwork(LanguageShape(**notes["shape"]), plain)
            network.load_state_dict(load_file(folder / WEIGHTS))
        dictionary = Dictionary(notes["dictionary"], notes["level"], notes["delimiter"])
        return RecurrentLanguageModel(network, dictionary, notes["backward"])

    def save(self, folder: Path) -> dict[str, Any]:
        save_file(
            {name: t.detach().cpu().clone() for name, t in self.network.state_dict().items()},
            folder / WEIGHTS,
        )
        return {
            "shape": asdict(self.network.shape),
            "backward": self.backward,
            "level": self.dictionary.level,
            "delimiter": self.dictionary.delimiter,
            "dictionary": self.dictionary.items,
        }

    def as_flair(self) -> FlairModel:
        return FlairModel(self.network.shape, self.dictionary, self.backward, self.network.state_dict())

    def snippet(self) -> str:
        return _SNIPPET

    def reading(self, options: EvaluateOptions, labelled: bool) -> EvaluateOptions:
        if not labelled or "document_delimiter" in options.model_fields_set:
            return options
        return options.model_copy(update={"document_delimiter": self.dictionary.delimiter})

    def document(self, text: str) -> np.ndarray:
        """Its tokens in reading order, with the delimiter that ends it."""
        return np.concatenate([self.dictionary.encode(text)[:: self.order], self.closing])

    def totals(self, passages: list[list[str]], executor: Executor) -> list[np.ndarray]:
        """For each passage, [documents, 4]: nats, tokens, characters and unknown tokens.

        A passage begins after a delimiter, so its first token is predicted like any other.
        """

        def run(batch: list[list[np.ndarray]]) -> Iterator[np.ndarray]:
            rows = Sequences(
                [np.concatenate([self.closing[-1:], *passage]) for passage in batch], executor.layout
            )
            ids, state, slices = rows.padded_ids(UNKNOWN_ID).T, self.network.blank_state(len(batch)), []
            for inputs, labels in zip(ids[:-1].split(SLICE_TOKENS), ids[1:].split(SLICE_TOKENS), strict=True):
                losses, state = self.network(inputs, labels, state)
                slices.append(losses.cpu())
            for row, passage in zip(torch.cat(slices).T.double().numpy(), batch, strict=True):
                ends = np.cumsum([0, *map(len, passage)])
                yield np.add.reduceat(row[: ends[-1]], ends[:-1])

        encoded = [[self.document(text) for text in passage[:: self.order]] for passage in passages]
        # Only a slice of each row is in the network at a time, so many rows fit.
        costs = [max(16, sum(map(len, passage)) // 64) for passage in encoded]
        totals = []
        for texts, documents, nats in zip(passages, encoded, executor.map(run, encoded, costs), strict=True):
            characters = [len(text) + len(self.dictionary.delimiter) for text in texts[:: self.order]]
            unknown = [(ids == UNKNOWN_ID).sum() for ids in documents]
            totals.append(
                np.column_stack([nats, [len(ids) for ids in documents], characters, unknown])[:: self.order]
            )
        return totals

    def predict(
        self, rows: Iterable[Row], executor: Executor, options: PredictOptions, notify: Notify
    ) -> Iterator[tuple[Row, dict[str, Any]]]:
        for window in windows(rows):
            for row, totals in zip(
                window, self.totals([[row.text] for row in window], executor), strict=True
            ):
                nats, tokens, characters, unknown = totals[0].tolist()
                scores = _scores(nats, tokens, characters)
                columns = {"prediction": scores["perplexity"], **scores, "unknown_rate": unknown / tokens}
                yield row, dict.fromkeys(columns) if row.problem else columns

    def evaluate(self, rows: Iterable[Row], executor: Executor, options: EvaluateOptions) -> Evaluation:
        sums: dict[str, np.ndarray] = {}
        losses = []
        for window in windows(passages(rows, PASSAGE_CHARACTERS), 256):
            for passage, totals in zip(
                window, self.totals([[r.text for r in p] for p in window], executor), strict=True
            ):
                sums[passage[0].key] = sums.get(passage[0].key, 0) + np.append(totals.sum(0), len(passage))
                losses.append(totals[:, :3])
        by_row, total = np.concatenate(losses), np.sum(list(sums.values()), axis=0)

        def scores(nats: float, tokens: float, characters: float, unknown: float, documents: float) -> Scores:
            return {
                "rows": int(documents),
                **_scores(nats, tokens, characters),
                "unknown_rate": unknown / tokens,
            }

        def details(position: int, row: Row) -> dict[str, Any]:
            nats, tokens, characters = by_row[position].tolist()
            return {"output": nats / tokens, "tokens": int(tokens), "characters": int(characters)}

        warnings = []
        if total[1] < LEAST_SCORED_TOKENS:
            warnings.append(
                f"This text is too small to score a model well: it has {total[1]:.0f} tokens. "
                f"Give it at least {LEAST_SCORED_TOKENS:,}."
            )
        return Evaluation(
            {
                "overall": scores(*total.tolist()),
                "by_lang": {k: scores(*v.tolist()) for k, v in sorted(sums.items())},
            },
            rows,
            details,
            warnings,
            [
                {
                    "sample": self.generate(
                        GenerateOptions.parse({"length": 200, "seed": 0}), lambda notice: None
                    )
                }
            ],
        )

    def samples(self, notify: Notify) -> list[dict[str, Any]]:
        samples = []
        for temperature in (0.5, 0.8, 1.0):
            options = GenerateOptions.parse({"length": 300, "seed": 0, "temperature": temperature})
            samples.append({"temperature": temperature, "text": self.generate(options, notify)})
        return samples

    @torch.no_grad()
    def generate(self, options: GenerateOptions, notify: Notify) -> str:
        """A backward model writes what comes before the prompt."""
        prompt, device = (
            self.dictionary.encode(options.prompt)[:: self.order],
            self.network.encoder.weight.device,
        )
        if unknown := int((prompt == UNKNOWN_ID).sum()):
            notify(Notice(f"{unknown} of the prompt's tokens are unknown to the model.", warning=True))
        random = np.random.default_rng(options.seed)
        ids, state, written = [int(self.closing[-1]), *prompt.tolist()], self.network.blank_state(1), []
        for _ in range(options.length):
            outputs, state = self.network.features(torch.tensor(ids, device=device)[:, None], state)
            logits = self.network.decoder(outputs[-1, 0]).cpu().double().numpy()
            logits[UNKNOWN_ID] = -np.inf
            # Adding Gumbel noise and taking the largest is a draw from the softmax.
            ids = [int(np.argmax(logits + options.temperature * random.gumbel(size=len(logits))))]
            written += ids
        parts = [options.prompt, self.dictionary.decode(written[:: self.order])][:: self.order]
        return (" " if self.dictionary.level == "word" else "").join(filter(None, parts))

    @torch.no_grad()
    def word_vectors(self, sentences: list[list[str]]) -> list[np.ndarray]:
        """As in Flair: the output at the space after each word, in the model's reading order."""
        by_char, vectors = self.dictionary.level == "char", []
        for sentence in sentences:
            words = [word[:: self.order] if by_char else word for word in sentence[:: self.order]]
            pieces = [self.dictionary.closing, *(self.dictionary.encode(word + " ") for word in words)]
            ids = torch.from_numpy(np.concatenate(pieces)).to(self.network.encoder.weight.device)
            outputs, _ = self.network.features(ids[:, None].long(), self.network.blank_state(1))
            ends = np.cumsum([len(piece) for piece in pieces])[1:] - 1
            vectors.append(outputs[:, 0].cpu().numpy()[ends[:: self.order]])
        return vectors
