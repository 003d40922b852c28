"""`--threads`, its default, and how the threads wait."""

import ctypes
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import threadpoolctl
import torch

import glotfit
from glotfit.commands import torch_model
from glotfit.engine import threads
from tests.support import assert_resumes_exactly, stop_at


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Makes a machine of 64 cores, 16 of them allowed, with these cgroup files."""

    def make(own, files):
        for name, text in {"own": own, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.setattr(threads, "_CGROUPS", tmp_path)
        monkeypatch.setattr(threads, "_OWN_CGROUPS", tmp_path / "own")
        monkeypatch.setattr(os, "cpu_count", lambda: 64)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)

    return make


@pytest.fixture
def threads_seen():
    """How many threads torch had in each forward pass that looked up tokens."""
    seen = set()

    def note(module, _):
        if isinstance(module, torch.nn.Embedding):
            seen.add(torch.get_num_threads())

    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        yield seen


@pytest.mark.parametrize(
    ("own", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/a.slice/b", {"a.slice/cpu.max": "300000 100000", "a.slice/b/cpu.max": "max 100000"}, 3),
        ("0::/a.slice/b", {"other/cpu.max": "100000 100000", "cpu.max": "3200000 100000"}, 16),
        ("2:cpu,cpuacct:/j", {"cpu/j/cpu.cfs_quota_us": "50000", "cpu/j/cpu.cfs_period_us": "100000"}, 1),
        ("2:cpu:/docker/x", {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_the_cores_follow_the_affinity_and_every_quota_above(machine, own, files, cores):
    machine(own, files)
    assert threads.usable_cores() == cores


def test_a_quota_limits_training_and_a_loaded_model(machine, classify, threads_seen):
    machine("0::/", {"cpu.max": "100000 100000"})
    with threads.torch_threads(3, cores=3):
        glotfit.load(classify(max_steps=1))(["red cat"])
        assert torch.get_num_threads() == 3
    assert threads_seen == {1}


def test_the_setting_holds_for_one_command(classify, reviews, threads_seen):
    before = torch.get_num_threads(), dict(os.environ)
    run = classify(max_steps=1, threads=3)
    glotfit.predict(run, reviews, threads=3)
    glotfit.evaluate(run, reviews, threads=3)
    glotfit.load(run, threads=3)(["red cat"])
    assert threads_seen == {3}
    assert (torch.get_num_threads(), dict(os.environ)) == before


@pytest.mark.skipif(sys.platform != "linux", reason="GNU OpenMP")
def test_released_workers_end_and_start_again():
    def running_threads():
        return {thread.id for thread in psutil.Process().threads()}

    if hasattr(ctypes.CDLL(None), "__kmpc_fork_call"):
        pytest.skip("Intel's and LLVM's OpenMP only put their threads to sleep")
    with threads.torch_threads(3, cores=3):
        threads.release_workers()
        before = running_threads()
        torch.ones(1 << 20).exp()
        workers = running_threads() - before
        assert len(workers) >= 2

        threads.release_workers()
        assert torch.ones(1 << 20).sum() == 1 << 20
        assert torch.get_num_threads() == 3
        assert len(running_threads() - before - workers) >= 2


def test_only_a_thread_that_calls_a_model_again_and_again_keeps_its_workers(classify, monkeypatch):
    releases = []
    monkeypatch.setattr(torch_model, "release_workers", lambda: releases.append(None))
    model = glotfit.load(classify(max_steps=1))

    def releases_after_call():
        releases.clear()
        model(["red cat"])
        return bool(releases)

    assert [releases_after_call() for _ in range(3)] == [True, False, False]
    with ThreadPoolExecutor(1) as other:
        assert other.submit(releases_after_call).result()
    assert releases_after_call()


def test_it_holds_for_numpy_too():
    with threads.using_threads(3):
        pools = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
    assert {pool["num_threads"] for pool in pools} <= {3}


def test_a_run_resumes_with_its_threads_and_to_the_bit(encoder, reviews, tmp_path, threads_seen):
    options = {"model": encoder(), "max_steps": 4, "batch_size": 8, "threads": 2}
    assert_resumes_exactly(tmp_path, 2, "classify", reviews, **options)
    assert threads_seen == {2}

    stop_at(2, "classify", reviews, out=tmp_path / "moved", **options)
    threads_seen.clear()
    glotfit.resume(tmp_path / "moved", threads=1)
    assert threads_seen == {1}
