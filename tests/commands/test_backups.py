"""A person's work is never replaced, and what glotfit wrote itself leaves no clutter."""

import json
import os
import shutil
import stat
import uuid
from pathlib import Path

import fsspec
import pytest

import glotfit
from glotfit.cli import main
from glotfit.storage import disk
from glotfit.storage.outputs import output_file
from tests.support import TINY_LSTM, contents, write_jsonl
from tests.tiny import labelled_rows

EDIT = b"\nChecked by hand.\n"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    (folder / "data").mkdir()
    splits = {
        name: write_jsonl(folder / f"{name}.jsonl", labelled_rows(40, seed=seed))
        for seed, name in enumerate(["data/train", "valid", "test", "new"])
    }
    options = {"valid": splits["valid"], "test": splits["test"], **TINY_LSTM}
    glotfit.train("classify", folder / "data", out=folder / "run", **options)
    return folder


@pytest.fixture
def run(trained):
    return shutil.copytree(trained / "run", Path("run"))


def write(out, content):
    with output_file(out) as file:
        file.write(content)


def edit(path, addition=EDIT):
    content = Path(path).read_bytes() + addition
    Path(path).write_bytes(content)
    return content


def backups(folder):
    return {name: content for name, content in contents(Path(folder)).items() if ".bak" in name}


@pytest.mark.parametrize("store", ["local", "memory", "s3"])
def test_only_a_persons_versions_are_kept_and_none_twice(store, tmp_path, request, capsys):
    root = request.getfixturevalue("s3") if store == "s3" else f"memory://bucket/{uuid.uuid4().hex}"
    root = str(tmp_path) if store == "local" else root
    files, path = fsspec.url_to_fs(root, use_listings_cache=False)

    def stored():
        return {name.rpartition("/")[2]: files.cat_file(name) for name in files.find(path)}

    write(f"{root}/a.csv", b"first")
    write(f"{root}/a.csv", b"second")
    assert stored() == {"a.csv": b"second"}
    assert not capsys.readouterr().err
    for mine in (b"mine", b"mine too", b"mine"):
        files.pipe_file(f"{path}/a.csv", mine)
        write(f"{root}/a.csv", b"third")
        assert "a.csv was not as glotfit last wrote it, so it is kept as a.csv.bak" in capsys.readouterr().err
    write(f"{root}/a.csv", b"fourth")
    assert stored() == {"a.csv": b"fourth", "a.csv.bak": b"mine", "a.csv.bak.2": b"mine too"}


def test_an_edit_that_is_saved_during_the_work_is_kept():
    write("a.csv", b"first")
    with output_file("a.csv") as file:
        file.write(b"second")
        mine = edit("a.csv")
    assert backups(".") == {"a.csv.bak": mine}


def test_a_copy_of_an_output_is_a_persons_and_stays_so():
    write("a.csv", b"first")
    shutil.copy("a.csv", "b.csv")
    write("b.csv", b"first")
    assert not backups(".")
    write("b.csv", b"second")
    assert backups(".") == {"b.csv.bak": b"first"}


def test_an_empty_file_and_a_dead_link_under_the_backups_name():
    Path("a.csv").touch()
    write("a.csv", b"first")
    assert os.listdir() == ["a.csv"]  # noqa: PTH208
    Path("a.csv.bak").symlink_to("elsewhere")
    mine = edit("a.csv")
    write("a.csv", b"second")
    assert Path("a.csv.bak.2").read_bytes() == mine
    assert not Path("elsewhere").exists()


def test_a_file_that_can_have_no_backup_is_not_replaced():
    path = Path("x" * 251 + ".csv")
    path.write_bytes(b"mine")
    with pytest.raises(glotfit.RunError, match="Cannot write"):
        write(path, b"new")
    assert contents(Path()) == {path.name: b"mine"}


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.parquet", "a.csv.gz", "a.jsonl.zip"])
def test_without_a_cache_the_same_command_still_leaves_no_clutter(name, trained, monkeypatch):
    monkeypatch.setenv("GLOTFIT_CACHE", os.devnull)
    for _ in range(2):
        glotfit.predict(trained / "run", trained / "new.jsonl", out=name)
    assert list(contents(Path())) == [name]


@pytest.mark.parametrize("command", ["predict", "suggest --count 5"])
def test_a_sheet_that_was_labelled_since_is_kept(command, trained, capsys):
    arguments = [*command.split(), str(trained / "run"), str(trained / "new.jsonl"), "--out", "sheet.csv"]
    assert main(arguments) == 0
    mine = edit("sheet.csv")
    for _ in range(2):
        assert main(arguments) == 0
    assert backups(".") == {"sheet.csv.bak": mine}
    assert capsys.readouterr().err.count("is kept as sheet.csv.bak") == 1


@pytest.mark.parametrize("model", ["run", "run/model"])
@pytest.mark.parametrize("name", ["data/train.jsonl", "valid.jsonl", "test.jsonl"])
def test_a_runs_data_is_refused_as_an_output(model, name, trained):
    Path("link.jsonl").symlink_to(trained / name)
    before = contents(trained)
    for out in (trained / name, "link.jsonl"):
        with pytest.raises(glotfit.SettingsError, match="is a data file of the run"):
            glotfit.predict(trained / model, trained / "new.jsonl", out=out)
    assert contents(trained) == before


