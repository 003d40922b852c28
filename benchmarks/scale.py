"""Time and memory as the data or the batch grows. Exits 1 if a limit is passed. Linux only."""

import argparse
import csv
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks import jobs

ALPHABETS = {"en": "etaoinshrdlu", "de": "enisratdhüßä", "ru": "оеаинтсрвлкм", "hi": "कखगचजतदनपमरल"}
LABELS = ("billing", "delivery", "refund", "account", "other")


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


def short_rows(scratch: Path, count: int) -> Path:
    """A CSV of id, text, language and label. A text has 4 to 12 words, and one in four needs quotes."""
    path, rng = scratch / f"{count}.csv", random.Random(0)
    if path.exists():
        return path
    words = {
        lang: ["".join(rng.choices(letters, k=rng.randint(2, 8))) for _ in range(5000)]
        for lang, letters in ALPHABETS.items()
    }
    languages = list(words)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(("id", "text", "lang", "label"))
        for number in range(count):
            lang = rng.choice(languages)
            text = " ".join(rng.choices(words[lang], k=rng.randint(4, 12)))
            writer.writerow((number, text if number % 4 else text + ", ok", lang, rng.choice(LABELS)))
    return path


def check(scratch: Path, data: Path | None) -> bool:
    """2 million rows are checked in under a minute and 1 GB."""
    cost = glotfit(scratch, "check", "classify", short_rows(scratch, 2_000_000), "--json")
    return json.loads(cost.output)["rows"] == 2_000_000 and cost.seconds < 60 and cost.peak_mb < 1000


def start(scratch: Path, data: Path | None) -> bool:
    """Ten times the rows start within 300 MB, and a second start reuses the token cache."""
    few, many, again = (
        first_step(scratch, "classify", short_rows(scratch, n * 200_000)) for n in (1, 10, 10)
    )
    return many.private_mb < few.private_mb + 300 and "Reusing the token cache" in again.output


def rows(scratch: Path, data: Path | None) -> bool:
    """An epoch of ten times the rows takes at most 11 times as long, and within 100 MB of the memory."""
    costs, seconds = [], []
    for count in (640, 6400):
        run, options = scratch / f"epoch{count}", ("--valid", "none", "--epochs", 1, "--batch-size", 32)
        costs.append(
            glotfit(scratch, "train", "classify", short_rows(scratch, count), *options, "--out", run)
        )
        seconds.append(json.loads((run / "metrics.json").read_text())["train"]["seconds"])
    print(f"The steps took {seconds[0]:.1f} s and {seconds[1]:.1f} s.")
    return seconds[1] <= 11 * seconds[0] and costs[1].private_mb < costs[0].private_mb + 100


def evaluate(scratch: Path, data: Path | None) -> bool:
    """Scoring 20,000 rows takes within 100 MB of the memory for 200."""
    run = scratch / "scorer"
    glotfit(
        scratch,
        "train",
        "classify",
        short_rows(scratch, 200),
        "--model",
        "lstm",
        "--max-steps",
        1,
        "--out",
        run,
    )
    few, many = (glotfit(scratch, "evaluate", run, short_rows(scratch, count)) for count in (200, 20_000))
    return many.peak_mb < few.peak_mb + 100


def corpus(scratch: Path, data: Path | None) -> bool:
    """A language model starts on one file of 200 MB within 100 MB of its memory for 20 MB."""
    costs, rng = [], random.Random(0)
    for megabytes in (20, 200):
        path = scratch / f"{megabytes}MB.txt"
        with path.open("w") as file:
            file.writelines(rng.randbytes(50).hex() + "\n" for _ in range(megabytes * 10_000))
        costs.append(first_step(scratch, "lm", path))
    return costs[1].private_mb < costs[0].private_mb + 100


def batch(scratch: Path, data: Path | None) -> bool:
    """A batch of 1,024 pairs takes at most 1.2 times the peak memory of a batch of 64."""
    if data is None:
        raise SystemExit("The batch measurement needs --data.")
    options = "embed", jobs.multi30k(data, scratch, 1024), "--valid", "none"
    small, large = (
        glotfit(
            scratch,
            "train",
            *options,
            "--batch-size",
            size,
            "--max-steps",
            2,
            "--out",
            scratch / f"batch{size}",
        )
        for size in (64, 1024)
    )
    return large.peak_mb <= 1.2 * small.peak_mb


MEASUREMENTS: dict[str, Callable[[Path, Path | None], bool]] = {
    measure.__name__: measure for measure in (check, start, rows, evaluate, corpus, batch)
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="folder with the public data sets")
    parser.add_argument("--only", nargs="+", choices=MEASUREMENTS, default=list(MEASUREMENTS))
    args, missed = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.only:
            met = MEASUREMENTS[name](Path(scratch), args.data)
            print(f"{'Met' if met else 'MISSED'}: {MEASUREMENTS[name].__doc__}\n", flush=True)
            missed += not met
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
