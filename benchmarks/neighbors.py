"""The measurements of `search` and `dedupe` in benchmarks/scale.py.

They time whole commands with a static student of the default model, which embeds so fast that the search
shows in the time. Each text is two random captions of Multi30k, and each query a caption of its
validation file. Run by itself, this times `search` at any size, and its peers.
"""

import argparse
import json
import os
import random
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean, median, quantiles
from typing import TypeVar
from unittest.mock import patch

import numpy as np

from benchmarks.cost import glotfit
from glotfit import load
from glotfit.commands.model import LoadedModel
from glotfit.commands.searcher import Searcher
from glotfit.config.models import DEFAULT_ENCODER
from glotfit.config.search import SearchOptions
from glotfit.report.terminal.screen import Screen
from glotfit.vectors.neighbors import Neighbors, exact_search, recall_of

Result = TypeVar("Result")

SEARCHED_ROWS = 1_000_000
QUERIES = 100
DEDUPED_ROWS = 30_000
THRESHOLD = 0.99


def captions(data: Path | None, name: str) -> list[str]:
    if data is None:
        raise SystemExit("The search and dedupe measurements need --data.")
    return (data / "multi30k" / name).read_text(encoding="utf-8").splitlines()


def written(path: Path, texts: list[str]) -> Path:
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def joined(lines: list[str], count: int) -> list[str]:
    rng = random.Random(count)
    return [" ".join(rng.sample(lines, 2)) for _ in range(count)]


def student(scratch: Path, data: Path | None) -> Path:
    run = scratch / "static"
    if not run.exists():
        texts = written(scratch / "teaching.jsonl", captions(data, "train.en")[:500])
        glotfit(
            scratch, "distill", DEFAULT_ENCODER, texts, "--student", "static", "--max-steps", 1, "--out", run
        )
    return run


def timed(work: Callable[[], Result]) -> tuple[float, Result]:
    """The CPU seconds of this process and its children, which other work on the machine changes least."""
    before = sum(os.times()[:4])
    result = work()
    return sum(os.times()[:4]) - before, result


def latencies(ask: Callable[[str], Result], queries: list[str]) -> tuple[str, float, list[Result]]:
    """For one query at a time: the milliseconds as a phrase, their 95th percentile, and the answers."""
    ask(queries[0])
    times = []
    answers = []
    for query in queries:
        before = time.process_time()
        answers.append(ask(query))
        times.append(1000 * (time.process_time() - before))
    slow = quantiles(times, n=20)[-1]
    return f"{median(times):.1f} ms a query, and {slow:.1f} at the 95th percentile", slow, answers


def served(run: Path, corpus: Path, queries: list[str]) -> bool:
    """What a server does for a request, without HTTP. A hit is right if it scores as a true one does."""
    options = SearchOptions.parse({})
    model = LoadedModel.open(run, options)
    searcher, exact = (Searcher.open(model, [str(corpus)], options, Screen()) for _ in range(2))
    for segment in exact._index.segments:
        segment.sketches = None  # so that every passage is a candidate

    met = True
    for match, filters in [("both", {}), ("vectors", {}), ("keywords", {}), ("both", {"shelf": ["3"]})]:
        ask = partial(searcher.search, filters=filters, match=match)
        said, slow, found = latencies(lambda query, ask=ask: ask([query])[0], queries)
        true = exact.search(queries, filters=filters, match=match)
        recall = fmean(
            hit["score"] >= best[-1]["score"] - 1e-5
            for own, best in zip(found, true, strict=True)
            for hit in own
        )
        print(
            f"--match {match}{', a tenth of the rows' * bool(filters)}: {said}; recall@10 {recall:.3f}",
            flush=True,
        )
        met &= match != "both" or (slow < 50 and recall >= 0.95)
    return met