def test_an_output_in_the_folder_of_the_data_is_data_once_a_run_has_read_it(trained):
    data = shutil.copytree(trained / "data", Path("data"))
    glotfit.train("classify", data, out="run", **TINY_LSTM)
    for _ in range(2):
        glotfit.predict("run", trained / "new.jsonl", out="data/more.jsonl", keep=["text", "label"])
    glotfit.train("classify", data, out="second", text="text", label="label", **TINY_LSTM)
    with pytest.raises(glotfit.SettingsError, match="is a data file of the run"):
        glotfit.predict("second", trained / "new.jsonl", out="data/more.jsonl")


def test_a_remote_runs_remote_data_is_refused_as_an_output(trained):
    root = f"memory://bucket/{uuid.uuid4().hex}"
    fsspec.filesystem("memory").pipe(f"{root}/a.jsonl", (trained / "valid.jsonl").read_bytes())
    glotfit.train("classify", f"{root}/a.jsonl", out=f"{root}/run", **TINY_LSTM)
    with pytest.raises(glotfit.SettingsError, match="would be lost"):
        glotfit.predict(f"{root}/run", trained / "new.jsonl", out=f"{root}/a.jsonl")


def test_an_edited_card_stays_until_the_run_is_replaced(run, trained, capsys):
    mine = edit(run / "model/README.md")
    glotfit.resume(run, max_steps=8)
    extended = (run / "model/README.new.md").read_text()
    assert "README.new.md" in capsys.readouterr().err
    glotfit.calibrate(run, max_error=0.9)
    assert (run / "model/README.new.md").read_text() != extended
    glotfit.resume(run, max_steps=9)
    assert (run / "model/README.md").read_bytes() == mine
    assert not backups(run)

    glotfit.train("classify", trained / "data", out=run, overwrite=True, **TINY_LSTM)
    assert backups(run) == {"model/README.md.bak": mine}
    assert not (run / "model/README.new.md").exists()


@pytest.mark.parametrize("command", ["resume", "overwrite"])
def test_a_runs_edited_results_are_kept(run, trained, command):
    names = ["report.html", "metrics.json", "config.toml", "predictions/valid.jsonl", "model/glotfit.json"]
    mine = {f"{name}.bak": edit(run / name, b"\n") for name in names}
    for steps in (8, 9):
        if command == "resume":
            glotfit.resume(run, max_steps=steps)
        else:
            options = TINY_LSTM | {"max_steps": steps}
            glotfit.train("classify", trained / "data", out=run, overwrite=True, **options)
        assert backups(run) == mine


@pytest.mark.parametrize(
    ("store", "changed_keys"),
    [("local", {"owner": "me"}), ("memory", {"owner": "me"}), ("local", {"checksums": {}})],
)
def test_an_exports_edited_files_are_kept(store, changed_keys, trained, tmp_path):
    out = str(tmp_path / "out") if store == "local" else f"memory://bucket/{uuid.uuid4().hex}"
    files, path = fsspec.url_to_fs(out)

    def export(kind):
        glotfit.export(trained / "run", format=kind, out=out)
        return {name.removeprefix(f"{path}/"): files.cat_file(name) for name in files.find(path)}

    first = export("hf")
    assert export("hf").keys() == first.keys()
    mine = {
        "README.md": first["README.md"] + EDIT,
        "tokenizer.json": first["tokenizer.json"] + b"\n",
        "glotfit.json": first["glotfit.json"] + b"\n",
        "export.json": json.dumps(json.loads(first["export.json"]) | changed_keys).encode(),
    }
    files.pipe({f"{path}/{name}": content for name, content in mine.items()})
    for _ in range(2):
        now = export("hf")
        kept = {name if name == "README.md" else f"{name}.bak": content for name, content in mine.items()}
        assert now.keys() == {*first, *kept, "README.new.md"}
        assert {name: now[name] for name in kept} == kept

    now = export("onnx")  # for which the edited card has the wrong code
    assert {name: now[f"{name}.bak"] for name in mine} == mine
    assert "README.new.md" not in now


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_the_cache_is_its_owners_alone_and_holds_no_text(trained, tmp_path, monkeypatch):
    cache = tmp_path / "cache"
    (cache / "vectors").mkdir(parents=True)
    cache.chmod(0o755)
    monkeypatch.setenv("GLOTFIT_CACHE", str(cache))
    glotfit.predict(trained / "run", trained / "new.jsonl", out="patients.csv", keep="text")
    assert mode(cache) == 0o700
    ((name, content),) = contents(cache).items()
    assert "patients" not in name
    assert content.isdigit()


def test_cached_vectors_are_private_file_by_file(encoder, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOTFIT_CACHE", str(tmp_path / "cache"))
    corpus = write_jsonl(Path("corpus.jsonl"), labelled_rows(5))
    glotfit.search(encoder(), corpus, query="red cat", task="embed", out="hits.csv")
    stored = [name for name in contents(Path("cache")) if not name.startswith("kernels")]
    assert {name.partition("/")[0] for name in stored} == {"vectors", "written"}
    assert {mode(Path("cache", name)) for name in stored} == {0o600}


def test_a_cache_in_a_folder_with_other_things_leaves_its_permissions(tmp_path, monkeypatch):
    Path("notes.txt").write_text("mine")
    tmp_path.chmod(0o755)
    monkeypatch.setenv("GLOTFIT_CACHE", str(tmp_path))
    assert mode(disk.cache_folder() / "vectors") == mode(tmp_path / "remote") == 0o700
    assert mode(tmp_path) == 0o755
