"""The Python API as a guest in someone else's process."""

import random
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas
import pytest
import torch

import glotfit
from glotfit.cli.commands import COMMANDS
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


def test_it_trains_outside_the_main_thread(classify):
    with ThreadPoolExecutor() as pool:
        assert pool.submit(classify).result().metrics["train"]["steps"] == 9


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


def test_a_lone_string_is_a_text_unless_it_looks_like_a_file(classify):
    model = glotfit.load(classify())
    assert model.predict("red cat") == model.predict(["red cat"])
    with pytest.raises(glotfit.DataError, match="tset"):
        model.predict("tset.csv")
