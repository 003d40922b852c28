"""What a wanted recall gives and costs in redaction, on Danish names; and decoding time by number of types.

The probability is chosen on the validation rows. The test texts are redacted as raw text, and a name counts
as hidden if none of its characters is left.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import glotfit
from glotfit.config.commands import EvaluateOptions
from glotfit.data import Row, load_split
from glotfit.tasks.tag.data import DATA_SPEC
from glotfit.tasks.tag.decoding import CrfDecoder, Emissions, TagSet
from glotfit.tasks.tag.spans import tag_names, true_spans
from glotfit.tasks.tag.words import Words, split_words


def figures(rows: list[Row], answers: list[dict[str, Any]]) -> list[float]:
    """The share of names that are hidden, of hidden words that are in a name, and of spans that are exact."""
    names, words, exact = [], [], []
    for row, answer in zip(rows, answers, strict=True):
        truth = true_spans(row)
        is_hidden = np.array([character.isspace() for character in row.text])
        is_name = np.zeros(len(row.text), bool)
        for span in answer["prediction"]:
            is_hidden[span["start"] : span["end"]] = True
            exact.append((span["start"], span["end"], span["label"]) in truth)
        for start, end, _ in truth:
            is_name[start:end] = True
            names.append(is_hidden[start:end].all())
        words += [is_name[start] for start, _ in split_words(row.text) if is_hidden[start]]
    return [float(np.mean(flags)) for flags in (names, words, exact)]


def redaction(args: argparse.Namespace, scratch: Path) -> None:
    folder = args.data / "uner/da"
    run = scratch / "run"
    if args.run:
        shutil.copytree(args.run, run)
    else:
        glotfit.train("tag", folder / "train.iob2", valid=folder / "dev.iob2", out=run)
    options = EvaluateOptions.parse({})
    test = [str(folder / "test.iob2")]
    rows = list(load_split(DATA_SPEC, test, options, labels=None, trained_columns=None, workdir=scratch)[0])

    print(
        "| Wanted recall | Least probability | Names hidden | Precision of words | Exact spans | CPU seconds |"
    )
    print("|---|---|---|---|---|---|")
    for recall in (None, *args.recalls):
        started = time.process_time()
        least = glotfit.calibrate(run, target_recall=recall)["min_probability"] if recall else None
        seconds = time.process_time() - started
        answers = glotfit.load(run)([row.text for row in rows], redact=True)
        shares = " | ".join(f"{share:.3f}" for share in figures(rows, answers))
        print(f"| {recall or 'none'} | {least or 'best path'} | {shares} | {seconds:.0f} |", flush=True)


def types() -> None:
    """On random logits, which is the worst case: each word's best tag is then seldom valid."""
    random = np.random.default_rng(0)
    words = Words.of("word " * 5000)
    print("| Types | Transformer, µs a word | LSTM, µs a word |", "|---|---|---|", sep="\n")
    for count in (4, 40, 400, 1000):
        tag_set = TagSet(tag_names(map(str, range(count)), plain=False), plain=False)
        emissions = Emissions(random.normal(size=(len(words), len(tag_set.names))), words.joined)
        times = []
        for transitions in (None, random.normal(size=(len(tag_set.names) + 1,) * 2)):
            started = time.process_time()
            CrfDecoder(tag_set, transitions).decode(words, emissions)
            times.append((time.process_time() - started) / len(words) * 1e6)
        print(f"| {count} | {times[0]:.0f} | {times[1]:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="folder with the public data sets; without it, only types")
    parser.add_argument("--run", type=Path, help="a tagger that was trained on uner/da; it is copied")
    parser.add_argument("--recalls", type=float, nargs="+", default=[0.95])
    args = parser.parse_args()
    if args.data is None:
        types()
        return
    with tempfile.TemporaryDirectory() as scratch:
        redaction(args, Path(scratch))


if __name__ == "__main__":
    main()
