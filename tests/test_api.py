"""The Python API as a guest in someone else's process."""

import random
import signal
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas
import pytest
import torch

import glotfit
from glotfit.api.commands import COMMANDS
from glotfit.commands.session import memory_errors
from tests.support import weight_bytes
from tests.tiny import labelled_rows


def test_every_command_is_a_public_function():
    assert set(COMMANDS) <= set(glotfit.__all__)


def test_training_twice_leaves_the_process_as_it_was(classify):
    def state():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        randoms = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        return handlers, randoms, torch.get_num_threads(), torch.is_grad_enabled()

    classify("builds the fixtures")
    before = state()
    runs = classify("a"), classify("b", precision="bf16"), classify("c")
    glotfit.load(runs[0]).predict(["red cat"])
    assert state() == before
    assert weight_bytes(runs[0]) == weight_bytes(runs[2])


def test_runs_in_two_threads_end_as_they_would_alone(classify):
    alone = weight_bytes(classify("alone"))
    filters = list(warnings.filters)
    with ThreadPoolExecutor() as pool:
        assert [weight_bytes(run) for run in pool.map(classify, ["a", "b"])] == [alone, alone]
    assert warnings.filters == filters


def test_a_frame_is_copied_into_the_run_so_that_it_can_go_on(classify):
    frame = pandas.DataFrame(labelled_rows(40))
    run = classify(data=frame, valid="none")
    assert glotfit.resume(run, epochs=2).metrics["train"]["examples"] == 80
    model = glotfit.load(run)
    assert model.evaluate(frame)["overall"]["rows"] == 40
    assert [row["prediction"] for row in model.predict(frame)] == [
        r["prediction"] for r in model.predict(frame.text)
    ]


def test_an_unknown_keyword_is_an_error_with_a_suggestion(classify):
    with pytest.raises(glotfit.GlotfitError, match="Did you mean 'epochs'"):
        classify(epoch=2)


@pytest.mark.parametrize(
    "call",
    [
        lambda: glotfit.load(None),
        lambda: glotfit.load(b"runs/a"),
        lambda: glotfit.resume(3),
        lambda: glotfit.evaluate(None, "a.csv"),
        lambda: glotfit.predict(["a text"], "a.csv"),
        lambda: glotfit.predict("run", "a.csv", out=sys.stdout),
        lambda: glotfit.generate(None),
        lambda: glotfit.calibrate(None),
        lambda: glotfit.compare("run", None),
        lambda: glotfit.export(None, format="hf", out="a"),
        lambda: glotfit.train("classify", "a.csv", out=3),
        lambda: glotfit.train(config={"task": "classify"}),
        lambda: glotfit.demo(None),
    ],
)
def test_what_is_no_path_is_refused(call):
    with pytest.raises(glotfit.SettingsError, match="must be a path"):
        call()


def test_a_path_that_no_file_can_have_is_refused():
    with pytest.raises(glotfit.SettingsError, match="no path can have"):
        glotfit.predict("run", "a.csv", out="\ud83d.csv")


def test_a_failed_allocation_is_a_clear_error():
    with pytest.raises(glotfit.SettingsError, match="ran out of memory"), memory_errors():
        torch.empty(10**17)


def test_a_model_too_large_for_the_memory_is_a_clear_error(classify, tmp_path):
    # No machine has the address space for this, however freely it promises memory.
    with pytest.raises(glotfit.SettingsError, match=r"needs at least .* GB of memory"):
        classify(model="lstm", embedding_size=2, hidden_size=10**7)
    assert not (tmp_path / "run").exists()


def test_word_vectors_take_lists_of_words(tmp_path):
    (tmp_path / "a.txt").write_text("red cat\n" * 99)
    sizes = {"hidden_size": 8, "embedding_size": 8, "max_steps": 1, "valid": "none"}
    model = glotfit.load(glotfit.train("lm", tmp_path / "a.txt", out=tmp_path / "run", **sizes))
    assert model.word_vectors([["red", "cat"]])[0].shape == (2, 8)
    for wrong in ("red cat", ["red", "cat"], [["red", None]], None):
        with pytest.raises(glotfit.DataError, match="a list of words"):
            model.word_vectors(wrong)
