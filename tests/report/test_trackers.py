"""TensorBoard, and Weights & Biases offline."""

import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import glotfit
from tests.support import losses, stop_at


@pytest.fixture
def job(encoder, reviews, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    settings = {"model": encoder(), "epochs": 2, "batch_size": 8, "save_every": 4, "refit": False}
    return {"task": "classify", "data": reviews, "out": tmp_path / "run", **settings}


def test_a_resumed_run_continues_the_curve_in_tensorboard(job):
    stop_at(7, **job, track="tensorboard")
    (job["out"] / "checkpoints/step-00000007/state.json").unlink()  # so that steps 5 to 7 are taken twice
    run = glotfit.resume(job["out"])
    events = EventAccumulator(str(run.path / "tensorboard")).Reload()
    assert [point.step for point in events.Scalars("train/loss")] == list(range(1, 19))
    assert [point.value for point in events.Scalars("train/loss")] == pytest.approx(losses(run))
    assert [point.step for point in events.Scalars("valid_de/loss")] == [9, 18]


def test_a_resumed_run_is_the_same_run_in_wandb_and_no_text_is_sent(job):
    stop_at(7, **job, track="wandb")
    run = glotfit.resume(job["out"])
    files = sorted(run.path.glob("wandb/offline-run-*/*.wandb"))
    assert len({file.name for file in files}) == 1
    sent = b"".join(file.read_bytes() for file in files)
    assert all(repr(loss).encode() in sent for loss in losses(run))
    assert b"roc_auc" in sent
    assert b"sleeps" not in sent


def test_a_failing_tracker_does_not_stop_training(job, capsys):
    stop_at(2, **job)
    assert not (job["out"] / "tensorboard").exists()
    (job["out"] / "tensorboard").write_text("in the way")
    assert glotfit.resume(job["out"], track="tensorboard").metrics["train"]["steps"] == 18
    assert "tensorboard failed, and training goes on" in capsys.readouterr().err


def test_a_missing_extra_prints_its_install_line(job, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(glotfit.SettingsError, match=r"pip install 'glotfit\[wandb\]'"):
        glotfit.train(**job, track="wandb")
