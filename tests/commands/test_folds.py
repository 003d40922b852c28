"""`--folds`."""

import json
import random
import shutil
import signal
from unittest import mock

import numpy as np
import pytest

import glotfit
from glotfit.models.packed.frozen_outputs import FrozenOutputs
from glotfit.report.terminal.screen import Screen
from glotfit.runs.remote import Remote
from tests.report.pages import remarks
from tests.support import (
    TINY_LSTM,
    contents,
    losses,
    read_jsonl,
    run_calls,
    states_after_a_kill,
    weight_bytes,
    write_jsonl,
)
from tests.tiny import labelled_rows


def out_of_fold(run):
    """Without the explanations, which are the final model's."""
    records = read_jsonl(run.path / "predictions/valid.jsonl")
    return [{key: value for key, value in record.items() if key != "explanation"} for record in records]


def results(run):
    """The bytes of the model and the predictions, and the scores. Only timings may differ."""
    files = {
        name: data for name, data in contents(run).items() if name.startswith(("model/", "predictions/"))
    }
    return files, run.metrics["valid"], losses(run)


def test_every_row_is_scored_and_the_model_is_that_of_all_rows(classify, reviews, capsys):
    options = {"epochs": 2, "ema": 0.5, "balance": "label", "by": "label"}
    run = classify(folds=4, **options)
    assert "out of fold" in capsys.readouterr().err
    records = out_of_fold(run)
    assert [record["text"] for record in records] == [row["text"] for row in read_jsonl(reviews)]
    assert np.bincount([record["fold"] for record in records]).tolist() == [0, 20, 20, 20, 20]
    scores = run.metrics["valid"]
    assert scores["overall"]["rows"] == scores["linear_baseline"]["rows"] == 80
    assert scores["overall"]["accuracy"] == np.mean([r["prediction"] == r["reference"] for r in records])
    assert (run.metrics["train"]["folds"], list(scores["by_column"])) == (4, ["calm", "loud"])
    assert any("out of fold" in text for _, text in remarks(run.path))
    assert "chose the weights" not in (run.path / "model/README.md").read_text()

    ordinary = classify("ordinary", valid="none", **options)
    assert weight_bytes(run) == weight_bytes(ordinary)
    assert contents(run.path / "model").keys() == contents(ordinary.path / "model").keys()
    assert not list(run.path.glob("checkpoints/fold-*/"))


@pytest.mark.parametrize("kind", ["classes", "numbers"])
def test_a_folds_labels_have_no_say_in_its_outputs(classify, kind):
    """Not through the first head, an earlier fold's weights, or the linear baseline."""
    rows = labelled_rows(60)
    if kind == "numbers":
        rows = [row | {"label": 100 + len(row["text"]) / 7} for row in rows]
    fold_of_rows = np.arange(60) // 20
    # The labels of the last fold change places, so that their shares stay.
    labels = [row["label"] for row in rows]
    labels[40:] = random.Random(0).sample(labels[40:], 20)
    changed_rows = [row | {"label": label} for row, label in zip(rows, labels, strict=True)]
    with mock.patch("glotfit.data.rows.holdout.fold_of_rows", return_value=fold_of_rows):
        runs = [classify(name, data, folds=3) for name, data in (("a", rows), ("b", changed_rows))]
    for field in ("output", "linear_output"):
        first, second = (np.array([record[field] for record in out_of_fold(run)]) for run in runs)
        np.testing.assert_allclose(first[40:], second[40:], atol=1e-4)
        assert np.abs(first[:40] - second[:40]).max() > 0.01
    if kind == "numbers":
        assert runs[0].metrics["valid"]["overall"]["rmse"] < 5


def test_the_frozen_layers_see_each_row_once_in_all_the_training(classify):
    computed = []
    compute = FrozenOutputs._compute

    def counted(outputs, rows):
        computed.extend(rows.tolist())
        compute(outputs, rows)

    with mock.patch.object(FrozenOutputs, "_compute", counted):
        classify(folds=3, freeze="1", epochs=2, learn_names=False)
    assert sorted(computed) == list(range(80))


@pytest.mark.slow
@pytest.mark.parametrize("model", ["lstm", "encoder"])
def test_a_kill_at_any_point_ends_in_the_same_bytes(reviews, encoder, tmp_path, model):
    options = TINY_LSTM | {"folds": 2, "max_steps": 2, "save_every": 1, "keep_checkpoints": 1}
    if model == "encoder":
        options = {"model": encoder(), "freeze": "1", "folds": 2, "epochs": 2, "batch_size": 40, "ema": 0.5}
    with states_after_a_kill(tmp_path / "run", tmp_path / "states") as states:
        (tmp_path / "run").mkdir()
        whole = glotfit.train("classify", reviews, out=tmp_path / "run", **options)
    # Of states with the same files, one is enough. Other tests kill a run while it begins and ends.
    distinct = {}
    for state in states:
        if list(state.glob("checkpoints/fold-*")) and not (state / ".glotfit-staged").exists():
            names = (name for name in contents(state) if ".partial" not in name and "safetensors" not in name)
            distinct[tuple(sorted(names))] = state
    assert len(distinct) >= 8
    for state in distinct.values():
        resumed = glotfit.resume(state)
        assert results(resumed) == results(whole), state
        assert not [name for name in contents(state) if ".partial" in name]


