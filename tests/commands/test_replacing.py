"""An overwritten, extended or recalibrated run stays whole until its successor is."""

import errno
import json
import shutil
import signal
import zipfile
from pathlib import Path
from unittest import mock

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import glotfit
from glotfit.engine.learner import Diverged, Learner
from glotfit.runs.folder import RunFolder
from glotfit.runs.ownership import is_result
from glotfit.storage import disk
from tests.support import TINY_LSTM, contents, states_after_a_kill, stop_at, weight_bytes
from tests.tiny import labelled_rows

OTHER = TINY_LSTM | {"seed": 1, "max_steps": 3}
CHANGES = {
    "overwrite": lambda run, data: glotfit.train("classify", data, out=run, overwrite=True, **OTHER),
    "extend": lambda run, data: glotfit.resume(run, max_steps=6),
    "calibrate": lambda run, data: glotfit.calibrate(run, labelled_rows(60, seed=3), positive="loud"),
}


def results(run):
    """What a reader finds. The record and the log also tell of training that is under way."""
    found = contents(RunFolder(run).readable().path)
    return {name: found[name] for name in found if is_result(name) and name not in ("run.json", "log.jsonl")}


@pytest.mark.parametrize(
    "slip", [{"class_weights": "clam=2"}, {"freeze": "99"}, {"best_by": "bleu"}], ids=str
)
def test_a_mistyped_flag_changes_nothing(slip, run, encoder, tmp_path):
    settings = {"data": labelled_rows(40), "model": encoder(), "max_steps": 1}
    before = contents(run)
    for out in (run, tmp_path / "new/run"):
        with pytest.raises(glotfit.SettingsError):
            glotfit.train("classify", out=out, overwrite=out == run, **settings, **slip)
    assert contents(run) == before
    assert not (tmp_path / "new").exists()


def test_a_stopped_overwrite_leaves_the_old_model_and_resumes_exactly(run, reviews, tmp_path):
    before = results(run)
    stop_at(2, "classify", reviews, out=run, overwrite=True, **OTHER)
    assert results(run) == before
    # Neither a slip nor the old command harms the successor.
    with pytest.raises(glotfit.SettingsError):
        glotfit.train("classify", reviews, out=run, overwrite=True, class_weights="clam=2", **OTHER)
    assert glotfit.train("classify", reviews, out=run, **TINY_LSTM).metrics["train"]["steps"] == 4
    copy = shutil.copytree(run, tmp_path / "copy")
    whole = glotfit.train("classify", reviews, out=tmp_path / "whole", **OTHER)
    for resumed in (glotfit.resume(run), glotfit.train("classify", reviews, out=copy, **OTHER)):
        assert weight_bytes(resumed) == weight_bytes(whole)
        assert results(resumed).keys() == results(whole).keys()
        assert not RunFolder(resumed).successors()


def test_an_overwrite_or_an_extension_that_diverges_leaves_the_old_model(run, reviews, monkeypatch):
    before = results(run)
    monkeypatch.setattr(Learner, "update", mock.Mock(side_effect=Diverged))
    with pytest.raises(glotfit.RunError, match=r"(?s)not finite.*unchanged"):
        glotfit.resume(run, max_steps=6)
    with pytest.raises(glotfit.RunError, match=r"(?s)not finite.*next-1/model"):
        glotfit.train("classify", reviews, out=run, overwrite=True, **OTHER)
    assert results(run) == before


