"""glotfit runs an export as it runs the run, and needs no torch for it."""

import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import transformers

import glotfit
from glotfit.tasks.embed.sentence import Normalize, Recipe, write_recipe
from tests.support import TINY_LSTM, write_jsonl
from tests.tiny import labelled_rows, parallel_rows

LONG = " ".join(row["text"] for row in labelled_rows(12, seed=4))
TEXTS = [row["text"] for row in labelled_rows(6, seed=9)] + ["", LONG]
PAIRS = [("red cat", "blau hund rennt"), ("red", LONG), (LONG, LONG), ("", "cat")]
_WITHOUT = "import sys; sys.modules.update(dict.fromkeys({})); from glotfit.cli import main; sys.exit(main())"


def predict_without(modules, *arguments):
    """The rows of `glotfit predict`, in a process where importing any of the modules fails."""
    command = [sys.executable, "-c", _WITHOUT.format(modules), "predict", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def assert_same_rows(found, expected):
    assert len(found) == len(expected)
    for row, expected_row in zip(found, expected, strict=True):
        assert row == pytest.approx(expected_row, abs=1e-4)


def with_export(run):
    return run, glotfit.export(run, format="onnx", out=run.path.with_name("onnx"))


@pytest.fixture(scope="module")
def lstm(reviews, tmp_path_factory):
    out = tmp_path_factory.mktemp("lstm") / "run"
    run = glotfit.train("classify", reviews, out=out, max_length=20, **TINY_LSTM)
    glotfit.calibrate(run, positive="loud")
    return with_export(run)


def test_the_command_gives_the_runs_rows_without_any_heavy_import(lstm, tmp_path):
    run, export = lstm
    data = write_jsonl(tmp_path / "new.jsonl", [*labelled_rows(9, seed=3), {"id": "long", "text": LONG}])
    heavy = ["torch", "transformers", "scipy", "sklearn", "huggingface_hub", "pyarrow"]
    rows = predict_without(heavy, export, data, "--long-texts", "windows")
    assert_same_rows(rows, glotfit.predict(run, data, precision="fp32", long_texts="windows"))


@pytest.mark.parametrize("options", [{}, {"long_texts": "cut"}, {"top_k": 1}], ids=str)
def test_texts_and_pairs(lstm, options):
    run, export = lstm
    expected = glotfit.load(run, precision="fp32")(TEXTS + PAIRS, **options)
    model = pickle.loads(pickle.dumps(glotfit.load(export)))
    assert_same_rows(model(TEXTS + PAIRS, **options), expected)


def test_an_export_is_scored_like_its_run(lstm):
    run, export = lstm
    rows = labelled_rows(40, seed=3)
    expected = glotfit.evaluate(run, rows, precision="fp32")["overall"]
    scores = glotfit.evaluate(export, rows)["overall"]
    assert [scores["accuracy"], scores["loss"]] == pytest.approx([expected["accuracy"], expected["loss"]])


def test_a_regression_keeps_its_scale_through_windows(tmp_path):
    rows = [{"text": row["text"], "label": 100 + len(row["text"]) / 7} for row in labelled_rows(40)]
    options = TINY_LSTM | {"max_length": 20, "label_kind": "regression", "long_texts": "windows"}
    run, export = with_export(glotfit.train("classify", rows, out=tmp_path / "run", **options))
    assert_same_rows(glotfit.load(export)(TEXTS), glotfit.load(run, precision="fp32")(TEXTS))


def test_a_remote_export(lstm, s3):
    run, export = lstm
    url = glotfit.export(run, format="onnx", out=f"{s3}/onnx")
    assert glotfit.load(url)(TEXTS) == glotfit.load(export)(TEXTS)


def test_options_for_torch_are_ignored_aloud(lstm, capsys):
    glotfit.load(lstm[1], precision="bf16")
    assert "--precision is ignored" in capsys.readouterr().err


def test_an_export_is_not_exported_again(lstm, tmp_path):
    with pytest.raises(glotfit.SettingsError, match="is an export itself"):
        glotfit.export(lstm[1], format="onnx", out=tmp_path / "again")


@pytest.mark.parametrize("file", ["model.onnx", "tokenizer.json"])
def test_a_damaged_export_is_named(lstm, tmp_path, file):
    copy = shutil.copytree(lstm[1], tmp_path / "copy")
    (copy / file).write_bytes(b"{")
    with pytest.raises(glotfit.ModelError, match="missing or damaged"):
        glotfit.load(copy)


@pytest.mark.slow
@pytest.mark.parametrize("trained_on_pairs", [True, pytest.param(False, marks=pytest.mark.full)])
def test_a_pair_has_its_segments_or_is_refused(encoder, tmp_path, trained_on_pairs):
    base = shutil.copytree(encoder(), tmp_path / "base")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(LONG.split()))]
    transformers.BertTokenizer({word: position for position, word in enumerate(words)}).save_pretrained(base)
    rows = [row | {"other": row["text"][:9]} for row in labelled_rows(40)]
    options = {"model": base, "max_steps": 2, "max_length": 20, "text": "text"}
    if trained_on_pairs:
        options["text"] = ["text", "other"]
    run, export = with_export(glotfit.train("classify", rows, out=tmp_path / "run", **options))
    inputs = TEXTS + PAIRS if trained_on_pairs else TEXTS
    for long_texts in ("cut", "windows"):
        expected = glotfit.load(run, precision="fp32")(inputs, long_texts=long_texts)
        assert_same_rows(glotfit.load(export)(inputs, long_texts=long_texts), expected)
    if not trained_on_pairs:
        with pytest.raises(glotfit.DataError, match="one text at a time"):
            glotfit.load(export)(PAIRS)


