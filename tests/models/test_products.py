"""The products of a training step, in 8 bits and by oneDNN, against torch's own in fp32."""

from contextlib import nullcontext

import pytest
import torch
from torch import nn

from glotfit.config.models import DEFAULT_ENCODER
from glotfit.engine.gradients import accumulate
from glotfit.models.packed import int8
from glotfit.models.packed.layers import Residual
from glotfit.models.packed.products import TrainingLinear, multiplying_in
from glotfit.models.quantized import has_onednn
from tests.support import prepared
from tests.tiny import labelled_rows, parallel_rows

PAIR = {"source_lang": "en", "target_lang": "de"}
OUTLIER = torch.ones(32).index_fill(0, torch.tensor(3), 30)  # for each feature of a tiny model
needs_onednn = pytest.mark.skipif(not has_onednn(), reason="oneDNN has no fast products here")


@pytest.fixture(params=["_int_mm", pytest.param("qlinear", marks=needs_onednn), "floats"])
def each_kernel(request, monkeypatch):
    """Each of them runs on any x86 processor, if slowly."""
    monkeypatch.setattr(int8, "has_fast_int_mm", lambda: request.param == "_int_mm")
    monkeypatch.setattr(int8, "has_onednn", lambda: request.param != "floats")


def error(values, exact):
    return float((values.float() - exact).norm() / exact.norm())


def layer_results(kind, linear, hidden, grad_output, bf16=False):
    """The output, and the gradients of the input, the weight and the bias."""
    hidden = hidden.clone().requires_grad_()
    with multiplying_in(kind):
        with torch.autocast("cpu") if bf16 else nullcontext():
            output = TrainingLinear(linear)(hidden)
        gradients = torch.autograd.grad(output, (hidden, *linear.parameters()), grad_output.to(output.dtype))
    return output.detach(), *gradients


def random_case(tokens=70):
    torch.manual_seed(0)
    return nn.Linear(96, 136), torch.randn(tokens, 96), torch.randn(tokens, 136)


@pytest.mark.parametrize("tokens", [1, 2, 70])
@pytest.mark.parametrize("bf16", [False, True])
def test_a_layer_in_8_bits(each_kernel, tokens, bf16):
    case = random_case(tokens)
    output, grad_hidden, grad_weight, grad_bias = map(
        error, layer_results("int8", *case, bf16), layer_results(None, *case)
    )
    assert all(0.003 < own < 0.025 for own in (output, grad_hidden, grad_weight))  # rounded, but near
    assert grad_bias < 0.003


def test_blocks_change_no_bit(each_kernel, monkeypatch):
    case = random_case()
    whole = layer_results("int8", *case)
    monkeypatch.setattr(int8, "_BLOCK_VALUES", 1)
    assert all(map(torch.equal, layer_results("int8", *case), whole))


def test_the_largest_integers_do_not_saturate(each_kernel):
    linear = nn.Linear(256, 256, bias=False)
    nn.init.ones_(linear.weight)
    ones = torch.ones(64, 256)
    for sign in (1, -1):
        case = linear, sign * ones, ones
        torch.testing.assert_close(layer_results("int8", *case), layer_results(None, *case))


def test_outlier_features_leave_the_others_their_precision(each_kernel):
    """As in real models, they are 60 times the rest and meet small weights."""
    linear, hidden, grad_output = random_case()
    outliers = [3, 40]
    hidden[:, outliers] += 60
    linear.weight.data[:, outliers] /= 60
    grad_output[0] *= 1000  # a classifier's first token gets most of the gradient
    ours, exact = (layer_results(kind, linear, hidden, grad_output) for kind in ("int8", None))
    assert error(ours[0], exact[0]) < 0.04  # 0.15 without smoothing
    assert max(map(error, ours[1], exact[1])) < 0.025  # token by token
    assert max(map(error, ours[2].T, exact[2].T)) < 0.06  # feature by feature


def test_filler_tokens_and_tiny_gradients(each_kernel):
    linear, hidden, grad_output = random_case()
    hidden[60:] = grad_output[60:] = 0
    case = linear, hidden, grad_output * 1e-14
    ours = layer_results("int8", *case)
    assert max(map(error, ours, layer_results(None, *case))) < 0.025
    assert not ours[1][60:].any()
    assert not any(map(torch.any, layer_results("int8", linear, hidden * 0, grad_output * 0)[1:]))


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_divergence_is_not_rounded_away(each_kernel, value):
    linear, hidden, grad_output = random_case()
    hidden[5, 5] = value
    assert not layer_results("int8", linear, hidden, grad_output)[0].isfinite().all()
    hidden[5, 5], grad_output[5, 5] = 0, value
    for gradient in layer_results("int8", linear, hidden, grad_output)[1:]:
        assert not gradient.isfinite().all()


