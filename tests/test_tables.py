"""A table comes back with its own columns: `model.transform`, `--keep '*'` and `glotfit.batch`."""

import datetime
import functools
import json
import pickle
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import glotfit
from benchmarks.backlog import isolated
from glotfit import batch
from glotfit.batch import Predictor
from tests.support import roughly
from tests.test_docs import ROOT, python_in
from tests.tiny import labelled_rows, parallel_rows, tagged_rows

TEXTS = ["red cat runs", None, "blau hund", "  ", "dog"]
TASKS = ["classify", "multilabel", "regression", "tag", "embed", "translate", "lm"]


@pytest.fixture(scope="module")
def run_of(encoder, encoder_decoder, tmp_path_factory):
    """Gives the path of a tiny run."""
    rows = labelled_rows(24)
    pairs = {"data": parallel_rows(20), "source_lang": "en", "target_lang": "de"}
    several = [row | {"label": [row["label"], "any"][: n % 3]} for n, row in enumerate(rows)]
    numbers = [row | {"label": n + 0.25} for n, row in enumerate(rows)]
    jobs = {
        "classify": lambda: {"data": rows, "model": encoder()},
        "multilabel": lambda: {"task": "classify", "data": several, "model": encoder()},
        "regression": lambda: {"task": "classify", "data": numbers, "model": encoder()},
        "tag": lambda: {"data": tagged_rows(40), "model": encoder(), "max_steps": 20, "lr": 3e-3},
        "embed": lambda: pairs | {"model": encoder()},
        "translate": lambda: pairs | {"model": encoder_decoder("m2m_100"), "max_output_length": 4},
        "lm": lambda: {"data": [{"text": row["text"]} for row in rows], "hidden_size": 8},
    }

    @functools.cache
    def train(name):
        job = {"task": name, "max_steps": 1, "valid": "none", "precision": "fp32"} | jobs[name]()
        out = tmp_path_factory.mktemp(name) / "run"
        return glotfit.train(job.pop("task"), job.pop("data"), out=out, **job).path

    return train


@pytest.fixture(scope="module")
def model_of(run_of):
    return functools.cache(lambda name="classify": glotfit.load(run_of(name), precision="fp32"))


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def predicted(model, table, **options):
    """The rows of `predict`."""
    pq.write_table(table, "input.parquet")
    model.predict("input.parquet", out="rows.jsonl", **options)
    return list(map(json.loads, Path("rows.jsonl").read_text().splitlines()))


def assert_same_answers(table, expected):
    rows = table.select([name for name in expected[0] if name != "id"]).to_pylist()
    assert rows == roughly([{name: row.get(name) for name in rows[0]} for row in expected])


def typed_table():
    """Its columns have types that their values do not tell."""
    when = datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC)
    return pa.table(
        {
            "row_id": pa.array([7, 8, 9], pa.int16()),
            "body": pa.array(["red cat", "blau hund", "dog runs"], pa.large_string()),
            "share": pa.array([0.1, None, 2], pa.float32()),
            "huge": pa.array([2**64 - 1, 0, 1], pa.uint64()),
            "when": pa.array([when, None, when], pa.timestamp("ms", "Europe/Paris")),
            "price": pa.array([Decimal("1.50"), None, None], pa.decimal128(9, 2)),
            "shop": pa.array(["a", "b", "a"]).dictionary_encode(),
            "meta": [{"page": 1, "by": {"name": "x"}}, None, {"page": None, "by": {"name": "y"}}],
            "counts": pa.array([[("a", 1)], [], None], pa.map_(pa.string(), pa.int8())),
            "nothing": pa.nulls(3, pa.date32()),
        }
    )


@pytest.mark.parametrize("task", TASKS)
def test_every_task_gives_the_rows_of_predict_under_one_schema(task, model_of, run_of):
    table = pa.table({"number": range(5), "body": TEXTS})
    expected = predicted(model_of(task), table, text="body")
    result = model_of(task).transform(table, text="body")
    assert result.select([0, 1]) == table
    assert_same_answers(result, expected)
    assert result["prediction"].is_null().to_pylist() == [False, True, False, True, False]

    predictor = Predictor(run_of(task), text="body", precision="fp32")
    assert_same_answers(predictor(table), expected)
    assert predictor(table)["error"].to_pylist() == [None, "the text is empty"] * 2 + [None]
    schema = predictor.schema(table.schema)
    assert schema == result.schema.append(pa.field("error", pa.string()))
    assert [predictor(part).schema for part in (table, table[:0], table[1:2])] == [schema] * 3
    assert model_of(task).transform(table[:0], text="body").schema == result.schema


