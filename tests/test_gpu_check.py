"""`make gpu-check`, small and on a CPU."""

import json
import subprocess
import sys

import pytest
import torch

from benchmarks.gpu_check import __main__ as gpu_check
from benchmarks.gpu_check.jobs import JOBS, MODELS
from benchmarks.gpu_check.models import random_model
from glotfit.tasks import TASKS


def test_every_task_is_checked():
    assert {job.task for job in JOBS.values()} == set(TASKS)


def test_the_models_have_the_real_sizes():
    with torch.device("meta"):
        millions = {
            name: round(random_model(*model).num_parameters() / 1e6) for name, model in MODELS.items()
        }
    assert millions == {
        "minilm": 118,
        "xlm-r-base": 278,
        "xlm-r-large": 560,
        "t5-small": 61,
        "bart-base": 139,
    }


@pytest.mark.slow
def test_it_passes_on_a_cpu(tmp_path, pytestconfig):
    command = [sys.executable, "-m", "benchmarks.gpu_check", "--device", "cpu", "--minutes", "20"]
    done = subprocess.run([*command, "--out", tmp_path / "report.json"], cwd=pytestconfig.rootpath)
    report = json.loads((tmp_path / "report.json").read_text())
    assert {title: outcome for title, outcome in report.items() if outcome["status"] != "passed"} == {}
    assert list(report) == [title for title, _, _ in gpu_check.plan()]
    assert done.returncode == 0


@pytest.mark.slow
def test_it_goes_on_past_a_failure(tmp_path, monkeypatch):
    checks = [("broken", "against_cpu", ("no such job",)), ("machine", "machine", ())]
    monkeypatch.setattr(gpu_check, "plan", lambda: checks)
    monkeypatch.setattr(gpu_check.os, "environ", dict(gpu_check.os.environ))
    monkeypatch.setattr(sys, "argv", ["gpu-check", "--device", "cpu", "--out", str(tmp_path / "report.json")])
    assert gpu_check.main() == 1
    report = json.loads((tmp_path / "report.json").read_text())
    assert "no such job" in report["broken"]["traceback"]
    assert report["machine"]["status"] == "passed"
