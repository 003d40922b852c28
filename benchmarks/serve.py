"""`glotfit serve` on loopback, beside FastAPI calling `pipeline`."""

import argparse
import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil

from benchmarks import jobs
from benchmarks.http_load import Reply, closed_loop, open_loop

GLOTFIT = [sys.executable, "-m", "glotfit"]
PEER = [sys.executable, "-m", "benchmarks.contenders.pipeline_server"]
SHORT_CHARACTERS = 160
TEXTS = 200
CLIENTS = 32
OVERLOAD = 10
# In bf16, a probability may depend a little on the other texts of its batch.
TOLERANCE = 0.02


@contextmanager
def started(command: list[str]) -> Iterator[subprocess.Popen[str]]:
    """A server, which prints its URL when it is ready."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def url_of(process: subprocess.Popen[str]) -> str:
    return process.stdout.readline().strip() or sys.exit(f"{' '.join(process.args)} did not start")


def milliseconds(replies: list[Reply], percentile: int) -> float:
    return 1000 * float(np.percentile([reply.seconds for reply in replies], percentile))


def throughput(urls: dict[str, str], texts: list[str], seconds: float, repeats: int) -> dict[str, float]:
    """Each server's median requests a second. The servers take turns."""
    rates = defaultdict(list)
    replies = defaultdict(list)
    for name, url in urls.items():
        asyncio.run(closed_loop(url, texts, 4, seconds / 8))  # to warm it up
        _, alone = asyncio.run(closed_loop(url, texts, 1, seconds / 4))
        print(f"{name}, 1 client: median {milliseconds(alone, 50):.1f} ms", flush=True)
    for name, url in list(urls.items()) * repeats:
        rate, own = asyncio.run(closed_loop(url, texts, CLIENTS, seconds))
        if failed := Counter(reply.status for reply in own if reply.status != 200):
            sys.exit(f"{name} failed: {failed}")
        rates[name].append(rate)
        replies[name] += own
    for name, own in replies.items():
        print(
            f"{name}, {CLIENTS} clients: {statistics.median(rates[name]):.1f} requests/s "
            f"({min(rates[name]):.1f} to {max(rates[name]):.1f}), "
            f"median {milliseconds(own, 50):.0f} ms, 99th percentile {milliseconds(own, 99):.0f} ms",
            flush=True,
        )
    return {name: statistics.median(own) for name, own in rates.items()}


def probabilities(row: dict) -> list[float]:
    return [value for name, value in row.items() if name.startswith("p_")]


def overload(url: str, pid: int, texts: list[str], expected: np.ndarray, rate: float, seconds: float) -> None:
    """Every request must get a 429 or the answer of `predict`, which is `expected`."""
    server = psutil.Process(pid)
    megabytes: list[float] = []
    replies = asyncio.run(
        open_loop(url, texts, rate, seconds, lambda: megabytes.append(server.memory_info().rss / 1e6))
    )
    answered = [reply for reply in replies if reply.status == 200]
    refused = [reply for reply in replies if reply.status == 429]
    found = np.array([probabilities(json.loads(reply.body)["results"][0]) for reply in answered])
    error = np.abs(found - expected[[reply.text for reply in answered]]).max()
    # The same check on answers that are dealt to the wrong requests shows what it can catch.
    mixed_up = np.abs(np.roll(found, 1, 0) - expected[[reply.text for reply in answered]]).max(1)
    print(
        f"{len(replies):,} requests in {seconds:.0f} s: {dict(Counter(own.status for own in replies))}\n"
        f"answers differ from predict's by at most {error:.4f}; "
        f"{(mixed_up > TOLERANCE).mean():.0%} of swapped answers would differ by over {TOLERANCE}\n"
        f"median answer {milliseconds(answered, 50):.0f} ms, refusal {milliseconds(refused, 50):.1f} ms\n"
        f"resident MB, every 10 s: {[round(own) for own in megabytes[::10] + megabytes[-1:]]}",
        flush=True,
    )
    if len(answered) + len(refused) < len(replies) or error > TOLERANCE:
        sys.exit("Some request got neither its own answer nor a 429.")


def load(args: argparse.Namespace, texts: list[str], data: Path) -> None:
    variants = {"glotfit": [str(args.run)]} | {f"glotfit {own}": own.split() for own in args.also}
    with ExitStack() as stack:
        ours = {
            name: stack.enter_context(started([*GLOTFIT, "serve", *words, "--port", "0"]))
            for name, words in variants.items()
        }
        peer = url_of(stack.enter_context(started([*PEER, str(args.run / "model")])))
        urls = {name: f"{url_of(process)}/v1/predict" for name, process in ours.items()}
        urls |= {f"pipeline, {route}": f"{peer}/{route}" for route in ("threads", "serial")}
        rates = throughput(urls, texts, args.seconds, args.repeats)
        best_peer = max(rate for name, rate in rates.items() if name not in ours)
        print(
            f"glotfit has {rates['glotfit'] / best_peer:.2f} times the requests of the faster peer",
            flush=True,
        )

        if args.overload_seconds:
            rows = subprocess.check_output([*GLOTFIT, "predict", args.run, data], text=True).splitlines()
            expected = np.array([probabilities(json.loads(row)) for row in rows])
            rate = OVERLOAD * rates["glotfit"]
            overload(urls["glotfit"], ours["glotfit"].pid, texts, expected, rate, args.overload_seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--run", type=Path, required=True, help="a classifier's run")
    parser.add_argument("--also", action="append", default=[], help="further arguments of serve, in quotes")
    parser.add_argument("--seconds", type=float, default=5, help="of each server's turn")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--overload-seconds", type=float, default=60)
    args = parser.parse_args()
    comments = [row["text"] for row in jobs.jigsaw_rows(args.data, test=True)]
    texts = [text for text in comments if len(text) <= SHORT_CHARACTERS][:TEXTS]
    with tempfile.TemporaryDirectory() as scratch:
        data = jobs.write_records(Path(scratch, "texts.jsonl"), [{"text": text} for text in texts])
        load(args, texts, data)


if __name__ == "__main__":
    main()
