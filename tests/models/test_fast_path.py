"""The packed forward pass against the library's own: outputs, gradients, and weights after some steps."""

import json
import re
import shutil
from unittest import mock

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModel

import glotfit
from glotfit.config.models import DEFAULT_ENCODER
from glotfit.engine.gradients import accumulate
from glotfit.models.kernels import native_attention
from glotfit.models.networks import encoder_network
from glotfit.models.packed import attention
from glotfit.models.packed.dropout import dropout
from glotfit.models.packed.families import ENCODERS
from glotfit.models.packed.rows_in_use import RowsInUse
from glotfit.models.sequences import Sequences
from tests.support import logged, losses, prepared, stop_at, weight_bytes, weights
from tests.tiny import labelled_rows, parallel_rows

EXACT = {"dropout": 0, "precision": "fp32", "valid": "none", "batch_size": 8}
PAIR = {"source_lang": "en", "target_lang": "de"}
TOKEN_TABLE = re.compile("(word|tok)_embeddings")
NEWER_FAMILIES = ["distilbert", "mpnet", "modernbert"]
REAL_ENCODERS = [
    pytest.param("distilbert/distilbert-base-uncased", marks=pytest.mark.full),
    pytest.param("sentence-transformers/all-mpnet-base-v2", marks=pytest.mark.full),
    "ibm-granite/granite-embedding-small-english-r2",  # a ModernBERT
]


def loss_and_gradients(task, data, out, **options):
    """Gradients by the library's names, with the rows in use spread over the whole table."""
    with prepared(task, data, out=out, **EXACT, **options) as fit:
        assert fit.predictor.torch_backend.fast_path != options["plain"]
        loss = accumulate(fit.task, fit.loop.learner, fit.task.plan.batch(0), 0, 4096).item()
        model = fit.predictor.torch_backend.model
        gradients = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
        for rows in fit.predictor.torch_backend.network.modules():
            if isinstance(rows, RowsInUse):
                name, table = next((n, p) for n, p in model.named_parameters() if TOKEN_TABLE.search(n))
                assert len(rows.weight) < len(table)
                gradients[name] = torch.zeros_like(table)
                gradients[name][rows.row_of >= 0] = rows.weight.grad
    return loss, gradients


def assert_paths_agree(task, data, tmp_path, **options):
    fast = loss_and_gradients(task, data, tmp_path / "fast", plain=False, **options)
    plain = loss_and_gradients(task, data, tmp_path / "plain", plain=True, **options)
    assert fast[0] == pytest.approx(plain[0], rel=1e-5)
    largest = max(float(gradient.abs().max()) for gradient in plain[1].values())
    torch.testing.assert_close(fast[1], plain[1], rtol=1e-3, atol=2e-5 * largest)


@pytest.fixture(params=["native", "row by row", "padded attention"])
def either_pattern(request, monkeypatch):
    if request.param != "native":
        monkeypatch.setattr(native_attention, "kernel", lambda: None)
    elif not native_attention.kernel():
        pytest.skip("no C compiler with OpenMP")
    monkeypatch.setattr(attention, "SMALL_SCORES", 0 if request.param == "row by row" else 10**9)
    monkeypatch.setattr(
        "glotfit.models.packed.precision._in_cpu_autocast", lambda: True
    )  # filler tokens must change nothing


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta", "camembert", *NEWER_FAMILIES])
@pytest.mark.parametrize("head", ["stock", "mean"])
def test_encoders(encoder, tmp_path, family, head, either_pattern):
    rows = labelled_rows(8)
    rows[0]["text"] += " <pad> red"  # RoBERTa's positions skip this token even inside a text
    assert_paths_agree("classify", rows, tmp_path, model=encoder(family), head=head)


@pytest.mark.parametrize("family", NEWER_FAMILIES)
@pytest.mark.parametrize("pooling", ["mean", "first"])
def test_embedders(encoder, tmp_path, family, pooling):
    rows = parallel_rows(8, longest=12)
    assert_paths_agree("embed", rows, tmp_path, model=encoder(family), pooling=pooling, **PAIR)


def test_a_modernbert_whose_head_reads_the_first_token(encoder, tmp_path):
    model = shutil.copytree(encoder("modernbert"), tmp_path / "model")
    AutoConfig.from_pretrained(model, classifier_pooling="cls").save_pretrained(model)
    assert_paths_agree("classify", labelled_rows(8), tmp_path, model=model, head="stock")


@pytest.mark.parametrize("family", ["mpnet", "modernbert"])
def test_positions_and_windows_past_a_tile_of_the_kernel(encoder, family):
    body = AutoModel.from_pretrained(encoder(family))
    batch = Sequences([np.random.default_rng(size).integers(4, 40, size) for size in (75, 1, 33)])
    fast, plain = (batch.unpad(encoder_network(body, 1, packed).eval()(batch)) for packed in (True, False))
    torch.testing.assert_close(fast, plain, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "family", ["t5", "t5-untied", "mt5", "bart", "mbart", "mbart50", "m2m100", "nllb", "marian"]
)
def test_encoder_decoders(encoder_decoder, tmp_path, family, either_pattern, monkeypatch):
    monkeypatch.setattr("glotfit.models.packed.token_loss.CHUNK_LOGITS", 1)
    monkeypatch.setattr("glotfit.models.packed.token_loss.LEAST_CHUNK_TOKENS", 7)
    model = encoder_decoder(family)
    assert_paths_agree("translate", parallel_rows(8), tmp_path, model=model, label_smoothing=0.1, **PAIR)


