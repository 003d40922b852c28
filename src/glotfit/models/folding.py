"""Mean pooling inside the library's own classifier, which reads only the first token.

One added layer turns every token into the normalised mean of the text's tokens:

- Its queries and keys are zero, so attention is even, and its values are the tokens themselves.
- Its attention output multiplies that mean by 1,024 or more, which drowns the skip connection.
- Its feed-forward block is zero, and its two LayerNorms have no gain and no bias.

The stock head then has a dense layer, a tanh and the output layer. The dense layer gives the logits, shrunk
into the range where tanh is linear, and the output layer grows them back. glotfit itself never runs any of
this: it folds a model to save it, and unfolds it on loading.
"""

import copy
import math
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from glotfit.models.packed.families import ENCODERS

# The larger the gain, the less is left of the skip connection.
MEAN_GAINS = (1024.0, 2048.0, 4096.0, 8192.0, 16384.0)
# A power of two, so that unfolding gives back the same bits.
TANH_SHRINK = 1024.0
# Up to here, tanh(x) is x to one part in ten thousand.
TANH_LINEAR_RANGE = 1 / 64


def can_fold(config: Any) -> bool:
    """Whether this model has BERT's layers, and the dense layer and tanh of BERT's head."""
    family = ENCODERS.get(config.model_type)
    return family is not None and family.head_dense is not None and not getattr(config, "is_decoder", False)


@torch.no_grad()
def save_folded(body: Any, output: nn.Linear, folder: Path) -> None:
    """Save the library's classifier whose logits are `output` of the normalised mean of `body`'s tokens."""
    from transformers import AutoModelForSequenceClassification

    config = copy.deepcopy(body.config)
    config.num_hidden_layers += 1
    with torch.device("meta"):  # every weight is about to be replaced
        stock = AutoModelForSequenceClassification.from_config(config)
    stock.base_model.embeddings = body.embeddings
    *_, added_layer = stock.base_model.encoder.layer
    _make_pooling_layer(added_layer, _mean_gain(body))
    stock.base_model.encoder.layer = nn.ModuleList([*body.encoder.layer, added_layer])

    labels, width = output.weight.shape
    before_tanh, after_tanh = _head_layers(stock)
    if labels <= width:
        weight = F.pad(output.weight.cpu(), (0, 0, 0, width - labels))  # [width, width]
        shrink = _shrink_for_a_number(output) if labels == 1 else TANH_SHRINK
        _set_weights(before_tanh, weight / shrink)
        _set_weights(after_tanh, torch.eye(labels, width) * shrink, output.bias.cpu())
    else:
        # The logits do not fit through the tanh, so the vector passes through it instead.
        _set_weights(before_tanh, torch.eye(width) / TANH_SHRINK)
        _set_weights(after_tanh, output.weight.cpu() * TANH_SHRINK, output.bias.cpu())
    stock.save_pretrained(folder)


def is_folded(model: Any) -> bool:
    """Whether the model ends in the added layer.

    The weights decide, and not a note in the files: a model that was trained further elsewhere has changed
    that layer, and needs it.
    """
    if not can_fold(model.config):
        return False
    attention = model.base_model.encoder.layer[-1].attention
    if attention.self.query.weight.any():
        return False
    identity = torch.eye(model.config.hidden_size)
    return any(torch.equal(attention.output.dense.weight, identity * gain) for gain in MEAN_GAINS)


def drop_pooling_layer(model: Any) -> None:
    """Leave a folded model with the layers of the encoder that was trained."""
    del model.base_model.encoder.layer[-1]
    model.config.num_hidden_layers -= 1


@torch.no_grad()
def unfold(stock: Any) -> tuple[Any, nn.Linear]:
    """The encoder and the output layer that `save_folded` was given. `stock` is taken apart for them."""
    drop_pooling_layer(stock)
    before_tanh, output = _head_layers(stock)
    output.weight.copy_(output.weight @ before_tanh.weight)
    return stock.base_model, output


@torch.no_grad()
def reset_stock_head(stock: Any) -> None:
    """Make a folded classifier an ordinary one again, whose head is yet to be trained."""
    drop_pooling_layer(stock)
    dense, _ = _head_layers(stock)
    nn.init.normal_(dense.weight, std=stock.config.initializer_range)


def _head_layers(stock: Any) -> tuple[nn.Linear, nn.Linear]:
    """The layers before and after the head's tanh."""
    family = ENCODERS[stock.config.model_type]
    return stock.get_submodule(family.head_dense), stock.get_submodule(family.head_output)


def _shrink_for_a_number(output: nn.Linear) -> float:
    """A regression's output, unlike a logit, may be of any size. It must not saturate the tanh."""
    # A normalised vector's length is the root of its width.
    largest = float(output.weight.norm()) * output.in_features**0.5
    return 2.0 ** math.ceil(math.log2(max(TANH_SHRINK, largest / TANH_LINEAR_RANGE)))


def _mean_gain(body: Any) -> float:
    """The largest gain with which no text can overflow fp16, or else the least."""
    norm = body.encoder.layer[-1].output.LayerNorm
    # No element of a normalised vector is larger than the root of its width.
    largest = float((norm.weight.abs() * len(norm.weight) ** 0.5 + norm.bias.abs()).max())
    safe = [gain for gain in MEAN_GAINS if (gain + 1) * largest < torch.finfo(torch.float16).max]
    return max(safe, default=MEAN_GAINS[0])


def _make_pooling_layer(layer: Any, gain: float) -> None:
    layer.to_empty(device="cpu")
    for parameter in layer.parameters():
        parameter.zero_()
    identity = torch.eye(len(layer.output.LayerNorm.weight))
    layer.attention.self.value.weight.copy_(identity)
    layer.attention.output.dense.weight.copy_(identity * gain)
    layer.attention.output.LayerNorm.weight.fill_(1)
    layer.output.LayerNorm.weight.fill_(1)


def _set_weights(layer: nn.Linear, weight: Tensor, bias: Tensor | None = None) -> None:
    layer.weight = nn.Parameter(weight)
    layer.bias = nn.Parameter(torch.zeros(len(weight)) if bias is None else bias)
