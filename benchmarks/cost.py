"""The time and memory of one glotfit command, in a process of its own. Linux only."""

import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mb: float
    private_mb: float  # without mapped files, which the system can drop at any time
    output: str


def glotfit(scratch: Path, *arguments: object, until_step_of: Path | None = None) -> Cost:
    """Run the command to its end, or to the first step of a run."""
    command = [sys.executable, "-m", "glotfit", *map(str, arguments)]
    env, peaks = {**os.environ, "GLOTFIT_CACHE": str(scratch / "cache")}, {"VmHWM": 0, "RssAnon": 0}
    log, start = until_step_of and until_step_of / "log.jsonl", time.perf_counter()
    with (
        (scratch / "output").open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=env) as process,
    ):
        while process.poll() is None and not (log and log.exists() and log.stat().st_size):
            for name, size in re.findall(
                r"(VmHWM|RssAnon):\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()
            ):
                peaks[name] = max(peaks[name], int(size))
            time.sleep(0.02)
        failed = process.returncode
        process.kill()
    said = (scratch / "output").read_text()
    if failed:
        raise SystemExit(said)
    cost = Cost(time.perf_counter() - start, peaks["VmHWM"] * 1024e-6, peaks["RssAnon"] * 1024e-6, said)
    shown = " ".join(command[3:]).replace(f"{scratch}/", "")
    print(
        f"{cost.seconds:6.1f} s {cost.peak_mb:6.0f} MB peak {cost.private_mb:6.0f} MB private: {shown}",
        flush=True,
    )
    return cost


def first_step(scratch: Path, *arguments: object) -> Cost:
    run = Path(tempfile.mkdtemp(dir=scratch))
    return glotfit(scratch, "train", *arguments, "--out", run, until_step_of=run)
