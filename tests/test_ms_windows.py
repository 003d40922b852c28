"""The rules of Microsoft Windows, emulated on Linux."""

import gc
import glob
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import glotfit
from glotfit.data.sources import listing
from glotfit.engine.distributed.launch import in_workers
from glotfit.errors import Interrupted
from tests.tiny import parallel_rows

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the emulation reads /proc")


@pytest.fixture
def mapped_files_are_locked(monkeypatch):
    """Windows cannot delete, rename or replace a file that is mapped, nor rename a folder that holds one."""

    def refusing(function):
        def call(*paths, dir_fd=None, **options):
            mapped = os.fsdecode(Path("/proc/self/maps").read_bytes())  # a name need not be UTF-8
            folder = Path.cwd() if dir_fd is None else Path(f"/proc/self/fd/{dir_fd}").readlink()
            for path in paths:
                if f" {folder / path}\n" in mapped or f" {folder / path}/" in mapped:
                    refused.append(str(folder / path))
                    raise PermissionError(13, "The file is being used by another process", str(path))
            return function(*paths, **options, **({} if dir_fd is None else {"dir_fd": dir_fd}))

        return call

    refused = []
    for name in ("rename", "replace", "unlink", "remove"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))
    # transformers reads its weights without mapping them where it finds Windows, and Windows has no swap.
    windows = SimpleNamespace(**vars(sys) | {"platform": "win32"})
    monkeypatch.setattr("transformers.modeling_utils.sys", windows)
    monkeypatch.setattr("glotfit.models.loading.bare.sys", windows)
    monkeypatch.setattr("glotfit.storage.disk.sys", windows)
    gc.disable()  # a file must be let go of in time, and not by chance
    yield
    gc.enable()
    assert refused == []


def test_a_trimmed_export_removes_its_scratch_files(classify, tmp_path, mapped_files_are_locked):
    exported = glotfit.export(classify(head="mean"), format="hf", trim=True, out=tmp_path / "small")
    assert (exported / "model.safetensors").is_file()


@pytest.mark.parametrize("options", [{}, {"model": "lstm", "hidden_size": 8}], ids=["transformer", "lstm"])
def test_a_run_goes_on_while_its_model_is_loaded(classify, mapped_files_are_locked, options):
    run = classify(epochs=None, max_steps=2, **options)
    model = glotfit.load(run)
    before = model(["red cat"])
    assert glotfit.resume(run, max_steps=4).metrics["train"]["steps"] == 4
    assert model(["red cat"]) == before


def test_a_run_with_a_teachers_vectors_is_overwritten(encoder, tmp_path, mapped_files_are_locked):
    job = {
        "model": encoder(),
        "teacher": encoder(),
        "source_lang": "en",
        "target_lang": "de",
        "valid": "none",
    }
    glotfit.train("embed", parallel_rows(9), **job, max_steps=1, out=tmp_path)
    run = glotfit.train("embed", parallel_rows(9), **job, max_steps=2, out=tmp_path, overwrite=True)
    assert run.metrics["train"]["steps"] == 2


@pytest.mark.parametrize("typed", ["data/{lang}/train.txt", r"data\{lang}\train.txt"])
def test_lang_matches_whichever_slashes_are_typed(tmp_path, monkeypatch, typed):
    monkeypatch.chdir(tmp_path)
    for lang in ("de", "en"):
        Path("data", lang).mkdir(parents=True)
        Path("data", lang, "train.txt").touch()

    def windows_glob(pattern):
        return [path.replace("/", "\\") for path in glob.glob(pattern.replace("\\", "/"))]  # noqa: PTH207

    monkeypatch.setattr(listing, "glob", SimpleNamespace(glob=windows_glob, escape=glob.escape))
    monkeypatch.setattr(listing, "os", SimpleNamespace(**vars(os) | {"sep": "\\"}))
    assert listing.lang_matches(typed) == {"de": "data/de/train.txt", "en": "data/en/train.txt"}
    assert list(listing.with_prefix("data/de/train")) == ["train.txt"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_a_worker_without_being_sent_to_it(tmp_path, monkeypatch, number):
    def only_kills(worker, number):
        if number != signal.SIGKILL:
            raise ValueError(f"Unsupported signal: {number}")
        send_signal(worker, number)

    def signal_once_ready():
        while not (tmp_path / "ready").exists():
            time.sleep(0.01)
        os.kill(os.getpid(), number)

    send_signal = subprocess.Popen.send_signal
    monkeypatch.setattr(subprocess.Popen, "send_signal", only_kills)
    threading.Thread(target=signal_once_ready, daemon=True).start()
    work = f"""
import pathlib, signal, time
try:
    pathlib.Path({str(tmp_path / "ready")!r}).touch()
    time.sleep(60)
except KeyboardInterrupt as stop:
    number = getattr(stop, "signal_number", signal.SIGINT)
    pathlib.Path({str(tmp_path / "got")!r}).write_text(str(int(number)))
    raise
"""
    with pytest.raises(Interrupted):
        in_workers(1, exec, work)
    assert (tmp_path / "got").read_text() == str(int(number))
