"""How `glotfit serve` treats others while one client sends the most costly requests that its limits allow."""

import argparse
import asyncio
import json
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import httpx
import psutil

from benchmarks.serve import GLOTFIT, started, url_of
from glotfit.config.serve import ServeOptions

MODELS = {
    "classifier": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "tagger": "dslim/bert-base-NER",
    "translator": "google-t5/t5-small --task translate --source-lang en --target-lang de",
}
SHORT = {"texts": ["Anna lives in Paris."]}
PROSE = "Maria Lopez wrote from Lisbon that the parcel came late, but the shop in Berlin sent another one. "
MOST_SECONDS = 1
MOST_GROWTH = 2
_LIMITS = ServeOptions.parse({})
_REST_SECONDS = 0.05


def filled(unit: str, size: int = _LIMITS.max_body_bytes) -> str:
    """As much of it as fits into a body of this size."""
    return unit * max(1, (size - 20) // (len(json.dumps(unit, ensure_ascii=False).encode()) - 2))


def costly_requests() -> dict[str, list[list]]:
    """Of each kind, the `texts` that the client keeps sending, each on a connection of its own."""
    share = _LIMITS.max_body_bytes // _LIMITS.max_texts
    return {
        "900,000 numbers": [[1] * 900_000] * 4,
        "5 MB, wrong at its end": [[filled(PROSE), 1]] * 4,
        "5 MB of prose, 8 times": [[filled(PROSE)]] * 8,
        "5 MB of signs and formats": [[filled("a. %s! ")]],
        "5 MB in one word": [[filled("ha")]],
        "5 MB of Chinese": [[filled("今天天气很好")]],
        "2,048 long texts, twice": [[f"{n} {filled(PROSE, share)}" for n in range(_LIMITS.max_texts)]] * 2,
        "2,048 sentences, twice": [[f"{n} {PROSE}" for n in range(_LIMITS.max_texts)]] * 2,
        "every size at once": [[filled(PROSE, 400 << step)] for step in range(9)],
    }


@dataclass
class Seen:
    """What the other client met with."""

    health: list[float] = field(default_factory=list)  # seconds
    short: list[float] = field(default_factory=list)
    megabytes: list[float] = field(default_factory=list)
    statuses: Counter[int] = field(default_factory=Counter)  # of the costly requests that were answered


async def under_load(url: str, pid: int, requests: list[list], seconds: float) -> Seen:
    """The costly client leaves after so many seconds, with its requests unanswered."""
    seen = Seen()
    server = psutil.Process(pid)
    bodies = [
        json.dumps({"texts": own}, ensure_ascii=False, separators=(",", ":")).encode() for own in requests
    ]
    end = time.perf_counter() + seconds

    async def keep_sending(client: httpx.AsyncClient, body: bytes) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while True:
                    headers = {"Content-Type": "application/json"}
                    response = await client.post("/v1/predict", content=body, headers=headers)
                    seen.statuses[response.status_code] += 1

    async def keep_timing(
        client: httpx.AsyncClient, path: str, body: dict | None, times: list[float]
    ) -> None:
        while (began := time.perf_counter()) < end:
            (await client.request("POST" if body else "GET", path, json=body)).raise_for_status()
            times.append(time.perf_counter() - began)
            await asyncio.sleep(_REST_SECONDS)

    async def keep_weighing() -> None:
        while time.perf_counter() < end:
            seen.megabytes.append(server.memory_info().rss / 1e6)
            await asyncio.sleep(_REST_SECONDS)

    async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=None) as client:
        await asyncio.gather(
            *(keep_sending(client, body) for body in bodies),
            keep_timing(client, "/health", None, seen.health),
            keep_timing(client, "/v1/predict", SHORT, seen.short),
            keep_weighing(),
        )
    return seen


def holds(name: str, arguments: str, kinds: dict[str, list[list]], seconds: float) -> bool:
    """Print a line for each kind of request."""
    with started([*GLOTFIT, "serve", *arguments.split(), "--port", "0"]) as process:
        url = url_of(process)
        idle = asyncio.run(under_load(url, process.pid, [], 1))
        idle_megabytes = idle.megabytes[0]
        print(f"{name}, idle: short text {min(idle.short):.2f} s, {idle_megabytes:,.0f} MB", flush=True)
        verdicts = []
        for kind, requests in kinds.items():
            seen = asyncio.run(under_load(url, process.pid, requests, seconds))
            growth = max(seen.megabytes) / idle_megabytes
            verdicts.append(max(seen.health + seen.short) < MOST_SECONDS and growth < MOST_GROWTH)
            print(
                f"  {kind:26} slowest /health {max(seen.health):.2f} s, "
                f"slowest of {len(seen.short):2} short texts {max(seen.short):.2f} s, "
                f"memory {growth:.2f} times, {dict(seen.statuses) or 'unanswered'}"
                f"{'' if verdicts[-1] else '  MISSED'}",
                flush=True,
            )
    return all(verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--serve", action="append", help="a model and flags, in quotes, in place of the three"
    )
    parser.add_argument("--only", default="", help="only the kinds of request with this in their name")
    parser.add_argument("--seconds", type=float, default=3.5, help="for each kind of request")
    args = parser.parse_args()
    models = {own: own for own in args.serve} if args.serve else MODELS
    kinds = {kind: requests for kind, requests in costly_requests().items() if args.only in kind}
    verdicts = [holds(name, arguments, kinds, args.seconds) for name, arguments in models.items()]
    sys.exit(0 if all(verdicts) else "The server did not hold.")


if __name__ == "__main__":
    main()
