"""A run cannot be lost: signals, kills, damage, moves and repeated commands."""

import json
import shutil
import signal
import subprocess

import pytest

import glotfit
from glotfit.cli import main
from tests.support import (
    GLOTFIT,
    assert_resumes_exactly,
    logged,
    losses,
    start_until_step,
    stop_at,
    weight_bytes,
)
from tests.tiny import labelled_rows


@pytest.fixture
def settings(encoder):
    return {"model": encoder(), "epochs": 3, "batch_size": 8, "lr": 3e-3, "balance": "label-lang"}


@pytest.mark.parametrize(
    "extra",
    [{}, {"ema": 0.9, "head": "mean"}, {"optimizer": "sgd", "plain": True}, {"optimizer": "adafactor"}],
    ids=str,
)
@pytest.mark.parametrize("step", [13, 18], ids=["within an epoch", "before an evaluation"])
def test_a_resumed_run_is_bit_equal(tmp_path, reviews, settings, extra, step):
    assert_resumes_exactly(tmp_path, step, "classify", reviews, **settings, **extra)


def test_a_damaged_checkpoint_in_a_moved_folder_without_the_model(tmp_path, reviews, settings, capsys):
    whole = glotfit.train("classify", reviews, out=tmp_path / "whole", **settings)
    settings["model"] = shutil.copytree(settings["model"], tmp_path / "base")
    stop_at(13, "classify", reviews, out=tmp_path / "run", save_every=5, **settings)
    shutil.rmtree(tmp_path / "base")
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    newest = moved / "checkpoints/step-00000013/weights.safetensors"
    newest.write_bytes(newest.read_bytes()[:1000])
    capsys.readouterr()
    assert weight_bytes(glotfit.resume(moved)) == weight_bytes(whole)
    said = capsys.readouterr().err
    assert "step-00000013 is damaged" in said
    assert "Resuming from step 10" in said
    assert losses(moved) == losses(whole)


@pytest.mark.slow
def test_two_kills_and_two_signals_end_in_the_undisturbed_weights(tmp_path, reviews, encoder):
    def command(name):
        options = f"--epochs 25 --batch-size 8 --save-every 3 --model {encoder()}".split()
        return ["train", "classify", str(reviews), *options, "--out", str(tmp_path / name)]

    run = tmp_path / "run"
    for step, number in (
        (10, signal.SIGKILL),
        (60, signal.SIGINT),
        (110, signal.SIGKILL),
        (160, signal.SIGTERM),
    ):
        process = start_until_step(command("run"), run, step)
        process.send_signal(number)
        said = process.communicate()[1]
        if number != signal.SIGKILL:
            assert process.returncode == 128 + number
            assert f"glotfit resume {run}" in said
            assert "Traceback" not in said
    subprocess.run([*GLOTFIT, "resume", run], check=True)
    assert main(command("whole")) == 0
    assert weight_bytes(run) == weight_bytes(tmp_path / "whole")
    assert losses(run) == losses(tmp_path / "whole")


@pytest.mark.slow
def test_a_second_process_is_refused(tmp_path, reviews, encoder):
    arguments = ["train", "classify", reviews, "--model", encoder(), "--epochs", 9999, "--out", tmp_path]
    process = start_until_step(arguments, tmp_path, 1)
    try:
        with pytest.raises(glotfit.RunError, match="Another process"):
            glotfit.train("classify", reviews, out=tmp_path, overwrite=True)
    finally:
        process.kill()
        process.communicate()


def test_repeating_a_finished_command_changes_nothing(classify):
    run = classify()
    before = {path: path.stat().st_mtime_ns for path in run.path.rglob("*.*") if path.name != ".lock"}
    assert classify().metrics == glotfit.train(config=run.path / "config.toml").metrics == run.metrics
    assert {path: path.stat().st_mtime_ns for path in before} == before


def test_the_stored_config_repeats_the_run(classify, tmp_path):
    run = classify(data=labelled_rows(40), lr=None, epochs=None, batch_size=None)
    moved = run.path.rename(tmp_path / "moved")
    assert weight_bytes(glotfit.train(config=moved / "config.toml", out=tmp_path / "again")) == weight_bytes(
        moved
    )


def test_a_different_command_is_refused_and_overwrite_spares_other_files(classify):
    run = classify()
    (run.path / "notes.txt").write_text("mine")
    with pytest.raises(glotfit.RunError, match=r"(?s)--lr was 0.003, and is now 0.1.*--overwrite"):
        classify(lr=0.1)
    with pytest.raises(glotfit.RunError, match="training data differs"):
        classify(data=labelled_rows(80, seed=5))
    with pytest.raises(glotfit.ModelError):
        classify(model="./no-such-model", overwrite=True)
    assert glotfit.resume(run).metrics == run.metrics
    assert classify(max_steps=2, overwrite=True).metrics["train"]["steps"] == len(logged(run)) == 2
    assert (run.path / "notes.txt").read_text() == "mine"


def test_a_folder_of_the_users_own_is_never_cleared(classify, tmp_path):
    (tmp_path / "run/model").mkdir(parents=True)
    with pytest.raises(glotfit.RunError, match="not a glotfit run"):
        classify(overwrite=True)
    assert (tmp_path / "run/model").is_dir()


def test_a_finished_run_can_be_extended_and_keeps_as_many_checkpoints_as_asked(classify):
    run = glotfit.resume(classify(save_every=2, keep_checkpoints=3, valid="none"), epochs=2)
    assert [line["step"] for line in logged(run)] == list(range(1, 21))
    assert sorted(path.name[-2:] for path in run.path.glob("checkpoints/step-*")) == ["16", "18", "20"]


def test_a_newer_format_is_refused(classify):
    record = classify().path / "run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 99}))
    for use in (glotfit.load, glotfit.resume):
        with pytest.raises(glotfit.RunError, match="Upgrade glotfit"):
            use(record.parent)


@pytest.mark.slow
def test_the_seed_decides_the_new_head_and_the_first_loss(tmp_path, reviews, encoder):
    def first(name, seed, launch):
        options = f"--max-steps 1 --seed {seed} --model {encoder()} --out {tmp_path / name}".split()
        launch(["train", "classify", str(reviews), *options])
        return (tmp_path / name / "checkpoints/start/model.safetensors").read_bytes(), losses(tmp_path / name)

    fresh = first("a", 1, lambda arguments: subprocess.run([*GLOTFIT, *arguments], check=True))
    assert first("b", 1, main) == fresh
    assert all(one != other for one, other in zip(first("c", 2, main), fresh, strict=True))


def test_a_command_whose_starting_model_was_trained_again_is_another_run(classify, tmp_path):
    parent = classify("parent", max_steps=1, valid="none")
    commands = [
        lambda: glotfit.distill(parent, student=1, max_steps=1, out=tmp_path / "student"),
        lambda: classify("child", model=parent, max_steps=1),
    ]
    for command in commands:
        assert command().metrics == command().metrics
    classify("parent", max_steps=2, valid="none", overwrite=True)
    for command in commands:
        with pytest.raises(glotfit.RunError, match=r"different run: .*parent has other weights now"):
            command()
