"""Holding the fast path against a reference, on a tiny batch. Nothing here changes the model."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from glotfit.models.loading.bare import in_library
from glotfit.models.networks import encoder_decoder_network, encoder_network
from glotfit.models.packed.attention import Pattern, pattern
from glotfit.models.packed.encoder_decoder import PackedEncoderDecoder
from glotfit.models.packed.incremental import IncrementalDecoder
from glotfit.models.packed.precision import to_autocast_dtype
from glotfit.models.sequences import ON_CPU, BatchLayout, Sequences

# The longest row spans more than one tile of a GPU's kernel, and more than a model's local window.
ROW_LENGTHS = (9, 150, 4)
# Errors are relative to the reference's norm. Rounding to bf16 costs attention under 0.01.
ATTENTION_TOLERANCE = 0.05
# A whole network may be this far off, plus some times as far as the plain path is in the same precision.
NETWORK_TOLERANCE = 0.01
ROUNDING_FACTOR = 5  # T5's gradients in bf16 need about 2
# The gradients of biases and norms have passed through every layer, and take no memory.
_MOST_COMPARED_WEIGHTS = 1 << 13
_DECODED_TOKENS = 3
_HEADS = 2

Results = dict[str, Tensor]  # by what to call them in a message
Autocast = Callable[[], AbstractContextManager[Any]]


class Differs(Exception):
    """The fast path ran, and its result is wrong."""


class FastPathCheck:
    """For the library's `model` on a device. With `learns`, the backward pass and dropout count too."""

    def __init__(
        self, model: Any, longest: int | None, device: torch.device, autocast: Autocast, learns: bool
    ) -> None:
        model = in_library(model)
        self.model = _copy_on(device, model if model.config.is_encoder_decoder else model.base_model, learns)
        self.autocast = autocast
        self.learns = learns
        random = np.random.default_rng(0)
        vocabulary = len(self.model.get_input_embeddings().weight)
        self.rows = [random.integers(vocabulary, size=min(size, longest or size)) for size in ROW_LENGTHS]

        self.exact = self._network_results(BatchLayout(device), nullcontext, fast_path=False)
        rounded = self._network_results(BatchLayout(device), autocast, fast_path=False)
        self.tolerances = {
            name: NETWORK_TOLERANCE + ROUNDING_FACTOR * _error(rounded[name], self.exact[name])
            for name in rounded
        }

    def check(self, layout: BatchLayout) -> None:
        """Raise Differs, or whatever the device raises, unless the fast path is right with this layout."""
        self._check_attention(layout)
        for name, values in self._network_results(layout, self.autocast, fast_path=True).items():
            _require_close(name, values, self.exact[name], self.tolerances[name], "the plain path's")

    # The attention alone. A model's scores may be so even that a wrong kernel would barely show.

    def _check_attention(self, layout: BatchLayout) -> None:
        rows = [np.zeros(size, np.int64) for size in ROW_LENGTHS]
        batch = Sequences(rows, layout)
        on_cpu = Sequences(rows, ON_CPU)
        for causal, window in ((False, None), (True, None), (False, 4)):
            with self.autocast():
                ours = pattern(batch, batch, causal=causal, window=window)
                results = self._attention_results(ours, batch)
            reference = _ByDefinition(on_cpu, causal, window)
            for name, right in self._attention_results(reference, on_cpu).items():
                _require_close(name, results[name], right, ATTENTION_TOLERANCE, "the CPU's")
        if self.learns:
            self._check_dropout(batch)

    def _attention_inputs(self, batch: Sequences) -> list[Tensor]:
        """The queries, keys and values, and a gradient for the output. Each is [tokens, heads, head_size]."""
        config = self.model.config
        head_size = getattr(config, "d_kv", None) or config.hidden_size // config.num_attention_heads
        values = np.zeros((4, batch.tokens + batch.filler_tokens, _HEADS, head_size), np.float32)
        values[:, : batch.tokens] = np.random.default_rng(0).normal(size=(4, batch.tokens, _HEADS, head_size))
        return [to_autocast_dtype(batch.layout.put(part)).requires_grad_(self.learns) for part in values]

    def _attention_results(self, attend: Pattern, batch: Sequences) -> Results:
        query, key, value, direction = self._attention_inputs(batch)
        output = attend(query, key, value, query.shape[-1] ** -0.5, 0.0)
        results = {"attention outputs": output[: batch.tokens]}
        if self.learns:
            gradients = torch.autograd.grad((output * direction).sum(), [query, key, value])
            results["attention gradients"] = torch.stack(gradients)[:, : batch.tokens]
        return results

    def _check_dropout(self, batch: Sequences) -> None:
        """No reference has the same mask. But the output is linear in the values, which shows the mask."""
        with self.autocast():
            query, key, value, _ = self._attention_inputs(batch)
            attend = pattern(batch, batch)
            whole, dropped = (attend(query, key, value, 0.1, p)[: batch.tokens].float() for p in (0.0, 0.5))
        if _error(dropped, whole) < ATTENTION_TOLERANCE:
            raise Differs("its attention ignores dropout")
        square = dropped.square().sum()
        (gradient,) = torch.autograd.grad(square / 2, value)
        if not _error((gradient.float() * value).sum(), square) <= ATTENTION_TOLERANCE:
            raise Differs("its attention drops other weights in the backward pass than in the forward pass")

    # The whole network, without dropout

    def _network_results(self, layout: BatchLayout, autocast: Autocast, fast_path: bool) -> Results:
        pad_id = self.model.config.pad_token_id or 0
        network: nn.Module
        with torch.set_grad_enabled(self.learns), autocast():
            if self.model.config.is_encoder_decoder:
                network = encoder_decoder_network(self.model, pad_id, fast_path).eval()
                results, loss = self._encoder_decoder_results(network, layout)
            else:
                network = encoder_network(self.model, pad_id, fast_path).eval()
                results, loss = self._encoder_results(network, layout)
        if self.learns:
            compared = [weight for weight in self.model.parameters() if weight.requires_grad]
            gradients = torch.autograd.grad(loss, compared, materialize_grads=True)
            results["gradients"] = torch.cat([gradient.flatten() for gradient in gradients])
        return {name: values.detach() for name, values in results.items()}

    def _encoder_results(self, network: nn.Module, layout: BatchLayout) -> tuple[Results, Tensor]:
        batch = Sequences(self.rows, layout)
        every_token = batch.unpad(network(batch))[: batch.tokens]
        outputs = torch.cat([every_token, network(batch, first_only=True)[:, 0]]).float()
        direction = np.random.default_rng(0).standard_normal(outputs.shape, np.float32)
        return {"outputs": outputs}, (outputs * layout.put(direction)).sum() / len(outputs)

    def _encoder_decoder_results(self, network: nn.Module, layout: BatchLayout) -> tuple[Results, Tensor]:
        targets = [row[: 2 * _DECODED_TOKENS + index] for index, row in enumerate(reversed(self.rows))]
        source = Sequences(self.rows, layout)
        inputs = Sequences([target[:-1] for target in targets], layout)
        labels = Sequences([target[1:] for target in targets], layout)
        with torch.no_grad():
            losses = network(source, inputs, labels)  # [tokens]
            steps = min(_DECODED_TOKENS, *labels.lengths)
            if isinstance(network, PackedEncoderDecoder):
                first_losses = _decoded_losses(network, source, [target[: steps + 1] for target in targets])
            else:
                first_losses = labels.pad(losses)[:, :steps]
        results = {"losses": losses, "losses in a search": first_losses}
        if not self.learns:
            return results, losses
        network.training = True  # for the loss of training. Its layers stay without dropout
        return results, network(source, inputs, labels)


