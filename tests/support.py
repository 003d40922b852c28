"""Helpers that tests share."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file

import glotfit
from glotfit.commands.request import scratch_folders, training_request
from glotfit.commands.training import setup
from glotfit.commands.training.trainer import Trainer
from glotfit.engine.distributed.group import Group
from glotfit.engine.precision import training_runtime
from glotfit.report.log import Log
from glotfit.report.terminal.screen import Screen
from glotfit.tasks import run_settings, task_spec

GLOTFIT = [sys.executable, "-m", "glotfit"]
RANKS = Path(__file__).parent / "engine/ranks.py"
# The cheapest classifier to train.
TINY_LSTM = {"model": "lstm", "hidden_size": 8, "embedding_size": 8, "max_steps": 4, "precision": "fp32"}


def flags(settings):
    return [word for name, value in settings.items() for word in (f"--{name.replace('_', '-')}", str(value))]


def offered(job):
    """Without the settings that its task has no use for."""
    return {name: value for name, value in job.items() if name not in task_spec(job["task"]).settings.unused}


def contents(folder):
    """Every file under the folder but the lock, by its relative name."""
    paths = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@contextmanager
def states_after_a_kill(folder, copies):
    """Yield a list that gains a copy of the folder before each rename or removal: what a kill would leave."""
    states, copying = [], []

    def copy_first(function):
        def call(*arguments, **options):
            if not copying:
                copying.append(True)
                states.append(shutil.copytree(folder, copies / str(len(states)), symlinks=True))
                copying.clear()
            return function(*arguments, **options)

        return call

    with ExitStack() as stack:
        for name in ("rename", "replace", "unlink"):
            stack.enter_context(mock.patch.object(os, name, copy_first(getattr(os, name))))
        yield states


@contextmanager
def read_only(folder):
    """Take away the permission to write. Root has it anyway, so this also sees that nothing was written."""

    def state():
        return {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}

    modes = {path: path.stat().st_mode for path in state()}
    before = state()
    try:
        for path, mode in modes.items():
            path.chmod(mode & ~0o222)
        yield
    finally:
        for path, mode in modes.items():
            path.chmod(mode)
    assert state() == before


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


def logged(run, event="step"):
    return [line for line in read_jsonl(Path(run, "log.jsonl")) if line["event"] == event]


def losses(run):
    return [line["loss"] for line in logged(run)]


def weights(run):
    return load_file(Path(run, "model/model.safetensors"))


def weight_bytes(run):
    return [path.read_bytes() for path in sorted(Path(run, "model").rglob("*.safetensors"))]


def roughly(answer):
    """`pytest.approx` alone does not look into a list of spans."""
    if isinstance(answer, dict):
        return {name: roughly(value) for name, value in answer.items()}
    if isinstance(answer, list):
        return [roughly(value) for value in answer]
    return pytest.approx(answer, abs=1e-4)


def run_snippet(run, texts):
    """Run the code in the model's card, and return its variables."""
    code = re.findall(r"```python\n(.*?)```", Path(run, "model/README.md").read_text(), re.DOTALL)[-1]
    assert "import glotfit" not in code
    variables = {"folder": str(Path(run, "model")), "texts": texts}
    exec(code, variables)
    return variables


def signal_after(step):
    """What takes the place of `Log.show`, to send a real SIGTERM after `step`."""
    show = Log.show

    def show_and_signal(log, event):
        show(log, event)
        if type(event).__name__ == "Stepped" and event.step == step:
            os.kill(os.getpid(), signal.SIGTERM)

    return show_and_signal


def stop_at(step, task, data, **options):
    """Train until a signal stops the run."""
    with mock.patch.object(Log, "show", signal_after(step)), pytest.raises(glotfit.Interrupted) as stopped:
        glotfit.train(task, data, **options)
    return stopped.value


def assert_resumes_exactly(folder, step, task, data, **options):
    whole = glotfit.train(task, data, out=folder / "whole", **options)
    assert step < whole.metrics["train"]["steps"]
    stop_at(step, task, data, out=folder / "parts", **options)
    parts = glotfit.resume(folder / "parts")
    assert weight_bytes(parts) == weight_bytes(whole)
    assert losses(parts) == losses(whole)
    assert [line["step"] for line in logged(parts, "evaluation")] == [
        line["step"] for line in logged(whole, "evaluation")
    ]
    return whole


@contextmanager
def prepared(task, data, quiet=True, **options):
    """A run that is ready for its first step, with its insides open to the test."""
    with scratch_folders() as scratch:
        request = training_request({"task": task, "data": data, **options}, scratch)
        runtime, screen = training_runtime(request.settings, Group()), Screen(quiet=quiet)
        setup.train_job(request, Group(), scratch.work, screen)
        yield Trainer(request.run, run_settings(request.run), runtime, screen)


def start_until_step(arguments, run, step):
    """Start the command, and return its process once the log has reached `step`."""
    process = subprocess.Popen([*GLOTFIT, *map(str, arguments)], stderr=subprocess.PIPE, text=True)
    log, deadline = Path(run, "log.jsonl"), time.monotonic() + 300
    while not (log.exists() and f'"step": {step},' in log.read_text()):
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return process


def on_loopback():
    return {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def write_calls(folder, calls):
    """The file that `RANKS` reads: pairs of a function's name and its keywords."""
    (folder / "calls.json").write_text(json.dumps(calls, default=str))
    return folder / "calls.json"


def run_calls(folder, calls):
    """Make the calls in two processes, under torchrun."""
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    loopback = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    command = [*launcher, *loopback, RANKS, write_calls(folder, calls)]
    done = subprocess.run(command, env=on_loopback(), capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-7000:]
    return done


def train_in_little_memory(tokens, job, rank=None, error=torch.OutOfMemoryError):
    """Train where looking up more than `tokens` at once runs out of memory: in every process, or in one."""

    def limit(module, arguments):
        looks_up = isinstance(module, torch.nn.Embedding) and module.embedding_dim > 4  # not T5's distances
        if looks_up and arguments[0].numel() > tokens and os.environ.get("RANK") == rank:
            raise error

    with torch.nn.modules.module.register_module_forward_pre_hook(limit):
        return glotfit.train(**job)
