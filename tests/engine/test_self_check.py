"""The fast path is broken on purpose, on an emulated GPU. The run must notice, and still end rightly."""

import os
from unittest import mock

import pytest
import torch

import glotfit
from glotfit.engine.distributed.launch import in_workers
from glotfit.models.comparison import Differs, FastPathCheck
from glotfit.models.loading.pretrained import load_config, load_model
from glotfit.models.packed import attention, incremental, layers
from glotfit.models.sequences import BatchLayout
from tests import emulated as emulation
from tests.emulated import emulated
from tests.support import losses, prepared, stop_at, weight_bytes

ON_GPU = {"device": "cuda", "max_steps": 2, "lr": 1e-3}
STOCK = {"head": "stock", "test": None}
FELL_BACK = "Using the plain padded forward pass, as the fast path failed its check"
TEXTS = ["red cat runs", "dog"]


def no_feed_forward():
    return mock.patch.object(layers.FeedForward, "forward", lambda _, hidden: hidden)


def no_gradient_through_attention():
    forward = layers.Attention.forward
    return mock.patch.object(layers.Attention, "forward", lambda *inputs: forward(*inputs).detach())


def failing_kernel():
    return mock.patch.object(attention, "_pad_together", side_effect=RuntimeError("no kernel image"))


def flash_that(change):
    """The emulated flash kernel, with `change(attend, *inputs)` in place of its work on each row."""
    attend = emulation.attend_to_row
    return mock.patch.object(emulation, "attend_to_row", lambda *inputs: change(attend, *inputs))


def messages(capsys):
    return " ".join(capsys.readouterr().err.split())


def test_a_run_falls_back_and_ends_with_the_plain_paths_weights(tasks, tmp_path, capsys):
    job = tasks["classify"] | STOCK | ON_GPU | {"dropout": 0.1}
    with emulated("cuda"):
        plain = glotfit.train(**job, plain=True, out=tmp_path / "plain")
        with mock.patch.object(attention, "padding_bias", lambda keys: 0.0 * keys.mask[:, None, None]):
            stop_at(1, **job, out=tmp_path / "broken")
        assert FELL_BACK in messages(capsys)
        run = glotfit.train(**job, out=tmp_path / "broken")  # with a fast path that would now pass
    assert run.metrics["train"]["fast_path"] is False
    assert weight_bytes(run) == weight_bytes(plain)


@pytest.mark.parametrize(
    ("case", "breakage", "reason"),
    [
        ("embed", no_feed_forward, "its outputs are"),
        ("translate", no_gradient_through_attention, "its gradients are"),
        ("summarize", lambda: mock.patch.object(incremental, "padding_bias", lambda _: None), "in a search"),
        ("embed", failing_kernel, "RuntimeError: no kernel image"),
    ],
)
def test_each_kind_of_fault_is_found_and_named(tasks, tmp_path, capsys, case, breakage, reason):
    with emulated("cuda"), breakage(), prepared(**tasks[case] | ON_GPU, out=tmp_path, quiet=False) as fit:
        assert not fit.predictor.torch_backend.fast_path
    assert reason in messages(capsys)


def other_mask_backward(attend, *inputs):
    forward, backward = attend(*inputs), attend(*inputs)
    return backward + (forward - backward).detach()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda attend, q, k, v, scale, *rest: attend(q, k, v, 1.2 * scale, *rest), "attention outputs are"),
        (lambda attend, q, k, *rest: attend(q, k.detach() + 0 * k, *rest), "attention gradients are"),
        (lambda attend, q, k, v, scale, p, *rest: attend(q, k, v, scale, 0.0, *rest), "ignores dropout"),
        (other_mask_backward, "drops other weights"),
    ],
)
def test_a_wrong_flash_kernel_gives_way_to_padded_attention(tasks, tmp_path, capsys, change, reason):
    job = tasks["embed"] | ON_GPU | {"precision": "bf16"}
    with emulated("cuda"), flash_that(change), prepared(**job, out=tmp_path, quiet=False) as fit:
        assert fit.predictor.torch_backend.fast_path
        assert not fit.runtime.layout.variable_length
    said = messages(capsys)
    assert "Padding the rows for attention" in said
    assert reason in said


def test_checkpoints_of_the_fast_path_are_refused_where_it_fails_and_stay_whole(tasks, tmp_path):
    job = tasks["classify"] | STOCK | {"max_steps": 2}
    stop_at(1, **job, out=tmp_path)
    with emulated("cuda"), failing_kernel(), pytest.raises(glotfit.RunError, match="--device cpu"):
        glotfit.resume(tmp_path, device="cuda")
    assert glotfit.resume(tmp_path).metrics["train"]["fast_path"]


def test_a_loaded_model_falls_back_too(tasks, tmp_path, capsys):
    run = glotfit.train(**tasks["classify"] | STOCK | {"max_steps": 1}, out=tmp_path)
    with emulated("cuda"):
        right = glotfit.load(run, plain=True, device="cuda", precision="fp32")(TEXTS)
        model = glotfit.load(run, device="cpu", precision="fp32")
        with no_feed_forward():
            assert model(TEXTS, device="cuda") == right
    assert FELL_BACK in messages(capsys)


@pytest.mark.parametrize("family", ["xlm-roberta", "t5", "m2m100", "marian"])
def test_rounding_to_bf16_is_no_fault_and_the_model_is_untouched(encoder, encoder_decoder, family):
    kind, folder = "AutoModelForSeq2SeqLM", encoder_decoder
    if family == "xlm-roberta":
        kind, folder = "AutoModel", encoder
    model = load_model(kind, folder(family), load_config(folder(family))).train()
    learning = [weight.requires_grad for weight in model.parameters()]
    with emulated("cuda") as gpu:
        comparison = FastPathCheck(model, 70, gpu.device, lambda: torch.autocast("cuda"), learns=True)
        comparison.check(BatchLayout(gpu.device, variable_length=True))
        with no_feed_forward(), pytest.raises(Differs):
            comparison.check(BatchLayout(gpu.device, variable_length=True))
        assert not any(gpu.holds(weight) or weight.grad is not None for weight in model.parameters())
    assert model.training
    assert [weight.requires_grad for weight in model.parameters()] == learning


@pytest.mark.slow
def test_all_processes_fall_back_if_one_must(tasks, tmp_path, monkeypatch, pytestconfig):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath), prepend=os.pathsep)
    job = tasks["embed"] | {"max_steps": 2, "lr": 1e-3}
    run = in_workers(2, emulation.train_with_a_fault_in_one_process, job | {"out": tmp_path / "two"})
    assert run.metrics["train"]["fast_path"] is False
    plain = glotfit.train(**job, plain=True, out=tmp_path / "plain")
    assert losses(run) == pytest.approx(losses(plain), abs=1e-5)