def test_a_pandas_frame_keeps_its_index_and_dtypes(model_of):
    columns = {"body": pandas.array(TEXTS, "string"), "shop": pandas.Categorical(list("ababa")), 3: range(5)}
    frame = pandas.DataFrame(columns, index=pandas.Index([9, 2, 2, 7, 0], name="ticket"))
    frame.attrs["origin"] = "mail"
    before = frame.copy()
    result = model_of().transform(frame, min_probability=0.0)
    pandas.testing.assert_frame_equal(frame, before)
    pandas.testing.assert_frame_equal(result.iloc[:, :3], before)
    assert list(result.columns[3:]) == ["prediction", "confidence", "abstained", "p_calm", "p_loud"]
    assert (result.attrs, result["abstained"].dtype) == (frame.attrs, "boolean")
    np.testing.assert_allclose(result[["p_calm", "p_loud"]], model_of().predict_proba(TEXTS), atol=1e-5)

    vectors = model_of("embed").transform(frame, text="body")["prediction"].tolist()
    np.testing.assert_allclose(vectors[2], model_of("embed")(TEXTS[2])[0], atol=1e-5)
    assert (vectors[1], vectors[2].dtype) == (None, np.float32)
    spans = model_of("tag").transform(frame, text="body")["prediction"].tolist()
    assert spans == roughly([row["prediction"] for row in model_of("tag")(TEXTS)])
    assert spans[0]


def test_polars_and_arrow_keep_their_types(model_of):
    table = typed_table()
    for given in (table, table.to_batches()[0]):
        result = model_of().transform(given, text="body")
        assert result.select(table.column_names) == given
    frame = polars.from_arrow(table)
    result = model_of().transform(frame, text="body")
    assert result[:, : frame.width].equals(frame)
    assert result["prediction"].to_list() == [row["prediction"] for row in model_of()(table["body"])]
    with pytest.raises(glotfit.DataError, match="not a pandas or polars DataFrame"):
        model_of().transform(TEXTS)
    with pytest.raises(glotfit.DataError, match="Did you mean 'body'"):
        model_of().transform(frame, text="bodi")


def test_pairs_tokens_and_nested_texts_are_read_as_by_predict(model_of):
    pairs = pa.table({"a": TEXTS, "b": TEXTS[::-1], "in": [{"body": text} for text in TEXTS]})
    for text in (["a", "b"], "in.body"):
        expected = predicted(model_of(), pairs, text=text)
        result = model_of().transform(pairs, text=text)
        assert result["p_calm"].to_pylist() == roughly([row["p_calm"] for row in expected])
    tokens = pa.table({"words": [["red", "cat"], ["dog"]], "sentence": ["red  cat", "dog"]})
    result = model_of("tag").transform(tokens.to_pandas())
    assert_same_answers(pa.Table.from_pandas(result), predicted(model_of("tag"), tokens))
    assert result["text"].tolist() == ["red  cat", "dog"]


def test_a_name_that_clashes_loses_nothing(model_of, capsys):
    table = pa.table({"text": ["red cat"], "Prediction": ["mine"], "glotfit_prediction": ["also mine"]})
    (answer,) = model_of()("red cat")
    expected = table.to_pylist()[0] | {"glotfit_glotfit_prediction": answer.pop("prediction")} | answer
    assert model_of().transform(table).to_pylist() == [roughly(expected)]
    assert "the new ones are 'glotfit_glotfit_prediction'" in capsys.readouterr().err
    assert model_of().predict(table, keep="*") == [roughly(expected)]
    assert "the new ones are 'glotfit_glotfit_prediction'" in capsys.readouterr().err

    table = pa.table({"text": ["red cat"], "prediction": ["mine"]})
    assert model_of("embed").predict(table, keep="*").shape == (1, 32)
    model_of().predict(table, keep="*", out="labels.txt")
    assert Path("labels.txt").read_text().strip() in model_of().labels


@pytest.mark.parametrize("command", ["predict", "suggest", "search", "dedupe"])
def test_every_column_is_kept_with_its_name_and_type(command, run_of):
    table = typed_table().append_column("id", pa.array([3, 2, 1], pa.int8()))
    for name in ("score", "group", "line", "text"):
        table = table.append_column(name, pa.array(["x", "y", "z"]))
    pq.write_table(table, "input.parquet")
    run = run_of("embed" if command in ("search", "dedupe") else "classify")
    options = {"suggest": {"count": 3}, "search": {"query": "cat"}}.get(command, {})
    getattr(glotfit, command)(run, "input.parquet", out="out.parquet", text="body", keep="*", **options)
    result = pq.read_table("out.parquet").sort_by("row_id")
    assert result.select(table.column_names) == pq.read_table("input.parquet")
    assert [name for name in result.column_names if name not in table.column_names] == {
        "predict": ["prediction", "p_calm", "p_loud"],
        "suggest": ["file", "glotfit_line", "lang", "glotfit_text", "prediction", "new_label"],
        "search": ["query", "rank", "glotfit_score", "cosine", "glotfit_text", "passage"],
        "dedupe": ["glotfit_text", "glotfit_group"],
    }[command]


