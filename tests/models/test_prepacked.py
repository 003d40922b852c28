"""A loaded model's linear layers are laid out once, and answer as torch's own do."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn

import glotfit
from glotfit.models.packed import prepacked
from glotfit.models.packed.prepacked import PrepackedLinear
from tests.tiny import labelled_rows, parallel_rows

pytestmark = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="this is for x86"
)


@pytest.fixture
def load_prepacked(monkeypatch):
    """Loads a tiny model as if it were large."""

    def load(run, **options):
        with monkeypatch.context() as patch:
            patch.setattr(prepacked, "LEAST_WEIGHTS", 1)
            model = glotfit.load(run, device="cpu", **options)
        assert any(
            isinstance(module, PrepackedLinear)
            for module in model._loaded.predictor.torch_backend.network.modules()
        )
        return model

    return load


@pytest.mark.parametrize("bias", [True, False])
def test_the_products_are_torchs_for_any_count_and_precision(bias):
    torch.manual_seed(0)
    linear = nn.Linear(40, 24, bias)
    packed = PrepackedLinear(linear)
    for tokens in (0, 1, 32, 33, 100):
        hidden = torch.randn(tokens, 40)
        for in_bf16 in (False, True):
            with torch.no_grad(), torch.autocast("cpu", enabled=in_bf16):
                torch.testing.assert_close(packed(hidden), linear(hidden))
    packed(hidden).sum().backward()
    assert linear.weight.grad.any()


def test_a_classifier_answers_the_same_and_can_be_copied(classify, load_prepacked):
    run = classify(max_steps=2)
    texts = [row["text"] for row in labelled_rows(9)]
    model = load_prepacked(run, precision="fp32")
    expected = glotfit.load(run, precision="fp32", plain=True).predict_proba(texts)
    np.testing.assert_allclose(model.predict_proba(texts), expected, atol=1e-5)
    for copied in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(copied.predict_proba(texts), model.predict_proba(texts))


def test_translations_are_the_same(encoder_decoder, tmp_path, load_prepacked):
    options = {"source_lang": "en", "target_lang": "de", "valid": "none", "max_target_length": 8}
    rows = parallel_rows(8)
    run = glotfit.train("translate", rows, model=encoder_decoder(), out=tmp_path, max_steps=1, **options)
    texts = [row["text"] for row in labelled_rows(5)]
    assert load_prepacked(run, precision="fp32")(texts) == glotfit.load(run, precision="fp32")(texts)


@pytest.mark.parametrize("plain", [False, True])
def test_int8_is_close_to_floats_and_a_later_call_gets_floats_back(classify, plain):
    texts = [row["text"] for row in labelled_rows(9)]
    model = glotfit.load(classify(max_steps=2), device="cpu", precision="fp32", plain=plain)
    floats = model.predict_proba(texts)
    rounded = model.predict_proba(texts, precision="int8")
    assert 0 < np.abs(rounded - floats).max() < 0.02
    assert np.array_equal(model.predict_proba(texts), floats)
