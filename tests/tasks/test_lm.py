"""Recurrent language models."""

import math
from collections import Counter

import fsspec
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import glotfit
from glotfit.models.quantized import has_onednn
from glotfit.models.recurrent import language
from glotfit.models.sequences import ON_CPU
from glotfit.tasks.lm import task as lm_task
from tests.support import assert_resumes_exactly, logged, prepared, run_snippet, weights
from tests.tiny import labelled_rows

SMALL = {"hidden_size": 24, "embedding_size": 8, "sequence_length": 20, "batch_size": 8, "precision": "fp32"}


def write_text(path, count=200, seed=0, delimiter="\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(row["text"] + delimiter for row in labelled_rows(count, seed)))
    return path


@pytest.fixture
def text(tmp_path):
    return write_text(tmp_path / "text.txt")


@pytest.fixture
def train(text, tmp_path):
    return lambda data=text, name="run", **options: glotfit.train(
        "lm", data, out=tmp_path / name, **SMALL | {"epochs": 1} | options
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"backward": True, "layers": 2},
        {"cell": "gru", "projection_size": 6},
        {"level": "word", "batch_size": 2},
    ],
    ids=str,
)
def test_it_learns_and_the_card_gives_the_same_losses(train, options):
    run = train(epochs=4, lr=0.02, **options)
    steps = logged(run)
    assert run.metrics["valid"]["overall"]["loss"] < steps[0]["loss"] - 0.2
    texts = ["runs sleeps today", "heute oft 好"]
    predicted = [row["loss"] for row in glotfit.load(run, precision="fp32").predict(texts)]
    assert run_snippet(run, texts)["losses"] == pytest.approx(predicted, rel=1e-5)


def test_scores_are_exact_over_every_character(train, tmp_path):
    run, lines = train(), [row["text"] for row in labelled_rows(9, seed=3)]
    (tmp_path / "test.txt").write_text("\n".join(lines) + "\n")
    found = glotfit.evaluate(run, tmp_path / "test.txt", precision="fp32")
    assert set(found["by_lang"]) == {"de", "en"}  # a change of detected language does not end the context
    scores = found["overall"]
    (expected,) = run_snippet(run, ["\n".join(lines)])["losses"]
    assert scores["loss"] == pytest.approx(expected, rel=1e-5)
    assert scores["perplexity"] == pytest.approx(math.exp(expected), rel=1e-4)
    assert scores["bits_per_char"] == pytest.approx(expected / math.log(2), rel=1e-5)


def test_one_character_gets_a_finite_score_that_depends_on_it(train):
    rows = glotfit.load(train()).predict(["a", "好", "s", ""])
    assert all(math.isfinite(row["perplexity"]) for row in rows[:3])
    assert len({row["loss"] for row in rows[:3]}) == 3
    assert [row["unknown_rate"] for row in rows] == [0, 0.5, 0, None]


