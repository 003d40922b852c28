"""Kills, full disks and failed downloads: each gets a clear message and harms nothing saved."""

import ctypes
import errno
import http.server
import os
import random
import resource
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path
from unittest import mock

import pytest

import glotfit
from glotfit.cli import main
from glotfit.engine import checkpoints
from tests.support import GLOTFIT, logged, losses, start_until_step, stop_at, weight_bytes


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def workers_of(process):
    found = subprocess.run(["pgrep", "-P", str(process.pid)], capture_output=True, text=True, check=True)
    return [int(pid) for pid in found.stdout.split()]


@pytest.fixture
def command(encoder, reviews, tmp_path):
    def arguments(name, options):
        fixed = [
            "train",
            "classify",
            reviews,
            "--model",
            encoder(),
            "--batch-size",
            8,
            "--out",
            tmp_path / name,
        ]
        return [*map(str, fixed), *options.split()]

    return arguments


@pytest.mark.slow
def test_a_killed_worker_a_killed_parent_and_a_signal(command, tmp_path):
    options, run = "--epochs 20 --save-every 4 --processes 2", tmp_path / "run"
    for step, victim in ((10, "worker"), (50, "parent"), (90, "signal")):
        process = start_until_step(command("run", options), run, step)
        workers = workers_of(process)
        assert len(workers) == 2
        os.kill(workers[1] if victim == "worker" else process.pid, 15 if victim == "signal" else 9)
        said = process.communicate(timeout=60)[1]  # the workers hold the pipe, so they have ended too
        deadline = time.monotonic() + 30
        while any(map(alive, workers)):
            assert time.monotonic() < deadline
        assert "Traceback" not in said
        if victim == "worker":
            assert process.returncode == 2
            assert "was ended by SIGKILL" in said
        elif victim == "signal":
            assert process.returncode == 143
            assert said.count(f"glotfit resume {run}") == 1
    assert main(["resume", str(run)]) == main(command("whole", options)) == 0
    assert weight_bytes(run) == weight_bytes(tmp_path / "whole")
    assert losses(run) == losses(tmp_path / "whole")


@pytest.mark.full
def test_twenty_kills(command, tmp_path):
    options, run, chance = (
        "--epochs 50 --save-every 2 --ema 0.9 --balance label",
        tmp_path / "run",
        random.Random(0),
    )
    during_a_save = 0
    for kill in range(20):
        process = start_until_step(command("run", options), run, 20 * kill + chance.randrange(1, 10))
        if kill % 2:
            time.sleep(chance.random() / 50)
        else:
            while process.poll() is None and not any(run.glob("checkpoints/.step-*.partial/*")):
                pass
        process.kill()
        process.communicate()
        assert process.returncode == -signal.SIGKILL
        during_a_save += any(run.glob("checkpoints/.step-*.partial"))
    assert during_a_save >= 3
    assert main(command("run", options)) == main(command("whole", options)) == 0
    assert weight_bytes(run) == weight_bytes(tmp_path / "whole")
    for event in ("step", "evaluation"):
        lines = [[line | {"seconds": 0} for line in logged(r, event)] for r in (run, tmp_path / "whole")]
        assert lines[0] == lines[1]


def fill_the_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))


def obey_permissions():
    """Root would write anyway, so give up that capability."""
    ctypes.CDLL(None).prctl(24, 1)  # PR_CAPBSET_DROP, CAP_DAC_OVERRIDE


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["full disk", "full disk under two processes", "read-only folder"])
def test_a_failed_write(encoder, reviews, tmp_path, fault):
    settings, run = {"model": encoder(), "epochs": 2, "batch_size": 8}, tmp_path / "run"
    stop_at(4, "classify", reviews, out=run, **settings)
    if fault == "read-only folder":
        (run / "checkpoints").chmod(0o555)
    done = subprocess.run(
        [*GLOTFIT, "resume", run, *["--processes", "2"] * ("two" in fault)],
        capture_output=True,
        text=True,
        preexec_fn=fill_the_disk if "full" in fault else obey_permissions,
    )
    (run / "checkpoints").chmod(0o755)
    assert done.returncode == 2
    assert f"Cannot write {run}/checkpoints" in done.stderr
    assert "Traceback" not in done.stderr
    assert sorted(path.name for path in (run / "checkpoints").iterdir()) == [
        "start",
        "step-00000004",
        "tokens",
    ]
    whole = glotfit.train("classify", reviews, out=tmp_path / "whole", **settings)
    assert weight_bytes(glotfit.resume(run, processes=1)) == weight_bytes(whole)


def test_checkpoints_that_will_not_fit_are_announced(classify, tmp_path, capsys):
    classify("few")
    assert "MB free" not in capsys.readouterr().err
    classify("many", keep_checkpoints=shutil.disk_usage(tmp_path).free // 100_000)
    said = capsys.readouterr().err
    assert said.index("MB free") < said.index("step 1/")


@pytest.mark.slow
def test_a_failed_download_spares_the_run_that_was_to_be_replaced(classify, reviews, tmp_path):
    class Broken(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(403)

    run = classify()
    before = weight_bytes(run)
    with http.server.HTTPServer(("127.0.0.1", 0), Broken) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        done = subprocess.run(
            [*GLOTFIT, "train", "classify", reviews, "--model", "some/model", "--out", run, "--overwrite"],
            env=os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path)},
            capture_output=True,
            text=True,
        )
        hub.shutdown()
    assert done.returncode == 2
    assert "Cannot get the model 'some/model'" in done.stderr
    assert "Traceback" not in done.stderr
    assert weight_bytes(glotfit.resume(run)) == before


@pytest.mark.parametrize("stage", [{}, {"folds": 2}, {"unlabelled": [{"text": "red cat"}]}], ids=str)
def test_after_a_full_disk_at_the_first_checkpoint_the_command_can_be_repeated(classify, tmp_path, stage):
    full = OSError(errno.ENOSPC, "No space left on device")
    with (
        mock.patch.object(checkpoints, "write_tensors", side_effect=full),
        pytest.raises(glotfit.RunError, match="No space left"),
    ):
        classify(max_steps=2, **stage)
    assert not (tmp_path / "run").exists()
    (tmp_path / "run/checkpoints/fold-1").mkdir(parents=True)  # as a kill at that moment leaves it
    assert classify(max_steps=2, **stage).metrics["train"]["steps"] == 2
