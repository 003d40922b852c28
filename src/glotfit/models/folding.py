"""Mean pooling inside the library's own classifier, which reads only the first token.

One added layer turns every token into the normalised mean of the text's tokens:

- Its queries and keys are zero, so attention is even, and its values are the tokens themselves.
- Its attention output multiplies that mean by 1,024 or more, which drowns the skip connection.
- Its feed-forward block is zero, and its two LayerNorms have no gain and no bias.

The stock head then has a dense layer, a tanh and the output layer. The dense layer gives the logits, shrunk
into the range where tanh is linear, and the output layer grows them back. glotfit itself never runs any of
this: it folds a model to save it, and unfolds it on loading.

For a head that reads the first token, the attention output is zero too, and the layer only normalises.

Three families differ. DistilBERT's head has a ReLU. MPNet's added layer cannot attend evenly, so its head
always reads the first token. ModernBERT needs no layer, as its head can be set up to pool and normalise.
"""

import copy
import math
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from glotfit.models.packed.encoder import Folding
from glotfit.models.packed.families import ENCODERS

# The larger the gain, the less is left of the skip connection.
MEAN_GAINS = (1024.0, 2048.0, 4096.0, 8192.0, 16384.0)
# A power of two, so that unfolding gives back the same bits.
TANH_SHRINK = 1024.0
# Up to here, tanh(x) is x to one part in ten thousand.
TANH_LINEAR_RANGE = 1 / 64


def can_fold(config: Any) -> bool:
    """Whether this model's family has a way to hold the folded head."""
    family = ENCODERS.get(config.model_type)
    return family is not None and family.folding is not None and not getattr(config, "is_decoder", False)


def folding_of(config: Any) -> Folding:
    """That way, for a model that `can_fold`."""
    folding = ENCODERS[config.model_type].folding
    assert folding is not None
    return folding


@torch.no_grad()
def save_folded(body: Any, output: nn.Linear, first_token: bool, folder: Path) -> None:
    """Save the library's classifier whose logits are `output` of `body`'s normalised mean or first token."""
    from transformers import AutoModelForSequenceClassification

    folding = folding_of(body.config)
    config = copy.deepcopy(body.config)
    if folding.layer_list:
        config.num_hidden_layers += 1
    else:
        config.classifier_pooling = "cls" if first_token else "mean"
        config.classifier_activation = "linear"
    with torch.device("meta"):  # every weight is about to be replaced
        stock = AutoModelForSequenceClassification.from_config(config)
    stock.base_model.load_state_dict(body.state_dict(), strict=False, assign=True)

    if not folding.layer_list:
        _make_pooling_head(stock, output)
    else:
        gain = 0.0 if first_token else _mean_gain(body)
        _make_pooling_layer(_last_layer(stock.base_model), gain)
        pass_through = _pass_through_relu if folding.has_relu else _pass_through_tanh
        pass_through(output, *_head_layers(stock))
    stock.save_pretrained(folder)


def is_folded(model: Any) -> bool:
    """Whether the model ends in the added layer, or in a head that needs none.

    The weights decide, and not a note in the files: a model that was trained further elsewhere has changed
    that layer, and needs it.
    """
    if not can_fold(model.config):
        return False
    folding = folding_of(model.config)
    if not folding.layer_list:
        return _has_pooling_head(model)
    attention = _last_layer(model.base_model).attention.block
    if attention.query.weight.any():
        return False
    identity = torch.eye(model.config.hidden_size)
    return any(torch.equal(attention.output.weight, identity * gain) for gain in (0.0, *MEAN_GAINS))


def reads_first_token(model: Any) -> bool:
    """Whether a model that `is_folded` reads the first token, and not the mean."""
    if not folding_of(model.config).layer_list:
        return bool(model.config.classifier_pooling == "cls")
    return not _last_layer(model.base_model).attention.block.output.weight.any()


def drop_pooling_layer(model: Any) -> None:
    """Leave a folded model with the layers of the encoder that was trained."""
    if layer_list := folding_of(model.config).layer_list:
        del model.base_model.get_submodule(layer_list)[-1]
        model.config.num_hidden_layers -= 1


@torch.no_grad()
def unfold(stock: Any) -> tuple[Any, nn.Linear]:
    """The encoder and the output layer that `save_folded` was given. `stock` is taken apart for them."""
    drop_pooling_layer(stock)
    dense, output = _head_layers(stock)
    weight = output.weight @ dense.weight
    if folding_of(stock.config).has_relu:
        if dense.bias.any():
            output.bias.add_(output.weight @ dense.bias)
        else:
            weight /= 2  # the ReLU passes only one of each logit's two copies
    output.weight.copy_(weight)
    return stock.base_model, output


