"""`calibrate --max-error` and `predict --min-probability`."""

import json
import random
import re
import shutil

import numpy as np
import pytest

import glotfit
from glotfit.cli import main
from tests.report.pages import remarks
from tests.support import contents, read_jsonl, write_jsonl
from tests.tiny import sentence

LABELS = ("red", "green", "blue")
STRANGE = ["translate summarize query", "English German French to", "passage query passage"]
LSTM = {"model": "lstm", "hidden_size": 16, "embedding_size": 16, "epochs": 4, "lr": 0.03, "dropout": 0}


def rows(count, seed, langs=("en", "de")):
    """A word tells the label. A fifth of the English rows lack it, and two fifths of the others."""
    rng, made = random.Random(seed), []
    for number in range(count):
        label, lang = rng.randrange(3), langs[number % len(langs)]
        indices = [rng.randrange(4, 12) for _ in range(rng.randint(7, 10))]
        if rng.random() > (0.2 if lang == "en" else 0.4):
            indices.insert(rng.randrange(len(indices)), label)
        made.append({"text": sentence(indices, lang), "lang": lang, "label": LABELS[label]})
    return made


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("abstain")
    train, valid, test = (write_jsonl(folder / f"{seed}.jsonl", rows(600, seed)) for seed in range(3))
    glotfit.train("classify", train, valid=valid, test=test, out=folder / "run", **LSTM)
    return folder


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained / "run", tmp_path / "run")


def stored_scores(run):
    return json.loads((run / "metrics.json").read_text())["test"]


def test_predict_evaluate_and_the_run_apply_one_rule(run, capsys):
    assert main(["calibrate", str(run), "--max-error", "0.05", "--json"]) == 0
    printed = capsys.readouterr()
    assert "600 validation rows" in printed.err
    chosen = {own["lang"]: own for own in json.loads(printed.out)["abstention"]["thresholds"]}
    assert list(chosen) == ["*", "de", "en"]

    test = rows(600, 2)
    answers = glotfit.predict(run, test)
    assert list(answers[0])[:3] == ["prediction", "confidence", "abstained"]
    for row, answer in zip(test, answers, strict=True):
        assert answer["abstained"] == (answer["confidence"] < chosen[row["lang"]]["threshold"])
        assert answer["abstained"] == (answer["prediction"] is None)
    wrong = [
        a["prediction"] != row["label"] for a, row in zip(answers, test, strict=True) if not a["abstained"]
    ]
    scores = glotfit.evaluate(run, test)
    assert scores["overall"]["coverage"] == len(wrong) / 600 > 0.55
    assert scores["overall"]["answered_error"] == np.mean(wrong) < 0.06 < 1 - scores["overall"]["accuracy"]
    assert scores["by_lang"]["en"]["coverage"] > scores["by_lang"]["de"]["coverage"]
    assert scores["by_lang"]["de"]["coverage"] == chosen["de"]["test"]["coverage"]
    assert scores["overall"] == pytest.approx(stored_scores(run)["overall"])
    records = read_jsonl(run / "predictions/test.jsonl")
    assert [record["prediction"] for record in records] == [answer["prediction"] for answer in answers]
    respelt = [row | {"lang": {"de": "deu_Latn", "en": "English"}[row["lang"]]} for row in test]
    assert glotfit.predict(run, respelt) == answers

    page = (run / "report.html").read_text()
    assert "Coverage against error" in page and "holds for data like those held-out rows" in page
    assert any(f"answers {len(wrong) / 600:.1%} of the test rows" in text for _, text in remarks(run))
    assert set(glotfit.load(run)([""])[0].values()) == {None}
    assert None not in [row["label"] for row in glotfit.predict(run, [test[0] | {"id": 1}], submission=True)]


def test_unfamiliar_text_gets_no_answer_however_loose_the_bound(run):
    glotfit.calibrate(run, max_error=0.6)
    assert stored_scores(run)["overall"]["coverage"] > 0.93
    model = glotfit.load(run)
    assert all(answer["abstained"] for answer in model(STRANGE))
    # A long text is as familiar as its most familiar part.
    long_text = " ".join([*STRANGE * 40, *(row["text"] for row in rows(80, 5, ["en"]))])
    assert model([long_text])[0]["confidence"] > model([long_text], long_texts="cut")[0]["confidence"]


def test_reset_and_other_thresholds_undo_it(run, capsys):
    before = contents(run)
    glotfit.calibrate(run, max_error=0.05)
    glotfit.calibrate(run, reset=True)
    for name in ("model/glotfit.json", "model/README.md", "metrics.json", "report.html"):
        assert (run / name).read_bytes() == before[name]
    assert "abstained" not in read_jsonl(run / "predictions/test.jsonl")[0]

    glotfit.calibrate(run, max_error=0.05)
    capsys.readouterr()
    glotfit.calibrate(run, target_precision=0.9)
    assert "no longer abstains" in capsys.readouterr().err
    assert "confidence" not in glotfit.load(run)(["red cat"])[0]


