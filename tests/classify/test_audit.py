"""`audit` finds labels that were changed on purpose."""

import csv
import json
import random
import shutil
from unittest import mock

import numpy as np
import openpyxl
import pytest
from scipy.special import softmax

import glotfit
from glotfit.cli import main
from glotfit.tasks.classify.curation.audit import judge_labels
from glotfit.tasks.classify.curation.out_of_fold import out_of_fold_logits
from tests.support import TINY_LSTM, read_jsonl, write_jsonl
from tests.tiny import labelled_rows, sentence

LABELS = ("calm", "loud", "odd")


def with_mistakes(count=240, mistakes=8):
    """Rows, and the true label of those whose label was changed, by id. All of those are German."""
    rows = labelled_rows(count, labels=LABELS)
    truth = {}
    for row in random.Random(0).sample([row for row in rows if row["lang"] == "de"], mistakes):
        truth[row["id"]] = row["label"]
        row["label"] = LABELS[LABELS.index(row["label"]) - 1]
    return rows, truth


@pytest.fixture
def noisy(tmp_path):
    rows, truth = with_mistakes()
    return write_jsonl(tmp_path / "noisy.jsonl", rows), rows, truth


def test_it_lists_the_changed_rows_with_their_place_and_true_label(noisy, encoder, capsys):
    path, rows, truth = noisy
    assert main(["audit", str(path), "--model", str(encoder())]) == 0
    out, err = capsys.readouterr()
    found = [json.loads(line) for line in out.splitlines()]

    assert {row["id"]: row["suggested"] for row in found[:6]}.items() <= truth.items()
    assert 6 <= len(found) <= 10
    assert [row["score"] for row in found] == sorted((row["score"] for row in found), reverse=True)
    for row in found:
        assert list(row) == ["file", "line", "id", "lang", "text", "label", "suggested", "score", "new_label"]
        assert row["file"] == str(path)
        assert rows[row["line"] - 1].items() <= row.items()
    table = [line.split() for line in err.splitlines() if line.startswith((" de ", " en "))]
    estimates = {words[0]: int(words[2]) for words in table}
    assert 6 <= estimates["de"] <= 10
    assert estimates["en"] <= 1
    assert "hardly" not in err


def test_count_is_exact_and_the_result_repeats(encoder, capsys):
    rows, _ = with_mistakes(60, 2)
    first = glotfit.audit(rows, model=encoder(), count=25, folds=3)
    assert len(first) == 25
    assert first[0]["file"] == "the table"
    assert all(row["suggested"] != row["label"] for row in first)
    everything = glotfit.audit(rows, model=encoder(), count=99, folds=3)
    assert (len(everything), everything[:25]) == (60, first)
    assert "fewer than --count 99" in capsys.readouterr().err


def test_clean_data_gives_a_table_with_only_its_header(encoder, tmp_path, capsys):
    out = tmp_path / "doubts.csv"
    assert glotfit.audit(labelled_rows(200), model=encoder(), out=out) is None
    assert out.read_text() == "file,line,text,label,suggested,score,new_label\n"
    assert "No row is listed" in capsys.readouterr().err


def test_labels_that_ignore_their_texts_get_a_warning_and_no_long_list(encoder, capsys):
    rng = random.Random(0)
    rows = [{"text": row["text"], "label": rng.choice(LABELS)} for row in labelled_rows(150)]
    assert len(glotfit.audit(rows, model=encoder())) < 15
    assert "could hardly be told from their texts" in capsys.readouterr().err


def test_copies_of_a_wrong_row_do_not_vouch_for_each_other(encoder):
    rows, truth = with_mistakes(240, 1)
    (wrong,) = (row for row in rows if row["id"] in truth)
    rows += [wrong | {"id": f"copy{number}"} for number in range(5)]
    assert {row["text"] for row in glotfit.audit(rows, model=encoder(), count=6)} == {wrong["text"]}


def test_several_labels_one_missing_and_one_too_many(encoder):
    rng = random.Random(0)
    rows = []
    for _ in range(300):
        present = rng.sample(range(3), rng.randint(1, 2))
        words = [*present, *rng.choices(range(4, 12), k=4)]
        rng.shuffle(words)
        rows.append({"text": sentence(words, "en"), "labels": [LABELS[label] for label in sorted(present)]})
    short = next(row for row in rows if row["labels"] == ["calm", "loud"])
    long = next(row for row in rows if row["labels"] == ["odd"])
    short["labels"], long["labels"] = ["calm"], ["calm", "odd"]

    found = glotfit.audit(rows, model=encoder(), count=2)
    assert {row["text"]: (row["label"], row["suggested"]) for row in found} == {
        short["text"]: (["calm"], ["calm", "loud"]),
        long["text"]: (["calm", "odd"], ["odd"]),
    }