def test_a_stopped_extension_leaves_the_scores_and_goes_on(run, tmp_path, monkeypatch):
    before = results(run)
    whole = glotfit.resume(shutil.copytree(run, tmp_path / "whole"), max_steps=8)
    with monkeypatch.context() as patch:
        patch.setattr("glotfit.report.log.Log._append", lambda *_: signal.raise_signal(signal.SIGTERM))
        with pytest.raises(glotfit.Interrupted):
            glotfit.resume(run, max_steps=8)
    assert results(run) == before
    assert weight_bytes(glotfit.resume(run)) == weight_bytes(whole)
    assert (run / "config.toml").read_text() == (whole.path / "config.toml").read_text()
    assert "extension" not in json.loads((run / "run.json").read_text())


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("full_at", ["glotfit.json", "valid.jsonl", "metrics.json", "report.html", "journal"])
def test_a_full_disk_leaves_the_old_results(change, full_at, run, reviews, monkeypatch):
    def sync(path):
        if full_at in path.name:
            raise OSError(errno.ENOSPC, "No space left on device")

    before = results(run)
    with monkeypatch.context() as patch:
        patch.setattr(disk, "sync", sync)
        with pytest.raises(glotfit.RunError, match="No space left"):
            CHANGES[change](run, reviews)
    assert results(run) == before
    CHANGES[change](run, reviews)
    assert results(run) != before


@pytest.mark.parametrize("change", CHANGES)
def test_a_kill_at_any_moment_leaves_the_old_state_or_the_new(change, run, reviews, tmp_path):
    before = results(run)
    with states_after_a_kill(run, tmp_path / "states") as states:
        CHANGES[change](run, reviews)
    after = results(run)
    found = [results(state) for state in states]
    assert all(state in (before, after) for state in found)
    assert before in found
    assert after in found


@pytest.mark.parametrize("change", CHANGES)
def test_so_does_a_kill_during_an_upload(change, run, reviews, tmp_path, monkeypatch):
    store = fsspec.filesystem("memory")
    url = f"memory://bucket/{tmp_path.name}/run"
    store.pipe({f"{url}/{name}": content for name, content in contents(run).items()})
    before, states = results(url), []

    def copy_first(method):
        def call(files, *arguments, **options):
            states.append({path.partition("/run/")[2]: store.cat_file(path) for path in store.find(url)})
            return method(files, *arguments, **options)

        return call

    with monkeypatch.context() as patch:
        for name in ("put_file", "cp_file", "rm_file"):
            patch.setattr(MemoryFileSystem, name, copy_first(getattr(MemoryFileSystem, name)))
        CHANGES[change](url, reviews)
    after = results(url)
    assert after != before
    for number, state in enumerate(states):
        store.pipe({f"{url}{number}/{name}": content for name, content in state.items()})
        assert results(f"{url}{number}") in (before, after)
    # Another machine can go on from a change that was only half moved into place.
    half_moved = max(n for n, state in enumerate(states) if "metrics.json" not in state)
    glotfit.resume(f"{url}{half_moved}", max_steps=9)
    assert json.loads(store.cat_file(f"{url}{half_moved}/metrics.json"))["train"]["steps"] == 9
    assert not [path for path in store.find(f"{url}{half_moved}") if ".glotfit-" in path]


def test_checkpoints_that_are_a_link_to_another_disk(run, reviews, tmp_path, monkeypatch):
    elsewhere = (run / "checkpoints").rename(tmp_path / "elsewhere")
    (run / "checkpoints").symlink_to(elsewhere)
    replace = Path.replace

    def within_one_disk(source, target):
        if (elsewhere in source.resolve().parents) != (elsewhere in Path(target).resolve().parents):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", within_one_disk)
    CHANGES["overwrite"](run, reviews)
    assert (run / "checkpoints").is_symlink()
    assert max(path.name for path in elsewhere.glob("step-*")) == "step-00000003"


def test_publishing_keeps_what_the_migration_found_in_the_checkpoints(tmp_path):
    with zipfile.ZipFile(Path(__file__).parents[1] / "stored/format-1.zip") as archive:
        archive.extractall(
            tmp_path, [name for name in archive.namelist() if name.startswith("lstm/finished/")]
        )
    run = RunFolder(tmp_path / "lstm/finished")
    before = run.read_record()
    with run.lock(), run.publishing() as staged:
        disk.write_json(staged.model / "added.json", {})
    after = run.read_record()
    assert "model/added.json" in after.files
    assert after.migration == before.migration
