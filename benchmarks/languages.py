"""How often a detected language is right, beside py3langid alone. Exits 1 if a target is missed.

The texts of each set are shuffled into one file with no language column, and read as `train` reads it.
The rule was chosen on `--part dev`, which shares no row with `--part test`.
"""

import argparse
import csv
import json
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import py3langid

from glotfit.config.data import DataOptions
from glotfit.data import load_split
from glotfit.data.languages import same_language
from glotfit.tasks import task_spec

Texts = list[tuple[str, str]]  # each with its true language

TARGETS = {"SIB-200": 0.99, "Jigsaw": 0.99, "xSID": 0.97, "Banking77": 1, "CLINC150": 1}
JIGSAW_DEV_ROWS = 2000  # It has one file.


def records(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t" if path.suffix == ".tsv" else ","))


def lines(path: Path, prefix: str = "") -> list[str]:
    found = path.read_text(encoding="utf-8").split("\n")
    return [line.removeprefix(prefix) for line in found if line.startswith(prefix) and line.strip()]


def sets(data: Path, is_test: bool) -> dict[str, Texts]:
    split = "test" if is_test else "train"
    sib = sorted(data.glob(f"sib200/*/{split}.tsv"))
    jigsaw = records(data / "jigsaw_multilingual/validation.csv")
    jigsaw = jigsaw[JIGSAW_DEV_ROWS:] if is_test else jigsaw[:JIGSAW_DEV_ROWS]
    xsid = sorted(data.glob(f"xsid/*.{'test' if is_test else 'valid'}.conll"))
    clinc = json.loads((data / "clinc150/data_full.json").read_text(encoding="utf-8"))[split]
    found = {
        "SIB-200": [(row["text"], path.parent.name) for path in sib for row in records(path)],
        "Jigsaw": [(row["comment_text"], row["lang"]) for row in jigsaw],
        "xSID": [(text, path.name[:2]) for path in xsid for text in lines(path, "# text = ")],
        "Banking77": [(row["text"], "en") for row in records(data / f"banking77/{split}.csv")],
        "CLINC150": [(text, "en") for text, _ in clinc],
    }
    found["CLINC150 with 20 German rows"] = found["CLINC150"] + found["xSID"][:20]
    if not is_test:
        tatoeba = [path for path in sorted(data.glob("tatoeba/*")) if path.suffix != ".eng"]
        found["Tatoeba"] = [(text, path.suffix[1:]) for path in tatoeba for text in lines(path)]
        found["Shakespeare"] = [(text, "en") for text in lines(data / "tiny_shakespeare/input.txt")]
        found["Don Quijote"] = [(text, "es") for text in lines(data / "don_quijote/quijote.txt")]
    return found


def detected(texts: list[str]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "texts.jsonl")
        path.write_text("".join(json.dumps({"text": text, "label": "a"}) + "\n" for text in texts))
        spec = task_spec("classify").data_spec()
        split, _ = load_split(
            spec, [str(path)], DataOptions(), labels=None, trained_columns=None, workdir=Path(folder)
        )
        return [row.key for row in split]


def accuracy(found: list[str], true: list[str]) -> float:
    pairs = Counter(zip(found, true, strict=True))
    return sum(count for pair, count in pairs.items() if same_language(*pair)) / len(true)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--part", choices=["dev", "test"], default="test")
    args = parser.parse_args()

    print("| Set | Rows | Languages | glotfit | its languages | py3langid alone | its languages | Seconds |")
    print("|---" * 8 + "|")
    missed = []
    for name, rows in sets(args.data, args.part == "test").items():
        texts, true = map(list, zip(*random.Random(0).sample(rows, len(rows)), strict=True))
        started = time.process_time()
        ours = detected(texts)
        seconds = time.process_time() - started
        alone = [py3langid.classify(text)[0] for text in texts]
        cells = " | ".join(f"{accuracy(found, true):.4f} | {len(set(found))}" for found in (ours, alone))
        print(f"| {name} | {len(rows):,} | {len(set(true))} | {cells} | {seconds:.1f} |", flush=True)
        if accuracy(ours, true) < TARGETS.get(name, 0):
            missed.append(name)
    if missed:
        print(f"MISSED: {', '.join(missed)}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
