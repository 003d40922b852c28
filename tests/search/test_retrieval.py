"""Scores against a corpus, with trec_eval as the judge; mined negatives; and Matryoshka widths."""

import shutil
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
import pytrec_eval

import glotfit
from glotfit.data import Row
from glotfit.data.rows.passages import Passages
from glotfit.tasks.embed.negatives import hard_negatives
from glotfit.tasks.embed.qrels import Judgment
from glotfit.tasks.embed.retrieval import RetrievalSet
from tests.support import assert_resumes_exactly, contents, losses, write_jsonl
from tests.tiny import parallel_rows

TREC_NAMES = {
    "ndcg_at_10": "ndcg_cut_10",
    "recall_at_1": "recall_1",
    "recall_at_10": "recall_10",
    "mrr_at_10": "recip_rank",
}
ROWS = parallel_rows(60, seed=5)
CORPUS = [{"_id": f"d{n}", "title": "", "text": row["en"]} for n, row in enumerate(ROWS)]
QUERIES = [{"_id": f"q{n}", "text": row["de"], "metadata": {}} for n, row in enumerate(ROWS[:40])]
PAIRS = [{"query": row["de"], "positive": row["en"]} for row in ROWS[:40]]


def qrels_of(numbers):
    return {f"q{n}": {f"d{n}": 2, f"d{n + 20}": 1, f"d{n + 1}": 0} for n in numbers}


def trec_eval(qrels, cosines, passage_ids):
    """Each query's scores. `cosines` has a row for each query of `qrels`."""
    run = {
        query: dict(zip(passage_ids, row.tolist(), strict=True))
        for query, row in zip(qrels, cosines, strict=True)
    }
    judged = pytrec_eval.RelevanceEvaluator(qrels, set(TREC_NAMES.values())).evaluate(run)
    scores = [{ours: judged[query][theirs] for ours, theirs in TREC_NAMES.items()} for query in qrels]
    for each in scores:
        each["mrr_at_10"] *= each["mrr_at_10"] >= 0.1  # trec_eval's has no depth
    return scores


@pytest.mark.parametrize("seed", range(100))
def test_scores_equal_those_of_trec_eval(seed):
    """With grades, ties, corpora of fewer than ten passages, and answers that the corpus lacks."""
    rng = np.random.default_rng(seed)
    corpus = Passages(Row(f"text {n}", id=f"d{n}") for n in range(rng.integers(1, 40)))
    ids = [row.id for row in corpus.rows]
    rows, qrels = [], {}
    for query in map(str, range(5)):
        lost = tuple(rng.integers(1, 4, rng.integers(3)).tolist())
        qrels[query] = {f"lost{n}": grade for n, grade in enumerate(lost)}
        for passage in rng.permutation(len(ids))[: rng.integers(1, 15)].tolist():
            qrels[query][ids[passage]] = grade = int(rng.integers(1, 4))
            rows.append(Row("query", id=query, extra=tuple(Judgment(0, passage, grade, lost))))
    queries, passages = (rng.integers(-3, 4, (count, 3)).astype(np.float32) for count in (5, len(ids)))
    ours = [scores for scores, _ in RetrievalSet(rows, [corpus]).ranked(queries, passages)]
    assert ours == list(map(pytest.approx, trec_eval(qrels, queries @ passages.T, ids)))


def write_qrels(path, qrels, line="{}\t{}\t{}\n", header="query-id\tcorpus-id\tscore\n"):
    lines = [line.format(query, *judged) for query, grades in qrels.items() for judged in grades.items()]
    Path(path).write_text(header + "".join(lines))
    return path


@pytest.fixture
def beir():
    Path("beir/qrels").mkdir(parents=True)
    write_jsonl(Path("beir/corpus.jsonl"), CORPUS)
    write_jsonl(Path("beir/queries.jsonl"), QUERIES)
    for split, numbers in {"train": range(24), "dev": range(24, 30), "test": range(30, 40)}.items():
        write_qrels(f"beir/qrels/{split}.tsv", qrels_of(numbers))
    return "beir"


@pytest.fixture(scope="module")
def model(embedder):
    return glotfit.load(embedder, precision="fp32")


@pytest.fixture
def settings(encoder):
    return {"model": encoder(), "epochs": 2, "batch_size": 16, "lr": 3e-3, "precision": "fp32"}


