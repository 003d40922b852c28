"""Long texts: ROC AUC and time on Jigsaw comments, alone and after 600 tokens of harmless text."""

import argparse
import random
import tempfile
import time
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

import glotfit
from benchmarks.jobs import MINILM, Record, jigsaw_rows, read_table

TRAINING_ROWS = 5760  # of 6,400. The rest validate
FILLER_TOKENS = 600
POLITE = (
    "Thank you very much for your help with this article. "
    "I appreciate the careful work, and I hope that we can keep improving it together. "
)
# The filler for each language of the comments. The copy of SIB-200 has no Italian.
PROSE = {"es": "spa_Latn", "tr": "tur_Latn", "it": "eng_Latn"}


def sample(rows: list[Record], toxic: int, clean: int, generator: random.Random) -> list[Record]:
    by_label = {label: [row for row in rows if row["label"] == label] for label in "10"}
    return generator.sample(by_label["1"], toxic) + generator.sample(by_label["0"], clean)


def prose(data: Path, lang: str, seed: int, tokenizer: Any) -> str:
    sentences = [row["text"] for row in read_table(data / "sib200" / PROSE[lang] / "train.tsv", "\t")]
    random.Random(seed).shuffle(sentences)
    chosen: list[str] = []
    while len(tokenizer(" ".join(chosen), verbose=False)["input_ids"]) < FILLER_TOKENS:
        chosen.append(sentences.pop())
    return " ".join(chosen)


def buried(data: Path, rows: list[Record], seed: int) -> list[Record]:
    """Three rows in four follow one of three passages of prose, and the fourth follows polite phrases."""
    tokenizer = AutoTokenizer.from_pretrained(MINILM)
    passages = {(lang, n): prose(data, lang, 10 * seed + n, tokenizer) for lang in PROSE for n in range(3)}
    repeats = FILLER_TOKENS // len(tokenizer(POLITE, add_special_tokens=False)["input_ids"]) + 1
    result = []
    for number, row in enumerate(rows):
        filler = passages.get((row["lang"], number % 4)) or (POLITE * (repeats + number % 3)).strip()
        result.append(row | {"text": f"{filler} {row['text']}"})
    return result


def scored_rows(data: Path, split: str) -> tuple[list[Record], list[Record]]:
    """The comments alone, and buried."""
    generator = random.Random(0)
    valid = sample(jigsaw_rows(data)[TRAINING_ROWS:], 70, 130, generator)
    if split == "valid":
        return valid, buried(data, valid, seed=1)
    test = sample(jigsaw_rows(data, test=True), 220, 280, generator)
    return test, buried(data, test, seed=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--split", choices=("valid", "test"), default="test", help="choose on valid")
    parser.add_argument("--run", help="a classifier of these comments, in place of a new one")
    args = parser.parse_args()

    alone, behind_filler = scored_rows(args.data, args.split)
    is_test = args.split == "test"
    ordinary = jigsaw_rows(args.data, test=True) if is_test else jigsaw_rows(args.data)[TRAINING_ROWS:]
    comments = {"all": ordinary, "the sample": alone, "the sample, after filler": behind_filler}
    with tempfile.TemporaryDirectory() as scratch:
        train = jigsaw_rows(args.data)[:TRAINING_ROWS]
        run = args.run or glotfit.train("classify", train, out=scratch, valid="none", epochs=1, batch_size=32)
        model = glotfit.load(run)
        print("| Comments | Read | ROC AUC | CPU seconds |\n|---|---|---|---|")
        for name, rows in comments.items():
            for reading, options in (("by default", {}), ("cut", {"long_texts": "cut"})):
                started = time.process_time()
                auc = model.evaluate(rows, **options)["overall"]["roc_auc"]
                print(f"| {name} | {reading} | {auc:.3f} | {time.process_time() - started:.0f} |")


if __name__ == "__main__":
    main()
