"""How often `search` puts a right text first, by each --match, beside bm25s.

`--sets validation` has the queries on which the fusion was chosen: those about XQuAD's even articles, and
queries from the training and development files of other data. `--sets test` has the other half of XQuAD's
questions, and `--sets xquad` all of them. XQuAD's corpus is always its 48 whole articles.
"""

import argparse
import csv
import json
import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmarks.results import Result, Results, add_arguments
from benchmarks.retrieval import articles
from glotfit.commands.inputs import Texts
from glotfit.commands.model import LoadedModel
from glotfit.commands.searcher import Searcher
from glotfit.config.models import DEFAULT_ENCODER
from glotfit.config.search import SearchOptions
from glotfit.data import Row
from glotfit.report.terminal.screen import Screen

MATCHES = ("vectors", "keywords", "both")


class SearchSet(NamedTuple):
    name: str
    texts: list[str]
    queries: list[tuple[str, set[int]]]  # each with the positions of its right texts


def xquad(data: Path, asked: slice) -> Iterator[SearchSet]:
    """In a mixed corpus, the articles that are asked about are English, and the others are not."""
    parsed = {lang: articles(data, lang) for lang in ("en", "de", "zh")}
    texts = {
        lang: ["\n\n".join(each["context"] for each in article["paragraphs"]) for article in own]
        for lang, own in parsed.items()
    }
    numbers = range(len(texts["en"]))
    for lang, own in parsed.items():
        queries = [
            (question["question"], {number})
            for number in numbers[asked]
            for paragraph in own[number]["paragraphs"]
            for question in paragraph["qas"]
        ]
        yield SearchSet(f"XQuAD, {lang}", texts[lang], queries)
        if lang != "en":
            yield SearchSet(f"XQuAD, {lang} over en", texts["en"], queries)
        if lang != "en" and asked.step:
            mixed = [texts["en" if number in numbers[asked] else lang][number] for number in numbers]
            yield SearchSet(f"XQuAD, {lang} over en among {lang}", mixed, queries)


def lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").splitlines()


def of_pairs(name: str, pairs: list[tuple[str, str, bool]]) -> SearchSet:
    """The second text of each pair that means the same searches all the first texts."""
    texts = list(dict.fromkeys(first for first, _, _ in pairs))
    return SearchSet(name, texts, [(second, {texts.index(first)}) for first, second, same in pairs if same])


def validation(data: Path) -> Iterator[SearchSet]:
    yield from xquad(data, slice(0, None, 2))

    with (data / "banking77/train.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    random.Random(0).shuffle(rows)
    corpus = rows[:1500]
    queries = [
        (row["text"], {number for number, other in enumerate(corpus) if other["category"] == row["category"]})
        for row in rows[1500:2100]
    ]
    yield SearchSet("Banking77", [row["text"] for row in corpus], queries)

    papers = list(map(json.loads, lines(data / "scitldr/dev.jsonl")[:400]))
    abstracts = [" ".join(map(str.strip, paper["source"])) for paper in papers]
    yield SearchSet("SciTLDR", abstracts, [(paper["target"][-1], {n}) for n, paper in enumerate(papers)])

    for lang in ("deu", "tur"):
        own, english = (lines(data / f"tatoeba/tatoeba.{lang}-eng.{side}") for side in (lang, "eng"))
        queries = [(text, {number}) for number, text in enumerate(own[:500])]
        yield SearchSet(f"Tatoeba, {lang} over eng", english, queries)
        yield SearchSet(f"Tatoeba, {lang} over eng among {lang}", english[:500] + own[500:], queries)

    korean = [line.split("\t") for line in lines(data / "kornli/xnli.dev.ko.tsv")[1:]]
    yield of_pairs("KorNLI", [(first, second, label == "entailment") for first, second, label in korean])
    japanese = map(json.loads, lines(next((data / "jsts").glob("valid*"))))
    yield of_pairs("JSTS", [(row["sentence1"], row["sentence2"], row["label"] >= 3.5) for row in japanese])
    german = csv.reader(lines(data / "stsb_multi_mt/stsb-de-dev.csv"))
    yield of_pairs("STSb, de", [(first, second, float(score) >= 3.8) for first, second, score in german])


def accuracy(found: list[int | None], searched: SearchSet) -> float:
    return fmean(first in right for first, (_, right) in zip(found, searched.queries, strict=True))


def by_bm25s(searched: SearchSet) -> float:
    """With its own tokenizer, over whole texts."""
    import bm25s

    index = bm25s.BM25()
    index.index(bm25s.tokenize(searched.texts, show_progress=False), show_progress=False)
    queries = bm25s.tokenize([query for query, _ in searched.queries], return_ids=False, show_progress=False)
    found, _ = index.retrieve(queries, k=1, show_progress=False)
    return accuracy(found[:, 0].tolist(), searched)


def measure(model: LoadedModel, options: SearchOptions, searched: SearchSet) -> Result:
    searcher = Searcher.open(model, Texts(list(searched.texts)), options, Screen(quiet=True))
    queries = [Row(query) for query, _ in searched.queries]
    vectors = searcher.query_vectors(queries, cached=True)
    result = {}
    for match in MATCHES:
        found = searcher.find(queries, 1, {}, match=match, vectors=vectors)
        result[match] = accuracy([own[0].hit.row if own else None for own in found], searched)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--model", default=DEFAULT_ENCODER)
    parser.add_argument("--sets", choices=["xquad", "test", "validation"], default="xquad")
    add_arguments(parser, "search")
    args = parser.parse_args()

    sets = {
        "xquad": xquad(args.data, slice(None)),
        "test": xquad(args.data, slice(1, None, 2)),
        "validation": validation(args.data),
    }
    options = SearchOptions.parse({})
    model = LoadedModel.open(args.model, options)
    saved = Results(args.results, args.restart)
    columns = ("bm25s", *MATCHES)
    print(f"| Queries | {' | '.join(columns)} |\n|---|---|---|---|---|")
    for searched in sets[args.sets]:
        key = {"model": args.model, "sets": args.sets, "name": searched.name}
        result = saved.get(partial(measure, model, options, searched), **key)
        result["bm25s"] = by_bm25s(searched)
        print(f"| {searched.name} | {' | '.join(f'{result[name]:.3f}' for name in columns)} |", flush=True)


if __name__ == "__main__":
    main()
