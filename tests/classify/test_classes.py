"""`--classes`. A random encoder gives texts with the same words like vectors, so colours name the classes."""

import json
import random

import numpy as np
import pytest

import glotfit
from glotfit.cli import main
from glotfit.config.models import DEFAULT_ENCODER
from glotfit.data import pile
from glotfit.errors import DataError, SettingsError
from glotfit.models.loading import hub
from glotfit.tasks.classify.classes import SECOND_ENCODER
from glotfit.tasks.classify.clustering import assign
from tests.report.pages import next_step
from tests.support import assert_resumes_exactly, contents, write_jsonl
from tests.tiny import WORDS

COLOURS = ["red", "green", "blue"]


def colour_rows(count, seed=0, labelled=0):
    """Distinct texts that each hold their colour three times. The first few are `labelled`."""
    rng, rows = random.Random(seed), {}
    while len(rows) < count:
        colour = COLOURS[len(rows) % 3]
        words = [colour] * 3 + rng.choices(WORDS["en"][3:], k=5)
        rng.shuffle(words)
        label = colour if len(rows) < labelled else ""
        rows.setdefault(" ".join(words), {"text": " ".join(words), "lang": "en", "label": label})
    return list(rows.values())


def texts(count, seed=0):
    return [{"text": row["text"], "lang": "en"} for row in colour_rows(count, seed)]


def accuracy(run):
    return glotfit.evaluate(run, colour_rows(60, 9, labelled=60))["overall"]["accuracy"]


@pytest.fixture(scope="module")
def named_run(encoder, tmp_path_factory):
    out = tmp_path_factory.mktemp("classes") / "run"
    return glotfit.train("classify", texts(90), classes=COLOURS, model=encoder(), out=out, precision="fp32")


def test_names_alone_give_a_model_that_claims_no_score(named_run):
    assert accuracy(named_run) > 0.9
    assert (named_run.metrics["valid"], named_run.metrics["test"]) == (None, None)
    assert "calibration" not in json.loads((named_run.path / "model/glotfit.json").read_text())
    card = (named_run.path / "model/README.md").read_text()
    assert "not calibrated" in card
    assert "accuracy" not in card
    assert "glotfit suggest" in next_step(named_run)

    page = (named_run.path / "report.html").read_text()
    for colour, found in named_run.metrics["train"]["classes"]["by_class"].items():
        assert found["share"] == pytest.approx(1 / 3, abs=0.1)
        assert all(colour in shown["text"] and shown["text"] in page for shown in found["typical"])
        assert all(shown["text"] in page and shown not in found["typical"] for shown in found["doubtful"])


def test_a_pseudo_label_does_not_make_a_row_learned(named_run):
    assert len(glotfit.suggest(named_run, texts(90), count=90)) == 90
    scores = glotfit.evaluate(named_run, colour_rows(90, labelled=90))
    assert (scores["overall"]["rows"], scores["learned_rows"]) == (90, 0)


def test_it_is_an_ordinary_run(named_run, classify, tmp_path):
    labelled = colour_rows(60, 1, labelled=60)
    assert accuracy(classify(data=labelled, model=named_run)) > 0.9
    student = glotfit.distill(named_run, student="1", out=tmp_path / "student", epochs=1)
    assert student.metrics["train"]["examples"] > 50  # the pile's texts
    with pytest.raises(DataError, match="no labelled rows"):
        glotfit.audit(named_run)


def test_a_filled_sheet_labels_rows_of_the_pile(named_run, tmp_path):
    sheet = glotfit.suggest(named_run, texts(30), count=5)
    sheet[0]["new_label"] = sheet[1]["new_label"] = "Blue"
    for data in ([texts(30), sheet], [sheet, texts(30)], sheet):
        found = glotfit.check("classify", data, classes=COLOURS)
        assert found["labels"] == {"red": 0, "green": 0, "blue": 2}
        assert ("among 28 unlabelled texts" in str(found)) == (data is not sheet)


