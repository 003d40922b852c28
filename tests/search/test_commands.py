"""`search`, and the shorter vectors of `predict`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import glotfit
from glotfit.cli import main
from tests.support import read_jsonl, write_jsonl
from tests.tiny import WORDS, sentence

# No two have the same words.
MEANINGS = [(a, b, c) for a in range(4) for b in range(4, 8) for c in range(8, 12) if (a + b + c) % 4 == 0]
ENGLISH, GERMAN = ([sentence(indices, lang) for indices in MEANINGS] for lang in ("en", "de"))
FP32 = {"precision": "fp32"}


def write_lines(name, lines):
    Path(name).write_text("".join(line + "\n" for line in lines), encoding="utf-8")
    return name


def test_search_ranks_by_cosine_and_names_lines(embedder, capsys):
    write_lines("corpus.txt", ["", *ENGLISH])
    command = ["search", str(embedder.path), "corpus.txt", "--precision", "fp32", "--top-k", "3"]
    command += ["--match", "vectors"]
    assert main([*command, "--query", GERMAN[2]]) == 0
    hits = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    query, *vectors = glotfit.load(embedder, **FP32)([GERMAN[2], *ENGLISH], normalize=True)
    cosines = vectors @ query
    assert hits == [
        {
            "query": GERMAN[2],
            "rank": rank,
            "score": pytest.approx(cosines[row], abs=1e-5),
            "cosine": pytest.approx(cosines[row], abs=1e-5),
            "id": row + 2,
            "text": ENGLISH[row],
            "passage": ENGLISH[row],
        }
        for rank, row in enumerate(np.argsort(-cosines)[:3], 1)
    ]
    assert hits[0]["text"] == ENGLISH[2]


@pytest.mark.slow
def test_an_onnx_export_searches_as_its_run(embedder):
    export = glotfit.export(embedder, format="onnx", out="export")
    corpus = write_lines("a.en", [*ENGLISH, ". ".join(ENGLISH * 3)])

    def results(model, **options):
        hits = glotfit.search(model, corpus, queries=GERMAN, top_k=1, **options)
        return [(hit["id"], hit["passage"]) for hit in hits]

    assert results(export) == results(embedder, **FP32) != []


def test_search_reads_ids_titles_and_files_of_queries(embedder):
    corpus = [
        {"_id": "a", "title": "red", "text": "cat", "page": 3},
        {"_id": "b", "title": "", "text": "dog"},
    ]
    write_jsonl(Path("queries.jsonl"), [{"_id": "q", "text": "red cat", "metadata": {"query": "dog"}}])
    glotfit.search(embedder, corpus, queries="queries.jsonl", keep="page", out="hits.jsonl", **FP32)
    best, other = read_jsonl("hits.jsonl")
    assert best.pop("score") > best.pop("cosine") == pytest.approx(1, abs=1e-5) and other["id"] == "b"
    assert best.pop("passage") == "cat"
    assert best == {"query_id": "q", "query": "red cat", "rank": 1, "id": "a", "text": "cat", "page": 3}
    hits = glotfit.search(embedder, pd.Series(["cat", None, "dog"]), queries=["dog", "cat"], top_k=1)
    assert [hit["id"] for hit in hits] == [3, 1]


def test_a_squad_file_gives_its_passages_and_its_questions(embedder):
    paragraphs = [
        {"context": text, "qas": [{"id": f"{text}{n}", "question": text, "answers": []} for n in range(2)]}
        for text in ENGLISH[:2]
    ]
    Path("squad.json").write_text(json.dumps({"data": [{"title": "x", "paragraphs": paragraphs}]}))
    hits = glotfit.search(embedder, "squad.json", queries="squad.json")
    assert [hit["id"] for hit in hits] == ["1-1", "1-2"] * 2 + ["1-2", "1-1"] * 2


def test_vectors_are_cached_by_content_and_model(embedder, capsys):
    def said(run, lines, **options):
        glotfit.search(run, write_lines("corpus.txt", lines), query="cat", **options)
        return capsys.readouterr().err

    original = Path(shutil.copytree(embedder.path / "model", "original"))
    info = json.loads((original / "glotfit.json").read_text())
    del info["checksums"]  # so that its weights may change
    (original / "glotfit.json").write_text(json.dumps(info))
    assert "Reusing" not in said(original, ENGLISH)
    copy = Path(shutil.copytree(original, "copy"))
    assert "vectors of 16 of 17 passages" in said(copy, ["dog", *ENGLISH])
    assert "Reusing" not in said(copy, ENGLISH, dimensions=8)
    weights = bytearray((copy / "model.safetensors").read_bytes())
    weights[-4] ^= 1
    (copy / "model.safetensors").write_bytes(weights)
    assert "Reusing" not in said(copy, ENGLISH)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("search a.txt", "either --query or --queries"),
        ("search a.txt --query cat --queries b.txt", "either --query or --queries"),
        ("search a.txt --query=", "--query is empty"),
        ("search a.txt --queries b.csv --out b.csv", "would be lost"),
        ("search a.txt --query cat --out hits.txt", "several columns"),
        ("search a.txt --query cat --dimensions 33", "have only 32"),
        ("search blank.txt --query cat", "blank.txt has no text"),
        ("search c.txt --query cat", "c.txt does not exist"),
        ("search b.csv --query cat --filter shop", "is not COLUMN=VALUE"),
        ("search b.csv --query cat --filter shop=a", "no column 'shop' for --filter. It has 'text'"),
        ("search b.csv --query cat --keep shop", "no column 'shop' for --keep"),
    ],
)
def test_refusals(embedder, capsys, arguments, message):
    write_lines("a.txt", WORDS["en"])
    write_lines("b.csv", ["text", "cat"])
    write_lines("blank.txt", ["", " "])
    command, *rest = arguments.split()
    assert main([command, str(embedder.path), *rest]) == 2
    assert message in capsys.readouterr().err
    assert Path("b.csv").read_text() == "text\ncat\n"


def test_a_classifier_is_refused(classify):
    with pytest.raises(glotfit.SettingsError, match="needs an embedder"):
        glotfit.search(classify(model="lstm", max_steps=1), [{"text": "cat"}], query="cat")


def test_a_static_student_searches_too(embedder):
    student = glotfit.distill(embedder, student="static", out="student", max_steps=1)
    (hit,) = glotfit.search(student, write_lines("corpus.txt", ENGLISH), query=ENGLISH[3], top_k=1)
    assert (hit["id"], hit["cosine"]) == (4, pytest.approx(1, abs=1e-5))


def test_predict_shortens_and_then_normalizes(embedder):
    model = glotfit.load(embedder, **FP32)
    start = model(ENGLISH)[:, :8]
    np.testing.assert_array_equal(model(ENGLISH, dimensions=8), start)
    assert model([""], dimensions=8).shape == (1, 8) and model([]).shape == (0, 32)
    glotfit.predict(
        embedder, write_lines("a.txt", ENGLISH), out="a.npy", dimensions=8, normalize=True, **FP32
    )
    np.testing.assert_allclose(np.load("a.npy"), start / np.linalg.norm(start, axis=1)[:, None], atol=1e-6)
