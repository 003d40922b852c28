"""The measurements of `search` and `dedupe` in benchmarks/scale.py.

They time whole commands with a static student of the default model, which embeds so fast that the search
shows in the time. Each text is two random captions of Multi30k.
"""

import json
import random
from pathlib import Path
from statistics import fmean

from benchmarks.cost import glotfit
from glotfit import load
from glotfit.config.models import DEFAULT_ENCODER
from glotfit.vectors.neighbors import SAMPLE_QUERIES

SEARCHED_ROWS = 1_000_000
QUERIES = 2000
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


def search(scratch: Path, data: Path | None) -> bool:
    """A million stored vectors are searched in under 50 ms a query, at a recall@10 of 0.95."""
    run = student(scratch, data)
    corpus = written(scratch / "passages.jsonl", joined(captions(data, "train.en"), SEARCHED_ROWS))
    queries = joined(captions(data, "val.en"), QUERIES)

    def hits(texts: list[str]) -> tuple[float, list[set[int]]]:
        asked, out = written(scratch / "queries.jsonl", texts), scratch / "hits.jsonl"
        cost = glotfit(scratch, "search", run, corpus, "--queries", asked, "--out", out)
        print(*(line for line in cost.output.splitlines() if line.startswith("Searching ")), flush=True)
        ids = [json.loads(line)["id"] for line in out.read_text().splitlines()]
        return cost.seconds, [set(ids[first : first + 10]) for first in range(0, len(ids), 10)]

    hits(queries)  # it stores the vectors and the index
    seconds, found = hits(queries)
    _, true = hits(queries[:SAMPLE_QUERIES])  # so few are searched exactly
    recall = fmean(len(own & exact) / 10 for own, exact in zip(found, true, strict=False))
    milliseconds = 1000 * seconds / QUERIES
    print(f"{milliseconds:.1f} ms a query, with the reading of the corpus. The recall@10 is {recall:.3f}.")
    return milliseconds < 50 and recall >= 0.95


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
