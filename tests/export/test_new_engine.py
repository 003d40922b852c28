"""A new engine for an existing task is one backend, and one branch where the task opens its models."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import glotfit
from glotfit.models.backends import Backend
from glotfit.tasks.classify import spec
from glotfit.tasks.classify.info import ClassifierInfo
from glotfit.tasks.classify.predictor import Classifier, open_standalone
from glotfit.tokens.standalone import StandaloneTokenizer
from tests.serving import server_thread
from tests.support import TINY_LSTM
from tests.tiny import labelled_rows


class CountingBackend(Backend):
    """The second label's logit is a sequence's length, less 8. The first label's is 0."""

    engine = "counting"

    def __init__(self, folder):
        self.tokenizer = StandaloneTokenizer(folder / "tokenizer.json")

    def run(self, batch, outputs, executor):
        assert list(outputs) == ["logits"]
        return [np.array([[0, len(ids) - 8] for ids in batch], np.float32)]


def open_with_counting(folder, info, threads):
    if info.export_format == "counting":
        backend = CountingBackend(folder)
        return Classifier.from_info(backend, backend.tokenizer, ClassifierInfo.of(info))
    return open_standalone(folder, info, threads)


@pytest.fixture
def export(classify, tmp_path, monkeypatch):
    """An export for the new engine, with a calibration that halves its logits."""
    model, folder = classify(max_length=20, **TINY_LSTM).path / "model", tmp_path / "counting"
    folder.mkdir()
    shutil.copy(model / "tokenizer.json", folder)
    record = json.loads((model / "glotfit.json").read_text())
    record |= {"export": {"format": "counting"}, "calibration": {"scale": [0.5], "bias": [0.0]}}
    del record["checksums"]
    (folder / "export.json").write_text(json.dumps(record))
    monkeypatch.setattr(spec, "CLASSIFY", replace(spec.CLASSIFY, standalone=lambda: open_with_counting))
    return folder


def test_it_predicts_with_the_tasks_calibration_and_length_limit(export):
    short, empty, long = glotfit.load(export)(["red", "", "red cat " * 50], long_texts="cut")
    assert [short["prediction"], empty["prediction"], long["prediction"]] == ["calm", None, "loud"]
    assert long["p_loud"] == pytest.approx(1 / (1 + np.exp(-0.5 * (20 - 8))))


def test_it_is_scored(export):
    rows = labelled_rows(30, seed=3)
    answers = glotfit.load(export)([row["text"] for row in rows])
    right = [answer["prediction"] == row["label"] for answer, row in zip(answers, rows, strict=True)]
    assert glotfit.evaluate(export, rows)["overall"]["accuracy"] == pytest.approx(np.mean(right))


def test_it_is_served(export):
    with server_thread(export, engine="auto") as server:
        assert server.client.get("/info").json()["engine"] == "counting"
        assert [score["label"] for score in server.post("/predict", inputs="red")] == ["calm", "loud"]
