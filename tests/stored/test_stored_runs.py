"""Runs that earlier releases wrote still open, answer as they did, and go on."""

import json
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

import glotfit
from tests.stored.make import TEXTS
from tests.support import TINY_LSTM, contents, losses, roughly, weights

ARCHIVES = sorted(Path(__file__).parent.glob("*.zip"))
STORED = [(archive, folder.name) for archive in ARCHIVES for folder in zipfile.Path(archive).iterdir()]


@pytest.fixture(params=STORED, ids=lambda own: f"{own[0].stem}-{own[1]}")
def stored(request, tmp_path):
    archive, name = request.param
    with zipfile.ZipFile(archive) as file:
        file.extractall(tmp_path, [member for member in file.namelist() if member.startswith(f"{name}/")])
    return tmp_path / name


def test_no_archive_has_gone():
    runs = Counter(archive.stem for archive, _ in STORED)
    assert runs >= Counter(
        {
            "format-1": 7,
            "format-1-with-reports": 7,
            "format-1-tied-hold-out": 1,
            "format-2": 11,
            "format-2-retrieval": 1,
            "format-2-students": 3,
            "format-2-taggers": 5,
        }
    )


def test_a_finished_run_answers_reports_exports_and_extends(stored):
    run, expected = stored / "finished", json.loads((stored / "answers.json").read_text())
    for answer, before in zip(glotfit.load(run, precision="fp32").predict(TEXTS), expected, strict=True):
        assert (answer.tolist() if isinstance(answer, np.ndarray) else answer) == roughly(before)
    metrics = json.loads((run / "metrics.json").read_text())
    assert glotfit.resume(run).metrics == metrics
    assert "Verdict" in (run / "report.html").read_text()
    assert (glotfit.export(run, format="hf", out=stored / "export") / "README.md").exists()
    steps = metrics["train"]["steps"] + 2
    assert glotfit.resume(run, max_steps=steps).metrics["train"]["steps"] == steps


def test_a_stopped_run_ends_as_the_finished_one_did(stored):
    finished, resumed = stored / "finished", glotfit.resume(stored / "stopped")
    assert losses(resumed) == pytest.approx(losses(finished), rel=1e-3)
    # A key's bias has no true gradient, so Adam moves it by rounding alone. So may 8-bit values flip.
    ours, theirs = (
        {k: v for k, v in weights(run).items() if "key.bias" not in k and v.is_floating_point()}
        for run in (resumed, finished)
    )
    torch.testing.assert_close(ours, theirs, atol=2e-3, rtol=0)
    compared = glotfit.compare(finished, resumed)
    assert compared["settings"] == {}
    assert compared["comparisons"][0]["overall"]["rows"] == resumed.metrics["valid"]["overall"]["rows"]


def test_overwriting_removes_all_its_files_and_none_of_the_users(stored, reviews):
    run = stored / "finished"
    users = {"model/notes.txt": "a", "predictions/test.jsonl": "b", "checkpoints/step-7/state.json": "c"}
    for name, text in users.items():
        (run / name).parent.mkdir(exist_ok=True)
        (run / name).write_text(text)
    glotfit.train("classify", reviews, out=run, overwrite=True, **TINY_LSTM)
    fresh = glotfit.train("classify", reviews, out=stored / "fresh", **TINY_LSTM)
    left = {name: content for name, content in contents(run).items() if not name.startswith("inputs/")}
    assert left.keys() - contents(fresh).keys() == users.keys()
    assert {name: left[name].decode() for name in users} == users
