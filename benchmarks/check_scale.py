"""Times `glotfit check` on millions of short generated rows, and measures its peak memory.

Run as `python -m benchmarks.check_scale [--rows N]`. It exits 1 if a target is missed.
"""

import argparse
import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MAX_SECONDS = 60
MAX_MEGABYTES = 1000
ALPHABETS = {"en": "etaoinshrdlu", "de": "enisratdhüßä", "ru": "оеаинтсрвлкм", "hi": "कखगचजतदनपमरल"}
LABELS = ("billing", "delivery", "refund", "account", "other")


def write_rows(path: Path, rows: int) -> None:
    """A CSV of id, text, language and label. A text has 4 to 12 words, and one in four needs quotes."""
    rng = random.Random(0)
    words = {
        lang: ["".join(rng.choices(letters, k=rng.randint(2, 8))) for _ in range(5000)]
        for lang, letters in ALPHABETS.items()
    }
    languages = list(words)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(("id", "text", "lang", "label"))
        for number in range(rows):
            lang = rng.choice(languages)
            text = " ".join(rng.choices(words[lang], k=rng.randint(4, 12)))
            writer.writerow((number, text if number % 4 else text + ", ok", lang, rng.choice(LABELS)))


def measure_check(path: Path) -> dict[str, float]:
    """The rows, wall-clock time, processor time and peak resident memory of one `check` in a new process."""
    command = [sys.executable, "-m", "glotfit", "check", "classify", str(path), "--json"]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read() if process.stdout else b""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("glotfit check failed.")
    return {
        "rows": json.loads(output)["rows"],
        "seconds": round(time.perf_counter() - start, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_megabytes": round(usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        write_rows(path, rows)
        result = measure_check(path)
    print(json.dumps(result))
    met = result["seconds"] < MAX_SECONDS and result["peak_megabytes"] < MAX_MEGABYTES
    return 0 if met and result["rows"] == rows else 1


if __name__ == "__main__":
    sys.exit(main())
