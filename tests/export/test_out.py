"""Where an export goes: it appears whole, here or at a remote, and replaces only what glotfit wrote."""

import os
import shutil
from pathlib import Path

import fsspec
import pytest
import torch

import glotfit
from glotfit.cli import main
from glotfit.storage import disk
from tests.support import write_jsonl
from tests.tiny import labelled_rows

TINY = {"model": "lstm", "hidden_size": 8, "embedding_size": 4, "max_steps": 1}
# A card with the seal that the first release gave its cards.
OLD_CARD = (
    "# A model\n\n```python\npass\n```\n\n<!-- glotfit rewrites this card until it is edited: 3d776b4f -->\n"
)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    jobs = {
        "classifier": ("classify", {}),
        "other classifier": ("classify", {"seed": 1}),
        "forward": ("lm", {}),
        "other forward": ("lm", {"seed": 1}),
        "backward": ("lm", {"backward": True}),
    }
    return {
        name: glotfit.train(task, labelled_rows(40), out=folder / name, **TINY | options).path
        for name, (task, options) in jobs.items()
    }


def contents(folder):
    """Without what a killed process leaves aside, which is hidden."""
    return {name: (folder / name).read_bytes() for name in disk.files_in(folder) if not name.startswith(".")}


def remote_names(url):
    files = fsspec.filesystem("s3", use_listings_cache=False, skip_instance_cache=True)
    return sorted(path.removeprefix(url.removeprefix("s3://") + "/") for path in files.find(url))


