"""`--redact`, `--min-probability` and `calibrate --target-recall`."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import glotfit
from glotfit.cli import main
from glotfit.errors import DataError, SettingsError
from glotfit.tasks.tag.recall import Coverage
from tests.serving import server_thread
from tests.support import write_jsonl
from tests.tiny import tagged_rows

pytestmark = pytest.mark.xdist_group("recall")
TRAIN, VALID, TEST, FRESH = (tagged_rows(60, seed) for seed in range(4))
TEXTS = [" ".join(row["tokens"]) for row in TEST]


@pytest.fixture(scope="module")
def weak(tmp_path_factory):
    """Its best path misses many spans."""
    options = {"hidden_size": 8, "embedding_size": 8, "max_steps": 8, "lr": 0.02, "batch_size": 16}
    out = tmp_path_factory.mktemp("recall") / "weak"
    return glotfit.train("tag", TRAIN, valid=VALID, test=TEST, model="lstm", out=out, **options).path


@pytest.fixture(scope="module")
def calibrated(weak):
    run = shutil.copytree(weak, weak.with_name("calibrated"))
    return run, glotfit.calibrate(run, target_recall=0.95)


def hidden_share(answers):
    """Of the test rows' tokens that are in a span."""
    left = sum(word[0] != "[" for own in answers for word in own["redacted"].split() if word in names())
    return 1 - left / sum(tag != "O" for row in TEST for tag in row["tags"])


def names():
    return {
        token for row in TEST for token, tag in zip(row["tokens"], row["tags"], strict=True) if tag != "O"
    }


def spans(answers):
    return {(at, own["start"], own["end"]) for at, row in enumerate(answers) for own in row["prediction"]}


def scores(run):
    return json.loads((run / "metrics.json").read_text())


def test_a_low_probability_finds_more_and_a_high_one_fewer(weak):
    model = glotfit.load(weak)
    low, best, high = (model(TEXTS, min_probability=least) for least in (0.05, None, 0.5))
    assert spans(low) > spans(best) > spans(high)
    assert min(span["score"] for row in low for span in row["prediction"]) >= 0.05
    assert "redacted" not in best[0]


def test_every_route_gives_the_same_redacted_text(calibrated, tmp_path):
    run, _ = calibrated
    texts = ["  😀 today cat,\tred", *TEXTS[:5]]
    model = glotfit.load(run)
    answers = model([*texts, ""], redact=True)
    assert answers.pop() == {"prediction": None, "redacted": None}
    expected = []
    for text, answer in zip(texts, answers, strict=True):
        for span in reversed(answer["prediction"]):
            text = f"{text[: span['start']]}[{span['label']}]{text[span['end'] :]}"
        expected.append(text)
    assert [answer["redacted"] for answer in answers] == expected != texts

    assert model.transform(pd.DataFrame({"text": texts}), redact=True)["redacted"].tolist() == expected
    write_jsonl(tmp_path / "new.jsonl", [{"text": text} for text in texts])
    command = ["predict", run, tmp_path / "new.jsonl", "--redact", "--out", tmp_path / "out.txt"]
    assert main(list(map(str, command))) == 0
    assert (tmp_path / "out.txt").read_text().splitlines() == expected
    with server_thread(run, redact=True) as server:
        assert [own["redacted"] for own in server.post("/v1/predict", texts=texts)["results"]] == expected
    export = glotfit.export(run, format="onnx", out=tmp_path / "onnx")
    assert [own["redacted"] for own in glotfit.load(export)(texts, redact=True)] == expected


def test_the_chosen_probability_is_the_default_and_the_runs_scores_follow(weak, calibrated):
    run, result = calibrated
    assert hidden_share(glotfit.load(weak)(TEXTS, redact=True)) < 0.8
    answers = glotfit.load(run)(TEXTS, redact=True)
    assert hidden_share(answers) >= 0.93
    assert result["outcomes"]["fitted"]["recall"] >= 0.95
    assert answers == glotfit.load(weak)(TEXTS, redact=True, min_probability=result["min_probability"])
    assert spans(glotfit.load(run)(TEXTS, min_probability=0.5)) < spans(answers)
    assert scores(run)["test"]["overall"] == pytest.approx(glotfit.evaluate(run, TEST)["overall"])
    assert scores(run)["test"]["overall"]["recall"] > scores(weak)["test"]["overall"]["recall"]
    assert scores(run)["valid"]["calibrated_rows"] == result["rows"]


def test_named_rows_and_the_target_last_until_a_reset(weak, tmp_path, capsys):
    run = shutil.copytree(weak, tmp_path / "run")
    named = glotfit.calibrate(run, FRESH + TRAIN[:7], target_recall=0.9)
    assert named["learned_rows"] >= 7
    assert glotfit.calibrate(run)["min_probability"] == named["min_probability"]
    assert main(["calibrate", str(run), "--reset"]) == 0
    assert scores(run) == scores(weak)
    assert glotfit.load(run)(TEXTS) == glotfit.load(weak)(TEXTS)

    assert main(["calibrate", str(run), "--target-recall", "0.999"]) == 0
    assert "cannot show that recall" in " ".join("".join(capsys.readouterr()).split())


def test_further_training_fits_the_target_again(calibrated, tmp_path):
    run = shutil.copytree(calibrated[0], tmp_path / "run")
    glotfit.resume(run, max_steps=20)
    target = json.loads((run / "model/glotfit.json").read_text())["recall_target"]
    assert target["min_probability"] != calibrated[1]["min_probability"]
    assert target == {"recall": 0.95, "min_probability": glotfit.calibrate(run)["min_probability"]}


def test_what_cannot_be_calibrated_is_refused(weak):
    with pytest.raises(DataError, match="learned from all"):
        glotfit.calibrate(weak, TRAIN[:1], target_recall=0.9)
    with pytest.raises(SettingsError, match="what share of the spans"):
        glotfit.calibrate(weak)
    with pytest.raises(SettingsError, match="is for classifiers"):
        glotfit.calibrate(weak, max_error=0.1)


def test_a_span_is_hidden_only_if_all_of_it_is():
    record = {
        "text": "Mira Tolvan met Ivo in Belmor",
        "lang": "en",
        "reference": [[0, 11, "PER"], [16, 19, "PER"], [23, 29, "UNKNOWN"]],
        "output": [[0, 4, "PER", 0.9], [5, 15, "LOC", 0.2], [16, 19, "LOC", 0.6]],
    }
    coverage = Coverage.of([record], ["PER", "LOC"])
    outcomes = [coverage.outcome(least) for least in (0.5, 0.2)]
    assert [(own["recall"], own["precision"]) for own in outcomes] == [(0.5, 1), (1, 0.75)]
    assert coverage.choose(0.9) == (0.2, False)


def test_the_recall_holds_on_new_spans_nine_times_in_ten():
    """The scores are uniform, so a threshold's true recall is 1 less the threshold."""
    random = np.random.default_rng(0)
    chosen = np.array([Coverage(random.random(300), [], [], None, None).choose(0.9)[0] for _ in range(400)])
    assert 0.88 < np.mean(chosen <= 0.1) < 0.97