def test_the_command_shows_texts_in_place_of_scores_and_repeats(encoder, tmp_path, capsys):
    (tmp_path / "pile.txt").write_text("".join(row["text"] + "\n" for row in texts(30)))
    out = str(tmp_path / "run")
    command = ["train", "classify", str(tmp_path / "pile.txt"), "--model", str(encoder()), "--out", out]
    assert main(command) == 2
    assert "--classes" in capsys.readouterr().err

    assert main([*command, "--classes", "red, green,blue", "--no-keep-texts"]) == 0
    said = "".join(capsys.readouterr())
    assert all(words in said for words in ("typical", "doubtful", "pile.txt, line", f"glotfit suggest {out}"))
    assert "accuracy" not in said
    assert not any(row["text"].encode() in data for data in contents(out).values() for row in texts(30))

    assert main([*command, "--classes", "red,green,blue", "--no-keep-texts"]) == 0
    assert main([*command, "--classes", "red,green,cat", "--no-keep-texts"]) == 2
    assert "different run" in capsys.readouterr().err
    assert main(["resume", out, "--epochs", "20"]) == 0  # it reads the files again


def test_it_resumes_to_the_same_bytes(encoder, tmp_path):
    data = write_jsonl(tmp_path / "pile.jsonl", colour_rows(60, labelled=4))
    options = {"model": encoder(), "epochs": 2, "batch_size": 8, "precision": "fp32"}
    assert_resumes_exactly(tmp_path, 3, "classify", data, classes="red,green,blue", **options)


def test_a_model_from_the_hub_gets_a_second_opinion(classify, encoder, monkeypatch):
    asked = []

    def locate(name, say):
        asked.append(name)
        return encoder("xlm-roberta", 48) if name == SECOND_ENCODER else encoder()

    monkeypatch.setattr(hub, "locate", locate)
    assert accuracy(classify(data=texts(60), classes=COLOURS, model=None)) > 0.9
    assert asked == [DEFAULT_ENCODER, SECOND_ENCODER]


def test_an_earlier_run_with_these_classes_labels_the_pile(named_run, classify):
    run = classify(data=texts(60, 3), classes=COLOURS, model=named_run)
    assert run.metrics["train"]["examples"] == 3 + 60
    assert accuracy(run) > 0.9


def test_a_class_is_added_by_name_and_the_old_ones_stay(classify):
    rows = [row for row in colour_rows(60, 4, labelled=60) if row["label"] != "blue"]
    codes = {"red": "1", "green": "2"}
    parent = classify("parent", [row | {"label": codes[row["label"]]} for row in rows], valid="none")
    run = classify(data=texts(90), classes="1,blue", model=parent)
    answers = [row["prediction"] for row in glotfit.predict(run, texts(30, 9))]
    assert np.mean(np.array(answers) == ["1", "2", "blue"] * 10) > 0.8
    options = {"classes": "green,blue", "model": parent}
    assert "will be gone" in str(glotfit.check("classify", texts(9), **options)["findings"])


def test_clusters_correct_names_that_are_off_and_keep_their_uneven_sizes():
    rng = np.random.default_rng(0)
    truth = np.repeat(np.arange(4), [300, 150, 60, 30])
    centres = rng.normal(size=(4, 32))
    is_german = rng.random(len(truth)) < 0.5
    vectors = centres[truth] + rng.normal(size=(len(truth), 32)) + np.outer(is_german, rng.normal(size=32))
    names = centres + 2 * rng.normal(size=(4, 32))
    nearest = ((vectors - vectors.mean(0)) @ (names - names.mean(0)).T).argmax(1)
    langs = np.where(is_german, "de", "en").tolist()
    found = assign([vectors], [names], langs, known=np.zeros((len(truth), 4), np.float32)).argmax(1)
    assert np.mean(found != truth) < 0.7 * np.mean(nearest != truth)
    assert np.bincount(found)[0] > 2 * np.bincount(found)[2:].max()


