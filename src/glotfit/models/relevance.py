"""How much each token adds to a sum of a classifier's logits, `(logits * directions).sum(1)`.

For a transformer this is layer-wise relevance propagation (LRP): gradient times input, with the attention
weights, the norms' scales and the activations' slopes held constant. Plain gradients find no telling words.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from contextvars import ContextVar, copy_context
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from glotfit.errors import SettingsError
from glotfit.models.packed.attention import Pattern
from glotfit.models.packed.encoder import PackedEncoder
from glotfit.models.packed.families import ENCODERS
from glotfit.models.packed.layers import layers_of
from glotfit.models.packed.precision import to_autocast_dtype
from glotfit.models.recurrent.classifier import LstmClassifierNetwork
from glotfit.models.sequences import Sequences
from glotfit.progress import on_pause, pause

# Relevance goes back through this share of an encoder's layers. Below those, a token's vector still stands
# mostly for its own word, so going further costs more and finds no better words.
UPPER_SHARE = 1 / 4
LEAST_UPPER_LAYERS = 2

# Something for each token, then the [rows, labels] logits and the [rows, width] vectors of the texts.
Pass = tuple[Tensor, Tensor, Tensor]

_own_pass: ContextVar[Sequences | None] = ContextVar("own_pass", default=None)


def lstm_relevance(network: LstmClassifierNetwork, batch: Sequences, directions: Tensor) -> Pass:
    """[rows, length]. A feature's maximum is the sum of its changes so far, and each change is a token's."""
    with torch.autocast("cpu", enabled=False):
        states = network.states(network.embedding(batch.padded_ids(0)), batch)  # [rows, length, features]
        is_padding = ~batch.mask[:, :, None]
        vectors, peaks = states.masked_fill(is_padding, -torch.inf).max(1)
        after_peak = torch.arange(states.shape[1], device=batch.device)[:, None] - peaks[:, None]
        states = F.pad(states.masked_fill(is_padding, 0), (0, 0, 1, 1))
        forwards = (states[:, 1:-1] - states[:, :-2]) * (after_peak <= 0)
        backwards = (states[:, 1:-1] - states[:, 2:]) * (after_peak >= 0)
        size = network.shape.hidden_size
        changes = torch.cat([forwards[..., :size], backwards[..., size:]], -1)
        relevance = (changes * (directions @ network.output.weight)[:, None]).sum(-1)
        return relevance, network.output(vectors), vectors


def transformer_relevance(network: Any, model: Any, batch: Sequences, directions: Tensor) -> Pass:
    """[rows, length]. `model` is the library's, whose parameters the classifier's `network` shares."""
    is_packed = isinstance(network.encoder, PackedEncoder)
    inputs, logits, vectors = (
        _packed_pass(network, batch) if is_packed else _hooked_pass(network, _start_in(model), batch)
    )
    (gradient,) = torch.autograd.grad(logits, inputs, directions.to(logits.dtype))
    relevance = (gradient.float() * inputs.detach().float()).sum(-1)
    return batch.pad(relevance) if is_packed else relevance, logits.detach(), vectors.detach()


def _start_in(model: Any) -> nn.Module:
    """The module of a library's model whose output relevance goes back to."""
    if model.config.model_type in ENCODERS:
        layers = layers_of(model.base_model)
        if lower := _lower_layers(layers):
            return layers[lower - 1]
        return model.base_model.embeddings
    # Other architectures may share their layers, or shorten the text in them.
    return (model.get_encoder() if model.config.is_encoder_decoder else model).get_input_embeddings()


def _lower_layers(layers: Sequence[nn.Module] | nn.ModuleList) -> int:
    """How many of them need no gradient."""
    return max(0, len(layers) - max(LEAST_UPPER_LAYERS, math.ceil(len(layers) * UPPER_SHARE)))


