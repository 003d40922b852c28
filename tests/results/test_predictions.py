"""The files in `predictions/`."""

import json
import shutil

import numpy as np
import pytest

import glotfit
from glotfit.commands.results import write_predictions
from glotfit.runs import predictions
from glotfit.runs.folder import RunFolder
from tests.support import read_jsonl
from tests.tiny import labelled_rows

ROWS = [row | {"label": f"topic{n % 110}"} for n, row in enumerate(labelled_rows(220))]
VALID = [row | {"text": f"{row['text']} again"} for row in ROWS]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """One run twice: with its logits as JSON, and with them in a binary file."""
    folder = tmp_path_factory.mktemp("wide")
    options = {"valid": VALID, "model": "lstm", "hidden_size": 8, "embedding_size": 8, "max_steps": 2}
    glotfit.train("classify", ROWS, out=folder / "json", **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(predictions, "MOST_JSON_NUMBERS", 1000)
        glotfit.train("classify", ROWS, out=folder / "binary", keep_texts=False, **options)
    return folder / "json", folder / "binary"


def test_many_logits_go_to_a_binary_file_and_give_the_same_results(runs):
    as_json, as_binary = runs
    assert [path.name for path in (as_json / "predictions").iterdir()] == ["valid.jsonl"]
    stored = np.load(as_binary / "predictions/valid.outputs.npy")
    assert stored.dtype == np.float32
    lines = [read_jsonl(run / "predictions/valid.jsonl") for run in runs]
    for plain, short in zip(*lines, strict=True):
        assert short["output"] is None
        assert stored[short["output_row"]].tolist() == plain["output"]
    scores = [json.loads((run / "metrics.json").read_text())["valid"] for run in runs]
    assert scores[0] == scores[1]
    assert glotfit.compare(*runs)["comparisons"][0]["overall"]["roc_auc"]["interval"] == [0, 0]


def test_calibrate_keeps_the_logits_in_their_binary_file(runs, tmp_path, monkeypatch):
    monkeypatch.setattr(predictions, "MOST_JSON_NUMBERS", 1000)
    copies = [shutil.copytree(run, tmp_path / run.name) for run in runs]
    first, second = (glotfit.calibrate(run, target_precision=0.5) for run in copies)
    assert first == second
    assert read_jsonl(copies[1] / "predictions/valid.jsonl")[5]["output_row"] == 5


@pytest.mark.parametrize("kept_bytes", [None, 0, 500], ids=["missing", "empty", "cut short"])
def test_a_damaged_binary_file_is_named(runs, tmp_path, kept_bytes):
    run = shutil.copytree(runs[1], tmp_path / "run")
    path = run / "predictions/valid.outputs.npy"
    content = path.read_bytes()
    path.unlink()
    if kept_bytes is not None:
        path.write_bytes(content[:kept_bytes])
    with pytest.raises(glotfit.RunError, match=r"valid\.outputs\.npy.*Restore it"):
        glotfit.calibrate(run)


def test_a_field_that_the_task_has_not_declared_is_left_out_with_the_texts(runs, tmp_path):
    run = RunFolder(shutil.copytree(runs[0], tmp_path / "run"))
    record = {"hash": "0", "lang": "en", "text": "secret", "prediction": "a", "added_later": "secret"}
    write_predictions(run, "valid", [record], keep_texts=False)
    assert read_jsonl(run.predictions / "valid.jsonl") == [{"hash": "0", "lang": "en", "prediction": "a"}]
