"""A loaded model's linear layers are laid out once, and answer as torch's own do."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn

import glotfit
from glotfit.models.loading import pretrained
from glotfit.models.networks import encoder_network
from glotfit.models.packed import prepacked
from glotfit.models.packed.families import ENCODERS
from glotfit.models.packed.prepacked import PrepackedLinear
from glotfit.models.sequences import Sequences
from tests.tiny import labelled_rows, parallel_rows

pytestmark = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="this is for x86"
)


@pytest.fixture
def load_prepacked(monkeypatch):
    """Loads a tiny model as if it were large."""

    def load(run, **options):
        monkeypatch.setattr(prepacked, "LEAST_WEIGHTS", 1)
        model = glotfit.load(run, device="cpu", **options)
        assert any(
            isinstance(module, PrepackedLinear) or getattr(module, "fused_layers", None)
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


@pytest.mark.parametrize("family", ENCODERS)
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 0.02), ("int8", 0.02)])
def test_fused_layers_give_the_plain_paths_vectors(encoder, family, precision, tolerance):
    folder = encoder(family)
    body = pretrained.load_model("AutoModel", folder, pretrained.load_config(folder)).eval()
    generator = torch.Generator().manual_seed(0)
    for parameter in body.parameters():  # no bias stays 0, and no two norms stay alike
        if parameter.ndim == 1:
            parameter.detach().add_(0.2 * torch.randn(parameter.shape, generator=generator))
    plain = encoder_network(body, 1, fast_path=False)
    fused = encoder_network(body, 1, fast_path=True).eval()
    fused.fuse(prepacked.Int8Linears if precision == "int8" else prepacked.FloatLinears)

    # The longer batches get filler tokens, and the last one also among its first tokens.
    for lengths in ([1], [7, 3], [20, 17], [9, 2, 4] * 11):
        batch = Sequences([torch.randint(4, 30, (n,), generator=generator).tolist() for n in lengths])
        with torch.no_grad():
            expected = plain(batch) * batch.mask[:, :, None]
            with torch.autocast("cpu", enabled=precision == "bf16"):
                every_token, first_token = fused(batch), fused(batch, first_only=True)
        for found, wanted in (
            (every_token * batch.mask[:, :, None], expected),
            (first_token, expected[:, :1]),
        ):
            assert found.shape == wanted.shape
            assert (found - wanted).norm() < tolerance * wanted.norm()

    fused(batch).square().sum().backward()
    assert all(parameter.grad is not None for parameter in fused.layers.parameters())


@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_in_bf16_no_fused_product_falls_back_to_fp32(encoder, family):
    folder = encoder(family)
    body = pretrained.load_model("AutoModel", folder, pretrained.load_config(folder))
    fused = encoder_network(body, 1, fast_path=True).eval()
    seen = set()

    def recording(linears):
        return lambda hidden: seen.add(hidden.dtype) or prepacked.FloatLinears(linears)(hidden)

    fused.fuse(recording)
    with torch.no_grad(), torch.autocast("cpu"):
        assert fused(Sequences([[5, 6, 7]])).dtype == torch.float32
    assert seen == {torch.bfloat16}


def test_a_classifier_answers_the_same_and_can_be_copied(classify, load_prepacked):
    run = classify(max_steps=2)
    texts = [row["text"] for row in labelled_rows(9)]
    model = load_prepacked(run, precision="fp32")
    expected = glotfit.load(run, precision="fp32", plain=True).predict_proba(texts)
    np.testing.assert_allclose(model.predict_proba(texts), expected, atol=1e-5)
    for copied in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(copied.predict_proba(texts), model.predict_proba(texts))


@pytest.mark.usefixtures("unchecked_translations")
def test_translations_are_the_same(encoder_decoder, tmp_path, load_prepacked):
    options = {"source_lang": "en", "target_lang": "de", "valid": "none", "max_target_length": 8}
    rows = parallel_rows(8)
    run = glotfit.train("translate", rows, model=encoder_decoder(), out=tmp_path, max_steps=1, **options)
    texts = [row["text"] for row in labelled_rows(5)]
    expected = glotfit.load(run, precision="fp32")(texts)
    assert load_prepacked(run, precision="fp32")(texts) == expected