def test_a_folder_is_uploaded_and_replaces_only_an_export(runs, s3, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    out = f"{s3}/export"
    assert main(["export", str(runs["classifier"]), "--format", "onnx", "--out", out]) == 0
    assert capsys.readouterr().out.splitlines()[-1] == out
    assert remote_names(out) == ["README.md", "export.json", "model.onnx", "tokenizer.json"]
    assert not list(tmp_path.iterdir())

    assert glotfit.export(runs["classifier"], format="hf", out=out) == out
    assert "model.onnx" not in remote_names(out)
    assert glotfit.load(out)(["red cat"]) == glotfit.load(runs["classifier"])(["red cat"])

    fsspec.filesystem("s3").pipe_file(f"{out}/serve.py", b"mine")
    with pytest.raises(glotfit.RunError, match=r"such as serve\.py"):
        glotfit.export(runs["classifier"], format="hf", out=out)


def test_flairs_files_are_uploaded_beside_others(runs, s3):
    out = f"{s3}/embeddings"
    files = fsspec.filesystem("s3", use_listings_cache=False)
    assert glotfit.export(runs["forward"], format="flair", out=out) == f"{out}/forward.pt"
    glotfit.export(runs["backward"], format="flair", out=out)
    files.pipe_file(f"{out}/notes.txt", b"mine")
    before = files.cat_file(f"{out}/forward.pt")
    glotfit.export(runs["other forward"], format="flair", out=out)
    assert files.cat_file(f"{out}/forward.pt") != before
    assert remote_names(out) == ["backward.md", "backward.pt", "forward.md", "forward.pt", "notes.txt"]


@pytest.mark.parametrize(("kind", "name"), [("hf", "classifier"), ("flair", "forward")])
def test_a_kill_at_any_moment_leaves_the_old_export_or_the_new(runs, tmp_path, monkeypatch, kind, name):
    out = tmp_path / "out"
    if kind == "flair":
        glotfit.export(runs["backward"], format=kind, out=out)
    glotfit.export(runs[name], format=kind, out=out)
    old = contents(out)

    # What a kill would leave is what the folder holds just before and after each call that changes names.
    seen = []

    def watched(function):
        def call(*arguments, **options):
            seen.append(contents(out))
            result = function(*arguments, **options)
            seen.append(contents(out))
            return result

        return call

    for function in ("rename", "replace", "unlink", "rmdir", "fsync"):
        monkeypatch.setattr(os, function, watched(getattr(os, function)))
    glotfit.export(runs[f"other {name}"], format=kind, out=out)
    new = contents(out)
    assert new != old
    assert new.keys() == old.keys()
    assert old in seen
    assert all(state in (old, new) for state in seen)


def test_flairs_files_go_beside_the_users_even_in_the_current_folder(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = write_jsonl(Path("data.jsonl"), labelled_rows(5))
    for name in ("forward", "backward", "other forward"):
        glotfit.export(runs[name], format="flair", out=".", data=data)
    assert sorted(map(str, Path().iterdir())) == [
        "backward.md",
        "backward.pt",
        "data.jsonl",
        "forward.md",
        "forward.pt",
    ]


@pytest.mark.parametrize("after_an_export", [False, True])
@pytest.mark.parametrize("mine", ["card", "edited card", "bytes", "checkpoint"])
def test_the_users_own_forward_files_are_kept(runs, tmp_path, mine, after_an_export):
    out = tmp_path / "out"
    out.mkdir()
    if after_an_export:
        glotfit.export(runs["forward"], format="flair", out=out)
    if "card" in mine:
        with (out / "forward.md").open("a" if mine == "edited card" else "w") as file:
            file.write("My notes.\n")
    elif mine == "bytes":
        (out / "forward.pt").write_bytes(b"mine")
    else:
        with (out / "forward.pt").open("wb") as file:
            torch.save({"state_dict": {}}, file, pickle_protocol=4)
    before = contents(out)
    name, kept = ("forward.md", "forward.md") if "card" in mine else ("forward.pt", "forward.pt.bak")
    for _ in range(2):
        glotfit.export(runs["forward"], format="flair", out=out)
    after = contents(out)
    assert after[kept] == before[name]
    assert after.keys() == {"forward.pt", "forward.md", "forward.new.md" if "card" in mine else kept}


def test_the_card_of_an_older_flair_export_is_recognised(runs, tmp_path):
    (tmp_path / "forward.md").write_text(OLD_CARD)
    glotfit.export(runs["forward"], format="flair", out=tmp_path)
    assert "FlairEmbeddings" in (tmp_path / "forward.md").read_text()


def test_another_programs_manifest_does_not_make_a_folder_an_export(runs, tmp_path):
    (tmp_path / "export.json").write_text('{"files": ["export.json", "report.pdf"]}')
    (tmp_path / "report.pdf").write_text("mine")
    with pytest.raises(glotfit.RunError, match="no export's"):
        glotfit.export(runs["classifier"], format="hf", out=tmp_path)


def test_the_output_is_never_an_input(runs, tmp_path):
    out = glotfit.export(runs["classifier"], format="hf", out=tmp_path / "out")
    (tmp_path / "link").symlink_to(out)
    before = contents(out)
    for target in (out, tmp_path / "link"):
        with pytest.raises(glotfit.SettingsError, match="holds the input"):
            glotfit.export(out, format="onnx", out=target)
    assert contents(out) == before

    card = glotfit.export(runs["forward"], format="flair", out=tmp_path / "flair").with_suffix(".md")
    with pytest.raises(glotfit.SettingsError, match="would be lost"):
        glotfit.export(runs["forward"], format="flair", out=card.parent, data=card)


def test_an_export_inside_the_model_folder_does_not_copy_itself(runs, tmp_path):
    model = shutil.copytree(runs["classifier"] / "model", tmp_path / "model")
    out = glotfit.export(model, format="hf", out=model / "export")
    assert disk.files_in(out) == sorted([*disk.files_in(runs["classifier"] / "model"), "export.json"])


@pytest.mark.parametrize(("kind", "name"), [("hf", "classifier"), ("flair", "forward")])
@pytest.mark.parametrize("out", ["", "loop", "x" * 300, "file", "file/inside"], ids=lambda out: out[:12])
def test_an_out_that_cannot_be_a_folder(runs, tmp_path, monkeypatch, kind, name, out):
    monkeypatch.chdir(tmp_path)
    Path("loop").symlink_to("loop")
    Path("file").write_text("mine")
    with pytest.raises(glotfit.RunError, match="--out"):
        glotfit.export(runs[name], format=kind, out=out)
    assert sorted(map(str, Path().iterdir())) == ["file", "loop"]
