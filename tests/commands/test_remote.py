"""Runs at remote paths, on fsspec's memory file system. A new cache folder stands for a new machine."""

import itertools
import json
import uuid

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import glotfit
from glotfit.commands.training.data import learned_rows
from glotfit.report.log import Log
from glotfit.runs.folder import RunFolder
from glotfit.runs.remote import Remote, TakenOver
from tests.support import TINY_LSTM, contents, losses, stop_at, weight_bytes
from tests.tiny import labelled_rows

STORE = fsspec.filesystem("memory")


@pytest.fixture
def url():
    return f"memory://bucket/{uuid.uuid4().hex}"


@pytest.fixture
def new_machine(tmp_path, monkeypatch):
    numbers = itertools.count()
    return lambda: monkeypatch.setenv("GLOTFIT_CACHE", str(tmp_path / f"machine{next(numbers)}"))


@pytest.fixture
def job(encoder, reviews):
    return {
        "task": "classify",
        "data": reviews,
        "model": encoder(),
        "epochs": 2,
        "batch_size": 8,
        "save_every": 4,
    }


@pytest.fixture
def whole(job, tmp_path):
    return glotfit.train(**job, out=tmp_path / "whole")


def fail_uploads(monkeypatch, fails):
    """Cut off each upload for which `fails(path)` holds, leaving half a file."""
    put = MemoryFileSystem.put_file

    def flaky(files, source, target, **options):
        if fails(source):
            files.pipe_file(target, b"half")
            raise ConnectionError("the network is down")
        return put(files, source, target, **options)

    monkeypatch.setattr(MemoryFileSystem, "put_file", flaky)


def test_a_run_survives_its_machine(job, whole, url, new_machine):
    STORE.pipe(f"{url}/notes.txt", b"mine")
    assert f"glotfit resume {url}" in str(stop_at(6, **job, out=url))
    new_machine()
    run = glotfit.train(**job, out=url)
    assert weight_bytes(run) == weight_bytes(whole)
    assert losses(run) == losses(whole)
    assert len(STORE.glob(f"{url}/checkpoints/step-*/state.json")) == 2
    new_machine()
    assert glotfit.load(url).predict(["red cat"]) == glotfit.load(whole).predict(["red cat"])
    assert glotfit.resume(url, epochs=3).metrics["train"]["steps"] == 27
    assert glotfit.load(url).predict(["red cat"]) == glotfit.load(glotfit.resume(url)).predict(["red cat"])
    glotfit.calibrate(url, positive="loud")
    new_machine()
    assert b"The thresholds in use" in STORE.cat(f"{url}/report.html")
    assert glotfit.compare(url, url)["comparisons"][0]["verdict"] == "unclear"
    glotfit.train(**job | {"epochs": 1, "lr": 0.01}, out=url, overwrite=True)
    assert max(STORE.glob(f"{url}/checkpoints/step-*/state.json")).endswith("09/state.json")
    assert STORE.cat(f"{url}/notes.txt") == b"mine"


