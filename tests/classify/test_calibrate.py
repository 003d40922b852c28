"""Calibration at the end of a run, and the `calibrate` command."""

import json
import random
import shutil
from unittest import mock

import fsspec
import numpy as np
import pytest

import glotfit
from glotfit.cli import main
from glotfit.commands import calibrate as command
from glotfit.commands.training.data import run_corpus
from glotfit.runs.folder import RunFolder
from tests.report.pages import remarks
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


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def stored_info(run):
    return json.loads((run / "model/glotfit.json").read_text())


def topic_rows(counts, seed=0):
    """So many rows of each topic. A word tells the topic in three rows of four."""
    rng = random.Random(seed)
    rows = []
    for topic, count in enumerate(counts):
        for _ in range(count):
            word = topic if rng.random() < 0.75 else rng.randrange(len(counts))
            rows.append({"text": f"{chr(0x4E00 + word)} {rng.random():.4f}", "label": f"topic{topic}"})
    return rows


@pytest.fixture(scope="module")
def topics(tmp_path_factory):
    """77 classes of 8 rows, so that no class has more than one validation row."""
    out = tmp_path_factory.mktemp("topics") / "run"
    options = {
        "model": "lstm",
        "hidden_size": 24,
        "embedding_size": 16,
        "epochs": 5,
        "lr": 0.05,
        "dropout": 0,
    }
    glotfit.train("classify", topic_rows([8] * 77), test=topic_rows([4] * 77, 1), out=out, **options)
    return out


def test_training_undoes_the_shift_from_balancing(run, trained):
    errors = json.loads((run / "metrics.json").read_text())["test"]["calibration"]
    assert errors["error"] < errors["raw_error"] / 2
    share = np.mean([row["label"] == "loud" for row in read_jsonl(trained / "2.jsonl")])
    calibrated = [row["p_loud"] for row in glotfit.predict(run, trained / "2.jsonl")]
    raw = [row["label"] for row in glotfit.predict(run, trained / "2.jsonl", submission=True)]
    assert np.mean(calibrated) == pytest.approx(share, abs=0.03)
    assert np.mean(raw) > share + 0.05


def test_predict_evaluate_and_the_stored_scores_follow_the_thresholds(run, trained):
    result = glotfit.calibrate(run, target_precision=0.75)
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

    # Texts that name no language get the thresholds of the detected one, whatever they are asked with.
    model = glotfit.load(run)
    texts = np.array([row["text"] for row in rows])
    named, found, common = (
        np.array([answer["prediction"] for answer in given])
        for given in (answers, model(texts), model(texts, detect_lang=False))
    )
    assert (found != named).sum() < (common != named).sum() / 2
    assert [model(text)[0]["prediction"] for text in texts[found != common]] == list(found[found != common])


def test_detected_languages_are_scored_and_calibrated_and_said_to_be_detected(run, tmp_path):
    rows = [{"text": row["text"], "label": row["label"]} for row in noisy_rows(800, 7)]
    assert set(glotfit.evaluate(run, rows)["by_lang"]) == {"de", "en"}
    assert set(glotfit.evaluate(run, rows, detect_lang=False)["by_lang"]) == {"und"}
    assert {own["lang"] for own in glotfit.calibrate(run, rows)["thresholds"]} == {"*", "de", "en"}

    data = write_jsonl(tmp_path / "unnamed.jsonl", rows)
    options = {"model": "lstm", "hidden_size": 8, "embedding_size": 8, "max_steps": 2, "balance": "lang"}
    new = glotfit.train("classify", data, out=tmp_path / "new", **options)
    assert set(new.metrics["valid"]["by_lang"]) == {"de", "en"}
    for name in ("report.html", "model/README.md"):
        assert "for 800 rows, so it was detected" in (new.path / name).read_text()
    assert glotfit.train("classify", data, out=tmp_path / "new", **options).metrics == new.metrics


