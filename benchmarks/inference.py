"""Rows a second of `predict`, on the fast path and on the library's own with the same sorted batches."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import glotfit
from benchmarks import jobs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--rows", type=int, default=300)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    comments = [row["text"] for row in jobs.jigsaw_rows(args.data, test=True)]
    captions = jobs.read_lines(args.data / "multi30k/val.en")
    cases = [
        ("jigsaw", comments, {}),
        ("translate", captions, {"beams": 1}),
        ("translate", captions, {"beams": 4}),
    ]
    with tempfile.TemporaryDirectory() as scratch:
        for name, texts, options in cases:
            job, langs = (
                jobs.JOBS[name],
                {"source_lang": "en", "target_lang": "de"} if name == "translate" else {},
            )
            data, out = job.prepare(args.data, Path(scratch), 64), Path(scratch, name)
            run = glotfit.train(job.task, data, model=job.model, out=out, valid="none", max_steps=1, **langs)
            models = {plain: glotfit.load(run, plain=plain, device="cpu") for plain in (False, True)}
            rates: dict[bool, list[float]] = {False: [], True: []}
            for plain in [False, True] * args.repeats:
                started = time.perf_counter()
                models[plain].predict(texts[: args.rows], **options)
                rates[plain].append(args.rows / (time.perf_counter() - started))
            fast, library = (statistics.median(own) for own in rates.values())
            print(
                f"{name} {options}: {fast:.1f} rows/s, {library:.1f} with --plain: {fast / library:.2f} times"
            )


if __name__ == "__main__":
    main()