@pytest.mark.pretrained
def test_default_encoder_whose_config_and_tokenizer_pad_differently(tmp_path):
    assert_paths_agree("classify", labelled_rows(8), tmp_path, model=DEFAULT_ENCODER)


@pytest.mark.pretrained
def test_t5_small(tmp_path):
    assert_paths_agree("translate", parallel_rows(4), tmp_path, model="google-t5/t5-small", **PAIR)


@pytest.mark.parametrize(
    ("family", "optimizer"),
    [("bert", "adamw"), ("bert", "sgd"), *((name, "sgd") for name in NEWER_FAMILIES)],
)
def test_weights_after_some_steps(classify, encoder, family, optimizer):
    options = {**EXACT, "optimizer": optimizer, "weight_decay": 0.1, "ema": 0.9, "lr": 1e-3}
    options["model"] = encoder(family)
    fast, plain = classify("fast", **options), classify("plain", plain=True, **options)
    assert losses(fast) == pytest.approx(losses(plain), abs=1e-5)
    torch.testing.assert_close(weights(fast), weights(plain), atol=2e-5, rtol=0)


@pytest.mark.pretrained
def test_default_encoder_after_some_steps(classify):
    options = {**EXACT, "model": DEFAULT_ENCODER, "max_steps": 3, "optimizer": "sgd", "lr": 0.05}
    fast, plain = classify("fast", **options), classify("plain", plain=True, **options)
    torch.testing.assert_close(weights(fast), weights(plain), atol=1e-5, rtol=0)


@pytest.mark.pretrained
@pytest.mark.parametrize("model", REAL_ENCODERS)
def test_real_encoders_of_the_newer_families(classify, model):
    rows = labelled_rows(8)
    rows[0]["text"] += " cat runs" * 45  # longer than ModernBERT's window
    options = {**EXACT, "data": rows, "model": model, "head": "stock", "epochs": 2, "batch_size": 4}
    options |= {"optimizer": "sgd", "momentum": 0, "lr": 0.05, "head_lr": 0.05, "keep_checkpoints": 1}
    fast, plain = classify("fast", **options), classify("plain", plain=True, **options)
    assert fast.metrics["train"]["fast_path"]
    for name in ("loss", "grad_norm"):
        steps = [[line[name] for line in logged(run)] for run in (fast, plain)]
        assert steps[0] == pytest.approx(steps[1], rel=1e-3)
    torch.testing.assert_close(weights(fast), weights(plain), atol=1e-5, rtol=0)


def test_a_run_from_before_its_family_was_packed_goes_on_as_it_began(classify, encoder, reviews, tmp_path):
    options = {"model": encoder("distilbert"), "epochs": 1, "batch_size": 8, "head": "stock", "lr": 3e-3}
    with mock.patch.dict(ENCODERS):
        del ENCODERS["distilbert"]
        whole = classify("whole", **options)
        stop_at(3, "classify", reviews, out=tmp_path / "parts", precision="fp32", **options)
    record = json.loads((tmp_path / "parts/run.json").read_text())
    del record["plain"]  # as in the first release
    (tmp_path / "parts/run.json").write_text(json.dumps(record | {"format_version": 1}))
    assert weight_bytes(glotfit.resume(tmp_path / "parts")) == weight_bytes(whole)
    assert not glotfit.resume(whole, epochs=2).metrics["train"]["fast_path"]


def test_another_architecture_falls_back_and_says_so(classify, encoder, capsys):
    run = classify(model=encoder("electra"))
    assert run.metrics["train"]["fast_path"] is False
    assert "not the fast path: the electra architecture" in capsys.readouterr().err


@pytest.mark.parametrize("plain", [False, True])
def test_gradient_checkpointing_changes_nothing(classify, plain):
    assert losses(classify("on", plain=plain, gradient_checkpointing=True)) == losses(
        classify("off", plain=plain)
    )


@pytest.mark.parametrize("options", [{}, {"head": "mean"}, {"model": "lstm", "hidden_size": 8}], ids=str)
def test_bf16_stays_near_fp32(classify, options):
    run = classify("bf16", precision="bf16", max_steps=3, **options)
    assert run.metrics["train"]["precision"] == "bf16"
    assert losses(run) == pytest.approx(losses(classify("fp32", max_steps=3, **options)), abs=0.02)


def test_dropout_has_its_probability_and_follows_the_seed():
    ones = torch.ones(300, 400)
    torch.manual_seed(1)
    first, second = dropout(ones, 0.25), dropout(ones, 0.25)
    assert float((first == 0).float().mean()) == pytest.approx(0.25, abs=0.01)
    assert float(first.mean()) == pytest.approx(1, abs=0.01)
    assert abs(np.corrcoef(first.flatten(), second.flatten())[0, 1]) < 0.02
    dropout(torch.ones(3000, 1000), 0.25)  # a larger mask in between must not change the later ones
    torch.manual_seed(1)
    assert torch.equal(dropout(ones, 0.25), first)


def test_attention_with_dropout_has_the_mean_of_attention_without(either_pattern):
    torch.manual_seed(0)
    batch = Sequences([[5] * 3, [5] * 6])
    query, key, value = torch.randn(3, 9, 2, 4)
    attend = attention.pattern(batch, batch, torch.randn(2, 6, 6), causal=True)
    mean = torch.stack([attend(query, key, value, 0.5, 0.1) for _ in range(1000)]).mean(0)
    torch.testing.assert_close(mean, attend(query, key, value, 0.5, 0.0), atol=0.08, rtol=0)