def test_it_says_when_a_precision_cannot_be_reached(run, capsys):
    assert main(["calibrate", str(run), "--target-precision", "0.999"]) == 0
    assert "a precision of 0.999 cannot be reached for 'loud' in de" in capsys.readouterr().out


def test_named_data_gives_what_the_stored_rows_give_also_to_a_bare_model(run, trained, tmp_path):
    bare = shutil.copytree(run / "model", tmp_path / "bare")
    stored, named = glotfit.calibrate(run), glotfit.calibrate(run, trained / "1.jsonl")
    assert named["bias"] == pytest.approx(stored["bias"])
    glotfit.calibrate(bare, trained / "1.jsonl")  # it does not know that its labels were balanced
    alone, in_run = (
        [row["p_loud"] for row in glotfit.predict(own, trained / "2.jsonl")] for own in (bare, run)
    )
    assert np.abs(np.subtract(alone, in_run)).mean() < 0.02
    assert not (bare / ".lock").exists()


def test_the_run_remembers_which_rows_calibrated_it(run, trained, capsys):
    def marks():
        metrics = json.loads((run / "metrics.json").read_text())
        return [metrics[split].get("calibrated_rows", 0) for split in ("valid", "test")]

    glotfit.calibrate(run, trained / "2.jsonl")
    assert "800 of these rows are the run's test rows" in capsys.readouterr().err
    assert marks()[1] == 800
    respelt = [row | {"text": row["text"].upper()} for row in read_jsonl(trained / "2.jsonl")[:50]]
    assert glotfit.evaluate(run, respelt)["calibrated_rows"] == 50
    glotfit.calibrate(run)
    assert marks()[1] == 800
    glotfit.calibrate(run, reset=True)
    assert marks() == [0, 0]
    assert "calibrated_rows" not in glotfit.evaluate(run, respelt)
    glotfit.calibrate(run)
    assert marks()[0] == glotfit.evaluate(run, trained / "1.jsonl")["calibrated_rows"] == 800


def test_scores_of_a_remote_run_mark_the_rows_that_calibrated_it(run, trained, tmp_path):
    glotfit.calibrate(run, trained / "2.jsonl")
    url = f"memory://{tmp_path.name}/run"
    fsspec.filesystem("memory").put(str(run), url, recursive=True)
    assert glotfit.evaluate(url, trained / "2.jsonl")["calibrated_rows"] == 800


def test_a_language_with_few_rows_takes_the_common_threshold(run):
    rows = [row | {"lang": "fr"} if n < 40 else row for n, row in enumerate(noisy_rows(800, 7))]
    assert {own["lang"] for own in glotfit.calibrate(run, rows)["thresholds"]} == {"*", "de", "en"}


def test_a_target_precision_is_fitted_again_on_the_same_rows(run, trained, capsys):
    first = glotfit.calibrate(run, noisy_rows(500, 8), target_precision=0.6)
    again = glotfit.calibrate(run)
    assert "Fitting thresholds for a precision of 0.6 again" in capsys.readouterr().err
    assert (again["rows"], again["thresholds"]) == (first["rows"], first["thresholds"])
    assert glotfit.calibrate(run, noisy_rows(300, 9))["target_precision"] == 0.6

    glotfit.resume(run, epochs=4)
    assert "Fitted thresholds for a precision of 0.6 again" in capsys.readouterr().err
    extended = stored_info(run)
    assert extended["precision_target"]["precision"] == 0.6
    glotfit.calibrate(run, noisy_rows(300, 9), target_precision=0.6)
    for lang, values in stored_info(run)["calibration"]["thresholds"].items():
        assert extended["calibration"]["thresholds"][lang] == pytest.approx(values, abs=1e-3)

    glotfit.calibrate(run, reset=True)
    assert glotfit.calibrate(run)["target_precision"] is None


