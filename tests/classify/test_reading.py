"""How a classifier reads what its training did not prepare it for: long texts, and pairs."""

from dataclasses import replace

import pytest

import glotfit
from glotfit.engine.runtime import Runtime
from glotfit.errors import SettingsError
from glotfit.models.sequences import ON_CPU
from tests.classify.test_tables import buried_rows
from tests.pairs import pair_rows
from tests.support import prepared
from tests.tiny import labelled_rows, sentence


def test_a_pair_that_is_merged_is_marked(classify, capsys):
    model = glotfit.load(classify(epochs=1))
    for single in ("cat dog", ("", "cat dog")):
        assert "merged_pair" not in model([single])[0]
    assert "single texts" not in capsys.readouterr().err
    (pair,) = model([("cat", "dog")])
    assert pair["merged_pair"] is True
    assert "learned from single texts" in capsys.readouterr().err


def test_a_model_of_pairs_merges_none(classify):
    (pair,) = glotfit.load(classify(data=pair_rows(16), epochs=1))([("cat", "dog")])
    assert "merged_pair" not in pair


def test_a_submission_has_the_positive_class_or_asks_for_it(classify, tmp_path):
    model = glotfit.load(classify(epochs=1, valid="none"))  # and so not calibrated
    rows = [{"id": "1", "text": labelled_rows(1)[0]["text"]}]
    with pytest.raises(SettingsError, match="--positive"):
        model.predict(rows, submission=True, out=tmp_path / "submission.csv")
    assert not (tmp_path / "submission.csv").exists()
    for label in ("calm", "loud"):
        (submitted,) = model.predict(rows, submission=True, positive=label)
        assert submitted["label"] == pytest.approx(model.predict(rows)[0][f"p_{label}"])


def test_where_shapes_are_static_training_cuts_and_says_so(encoder, tmp_path, monkeypatch, capsys):
    as_on_xla = replace(ON_CPU, static_lengths=(12,))
    monkeypatch.setattr(Runtime, "adapt", lambda self, *_: self.use_layout(as_on_xla))
    monkeypatch.setattr("glotfit.engine.xla_device.chips", lambda: 1)
    options = {"model": encoder(), "max_length": 12, "plain": True, "long_texts": "windows"}
    with prepared("classify", buried_rows(12), quiet=False, out=tmp_path, **options) as fit:
        assert fit.task.ids.counts.max() == 1
    assert "cannot train on windows" in capsys.readouterr().err


def test_a_student_of_long_texts_learns_and_answers_in_windows(classify, tmp_path):
    teacher = classify(data=buried_rows(30), max_length=12, long_texts="cut", epochs=1, refit=False)
    student = glotfit.distill(teacher, student="static", epochs=1, out=tmp_path / "student")
    assert set(student.metrics["train"]["cut"].values()) == {0}
    filler = sentence([4, 5, 6] * 9, "en")
    first, second = glotfit.load(student)([f"{filler} {sentence([word], 'en')}" for word in (0, 1)])
    assert first != second
