"""glotfit removes only what it wrote, and never writes over an input."""

import json
import os
import shutil
import stat
import uuid

import fsspec
import pytest

import glotfit
from glotfit.cli import main
from glotfit.commands.guard import refuse_overwriting
from glotfit.storage import disk
from glotfit.storage.disk import aside
from glotfit.storage.outputs import existing_files, output_file, output_folder
from tests.support import TINY_LSTM, contents, flags, write_jsonl
from tests.tiny import labelled_rows, parallel_rows


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(
    "files",
    [
        {"run.json": b'{"name": "mine"}', "model/weights.bin": b"mine"},
        {"run.json": b'{"format_version": 1, "task": "classify"}'},
        {"run.json": b"not JSON"},
        {"metrics.json": b"{}"},
        {"glotfit.json": b'{"format_version": 1}'},
        {".lock": b"4711"},
    ],
    ids=lambda files: next(iter(files.values())).decode(),
)
def test_a_folder_that_only_looks_like_a_run_is_refused(files, overwrite, reviews, tmp_path):
    put(tmp_path, files)
    with pytest.raises(glotfit.RunError, match=r"not a glotfit run|another program"):
        glotfit.train("classify", reviews, out=tmp_path, overwrite=overwrite, **TINY_LSTM)
    assert {name: (tmp_path / name).read_bytes() for name in files} == files
    assert contents(tmp_path).keys() <= files.keys()


def test_the_users_files_stay_through_overwriting_extending_and_calibrating(run, reviews):
    users = {
        "predictions/train.jsonl": reviews.read_bytes(),
        "predictions/test.jsonl": b"not the run's, which has no test rows",
        "model/onnx/model.onnx": b"a",
        "model/vocab.txt": b"b",
        "tensorboard/events.out.tfevents.1.mine": b"c",
        "checkpoints/step-00000004/notes.txt": b"d",
        "checkpoints/step-2/weights.safetensors": b"e",
        "checkpoints/start/notes.txt": b"f",
        "inputs/mine.csv": b"g",
    }
    put(run, users)
    data = run / "predictions/train.jsonl"
    glotfit.train("classify", data, out=run, overwrite=True, save_every=1, **TINY_LSTM | {"max_steps": 2})
    glotfit.resume(run, max_steps=8)
    glotfit.calibrate(run, positive="loud")
    now = contents(run)
    assert {name: now.get(name) for name in users} == users
    assert sorted(name for name in now if name.endswith("state.json")) == [
        f"checkpoints/step-0000000{step}/state.json" for step in (7, 8)
    ]


def test_a_users_file_with_the_name_of_a_result_is_refused_before_training(run, reviews, capsys):
    put(run, {"predictions/test.jsonl": b"mine"})
    before = contents(run)
    with pytest.raises(glotfit.RunError, match=r"test\.jsonl was not written by this run"):
        glotfit.train(
            "classify", reviews, test=labelled_rows(20, seed=5), out=run, overwrite=True, **TINY_LSTM
        )
    assert "step 1" not in capsys.readouterr().err
    assert contents(run) == before


def test_overwriting_removes_the_old_runs_curves_only(reviews, tmp_path):
    def events():
        return set(tmp_path.glob("tensorboard/events.*"))

    glotfit.train("classify", reviews, out=tmp_path, track="tensorboard", **TINY_LSTM)
    (old,) = events()
    users = shutil.copy(old, tmp_path / "tensorboard/events.out.tfevents.1.mine")
    glotfit.train("classify", reviews, out=tmp_path, track="tensorboard", overwrite=True, **TINY_LSTM)
    assert len(events() - {old, users}) == 1
    assert users.exists()
    assert not old.exists()


