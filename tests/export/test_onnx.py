"""ONNX gives the final outputs, at batch sizes and lengths that were not traced."""

import json
import shutil

import numpy as np
import pytest

import glotfit
from glotfit.tasks.embed.sentence import Dense, Normalize, Recipe, write_recipe
from tests.tiny import labelled_rows, parallel_rows

TEXTS = [row["text"] for row in labelled_rows(15, seed=9)] + ["red"]
LSTM = {"model": "lstm", "hidden_size": 8}


def probabilities(answers):
    return [[value for name, value in row.items() if name.startswith("p_")] for row in answers]


@pytest.mark.parametrize(
    ("family", "options"),
    [
        pytest.param("xlm-roberta", {}, marks=pytest.mark.slow),
        pytest.param("distilbert", {"head": "mean"}, marks=pytest.mark.slow),
        (None, LSTM | {"layers": 2}),
        (None, LSTM | {"bidirectional": False, "several": True}),
    ],
    ids=str,
)
def test_classifiers(classify, encoder, tmp_path, without_torch, family, options):
    options = ({"model": encoder(family)} if family else {}) | options
    if options.pop("several", False):
        options["data"] = [
            row | {"label": [row["label"], "z"][: 1 + n % 3 // 2]} for n, row in enumerate(labelled_rows(80))
        ]
    run = classify(**options)
    glotfit.calibrate(run, positive=None if "data" in options else "loud")
    folder = glotfit.export(run, format="onnx", out=tmp_path / "onnx")
    (exported,) = without_torch(folder, TEXTS, "probabilities")
    expected = glotfit.load(run, precision="fp32").predict(TEXTS)
    np.testing.assert_allclose(exported, probabilities(expected), atol=1e-5)
    assert b"site-packages" not in (folder / "model.onnx").read_bytes()


@pytest.mark.slow
def test_an_embedder_keeps_its_prompts_pooling_dense_layer_and_normalisation(
    encoder, tmp_path, without_torch
):
    from sentence_transformers import SentenceTransformer

    base = shutil.copytree(encoder(), tmp_path / "base")
    after = [Dense({"in_features": 96, "out_features": 5}), Normalize()]
    prompts = {"query": "query: ", "document": "passage: to "}
    write_recipe(Recipe(["cls", "max", "mean"], False, after=after, prompts=prompts), base, 32, 24)
    pair = {"source_lang": "en", "target_lang": "de"}
    run = glotfit.train("embed", parallel_rows(30), model=base, out=tmp_path / "run", max_steps=2, **pair)
    folder = glotfit.export(run, format="onnx", out=tmp_path / "onnx")
    queries, documents = without_torch(folder, TEXTS, "vectors, embed(texts, notes['prompts']['document'])")
    reference = SentenceTransformer(str(run.path / "model"))
    np.testing.assert_allclose(queries, reference.encode(TEXTS), atol=1e-5)
    np.testing.assert_allclose(documents, reference.encode(TEXTS, prompt_name="document"), atol=1e-5)


@pytest.mark.parametrize(
    "options", [pytest.param({"trim": True}, marks=pytest.mark.slow), LSTM | {"hidden_size": 64}], ids=str
)
def test_int8_is_smaller_and_near(classify, encoder, tmp_path, without_torch, options):
    options = {"model": encoder("bert", 128)} | options
    trim = options.pop("trim", False)
    run = classify(test=labelled_rows(50, 2), **options)
    folder = glotfit.export(run, format="onnx", out=tmp_path / "onnx", int8=True, trim=trim)
    assert (folder / "model.onnx").stat().st_size < (run.path / "model/model.safetensors").stat().st_size / 2
    expected = probabilities(glotfit.load(run, precision="fp32").predict(TEXTS))
    np.testing.assert_allclose(without_torch(folder, TEXTS, "probabilities")[0], expected, atol=0.03)
    score = json.loads((folder / "export.json").read_text())["check"]["scores"]["accuracy"]
    assert score["run"] == run.metrics["test"]["overall"]["accuracy"]


@pytest.mark.slow
def test_an_embedders_empty_prompt_is_exported(encoder, tmp_path, without_torch):
    base = shutil.copytree(encoder(), tmp_path / "base")
    write_recipe(Recipe(prompts={"query": "query: ", "document": ""}), base, 32, 24)
    pair = {"source_lang": "en", "target_lang": "de"}
    run = glotfit.train("embed", parallel_rows(30), model=base, out=tmp_path / "run", max_steps=2, **pair)
    folder = glotfit.export(run, format="onnx", out=tmp_path / "onnx")
    queries, documents = without_torch(folder, TEXTS, "vectors, embed(texts, notes['prompts']['document'])")
    model = glotfit.load(run, precision="fp32")
    np.testing.assert_allclose(queries, model(TEXTS), atol=1e-5)
    np.testing.assert_allclose(documents, model(TEXTS, prompt_name="document"), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["classify", "embed"])
def test_a_static_students_card(encoder, tmp_path, without_torch, task):
    rows, options = labelled_rows(40), {}
    if task == "embed":
        rows, options = parallel_rows(30), {"source_lang": "en", "target_lang": "de"}
    teacher = glotfit.train(task, rows, model=encoder(), out=tmp_path / "teacher", max_steps=2, **options)
    student = glotfit.distill(teacher, student="static", out=tmp_path / "student", max_steps=2)
    folder = glotfit.export(student, format="onnx", out=tmp_path / "onnx")
    model = glotfit.load(student)
    if task == "embed":
        wanted, expected = "vectors", model(TEXTS)
    else:
        wanted, expected = "probabilities", model.predict_proba(TEXTS)
    np.testing.assert_allclose(without_torch(folder, TEXTS, wanted)[0], expected, atol=1e-5)
