"""What a GPU or a Mac asks of training, under their emulated rules."""

from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import glotfit
from benchmarks.launches import launches
from glotfit.engine import hardware
from glotfit.engine.checkpoints import write_tensors
from glotfit.engine.gradients import accumulate
from glotfit.models.recurrent.classifier import LstmClassifierNetwork, LstmShape
from glotfit.models.recurrent.language import LanguageNetwork, LanguageShape
from glotfit.models.sequences import Sequences
from tests.emulated import emulated
from tests.support import losses, prepared, train_in_little_memory
from tests.tiny import labelled_rows, parallel_rows

STEPS = {"max_steps": 2, "lr": 1e-3}
BF16_GPU = {"device": "cuda", "precision": "bf16"}
STOCK = {"head": "stock", "test": None}
MPS_OUT_OF_MEMORY = RuntimeError("MPS backend out of memory (MPS allocated: 8.9 GB, max allowed: 9.0 GB).")


def gradient(fit, step=0, budget=4096):
    return accumulate(fit.task, fit.loop.learner, fit.task.plan.batch(step), step, budget)


@pytest.mark.parametrize("case", ["classify", "translate"])
def test_rounded_shapes_on_mps_change_nothing(tasks, tmp_path, case):
    job = tasks[case] | STEPS | {"label_smoothing": 0.1}
    with emulated("mps"):
        run = glotfit.train(**job | {"device": "mps"}, out=tmp_path / "mps")
    assert run.metrics["train"]["fast_path"]
    assert losses(run) == pytest.approx(losses(glotfit.train(**job, out=tmp_path / "cpu")), abs=1e-5)


@pytest.mark.parametrize(("kind", "precision"), [("mps", "fp32"), ("cuda", "bf16")])
@pytest.mark.parametrize(("family", "lora"), [("modernbert", None), ("mpnet", None), ("xlm-roberta", 4)])
def test_windows_biases_and_adapters_on_a_device(
    tasks, encoder, tmp_path, capsys, kind, precision, family, lora
):
    job = tasks["embed"] | {"model": encoder(family), "lora": lora}
    with prepared(**job, out=tmp_path / "cpu") as fit:
        right = gradient(fit).item()
    job |= {"device": kind, "precision": precision, "quiet": False}
    with emulated(kind) as device, prepared(**job, out=tmp_path / kind) as fit:
        device.waits.clear()
        loss = gradient(fit)
        assert kind == "mps" or device.waits == []
        assert loss.item() == pytest.approx(right, rel=1e-4 if precision == "fp32" else 0.05)
    assert "failed its check" not in capsys.readouterr().err


def test_mps_sees_few_shapes_and_a_fused_optimizer(tasks, tmp_path):
    job = tasks["classify"] | STOCK | {"data": labelled_rows(160), "device": "mps"}
    with emulated("mps") as device, prepared(**job, out=tmp_path) as fit:
        device.shapes = set()
        for step in range(20):
            gradient(fit, step)
        assert fit.loop.learner.optimizer.defaults["fused"]
    token_counts = {int(fit.task.plan.batch(step).tokens.sum()) for step in range(20)}
    sizes = {shape[0] for _, *shapes in device.shapes for shape in shapes if shape}
    weights = {len(weight) for weight in fit.predictor.torch_backend.network.state_dict().values()}
    assert len(token_counts) > 12
    assert all(size % 16 == 0 for size in sizes & token_counts - weights)


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize(("case", "options"), [("classify", STOCK | {"freeze": "1"}), ("embed", {})])
def test_mps_has_attention_dropout_where_nothing_needs_a_gradient(tasks, tmp_path, case, options, plain):
    job = tasks[case] | options | {"device": "mps", "dropout": 0.1, "plain": plain}
    with emulated("mps"), prepared(**job, out=tmp_path) as fit:
        assert fit.predictor.torch_backend.fast_path != plain
        assert np.isfinite(gradient(fit, budget=60).item())


def test_a_step_is_repeated_after_the_error_that_mps_raises(tasks, tmp_path, capsys):
    job = tasks["classify"] | STEPS | {"head": "mean"}
    tight = train_in_little_memory(30, job | {"out": tmp_path / "tight"}, error=MPS_OUT_OF_MEMORY)
    assert "Out of memory. Repeating the step" in capsys.readouterr().err
    assert losses(tight) == pytest.approx(losses(glotfit.train(**job, out=tmp_path / "ample")), abs=1e-5)
    with pytest.raises(RuntimeError, match="something else"):
        train_in_little_memory(30, job | {"out": tmp_path / "other"}, error=RuntimeError("something else"))


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), MPS_OUT_OF_MEMORY], ids=["cuda", "mps"])
def test_no_room_for_the_optimizer_advises_what_can_help(tasks, tmp_path, error):
    with (
        mock.patch("torch.optim.AdamW.step", side_effect=error),
        pytest.raises(glotfit.SettingsError) as info,
    ):
        glotfit.train(**tasks["lstm"], out=tmp_path)
    assert "--optimizer adafactor" in str(info.value)
    assert "micro-batch" not in str(info.value)


