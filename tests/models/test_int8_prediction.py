"""`--precision int8` answers nearly as floats do, whatever else the model is asked."""

import copy
import pickle
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file

import glotfit
from glotfit.models import inference, quantized
from glotfit.models.kernels import onednn
from glotfit.models.packed import prepacked
from glotfit.models.quantized import Int8Product
from tests.tiny import labelled_rows, tagged_rows

pytestmark = pytest.mark.skipif(not quantized.has_onednn(), reason="this is for x86")

TEXTS = [row["text"] for row in labelled_rows(9)]


def relative_error(found, expected):
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


@pytest.mark.parametrize("inputs", [6, 7, 64, 389])
@pytest.mark.parametrize("tokens", [1, 5, 200])
def test_the_largest_bytes_times_the_largest_weights_do_not_saturate(inputs, tokens):
    """Each row holds two values, which 8 bits keep. A sum cut to 16 bits would be off by half."""
    patterns = [[1.0], [-1.0], [1.0, 0.0], [0.0, -1.0], [1.0, -1.0], [0.0, 1.0, 1.0, 0.0], [1.0, 1.0, 0.0]]
    weight = torch.tensor([(pattern * inputs)[:inputs] for pattern in patterns])
    hidden = torch.ones(tokens, inputs)
    hidden[:, -1] = 0
    found = Int8Product(weight, None)(hidden)
    torch.testing.assert_close(found, F.linear(hidden, weight), rtol=0.01, atol=1e-3)


def test_a_sample_keeps_outlier_features_from_blurring_the_others():
    torch.manual_seed(0)
    weight, bias = torch.randn(48, 64), torch.randn(48)
    weight[:, :2] /= 100
    sample, hidden = torch.randn(2, 100, 64)
    for inputs in (sample, hidden):
        inputs[:, 0] += 200
        inputs[:, 1] *= 60
    expected = F.linear(hidden, weight, bias)
    assert relative_error(Int8Product(weight, bias)(hidden), expected) > 0.1
    assert relative_error(Int8Product(weight, bias, sample)(hidden), expected) < 0.03


@pytest.mark.parametrize("plain", [False, True])
def test_loading_finds_a_models_outlier_features(encoder, tmp_path, monkeypatch, plain):
    folder = shutil.copytree(encoder(), tmp_path / "outliers")
    weights = load_file(folder / "model.safetensors")
    for name, values in weights.items():
        if name.endswith(("value.weight", "dense.weight")):
            values *= 10  # so that the layers matter beside the residual stream
            values[:, 0] = 0
        if name.endswith("LayerNorm.bias"):
            values[0] = 100
    save_file(weights, folder / "model.safetensors")

    def error():
        model = glotfit.load(folder, task="embed", device="cpu", plain=plain)
        floats = model(TEXTS)[:, 1:]
        return relative_error(model(TEXTS, precision="int8")[:, 1:], floats)

    with_sample = error()
    monkeypatch.setattr(prepacked, "calibrating", torch.no_grad)
    assert with_sample < error() / 5


def test_constant_tokens_and_weights_stay_finite():
    weight, bias, zeros = torch.zeros(4, 8), torch.ones(4), torch.zeros(3, 8)
    assert torch.equal(Int8Product(weight, bias, sample=zeros)(zeros + 5), bias.expand(3, 4))


@pytest.mark.parametrize("plain", [False, True])
def test_an_answer_depends_on_no_batch_no_earlier_call_and_no_copy(classify, plain):
    run = classify(max_steps=2)
    model = glotfit.load(run, device="cpu", precision="fp32", plain=plain)
    floats = model.predict_proba(TEXTS)
    together = model.predict_proba(TEXTS, precision="int8")
    assert 1e-6 < np.abs(together - floats).max() < 0.02
    assert np.array_equal(model.predict_proba(TEXTS), floats)

    fresh = glotfit.load(run, device="cpu", precision="int8", plain=plain)
    alone = np.concatenate([fresh.predict_proba([text]) for text in TEXTS])
    np.testing.assert_allclose(alone, together, atol=1e-6)
    for copied in (copy.deepcopy(fresh), pickle.loads(pickle.dumps(fresh))):
        assert np.array_equal(copied.predict_proba(TEXTS), together)


@pytest.mark.parametrize(("family", "options"), [("electra", {}), ("bert", {"lora": 2})])
def test_a_family_without_a_fast_path_and_a_lora_run(classify, encoder, family, options):
    model = glotfit.load(classify(model=encoder(family), max_steps=2, **options), device="cpu")
    difference = model.predict_proba(TEXTS, precision="int8") - model.predict_proba(TEXTS, precision="fp32")
    assert 0 < np.abs(difference).max() < 0.02


def test_a_tagger(encoder, tmp_path):
    options = {"model": encoder(), "max_steps": 30, "lr": 0.01, "valid": "none", "precision": "fp32"}
    model = glotfit.load(glotfit.train("tag", tagged_rows(60), out=tmp_path, **options), device="cpu")
    texts = [" ".join(row["tokens"]) for row in tagged_rows(8, seed=1)]
    floats, rounded = (
        [span for row in model(texts, precision=precision) for span in row["prediction"]]
        for precision in ("fp32", "int8")
    )
    assert floats != rounded
    assert rounded == [span | {"score": pytest.approx(span["score"], abs=0.02)} for span in floats]


def test_a_search_reuses_only_vectors_of_its_own_precision(encoder, reviews, capsys):
    def search(precision):
        options = {"task": "embed", "device": "cpu", "precision": precision}
        glotfit.search(encoder(), reviews, queries=TEXTS[:1], **options)
        return "Reusing" in capsys.readouterr().err

    assert [search(precision) for precision in ("fp32", "int8", "int8")] == [False, False, True]


def test_what_has_no_8_bit_products_runs_in_floats_and_says_so(classify, monkeypatch, capsys):
    def assert_floats(run, reason):
        model = glotfit.load(run, device="cpu", precision="int8")
        assert np.array_equal(model.predict_proba(TEXTS), model.predict_proba(TEXTS, precision="fp32"))
        assert f"Running in fp32, not int8: {reason}" in capsys.readouterr().err

    assert_floats(classify("lstm", model="lstm", hidden_size=8, max_steps=1), "glotfit has no 8-bit form")
    monkeypatch.setattr(inference, "has_onednn", lambda: False)  # as on ARM
    assert_floats(classify(max_steps=1), "torch has fast 8-bit products only for x86")


@pytest.mark.parametrize("product", [onednn._int8_matmul, onednn._int8_convolution])
def test_both_kernels_give_the_exact_sums_within_the_safe_range(product):
    """A processor uses one of them, and the tests of a machine should not leave the other out."""
    torch.manual_seed(0)
    largest = onednn.largest_weight()
    weight = torch.randint(-largest, largest + 1, (50, 392), dtype=torch.int8)
    weight[0], weight[1] = largest, -largest
    multiply = product(weight, torch.ones(50))
    for tokens in (1, 3, 130):
        inputs = torch.randint(256, (tokens, 392), dtype=torch.uint8)
        inputs[0] = 255
        assert torch.equal(multiply(inputs).long(), inputs.long() @ weight.long().T)