def test_a_sheet_with_every_column_goes_back_in(run_of, tmp_path):
    Path("pool.csv").write_text("body,text,label,,label\nred red,x,a,1,b\nblue dog,y,a,2,b\n")
    glotfit.suggest(run_of("classify"), "pool.csv", count=2, text="body", keep="*", out="next.csv")
    sheet = pandas.read_csv("next.csv").sort_values("line")
    assert list(sheet.columns[-5:]) == ["body", "text", "label", "4", "label_5"]
    sheet.assign(new_label=["calm", "loud"]).to_csv("next.csv")
    run = glotfit.train("classify", "next.csv", out="run", model=run_of("classify"), max_steps=1)
    assert len(glotfit.suggest(run, [{"text": "red red"}, {"text": "x"}], count=2)) == 1


def test_a_bad_row_gets_a_reason_and_the_others_their_answers(run_of):
    raw = pa.array([b"red cat", b"caf\xe9", b"long " * 500, b"dog"]).view(pa.string())
    result = Predictor(run_of("classify"), max_field_mb=0.001)(pa.table({"text": raw}))
    assert result["prediction"].is_null().to_pylist() == [False, True, True, False]
    assert "not valid" in result["error"][1].as_py()
    assert "over the limit" in result["error"][2].as_py()

    table = pa.table({"text": ["red cat"] * 3, "target_lang": ["de", "no such", "de"]})
    result = Predictor(run_of("translate"))(table)
    assert result["prediction"].is_null().to_pylist() == [False, True, False]
    assert "no such" in result["error"][1].as_py()
    with pytest.raises(glotfit.GlotfitError, match="no such"):
        Predictor(run_of("translate"), target_lang="no such")(table.select(["text"]))
    with pytest.raises(glotfit.SettingsError, match="predicts a number"):
        Predictor(run_of("regression"), top_k=1)(table)


def test_the_cells_of_a_batch_do_not_choose_its_text(run_of):
    table = pa.table({"note": ["a long remark on this row"], "body": pa.nulls(1, pa.string())})
    assert Predictor(run_of("classify"))(table)["error"].to_pylist() == ["the text is empty"]
    with pytest.raises(glotfit.DataError, match="more than one column could be the text"):
        Predictor(run_of("classify"))(table.rename_columns(["note", "other"]))


def test_a_predictor_pickles_as_its_path_and_loads_once_for_each_version(classify, monkeypatch):
    loads = []
    load = batch.model.load
    monkeypatch.setattr(batch.model, "load", lambda *given: loads.append(given) or load(*given))
    table = pa.table({"text": ["red cat"]})
    classify(valid="none", max_steps=1)
    predictor = Predictor("run", precision="fp32", threads=1)
    monkeypatch.chdir("/")
    first = predictor(table)
    assert len(pickled := pickle.dumps(predictor)) < 500
    assert pickle.loads(pickled)(table) == first
    ((run, options),) = loads
    assert (options.precision, options.threads) == ("fp32", 1)

    classify(data=labelled_rows(8, labels=("new", "other")), valid="none", max_steps=1, overwrite=True)
    assert "p_new" in Predictor(run, precision="fp32", threads=1)(table).column_names


@pytest.mark.full
@pytest.mark.parametrize("engine", ["ray", "pyspark"])
def test_two_workers_of_a_real_engine_give_the_rows_of_predict(engine, run_of, model_of, tmp_path):
    pytest.importorskip(engine)
    rows = [{"id": n, "body": row["text"]} for n, row in enumerate(labelled_rows(400))]
    for row in [*rows[:50], *rows[60::37]]:  # the first file has no text at all
        row["body"] = None
    table = pa.Table.from_pylist(rows)
    Path("tickets").mkdir()
    for start in range(0, len(table), 50):
        pq.write_table(table[start : start + 50], f"tickets/{start}.parquet")
    Path("runs").mkdir()
    for name, task in {"intents": "classify", "tag": "tag", "embed": "embed"}.items():
        Path("runs", name).symlink_to(run_of(task))
    (recipe,) = [code for code in python_in(ROOT / "docs/batch.md") if engine in code]
    Path("recipe.py").write_text(recipe)

    command, env = isolated([sys.executable, str(ROOT / "tests/on_engine.py"), engine])
    subprocess.run(command, env=env, check=True, timeout=900)

    for folder, task in {"intents": "classify", "tag": "tag", "embed": "embed"}.items():
        result = pq.read_table(f"out-{folder}").sort_by("id")
        assert result.select(["id", "body"]).to_pylist() == rows
        assert_same_answers(result, predicted(model_of(task), table, text="body"))
        assert result["error"].is_null().to_pylist() == [row["body"] is not None for row in rows]
    workers = pq.read_table("workers").group_by(["pid", "loads", "threads"]).aggregate([]).to_pylist()
    assert len({worker["pid"] for worker in workers}) >= 2
    assert {(worker["loads"], worker["threads"]) for worker in workers} == {(1, 1)}
    assert pq.read_table("scored").column_names == pq.read_table("out-intents").column_names
    assert sorted(pq.read_table("scored")["id"].to_pylist()) == list(range(len(rows)))