def test_rows_that_the_model_or_an_ancestor_learned_do_not_calibrate(run, tmp_path, capsys):
    training_rows = list(run_corpus(RunFolder(run), tmp_path).train)[:200]
    learned = [{"text": row.text, "lang": row.lang, "label": row.labels[0]} for row in training_rows]
    shouted = [row | {"text": row["text"].upper() + "."} for row in learned]
    fresh = [row | {"text": f"{row['text']} {n}"} for n, row in enumerate(noisy_rows(300, 8))]
    child = glotfit.train("classify", noisy_rows(100, 5), model=run, max_steps=1, out=tmp_path / "child")
    for own in (run, child.path):
        before = files(own)
        with pytest.raises(glotfit.DataError, match="learned from all of these rows"):
            glotfit.calibrate(own, shouted, target_precision=0.9)
        assert files(own) == before
        mixed = glotfit.calibrate(own, shouted + fresh, target_precision=0.6)
        assert f"learned from {len(learned)} rows" in capsys.readouterr().err
        assert (mixed["rows"], mixed["learned_rows"]) == (300, len(learned))
        assert mixed["bias"] == pytest.approx(glotfit.calibrate(own, fresh)["bias"], abs=1e-3)


def test_the_thresholds_are_for_the_class_that_positive_names(run, trained):
    result = glotfit.calibrate(run, target_precision=0.97, positive="calm")
    limits = {own["lang"]: own["threshold"] for own in result["thresholds"]}
    assert {own["label"] for own in result["thresholds"]} == {"calm"}
    assert all(own["fitted"]["precision"] >= 0.97 for own in result["thresholds"])
    rows = read_jsonl(trained / "2.jsonl")
    for row, answer in zip(rows, glotfit.predict(run, rows), strict=True):
        assert (answer["prediction"] == "calm") == (answer["p_calm"] >= limits[row["lang"]])
    glotfit.resume(run, epochs=4)
    assert {own["label"] for own in glotfit.calibrate(run)["thresholds"]} == {"calm"}


def test_thresholds_ask_for_a_positive_class_that_is_in_doubt(classify):
    run = classify(data=labelled_rows(100), valid=labelled_rows(100, 1), model="lstm", hidden_size=8)
    with pytest.raises(glotfit.SettingsError, match=r"--positive=(calm|loud) or --positive="):
        glotfit.calibrate(run)
    assert glotfit.calibrate(run, max_error=0.9)["abstention"]  # a bound treats both classes alike
    assert glotfit.calibrate(run, target_precision=0.5, positive="loud")["thresholds"][0]["label"] == "loud"
    assert glotfit.calibrate(run)["thresholds"][0]["label"] == "loud"


def test_among_several_classes_an_unsure_row_gets_no_label(classify):
    rng = random.Random(0)
    rows = [
        r | {"label": rng.choice("abc")} if n % 4 == 0 else r
        for n, r in enumerate(labelled_rows(600, 0, "abc"))
    ]
    run = classify(data=rows[:300], valid=rows[300:], model="lstm", hidden_size=8, epochs=4)
    assert glotfit.calibrate(run)["thresholds"] == []
    reached = [own for own in glotfit.calibrate(run, target_precision=0.9)["thresholds"] if own["reached"]]
    assert reached and all(own["fitted"]["precision"] >= 0.9 for own in reached)
    assert None in {answer["prediction"] for answer in glotfit.predict(run, rows)}


def test_each_of_several_labels_gets_its_threshold(classify):
    rows = [
        {"text": r["text"], "a": int(r["label"] == "loud"), "b": int("dog" in r["text"])}
        for r in labelled_rows(198)
    ]
    run = classify(data=rows[:99], valid=rows[99:])
    result = glotfit.calibrate(run, target_precision=0.6)
    limits = {own["label"]: own["threshold"] for own in result["thresholds"]}
    assert limits["a"] != limits["b"]
    for answer in glotfit.predict(run, rows):
        assert answer["prediction"] == [name for name in "ab" if answer[f"p_{name}"] >= limits[name]]


