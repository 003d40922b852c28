"""A run stores its rows, and every later command reads those."""

import json
import shutil

import pyarrow as pa
import pytest

import glotfit
from glotfit.commands.training.data import run_corpus
from glotfit.data.rows.row import Row
from glotfit.data.rows.split import RowFile, Split, Spool
from glotfit.runs.folder import RunFolder
from tests.support import TINY_LSTM, contents, losses, read_jsonl, roughly, stop_at, weight_bytes, write_jsonl
from tests.tiny import labelled_rows

LSTM = TINY_LSTM | {"batch_size": 8, "max_steps": 6}
SECRET = "Zebrawitz"


@pytest.fixture
def data(tmp_path):
    rows = [row | {"email": f"{row['id']}@example.com"} for row in labelled_rows(40)]
    return write_jsonl(tmp_path / "rows.jsonl", rows)


@pytest.fixture
def whole(data, tmp_path):
    return glotfit.train("classify", data, out=tmp_path / "whole", **LSTM)


def files_with(text, folder):
    return sorted(name for name, content in contents(folder).items() if text.encode() in content)


@pytest.mark.parametrize("size", [1, 2047, 2048, 5000])
def test_every_field_of_a_row_comes_back_from_its_file(tmp_path, size):
    full = Row("a", "de", ("b", "c"), "fr", ("d",), 0.0, ("x", "y"), (0.5, 1.0), "7", "g", True)
    full.extra = (((0, 1, "PER"),), None, {"key": (1.5,)}, False)
    full.second, full.weight, full.file, full.line, full.by = "", 0.25, "a.csv", 3, "web"
    rows = [Row(f"text {number}") if number % 1500 else full for number in range(size)]
    split = Split.of(Spool(tmp_path, rows))
    with (tmp_path / "rows.arrow").open("wb") as file:
        split.write(file)
    assert list(split) == rows
    assert list(RowFile(tmp_path / "rows.arrow", size)) == rows


def test_a_file_name_that_is_not_utf_8_is_stored_escaped(tmp_path):
    rows = list(Spool(tmp_path, [Row("a", file="caf\udce9.csv")] * 2048))
    assert rows[0].file == "caf\\udce9.csv"


@pytest.mark.parametrize("change", ["deleted", "rewritten"])
def test_a_run_resumes_whatever_became_of_its_files(data, whole, tmp_path, change):
    stop_at(2, "classify", data, out=tmp_path / "run", **LSTM)
    data.unlink()
    if change == "rewritten":
        write_jsonl(data, labelled_rows(40, seed=1))
    assert weight_bytes(glotfit.resume(tmp_path / "run")) == weight_bytes(whole)


def test_the_rows_are_plain_arrow_with_only_the_columns_in_use(tmp_path):
    rows = [row | {"email": "someone@example.com"} for row in labelled_rows(40)]
    run = glotfit.train("classify", rows, out=tmp_path / "run", **LSTM)
    tables = [pa.ipc.open_stream(run.path / f"rows/{name}.arrow").read_all() for name in ("train", "valid")]
    assert sorted(text for table in tables for text in table["text"].to_pylist()) == sorted(
        row["text"] for row in rows
    )
    assert files_with("someone@", run.path) == []


def test_the_stored_corpus_is_the_one_that_was_read(data, tmp_path):
    texts = [{"text": "a bird sings"}, {"text": "ein vogel singt"}]
    run = glotfit.train(
        "classify", data, unlabelled=texts, test=labelled_rows(5, 1), out=tmp_path / "a", **LSTM
    )
    corpus = run_corpus(RunFolder(run.path), tmp_path)
    record = json.loads((run.path / "run.json").read_text())
    assert corpus.to_json() == record["check"]
    assert corpus.fingerprints() == {name: split["fingerprint"] for name, split in record["data"].items()}
    assert [row.text for row in corpus.all_training][36:] == [row["text"] for row in texts]
    assert [row.line - 1 for row in corpus.valid] == corpus.division.held