def expected_scores(model, qrels, width=None):
    queries = model([ROWS[int(query[1:])]["de"] for query in qrels], normalize=True, dimensions=width)
    passages = model([row["text"] for row in CORPUS], normalize=True, dimensions=width)
    scores = trec_eval(qrels, queries @ passages.T, [row["_id"] for row in CORPUS])
    return pytest.approx({name: fmean(each[name] for each in scores) for name in TREC_NAMES})


def ranking(scores):
    return {name: scores[name] for name in TREC_NAMES}


def test_every_way_to_give_judgments_scores_alike(model, beir):
    qrels = qrels_of(range(30, 40))
    expected = expected_scores(model, qrels)
    scores = model.evaluate(beir, dimensions="4,32")
    assert ranking(scores["overall"]) == expected and scores["overall"]["rows"] == 10
    assert ranking(scores["by_dimensions"]["4"]) == expected_scores(model, qrels, 4)
    assert scores["by_dimensions"]["32"] == scores["overall"]
    assert ranking(model.evaluate(shutil.make_archive("set", "zip", ".", beir))["overall"]) == expected
    assert model.evaluate(beir, qrels="beir/qrels/dev.tsv")["overall"]["rows"] == 6

    Path("queries.tsv").write_text("".join(f"{row['_id']}\t{row['text']}\n" for row in QUERIES))
    for given in (
        "beir/qrels/test.tsv",
        write_qrels("trec.txt", qrels, "{} 0 {} {}\n", ""),
        write_qrels("bare.tsv", qrels, "{}\t0\t{}\t{}\r\n", ""),
        write_qrels("other.csv", qrels, "{2};{1};{0}\n", "\ufeffRelevance;Doc ID;Query ID\n"),
        [
            {"qid": query, "docid": doc, "rel": grade}
            for query in qrels
            for doc, grade in qrels[query].items()
        ],
    ):
        for queries in ("beir/queries.jsonl", "queries.tsv"):
            assert ranking(model.evaluate(queries, corpus=CORPUS, qrels=given)["overall"]) == expected


def test_pairs_of_one_source_are_one_query(model, capsys):
    pairs = [*PAIRS[:10], {"query": ROWS[0]["de"], "positive": ROWS[50]["en"]}]
    qrels = {f"q{n}": {f"d{n}": 1} for n in range(10)} | {"q0": {"d0": 1, "d50": 1}}
    scores = model.evaluate(pairs, corpus=[*CORPUS[1:], CORPUS[3]])["overall"]
    assert ranking(scores) == expected_scores(model, qrels) and scores["rows"] == 10
    assert "The corpus lacks 1 target" in capsys.readouterr().err
    assert "ndcg_at_10" not in model.evaluate(pairs)["overall"]


def test_each_language_is_searched_in_its_own_passages(model, beir):
    corpus = [{"text": row[lang], "lang": lang} for row in ROWS for lang in ("en", "de")]
    scores = model.evaluate(PAIRS, corpus=corpus, source_lang="de", target_lang="en")
    assert ranking(scores["by_lang"]["de-en"]) == ranking(model.evaluate(PAIRS, corpus=CORPUS)["overall"])

    for lang in ("de", "fr"):
        shutil.copytree(beir, f"sets/{lang}")
    write_jsonl(Path("sets/fr/corpus.jsonl"), CORPUS[30:])
    by_lang = model.evaluate("sets/{lang}")["by_lang"]
    assert ranking(by_lang["de-de"]) == expected_scores(model, qrels_of(range(30, 40)))
    assert ranking(by_lang["fr-fr"]) == pytest.approx(ranking(model.evaluate("sets/fr")["overall"]))


@pytest.mark.parametrize(
    ("lines", "corpus", "message"),
    [
        ("q1 d1 1\n", None, "Give the passages with --corpus"),
        ("qid docid\n", CORPUS, "has no judgments"),
        ("qid docid verdict\nq1 d1 0\n", CORPUS, "is known as the grade"),
        ("x1 d1 1\n", CORPUS, "no query has an id that the qrels have"),
        ("q1 x1 1\n", CORPUS, "It lacks 'x1'"),
        ("q1 d1 1\nq2 d2 high\n", CORPUS, "line 2: the grade is not a number"),
        ("q1 d1 1\nq2 d2\n", CORPUS, "line 2: 'q2 d2' is no judgment"),
        ("q1 d1 1\nq1 d1 2\n", CORPUS, "line 2: the query 'q1' has another grade"),
        ("q1 d1 1\n", [*CORPUS, CORPUS[0]], "the id 'd0' is also that of"),
    ],
)
def test_faulty_judgments_are_named(model, lines, corpus, message):
    Path("qrels.txt").write_text(lines)
    with pytest.raises(glotfit.GlotfitError, match=message):
        model.evaluate(QUERIES, corpus=corpus, qrels="qrels.txt")


