"""These skip without a CUDA device or Apple's MPS."""

import pytest
import torch

import glotfit
from tests.support import losses

CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
MPS = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="no MPS device")
STEPS = {"max_steps": 5, "lr": 1e-3}


@pytest.mark.parametrize(
    "case", ["classify", "classify-plain", "lstm", "embed", "translate", "summarize", "lm"]
)
@pytest.mark.parametrize(
    ("device", "precision"),
    [
        *(pytest.param("cuda", p, marks=CUDA) for p in ("fp32", "bf16", "fp16")),
        pytest.param("mps", "fp32", marks=MPS),
    ],
)
def test_a_gpu_matches_the_cpu(tasks, tmp_path, case, device, precision):
    reference = glotfit.train(**tasks[case], **STEPS, out=tmp_path / "cpu")
    run = glotfit.train(
        **tasks[case] | STEPS | {"device": device, "precision": precision}, out=tmp_path / "gpu"
    )
    assert losses(run) == pytest.approx(
        losses(reference), rel=1e-3 if precision == "fp32" else 0.05, abs=1e-3
    )
    assert len(glotfit.load(run, device=device).predict(["red cat", "dog"])) == 2


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="fewer than two CUDA devices")
@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_two_gpus_match_one(tasks, tmp_path, strategy):
    job = tasks["classify"] | STEPS | {"device": "cuda"}
    two = glotfit.train(**job, processes=2, strategy=strategy, out=tmp_path / "two")
    assert losses(two) == pytest.approx(losses(glotfit.train(**job, out=tmp_path / "one")), abs=1e-4)
