"""Work that is costly with real models is done once, or not at all."""

import shutil
import subprocess
import sys
from unittest import mock

import pytest
import transformers

import glotfit
from glotfit import tokens
from glotfit.commands.model_files import FoundModel
from glotfit.engine.distributed import launch
from glotfit.tokens import memo
from tests.support import logged, stop_at
from tests.tiny import labelled_rows


def test_validation_rows_are_tokenized_once(classify, monkeypatch):
    valid = labelled_rows(10, seed=1)
    valid[0]["text"] = text = "red " * 17 + "cat"
    calls = []
    call_tokenizer = tokens.call_tokenizer

    def counting(tokenizer, max_length, **arguments):
        calls.extend(own for own in arguments.get("text", []) if own == text)
        return call_tokenizer(tokenizer, max_length, **arguments)

    def train(name, every):
        calls.clear()
        run = classify(name, valid=valid, max_steps=4, eval_every=every)
        return len(calls), [line["valid"] for line in logged(run, "evaluation")]

    monkeypatch.setattr(tokens, "call_tokenizer", counting)
    calls_for_one, _ = train("one", every=4)
    calls_for_four, scores = train("four", every=1)
    assert calls_for_four == calls_for_one
    monkeypatch.setattr(memo, "MOST_BYTES", 0)
    assert train("too large to remember", every=1) == (calls_for_one + 3, scores)


@pytest.mark.parametrize("command", [glotfit.predict, glotfit.evaluate])
def test_the_parent_of_workers_loads_no_model(classify, reviews, monkeypatch, command):
    run = classify(max_steps=1)
    monkeypatch.setattr(FoundModel, "open", pytest.fail)
    monkeypatch.setattr(launch, "in_workers", lambda count, function, folder, *_: (count, folder))
    assert command(run, reviews, processes=2) == (2, run.path / "model")


def test_nor_does_it_in_training(classify, monkeypatch):
    started = []
    monkeypatch.setattr("glotfit.commands.train.in_workers", lambda count, *_: started.append(count))
    run = classify(max_steps=1)
    monkeypatch.setattr("glotfit.models.loading.pretrained.loading", pytest.fail)
    classify(max_steps=1, processes=2)
    glotfit.resume(run, processes=2)
    assert started == [2, 2]


@pytest.mark.slow
def test_predicting_imports_nothing_that_only_training_needs(classify, reviews):
    code = "import sys, glotfit; glotfit.predict(*sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", code, classify(max_steps=1), reviews]
    imported = subprocess.check_output(command, text=True).split()
    assert "torch" in imported
    assert not {"sklearn", "pandas", "scipy.stats", "sacrebleu"} & set(imported)


def test_training_loads_the_tokenizer_once_and_saves_what_a_resumed_run_does(encoder, reviews, tmp_path):
    model = shutil.copytree(encoder(), tmp_path / "model")
    transformers.TokenizersBackend.from_pretrained(model).save_pretrained(model)  # as the default model's is
    options = {"model": model, "max_steps": 2, "batch_size": 8}
    with mock.patch.object(
        transformers.AutoTokenizer, "from_pretrained", wraps=transformers.AutoTokenizer.from_pretrained
    ) as load:
        whole = glotfit.train("classify", reviews, out=tmp_path / "whole", **options)
    assert load.call_count == 1
    stop_at(1, "classify", reviews, out=tmp_path / "parts", **options)
    resumed = glotfit.resume(tmp_path / "parts")
    for name in ("tokenizer.json", "model.safetensors"):
        assert (whole.path / "model" / name).read_bytes() == (resumed.path / "model" / name).read_bytes()