class _ByDefinition(Pattern):
    """The reference for self-attention. It shares no code with the patterns that it judges."""

    def __init__(self, batch: Sequences, causal: bool, window: int | None) -> None:
        row_of_token = np.repeat(np.arange(len(batch)), batch.lengths)
        ahead = np.arange(batch.tokens) - np.arange(batch.tokens)[:, None]  # [queries, keys]
        hidden = row_of_token != row_of_token[:, None]
        if causal:
            hidden |= ahead > 0
        if window is not None:
            hidden |= abs(ahead) > window
        self.hidden = torch.from_numpy(hidden)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float, dropout_p: float) -> Tensor:
        scores = torch.einsum("qhd,khd->hqk", query, key) * scale
        weights = scores.masked_fill(self.hidden, -torch.inf).softmax(-1)
        return torch.einsum("hqk,khd->qhd", weights, value)


def _decoded_losses(network: PackedEncoderDecoder, source: Sequences, targets: list[np.ndarray]) -> Tensor:
    """[rows, steps]: the targets' losses when they are decoded a token at a time, as in a search."""
    decode = IncrementalDecoder(network, source)
    ids = source.layout.put(np.stack(targets))
    rows = source.layout.put(np.arange(len(targets)))
    losses = []
    for step in range(ids.shape[1] - 1):
        logits = torch.cat(list(decode(ids[:, step, None], rows, rows)))
        losses.append(F.cross_entropy(logits.float(), ids[:, step + 1], reduction="none"))
    return torch.stack(losses, 1)


def _copy_on(device: torch.device, model: Any, learns: bool) -> Any:
    """A copy with parameters of its own. Their values are shared where they are on the device already."""
    parameters = {}
    for weight in model.parameters():
        is_compared = learns and weight.numel() <= _MOST_COMPARED_WEIGHTS
        parameters[id(weight)] = nn.Parameter(weight.detach().to(device), is_compared)
    return copy.deepcopy(model, memo=parameters).to(device).eval()


def _error(values: Tensor, reference: Tensor) -> float:
    values, reference = (tensor.detach().float().cpu() for tensor in (values, reference))
    return float((values - reference).norm() / reference.norm().clamp(min=1e-30))


def _require_close(name: str, values: Tensor, reference: Tensor, tolerance: float, whose: str) -> None:
    if not values.isfinite().all():
        raise Differs(f"its {name} are not finite")
    error = _error(values, reference)
    if error > tolerance:
        raise Differs(f"its {name} are {error:.0%} off {whose}")
