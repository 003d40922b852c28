"""Runs that earlier releases wrote still open, answer as they did, and go on."""

import json
import shutil
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

import glotfit
from glotfit.storage import backups
from tests.stored import from_files
from tests.stored.from_files import TEXTS
from tests.support import TINY_LSTM, contents, losses, read_only, roughly, weights

ARCHIVES = sorted(Path(__file__).parent.glob("*.zip"))
STORED = [(archive, folder.name) for archive in ARCHIVES for folder in zipfile.Path(archive).iterdir()]
# A blend is never stopped, resumed or exported.
BLENDS = [own for own in STORED if own[1].endswith("-blend")]
RUNS = [own for own in STORED if own not in BLENDS]
# It has the labels `calm,` and `calm`, which today's readers take for one.
MISREAD = (Path(__file__).with_name("format-1-files.zip"), "fasttext-lists")
FROM_FILES = [own for own in RUNS if own[0].stem.endswith("-files")]


def extracted(archive, name, folder):
    """A job's runs and data. To the runs, their data lies where it lay."""
    with zipfile.ZipFile(archive) as file:
        file.extractall(folder, [member for member in file.namelist() if member.startswith(f"{name}/")])
    for config in folder.glob(f"{name}/*/config.toml"):
        text = config.read_text(encoding="utf-8")
        config.write_text(text.replace(f"{from_files.STORED}/runs", folder.as_posix()), encoding="utf-8")
    return folder / name


def each_of(runs):
    return pytest.mark.parametrize("stored", runs, ids=lambda own: f"{own[0].stem}-{own[1]}", indirect=True)


@pytest.fixture
def stored(request, tmp_path):
    return extracted(*request.param, tmp_path)


each_run = each_of(RUNS)
each_resumable_run = each_of([own for own in RUNS if own != MISREAD])


def test_no_archive_has_gone():
    runs = Counter(archive.stem for archive, _ in STORED)
    assert runs >= Counter(
        {
            "format-1": 7,
            "format-1-with-reports": 7,
            "format-1-tied-hold-out": 1,
            "format-1-files": 8,
            "format-2": 11,
            "format-2-files": 8,
            "format-2-untidy": 1,
            "format-2-markers": 1,
            "format-2-retrieval": 1,
            "format-2-students": 3,
            "format-2-taggers": 5,
            "format-3": 8,
            "format-3-grown": 2,
            "format-4-blends": 2,
        }
    )


@each_run
def test_a_read_only_run_answers_compares_and_exports(stored, tmp_path):
    run, expected = stored / "finished", json.loads((stored / "answers.json").read_text())
    with read_only(stored):
        for answer, before in zip(glotfit.load(run, precision="fp32")(TEXTS), expected, strict=True):
            assert (answer.tolist() if isinstance(answer, np.ndarray) else answer) == roughly(before)
        assert glotfit.compare(run, run)["settings"] == {}
        assert (glotfit.export(run, format="hf", out=tmp_path / "export") / "README.md").exists()


@each_of(BLENDS)
def test_a_read_only_blend_answers_and_compares(stored):
    run, expected = stored / "finished", json.loads((stored / "answers.json").read_text())
    with read_only(stored):
        for answer, before in zip(glotfit.load(run, precision="fp32")(TEXTS), expected, strict=True):
            assert answer == roughly(before)
        assert glotfit.compare(run, run)["settings"] == {}


@each_of([own for own in FROM_FILES if own[1] == "csv"])
def test_older_runs_can_be_blended(stored):
    blend = glotfit.blend(stored / "finished", glotfit.resume(stored / "stopped"), out=stored / "blend")
    member = blend.metrics["train"]["members"][0]
    scores = json.loads((stored / "finished/metrics.json").read_text())["test"]["overall"]
    assert member["test"]["roc_auc"] == pytest.approx(scores["roc_auc"])
    assert len(glotfit.load(blend)(TEXTS)) == len(TEXTS)


@each_run
def test_a_finished_run_keeps_its_scores_and_gets_a_report(stored):
    run = stored / "finished"
    (run / "report.html").unlink(missing_ok=True)
    metrics = json.loads((run / "metrics.json").read_text())
    assert glotfit.resume(run).metrics == metrics
    assert "Verdict" in (run / "report.html").read_text()


