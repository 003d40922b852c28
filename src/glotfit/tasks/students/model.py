"""The model that a student starts as: its teacher's lowest layers, or a static one, and an output layer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.linear_model import Ridge, RidgeCV
from torch import Tensor, nn

from glotfit.data.findings import counted
from glotfit.data.rows.cache import Chunks
from glotfit.errors import ModelError, SettingsError
from glotfit.models.backends import Executor
from glotfit.models.sequences import Sequences
from glotfit.models.static.network import StaticNetwork
from glotfit.predictor import row_blocks
from glotfit.progress import track
from glotfit.tasks.students.teacher import Teacher
from glotfit.tokens import bare_ids, encode, special_tokens_around

# The frames are tried on the beginnings of a few texts.
TRIAL_TEXTS = 128
TRIAL_TOKENS = 32
# Ridge penalties are multiples of the inputs' summed variance, so that they suit any student.
_PENALTIES = np.logspace(-4, 2, 13)

# The teacher's [rows, width] vectors of some token sequences.
Features = Callable[[Sequences], Tensor]


def keep_lowest_layers(model: Any, count: int) -> None:
    """Drop the other layers of the library's model, which stays a stock model of its family.

    The lowest layers still get the inputs that they were trained on. Evenly spaced ones do not, and learn
    less from as few texts as a run has.
    """
    config = model.config
    total = getattr(config, "num_hidden_layers", 0)
    stacks = [
        module
        for module in model.base_model.modules()
        if isinstance(module, nn.ModuleList) and len(module) == total
    ]
    if len(stacks) != 1 or config.is_encoder_decoder or hasattr(config, "num_hidden_groups"):
        raise ModelError(
            f"The {config.model_type} architecture has no single stack of layers to shorten. "
            "Use --student static."
        )
    if count >= total:
        raise SettingsError(
            f"--student {count} would be no smaller than the teacher, which has {counted(total, 'layer')}.\n"
            "Keep fewer layers, or use --student static."
        )
    del stacks[0][count:]
    config.num_hidden_layers = count
    if layer_types := getattr(config, "layer_types", None):
        config.layer_types = layer_types[:count]


@dataclass(frozen=True)
class Frame:
    """The special tokens that the teacher reads around a token."""

    before: tuple[int, ...]
    after: tuple[int, ...]

    def around(self, tokens: list[int]) -> list[list[int]]:
        return [[*self.before, token, *self.after] for token in tokens]


class TokenVectors:
    """A static student starts with its teacher's vector for each token, read alone.

    The teacher is asked about its whole vocabulary, and so about every language that it knows.
    """

    def __init__(self, teacher: Teacher, tokenizer: Any, features: Features, executor: Executor) -> None:
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise ModelError(
                "The teacher's tokenizer has no tokenizer.json, which a static student runs with.\n"
                "Give --student a number of layers."
            )
        self.teacher = teacher
        self.tokenizer = tokenizer
        self.features = features
        self.executor = executor

    def network(self, texts: list[str], most_width: int, outputs: int | None) -> StaticNetwork:
        """With no number of `outputs`, its head gives the teacher's vectors back. `texts` are a sample."""
        frame = self._best_frame(texts)
        key = [frame.before, frame.after]
        chunks = self.teacher.cached(key, lambda: self._ask(frame), self.executor)
        vectors = torch.from_numpy(np.concatenate([chunk["vectors"] for chunk in chunks]))

        # The principal components, scaled so that one learning rate suits any teacher.
        centre = vectors.mean(0)
        vectors -= centre
        _, directions = torch.linalg.eigh(vectors.T @ vectors)
        directions = directions.flip(1)[:, :most_width]  # [teacher's width, width]
        reduced = vectors @ directions
        spread = reduced.std().clamp(min=1e-12)
        network = StaticNetwork(reduced / spread, torch.zeros(len(reduced)), outputs or len(centre))
        if outputs is None:
            network.head.output.weight.data = directions * spread
            network.head.output.bias.data = centre
        return network

    def _ask(self, frame: Frame) -> Chunks:
        size = len(self.tokenizer)
        for tokens in row_blocks(track(range(size), "Asking the teacher about each token", size)):
            yield {"vectors": self._vectors(frame.around(tokens))}

    def _vectors(self, sequences: list[list[int]]) -> np.ndarray:
        def run(batch: list[list[int]]) -> np.ndarray:
            return self.executor.layout.fetch(self.features(Sequences(batch, self.executor.layout)))

        return np.array(self.executor.map(run, sequences, [len(ids) for ids in sequences]))

    def _best_frame(self, texts: list[str]) -> Frame:
        """The one with which the mean of a text's token vectors comes nearest to the teacher's vector for it.

        Some teachers read a token better as the beginning of a text than as a whole one.
        """
        (framed,), _ = encode(self.tokenizer, ["a"], TRIAL_TOKENS)
        before, after = special_tokens_around(framed, bare_ids(self.tokenizer, "a"))
        whole = Frame(tuple(before), tuple(after))

        sequences, _ = encode(self.tokenizer, texts, TRIAL_TOKENS)
        wanted = torch.from_numpy(self._vectors(sequences))
        tokens = sorted({token for ids in sequences for token in ids})

        def likeness(frame: Frame) -> float:
            vectors = self._vectors(frame.around(tokens))
            means = torch.from_numpy(
                np.array([vectors[np.searchsorted(tokens, ids)].mean(0) for ids in sequences])
            )
            return float(F.cosine_similarity(means - means.mean(0), wanted - wanted.mean(0)).mean())

        return max([Frame(whole.before, ()), whole], key=likeness)