@torch.no_grad()
def reset_stock_head(stock: Any) -> None:
    """Make a folded classifier an ordinary one again, whose head is yet to be trained."""
    drop_pooling_layer(stock)
    dense, _ = _head_layers(stock)
    nn.init.normal_(dense.weight, std=stock.config.initializer_range)
    if dense.bias is not None:
        dense.bias.zero_()


def _head_layers(stock: Any) -> tuple[nn.Linear, nn.Linear]:
    """The layers before and after the head's activation."""
    folding = folding_of(stock.config)
    return stock.get_submodule(folding.head_dense), stock.get_submodule(folding.head_output)


def _last_layer(body: Any) -> Any:
    """As the fast path has it, where every family's modules have the same names."""
    return ENCODERS[body.config.model_type](body).layers[-1]


def _mean_gain(body: Any) -> float:
    """The largest gain with which no text can overflow fp16, or else the least."""
    norm = _last_layer(body).feed_forward.norm
    # No element of a normalised vector is larger than the root of its width.
    largest = float((norm.weight.abs() * len(norm.weight) ** 0.5 + norm.bias.abs()).max())
    safe = [gain for gain in MEAN_GAINS if (gain + 1) * largest < torch.finfo(torch.float16).max]
    return max(safe, default=MEAN_GAINS[0])


def _make_pooling_layer(layer: Any, gain: float) -> None:
    layer.to_empty(device="cpu")
    for parameter in layer.parameters():
        parameter.zero_()
    identity = torch.eye(len(layer.attention.norm.weight))
    layer.attention.block.value.weight.copy_(identity)
    layer.attention.block.output.weight.copy_(identity * gain)
    layer.attention.norm.weight.fill_(1)
    layer.feed_forward.norm.weight.fill_(1)


def _pass_through_tanh(output: nn.Linear, before: nn.Linear, after: nn.Linear) -> None:
    """Set the layers around a tanh so that the three compute `output`."""
    labels, width = output.weight.shape
    if labels <= width:
        weight = F.pad(output.weight.cpu(), (0, 0, 0, width - labels))  # [width, width]
        shrink = _shrink_for_a_number(output) if labels == 1 else TANH_SHRINK
        _set_weights(before, weight / shrink)
        _set_weights(after, torch.eye(labels, width) * shrink, output.bias.cpu())
    else:
        # The logits do not fit through the tanh, so the vector passes through it instead.
        _set_weights(before, torch.eye(width) / TANH_SHRINK)
        _set_weights(after, output.weight.cpu() * TANH_SHRINK, output.bias.cpu())


def _shrink_for_a_number(output: nn.Linear) -> float:
    """A regression's output, unlike a logit, may be of any size. It must not saturate the tanh."""
    # A normalised vector's length is the root of its width.
    largest = float(output.weight.norm()) * output.in_features**0.5
    return 2.0 ** math.ceil(math.log2(max(TANH_SHRINK, largest / TANH_LINEAR_RANGE)))


def _pass_through_relu(output: nn.Linear, before: nn.Linear, after: nn.Linear) -> None:
    """Set the layers around a ReLU so that the three compute `output`."""
    labels, width = output.weight.shape
    weight = output.weight.cpu()
    if 2 * labels <= width:
        # Each logit passes twice, as x is relu(x) - relu(-x).
        signs = torch.eye(labels, width) - torch.eye(labels, width).roll(labels, 1)  # [labels, width]
        _set_weights(before, signs.T @ weight)
        _set_weights(after, signs, output.bias.cpu())
    else:
        # The logits do not fit, so the vector passes instead, raised until no element can be negative.
        offset = torch.full((width,), width**0.5)
        _set_weights(before, torch.eye(width), offset)
        _set_weights(after, weight, output.bias.cpu() - weight @ offset)


def _make_pooling_head(stock: Any, output: nn.Linear) -> None:
    """ModernBERT's head is a dense layer, an activation and a LayerNorm, before the output layer."""
    stock.head.to_empty(device="cpu")
    for parameter in stock.head.parameters():
        parameter.zero_()
    nn.init.eye_(stock.head.dense.weight)
    stock.head.norm.weight.fill_(1)
    _set_weights(stock.classifier, output.weight.cpu(), output.bias.cpu())


def _has_pooling_head(model: Any) -> bool:
    if model is model.base_model or model.config.classifier_activation != "linear":
        return False
    identity = torch.eye(model.config.hidden_size)
    return torch.equal(model.head.dense.weight, identity) and bool((model.head.norm.weight == 1).all())


def _set_weights(layer: nn.Linear, weight: Tensor, bias: Tensor | None = None) -> None:
    layer.weight = nn.Parameter(weight)
    layer.bias = nn.Parameter(torch.zeros(len(weight)) if bias is None else bias)
