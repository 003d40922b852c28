"""`--unlabelled`."""

import shutil
import signal
from unittest import mock

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import f1_score

import glotfit
from glotfit.metrics.score import Score
from glotfit.report.terminal.screen import Screen
from glotfit.tasks.classify.report import self_training_remark
from glotfit.tasks.classify.task import Classify
from tests.report.pages import remarks
from tests.support import TINY_LSTM, contents, losses, read_jsonl, run_calls, weight_bytes, write_jsonl
from tests.tiny import labelled_rows, parallel_rows

LABELS = ("calm", "loud", "odd")


def french(count):
    return [{"text": row["fr"], "lang": "fr"} for row in parallel_rows(count, langs=("fr",))]


def pseudo_labels_of(train):
    """The run that `train` gives, and the targets that its unlabelled rows got."""
    plan_with = Classify._plan_with_pseudo_labels
    with mock.patch.object(Classify, "_plan_with_pseudo_labels", autospec=True, side_effect=plan_with) as spy:
        run = train()
    task, *_, pseudo_labels = spy.call_args.args
    assert np.array_equal(task.targets[-len(pseudo_labels) :], pseudo_labels)
    return run, pseudo_labels


def test_the_teacher_is_the_run_without_the_texts_and_scored_texts_stay_out(classify, tmp_path, capsys):
    valid, test = labelled_rows(12, 1, LABELS), labelled_rows(30, 2, LABELS)
    options = {"data": labelled_rows(60, 0, LABELS), "valid": valid, "test": test, "epochs": 2}
    plain = classify("plain", **options)
    pool = french(20) + [{"text": row["text"], "lang": row["lang"]} for row in (valid[0], test[0])]
    capsys.readouterr()
    run, pseudo_labels = pseudo_labels_of(lambda: classify(unlabelled=pool, match_shares=False, **options))

    expected = glotfit.predict(plain, french(20), precision="fp32")
    calibration = glotfit.calibrate(plain, reset=True)
    calibrated = softmax(np.log(pseudo_labels) * calibration["scale"] + np.array(calibration["bias"]), 1)
    assert np.allclose(calibrated, [[row[f"p_{name}"] for name in LABELS] for row in expected], atol=2e-3)
    assert run.metrics["train"]["examples"] == 2 * (60 + 20)

    comparison = run.metrics["test"]["self_training"]
    assert (comparison["score"], list(comparison["by_lang"])) == ("macro_f1", ["de", "en"])
    for side, of in (("before", plain), ("after", run)):
        records = read_jsonl(of.path / "predictions/test.jsonl")
        answers = [LABELS[np.argmax(record["output"])] for record in records]
        assert comparison["overall"][side] == pytest.approx(
            f1_score([row["label"] for row in test], answers, average="macro")
        )
    said = capsys.readouterr().err
    assert "Left out are 2" in said
    assert "No test row is in fr" in said
    assert "Self-training" in str(remarks(run))


def test_a_new_language_gets_the_labelled_rows_shares_and_a_known_one_keeps_its_own(classify):
    rows = labelled_rows(60, 0, LABELS) + labelled_rows(90, 1, LABELS)[::3]
    known = [{"text": row["text"], "lang": "en"} for row in labelled_rows(90, 2, LABELS)[1::3]]
    options = {"data": rows, "valid": "none", "epochs": 3, "balance": "label"}
    _, pseudo_labels = pseudo_labels_of(lambda: classify(unlabelled=french(30) + known, **options))
    assert pseudo_labels[:30].mean(0) == pytest.approx([5 / 9, 2 / 9, 2 / 9], abs=1e-3)
    assert pseudo_labels[30:].mean(0).argmax() == 1


