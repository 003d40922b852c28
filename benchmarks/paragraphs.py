"""Multi30k's test sentences, translated one by one and joined into paragraphs of ten.

Every BLEU is of whole paragraphs, so that all are against the same references.
"""

import argparse
import tempfile
import textwrap
from functools import partial
from pathlib import Path

import sacrebleu

import glotfit
from benchmarks.results import Result, Results, add_arguments

SENTENCES_IN_PARAGRAPH = 10


def paragraphs(sentences: list[str]) -> list[str]:
    starts = range(0, len(sentences), SENTENCES_IN_PARAGRAPH)
    return [" ".join(sentences[start : start + SENTENCES_IN_PARAGRAPH]) for start in starts]


def translated(args: argparse.Namespace, text: str, **options: bool) -> str:
    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(folder, "source.txt"), Path(folder, "out.txt")
        source.write_text(text, encoding="utf-8")
        languages = {"source_lang": "en", "target_lang": args.lang}
        glotfit.predict(args.model, source, out=out, task="translate", **languages, **options)
        return out.read_text(encoding="utf-8")


def one_by_one(args: argparse.Namespace, sentences: list[str]) -> list[str]:
    return paragraphs(translated(args, "\n".join(sentences)).splitlines())


def on_one_line(args: argparse.Namespace, sentences: list[str], **options: bool) -> list[str]:
    return translated(args, "\n".join(paragraphs(sentences)), **options).splitlines()


def wrapped(args: argparse.Namespace, sentences: list[str]) -> list[str]:
    text = "\n\n".join(textwrap.fill(own, 72, break_on_hyphens=False) for own in paragraphs(sentences))
    return [" ".join(own.split()) for own in translated(args, text, paragraphs=True).split("\n\n")]


INPUTS = {
    "a sentence on each line": one_by_one,
    "a paragraph on each line": on_one_line,
    "wrapped paragraphs, with --paragraphs": wrapped,
    "a paragraph on each line, with --no-split-sentences": partial(on_one_line, split_sentences=False),
}


def measure(args: argparse.Namespace, name: str) -> Result:
    sources, references = (
        (args.data / f"multi30k/test_2016_flickr.{lang}").read_text(encoding="utf-8").splitlines()
        for lang in ("en", args.lang)
    )
    outputs = INPUTS[name](args, sources)
    return {"bleu": sacrebleu.corpus_bleu(outputs, [paragraphs(references)]).score}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--lang", default="de", help="the target language")
    add_arguments(parser, "paragraphs")
    args = parser.parse_args()

    saved = Results(args.results, args.restart)
    print("| Input | BLEU |\n|---|---|")
    for name in INPUTS:
        result = saved.get(partial(measure, args, name), name=name, model=args.model, lang=args.lang)
        print(f"| {name} | {result['bleu']:.2f} |", flush=True)


if __name__ == "__main__":
    main()