def test_a_plain_calibrate_and_more_training_keep_the_bound(run, capsys):
    first = glotfit.calibrate(run, max_error=0.05)
    assert glotfit.calibrate(run)["abstention"] == first["abstention"]

    glotfit.resume(run, epochs=5)
    assert "Fitted an error bound of 5% again, on 600 validation rows" in capsys.readouterr().err
    extended = stored_scores(run)["overall"]
    assert extended["answered_error"] < 0.06 < 0.5 < extended["coverage"] < 0.9
    assert all(answer["abstained"] for answer in glotfit.load(run)(STRANGE))
    assert "at most 5%" in (run / "model/README.md").read_text()
    assert glotfit.evaluate(run, rows(600, 2))["overall"] == pytest.approx(extended, abs=0.005)


def test_named_rows_serve_again_for_a_run_that_learned_its_validation_rows(tmp_path):
    run = glotfit.train("classify", rows(400, 0), out=tmp_path / "run", refit=True, **LSTM)
    fresh = write_jsonl(tmp_path / "fresh.jsonl", rows(300, 1))
    glotfit.calibrate(run, fresh, target_precision=0.9)
    fresh.unlink()
    bound = glotfit.calibrate(run, max_error=0.15)["abstention"]
    assert (bound["source"], bound["detects_unfamiliar"]) == ("data", True)
    glotfit.resume(run, epochs=5)
    stored = json.loads((run.path / "model/glotfit.json").read_text())["calibration"]["abstention"]
    assert (stored["max_error"], stored["rows"], stored["source"]) == (0.15, 300, "data")
    assert {answer["abstained"] for answer in glotfit.predict(run, rows(100, 2))} == {True, False}


def test_new_weights_that_cannot_show_the_bound_give_no_answers(run, capsys):
    glotfit.calibrate(run, rows(300, 3), max_error=0.1)
    named = run / "predictions/calibration.jsonl"
    write_jsonl(named, [row | {"reference": LABELS[n % 3]} for n, row in enumerate(read_jsonl(named))])
    glotfit.resume(run, epochs=5)
    assert "now abstains on every text" in capsys.readouterr().err
    assert all(answer["abstained"] for answer in glotfit.predict(run, rows(50, 2)))
    assert glotfit.calibrate(run, rows(300, 3))["max_error"] == 0.1
    assert stored_scores(run)["overall"]["coverage"] > 0.5


def test_too_few_rows_change_nothing_and_say_how_many_it_takes(run):
    before = contents(run)
    with pytest.raises(glotfit.DataError, match="40 rows cannot show") as refusal:
        glotfit.calibrate(run, rows(40, 3, ["en"]), max_error=0.05)
    assert contents(run) == before
    needed = int(re.search(r"about (\d+) rows", str(refusal.value))[1])
    assert 45 <= needed <= 400
    assert (
        glotfit.calibrate(run, rows(2 * needed, 4, ["en"]), max_error=0.05)["abstention"]["source"] == "data"
    )

    shuffled = [row | {"label": LABELS[number % 3]} for number, row in enumerate(rows(300, 3))]
    with pytest.raises(glotfit.DataError, match="even its surest answers"):
        glotfit.calibrate(run, shuffled, max_error=0.05)


def test_copies_of_too_few_rows_do_not_show_a_bound(run):
    few = rows(40, 3, ["en"])
    copies = [row | {"text": row["text"] + "!" * number} for row in few for number in range(10)]
    with pytest.raises(glotfit.DataError, match="400 rows cannot show"):
        glotfit.calibrate(run, copies, max_error=0.05)


def test_small_languages_share_the_joint_bound_and_a_hopeless_one_gets_no_answers(run, capsys):
    result = glotfit.calibrate(run, rows(400, 3, ["en"]) + rows(60, 4, ["de"]), max_error=0.05)["abstention"]
    joint, english = result["thresholds"]
    assert (result["joint_languages"], english["lang"]) == (["de"], "en")
    assert english["threshold"] >= joint["threshold"]

    german = [row | {"label": LABELS[number % 3]} for number, row in enumerate(rows(240, 4, ["de"]))]
    glotfit.calibrate(run, rows(400, 3, ["en"]) + german, max_error=0.05)
    assert "will not answer in de" in capsys.readouterr().err
    by_lang = stored_scores(run)["by_lang"]
    assert (by_lang["de"]["coverage"], by_lang["de"]["answered_error"]) == (0, None)
    assert by_lang["en"]["coverage"] > 0.5


def test_the_bound_rests_only_on_rows_that_the_model_never_learned_from(tmp_path, capsys):
    learned = rows(400, 0)
    data = write_jsonl(tmp_path / "learned.jsonl", learned)  # without its texts, the run reads this again
    run = glotfit.train("classify", data, out=tmp_path / "run", refit=True, keep_texts=False, **LSTM)
    with pytest.raises(glotfit.SettingsError, match=r"(?s)fresh labelled rows.*--folds"):
        glotfit.calibrate(run, max_error=0.2)
    with pytest.raises(glotfit.DataError, match="learned from all of these rows"):
        glotfit.calibrate(run, learned, max_error=0.2)
    assert glotfit.calibrate(run, learned + rows(200, 1), max_error=0.2)["rows"] == 200
    assert "learned from 400 rows" in capsys.readouterr().err
    assert "200 fresh rows" in (run.path / "model/README.md").read_text()
    assert "text" not in read_jsonl(run.path / "predictions/valid.jsonl")[0]
    assert "text" not in read_jsonl(run.path / "predictions/calibration.jsonl")[0]

    # Without their texts the rows serve these weights again, but no others.
    assert glotfit.calibrate(run)["rows"] == 200
    before = contents(run.path)
    with pytest.raises(glotfit.SettingsError, match=r"(?s)error bound of 20%.*--reset"):
        glotfit.resume(run, epochs=5)
    assert contents(run.path) == before
    glotfit.calibrate(run, reset=True)
    glotfit.resume(run, epochs=5)


