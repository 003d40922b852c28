"""Students learn from their teacher, are ordinary runs, and are judged against that teacher."""

import json
import os
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

import glotfit
from glotfit.cli import main
from glotfit.data import Row
from glotfit.report.log import Log
from glotfit.tasks.embed.sentence import Dense, Normalize, Recipe, write_recipe
from glotfit.tasks.students import examples
from glotfit.tasks.students.model import adjusted_layer, rotating_layer
from glotfit.tasks.students.teacher import Teacher
from tests.support import (
    contents,
    losses,
    on_loopback,
    read_jsonl,
    run_snippet,
    signal_after,
    weight_bytes,
    write_jsonl,
)
from tests.tiny import WORDS, labelled_rows, parallel_rows, sentence

FP32 = {"precision": "fp32"}
BRIEF = {"max_steps": 4, **FP32}
FITTING = [row["text"] for row in labelled_rows(12, seed=9)]  # a card's plain code refuses a long text
TEXTS = [*FITTING, "blau hund " * 60]
FRENCH = [{"text": sentence([n % 2, 4 + n % 7, 5 + n // 7], "fr"), "lang": "fr"} for n in range(40)]


@pytest.fixture(autouse=True)
def few_fragments(monkeypatch):
    monkeypatch.setattr(examples, "WANTED_ROWS", 400)


@pytest.fixture(scope="module")
def teacher(tmp_path_factory, encoder, reviews):
    folder = tmp_path_factory.mktemp("teacher")
    test = write_jsonl(folder / "test.jsonl", labelled_rows(40, seed=1))
    options = {"epochs": 4, "batch_size": 8, "lr": 3e-3, "seed": 5, "refit": False, **FP32}
    return glotfit.train("classify", reviews, model=encoder(), test=test, out=folder / "run", **options)


@pytest.fixture(scope="module", params=["static", 1])
def student(request, teacher, tmp_path_factory):
    with mock.patch.object(examples, "WANTED_ROWS", 400):
        out = tmp_path_factory.mktemp("student") / "run"
        return glotfit.distill(teacher, student=request.param, out=out, epochs=5, **FP32)


def test_a_student_answers_like_its_teacher(teacher, student):
    texts = [row["text"] for row in labelled_rows(60, seed=7)]
    own, teachers = (glotfit.load(run).predict_proba(texts)[:, 1] for run in (student, teacher))
    assert np.corrcoef(own, teachers)[0, 1] > 0.8
    assert student.metrics["test"]["overall"]["roc_auc"] > 0.9


def test_the_teacher_is_the_baseline_on_the_same_rows_even_after_calibrate(teacher, student, tmp_path):
    run = shutil.copytree(student, tmp_path / "run")
    glotfit.calibrate(run, positive="loud")
    metrics = json.loads((run / "metrics.json").read_text())
    for split in ("valid", "test"):
        assert metrics[split]["baseline"] == teacher.metrics[split]["overall"]
        assert metrics[split]["baseline_by_lang"] == teacher.metrics[split]["by_lang"]
        assert "linear_baseline" in metrics[split]
    glotfit.compare(teacher, run, split="valid")  # it refuses runs that were scored on different rows
    for page in ("report.html", "model/README.md"):
        text = (run / page).read_text()
        assert "the teacher" in text
        assert "majority" not in text


def test_the_saved_model_and_its_card_answer_as_the_run_was_scored(student):
    records = read_jsonl(student.path / "predictions/test.jsonl")
    texts = [record["text"] for record in records]
    variables = run_snippet(student, texts)
    logits, probabilities = (np.array(variables[name].tolist()) for name in ("logits", "probabilities"))
    np.testing.assert_allclose(logits, [record["output"] for record in records], atol=2e-3)
    np.testing.assert_allclose(probabilities, glotfit.load(student, **FP32).predict_proba(texts), atol=1e-3)


def test_a_student_can_abstain(student, tmp_path):
    run = shutil.copytree(student, tmp_path / "run")
    glotfit.calibrate(run, labelled_rows(200, seed=8), max_error=0.2)
    answers = glotfit.load(run, **FP32)(TEXTS)
    assert all(0 <= answer["confidence"] <= 1 for answer in answers)
    assert [answer["prediction"] is None for answer in answers] == [answer["abstained"] for answer in answers]


def test_a_student_with_layers_is_a_stock_model_with_the_lowest(teacher, tmp_path):
    from transformers import AutoModelForSequenceClassification

    run = glotfit.distill(teacher, student=1, out=tmp_path / "run", lr=1e-12, **BRIEF)
    own, teachers = (
        AutoModelForSequenceClassification.from_pretrained(r.path / "model") for r in (run, teacher)
    )
    assert own.config.num_hidden_layers == teachers.config.num_hidden_layers - 1
    weights = (model.bert.encoder.layer[0].output.dense.weight.detach() for model in (own, teachers))
    np.testing.assert_allclose(*weights, atol=1e-7)


@pytest.mark.parametrize("kind", ["static", 1])
def test_it_resumes_exactly_without_its_teacher_and_extends(encoder, tmp_path, monkeypatch, kind):
    options = {"model": encoder(), "out": tmp_path / "teacher", **BRIEF}
    teacher = glotfit.train("classify", labelled_rows(60), **options)  # the data is only in its folder
    options = {"student": kind, "max_steps": 6, **FP32}
    whole = glotfit.distill(teacher, FRENCH, out=tmp_path / "whole", **options)
    with mock.patch.object(Log, "show", signal_after(3)), pytest.raises(glotfit.Interrupted):
        glotfit.distill(teacher, FRENCH, out=tmp_path / "parts", **options)
    shutil.rmtree(teacher)
    monkeypatch.setenv("GLOTFIT_CACHE", str(tmp_path / "empty"))
    parts = glotfit.resume(tmp_path / "parts")
    assert weight_bytes(parts) == weight_bytes(whole)
    assert losses(parts) == losses(whole)
    assert glotfit.resume(parts, max_steps=8).metrics["train"]["steps"] == 8


def test_a_run_whose_examples_have_changed_does_not_learn_the_wrong_targets(student, tmp_path, monkeypatch):
    run = shutil.copytree(student, tmp_path / "run")
    monkeypatch.setattr(examples, "FRAGMENT_CHARACTERS", (3, 9))
    assert glotfit.resume(run, epochs=6).metrics["train"]["steps"] > student.metrics["train"]["steps"]
    shutil.rmtree(run / "checkpoints/tokens")  # which held the examples that the teacher read
    with pytest.raises(glotfit.RunError, match="no longer give the tokens"):
        glotfit.resume(run, epochs=7)


@pytest.mark.full
def test_two_processes_train_the_same_student(teacher, tmp_path, monkeypatch):
    monkeypatch.undo()  # the workers have the usual number of fragments
    monkeypatch.setenv("GLOTFIT_CACHE", str(tmp_path / "cache"))
    options = {"student": "static", "test": labelled_rows(20, seed=6), **BRIEF}
    alone = glotfit.distill(teacher, FRENCH, out=tmp_path / "alone", **options)
    with mock.patch.dict(os.environ, on_loopback()):
        shared = glotfit.distill(teacher, FRENCH, out=tmp_path / "shared", processes=2, **options)
    assert losses(shared) == pytest.approx(losses(alone), rel=1e-2)


def test_repeating_the_command_keeps_the_run_and_another_is_refused(teacher, tmp_path, capsys):
    command = ["distill", str(teacher.path), "--out", str(tmp_path / "run"), "--max-steps", "2", "--student"]
    assert main([*command, "static"]) == 0
    assert "in brackets: the teacher" in capsys.readouterr().out
    before = contents(tmp_path / "run")
    assert main([*command, "static"]) == 0
    assert main([*command, "1"]) == 2
    assert "--student was static, and is now 1" in capsys.readouterr().err
    assert contents(tmp_path / "run") == before
    assert main([*command, "1", "--overwrite"]) == 0
    assert (tmp_path / "run/model/config.json").exists()


def test_a_second_student_does_not_ask_the_teacher_again(teacher, tmp_path):
    glotfit.distill(teacher, student="static", out=tmp_path / "first", **BRIEF)
    with mock.patch.object(Teacher, "on", side_effect=AssertionError):
        glotfit.distill(teacher, student=1, out=tmp_path / "second", seed=3, **BRIEF)


def test_a_teacher_is_asked_again_once_it_was_calibrated(teacher, tmp_path, capsys):
    run = shutil.copytree(teacher.path, tmp_path / "teacher")

    def reuses(out):
        glotfit.distill(run, student=1, out=tmp_path / out, **BRIEF)
        return "Reusing the teacher's outputs" in capsys.readouterr().err

    assert [reuses("first"), reuses("second")] == [False, True]
    glotfit.calibrate(run, labelled_rows(120, seed=7), positive="loud")
    assert not reuses("third")


def test_unlabelled_texts_teach_another_language_and_scored_ones_are_left_out(teacher, tmp_path, capsys):
    scored = read_jsonl(teacher.path / "predictions/test.jsonl")[:3]
    lines = [f"{row['lang']};{row['text']};secret" for row in [*FRENCH, *scored, {"lang": "fr", "text": ""}]]
    (tmp_path / "more.csv").write_text("\n".join(["lang;a;b", *lines]))
    options = {"student": "static", "text": "a", "keep_texts": False, "epochs": 8, **FP32}
    run = glotfit.distill(teacher, tmp_path / "more.csv", out=tmp_path / "run", **options)
    said = capsys.readouterr().err
    assert "learns from 40 unlabelled texts. Left out are 3" in said
    assert "1 row skipped" in said
    agreement = run.metrics["train"]["agreement"]
    assert agreement.keys() == {"fr"}
    assert agreement["fr"].keys() == {"rows", "correlation", "same_answer"}
    assert agreement["fr"]["rows"] == 4
    assert "unlabelled texts that were held out" in (run.path / "report.html").read_text()
    assert not any(FRENCH[0]["text"].encode() in content for content in contents(run).values())


def test_the_report_says_how_far_other_languages_are_kept(teacher, tmp_path, monkeypatch):
    monkeypatch.setattr(examples, "LEAST_WORDS", 5)
    monkeypatch.setenv("GLOTFIT_CACHE", str(tmp_path / "cache"))
    test = [row | {"label": ("calm", "loud")[n % 2]} for n, row in enumerate(FRENCH)]
    run = glotfit.distill(teacher, student="static", test=test, out=tmp_path / "run", **BRIEF)
    expected = glotfit.evaluate(teacher, test, **FP32)["by_lang"]["fr"]["roc_auc"]
    assert run.metrics["test"]["baseline_by_lang"]["fr"]["roc_auc"] == pytest.approx(expected)
    assert f"teacher&#39;s {expected:.3f})" in (run.path / "report.html").read_text()
    assert run.metrics["train"]["agreement_on_unseen_words"]["Latin"]["rows"] >= len(WORDS["fr"])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["static", 1])
@pytest.mark.parametrize(
    ("change", "options"),
    [
        (lambda n, row: {"label": [row["label"], "z"][: 1 + n % 3 // 2]}, {"head": "stock"}),
        (lambda n, row: {"label": 1000.5 + 200 * (n % 2)}, {"label_kind": "regression", "head": "mean"}),
        (lambda n, row: {"b": "cat dog"}, {"text": ["text", "b"], "long_texts": "windows", "max_length": 12}),
    ],
    ids=["several labels", "regression", "pairs in windows"],
)
def test_every_kind_of_classifier(classify, tmp_path, kind, change, options):
    rows = [row | change(n, row) for n, row in enumerate(labelled_rows(80))]
    teacher = classify(data=rows, epochs=3, refit=False, **options)
    student = glotfit.distill(teacher, student=kind, out=tmp_path / "student", epochs=2, **FP32)
    texts = [(row["text"], row["b"]) if "b" in row else row["text"] for row in rows]
    if "label_kind" in options:
        own, teachers = (
            [row["prediction"] for row in glotfit.load(run)(texts)] for run in (student, teacher)
        )
        np.testing.assert_allclose(np.mean(own), np.mean(teachers), atol=25)
    else:
        own, teachers = (glotfit.load(run).predict_proba(texts) for run in (student, teacher))
        assert np.abs(own - teachers).mean() < 0.15
    stored = student.metrics["valid"]["overall"]["loss"]
    held = {record["text"] for record in read_jsonl(student.path / "predictions/valid.jsonl")}
    scores = glotfit.evaluate(student, [row for row in rows if row["text"] in held], **FP32)
    assert scores["overall"]["loss"] == pytest.approx(stored, rel=1e-3)


@pytest.fixture(scope="module")
def embedder(encoder, tmp_path_factory):
    """An ordinary folder, with prompts that the pooling leaves out, a dense layer and a normalisation."""
    folder = shutil.copytree(encoder(), tmp_path_factory.mktemp("embedder") / "model")
    after = [Dense({"in_features": 32, "out_features": 12}), Normalize()]
    prompts = {"query": "query: ", "document": "passage: to "}
    write_recipe(Recipe(["mean"], False, after=after, prompts=prompts), folder, 32, 24)
    return folder


@pytest.mark.parametrize("kind", ["static", 1])
def test_an_embedders_student_can_search_its_teachers_index(embedder, tmp_path, kind):
    pair = {"source_lang": "en", "target_lang": "de"}
    teacher = glotfit.train("embed", parallel_rows(80), model=embedder, out=tmp_path / "a", **pair, **BRIEF)
    student = glotfit.distill(teacher, student=kind, out=tmp_path / "b", epochs=4, **FP32)
    assert student.metrics["valid"]["baseline_by_lang"] == teacher.metrics["valid"]["by_lang"]
    texts = [row["de"] for row in parallel_rows(20, seed=3)]
    own, index = (glotfit.load(run, **FP32)(texts, prompt_name="document") for run in (student, teacher))
    np.testing.assert_allclose(np.linalg.norm(own, axis=1), 1, atol=1e-5)
    own, index = (vectors - vectors.mean(0) for vectors in (own, index))  # a random encoder's are all alike
    index /= np.linalg.norm(index, axis=1, keepdims=True)
    assert ((own @ index.T).argmax(1) == np.arange(20)).mean() >= 0.7
    np.testing.assert_allclose(
        run_snippet(student, FITTING)["vectors"], glotfit.load(student, **FP32)(FITTING), atol=1e-4
    )


def test_a_static_embedders_layer_is_rescaled_and_keeps_directions_that_the_examples_lack():
    random = np.random.default_rng(0)
    weight = random.normal(size=(5, 4))
    inputs = random.normal(size=(50, 4)) * [1, 1, 1, 0]
    layer = adjusted_layer(weight, inputs, 3 * inputs @ weight.T + 7)
    np.testing.assert_allclose(layer["weight"], 3 * weight, atol=1e-4)
    np.testing.assert_allclose(layer["bias"], 7, atol=1e-4)


def test_an_embedders_new_layer_keeps_texts_apart_that_are_unlike_the_examples():
    random = np.random.default_rng(0)
    rotation, _ = np.linalg.qr(random.normal(size=(8, 8)))
    inputs = random.normal(size=(500, 8)) * [1, 1, 1, 1, 0, 0, 0, 0]  # as of one topic in one language
    targets = 3 * inputs @ rotation + 7 + 0.1 * random.normal(size=(500, 8))
    layer = rotating_layer(inputs, targets)
    np.testing.assert_allclose(inputs @ layer["weight"].T + layer["bias"], targets, atol=0.5)
    np.testing.assert_allclose(np.linalg.svd(layer["weight"], compute_uv=False), 3, atol=0.05)


def test_an_embedders_student_learns_without_dropout(embedder, tmp_path):
    def dropout(folder):
        return json.loads((folder / "config.json").read_text())["hidden_dropout_prob"]

    student = glotfit.distill(embedder, FRENCH[:4], student=1, out=tmp_path / "run", max_steps=1)
    assert dropout(student.path / "model") == 0 < dropout(embedder)


def test_a_model_that_is_no_run_teaches_on_unlabelled_texts(teacher, embedder, tmp_path):
    (tmp_path / "texts.txt").write_text("".join(row["text"] + "\n" for row in labelled_rows(100, seed=4)))
    options = {"student": "static", "epochs": 3, **FP32}
    run = glotfit.distill(embedder, tmp_path / "texts.txt", out=tmp_path / "embedder", **options)
    assert min(run.metrics["train"]["agreement"][lang]["cosine"] for lang in ("de", "en")) > 0.9

    ordinary = shutil.copytree(teacher.path / "model", tmp_path / "ordinary")
    (ordinary / "glotfit.json").unlink()
    options |= {"label_names": "no,yes", "valid": labelled_rows(30, seed=2, labels=("no", "yes"))}
    run = glotfit.distill(ordinary, tmp_path / "texts.txt", out=tmp_path / "classifier", **options)
    assert glotfit.load(run).labels == ["no", "yes"]
    assert run.metrics["valid"]["baseline"]["roc_auc"] > 0.9
    assert glotfit.resume(run, epochs=4).metrics["valid"]["overall"]["roc_auc"] > 0.9


def test_a_static_student_runs_without_torch_or_transformers(teacher, embedder, tmp_path):
    runs = [
        glotfit.distill(model, FRENCH, student="static", out=tmp_path / name, **BRIEF)
        for name, model in {"classifier": teacher, "embedder": embedder}.items()
    ]
    trimmed = [glotfit.export(run, format="hf", trim=True, out=f"{run.path}-trimmed") for run in runs]
    np.testing.assert_allclose(
        glotfit.load(trimmed[1])([FRENCH[0]["text"]]), glotfit.load(runs[1])([FRENCH[0]["text"]])
    )
    program = (
        "import sys; sys.modules.update(torch=None, transformers=None); from glotfit.cli import main\n"
        "sys.exit(sum(main(['predict', run, sys.argv[1]]) for run in sys.argv[2:]))"
    )
    texts = write_jsonl(tmp_path / "texts.jsonl", FRENCH[:1])
    done = subprocess.run(
        [sys.executable, "-c", program, texts, *runs, *trimmed], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    answers = [json.loads(line)["prediction"] for line in done.stdout.splitlines()]
    assert answers[:2] == answers[2:]


@pytest.mark.slow
def test_static_students_export_to_onnx(teacher, embedder, tmp_path):
    for name, model in {"classifier": teacher, "embedder": embedder}.items():
        run = glotfit.distill(model, FRENCH, student="static", out=tmp_path / name, **BRIEF)
        export = glotfit.load(glotfit.export(run, format="onnx", out=tmp_path / f"{name}-onnx"))
        method = "predict_proba" if export.labels else "__call__"
        expected = getattr(glotfit.load(run), method)(TEXTS)
        np.testing.assert_allclose(getattr(export, method)(TEXTS), expected, atol=1e-5)


@pytest.mark.parametrize("family", ["xlm-roberta", "distilbert", "modernbert", "electra"])
@pytest.mark.slow
def test_other_families_keep_their_lowest_layers(classify, encoder, tmp_path, family):
    teacher = classify(model=encoder(family))
    student = glotfit.distill(teacher, student=1, out=tmp_path / "student", **BRIEF)
    assert len(weight_bytes(student)[0]) < len(weight_bytes(teacher)[0])
    in_transformers = run_snippet(student, FITTING)["probabilities"].tolist()
    np.testing.assert_allclose(
        in_transformers, glotfit.load(student, **FP32).predict_proba(FITTING), atol=2e-3
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("{run} --out {out}", "--student is needed"),
        ("{run} --student small --out {out}", "give static, or the number of layers"),
        ("{run} --student 0 --out {out}", "give static, or the number of layers"),
        ("{run} --student 2 --out {out}", "no smaller than the teacher, which has 2 layers"),
        ("{run} --student 1", "Name the folder for the student's run"),
        ("{run} --student 1 --out {run} --overwrite", "are the same run"),
        ("{run} --student 1 --text body --out {out}", "--text is for reading DATA"),
        ("{run} absent.csv --student 1 --out {out}", "absent.csv"),
        ("{run}/model --student 1 --out {out}", "has no data for a student"),
    ],
)
def test_refusals_leave_nothing_behind(teacher, tmp_path, capsys, arguments, message):
    before = contents(teacher)
    assert main(["distill", *arguments.format(run=teacher.path, out=tmp_path / "run").split()]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
    assert contents(teacher) == before


def test_only_a_transformer_teaches(classify, tmp_path):
    lstm = classify("lstm", labelled_rows(40), model="lstm", hidden_size=8)
    with pytest.raises(glotfit.ModelError, match="is no transformer"):
        glotfit.distill(lstm, student="static", out=tmp_path / "student")


def test_a_teacher_needs_its_data_only_if_it_kept_no_texts(classify, tmp_path):
    data = write_jsonl(tmp_path / "data.jsonl", labelled_rows(40))
    kept = classify("kept", data)
    private = classify("private", data, keep_texts=False)
    before = glotfit.distill(private, student="static", out=tmp_path / "before", **BRIEF)
    data.unlink()
    after = glotfit.distill(kept, student="static", out=tmp_path / "after", **BRIEF)
    assert weight_bytes(after) == weight_bytes(before)
    with pytest.raises(glotfit.DataError, match=r"(?s)rows cannot be had.*data\.jsonl"):
        glotfit.distill(private, student="static", out=tmp_path / "student")


@pytest.mark.parametrize(
    "text", ["a", "one two three four five six seven eight nine ten " * 9, "今日は晴れです。" * 40]
)
def test_a_fragment_is_part_of_its_text_and_cuts_no_word(text):
    for row in examples.fragments([Row(text)], 50, np.random.default_rng(0)):
        assert row.text
        assert row.text in text
        assert " " not in text or set(row.text.split()) <= set(text.split())