def test_a_run_from_elsewhere_cannot_name_files_outside_itself(run, reviews, tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    record = json.loads((run / "run.json").read_text())
    record["files"] += ["../mine.txt", "model/../../mine.txt", str(tmp_path / "mine.txt")]
    (run / "run.json").write_text(json.dumps(record))
    glotfit.train("classify", reviews, out=run, overwrite=True, **TINY_LSTM)
    journal = {"source": ".glotfit-staged", "moved": [], "removed": ["model/../../mine.txt"]}
    (run / ".glotfit-journal.json").write_text(json.dumps(journal))
    with pytest.raises(glotfit.RunError, match="damaged"):
        glotfit.load(run)
    assert (tmp_path / "mine.txt").exists()


@pytest.mark.parametrize("inner", ["", "model", "checkpoints/start"])
@pytest.mark.parametrize("flag", ["model", "teacher"])
def test_a_run_is_not_replaced_by_one_that_starts_from_it(run, flag, inner, tmp_path):
    (tmp_path / "link").symlink_to(run)
    before = contents(run)
    with pytest.raises(glotfit.SettingsError, match=f"--{flag} and --out are the same run"):
        glotfit.train("embed", parallel_rows(9), out=tmp_path / "link", overwrite=True, **{flag: run / inner})
    assert contents(run) == before


def test_a_run_is_not_replaced_by_one_that_reads_its_files(run):
    with pytest.raises(glotfit.SettingsError, match="is a file of the run"):
        glotfit.train("lm", run / "predictions/valid.jsonl", out=run, overwrite=True, **TINY_LSTM)
    with pytest.raises(glotfit.SettingsError, match="--dictionary and --out are the same run"):
        glotfit.train("lm", [{"text": "abc"}], dictionary=run, out=run, overwrite=True, **TINY_LSTM)


def test_a_run_is_not_written_among_its_data(tmp_path):
    write_jsonl(tmp_path / "train.jsonl", labelled_rows(20))
    with pytest.raises(glotfit.SettingsError, match="is the folder of the data"):
        glotfit.train("classify", tmp_path, out=tmp_path, **TINY_LSTM)


def test_a_run_may_be_named_like_its_kind_of_model(reviews, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ["train", "classify", str(reviews), *flags(TINY_LSTM), "--out", "lstm"]
    assert main(command) == main([*command, "--overwrite"]) == 0


@pytest.mark.parametrize("name", ["loop", "loop/run", "x" * 300, "a\0b"], ids=lambda name: ascii(name[:9]))
def test_an_out_that_cannot_be_a_folder(name, reviews, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(glotfit.GlotfitError, match=r"Choose another --out|cannot be the name"):
        glotfit.train("classify", reviews, out=tmp_path / name, **TINY_LSTM)


def test_names_that_are_not_utf8(reviews, tmp_path):
    data = shutil.copy(reviews, tmp_path / os.fsdecode(b"caf\xe9.jsonl"))
    run = glotfit.train("classify", data, out=tmp_path / "run", **TINY_LSTM)
    assert glotfit.resume(run, max_steps=5).metrics["train"]["steps"] == 5
    with pytest.raises(glotfit.RunError, match="not UTF-8"):
        glotfit.train("classify", reviews, out=tmp_path / os.fsdecode(b"caf\xe9"), **TINY_LSTM)


@pytest.mark.parametrize(
    ("out", "data"),
    [
        ("a.csv", "./a.csv"),
        ("link.csv", "a.csv"),
        ("hard.csv", "a.csv"),
        ("a.csv", "link.csv@de"),
        ("a.csv", "*.csv"),
        ("data/b.de", "data"),
        ("data/b.de", "a.csv+data/b.de"),
        ("data/b.de", "data/b.{lang}"),
        ("data", "data/b.de"),
        ("run", "a.csv"),
        ("run/model", "a.csv"),
        ("run/model/model.safetensors", "a.csv"),
        ("other/metrics.json", "a.csv"),
        ("other/predictions/valid.jsonl", "a.csv"),
        ("bare/tokenizer.json", "a.csv"),
        ("memory://bucket/a.csv", "memory://bucket/a.csv@de"),
        ("memory://bucket/run/model/config.json", "a.csv"),
    ],
)
def test_an_output_is_no_input_and_no_file_of_a_run(out, data, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put(tmp_path, {"a.csv": b"a", "data/b.de": b"b"})
    (tmp_path / "link.csv").symlink_to("a.csv")
    (tmp_path / "hard.csv").hardlink_to("a.csv")
    shutil.copytree(run, "other")
    shutil.copytree(run / "model", "bare")
    with pytest.raises(glotfit.SettingsError):
        refuse_overwriting(out, [data], ["run", "memory://bucket/run"])


@pytest.mark.parametrize(
    "out",
    [
        "b.csv",
        "run/mine.csv",
        "run/predictions/mine.csv",
        "run/model/onnx",
        "/dev/null",
        "memory://bucket/run/a",
    ],
)
def test_other_outputs_are_allowed_even_twice(out, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put(tmp_path, dict.fromkeys(["a.csv", "b.csv", "run/mine.csv", "run/predictions/mine.csv"], b"a"))
    assert refuse_overwriting(out, ["a.csv", "/dev/null"], ["run", "memory://bucket/run"]) is None


@pytest.mark.parametrize("data", ["data", "data/*.de", "data/a.{lang}", "data/a"])
def test_an_output_among_remote_data_must_be_new(data):
    root = f"memory://bucket/{uuid.uuid4().hex}"
    refuse_overwriting(f"{root}/data/a.de", [f"{root}/{data}"])
    fsspec.filesystem("memory").pipe(f"{root}/data/a.de", b"a")
    with pytest.raises(glotfit.SettingsError, match="is one of the files of"):
        refuse_overwriting(f"{root}/data/a.de", [f"{root}/{data}"])


def test_a_link_to_a_folder_counts_as_a_file_of_the_users(tmp_path):
    put(tmp_path, {"data/a.csv": b"a", "out/b": b"b"})
    (tmp_path / "out/data").symlink_to("../data")
    assert existing_files(tmp_path / "out") == ["b", "data"]


def test_a_failed_output_leaves_the_old_one_and_a_good_one_keeps_its_mode(tmp_path):
    put(tmp_path, {"out.csv": b"old"})
    (tmp_path / "out.csv").chmod(0o600)
    (tmp_path / "link.csv").symlink_to("out.csv")
    with pytest.raises(ZeroDivisionError), output_file(tmp_path / "link.csv") as file:
        file.write(b"%d" % (1 // 0))
    assert contents(tmp_path) == {"out.csv": b"old", "link.csv": b"old"}
    with output_file(tmp_path / "link.csv") as file:
        file.write(b"new")
    assert contents(tmp_path) == {"out.csv": b"new", "link.csv": b"new", "out.csv.bak": b"old"}
    for name in ("out.csv", "out.csv.bak"):
        assert stat.S_IMODE((tmp_path / name).stat().st_mode) == 0o600


@pytest.mark.parametrize("platform", ["linux", "one that cannot exchange folders"])
def test_a_folder_is_replaced_whole_and_leftovers_of_kills_go(platform, tmp_path, monkeypatch):
    put(tmp_path, {"out/old": b"", f"{aside(tmp_path / 'out').name}/half": b"", ".out.partial": b"mine"})
    monkeypatch.setattr(disk.sys, "platform", platform)
    with output_folder(tmp_path / "out") as folder:
        put(folder, {"new": b""})
    assert contents(tmp_path) == {"out/new": b"", ".out.partial": b"mine"}