@each_resumable_run
def test_a_finished_run_extends_without_its_data_once_it_was_resumed(stored):
    run = stored / "finished"
    steps = glotfit.resume(run).metrics["train"]["steps"] + 2
    for data in (stored / "data", run / "inputs"):
        shutil.rmtree(data, ignore_errors=True)
    assert glotfit.resume(run, max_steps=steps).metrics["train"]["steps"] == steps


@each_resumable_run
def test_a_stopped_run_ends_as_the_finished_one_did(stored):
    finished, resumed = stored / "finished", glotfit.resume(stored / "stopped")
    # A student's loss is a small difference of numbers near 1, so processors differ by fp32's rounding.
    assert losses(resumed) == pytest.approx(losses(finished), rel=1e-3, abs=2**-23)
    # A key's bias has no true gradient, so Adam moves it by rounding alone. So may 8-bit values flip.
    ours, theirs = (
        {k: v for k, v in weights(run).items() if "key.bias" not in k and v.is_floating_point()}
        for run in (resumed, finished)
    )
    torch.testing.assert_close(ours, theirs, atol=2e-3, rtol=0)
    compared = glotfit.compare(finished, resumed)
    assert compared["settings"] == {}
    scores = resumed.metrics["test"] or resumed.metrics["valid"]
    assert compared["comparisons"][0]["overall"]["rows"] == scores["overall"]["rows"]


@each_run
def test_overwriting_removes_all_its_files_and_none_of_the_users(stored, reviews):
    run = stored / "finished"
    users = {"model/notes.txt": "a", "rows/notes.txt": "b", "checkpoints/step-7/state.json": "c"}
    if not (run / "predictions/test.jsonl").exists():
        users["predictions/test.jsonl"] = "d"
    for name, text in users.items():
        (run / name).parent.mkdir(exist_ok=True)
        (run / name).write_text(text)
    card = (run / "model/README.md").read_bytes()
    # A card without a checksum cannot show that it was never edited.
    kept = users if backups.is_unedited_card(card) else users | {"model/README.md.bak": card.decode()}
    config = (run / "config.toml").read_text(encoding="utf-8")
    if from_files.STORED in config and json.loads((run / "run.json").read_text()).get("result_checksums"):
        kept = kept | {"config.toml.bak": config}  # its paths were edited for the archive
    glotfit.train("classify", reviews, out=run, overwrite=True, **TINY_LSTM)
    fresh = glotfit.train("classify", reviews, out=stored / "fresh", **TINY_LSTM)
    left = {name: content for name, content in contents(run).items() if not name.startswith("inputs/")}
    assert left.keys() - contents(fresh).keys() == kept.keys()
    assert {name: left[name].decode() for name in kept} == kept


@each_of([own for own in FROM_FILES if own != MISREAD])
def test_a_model_scores_its_files_as_it_did(stored):
    (data,) = stored.glob("data/train.*")
    # Outside its run the model does not know which rows it learned, and so scores them all.
    model = shutil.copytree(stored / "finished/model", stored / "model")
    scores = glotfit.evaluate(model, data, precision="fp32")["overall"]
    assert scores == roughly(json.loads((stored / "scores.json").read_text()))


@each_of([own for own in FROM_FILES if own != MISREAD])
def test_repeating_its_command_goes_on_with_a_run(stored):
    run = glotfit.train(config=stored / "stopped/config.toml")
    assert losses(run) == pytest.approx(losses(stored / "finished"), rel=1e-3)


@each_of([MISREAD])
def test_a_run_whose_files_are_read_otherwise_says_why_it_cannot_go_on(stored):
    before = contents(stored)
    for run in (stored / "stopped", stored / "finished"):
        with pytest.raises(glotfit.RunError, match=rf"(?s)reads them otherwise.*--model {run}"):
            glotfit.resume(run, max_steps=12)
    assert contents(stored) == before
    further = glotfit.train("classify", stored / "data/train.txt", model=run, out=stored / "new", max_steps=2)
    assert further.metrics["train"]["steps"] == 2


@each_of([own for own in FROM_FILES if own[1] == "csv"])
def test_a_run_whose_files_are_gone_names_them(stored):
    shutil.rmtree(stored / "data")
    with pytest.raises(glotfit.DataError, match=r"(?s)train\.csv.*correct its path"):
        glotfit.resume(stored / "stopped")
    assert glotfit.resume(stored / "finished").metrics["train"]["steps"] == 8
