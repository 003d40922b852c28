"""Our search against the library's `generate`."""

import json

import pytest
import torch
import transformers as hf

import glotfit
from glotfit.models.networks import encoder_decoder_network
from glotfit.models.packed import incremental, prepacked, search, step_products
from glotfit.models.packed.incremental import IncrementalDecoder
from glotfit.models.quantized import has_onednn
from glotfit.models.sequences import Sequences
from tests.tiny import parallel_rows

pytestmark = pytest.mark.usefixtures("unchecked_translations")

PAIR = {"source_lang": "en", "target_lang": "de", "precision": "fp32", "valid": "none"}
TEXTS = [row["en"] for row in parallel_rows(24, seed=5, longest=12)]


def half_trained(model, out, task="translate", **options):
    """Far enough to end its outputs, and unsure enough for beams to differ."""
    rows = [{"source": row["en"], "target": row["de"]} for row in parallel_rows(64)]
    return glotfit.train(task, rows, model=model, out=out, max_steps=25, lr=5e-3, **PAIR, **options)


@pytest.mark.parametrize("family", ["t5", "mt5", "bart", "mbart", "mbart50", "m2m100", "marian"])
def test_the_same_texts_as_the_library(encoder_decoder, tmp_path, monkeypatch, family):
    run = half_trained(encoder_decoder(family), tmp_path, "summarize" if family == "bart" else "translate")
    ours, library = (glotfit.load(run, precision="fp32", plain=plain) for plain in (False, True))
    searches = [{"beams": 1}, {"beams": 4}, {"beams": 3, "max_output_length": 3}]
    expected = [library.predict(TEXTS, **options) for options in searches]
    assert [ours.predict(TEXTS, **options) for options in searches] == expected

    # The same with all that only a model of real size would meet.
    monkeypatch.setattr(prepacked, "LEAST_WEIGHTS", 0)
    monkeypatch.setattr(incremental, "_FIRST_STEPS", 2)
    monkeypatch.setattr(incremental, "_LOGIT_BLOCK_TOKENS", 20)
    monkeypatch.setattr(incremental, "_SOURCE_PART_TOKENS", 50)
    laid_out = glotfit.load(run, precision="fp32")
    assert [laid_out.predict(TEXTS, **options) for options in searches] == expected
    assert [laid_out([text], beams=1)[0] for text in TEXTS[:3]] == expected[0][:3]
    if has_onednn():
        assert incremental._laid_out[laid_out._loaded.predictor.backend.network].keys() == {False, True}


@pytest.mark.skipif(not has_onednn(), reason="8-bit products need an x86 processor")
@pytest.mark.parametrize("family", ["mt5", "marian"])
@pytest.mark.parametrize("rows", [1, 3])
@torch.no_grad()
def test_fewer_bits_give_nearly_the_same_logits_and_can_be_undone(encoder_decoder, monkeypatch, family, rows):
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(encoder_decoder(family))
    network = encoder_decoder_network(model, model.config.pad_token_id, fast_path=True).eval()
    source = Sequences([[7, 9, 11, 13, 8][row:] for row in range(rows)])
    kept = torch.arange(rows)

    def logits():
        decode = IncrementalDecoder(network, source)
        return torch.cat(
            [block for step in range(5, 9) for block in decode(kept[:, None] + step, kept, kept)]
        )

    exact = logits()
    prepacked.quantize(network)
    assert 1e-4 < (logits() - exact).norm() / exact.norm() < 0.05
    assert incremental._laid_out[network][False].dtype == torch.int8
    prepacked.dequantize(network)
    assert torch.equal(logits(), exact)

    monkeypatch.setattr(prepacked, "LEAST_WEIGHTS", 0)
    prepacked.prepack(network)
    with torch.autocast("cpu", torch.bfloat16):
        assert 1e-4 < (logits() - exact).norm() / exact.norm() < 0.05
    assert incremental._laid_out[network][False].dtype == torch.bfloat16


@pytest.mark.skipif(not has_onednn(), reason="these products need an x86 processor")
@pytest.mark.parametrize("has_fbgemm", [True, False])
@pytest.mark.parametrize("tokens", [1, 13])
def test_an_eight_bit_product_is_close_for_small_and_large_tokens(monkeypatch, has_fbgemm, tokens):
    if not has_fbgemm:
        monkeypatch.setattr(step_products, "_has_fbgemm", lambda: False)
    torch.manual_seed(0)
    weight, bias = torch.randn(48, 64), torch.randn(48)
    hidden = torch.randn(tokens, 64) * torch.logspace(-2, 3, tokens)[:, None]
    product = step_products.fixed_product(weight, bias, torch.int8)
    exact = hidden @ weight.T
    assert ((product(hidden) - bias - exact).norm(dim=1) / exact.norm(dim=1)).max() < 0.03
    torch.testing.assert_close(product(torch.zeros(tokens, 64)), bias.expand(tokens, -1))


@pytest.mark.parametrize("vocabulary", [4096, 5003])
def test_the_largest_logits_are_those_of_topk(vocabulary):
    torch.manual_seed(0)
    values = torch.randn(5, vocabulary)
    values[0, -1] += 9  # beyond the last whole run
    values[1, 130:138] += 9  # all in one run
    torch.testing.assert_close(search._largest(values, 8), tuple(values.topk(8)))


def test_finished_rows_leave_the_batch(encoder_decoder, tmp_path, monkeypatch):
    model, sizes, decode = (
        glotfit.load(half_trained(encoder_decoder(), tmp_path)),
        [],
        IncrementalDecoder.__call__,
    )
    monkeypatch.setattr(
        IncrementalDecoder, "__call__", lambda self, *a: sizes.append(len(a[0])) or decode(self, *a)
    )
    model.predict(TEXTS)
    assert sizes == sorted(sizes, reverse=True)
    assert sizes[0] == len(TEXTS) > sizes[-1]


@pytest.mark.parametrize(
    "edit",
    [
        {"min_new_tokens": 9},
        {"bad_words_ids": [[16], [17], [18], [19]]},
        {"eos_token_id": 40},
        {"num_beams": 4, "min_length": 6, "length_penalty": 2.0, "early_stopping": True},
        {"num_beams": 3, "length_penalty": -1.0},
        {"num_beams": 2, "max_new_tokens": 3, "forced_eos_token_id": 17},
        {"repetition_penalty": 5.0},  # which only the library can do
    ],
    ids=str,
)
def test_edited_generation_settings_are_followed(encoder_decoder, tmp_path, edit):
    run = half_trained(encoder_decoder(), tmp_path)
    before, path = (
        glotfit.load(run, precision="fp32").predict(TEXTS),
        run.path / "model/generation_config.json",
    )
    path.write_text(json.dumps(json.loads(path.read_text()) | edit))
    ours, library = (
        glotfit.load(run, precision="fp32", plain=plain).predict(TEXTS) for plain in (False, True)
    )
    assert ours == library != before


@pytest.mark.pretrained
def test_t5_small(tmp_path):
    rows = [{"source": "A dog runs.", "target": "Ein Hund rennt."}, {"source": "Yes.", "target": "Ja."}]
    run = glotfit.train("translate", rows, model="google-t5/t5-small", out=tmp_path, max_steps=1, **PAIR)
    texts = ["Thanks.", "Two children play with a red ball in the garden behind the house.", "Where is it?"]
    ours, library = (
        glotfit.load(run, precision="fp32", plain=plain).predict(texts) for plain in (False, True)
    )
    assert ours == library