@pytest.mark.parametrize("options", [{}, {"head": "mean"}, {"model": "lstm", "hidden_size": 8}], ids=str)
def test_the_cards_snippet_gives_the_calibrated_probabilities(classify, options):
    run, texts = classify(**options), ["red cat runs", "grün"]
    expected = [[row["p_calm"], row["p_loud"]] for row in glotfit.load(run, precision="fp32").predict(texts)]
    np.testing.assert_allclose(run_snippet(run, texts)["probabilities"].detach(), expected, atol=2e-4)


def test_refusals_change_nothing(classify, run):
    with pytest.raises(glotfit.SettingsError, match="no validation rows"):
        glotfit.calibrate(classify("unscored", valid="none"), positive="loud")
    before = (run / "model/glotfit.json").read_bytes()
    with pytest.raises(glotfit.DataError, match="none of the labels"):
        glotfit.calibrate(run, labelled_rows(10, 0, "xy"))
    (run / "predictions/test.jsonl").write_text("{\n")
    with pytest.raises(glotfit.RunError, match=r"test\.jsonl, line 1"):
        glotfit.calibrate(run)
    assert (run / "model/glotfit.json").read_bytes() == before


def test_a_class_that_a_small_set_lacks_is_not_calibrated_away(topics):
    info = json.loads((topics / "model/glotfit.json").read_text())
    seen = {row["reference"] for row in read_jsonl(topics / "predictions/valid.jsonl")}
    biases = dict(zip(info["labels"]["names"], info["calibration"]["bias"], strict=True))
    assert [bias for name, bias in biases.items() if name not in seen] == [0] * 15
    assert np.mean([biases[name] for name in seen]) == pytest.approx(0, abs=1e-3)


def test_a_class_that_a_large_set_lacks_is_taken_to_be_rare(topics, tmp_path):
    bare = shutil.copytree(topics / "model", tmp_path / "bare")
    assert glotfit.calibrate(bare, topic_rows([0] + [5] * 76, 4))["bias"][0] < -0.1


def test_classes_with_few_rows_share_one_threshold(topics, tmp_path, capsys):
    run = shutil.copytree(topics, tmp_path / "run")
    assert main(["calibrate", str(run), "--target-precision", "0.7", "--json"]) == 0
    printed = capsys.readouterr()
    result = json.loads(printed.out)
    shared = result["shared_threshold"]
    assert shared["labels"] == len(result["thresholds"]) == 77
    assert shared["reached"]
    assert shared["fitted"]["chosen"] >= 10
    assert shared["fitted"]["precision"] >= 0.7
    assert {each["threshold"] for each in result["thresholds"]} == {shared["threshold"]} != {0}
    assert not any(each["reached"] for each in result["thresholds"])  # no class has 10 rows to show it
    assert "77 labels have too few rows" in printed.err
    assert "rests on only 62 rows" in printed.err
    assert len(printed.err.splitlines()) < 15
    assert "language" not in printed.err

    answers = glotfit.predict(run, topic_rows([4] * 77, 1))
    for answer in answers:
        highest = max(value for name, value in answer.items() if name.startswith("p_"))
        assert (answer["prediction"] is not None) == (highest >= shared["threshold"])
    assert sum(answer["prediction"] is not None for answer in answers) == shared["test"]["chosen"]
    assert "77 labels" in (run / "report.html").read_text().split("The thresholds in use")[1]


def test_only_the_classes_with_enough_rows_get_their_own(topics, tmp_path):
    run = shutil.copytree(topics, tmp_path / "run")
    result = glotfit.calibrate(run, topic_rows([60] * 3 + [2] * 74, 2), target_precision=0.6)
    own = [each for each in result["thresholds"] if not each["shared"]]
    assert own
    assert {each["label"] for each in own} <= {"topic0", "topic1", "topic2"}
    assert all(each["fitted"]["chosen"] >= 10 for each in result["thresholds"] if each["reached"])
    assert result["shared_threshold"]["labels"] == 77 - len(own)