def _packed_pass(network: Any, batch: Sequences) -> Pass:
    """With the upper layers' inputs. The lower ones run as for an answer: fused, and perhaps in 8 bits."""
    encoder: PackedEncoder = network.encoder
    lower = _lower_layers(encoder.layers)
    patterns = encoder.patterns(batch, batch)
    hidden = encoder.rounded_up(encoder.embed(batch))  # [tokens, width]
    if encoder.fused_layers:
        hidden = to_autocast_dtype(hidden)
    layers: Any = encoder.fused_layers or encoder.layers
    for layer, pattern in zip(layers[:lower], patterns, strict=False):
        pause()
        hidden = layer(hidden, pattern)

    hidden = inputs = hidden.detach().float().requires_grad_()
    with torch.enable_grad(), _PropagationRules():
        for layer, pattern in zip(encoder.layers[lower:], patterns[lower:], strict=True):
            hidden = layer(hidden, _FixedWeights(pattern))
        logits, vectors = network.on_tokens(batch.pad(encoder.finish(hidden)), batch.mask)
    return inputs, logits, vectors


def _hooked_pass(network: Any, start: nn.Module, batch: Sequences) -> Pass:
    """The network's own forward pass, in which gradients are switched on after `start`."""
    found: list[Tensor] = []

    def begin(module: nn.Module, arguments: Any, output: Any) -> Any:
        if found or _own_pass.get() is not batch:
            return None
        is_tuple = isinstance(output, tuple)
        found.append((output[0] if is_tuple else output).detach().requires_grad_())
        if len(found[0]) != len(batch) or found[0].shape[1] < batch.padded_length:
            raise SettingsError("--explain cannot follow the tokens through a model of this architecture.")
        stack.enter_context(torch.enable_grad())
        stack.enter_context(_PropagationRules())
        hidden = found[0].clone()  # some models add to it in place
        return (hidden, *output[1:]) if is_tuple else hidden

    # In a pause, a server runs other requests through these modules. The hook must leave those alone.
    outside = copy_context()
    with ExitStack() as stack:
        stack.enter_context(on_pause(lambda: outside.run(pause)))
        stack.callback(_own_pass.reset, _own_pass.set(batch))
        stack.enter_context(start.register_forward_hook(begin))
        logits, vectors = network.with_vectors(batch)
    return found[0], logits, vectors


class _FixedWeights(Pattern):
    """Attention through whose values alone a gradient passes."""

    def __init__(self, inner: Pattern) -> None:
        self.inner = inner

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float, dropout_p: float) -> Tensor:
        return self.inner(query.detach(), key.detach(), value, scale, dropout_p)

    __call__ = attend  # the inner pattern chooses the precision


class _PropagationRules(TorchFunctionMode):
    """Within it, the functions in `_RULES` give their usual results, and the gradients of LRP."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        rule = _RULES.get(func)
        if rule and torch.is_grad_enabled() and args and args[0].requires_grad:
            return rule(func, *args, **kwargs or {})
        return func(*args, **kwargs or {})


Function = Callable[..., Tensor]


def _constant(function: Function, values: Tensor, *arguments: Any, **options: Any) -> Tensor:
    return function(values.detach(), *arguments, **options)


def _attention(function: Function, query: Tensor, key: Tensor, *arguments: Any, **options: Any) -> Tensor:
    return function(query.detach(), key.detach(), *arguments, **options)


def _activation(function: Function, values: Tensor, *arguments: Any, **options: Any) -> Tensor:
    """As if it were the straight line from 0 to its result."""
    values.register_hook(lambda _: pause())  # so that a server can pause in the backward pass too
    fixed = values.detach()
    return values * function(fixed.clone(), *arguments, **options).div_(fixed).nan_to_num_(0, 0, 0)


def _product(function: Function, first: Tensor, second: Any) -> Tensor:
    """A gate and what it lets through get half of the relevance each."""
    result = function(first, second)
    if isinstance(second, Tensor) and second.requires_grad:
        return (result + result.detach()) / 2
    return result


def _layer_norm(
    _: Function, values: Tensor, shape: Any, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    centred = values.float() - values.float().mean(-1, keepdim=True)
    result = centred * (centred.detach().square().mean(-1, keepdim=True) + eps).rsqrt()
    if weight is not None:
        result = result * weight.detach()
    return result if bias is None else result + bias.detach()


_RULES: dict[Any, Function] = {
    F.scaled_dot_product_attention: _attention,
    **dict.fromkeys([F.softmax, torch.softmax, Tensor.softmax], _constant),
    F.layer_norm: _layer_norm,
    torch.rsqrt: _constant,  # the scale of an RMSNorm
    **dict.fromkeys([F.gelu, F.silu, torch.tanh], _activation),
    Tensor.mul: _product,
}