def test_a_driver_that_is_too_old(tasks, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "get_rng_state", mock.Mock(side_effect=RuntimeError("driver too old")))
    run = glotfit.train(**tasks["lstm"] | STEPS | {"device": "auto"}, out=tmp_path / "auto")
    assert len(losses(run)) == 2
    with pytest.raises(glotfit.SettingsError, match="driver may be too old"):
        hardware.choose_device("cuda")


@pytest.mark.parametrize("has_flash", [True, False])
def test_training_with_dropout_takes_the_flash_kernel_where_there_is_one(tasks, tmp_path, capsys, has_flash):
    with emulated("cuda") as device:
        device.has_flash = has_flash
        job = tasks["classify"] | STEPS | BF16_GPU | {"head": "stock", "dropout": 0.1}
        run = glotfit.train(**job, out=tmp_path)
    assert run.metrics["train"]["fast_path"]
    assert "failed its check" not in capsys.readouterr().err
    assert device.flash_dropouts.count(0.1) == (4 if has_flash else 0)  # two layers in two steps


def test_a_step_launches_no_more_operations_than_the_stock_model():
    assert launches("flash").total() <= launches("stock").total()


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("classify", {"head": "stock"}),
        ("classify", {"head": "stock", "long_texts": "windows", "max_length": 8}),
        ("lstm", {}),
        ("embed", {}),
        ("embed", {"data": [row | {"score": n % 3} for n, row in enumerate(parallel_rows(9))]}),
        ("translate", {}),
        ("lm", {}),
    ],
)
def test_the_host_never_waits_for_a_gpu_within_the_passes(tasks, tmp_path, case, options):
    with (
        emulated("cuda") as device,
        prepared(**tasks[case] | options | {"device": "cuda"}, out=tmp_path) as fit,
    ):
        device.waits.clear()
        gradient(fit, budget=60)
        assert device.waits == []


def test_a_search_waits_for_a_gpu_once_in_a_step(tasks, tmp_path):
    run = glotfit.train(**tasks["summarize"] | STEPS, out=tmp_path)
    texts = [row["en"] for row in parallel_rows(12)]
    options = {"beams": 4, "max_output_length": 8, "precision": "fp32"}
    with emulated("cuda") as device:
        model = glotfit.load(run, device="cuda", precision="fp32")
        model(texts[:1], **options)  # the first call moves what is left of the library's model
        device.waits.clear()
        outputs = model(texts, **options)
    assert 0 < len(device.waits) <= 8
    assert outputs == glotfit.load(run)(texts, **options)


def test_a_save_has_one_tensor_on_the_host_at_a_time(tasks, tmp_path):
    with emulated("cuda") as device:
        with prepared(**tasks["classify"] | STOCK | {"device": "cuda"}, out=tmp_path) as fit:
            list(fit.loop._step(10))
            device.fetched.clear()
            device.most_fetched = 0
            list(fit.loop._save())
        assert device.most_fetched == max(weight.nbytes for weight in fit.loop.learner.parameters.values())


def test_safetensors_reads_what_is_written_a_tensor_at_a_time(tmp_path):
    tensors = {
        "odd": torch.arange(3).bfloat16(),
        "step": torch.tensor(7),
        "ü/strided": torch.randn(4, 3).T,
        "empty": torch.zeros(0, 2),
    }
    write_tensors(tensors, tmp_path / "file")
    torch.testing.assert_close(load_file(tmp_path / "file"), tensors, atol=0, rtol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("cell", ["lstm", "gru", "classifier"])
def test_cuda_autocast_reaches_a_recurrent_layer_only_with_loss_scaling(monkeypatch, cell, dtype):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda: True)
    if cell == "classifier":
        network = LstmClassifierNetwork(LstmShape(9, 2, 4, 4, 1, True, 0.0), plain=True)
        inputs = [Sequences([[1, 2], [3, 4, 5]])]
    else:
        network = LanguageNetwork(LanguageShape(9, 4, 4, 1, cell, None, 0.0)).eval()
        inputs = [torch.ones(3, 2).long(), torch.ones(3, 2).long(), network.blank_state(2)]
    seen = []
    layer = next(module for module in network.modules() if isinstance(module, torch.nn.RNNBase))
    layer.register_forward_pre_hook(lambda *_: seen.append(torch.is_autocast_enabled("cuda")))
    with torch.autocast("cuda", dtype):
        network(*inputs)
    assert seen == [dtype == torch.float16]
