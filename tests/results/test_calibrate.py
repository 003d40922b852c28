"""Calibration at the end of a run, and the `calibrate` command."""

import json
import random
import shutil

import numpy as np
import pytest

import glotfit
from glotfit.cli import main
from tests.support import read_jsonl, run_snippet, write_jsonl
from tests.tiny import labelled_rows


def noisy_rows(count, seed):
    """A sixth are loud. The telling word misleads now and then, and more often in German."""
    rng, rows = random.Random(seed), labelled_rows(count, seed, ("calm", "calm", "calm", "loud"))
    for row in rows:
        if row["label"] == "loud" and rng.random() < (0.2 if row["lang"] == "en" else 0.55):
            row["label"] = "calm"
    return rows


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("noisy")
    files = [write_jsonl(folder / f"{n}.jsonl", noisy_rows(800, n)) for n in range(3)]
    options = {
        "model": "lstm",
        "hidden_size": 8,
        "embedding_size": 8,
        "epochs": 3,
        "balance": "label",
        "lr": 0.02,
    }
    glotfit.train("classify", files[0], valid=files[1], test=files[2], out=folder / "run", **options)
    return folder


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained / "run", tmp_path / "run")


def test_training_undoes_the_shift_from_balancing(run, trained):
    errors = json.loads((run / "metrics.json").read_text())["test"]["calibration"]
    assert errors["error"] < errors["raw_error"] / 2
    share = np.mean([row["label"] == "loud" for row in read_jsonl(trained / "2.jsonl")])
    calibrated = [row["p_loud"] for row in glotfit.predict(run, trained / "2.jsonl")]
    raw = [row["label"] for row in glotfit.predict(run, trained / "2.jsonl", submission=True)]
    assert np.mean(calibrated) == pytest.approx(share, abs=0.03)
    assert np.mean(raw) > share + 0.05


def test_predict_evaluate_and_the_stored_scores_follow_the_thresholds(run, trained):
    result = glotfit.calibrate(run, target_precision=0.7)
    by_lang = {own["lang"]: own for own in result["thresholds"]}
    assert {lang: own["reached"] for lang, own in by_lang.items() if lang != "*"} == {"en": True, "de": False}
    rows, answers = read_jsonl(trained / "2.jsonl"), glotfit.predict(run, trained / "2.jsonl")
    for row, answer in zip(rows, answers, strict=True):
        assert (answer["prediction"] == "loud") == (answer["p_loud"] >= by_lang[row["lang"]]["threshold"])
    assert [a["prediction"] for a in answers] == [
        r["prediction"] for r in read_jsonl(run / "predictions/test.jsonl")
    ]
    stored = json.loads((run / "metrics.json").read_text())["test"]["overall"]
    assert glotfit.evaluate(run, trained / "2.jsonl")["overall"] == pytest.approx(stored)
    assert stored["accuracy"] == np.mean(
        [a["prediction"] == r["label"] for a, r in zip(answers, rows, strict=True)]
    )
    assert "The thresholds in use" in (run / "report.html").read_text()
    respelt = [row | {"lang": {"de": "deu_Latn", "en": "English"}[row["lang"]]} for row in rows]
    assert glotfit.predict(run, respelt) == answers


def test_it_says_when_a_precision_cannot_be_reached(run, capsys):
    assert main(["calibrate", str(run), "--target-precision", "0.999"]) == 0
    assert "a precision of 0.999 cannot be reached for 'loud' in de" in capsys.readouterr().out


def test_named_data_gives_what_the_stored_rows_give_also_to_a_bare_model(run, trained, tmp_path):
    bare = shutil.copytree(run / "model", tmp_path / "bare")
    stored, named = glotfit.calibrate(run), glotfit.calibrate(run, trained / "1.jsonl")
    assert named["bias"] == pytest.approx(stored["bias"])
    glotfit.calibrate(bare, trained / "1.jsonl")  # it does not know that its labels were balanced
    answers = (glotfit.load(own).predict(["red cat"])[0] for own in (bare, run))
    assert next(answers) == pytest.approx(next(answers), abs=0.02)
    assert not (bare / ".lock").exists()


def test_fitting_to_the_test_rows_is_called_out(run, trained, capsys):
    glotfit.calibrate(run, trained / "2.jsonl")
    assert "800 of these rows are the run's test rows" in capsys.readouterr().err


def test_a_language_with_few_rows_takes_the_common_threshold(run):
    rows = [row | {"lang": "fr"} if n < 40 else row for n, row in enumerate(noisy_rows(800, 7))]
    assert {own["lang"] for own in glotfit.calibrate(run, rows)["thresholds"]} == {"*", "de", "en"}


def test_longer_training_drops_the_thresholds_and_says_so(run, capsys):
    glotfit.calibrate(run)
    glotfit.resume(run, epochs=4)
    assert "The thresholds were for the old weights" in capsys.readouterr().err
    assert not json.loads((run / "model/glotfit.json").read_text())["calibration"]["thresholds"]


def test_among_several_classes_an_unsure_row_gets_no_label(classify):
    rng = random.Random(0)
    rows = [
        r | {"label": rng.choice("abc")} if n % 4 == 0 else r
        for n, r in enumerate(labelled_rows(300, 0, "abc"))
    ]
    run = classify(data=rows, valid=rows, model="lstm", hidden_size=8, epochs=4)
    assert glotfit.calibrate(run)["thresholds"] == []
    reached = [own for own in glotfit.calibrate(run, target_precision=0.9)["thresholds"] if own["reached"]]
    assert reached and all(own["fitted"]["precision"] >= 0.9 for own in reached)
    assert None in {answer["prediction"] for answer in glotfit.predict(run, rows)}


def test_each_of_several_labels_gets_its_threshold(classify):
    rows = [
        {"text": r["text"], "a": int(r["label"] == "loud"), "b": int("dog" in r["text"])}
        for r in labelled_rows(99)
    ]
    run = classify(data=rows, valid=rows)
    limits = {own["label"]: own["threshold"] for own in glotfit.calibrate(run)["thresholds"]}
    for answer in glotfit.predict(run, rows):
        assert answer["prediction"] == [name for name in "ab" if answer[f"p_{name}"] >= limits[name]]


@pytest.mark.parametrize("options", [{}, {"head": "mean"}, {"model": "lstm", "hidden_size": 8}], ids=str)
def test_the_cards_snippet_gives_the_calibrated_probabilities(classify, options):
    run, texts = classify(**options), ["red cat runs", "grün"]
    expected = [[row["p_calm"], row["p_loud"]] for row in glotfit.load(run, precision="fp32").predict(texts)]
    np.testing.assert_allclose(run_snippet(run, texts)["probabilities"].detach(), expected, atol=1e-5)


def test_refusals_change_nothing(classify, run):
    with pytest.raises(glotfit.SettingsError, match="no validation rows"):
        glotfit.calibrate(classify("unscored", valid="none"))
    before = (run / "model/glotfit.json").read_bytes()
    with pytest.raises(glotfit.DataError, match="a label that the model knows"):
        glotfit.calibrate(run, labelled_rows(10, 0, "xy"))
    (run / "predictions/test.jsonl").write_text("{\n")
    with pytest.raises(glotfit.RunError, match=r"test\.jsonl, line 1"):
        glotfit.calibrate(run)
    assert (run / "model/glotfit.json").read_bytes() == before
