"""The Python API as a guest in someone else's process."""

import inspect
import os
import pickle
import random
import signal
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas
import pytest
import torch

import glotfit
from glotfit.api.commands import COMMANDS
from glotfit.cli import main
from glotfit.commands.session import memory_errors
from glotfit.config.data import DOCUMENT_OPTIONS, LABEL_OPTIONS, PAIR_OPTIONS
from glotfit.tasks import TASKS, task_spec
from tests.support import weight_bytes
from tests.tiny import labelled_rows


def test_every_command_is_a_public_function():
    assert set(COMMANDS) <= set(glotfit.__all__) <= set(dir(glotfit))
    assert pickle.loads(pickle.dumps(glotfit.train)) is glotfit.train
    with pytest.raises(TypeError, match="'data'"):
        glotfit.evaluate("run")


@pytest.mark.parametrize(
    ("function", "arguments", "keyword"),
    [
        ("dedupe", ["run", "a.csv"], "label_kind"),
        ("predict", ["run", "a.csv"], "max_labels"),
        ("search", ["run", "a.csv"], "processes"),
        ("calibrate", ["run"], "negative"),
    ],
)
def test_a_setting_that_would_have_no_effect_is_no_keyword_and_no_flag(function, arguments, keyword, capsys):
    assert keyword not in inspect.signature(getattr(glotfit, function)).parameters
    with pytest.raises(glotfit.SettingsError, match=f"'{keyword}' is not a setting here"):
        getattr(glotfit, function)(*arguments, **{keyword: 2})
    assert main([function, *arguments, f"--{keyword.replace('_', '-')}", "2"]) == 2
    assert "is not an option here" in capsys.readouterr().err


def test_a_task_refuses_the_keywords_of_other_tasks_data_and_only_warns_of_them_in_a_config(
    reviews, tmp_path
):
    with pytest.raises(glotfit.SettingsError, match="'negative' is not a setting here"):
        glotfit.train("classify", reviews, out=tmp_path / "run", negative="a")
    assert main(["train", "classify", str(reviews), "--out", str(tmp_path / "run"), "--negative", "a"]) == 2
    (tmp_path / "a.toml").write_text('task = "classify"\nnegative = ["a"]')
    findings = glotfit.check(data=reviews, config=tmp_path / "a.toml")["findings"]
    assert any("--negative has no effect" in finding["message"] for finding in findings)


@pytest.mark.parametrize("task", TASKS)
def test_a_task_offers_the_settings_of_labels_pairs_and_documents_that_its_data_has(task):
    reading = task_spec(task).data_spec()
    optional = {*LABEL_OPTIONS, *PAIR_OPTIONS, *DOCUMENT_OPTIONS, "weight"}
    read = {*reading.input_roles, *reading.answer_roles, *reading.own_settings}
    assert optional & task_spec(task).settings.offered().keys() == optional & read


def test_only_settings_that_exist_are_called_unused():
    of_tasks = [task_spec(task).settings for task in TASKS]
    for options in [*(command.options for command in COMMANDS.values()), *of_tasks]:
        assert options.unused <= options.model_fields.keys(), options


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere torch has another OpenMP library")
@pytest.mark.parametrize(
    ("given", "rounds"),
    [({}, "20000"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "passive"}, "0")],
)
def test_threads_spin_briefly_and_the_environment_stays_as_it_was(given, rounds, classify):
    code = (
        "import gc, os, sys\n"
        "before = dict(os.environ)\n"
        "import glotfit\n"
        "assert os.environ == before\n"
        "glotfit.predict(sys.argv[1], [{'text': 'red cat'}])\n"
        "assert os.getenv('GOMP_SPINCOUNT') == before.get('GOMP_SPINCOUNT')\n"
        "assert gc.get_freeze_count() == 0\n"
    )
    env = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    env |= given | {"OMP_DISPLAY_ENV": "verbose"}  # OpenMP then prints what it has read
    command = [sys.executable, "-c", code, classify().path]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    assert f"GOMP_SPINCOUNT = '{rounds}'" in done.stderr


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
        lambda: glotfit.distill(None, student="static", out="a"),
    ],
)
def test_what_is_no_path_is_refused(call):
    with pytest.raises(glotfit.SettingsError, match="must be a path"):
        call()


def test_a_number_is_no_folder_for_a_student():
    with pytest.raises(glotfit.SettingsError, match="--out cannot be 3"):
        glotfit.distill("run", student="static", out=3)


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
