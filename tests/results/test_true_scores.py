"""Scores where a class, a span or a passage is missing on one side, and intervals on translations."""

import json
import re
import shutil

import numpy as np
import pytest
import pytrec_eval
from sklearn import metrics

import glotfit
from glotfit.cli import main
from tests.report.pages import remarks
from tests.support import read_jsonl, write_jsonl
from tests.tiny import labelled_rows, parallel_rows

LSTM = {"model": "lstm", "hidden_size": 16, "epochs": 8, "batch_size": 8, "lr": 0.02, "precision": "fp32"}
TEST = labelled_rows(80, seed=1, labels="abcd")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """It lacks the class d."""
    rows = labelled_rows(90, labels="abc")
    return glotfit.train("classify", rows, test=TEST, out=tmp_path_factory.mktemp("three"), **LSTM)


def test_a_class_that_the_model_lacks_counts_as_zero(run):
    true = [row["label"] for row in TEST]
    given = [answer["prediction"] for answer in glotfit.load(run)([row["text"] for row in TEST])]
    assert set(given) == set("abc")
    expected = metrics.f1_score(true, given, average="macro")
    for scores in (glotfit.evaluate(run, TEST), run.metrics["test"]):
        assert scores["overall"]["macro_f1"] == pytest.approx(expected)
        assert scores["by_label"]["d"] == {"rows": 20, "precision": 0, "recall": 0, "f1": 0}
    assert f"Macro F1 is {expected:.3f}" in remarks(run)[1][1]
    assert [record["reference"] for record in read_jsonl(run.path / "predictions/test.jsonl")] == true
    words = re.sub("<.*?>", " ", (run.path / "report.html").read_text()).split()
    assert "d 20 0.000 0.000 0.000" in " ".join(words)


def test_runs_with_different_classes_are_compared(run, tmp_path):
    whole = glotfit.train(
        "classify", labelled_rows(90, labels="abcd"), test=TEST, out=tmp_path / "run", **LSTM
    )
    found = glotfit.compare(run, whole)["comparisons"][0]["overall"]["macro_f1"]
    expected = [own.metrics["test"]["overall"]["macro_f1"] for own in (run, whole)]
    assert [found["first"], found["score"]] == pytest.approx(expected)