@pytest.mark.parametrize("backward", [False, True])
def test_generation_follows_its_seed_prompt_and_length(train, backward):
    model = glotfit.load(train(backward=backward))
    first, again, other = (model.generate("rot ", length=40, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert len(first) == 44
    assert (first.endswith if backward else first.startswith)("rot ")
    assert model.generate(temperature=0, seed=1) == model.generate(temperature=0, seed=2)


def test_word_vectors_depend_on_the_context(train):
    one, other = glotfit.load(train(projection_size=6)).word_vectors([["red", "cat"], ["red", "dog", "cat"]])
    assert (one.shape, other.shape) == ((2, 6), (3, 6))
    np.testing.assert_allclose(one[0], other[0], atol=1e-6)
    assert not np.allclose(one[1], other[2], atol=1e-5)


def test_the_dictionary_has_a_floor_or_comes_from_a_file_or_a_run(train, text, tmp_path, capsys):
    def tokens(run):
        return run_snippet(run, [])["notes"]["dictionary"]

    text.write_text(text.read_text() + "ж\n")
    floored = train(name="floor", min_count=2, valid="none")
    assert "ж" not in tokens(floored)
    assert tokens(train(name="copy", dictionary=floored)) == tokens(floored)
    (tmp_path / "few.txt").write_text("a\ne\n \n")
    capsys.readouterr()
    assert tokens(train(name="file", dictionary=tmp_path / "few.txt", valid="none")) == [
        "<unk>",
        "a",
        "e",
        " ",
        "\n",
    ]
    unknown = sum(character not in "ae \n" for character in text.read_text()) / len(text.read_text())
    assert f"{unknown:.2%} of the text is unknown" in capsys.readouterr().err


def test_it_goes_on_from_a_remote_run_or_model_folder(train, s3):
    first = train(name="first", max_steps=1)
    fsspec.filesystem("s3").put(str(first.path), f"{s3}/run", recursive=True)
    for name, url in (("from run", f"{s3}/run"), ("from model", f"{s3}/run/model")):
        second = train(name=name, model=url, max_steps=1)
        start = load_file(second.path / "checkpoints/start/model.safetensors")
        torch.testing.assert_close(start, weights(first), atol=0, rtol=0)


def test_a_language_model_and_a_classifier_cannot_start_from_each_other(train, classify):
    with pytest.raises(glotfit.ModelError, match="language model, which a classifier cannot start from"):
        classify("classifier", model=train(name="lm", max_steps=1))
    with pytest.raises(glotfit.ModelError, match="is no language model"):
        train(name="other", model=classify("classifier", max_steps=1))


def test_flairs_layout_is_validated_about_once_a_part(train, tmp_path):
    for seed, name in enumerate(["train/a", "train/b", "train/c", "valid.txt", "test.txt"]):
        write_text(tmp_path / "corpus" / name, 100, seed, "<END>")
    run = train(tmp_path / "corpus", document_delimiter="<END>")
    assert len(logged(run, "evaluation")) == 3
    assert run.metrics["test"]["overall"]["rows"] == 100


def epoch_text(fit, epoch):
    stream = fit.task.text
    return fit.predictor.dictionary.decode(stream.read(epoch, np.array([0]), len(stream.ids))[0])


def test_each_epoch_has_every_document_in_a_new_order(text, tmp_path, monkeypatch):
    monkeypatch.setattr(lm_task, "BLOCK_CHARACTERS", 500)
    with prepared("lm", text, valid="none", out=tmp_path / "run", **SMALL) as fit:
        first, second = (epoch_text(fit, epoch).splitlines() for epoch in (0, 1))
    assert first != second
    assert sorted(first) == sorted(second) == sorted(text.read_text().splitlines())


def test_random_case_changes_one_document_in_a_hundred_each_way(tmp_path):
    (tmp_path / "text.txt").write_text("Ab\n" * 20_000)
    with prepared("lm", tmp_path / "text.txt", valid="none", random_case=True, out=tmp_path / "run") as fit:
        counts = Counter(epoch_text(fit, 0).splitlines())
    assert counts == pytest.approx({"Ab": 19_600, "ab": 200, "AB": 200}, abs=60)


def test_the_state_is_carried_from_step_to_step(text, tmp_path):
    def summed(length, steps):
        options = SMALL | {"sequence_length": length, "dropout": 0, "out": tmp_path / str(length)}
        with prepared("lm", text, **options) as fit:
            batches = map(fit.task.plan.batch, range(steps))
            return sum(
                fit.task.forward(fit.predictor.backend.network, b, b.rows, ON_CPU).item() for b in batches
            )

    assert summed(5, 4) == pytest.approx(summed(20, 1), rel=1e-6)


def test_the_sequence_length_grows_to_its_limit(train):
    steps = logged(train(epochs=4, sequence_length=10, max_sequence_length=30))
    longest = [max(step["tokens"] for step in steps if step["epoch"] == epoch) for epoch in (1, 2, 3, 4)]
    assert longest == [80, 160, 240, 240]


def test_texts_that_are_too_small(train, tmp_path):
    (tmp_path / "tiny.txt").write_text("a\n")
    assert "too small" in train(valid=tmp_path / "tiny.txt").metrics["warnings"][0]
    with pytest.raises(glotfit.DataError, match="lower --batch-size"):
        train(tmp_path / "tiny.txt", "other")


@pytest.mark.parametrize("layers", [1, 2])
def test_the_fast_lstm_takes_the_same_steps_as_torchs(train, layers):
    options = {"layers": layers, "dropout": 0, "optimizer": "sgd", "lr": 1, "max_steps": 6}
    fast, plain = train(name="fast", **options), train(name="plain", plain=True, **options)
    assert (fast.metrics["train"]["fast_path"], plain.metrics["train"]["fast_path"]) == (True, False)
    assert [s["grad_norm"] for s in logged(fast)] == pytest.approx(
        [s["grad_norm"] for s in logged(plain)], rel=1e-4
    )
    torch.testing.assert_close(weights(fast), weights(plain), atol=1e-6, rtol=0)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_bf16_stays_near_fp32(train, cell):
    half, full = (train(name=name, precision=name, cell=cell, max_steps=3) for name in ("bf16", "fp32"))
    assert half.metrics["valid"]["overall"]["loss"] == pytest.approx(
        full.metrics["valid"]["overall"]["loss"], abs=0.02
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cell": "gru", "random_case": True, "max_sequence_length": 40},
        {"precision": "bf16", "hidden_size": 64},
    ],
    ids=str,
)
def test_it_resumes_exactly_with_its_carried_state(text, tmp_path, options):
    write_text(text, 50)
    assert_resumes_exactly(tmp_path, 18, "lm", text, epochs=3, **SMALL | options)


@pytest.mark.parametrize("backward", [False, True])
def test_a_text_gets_the_same_results_among_others_and_on_the_plain_path(train, backward):
    run = train(max_steps=3, layers=2, backward=backward)
    model, plain = (glotfit.load(run, precision="fp32", plain=plain) for plain in (False, True))
    texts = ["red cat", "a dog runs often today", "blue", "green bird sings"]
    alone = [plain([text])[0]["loss"] for text in texts]
    assert [row["loss"] for row in model(texts)] == pytest.approx(alone, abs=1e-5)
    sentences = [[], *(text.split() for text in texts)]
    for sentence, vectors in zip(sentences, model.word_vectors(sentences), strict=True):
        np.testing.assert_allclose(vectors, plain.word_vectors([sentence])[0], atol=1e-5)
    assert model.word_vectors([]) == []
    assert model.generate(length=40, seed=1) == plain.generate(length=40, seed=1)


@pytest.mark.skipif(not has_onednn(), reason="8-bit products need an x86 processor")
def test_a_wide_lstm_scores_in_eight_bits_and_a_narrow_one_says_why_not(train, monkeypatch, capsys):
    run = train(max_steps=3)
    texts = ["red cat", "a dog runs often today"]

    def losses(model, **options):
        return [row["loss"] for row in model(texts, **options)]

    exact = losses(glotfit.load(run, precision="fp32"))
    assert losses(glotfit.load(run, precision="int8")) == exact
    assert "Running in fp32, not int8" in capsys.readouterr().err

    monkeypatch.setattr(language, "LEAST_INT8_SIZE", SMALL["hidden_size"])
    model = glotfit.load(run, precision="int8")
    assert exact != losses(model) == pytest.approx(exact, abs=0.005)
    assert losses(model, precision="fp32") == exact