def search(scratch: Path, data: Path | None, rows: int = SEARCHED_ROWS) -> bool:
    """A million texts: 50 ms a query at a recall of 0.95, a second more if cold, a twentieth to update."""
    run = student(scratch, data)
    texts = joined(captions(data, "train.en"), rows)
    queries = captions(data, "val.en")[:QUERIES]

    def corpus(name: str, own: list[str]) -> Path:
        lines = (json.dumps({"text": text, "shelf": number % 10}) for number, text in enumerate(own))
        (scratch / name).write_text("\n".join(lines) + "\n")
        return scratch / name

    def command(path: Path) -> float:
        return timed(lambda: glotfit(scratch, "search", run, path, "--query", queries[0]))[0]

    small, large = corpus("few.jsonl", texts[:100]), corpus("many.jsonl", texts)
    build = command(large)
    command(small)
    cold_small, cold_large = (min(command(path) for _ in range(3)) for path in (small, large))
    texts[::100] = joined(captions(data, "train.en"), len(texts[::100]))
    update = command(corpus("many.jsonl", texts))
    print(
        f"CPU seconds: {build:.1f} to build, and {update:.1f} to update 1%, which is 1/{build / update:.1f}."
    )
    print(f"A cold command takes {cold_large:.2f}, and {cold_small:.2f} with 100 texts.", flush=True)
    with patch.dict(os.environ, GLOTFIT_CACHE=str(scratch / "cache")):
        is_fast = served(run, large, queries)
    return is_fast and cold_large < cold_small + 1 and update < build / 20


def peers(scratch: Path, data: Path | None, rows: int) -> None:
    """The two halves of a script: bm25s, and USearch over the student's vectors. Each has its defaults."""
    import bm25s
    from usearch.index import Index

    texts = joined(captions(data, "train.en"), rows)
    queries = captions(data, "val.en")[:QUERIES]
    tokenize = partial(bm25s.tokenize, show_progress=False)
    keywords = bm25s.BM25()
    seconds, _ = timed(lambda: keywords.index(tokenize(texts), show_progress=False))
    said, _, _ = latencies(lambda query: keywords.retrieve(tokenize(query), show_progress=False), queries)
    print(f"bm25s: {seconds:.1f} CPU seconds to build; {said}", flush=True)

    model = load(student(scratch, data))
    embedding, vectors = timed(lambda: model(texts, normalize=True))
    graph = Index(ndim=vectors.shape[1])
    seconds, _ = timed(lambda: graph.add(np.arange(rows), vectors))
    said, _, found = latencies(lambda query: graph.search(model(query, normalize=True).ravel(), 10), queries)
    asked = model(queries, normalize=True)
    cosines = np.array([vectors[own.keys] @ vector for own, vector in zip(found, asked, strict=True)])
    recall = recall_of(Neighbors(cosines, cosines), exact_search(asked, vectors, 10))
    print(f"USearch: {embedding:.1f} s to embed, {seconds:.1f} to build; {said}; recall@10 {recall:.3f}")


def dedupe(scratch: Path, data: Path | None) -> bool:
    """`dedupe` of ten times the rows takes under 15 times as long, and finds 95% of the duplicates."""
    run = student(scratch, data)
    model = load(run)
    seconds = []
    shares = []
    for count in (DEDUPED_ROWS, 10 * DEDUPED_ROWS):
        planted = count // 10
        texts = joined(captions(data, "train.en"), count - planted)
        texts += [text.partition(" ")[2] for text in texts[:planted]]  # without their first word
        path, out = written(scratch / f"texts{count}.jsonl", texts), scratch / "groups.jsonl"
        cost = glotfit(scratch, "dedupe", run, path, "--threshold", THRESHOLD, "--out", out)
        groups = [json.loads(line)["group"] for line in out.read_text().splitlines()]
        seconds.append(cost.seconds)
        # A first word such as "Three" matters, so not every planted pair is near enough.
        cosines = (model(texts[:planted], normalize=True) * model(texts[-planted:], normalize=True)).sum(1)
        near = [row for row in range(planted) if cosines[row] >= THRESHOLD]
        shares.append(fmean(groups[row] == groups[row - planted] for row in near))
        print(
            f"{max(groups):,} groups hold {shares[-1]:.3f} of {len(near):,} planted duplicates.", flush=True
        )
    print(f"{seconds[1] / seconds[0]:.1f} times")
    return seconds[1] < 15 * seconds[0] and min(shares) >= 0.95


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--rows", type=int, default=SEARCHED_ROWS)
    parser.add_argument("--peers", action="store_true", help="also time bm25s and USearch")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        search(Path(scratch), args.data, args.rows)
        if args.peers:
            peers(Path(scratch), args.data, args.rows)


if __name__ == "__main__":
    main()
