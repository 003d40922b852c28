"""No score of a run rests on a row that it, or one of its ancestors, has learned."""

import json
import shutil

import pytest

import glotfit
from glotfit.commands.training.data import learned_rows, run_corpus
from glotfit.data import Row
from glotfit.data.rows.tally import normalised
from glotfit.runs.folder import RunFolder
from tests.support import read_jsonl, stop_at, weight_bytes, write_jsonl
from tests.tiny import labelled_rows, parallel_rows

OLD = labelled_rows(60)
NEW = labelled_rows(40, seed=1)


def texts(run, split):
    return [row.text for row in getattr(run_corpus(RunFolder(run), run.path), split) or ()]


def texts_of(rows):
    return [row["text"] for row in rows]


def known(run, rows):
    return learned_rows(run).among(Row(row["text"]) for row in rows).tolist()


@pytest.mark.parametrize(
    ("one", "other", "are_copies"),
    [
        ("Where is my card", "where  is my CARD?", True),
        ("Straße", '"STRASSE".', True),
        ("ｶｰﾄﾞはどこ", "カードはどこ。", True),
        ("café", "cafe\u0301", True),
        ("2+2", "2-2", False),
        (":)", ":(", False),
        ("?", "!", False),
    ],
)
def test_copies_may_differ_in_case_spacing_and_final_marks(one, other, are_copies):
    assert (normalised(one) == normalised(other)) == are_copies


@pytest.mark.parametrize("split", ["valid", "test"])
def test_a_scored_row_leaves_the_training_rows(classify, capsys, split):
    copies = [row | {"text": row["text"].upper() + "."} for row in OLD[:20]]
    run = classify(data=OLD, **{split: copies + NEW[:20]})
    assert run.metrics[split]["overall"]["rows"] == 40
    assert run.metrics[split]["learned_rows"] == 0
    held_out = texts(run, "valid") if split == "test" else []
    assert sorted(texts(run, "train") + held_out) == sorted(texts_of(OLD[20:]))
    assert "20 of 60 training rows have a text that" in capsys.readouterr().err


def test_training_rows_that_are_all_scored_are_refused(classify, tmp_path):
    with pytest.raises(glotfit.DataError, match="none is left to train on"):
        classify(data=OLD, test=OLD)
    assert not (tmp_path / "run").exists()


def test_copies_stay_on_one_side_of_the_hold_out(classify):
    rows = [{"text": text, "label": row["label"]} for row in OLD for text in (row["text"], row["text"] + "!")]
    run = classify(data=rows)
    assert not set(map(normalised, texts(run, "train"))) & set(map(normalised, texts(run, "valid")))


def test_a_rated_pair_counts_only_whole():
    pairs = [
        {"source": row["en"], "target": row["de"], "score": n % 5} for n, row in enumerate(parallel_rows(30))
    ]
    test = [pairs[0], pairs[1] | {"target": "something else"}]
    assert glotfit.check("embed", pairs, valid="none", test=test)["splits"] == {"train": 29, "test": 2}


def test_a_run_knows_what_it_learned_without_its_texts(classify):
    run = classify(data=OLD, refit=False, keep_texts=False)
    assert sum(known(run, OLD)) == 54
    assert sum(known(run.path / "model", OLD + NEW)) == 54
    assert learned_rows(shutil.copytree(run.path / "model", run.path.with_name("copy"))) is None


def test_a_refit_learns_the_held_out_rows(classify):
    assert all(known(classify(data=OLD, epochs=2, refit=True), OLD))


def test_what_the_ancestors_learned_is_neither_held_out_nor_tested(classify):
    grandparent = classify("grandparent", OLD, valid="none")
    parent = classify("parent", labelled_rows(20, seed=2), model=grandparent)
    shutil.rmtree(grandparent.path)
    test = labelled_rows(10, seed=3)
    run = classify("child", OLD[10:] + NEW, model=parent, test=OLD[:10] + test)
    assert len(texts(run, "valid")) == 4
    assert set(texts(run, "valid")) < set(texts_of(NEW))
    assert texts_of(read_jsonl(run.path / "predictions/test.jsonl")) == texts_of(test)
    assert run.metrics["test"]["learned_rows"] == 10


def test_a_run_on_learned_rows_alone_claims_no_score(classify, capsys):
    parent = classify("parent", OLD, valid="none")
    assert classify("child", OLD, model=parent).metrics["valid"] is None
    assert "has learned every training row" in capsys.readouterr().err
    with pytest.raises(glotfit.DataError, match="Leave out --folds"):
        classify("folds", OLD, model=parent, folds=2)


def test_a_student_is_not_judged_by_rows_that_its_teacher_learned(classify, tmp_path):
    teacher = classify("teacher", OLD, epochs=2, refit=True)
    student = glotfit.distill(teacher, student=1, max_steps=1, test=OLD[:5] + NEW, out=tmp_path / "student")
    assert student.metrics["valid"] is None
    assert (student.metrics["test"]["overall"]["rows"], student.metrics["test"]["learned_rows"]) == (40, 5)


def test_repeating_the_command_keeps_the_split_when_the_parent_is_gone(classify, tmp_path):
    parent = classify("parent", OLD, valid="none")
    data = write_jsonl(tmp_path / "rows.jsonl", OLD + NEW)
    options = {"model": parent.path, "max_steps": 4, "precision": "fp32", "test": NEW[:5] + OLD[:5]}
    whole = glotfit.train("classify", data, out=tmp_path / "whole", **options)
    stop_at(2, "classify", data, out=tmp_path / "parts", **options)
    shutil.rmtree(parent.path)
    assert weight_bytes(glotfit.train("classify", data, out=tmp_path / "parts", **options)) == weight_bytes(
        whole
    )


def test_a_run_that_lost_its_hashes_finds_them_in_its_rows(classify):
    parent = classify("parent", OLD, valid="none")
    record = json.loads((parent.path / "run.json").read_text())
    (parent.path / "run.json").write_text(json.dumps(record | {"created": "2020-01-01T00:00:00+00:00"}))
    run = classify("child", NEW, model=parent, valid="none")
    (run.path / "learned.npy").write_bytes(b"damaged")
    assert all(known(run, OLD + NEW))