@pytest.mark.slow
def test_an_embedder_keeps_its_prompts_and_the_length_of_joined_windows(encoder, tmp_path):
    base = shutil.copytree(encoder(), tmp_path / "base")
    prompts = {"query": "query: ", "document": "passage: to "}
    write_recipe(Recipe(["mean"], False, after=[Normalize()], prompts=prompts), base, 32, 24)
    options = {"model": base, "max_steps": 2, "source_lang": "en", "target_lang": "de"}
    run, export = with_export(glotfit.train("embed", parallel_rows(30), out=tmp_path / "run", **options))
    for options in ({}, {"prompt_name": "document"}, {"long_texts": "cut"}):
        expected = glotfit.load(run, precision="fp32")(TEXTS, **options)
        np.testing.assert_allclose(glotfit.load(export)(TEXTS, **options), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("family", [pytest.param("t5", marks=pytest.mark.full), "m2m100"])
@pytest.mark.usefixtures("unchecked_translations")
def test_a_ctranslate2_export_writes_the_runs_texts(encoder_decoder, tmp_path, family):
    rows = parallel_rows(48, langs=("en", "de", "fr"), longest=4)
    options = {"source_lang": "en", "target_lang": "de,fr", "precision": "fp32", "beams": 1, "dropout": 0}
    options |= {"model": encoder_decoder(family), "max_steps": 30, "lr": 5e-3}
    run = glotfit.train("translate", rows, out=tmp_path / "run", **options)
    export = glotfit.export(run, format="ctranslate2", out=tmp_path / "out")
    data = write_jsonl(tmp_path / "new.jsonl", [{"text": row["en"]} for row in rows[:10]])
    expected = glotfit.predict(run, data, precision="fp32", target_lang="fr")
    found = predict_without(["torch"], export, data, "--target-lang", "fr")
    assert [row["prediction"] for row in found] == expected

    model = glotfit.load(export)
    pair = {"source_lang": "en", "target_lang": "de"}
    bare = shutil.copytree(
        run.path / "model", tmp_path / "bare"
    )  # like an export, it scores learned rows too
    chrf = glotfit.evaluate(bare, rows, precision="fp32", **pair)["overall"]["chrf"]
    assert model.evaluate(rows, **pair)["overall"]["chrf"] == pytest.approx(chrf)
    with pytest.raises(
        glotfit.SettingsError, match=r"not translate 'de-en'\. Its language pairs are en-de, en-fr"
    ):
        model(["rot"], source_lang="de", target_lang="en")
