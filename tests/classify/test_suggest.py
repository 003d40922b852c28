"""`suggest` chooses rows that are uncertain, varied, new, and spread over languages."""

import gc
import json
import shutil
from collections import Counter

import numpy as np
import pytest

import glotfit
from glotfit.cli import main
from glotfit.data import Row
from glotfit.tasks.classify.curation import suggest
from tests.support import TINY_LSTM, read_jsonl, write_jsonl
from tests.tiny import labelled_rows, parallel_rows, sentence


def unlabelled(count, seed=5):
    return [{key: row[key] for key in ("id", "text", "lang")} for row in labelled_rows(count, seed)]


@pytest.fixture(scope="module")
def run(encoder, reviews, tmp_path_factory):
    out = tmp_path_factory.mktemp("suggest") / "run"
    settings = {"model": encoder(), "epochs": 3, "batch_size": 8, "lr": 3e-3, "precision": "fp32"}
    return glotfit.train("classify", reviews, test=labelled_rows(6, 9), out=out, **settings)


def test_the_rows_are_among_the_most_uncertain_and_can_be_trained_on(run, reviews, tmp_path, capsys):
    rows = [row | {"source": "web"} for row in unlabelled(600)]
    pool = write_jsonl(tmp_path / "pool.jsonl", rows)
    assert main(["suggest", str(run.path), str(pool), "--count", "6", "--keep", "source"]) == 0
    out, err = capsys.readouterr()
    chosen = [json.loads(line) for line in out.splitlines()]

    assert "Chose 6 of 600 rows: de 3, en 3." in err
    predictions = glotfit.predict(run, pool)
    margins = np.array([abs(row["p_calm"] - row["p_loud"]) for row in predictions])
    for row in chosen:
        assert list(row) == ["file", "line", "id", "lang", "text", "prediction", "new_label", "source"]
        assert rows[row["line"] - 1].items() <= row.items()
        assert row["prediction"] == predictions[row["line"] - 1]["prediction"]
        in_language = margins[[other["lang"] == row["lang"] for other in rows]]
        assert (in_language < margins[row["line"] - 1]).sum() < 35

    labelled = write_jsonl(tmp_path / "labelled.jsonl", [row | {"label": "calm"} for row in chosen])
    for file in glotfit.check("classify", [reviews, labelled])["files"]:
        assert (file["columns"]["text"], file["columns"]["label"]) == ("text", ["label"])


def test_a_rare_language_gets_its_share_however_the_others_are_spelled(run):
    rows = [
        {"text": row["en"], "lang": ["en", "EN", "eng"][n % 3]} for n, row in enumerate(parallel_rows(300))
    ]
    rows += [{"text": row["de"], "lang": "de"} for row in parallel_rows(20, 1)]
    rows += [{"text": sentence([1, 2], "fr"), "lang": "fr"}]
    counts = Counter(row["lang"] for row in glotfit.suggest(run, rows, count=11))
    assert (counts["de"], counts["fr"], counts.total()) == (5, 1, 11)

    texts = [{"text": row["text"]} for row in rows[:-1]]
    assert Counter(row["lang"] for row in glotfit.suggest(run, texts, count=10)) == {"de": 5, "en": 5}
    assert "lang" not in glotfit.suggest(run, texts, count=1, detect_lang=False)[0]


def test_trained_repeated_and_empty_texts_are_left_out(run, reviews, capsys):
    trained = [{"text": f" {row['text'].upper()}"} for row in read_jsonl(reviews)]
    new = [{"text": text} for text in ("red today", "RED  today", "", "dog", labelled_rows(6, 9)[0]["text"])]
    chosen = glotfit.suggest(run, trained + new, count=50)
    assert sorted(row["line"] for row in chosen) == [81, 84, 85]
    err = capsys.readouterr().err
    assert "has trained on their texts: 80 rows" in err
    assert "1 row skipped: the text is empty" in err
    assert "no more new texts" in err
    assert "1 text of the run's validation or test data" in err
    with pytest.raises(glotfit.DataError, match="nothing to suggest"):
        glotfit.suggest(run.path / "model", trained, count=5)