def test_the_tokens_lie_in_the_run_and_not_in_the_cache(data, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GLOTFIT_CACHE", str(tmp_path / "cache"))
    stop_at(2, "classify", data, out=tmp_path / "run", **LSTM)
    assert "Reusing" not in capsys.readouterr().err
    glotfit.resume(tmp_path / "run")
    assert "Reusing the run's tokens" in capsys.readouterr().err
    assert not (tmp_path / "cache/tokens").exists()


@pytest.mark.parametrize("lost", ["rows/train.arrow", "rows/split.arrow", "rows/corpus.json"])
def test_damaged_rows_are_read_again_or_else_refused(data, whole, tmp_path, lost):
    stop_at(2, "classify", data, out=tmp_path / "run", **LSTM)
    path = tmp_path / "run" / lost
    path.write_bytes(path.read_bytes()[:-40])
    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    assert weight_bytes(glotfit.resume(tmp_path / "run")) == weight_bytes(whole)

    write_jsonl(data, labelled_rows(40, seed=1))
    with pytest.raises(glotfit.RunError, match="training data differs"):
        glotfit.resume(tmp_path / "copy")


def test_without_keep_texts_the_rows_last_only_while_the_run_trains(encoder, tmp_path):
    rows = [row | {"text": f"{row['text']} {SECRET}"} for row in labelled_rows(40)]
    data = write_jsonl(tmp_path / "rows.jsonl", rows)
    run = tmp_path / "run"
    stop_at(2, "classify", data, out=run, model=encoder(), max_steps=4, keep_texts=False)
    assert files_with(SECRET, run) == ["rows/train.arrow", "rows/valid.arrow"]

    for steps in (4, 6):  # the extension reads the user's file, by the stored split
        assert len(losses(glotfit.resume(run, max_steps=steps))) == steps
        assert files_with(SECRET, run) == []
        assert not (run / "checkpoints/tokens").exists()
    glotfit.resume(run)
    assert files_with(SECRET, run) == []

    write_jsonl(data, labelled_rows(40, seed=1))
    with pytest.raises(glotfit.RunError, match="training data differs"):
        glotfit.resume(run, max_steps=8)


def test_the_config_of_a_run_from_memory_trains_on_its_rows(tmp_path):
    first = glotfit.train("classify", labelled_rows(40), out=tmp_path / "first", **LSTM)
    config = first.path / "config.toml"
    assert weight_bytes(glotfit.train(config=config, out=tmp_path / "second")) == weight_bytes(first)
    with pytest.raises(glotfit.DataError, match="table in memory"):
        glotfit.train(config=config, out=tmp_path / "third", label="lang")


@pytest.mark.parametrize(
    ("teacher", "student"), [({}, {}), ({"folds": 2}, {}), ({}, {"valid": "none"}), ({}, {"test": "none"})]
)
def test_a_student_has_the_rows_that_its_teachers_files_gave(classify, data, tmp_path, teacher, student):
    teaching = classify("teacher", data, test=labelled_rows(5, 1), **teacher)
    unscored = {"valid": "none"} if teacher else {}  # with folds, the teacher has learned every row
    expected = classify("expected", data, **unscored | {"test": labelled_rows(5, 1)} | student)
    data.unlink()
    small = glotfit.distill(teaching, student=1, max_steps=1, out=tmp_path / "small", **student)
    splits = [json.loads((run.path / "run.json").read_text())["data"] for run in (small, expected)]
    assert splits[0] == splits[1]


def test_a_test_file_without_labels_gets_the_predictions_of_the_finished_model(data, tmp_path):
    rows = [
        {"id": row["id"], "content": row["text"], "lang": row["lang"]} for row in labelled_rows(9, seed=1)
    ]
    test = write_jsonl(tmp_path / "test.jsonl", rows)
    stop_at(2, "classify", data, test=test, out=tmp_path / "run", **LSTM)
    expected_input = shutil.move(test, tmp_path / "moved.jsonl")
    run = glotfit.resume(tmp_path / "run")
    assert run.metrics["test"] is None
    stored = read_jsonl(run.path / "predictions/test.jsonl")
    assert [record.pop("line") for record in stored] == list(range(1, 10))
    assert stored == roughly(glotfit.predict(run, expected_input, precision="fp32"))