def test_raters_shares_and_pairs(encoder):
    rows = [
        {"a": "today", "b": row["text"], "toxic": 0.8 if row["label"] == "loud" else 0.1}
        for row in labelled_rows(160)
    ]
    rows[1]["toxic"] = 0.2
    (found,) = glotfit.audit(rows, model=encoder(), text=["a", "b"], count=1)
    assert (found["line"], found["text_pair"]) == (2, rows[1]["b"])
    assert (found["label"], found["suggested"]) == ("0", "1")


def test_a_sheet_is_readable_and_its_texts_stay_texts(encoder, tmp_path):
    rows = [{"text": f"=1+1 {row['text']}\nnever " * 9, "label": row["label"]} for row in labelled_rows(12)]
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["text", "label"], *(row.values() for row in rows)])
    glotfit.audit(tmp_path / "rows.csv", model=encoder(), count=12, folds=2, out=tmp_path / "doubts.xlsx")

    sheet = openpyxl.load_workbook(tmp_path / "doubts.xlsx").active
    header = ["file", "line", "lang", "text", "label", "suggested", "score", "new_label"]
    assert [cell.value for cell in sheet[1]] == header
    assert sorted(cell.value for cell in sheet["B"][1:]) == list(range(2, 122, 10))
    assert sheet["D2"].data_type == "s"
    assert sheet["D2"].alignment.wrap_text
    assert sheet.column_dimensions["D"].width > 60 > sheet.column_dimensions["B"].width


def test_a_run_without_folds_lends_its_data_and_settings(classify, tmp_path, capsys):
    rows, truth = with_mistakes()
    data = write_jsonl(tmp_path / "two.jsonl", [row | {"label": "x", "mood": row["label"]} for row in rows])
    run = classify(data=data, label="mood", max_steps=1)
    from_file = glotfit.audit([run, data], count=8)
    assert {row["id"] for row in from_file} == set(truth)

    moved = data.rename(tmp_path / "moved.jsonl")
    capsys.readouterr()
    assert glotfit.audit(run, count=8) == from_file
    assert "The run has no --folds" in capsys.readouterr().err
    with pytest.raises(glotfit.DataError, match="name it after the run"):
        glotfit.audit(run, label="label")  # the run stores only the columns that it used
    assert glotfit.audit([run, moved], count=1, folds=2)[0]["file"] == str(moved)


def test_a_model_does_not_judge_the_rows_that_it_has_learned(classify, tmp_path, capsys):
    rows, _ = with_mistakes()
    learned, new = rows[:120], rows[120:]
    run = classify(data=learned, valid="none", max_steps=1)
    found = glotfit.audit(rows, model=run, folds=2, count=240)
    texts = {row["text"] for row in learned}
    assert {row["id"] for row in found} == {row["id"] for row in new if row["text"] not in texts}
    assert f"leaves out {240 - len(found)} rows" in capsys.readouterr().err
    with pytest.raises(glotfit.DataError, match="has learned their mistakes too"):
        glotfit.audit(learned, model=run)
    with pytest.raises(glotfit.SettingsError, match="only its run can tell"):
        glotfit.audit(rows, model=shutil.copytree(run.path / "model", tmp_path / "copy"))


def test_folds_never_score_the_rows_that_the_starting_model_learned(tmp_path, capsys):
    rows, truth = with_mistakes(mistakes=16)
    settings = TINY_LSTM | {"max_steps": 60, "lr": 0.03, "hidden_size": 16}
    parent = glotfit.train("classify", rows[::2], valid="none", out=tmp_path / "parent", **settings)
    # With so few words, some texts are near-copies by chance. Groups of one row say that none is.
    alone = [row | {"group": row["id"]} for row in rows]
    options = {"model": parent, "folds": 2, "max_steps": 20, "group": "group"}
    run = glotfit.train("classify", alone, out=tmp_path / "run", **options)
    texts = {row["text"] for row in rows[::2]}
    new = [row for row in rows if row["text"] not in texts]
    records = read_jsonl(run.path / "predictions/valid.jsonl")
    assert [(own["text"], own["reference"]) for own in records] == [
        (row["text"], row["label"]) for row in new
    ]
    assert {own["fold"] for own in records} == {1, 2}
    assert np.mean([own["prediction"] == own["reference"] for own in records]) > 0.8
    assert glotfit.calibrate(run, max_error=0.3)["rows"] == len(new)

    found = glotfit.audit(run, count=240)
    assert f"leaves out {240 - len(new)} rows" in capsys.readouterr().err
    assert {row["id"] for row in found} == {row["id"] for row in new}
    assert sum(truth.get(row["id"]) == row["suggested"] for row in found[:5]) >= 3