def test_a_model_without_its_run_abstains_by_probability_and_says_so(run, tmp_path, capsys):
    model = shutil.copytree(run / "model", tmp_path / "alone")
    assert not glotfit.calibrate(model, rows(300, 3), max_error=0.1)["abstention"]["detects_unfamiliar"]
    assert "probabilities alone" in capsys.readouterr().err
    answer = glotfit.load(model)(["red cat"])[0]
    assert answer["confidence"] == max(answer[f"p_{label}"] for label in LABELS)


def test_damaged_prototypes_are_named(run):
    glotfit.calibrate(run, max_error=0.5)
    notes = json.loads((run / "model/glotfit.json").read_text())
    notes["prototypes"]["centres"] = notes["prototypes"]["centres"][:-9]
    (run / "model/glotfit.json").write_text(json.dumps(notes))
    with pytest.raises(glotfit.RunError, match="damaged at prototypes"):
        glotfit.load(run)


def test_min_probability(run):
    answers = glotfit.predict(run, rows(100, 2), min_probability=0.8)
    for answer in answers:
        assert answer["confidence"] == max(answer[f"p_{label}"] for label in LABELS)
        assert answer["abstained"] == (answer["confidence"] < 0.8) == (answer["prediction"] is None)
    assert {answer["abstained"] for answer in answers} == {True, False}
    # Beside a bound it can only hold more answers back.
    glotfit.calibrate(run, max_error=0.5)
    model = glotfit.load(run)
    assert model(STRANGE, min_probability=0) == model(STRANGE)
    assert model(["red cat runs today never often sings dog"], min_probability=1)[0]["abstained"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_error": 5}, "less than 1"),
        ({"max_error": 0.1, "reset": True}, "takes no --max-error"),
        ({"max_error": 0.1, "target_precision": 0.9}, "Give one of them"),
    ],
)
def test_refusals(run, options, words):
    with pytest.raises(glotfit.SettingsError, match=words):
        glotfit.calibrate(run, **options)


def assert_answers_as(run, texts, answers):
    expected = glotfit.load(run, precision="fp32")(texts)
    assert {answer["abstained"] for answer in expected} == {True, False}
    for answer, own in zip(answers, expected, strict=True):
        assert answer["prediction"] == own["prediction"]
        assert answer["confidence"] == pytest.approx(own["confidence"], abs=0.02)


def abstaining_run(classify, head, several_labels=False, **more):
    data = rows(260, 0, ["en"])
    if several_labels:
        data = [row | {"label": [row["label"], *["cat"] * ("dog" in row["text"])]} for row in data]
    options = LSTM | {"batch_size": 16} if head == "lstm" else {"head": head, "epochs": 3, "lr": 5e-3}
    run = classify(data=data[:180], valid=data[180:], **options | more)
    glotfit.calibrate(run, max_error=0.4, precision="fp32")
    return run, [row["text"] for row in rows(20, 7, ["en"])] + STRANGE


@pytest.mark.parametrize(
    ("head", "several_labels"),
    [
        ("folded", False),
        ("lstm", True),
        pytest.param("stock", False, marks=pytest.mark.slow),
        pytest.param("mean", False, marks=pytest.mark.slow),
    ],
)
def test_the_fast_and_the_plain_path_are_as_confident(classify, head, several_labels):
    run, texts = abstaining_run(classify, head, several_labels)
    fast, plain = (glotfit.load(run, precision="fp32", plain=plain)(texts) for plain in (False, True))
    assert [row["confidence"] for row in plain] == pytest.approx(
        [row["confidence"] for row in fast], abs=1e-3
    )


@pytest.mark.parametrize(
    ("head", "format"),
    [
        ("lstm", "onnx"),
        pytest.param("lstm", "hf", marks=pytest.mark.slow),
        pytest.param("folded", "onnx", marks=pytest.mark.slow),
        pytest.param("stock", "onnx", marks=pytest.mark.full),
    ],
)
def test_exports_apply_the_rule(classify, tmp_path, head, format):
    run, texts = abstaining_run(classify, head)
    folder = glotfit.export(run, format=format, out=tmp_path / "export/model")
    assert_answers_as(run, texts, glotfit.load(folder)(texts))
    coverage = json.loads((folder / "export.json").read_text())["check"]["scores"]["coverage"]
    assert coverage["export"] == pytest.approx(coverage["run"], abs=0.011)
