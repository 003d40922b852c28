"""Running out of memory. A CPU never raises torch's error for it, so a hook does, above a size."""

import os

import pytest

import glotfit
from glotfit.engine.distributed.launch import in_workers
from tests.support import losses, train_in_little_memory

# The stock head is set up on the CPU, where the hook would strike too.
MEAN = {"head": "mean"}


@pytest.mark.parametrize("case", ["classify", "embed", "translate", "lm"])
def test_the_step_is_repeated_in_smaller_micro_batches(tasks, tmp_path, capsys, case):
    job = tasks[case] | {"max_steps": 4, "lr": 1e-3} | (MEAN if case == "classify" else {})
    ample = glotfit.train(**job, out=tmp_path / "ample")
    tight = train_in_little_memory(30, job | {"out": tmp_path / "tight"})
    assert "Out of memory. Repeating the step" in capsys.readouterr().err
    assert losses(tight) == pytest.approx(losses(ample), abs=1e-5)
    if case == "classify":
        assert tight.metrics["test"]["overall"] == pytest.approx(ample.metrics["test"]["overall"], abs=1e-5)


@pytest.mark.slow
def test_all_processes_repeat_it_if_one_must(tasks, tmp_path, monkeypatch, pytestconfig):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath), prepend=os.pathsep)
    job = tasks["embed"] | {"max_steps": 4, "lr": 1e-3}
    tight = in_workers(2, train_in_little_memory, 30, job | {"out": tmp_path / "tight"}, "1")
    assert losses(tight) == pytest.approx(losses(glotfit.train(**job, out=tmp_path / "ample")), abs=1e-5)


def test_if_one_row_is_too_much_the_error_says_what_to_do(tasks, tmp_path):
    with pytest.raises(glotfit.SettingsError, match="gradient-checkpointing"):
        train_in_little_memory(1, tasks["classify"] | MEAN | {"out": tmp_path})
