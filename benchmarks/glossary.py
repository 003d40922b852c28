"""A glossary, a memory and the checks of outputs, on Multi30k.

The terms are drawn at random from the English words that the training pairs give one clear German noun for.
Times are the process's CPU seconds.
"""

import argparse
import csv
import json
import random
import re
import tempfile
import time
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import sacrebleu

import glotfit
from benchmarks.results import Result, Results, add_arguments

TERMS = 50
LEAST_COUNT = 50  # of a term's sentences in training
LEAST_DICE = 0.4
LANGUAGES = {"source_lang": "en", "target_lang": "de"}
Pair = tuple[str, str]


def pairs(args: argparse.Namespace, split: str) -> list[Pair]:
    sides = ((args.data / f"multi30k/{split}.{lang}").read_text(encoding="utf-8") for lang in ("en", "de"))
    return list(zip(*(side.splitlines() for side in sides), strict=True))


def drawn_terms(training: list[Pair]) -> list[Pair]:
    sources: Counter[str] = Counter()
    nouns: Counter[str] = Counter()
    together: dict[str, Counter[str]] = defaultdict(Counter)
    for source, target in training:
        words = sorted(set(re.findall(r"\b[a-z]{3,}\b", source)))
        own_nouns = sorted(set(re.findall(r"(?<= )[A-ZÄÖÜ]\w+", target)))
        sources.update(words)
        nouns.update(own_nouns)
        for word in words:
            together[word].update(own_nouns)
    candidates = []
    for word in sorted(word for word, count in sources.items() if count >= LEAST_COUNT):
        dice, noun = max(
            (2 * count / (sources[word] + nouns[noun]), noun) for noun, count in together[word].items()
        )
        if dice >= LEAST_DICE:
            candidates.append((word, noun))
    return random.Random(0).sample(candidates, TERMS)


def written(path: Path, rows: list[Pair]) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("en", "de"), *rows])
    return path


def predicted(
    model: Any, texts: list[str], folder: Path, **options: Any
) -> tuple[list[dict[str, Any]], float]:
    started = time.process_time()
    model.predict([{"source": text} for text in texts], out=folder / "out.jsonl", **LANGUAGES, **options)
    seconds = time.process_time() - started
    return list(map(json.loads, (folder / "out.jsonl").read_bytes().splitlines())), seconds


def quality(args: argparse.Namespace, model: Any, folder: Path, has_glossary: bool) -> Result:
    terms = drawn_terms(pairs(args, "train"))
    sources, references = zip(*pairs(args, args.split), strict=True)
    options = {"glossary": written(folder / "terms.csv", terms)} if has_glossary else {}
    rows, seconds = predicted(model, list(sources), folder, **options)
    outputs = [row["prediction"] for row in rows]
    wanted = [
        (noun.lower(), output.lower())
        for source, output in zip(sources, outputs, strict=True)
        for word, noun in terms
        if re.search(rf"(?i)\b{word}\b", source)
    ]
    return {
        "bleu": sacrebleu.corpus_bleu(outputs, [references]).score,
        "occurrences": len(wanted),
        "terms": sum(noun in output for noun, output in wanted) / len(wanted),
        "whole_words": sum(noun in re.findall(r"\w+", output) for noun, output in wanted) / len(wanted),
        "untranslated": sum("untranslated" in row for row in rows) / len(rows),
        "seconds": seconds,
    }


def recall(args: argparse.Namespace, model: Any, folder: Path, count: int) -> Result:
    """Each text of a memory of so many, which is read within the time."""
    approved = dict(
        list({source.strip(): target.strip() for source, target in pairs(args, "train")}.items())[:count]
    )
    memory = written(folder / f"memory{count}.csv", list(approved.items()))
    rows, seconds = predicted(model, list(approved), folder, memory=memory)
    same = [
        row["approved"] and row["prediction"] == own for row, own in zip(rows, approved.values(), strict=True)
    ]
    return {"approved": sum(same) / count, "seconds": seconds}


def zeros(model: Any, folder: Path, count: int) -> Result:
    """Texts that look like the start of a format, and have no words for the model."""
    return {"seconds": predicted(model, ["%" + "0" * count] * 20, folder)[1]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--split", default="test_2016_flickr", help="or val")
    parser.add_argument("--threads", type=int)
    add_arguments(parser, "glossary")
    args = parser.parse_args()

    saved = Results(args.results, args.restart)
    model = glotfit.load(args.model, task="translate", threads=args.threads)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        predicted(model, ["A dog runs across the street."], folder)  # opens the language detector
        cases = {
            "no glossary": partial(quality, args, model, folder, has_glossary=False),
            f"{TERMS} terms": partial(quality, args, model, folder, has_glossary=True),
            **{
                f"a memory of {count:,}": partial(recall, args, model, folder, count)
                for count in (2500, 25000)
            },
            **{f"% and {count:,} zeros": partial(zeros, model, folder, count) for count in (10000, 100000)},
        }
        for case, measure in cases.items():
            result = saved.get(measure, name=case, model=args.model, split=args.split)
            figures = ", ".join(
                f"{key} {value:.4g}" for key, value in result.items() if isinstance(value, int | float)
            )
            print(f"{case}: {figures}", flush=True)


if __name__ == "__main__":
    main()