def test_several_labels_and_a_plain_file_of_texts(classify, tmp_path):
    rows = [row | {"label": [row["label"], "any"][: n % 3 + 1]} for n, row in enumerate(labelled_rows(30))]
    (tmp_path / "pool.txt").write_text("".join(row["text"] + "\n" for row in french(9)))
    run, pseudo_labels = pseudo_labels_of(
        lambda: classify(data=rows, text="text", unlabelled=f"{tmp_path}/pool.txt@fr", keep_texts=False)
    )
    assert pseudo_labels.shape == (9, 3)
    assert len(glotfit.suggest(run, tmp_path / "pool.txt", count=9)) == 9
    assert run.metrics["valid"]["self_training"]["unscored_langs"] == ["fr"]
    assert not any(french(1)[0]["text"].encode() in data for data in contents(run).values())


@pytest.mark.parametrize(("steps", "place"), [(2, "step 2 of the teacher"), (6, "step 2.")])
def test_it_resumes_to_the_same_bytes(reviews, tmp_path, steps, place):
    pool = write_jsonl(tmp_path / "pool.jsonl", french(20))
    options = TINY_LSTM | {"unlabelled": pool, "eval_every": 1}
    whole = glotfit.train("classify", reviews, out=tmp_path / "whole", **options)
    show, seen = Screen.show, []

    def show_and_signal(screen, event):
        show(screen, event)
        if type(event).__name__ == "Stepped":
            seen.append(event)
            if len(seen) == steps:
                signal.raise_signal(signal.SIGTERM)

    with mock.patch.object(Screen, "show", show_and_signal), pytest.raises(glotfit.Interrupted, match=place):
        glotfit.train("classify", reviews, out=tmp_path / "parts", **options)
    changed = shutil.copytree(tmp_path / "parts", tmp_path / "changed")
    parts = glotfit.resume(tmp_path / "parts")
    assert (weight_bytes(parts), losses(parts)) == (weight_bytes(whole), losses(whole))
    assert parts.metrics["valid"] == whole.metrics["valid"]

    write_jsonl(pool, french(21))
    assert weight_bytes(glotfit.resume(changed)) == weight_bytes(whole)  # from the texts that it stored


@pytest.mark.full
def test_several_processes_give_the_losses_of_one(reviews, encoder, tmp_path):
    options = {"task": "classify", "data": reviews, "model": encoder(), "epochs": 1, "dropout": 0}
    options |= {"precision": "fp32", "lr": 1e-3, "unlabelled": write_jsonl(tmp_path / "fr.jsonl", french(20))}
    run_calls(tmp_path, [("train", options | {"out": tmp_path / "shared"})])
    alone = glotfit.train(out=tmp_path / "alone", **options)
    assert losses(tmp_path / "shared") == pytest.approx(losses(alone), abs=2e-3)


@pytest.mark.parametrize(
    ("interval", "tone", "words"),
    [((0.01, 0.2), "good", "helped"), ((-0.2, -0.01), "bad", "did harm"), ((-0.1, 0.1), "plain", "no clear")],
)
def test_the_verdict_follows_the_interval(interval, tone, words):
    comparison = {"overall": {"before": 0.5, "after": 0.6, "interval": interval}, "unscored_langs": []}
    remark = self_training_remark(comparison, Score("accuracy", "accuracy"), "test")
    assert remark.tone == tone
    assert words in remark.text


def test_refusals(classify, reviews):
    numbers = [{"text": row["text"], "label": 1.5 * n} for n, row in enumerate(labelled_rows(20))]
    test = labelled_rows(6, 1)
    for options, message in [
        ({"folds": 2}, "cannot go with --folds"),
        ({"data": numbers, "label_kind": "regression"}, "is for classes"),
        ({"unlabelled": test, "test": test}, "no usable text"),
        ({"unlabelled": None, "match_shares": True}, "is for --unlabelled"),
        ({"unlabelled": "missing.txt"}, "missing.txt"),
    ]:
        with pytest.raises(glotfit.GlotfitError, match=message):
            classify(**{"unlabelled": french(5)} | options)