def test_descriptions_examples_and_labels_each_define_a_class(classify):
    rows = [row | {"label": "3" if row["label"] == "blue" else ""} for row in colour_rows(90, labelled=9)]
    examples = [row["text"] for row in colour_rows(9, 1)[1::3]]
    test = colour_rows(30, 9, labelled=30)
    test = [row | {"label": COLOURS.index(row["label"]) + 1} for row in test]
    run = classify(data=rows, classes={1: "red", 2: examples, 3: None}, test=[*test, rows[2]])
    assert run.metrics["test"]["overall"]["rows"] == 31
    assert run.metrics["test"]["overall"]["accuracy"] > 0.85
    assert run.metrics["valid"] is None
    assert len(glotfit.suggest(run, rows, count=90)) == 90 - 2


def test_enough_labelled_rows_are_scored_and_calibrated_as_usual(classify):
    run = classify(data=[colour_rows(210, labelled=210), texts(40, 1)], classes=[*COLOURS, "cat"], epochs=2)
    assert run.metrics["valid"]["overall"]["rows"] == 21
    assert run.metrics["train"]["refit_step"]
    assert "calibration" in json.loads((run.path / "model/glotfit.json").read_text())
    assert set(glotfit.predict(run, texts(1))[0]) >= {"p_red", "p_cat"}
    assert all(row["file"] != "--classes" for row in glotfit.audit(run, count=500))


@pytest.mark.parametrize("family", ["bert", "albert"])
def test_two_classes_and_a_single_text(classify, encoder, family):
    run = classify(data=texts(1), classes="green,red", lr=1e-5, model=encoder(family))
    assert [row["prediction"] for row in glotfit.load(run)(["red", "green"])] == ["red", "green"]


def test_check_counts_the_data_alone_and_finds_the_column_of_classes():
    rows = [
        {"body": row["text"], "channel": ["mail", "web"][n % 2], "mine": row["label"].upper()}
        for n, row in enumerate(colour_rows(40, labelled=5))
    ]
    found = glotfit.check(
        "classify", rows, classes={"red": "warm", "green": None, "blue": None, "cat": ["x"]}
    )
    assert found["columns"] == {"text": "body", "label": ["mine"]}
    assert found["labels"] == {"red": 2, "green": 2, "blue": 1, "cat": 1}
    assert (found["files"][0]["rows"], found["skipped"]) == (40, 0)
    assert [finding["level"] for finding in found["findings"]].count("warning") == 0


def test_a_huge_pile_is_sampled_whatever_its_order(monkeypatch):
    monkeypatch.setattr(pile, "MOST_PILE_ROWS", 10)
    samples = []
    for rows in (texts(55), texts(55)[::-1]):
        kept = pile.Pile()
        for row in rows:
            kept.add(glotfit.data.Row(row["text"]))
        samples.append({row.text for row in kept.rows()})
    assert len(samples[0]) == 10
    assert samples[0] == samples[1]
    assert "10 unlabelled texts, a sample of 55" in str(glotfit.check("classify", texts(55), classes=COLOURS))


def test_a_label_outside_the_classes_stops_the_command():
    rows = colour_rows(20, labelled=3)
    with pytest.raises(DataError, match=r"(?s)line 3: the label 'blue' is none of.*Did you mean 'blues'"):
        glotfit.check("classify", rows, classes="red,green,blues")
    assert glotfit.check("classify", rows, classes="cat,dog", label="none")["labels"] == {"cat": 0, "dog": 0}
    test = colour_rows(9, 1, labelled=9)
    found = glotfit.check("classify", colour_rows(30, labelled=30), classes=COLOURS, label="none", test=test)
    assert (sum(found["labels"].values()), found["splits"]["test"]) == (0, 9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": "1,2"}, "Nothing says what the class '1', '2' is"),
        ({"model": "lstm"}, "needs a pretrained encoder"),
        ({"head": "stock"}, "needs --head folded"),
        ({"folds": 2}, "cannot go with --folds"),
        ({"label_kind": "multilabel"}, "one class each"),
    ],
)
def test_refusals(classify, options, message):
    with pytest.raises((DataError, SettingsError), match=message):
        classify(data=texts(9), **{"classes": COLOURS} | options)
