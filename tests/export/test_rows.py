"""An export's scores are its own, and rest on rows that nothing was fitted to."""

import json
import shutil

import pytest
from huggingface_hub import ModelCard

import glotfit
from glotfit.exporters import check
from tests.support import TINY_LSTM, read_jsonl
from tests.tiny import labelled_rows

NEW = [row | {"text": f"{row['text']} chat"} for row in labelled_rows(40, seed=7)]


def checked(run, out, **options):
    folder = glotfit.export(run, out=out, **{"format": "hf"} | options)
    return json.loads((folder / "export.json").read_text())["check"]


def test_the_card_has_the_exports_scores_and_not_the_runs(classify, tmp_path):
    run = classify(test=labelled_rows(30, seed=2), **TINY_LSTM)
    scores = checked(run, tmp_path / "out", data=NEW)["scores"]
    card = ModelCard.load(tmp_path / "out/README.md")
    on_card = {each.metric_type: each.metric_value for each in card.data.eval_results}
    assert on_card == {name: round(both["export"], 4) for name, both in scores.items()}
    assert on_card["roc_auc"] == pytest.approx(
        glotfit.evaluate(tmp_path / "out", NEW)["overall"]["roc_auc"], abs=1e-3
    )
    assert "## Scores on" not in card.text


@pytest.mark.parametrize("options", [{"refit": True, "epochs": 2}, {"folds": 2}, {"valid": "none"}], ids=str)
def test_a_model_that_learned_every_row_gets_no_score(classify, tmp_path, options):
    figures = checked(classify(**options), tmp_path / "out")
    assert (figures["on"], figures["scores"]) == ("training rows", {})
    assert not ModelCard.load(tmp_path / "out/README.md").data.eval_results


def test_learned_rows_of_data_are_left_out(classify, reviews, tmp_path):
    run = classify(valid="none", **TINY_LSTM)
    learned = read_jsonl(reviews)
    figures = checked(run, tmp_path / "mixed", data=learned + NEW)
    assert figures["rows"] == len(NEW)
    assert "80 rows that the model has learned" in (tmp_path / "mixed/README.md").read_text()
    assert checked(run.path / "model", tmp_path / "learned", data=learned)["scores"] == {}


def test_the_rows_that_a_vocabulary_is_trimmed_for_are_not_scored(classify, tmp_path):
    bare = shutil.copytree(classify().path / "model", tmp_path / "bare")
    assert checked(bare, tmp_path / "few", data=NEW, trim=True)["scores"] == {}
    figures = checked(bare, tmp_path / "many", data=labelled_rows(240, seed=7), trim=True)
    assert figures["scores"]
    assert figures["rows"] == 60


@pytest.mark.slow
@pytest.mark.parametrize(("has_test", "chosen_on"), [(True, "validation rows"), (False, "training rows")])
def test_the_quantization_is_chosen_on_other_rows(classify, tmp_path, monkeypatch, has_test, chosen_on):
    texts = []
    start = check.ExportCheck.__init__

    def noting(self, exporter, run, rows, scores):
        texts.append({row.text for row in rows})
        start(self, exporter, run, rows, scores)

    monkeypatch.setattr(check.ExportCheck, "__init__", noting)
    run = classify(**{"test": NEW} if has_test else {})
    figures = checked(run, tmp_path / "out", format="onnx", int8=True)
    choosing, reported = texts
    assert figures["quantization"]["on"] == chosen_on
    assert figures["scores"]
    assert not choosing & (reported | {row["text"] for row in NEW})
