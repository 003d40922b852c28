"""Runs that earlier releases wrote still open, answer as they did, and go on."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import glotfit
from tests.stored.make import TEXTS
from tests.support import losses, weights

ARCHIVES = sorted(Path(__file__).parent.glob("*.zip"))
NAMES = ["classify", "mean-head", "lstm", "embed", "translate", "summarize", "lm"]


@pytest.fixture(params=[(a, n) for a in ARCHIVES for n in NAMES], ids=lambda own: f"{own[0].stem}-{own[1]}")
def stored(request, tmp_path):
    archive, name = request.param
    with zipfile.ZipFile(archive) as file:
        file.extractall(tmp_path, [member for member in file.namelist() if member.startswith(f"{name}/")])
    return tmp_path / name


def test_no_archive_has_gone():
    assert {"format-1", "format-1-with-reports"} <= {archive.stem for archive in ARCHIVES}


def test_a_finished_run_answers_reports_exports_and_extends(stored):
    run, expected = stored / "finished", json.loads((stored / "answers.json").read_text())
    for answer, before in zip(glotfit.load(run, precision="fp32").predict(TEXTS), expected, strict=True):
        assert (answer.tolist() if isinstance(answer, np.ndarray) else answer) == pytest.approx(
            before, abs=1e-4
        )
    metrics = json.loads((run / "metrics.json").read_text())
    assert glotfit.resume(run).metrics == metrics
    assert "Verdict" in (run / "report.html").read_text()
    assert (glotfit.export(run, format="hf", out=stored / "export") / "README.md").exists()
    assert glotfit.resume(run, max_steps=10).metrics["train"]["steps"] == 10


def test_a_stopped_run_ends_as_the_finished_one_did(stored):
    finished, resumed = stored / "finished", glotfit.resume(stored / "stopped")
    assert losses(resumed) == pytest.approx(losses(finished), rel=1e-3)
    # A key's bias has no true gradient, so Adam moves it by rounding alone.
    ours, theirs = (
        {k: v for k, v in weights(run).items() if "key.bias" not in k} for run in (resumed, finished)
    )
    torch.testing.assert_close(ours, theirs, atol=2e-3, rtol=0)
    compared = glotfit.compare(finished, resumed)
    assert compared["settings"] == {}
    assert compared["comparisons"][0]["overall"]["rows"] == resumed.metrics["valid"]["overall"]["rows"]