def test_a_run_with_folds_gives_its_own_predictions_with_no_model_and_no_stored_text(tmp_path, capsys):
    rows, truth = with_mistakes()
    data = write_jsonl(tmp_path / "rows.jsonl", rows)
    settings = TINY_LSTM | {"max_steps": 60, "lr": 0.03, "hidden_size": 16, "folds": 2, "keep_texts": False}
    run = glotfit.train("classify", data, out=tmp_path / "run", **settings)
    shutil.rmtree(run.path / "checkpoints")
    found = glotfit.audit(run, count=8)
    assert "out-of-fold predictions of the run's 2 folds" in capsys.readouterr().err
    assert sum(truth.get(row["id"]) == row["suggested"] for row in found) >= 6
    assert glotfit.audit(data, model=run, count=8) == found

    write_jsonl(data, rows[::-1])
    with pytest.raises(glotfit.DataError, match=r"(?s)holds no rows.*name it after the run"):
        glotfit.audit(run)
    with (
        mock.patch("glotfit.commands.audit.open_encoder", side_effect=InterruptedError),
        pytest.raises(InterruptedError),
    ):
        glotfit.audit([run, data])
    assert "not the rows that the run trained on" in capsys.readouterr().err


def test_refusals(noisy, encoder, tmp_path):
    path, rows, _ = noisy
    before = path.read_bytes()
    numbers = [{"text": row["text"], "label": 1.5 * number} for number, row in enumerate(rows)]
    lstm = glotfit.train("classify", path, out=tmp_path / "lstm", **TINY_LSTM)
    for data, options, message in [
        (path, {"out": path}, "would be lost"),
        (tmp_path.glob("*.jsonl"), {"out": path}, "would be lost"),
        ([lstm, lstm], {}, "one run at a time"),
        (lstm, {"out": path}, "would be lost"),
        (lstm, {"out": lstm.path / "metrics.json"}, "would be lost"),
        (path, {"out": tmp_path / "doubts.txt"}, "several columns"),
        (path, {"count": 0}, "--count"),
        (path, {"model": "lstm"}, "pretrained transformer"),
        (path, {"model": lstm}, "pretrained transformer"),
        (numbers, {"label_kind": "regression"}, "numbers to predict"),
        (rows[:4], {}, "cannot be divided into 5 folds"),
        (tmp_path / "missing.csv", {}, "missing.csv"),
        ([], {}, "No data"),
    ]:
        with pytest.raises(glotfit.GlotfitError, match=message):
            glotfit.audit(data, **{"model": encoder()} | options)
    assert path.read_bytes() == before


@pytest.mark.parametrize("labels", [2, 10])
def test_the_estimate_follows_each_languages_true_rate(labels):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(9000, labels)) * 6
    true = (softmax(logits, 1).cumsum(1) < rng.random((9000, 1))).sum(1)
    langs = np.arange(9000) % 3
    changed = rng.random(9000) < np.array([0, 0.05, 0.2])[langs]
    given = np.where(changed, (true + rng.integers(1, labels, 9000)) % labels, true)

    # The model is too unsure of itself, which must not pass for noise.
    verdicts = judge_labels(logits[None] / 3, np.eye(labels, dtype=bool)[given], langs, multilabel=False)
    for lang in range(3):
        assert verdicts.wrong[langs == lang].mean() == pytest.approx(changed[langs == lang].mean(), abs=0.02)
    assert changed[verdicts.wrong > 0.9].mean() > 0.9


def test_no_row_is_judged_by_a_model_that_saw_its_fold():
    from scipy.sparse import csr_matrix

    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(30, 8)).astype(np.float32)
    folds = np.arange(30) % 3
    shares = np.eye(2, dtype=np.float32)[rng.integers(2, size=30)]
    flipped = np.where(folds[:, None] == 0, 1 - shares, shares)
    before, after = (
        out_of_fold_logits(vectors, csr_matrix(vectors), s, "binary", folds) for s in (shares, flipped)
    )
    assert np.array_equal(before[:, folds == 0], after[:, folds == 0])
    assert (before[:, folds != 0] != after[:, folds != 0]).all()