def test_many_missed_targets_are_one_warning(topics, tmp_path, capsys):
    run = shutil.copytree(topics, tmp_path / "run")
    rng = random.Random(0)
    rows = [row | {"label": f"topic{rng.randrange(12)}"} for row in topic_rows([80] * 12, 3)]
    data = write_jsonl(tmp_path / "shuffled.jsonl", rows)
    assert main(["calibrate", str(run), str(data), "--target-precision", "0.99"]) == 0
    assert capsys.readouterr().out.count("cannot be reached") == 1


def test_the_report_of_a_missed_target_calls_it_a_weakness(run):
    assert "was not reached" not in str(remarks(run))
    # Few of these rows are loud, and the model gives them its lowest probabilities.
    rows = noisy_rows(300, 5)
    loudness = [answer["p_loud"] for answer in glotfit.predict(run, rows)]
    calmest = np.argsort(loudness)[:40]
    rows = [row | {"label": "loud" if n in calmest else "calm"} for n, row in enumerate(rows)]
    assert not glotfit.calibrate(run, rows, target_precision=0.9)["thresholds"][0]["reached"]

    scores = json.loads((run / "metrics.json").read_text())["test"]
    assert scores["overall"]["accuracy"] < scores["baseline"]["accuracy"]
    bad = " ".join(text for tone, text in remarks(run) if tone == "bad")
    assert "The target precision of 0.9 was not reached" in bad
    assert f"Accuracy is {scores['overall']['accuracy']:.3f}, under the majority baseline" in bad
    assert "was not reached" in (run / "model/README.md").read_text()


def test_reset_gives_back_the_run_as_training_left_it(run, capsys):
    before = files(run)
    glotfit.calibrate(run, noisy_rows(200, 9), target_precision=0.99)
    assert files(run) != before
    assert main(["calibrate", str(run), "--reset"]) == 0
    assert "no thresholds" in capsys.readouterr().out
    assert files(run) == before


def test_reset_without_validation_rows_keeps_the_probabilities(run, trained, tmp_path):
    glotfit.calibrate(run)
    bare = shutil.copytree(run / "model", tmp_path / "bare")
    before = json.loads((bare / "glotfit.json").read_text())["calibration"]
    assert glotfit.calibrate(bare, reset=True)["thresholds"] == []
    assert (
        json.loads((bare / "glotfit.json").read_text())["calibration"]
        == before | {"thresholds": {}}
        != before
    )


def test_reset_leaves_nothing_of_the_named_rows_in_a_run_with_no_validation_rows(classify):
    run = classify(valid="none", model="lstm", hidden_size=8).path
    before = stored_info(run)
    glotfit.calibrate(run, labelled_rows(100, 5), max_error=0.9)
    glotfit.calibrate(run, reset=True)
    assert stored_info(run) == before


@pytest.mark.parametrize("other", [{"target_precision": 0.9}, {"data": "rows.csv"}], ids=str)
def test_reset_takes_nothing_to_fit_to(run, other):
    with pytest.raises(glotfit.SettingsError, match="undoes"):
        glotfit.calibrate(run, reset=True, **other)


def test_naming_the_runs_model_folder_keeps_its_scores_in_step(run):
    glotfit.calibrate(run / "model", target_precision=0.7)
    assert "The thresholds in use" in (run / "report.html").read_text()


def test_a_stop_before_the_last_file_leaves_the_old_state(run):
    before = files(run)

    def stop(staged, notify):
        # All that a kill would leave at this point, beside the staged files.
        assert {path: path.read_bytes() for path in before} == before
        raise KeyboardInterrupt

    with mock.patch.object(command, "write_report_and_card", stop), pytest.raises(KeyboardInterrupt):
        glotfit.calibrate(run, target_precision=0.7)
    assert files(run) == before