def test_no_text_of_a_remote_run_stays_in_the_cache(encoder, url, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOTFIT_CACHE", str(tmp_path / "cache"))
    rows = [row | {"text": f"{row['text']} Zebrawitz", "email": "a@example.com"} for row in labelled_rows(60)]
    options = {"model": encoder(), "max_steps": 4, "out": url, "refit": False}
    commands = [
        lambda: stop_at(2, "classify", rows, **options),
        lambda: glotfit.resume(url),
        lambda: glotfit.calibrate(url, positive="loud"),
        lambda: glotfit.compare(url, url),
        lambda: glotfit.export(url, format="hf", out=tmp_path / "export"),
        lambda: glotfit.load(url)("red cat"),
    ]
    for command in commands:
        command()
        cached = contents(tmp_path / "cache")
        assert not [name for name in cached if b"Zebrawitz" in cached[name] or "/tokens/" in name]
    assert not any(b"a@example.com" in content for content in stored(url).values())
    assert len(learned_rows(RunFolder(url).model_folder()).keys) == 54


def test_the_model_that_was_just_uploaded_is_not_downloaded(job, url, new_machine, monkeypatch):
    downloaded = []
    get = MemoryFileSystem.get_file
    monkeypatch.setattr(
        MemoryFileSystem, "get_file", lambda *own, **more: (downloaded.append(own[1]), get(*own, **more))
    )
    glotfit.train(**job, out=url)
    glotfit.load(url)
    assert downloaded == []
    new_machine()
    glotfit.load(url)
    assert any("safetensors" in name for name in downloaded)


def test_changes_through_the_returned_run_reach_the_store(job, url):
    run = glotfit.resume(glotfit.train(**job, out=url), epochs=3)
    assert run.url == url
    assert STORE.exists(f"{url}/checkpoints/step-00000027/state.json")
    glotfit.calibrate(run, positive="loud")
    assert b"The thresholds in use" in STORE.cat(f"{url}/report.html")


def test_a_checkpoint_counts_only_once_it_is_uploaded_whole(
    job, whole, url, new_machine, monkeypatch, capsys
):
    with monkeypatch.context() as outage:
        fail_uploads(outage, lambda path: "weights" in path and "step-00000004" not in path)
        stop_at(14, **job, out=url)
    assert "Step 14 is saved only in" in capsys.readouterr().err
    new_machine()
    run = glotfit.resume(url)
    assert "Resuming from step 4." in capsys.readouterr().err
    assert weight_bytes(run) == weight_bytes(whole)
    assert losses(run) == losses(whole)
    assert len(STORE.glob(f"{url}/checkpoints/step-*/weights.safetensors")) == 2


def test_a_failed_last_upload_is_made_up_for_without_training(
    job, whole, url, new_machine, monkeypatch, capsys
):
    with monkeypatch.context() as outage:
        fail_uploads(outage, lambda path: "/run/model/model.safetensors" in path)
        with pytest.raises(glotfit.RunError, match=f"Cannot write to {url}: the network is down"):
            glotfit.train(**job, out=url)
    with pytest.raises(glotfit.RunError, match="no trained model yet"):
        glotfit.load(url)
    capsys.readouterr()
    glotfit.train(**job, out=url)
    assert "is finished" in capsys.readouterr().err
    new_machine()
    assert weight_bytes(glotfit.resume(url)) == weight_bytes(whole)


def test_a_process_stops_when_another_has_taken_over(job, url, monkeypatch):
    show = Log.show

    def show_and_take_over(log, event):
        show(log, event)
        if event.__class__.__name__ == "Stepped" and event.step == 6:
            STORE.pipe(f"{url}/.writer", b"another machine")

    monkeypatch.setattr(Log, "show", show_and_take_over)
    with pytest.raises(glotfit.RunError, match="taken over"):
        glotfit.train(**job, out=url)
    assert max(STORE.glob(f"{url}/checkpoints/step-*/state.json")).endswith("04/state.json")


def test_paths_that_cannot_hold_a_run(job, url):
    STORE.pipe(f"{url}/model/mine.bin", b"mine")
    with pytest.raises(glotfit.RunError, match="not a glotfit run"):
        glotfit.train(**job, out=url, overwrite=True)
    assert len(STORE.find(url)) == 1
    with pytest.raises(glotfit.RunError, match="Cannot read nowhere://run"):
        glotfit.train(**job, out="nowhere://run")
    with pytest.raises(glotfit.RunError, match=f"{url}-other has no run.json"):
        glotfit.load(f"{url}-other")


def test_a_run_and_a_bare_model_on_an_s3_server(s3, reviews, new_machine):
    store, url = fsspec.filesystem("s3", use_listings_cache=False), f"{s3}/runs/first"
    stop_at(2, "classify", reviews, out=url, **TINY_LSTM)
    users = {f"{url}/predictions/mine.csv": b"a", f"{url}/checkpoints/mine/x": b"b", f"{url}/model/.x": b"c"}
    store.pipe(users)
    new_machine()
    assert glotfit.resume(url).metrics["train"]["steps"] == 4
    new_machine()
    run = glotfit.train("classify", reviews, out=url, overwrite=True, **TINY_LSTM | {"max_steps": 3})
    assert {name: store.cat_file(name) for name in users} == users
    assert not [path for path in store.find(url) if "step-00000004" in path or ".glotfit-" in path]
    new_machine()
    answers = glotfit.load(run.path)(["red cat"])
    assert glotfit.load(url)(["red cat"]) == glotfit.load(f"{url}/model")(["red cat"]) == answers
    with pytest.raises(glotfit.SettingsError, match="same run"):
        glotfit.train("classify", reviews, model=f"{url}/model/", out=url, overwrite=True)


def test_a_refused_command_leaves_nothing_in_the_store(reviews, url):
    with pytest.raises(glotfit.SettingsError):
        glotfit.train("classify", reviews, out=url, class_weights="clam=2", **TINY_LSTM)
    assert [path for path in STORE.find(url) if not path.endswith("/.writer")] == []
    STORE.pipe(f"{url}/run.json", b"{}")
    with pytest.raises(glotfit.RunError, match="not a glotfit run"):
        glotfit.train("classify", reviews, out=url, overwrite=True, **TINY_LSTM)


def test_resuming_downloads_each_file_once(job, url, new_machine, monkeypatch):
    stop_at(6, **job, out=url)
    new_machine()
    downloads = []
    get = MemoryFileSystem.get_file

    def counting(files, source, target, **options):
        downloads.append(source)
        return get(files, source, target, **options)

    monkeypatch.setattr(MemoryFileSystem, "get_file", counting)
    glotfit.resume(url)
    assert any("step-" in name for name in downloads)
    assert len(downloads) == len(set(downloads))


def test_a_second_pull_sees_what_has_changed_since_the_first(job, url, new_machine):
    stop_at(6, **job, out=url)
    new_machine()
    run = RunFolder(url)
    with run.lock():
        run.pull()
        STORE.pipe(f"{url}/log.jsonl", b"newer")
        run.pull()
        assert run.log.read_bytes() == b"newer"


def stored(url):
    root = STORE._strip_protocol(url)
    return {path.removeprefix(f"{root}/"): STORE.cat_file(path) for path in STORE.find(url)}


def store_at(url, files):
    STORE.pipe({f"{url}/{name}": content for name, content in files.items()})


def pulled(url):
    remote = Remote(url)
    remote.pull()
    return remote


def write_in_mirror(remote, files):
    for name, content in files.items():
        (remote.mirror / name).parent.mkdir(parents=True, exist_ok=True)
        (remote.mirror / name).write_bytes(content)


def checkpoint(step):
    return {
        f"checkpoints/step-{step:08d}/{name}": b"%d" % step for name in ("state.json", "weights.safetensors")
    }


def test_a_kill_during_a_checkpoints_upload_leaves_the_old_one_or_the_new(url, monkeypatch):
    old = {"run.json": b"{}", "log.jsonl": b"1", **checkpoint(1)}
    new = {"run.json": b"{}", "log.jsonl": b"1 2", **checkpoint(2)}
    store_at(url, old)
    remote = pulled(url)
    write_in_mirror(remote, new)
    for name in checkpoint(1):
        (remote.mirror / name).unlink()

    states, copied = [], []

    def copy_first(method):
        def call(files, *arguments, **options):
            states.append(stored(url))
            if method.__name__ == "cp_file":
                copied.append(arguments[1])
            return method(files, *arguments, **options)

        return call

    with monkeypatch.context() as patch:
        for name in ("put_file", "pipe_file", "cp_file", "rm_file"):
            patch.setattr(MemoryFileSystem, name, copy_first(getattr(MemoryFileSystem, name)))
        remote.push()
    assert copied
    assert not [path for path in copied if "step-" in path]  # a copy of so large a file would be slow

    found = []
    for number, state in enumerate(states):
        store_at(f"{url}-{number}", state)
        successor = pulled(f"{url}-{number}")
        found.append(contents(successor.mirror))
        # The next writer clears away all that the kill left.
        write_in_mirror(successor, {"config.toml": b""})
        successor.push()
        assert stored(successor.url).keys() == {*found[-1], "config.toml", ".writer"}
    assert all(state in (old, new) for state in found)
    assert old in found
    assert new in found


def test_a_writer_that_is_taken_over_during_an_upload_deletes_nothing(url, monkeypatch, new_machine):
    old = {"run.json": b"{}", **checkpoint(1)}
    store_at(url, old)
    remote = pulled(url)
    write_in_mirror(remote, checkpoint(2))
    for name in checkpoint(1):
        (remote.mirror / name).unlink()
    put = MemoryFileSystem.put_file

    def put_and_take_over(files, source, target, **options):
        put(files, source, target, **options)
        STORE.pipe(f"{url}/.writer", b"another machine")

    monkeypatch.setattr(MemoryFileSystem, "put_file", put_and_take_over)
    with pytest.raises(TakenOver):
        remote.push()
    new_machine()
    assert contents(pulled(url).mirror) == old


def test_rows_are_uploaded_and_fetched_when_asked_for_and_tokens_stay_local(url, monkeypatch):
    remote = pulled(url)
    tokens = f"checkpoints/tokens/{'0' * 32}/ids"
    write_in_mirror(remote, {"run.json": b"{}", "rows/train.arrow": b"a", tokens: b"b"})
    remote.push()
    assert stored(url).keys() == {"run.json", "rows/train.arrow", ".writer"}

    downloads = []
    get = MemoryFileSystem.get_file

    def counting(files, source, target, **options):
        downloads.append(source)
        return get(files, source, target, **options)

    monkeypatch.setattr(MemoryFileSystem, "get_file", counting)
    assert not (remote.results() / "rows").exists()
    for with_rows in (True, False, True):
        assert (remote.results(with_rows) / "rows/train.arrow").read_bytes() == b"a"
    assert len(downloads) == 2

    (remote.mirror / "rows/train.arrow").unlink()
    remote.push()
    assert "rows/train.arrow" not in stored(url)
    assert not (remote.results(with_rows=True) / "rows").exists()


def test_a_journal_that_names_no_source_is_finished_and_a_damaged_one_is_refused(url):
    journal = json.dumps({"moved": ["metrics.json"], "removed": ["report.html"]}).encode()
    files = {"run.json": b"{}", "report.html": b"old", ".glotfit-staged/metrics.json": b"new"}
    store_at(url, files | {".glotfit-journal.json": journal})
    remote = pulled(url)
    assert contents(remote.mirror) == {"run.json": b"{}", "metrics.json": b"new"}
    write_in_mirror(remote, {"log.jsonl": b""})
    remote.push()
    assert stored(url).keys() == {"run.json", "metrics.json", "log.jsonl", ".writer"}

    for damaged in (b"{", journal.replace(b"report.html", b"../other/run.json")):
        store_at(url, {".glotfit-journal.json": damaged})
        with pytest.raises(glotfit.RunError, match="is damaged"):
            remote.results()


def test_part_of_a_checkpoint_that_no_journal_hides_is_passed_over(job, whole, url, new_machine):
    stop_at(6, **job, out=url)
    STORE.pipe(f"{url}/checkpoints/step-00000007/weights.safetensors", b"half")
    new_machine()
    assert weight_bytes(glotfit.resume(url)) == weight_bytes(whole)
    assert not STORE.exists(f"{url}/checkpoints/step-00000007/weights.safetensors")