def test_it_says_where_the_trained_texts_cannot_be_known(reviews, tmp_path, capsys):
    data = shutil.copy(reviews, tmp_path / "data.jsonl")
    lstm = glotfit.train("classify", data, out=tmp_path / "run", **TINY_LSTM, keep_texts=False)
    with_rows = glotfit.train("classify", data, out=tmp_path / "with-rows", **TINY_LSTM)
    data.unlink()
    with pytest.raises(glotfit.DataError, match="nothing to suggest"):
        glotfit.suggest(with_rows, reviews, count=4)
    for model in (lstm, shutil.copytree(lstm.path / "model", tmp_path / "copy")):
        capsys.readouterr()
        assert len(glotfit.suggest(model, reviews, count=4)) == 4
        assert "may be suggested" in capsys.readouterr().err


def test_several_labels(classify):
    rows = [row | {"label": [row["label"], "any"][: n % 3 + 1]} for n, row in enumerate(labelled_rows(30))]
    chosen = glotfit.suggest(classify(data=rows), unlabelled(40), count=3)
    assert [type(row["prediction"]) for row in chosen] == [list] * 3


def test_a_long_pool_is_not_held_in_memory_and_its_last_row_counts(run, tmp_path, monkeypatch):
    alive = []

    def uncertainty(predictor, rows, executor):
        alive.append(sum(type(each) is Row for each in gc.get_objects()))
        return np.array([float(row.text == "row 11999") for row in rows]), [None] * len(rows)

    monkeypatch.setattr(suggest, "uncertainty", uncertainty)
    pool = write_jsonl(tmp_path / "pool.jsonl", [{"text": f"row {number}"} for number in range(12_000)])
    monkeypatch.setattr(suggest, "text_vectors", lambda _, rows, __: np.eye(len(rows)))
    assert glotfit.suggest(run, pool, count=1)[0]["line"] == 12_000
    assert max(alive) - alive[0] < 2500


def test_refusals(run, classify, encoder, tmp_path):
    pool = write_jsonl(tmp_path / "pool.jsonl", unlabelled(5))
    numbers = [{"text": row["text"], "label": 1.5 * n} for n, row in enumerate(labelled_rows(20))]
    for model, options, message in [
        (run, {"out": pool}, "would be lost"),
        (run, {"out": tmp_path / "next.npy"}, "several columns"),
        (run, {"count": None}, "--count is needed"),
        (encoder(), {"task": "embed"}, "is for classifiers"),
        (classify(data=numbers, label_kind="regression"), {}, "numbers to predict"),
    ]:
        with pytest.raises(glotfit.SettingsError, match=message):
            glotfit.suggest(model, pool, **{"count": 2} | options)


@pytest.mark.parametrize("most_compared", [4096, 50])
def test_each_cluster_gets_one_row_even_if_one_is_far_larger(most_compared, monkeypatch):
    monkeypatch.setattr(suggest, "MOST_COMPARED", most_compared)
    rng = np.random.default_rng(0)
    clusters = np.repeat(np.arange(6), [100, 20, 20, 20, 20, 20])
    vectors = np.eye(16)[clusters] + rng.normal(size=(200, 16)) / 100
    chosen = suggest.representatives(vectors, np.ones(200), np.zeros(200, int), {0: 6})
    assert sorted(clusters[chosen]) == list(range(6))


def test_a_second_language_avoids_translations_of_what_is_chosen():
    vectors = np.tile(np.eye(8), (2, 1))
    chosen = suggest.representatives(vectors, np.ones(16), np.repeat([0, 1], 8), {0: 4, 1: 4})
    assert sorted(chosen % 8) == list(range(8))
    assert (chosen // 8).tolist() == [0, 1] * 4


def test_a_remote_runs_training_texts_are_not_suggested(s3):
    rows = labelled_rows(30)
    glotfit.train("classify", rows, valid="none", out=f"{s3}/run", **TINY_LSTM)
    pool = [{"text": row["text"]} for row in rows] + [{"text": "a new text"}]
    assert [row["text"] for row in glotfit.suggest(f"{s3}/run", pool, count=5)] == ["a new text"]