def test_a_run_on_a_beir_folder_is_chosen_reported_and_compared_by_ndcg(beir, settings):
    run = glotfit.train("embed", f"{beir}@de", out="run", dimensions=[8, 16], **settings)
    test = run.metrics["test"]
    assert (run.metrics["valid"]["overall"]["rows"], test["overall"]["rows"]) == (6, 10)
    assert 'best_by = "ndcg_at_10"' in Path("run/config.toml").read_text()
    assert list(test["by_dimensions"]) == list(test["baseline_by_dimensions"]) == ["8", "16", "32"]
    assert glotfit.evaluate(run, beir, precision="fp32")["by_dimensions"] == test["by_dimensions"]
    page = Path("run/report.html").read_text()
    assert "nDCG@10" in page and "Scores by width" in page and "Failed searches" in page

    private = glotfit.train(
        "embed", f"{beir}@de", out="private", keep_texts=False, mine_negatives=1, **settings
    )
    comparison = glotfit.compare(run, private)
    difference = comparison["comparisons"][0]["by_lang"]["de-de"]["ndcg_at_10"]
    assert comparison["score"] == "ndcg_at_10"
    assert difference["first"] == pytest.approx(test["by_lang"]["de-de"]["ndcg_at_10"])
    stored = b"".join(contents(private).values())
    assert not any(row["en"].encode() in stored for row in ROWS)


def test_mined_negatives_resume_exactly_and_a_run_keeps_its_corpus(tmp_path, settings):
    corpus = write_jsonl(tmp_path / "corpus.jsonl", CORPUS)
    options = settings | {"corpus": corpus, "valid": PAIRS[30:]}
    mined = assert_resumes_exactly(tmp_path, 2, "embed", PAIRS[:30], mine_negatives=2, **options)
    plain = glotfit.train("embed", PAIRS[:30], out="plain", **options)
    assert 30 < mined.metrics["train"]["mined_negatives"] <= 60
    assert losses(mined)[0] > losses(plain)[0]
    with_file = glotfit.resume(shutil.copytree(plain, "copy"), epochs=3)
    corpus.unlink()
    assert glotfit.resume(plain, epochs=3).metrics["valid"] == with_file.metrics["valid"]


def test_likely_answers_are_no_negatives():
    cosines = {"nearer": 0.95, "answer": 0.9, "second answer": 0.8, "close": 0.78, "hard": 0.7, "easy": 0.1}
    rows = [Row("query", targets=(target,)) for target in ("answer", "second answer")]
    searches = RetrievalSet(rows, [Passages(Row(text) for text in cosines)])
    texts = np.array([[cosines[text]] for text in searches.texts], np.float32)
    ((first, second, third),) = hard_negatives(searches, np.ones((1, 1), np.float32), texts, 3)
    assert (searches.texts[first], searches.texts[second], third) == ("hard", "easy", -1)


def test_training_a_width_makes_it_better(embedder, settings):
    rows = parallel_rows(400)
    options = settings | {"valid": "none", "epochs": 10, "dropout": 0}
    run = glotfit.train("embed", rows[:300], out="run", dimensions=4, **options)
    usual, trained = (glotfit.evaluate(each, rows[300:], dimensions=4) for each in (embedder, run))
    assert trained["by_dimensions"]["4"]["loss"] < 0.8 * usual["by_dimensions"]["4"]["loss"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"best_by": "mrr_at_10"}, "Give --corpus"),
        ({"dimensions": "8,64"}, "have only 32"),
        ({"dimensions": "0"}, "widths of 1 or more"),
        ({"mine_negatives": 1, "teacher": "any"}, "is for the contrastive loss"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, options, message):
    with pytest.raises(glotfit.SettingsError, match=message):
        glotfit.train("embed", PAIRS, out="run", **settings | options)
