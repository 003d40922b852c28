"""Students of the default embedder on Tatoeba, of which they learn no line.

Each is distilled with no flag but `--student`. It keeps its work in --out, so a stopped benchmark goes on.
"""

import argparse
import csv
import json
from pathlib import Path
from statistics import fmean

import numpy as np

import glotfit
from glotfit.config.models import DEFAULT_ENCODER

LANGUAGES = ("deu", "fra", "spa", "tur", "rus", "cmn")
SIB_LANGUAGES = ("eng_Latn", "deu_Latn", "fra_Latn", "spa_Latn", "tur_Latn", "rus_Cyrl", "zho_Hans")


def lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").splitlines()


def sib(data: Path, split: str) -> list[str]:
    tables = (lines(data / f"sib200/{lang}/{split}.tsv") for lang in SIB_LANGUAGES)
    return [row["text"] for table in tables for row in csv.DictReader(table, delimiter="\t")]


def captions(data: Path, lang: str, count: int) -> list[str]:
    return lines(data / f"multi30k/train.{lang}")[:count]


def questions(data: Path, lang: str) -> list[str]:
    articles = json.loads((data / f"xquad/xquad.{lang}.json").read_text(encoding="utf-8"))["data"]
    return [qa["question"] for article in articles for part in article["paragraphs"] for qa in part["qas"]]


def requests(data: Path, lang: str) -> list[str]:
    comments = (line for split in ("valid", "test") for line in lines(data / f"xsid/{lang}.{split}.conll"))
    return [line[len("# text =") :].strip() for line in comments if line.startswith(("# text =", "# text: "))]


def teaching_texts(data: Path, name: str) -> list[str]:
    """`narrow` has one language and one kind of text. `broad` has every language that is scored."""
    if name == "narrow":
        return captions(data, "en", 1000)
    texts = sib(data, "train")
    texts += [text for lang in ("en", "de", "zh") for text in questions(data, lang)]
    texts += [text for lang in ("en", "de", "tr") for text in requests(data, lang)]
    return texts + [text for lang in ("en", "de", "fr") for text in captions(data, lang, 500)]


def tatoeba(data: Path, lang: str) -> list[list[str]]:
    return [lines(data / f"tatoeba/tatoeba.{lang}-eng.{side}") for side in (lang, "eng")]


def accuracies(model: str | Path, data: Path, languages: list[str], threads: int | None) -> list[float]:
    """The share of lines whose nearest on the other side is their translation, in both directions."""
    embedder = glotfit.load(model, threads=threads)
    found = []
    for lang in languages:
        own, english = (embedder(side, normalize=True) for side in tatoeba(data, lang))
        cosines = own @ english.T
        found.append(fmean((cosines.argmax(axis) == np.arange(len(own))).mean() for axis in (0, 1)))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results/embedder_students")
    parser.add_argument("--students", nargs="+", default=["4", "static"])
    parser.add_argument("--texts", nargs="+", choices=["broad", "narrow"], default=["broad", "narrow"])
    parser.add_argument("--languages", nargs="+", choices=LANGUAGES, default=list(LANGUAGES))
    parser.add_argument("--max-steps", type=int, help="1 shows what a student starts with")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()

    scored = {line for lang in LANGUAGES for side in tatoeba(args.data, lang) for line in side}
    models: dict[str, str | Path] = {"teacher": DEFAULT_ENCODER}
    for name in args.texts:
        rows = [
            {"text": text} for text in dict.fromkeys(teaching_texts(args.data, name)) if text not in scored
        ]
        for student in args.students:
            out = args.out / f"{student}-{name}-{args.max_steps or 'default'}"
            glotfit.distill(
                DEFAULT_ENCODER,
                rows,
                student=student,
                out=out,
                max_steps=args.max_steps,
                threads=args.threads,
            )
            models[f"{student}, {len(rows):,} {name} texts"] = out

    print(f"| Model | {' | '.join(args.languages)} | Mean | Kept |\n{'|---' * (len(args.languages) + 3)}|")
    means = {}
    for name, model in models.items():
        own = accuracies(model, args.data, args.languages, args.threads)
        means[name] = fmean(own)
        cells = " | ".join(f"{value:.3f}" for value in [*own, means[name], means[name] / means["teacher"]])
        print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