def test_by_the_label_gives_each_labels_scores_and_no_macro_f1(run, tmp_path, capsys):
    command = ["evaluate", str(run.path), str(write_jsonl(tmp_path / "a.jsonl", TEST)), "--by", "label"]
    assert main([*command, "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert list(scores["by_column"]) == list("abcd")
    for label, own in scores["by_column"].items():
        assert own["macro_f1"] is None
        assert own.items() >= scores["by_label"][label].items()
        assert own["accuracy"] == pytest.approx(own["recall"])
    assert main(command) == 0
    shown = capsys.readouterr().out
    assert shown.count("macro_f1") == 1
    assert re.search(r"label +rows +precision +recall +f1", shown)


def test_the_report_and_compare_resample_linked_rows_together(tmp_path):
    """Each of 12 texts comes six times, which must not narrow the interval of the 12."""
    texts = labelled_rows(12, seed=5, labels="abc")
    copies = [row | {"lang": lang} for row in texts for lang in ("ar", "de", "en", "es", "sw", "zh")]
    options = LSTM | {"best_by": "accuracy", "keep_texts": False}
    rows = labelled_rows(90, labels="abc")
    first, second = (
        glotfit.train(
            "classify", rows, test=copies, out=tmp_path / str(steps), **options | {"max_steps": steps}
        )
        for steps in (1, 90)
    )
    records = read_jsonl(first.path / "predictions/test.jsonl")
    assert [record["group"] for record in records] == np.arange(12).repeat(6).tolist()

    ((low, high),) = re.findall(
        r"\(likely ([\d.]+) to ([\d.]+)\) on 72 test rows in 12 groups", str(remarks(first))
    )
    assert float(high) - float(low) > 0.4  # 72 independent rows give at most 0.24
    assert not any("clearly better" in text for _, text in remarks(second))

    def width(result):
        return np.ptp(result["comparisons"][0]["overall"]["accuracy"]["interval"])

    of_texts = width(glotfit.compare(first, second, data=[row | {"lang": "en"} for row in texts]))
    assert of_texts > 0
    unlinked = [{key: row[key] for key in ("text", "label", "lang")} for row in copies]
    for options in ({}, {"data": copies}, {"data": unlinked}):
        result = glotfit.compare(first, second, **options)
        assert result["groups"] == 12
        assert width(result) == pytest.approx(of_texts, abs=0.1)


def test_nested_spans_count_as_missed(tmp_path):
    def rows(years):
        spans = [[15, 30, "ORG"], [23, 30, "LOC"]]
        return [{"text": f"She joined the Bank of England in {year}.", "spans": spans} for year in years]

    test = rows(range(1900, 1940))
    options = {
        "model": "lstm",
        "hidden_size": 8,
        "embedding_size": 8,
        "epochs": 8,
        "lr": 0.05,
        "batch_size": 8,
    }
    run = glotfit.train("tag", rows(range(1950, 2000)), test=test, out=tmp_path / "run", **options)
    for scores in (run.metrics["valid"], run.metrics["test"], glotfit.evaluate(run, test)):
        overall = scores["overall"]
        assert (overall["spans"], overall["precision"], overall["recall"]) == (2 * overall["rows"], 1, 0.5)
        assert scores["by_type"]["LOC"]["recall"] == 0
    assert run.metrics["test"]["baseline"]["recall"] == 0.5
    assert any("40 missed" in text for _, text in remarks(run))


def test_a_search_scores_as_in_beir(encoder, tmp_path):
    """Queries that are passages too, equal passages, and a query whose answer the corpus lacks."""
    texts = [row["en"] for row in parallel_rows(14, longest=9)]
    corpus = {f"d{number}": text for number, text in enumerate([*texts, texts[6], texts[7]])}
    queries = {name: corpus[name] for name in ("d0", "d1", "d2", "d3")} | {"q6": texts[6], "q7": texts[7]}
    qrels = {"d0": {"d8": 1}, "d1": {"d9": 2, "d10": 1}, "d2": {"d11": 1}, "d3": {"gone": 1}}
    qrels |= {"q6": {"d6": 1}, "q7": {"d15": 1}}
    folder = tmp_path / "beir"
    (folder / "qrels").mkdir(parents=True)
    for name, table in (("corpus", corpus), ("queries", queries)):
        write_jsonl(folder / f"{name}.jsonl", [{"_id": key, "text": text} for key, text in table.items()])
    lines = [f"{query}\t{passage}\t{grade}\n" for query in qrels for passage, grade in qrels[query].items()]
    (folder / "qrels/test.tsv").write_text("query-id\tcorpus-id\tscore\n" + "".join(lines))

    model = glotfit.load(encoder(), task="embed", precision="fp32")
    vectors = dict(zip(texts, model(texts, normalize=True), strict=True))
    found = {
        query: {name: float(vectors[asked] @ vectors[text]) for name, text in corpus.items() if name != query}
        for query, asked in queries.items()
    }
    judged = pytrec_eval.RelevanceEvaluator(qrels, {"ndcg_cut_10", "recall_1"}).evaluate(found)
    scores = model.evaluate(folder)["overall"]
    assert scores["rows"] == len(judged) == 6
    for ours, theirs in (("ndcg_at_10", "ndcg_cut_10"), ("recall_at_1", "recall_1")):
        assert scores[ours] == pytest.approx(np.mean([own[theirs] for own in judged.values()]))

    # Where queries and their answers are merely numbered alike, the answer stays.
    shutil.rmtree(folder / "qrels")
    same = [{"qid": name, "docid": name} for name in ("d0", "d1")]
    scores = model.evaluate(folder / "queries.jsonl", corpus=folder / "corpus.jsonl", qrels=same)
    assert scores["overall"]["ndcg_at_10"] == 1
