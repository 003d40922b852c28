"""`--by`: scores for each value of a column."""

import json
from dataclasses import replace

import pytest

import glotfit
from glotfit.cli import main
from glotfit.tasks.classify.predictor import Classifier
from tests.support import TINY_LSTM, contents, weight_bytes, write_jsonl
from tests.tiny import labelled_rows, parallel_rows

TOPICS = ["<b>news</b>", "chat", None]
SHOWN = ["(empty)", "<b>news</b>", "chat"]


def with_topics(rows):
    return [row | {"topic": TOPICS[number % 3]} for number, row in enumerate(rows)]


def assert_each_value_scores_as_its_rows_do(model, rows, scores):
    assert scores["by"] == "topic"
    assert list(scores["by_column"]) == SHOWN
    for topic in TOPICS:
        alone = model.evaluate([row for row in rows if row["topic"] == topic])
        assert scores["by_column"][topic or "(empty)"] == pytest.approx(alone["overall"], abs=1e-4)


def test_training_is_unchanged_and_calibration_keeps_the_scores_true(classify, tmp_path, capsys):
    data = write_jsonl(tmp_path / "train.jsonl", with_topics(labelled_rows(80)))
    rows = with_topics(labelled_rows(60, seed=1))
    test = write_jsonl(tmp_path / "test.jsonl", rows)
    plain = classify("plain", data, test=test)
    capsys.readouterr()
    run = classify("by", data, test=test, by="topic", keep_texts=False)

    assert weight_bytes(run) == weight_bytes(plain)
    records = [json.loads((own.path / "run.json").read_text()) for own in (run, plain)]
    assert records[0]["data"] == records[1]["data"]
    assert "by_column" not in plain.metrics["test"]
    assert run.metrics["test"]["by_lang"] == plain.metrics["test"]["by_lang"]
    valid = run.metrics["valid"]
    assert sum(scores["rows"] for scores in valid["by_column"].values()) == valid["overall"]["rows"]

    shown = capsys.readouterr().err
    assert "<b>news</b>" in shown
    assert "is not used" not in shown
    report = (run.path / "report.html").read_text()
    assert "Scores by topic" in report
    assert "&lt;b&gt;news" in report
    assert "news" not in (run.path / "model/README.md").read_text()
    stored = b"".join(contents(run.path).values())
    assert not any(row["text"].encode() in stored for row in rows)

    assert_each_value_scores_as_its_rows_do(glotfit.load(run, precision="fp32"), rows, run.metrics["test"])
    glotfit.calibrate(run, test, target_precision=0.99, positive="loud")
    after = json.loads((run.path / "metrics.json").read_text())["test"]
    assert after["by_column"] != run.metrics["test"]["by_column"]
    assert_each_value_scores_as_its_rows_do(glotfit.load(run, precision="fp32"), rows, after)


@pytest.fixture(scope="module")
def run(reviews, tmp_path_factory):
    return glotfit.train("classify", reviews, out=tmp_path_factory.mktemp("run"), **TINY_LSTM)


def test_evaluate(run, tmp_path, capsys):
    rows = with_topics(labelled_rows(60, seed=1))
    command = ["evaluate", str(run.path), str(write_jsonl(tmp_path / "a.jsonl", rows)), "--by", "topic"]
    assert main([*command, "--json", "--precision", "fp32"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert_each_value_scores_as_its_rows_do(glotfit.load(run, precision="fp32"), rows, scores)
    assert list(scores["baseline_by_column"]) == SHOWN
    assert main(command) == 0
    table = capsys.readouterr().out
    assert all(word in table for word in ["language", "topic", *SHOWN])


def test_a_column_may_have_a_role_too(run, reviews):
    scores = glotfit.evaluate(run, reviews, by="lang")
    assert scores["by_column"] == scores["by_lang"]
    assert list(glotfit.evaluate(run, reviews, by="label")["by_column"]) == ["calm", "loud"]


def test_numbers_are_in_order_and_many_values_are_cut_short_on_the_screen(run, tmp_path, capsys):
    rows = [row | {"week": float(number % 45)} for number, row in enumerate(labelled_rows(90, seed=1))]
    assert list(glotfit.evaluate(run, rows, by="week")["by_column"]) == [str(week) for week in range(45)]
    assert (
        main(["evaluate", str(run.path), str(write_jsonl(tmp_path / "a.jsonl", rows)), "--by", "week"]) == 0
    )
    assert "the 40 largest of 45" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("column", "count", "message"),
    [("topc", 9, "Did you mean .topic"), ("text", 9, "the texts themselves"), ("id", 1001, "too many")],
)
def test_refusals(run, tmp_path, column, count, message):
    rows = with_topics(labelled_rows(count))
    with pytest.raises(glotfit.DataError, match=message):
        glotfit.evaluate(run, rows, by=column)
    with pytest.raises(glotfit.DataError, match=message):
        glotfit.train("classify", rows, by=column, out=tmp_path / "run", **TINY_LSTM)


def test_only_the_test_rows_need_the_column(reviews, tmp_path, capsys):
    test = with_topics(labelled_rows(30, seed=1))
    run = glotfit.train("classify", reviews, test=test, by="topic", out=tmp_path / "run", **TINY_LSTM)
    assert "by_column" not in run.metrics["valid"]
    assert list(run.metrics["test"]["by_column"]) == SHOWN
    assert "--by leaves these rows out" in capsys.readouterr().err
    findings = glotfit.check("classify", test, by="topic", valid="none")["findings"]
    assert any("--by has no effect" in finding["message"] for finding in findings)


def test_a_task_that_cannot_score_some_of_its_rows_is_run_on_them_again(run, monkeypatch):
    evaluate = Classifier.evaluate
    monkeypatch.setattr(Classifier, "evaluate", lambda *given: replace(evaluate(*given), scores_of=None))
    rows = with_topics(labelled_rows(30, seed=1))
    model = glotfit.load(run, precision="fp32")
    assert_each_value_scores_as_its_rows_do(model, rows, model.evaluate(rows, by="topic"))


def test_an_embedder(encoder):
    rows = with_topics(parallel_rows(24))
    model = glotfit.load(encoder(), task="embed", precision="fp32")
    assert_each_value_scores_as_its_rows_do(model, rows, model.evaluate(rows, by="topic"))


def test_a_translator_beside_its_starting_model(encoder_decoder, tmp_path):
    rows = with_topics(parallel_rows(12))
    settings = {"source_lang": "en", "target_lang": "de", "max_output_length": 6, "beams": 1, "max_steps": 2}
    run = glotfit.train(
        "translate",
        parallel_rows(16, seed=1),
        valid=rows,
        by="topic",
        model=encoder_decoder(),
        precision="fp32",
        out=tmp_path / "run",
        **settings,
    )
    assert_each_value_scores_as_its_rows_do(glotfit.load(run, precision="fp32"), rows, run.metrics["valid"])
    assert list(run.metrics["valid"]["baseline_by_column"]) == SHOWN


def test_a_language_model(tmp_path):
    rows = with_topics([{"text": row["text"]} for row in labelled_rows(60)])
    settings = {"hidden_size": 8, "embedding_size": 4, "max_steps": 2, "batch_size": 2, "precision": "fp32"}
    scores = glotfit.train("lm", rows, valid=rows, by="topic", out=tmp_path / "run", **settings).metrics[
        "valid"
    ]
    losses = [own["loss"] for own in scores["by_column"].values()]
    assert [own["rows"] for own in scores["by_column"].values()] == [20, 20, 20]
    assert min(losses) < scores["overall"]["loss"] < max(losses)