def fitted_layer(inputs: np.ndarray, targets: np.ndarray) -> dict[str, np.ndarray]:
    """The `nn.Linear` weights that best turn a student's vectors into the teacher's outputs.

    `inputs` is [examples, width]. This is ridge regression, with the penalty that predicts best.
    """
    ridge = RidgeCV(_PENALTIES * _variance(inputs)).fit(inputs, targets)
    return _layer(ridge.coef_.reshape(targets.shape[1], -1), inputs, targets)


def adjusted_layer(
    weight: np.ndarray, inputs: np.ndarray, targets: np.ndarray, penalty: float = _PENALTIES[-1]
) -> dict[str, np.ndarray]:
    """A layer that is right but for its scale and offset gets those, and only a small correction beyond.

    A free fit would suit these examples better, and other languages and topics worse.
    """
    outputs = (inputs - inputs.mean(0)) @ weight.T
    scale = (outputs * targets).sum() / max(np.square(outputs).sum(), 1e-12)
    ridge = Ridge(penalty * _variance(inputs)).fit(inputs, targets - scale * outputs)
    return _layer(scale * weight + ridge.coef_, inputs, targets)


def rotating_layer(inputs: np.ndarray, targets: np.ndarray) -> dict[str, np.ndarray]:
    """The rotation that best turns the inputs into the targets (orthogonal Procrustes), and a correction.

    A free fit flattens the directions in which these examples hardly differ, and in those lie all other
    topics and languages. A rotation keeps them, and only directions of large variance are corrected.
    """
    left, _, right = np.linalg.svd(targets.T @ (inputs - inputs.mean(0)), full_matrices=False)
    # It halves the correction along a direction with three times the average variance.
    penalty = 3 * len(inputs) / inputs.shape[1]
    return adjusted_layer(left @ right, inputs, targets, penalty)


def _variance(inputs: np.ndarray) -> float:
    return max(float(inputs.var(0).sum()), 1e-9)


def _layer(weight: np.ndarray, inputs: np.ndarray, targets: np.ndarray) -> dict[str, np.ndarray]:
    bias = targets.mean(0) - weight @ inputs.mean(0)
    return {"weight": weight.astype(np.float32), "bias": bias.astype(np.float32)}