def stop_in_fold(fold, data, **options):
    """Train until a real SIGTERM stops the run after the first step of this fold."""
    show = Screen.show
    begun = []

    def show_and_signal(screen, event):
        show(screen, event)
        if type(event).__name__ == "Stepped" and event.step == 1:
            begun.append(event)
            if len(begun) == fold:
                signal.raise_signal(signal.SIGTERM)

    with mock.patch.object(Screen, "show", show_and_signal), pytest.raises(glotfit.Interrupted) as stopped:
        glotfit.train("classify", data, **options)
    return str(stopped.value)


def test_a_stopped_run_goes_on_in_its_fold_and_a_new_stop_trains_the_folds_again(reviews, tmp_path, capsys):
    options = TINY_LSTM | {"folds": 3}
    whole = glotfit.train("classify", reviews, out=tmp_path / "whole", **options)
    assert "step 1 of fold 2" in stop_in_fold(2, reviews, out=tmp_path / "parts", **options)
    with pytest.raises(glotfit.RunError, match="--folds was 3, and is now 4"):
        glotfit.train("classify", reviews, out=tmp_path / "parts", **options | {"folds": 4})
    capsys.readouterr()
    assert results(glotfit.resume(tmp_path / "parts")) == results(whole)
    said = capsys.readouterr().err
    assert "Fold 1" not in said and "Resuming from step 1" in said

    longer = glotfit.train("classify", reviews, out=tmp_path / "longer", **options | {"max_steps": 6})
    assert out_of_fold(glotfit.resume(whole, max_steps=6)) == out_of_fold(longer)
    glotfit.train("classify", reviews, out=whole, overwrite=True, **TINY_LSTM)
    assert not list(whole.path.glob("checkpoints/fold*"))


@pytest.mark.slow
def test_a_remote_run_goes_on_in_its_fold_on_another_machine(reviews, tmp_path, s3, capsys):
    options = TINY_LSTM | {"folds": 3}
    whole = glotfit.train("classify", reviews, out=tmp_path / "whole", **options)
    stop_in_fold(2, reviews, out=f"{s3}/run", **options)
    shutil.rmtree(Remote(f"{s3}/run").mirror.parent)
    capsys.readouterr()
    assert results(glotfit.resume(f"{s3}/run")) == results(whole)
    said = capsys.readouterr().err
    assert "Fold 1" not in said and "Resuming from step 1" in said


@pytest.mark.slow
def test_several_processes_give_the_outputs_of_one(reviews, encoder, tmp_path):
    options = {"task": "classify", "data": reviews, "model": encoder(), "folds": 2, "epochs": 1, "dropout": 0}
    options |= {"precision": "fp32", "lr": 1e-3}
    strategies = ("ddp", "fsdp")
    run_calls(
        tmp_path, [("train", options | {"out": tmp_path / name, "strategy": name}) for name in strategies]
    )
    alone = glotfit.train(out=tmp_path / "alone", **options)
    for name in strategies:
        shared = read_jsonl(tmp_path / name / "predictions/valid.jsonl")
        np.testing.assert_allclose(
            [record["output"] for record in shared],
            [record["output"] for record in out_of_fold(alone)],
            atol=2e-3,
        )


def test_an_error_bound_rests_on_the_folds_and_needs_no_stored_text(classify, tmp_path, capsys):
    data = write_jsonl(tmp_path / "rows.jsonl", labelled_rows(120))
    run = classify(data=data, folds=3, epochs=3, keep_texts=False)
    result = glotfit.calibrate(run, max_error=0.3)
    assert (result["rows"], result["abstention"]["source"]) == (120, "folds")
    assert result["abstention"]["detects_unfamiliar"]
    assert "120 out-of-fold predictions" in capsys.readouterr().err
    assert json.loads((run.path / "metrics.json").read_text())["valid"]["overall"]["coverage"] > 0.3
    assert all("text" not in record and record["fold"] for record in out_of_fold(run))
    assert "abstained" in glotfit.load(run)(["red cat"])[0]


def test_refusals(classify, reviews):
    with pytest.raises(glotfit.SettingsError, match="takes no --valid"):
        classify(folds=3, valid=reviews)
    with pytest.raises(glotfit.SettingsError, match="--folds cannot be 1"):
        classify(folds=1)
    with pytest.raises(glotfit.SettingsError, match="--patience"):
        classify(folds=3, patience=2)
    with pytest.raises(glotfit.DataError, match="80 rows cannot be divided into 100 folds"):
        classify(folds=100)
    with pytest.raises(glotfit.RunError, match=r"not finite at step .* of fold 1"):
        classify(folds=2, lr=1e30, clip=0)