def test_lora_may_add_to_the_output_in_place(each_kernel):
    linear, hidden, _ = random_case()
    with multiplying_in("int8"):
        TrainingLinear(linear)(hidden).mul_(2).sum().backward()
    assert linear.bias.grad.tolist() == [2 * len(hidden)] * 136


def gradients_by_products(kinds, task, data, out, budget=4096, change=None, **options):
    """The gradients of one model's first step, with each kind of products and the same dropout."""
    settings = {"precision": "int8", "valid": "none", "batch_size": 8} | options
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("glotfit.engine.hardware.has_bf16", lambda device: False)
        with prepared(task, data, out=out, **settings) as fit:
            learner = fit.learner
            if change:
                with torch.no_grad():
                    change(learner.network)
            for kind in kinds:
                learner.products = kind
                learner.network.zero_grad()
                accumulate(fit.task, learner, fit.task.plan.batch(0), 0, budget)
                yield {name: parameter.grad for name, parameter in learner.parameters.items()}


def assert_near_fp32(task, data, out, most=0.08, **options):
    kinds = [None, "int8", *(["onednn"] if has_onednn() else [])]
    exact, rounded, *by_onednn = gradients_by_products(kinds, task, data, out, **options)
    flat_exact, flat_rounded = (torch.cat([*map(torch.flatten, own.values())]) for own in (exact, rounded))
    assert 0 < error(flat_rounded, flat_exact) < most
    for name, gradient in exact.items():
        if ".layers." in f".{name}" and gradient.ndim == 2 and gradient.any():
            assert error(rounded[name], gradient) < 3 * most, name
    for gradients in by_onednn:
        torch.testing.assert_close(gradients, exact, rtol=1e-3, atol=1e-4 * float(flat_exact.abs().max()))


def add_outliers(network):
    """Make one feature of each block's input 30 times as large, and its weights as much smaller."""
    for residual in [module for module in network.modules() if isinstance(module, Residual)]:
        block = residual.block
        block.register_forward_pre_hook(lambda _, inputs: (inputs[0] * OUTLIER, *inputs[1:]))
        reads_input = ["query", "query_key_value", "up", "gate", "up_and_gate"]
        if not any(residual is getattr(layer, "cross", None) for layer in network.modules()):
            reads_input += ["key", "value"]
        for linear in filter(None, (getattr(block, name, None) for name in reads_input)):
            linear.weight /= OUTLIER


@pytest.mark.parametrize("family", ["bert", "xlm-roberta", "distilbert", "mpnet", "modernbert"])
@pytest.mark.parametrize("change", [None, add_outliers])
def test_encoders(encoder, tmp_path, family, change):
    assert_near_fp32(
        "classify", labelled_rows(8), tmp_path, change=change, model=encoder(family), head="mean"
    )


@pytest.mark.parametrize("family", ["t5", "mt5", "bart", "mbart", "m2m100", "marian"])
@pytest.mark.parametrize("change", [None, add_outliers])
def test_encoder_decoders(encoder_decoder, tmp_path, family, change):
    model = encoder_decoder(family)
    assert_near_fp32(
        "translate", parallel_rows(8), tmp_path, 0.15 if change else 0.08, change=change, model=model, **PAIR
    )


@pytest.mark.parametrize(
    "options", [{"lora": 4}, {"freeze": "1"}, {"preset": "fast"}, {"gradient_checkpointing": True}], ids=str
)
def test_grad_cache_with_adapters_frozen_layers_and_checkpointing(encoder, tmp_path, options):
    model = encoder("distilbert")
    assert_near_fp32("embed", parallel_rows(8), tmp_path, budget=45, model=model, **PAIR, **options)


@pytest.mark.pretrained
def test_the_default_encoder_with_its_own_outliers(tmp_path):
    assert_near_fp32("classify", labelled_rows(8), tmp_path, 0.2, model=DEFAULT_ENCODER, head="stock")


@pytest.mark.pretrained
def test_t5_small_whose_unscaled_attention_magnifies_any_rounding(tmp_path):
    assert_near_fp32("translate", parallel_rows(8), tmp_path, 0.35, model="google-t5/t5-small", **PAIR)


def test_queries_keys_and_values_quantize_their_input_once(encoder, tmp_path, monkeypatch):
    inputs, quantize = [], int8.quantize_input
    monkeypatch.setattr(int8, "quantize_input", lambda hidden: inputs.append(hidden) or quantize(hidden))
    [_] = gradients_by_products(
        ["int8"], "classify", labelled_rows(8), tmp_path, model=encoder(), head="mean"
    )
    assert len(inputs) == 2 * 4  # each of two layers has six products
