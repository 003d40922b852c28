"""What all formats share: the check, the card and the folder."""

import json
import shutil
from dataclasses import replace

import pytest

import glotfit
from glotfit.cli import main
from glotfit.exporters import onnx
from glotfit.exporters.exporter import Exporter
from glotfit.tasks.classify import export, spec
from tests.support import read_jsonl
from tests.tiny import WORDS, labelled_rows, parallel_rows

LSTM = {"model": "lstm", "hidden_size": 8}


def checked(folder):
    return json.loads((folder / "export.json").read_text())["check"]


def test_it_prints_size_speed_and_score_and_carries_the_notes(classify, tmp_path, capsys):
    run, out = classify(max_length=20), tmp_path / "out"
    assert main(["export", str(run.path), "--format", "hf", "--out", str(out)]) == 0
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("Size: ", "8 validation rows", "rows a second", "ROC AUC: "))
    notes = json.loads((out / "export.json").read_text())
    assert (notes["labels"]["names"], notes["max_length"]) == (["calm", "loud"], 20)
    assert notes["calibration"]["scale"] != [1]
    # A server's user can read the weights too.
    assert len({path.stat().st_mode for path in out.iterdir()}) == 1


def test_a_wrong_conversion_is_caught_and_the_earlier_export_stays(classify, tmp_path, monkeypatch):
    run, write = classify(**LSTM), export.write_lstm
    folder = glotfit.export(run, format="onnx", out=tmp_path / "out")
    before = (folder / "model.onnx").read_bytes()

    def spoilt(classifier, *rest):
        classifier.torch_backend.network.output.weight.data *= -1
        write(classifier, *rest)

    monkeypatch.setattr(export, "write_lstm", spoilt)
    with pytest.raises(glotfit.ModelError, match="does not answer as the run does"):
        glotfit.export(run, format="onnx", out=folder)
    assert (folder / "model.onnx").read_bytes() == before


def test_the_check_opens_the_export_as_a_user_would(classify, tmp_path, monkeypatch):
    """So a fault is caught in any of its files, and not in the graph alone."""
    write = onnx.write_tokenizer

    def spoilt(tokenizer, max_length, folder):
        write(tokenizer, max_length, folder)
        (folder / "tokenizer.json").write_text("{")

    monkeypatch.setattr(onnx, "write_tokenizer", spoilt)
    with pytest.raises(glotfit.ModelError, match="missing or damaged"):
        glotfit.export(classify(**LSTM), format="onnx", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_it_replaces_an_export_but_never_the_users_files(classify, tmp_path):
    run = classify(**LSTM)
    folder = glotfit.export(run, format="hf", out=tmp_path / "out")
    assert not (glotfit.export(run, format="onnx", out=folder) / "model.safetensors").exists()
    (folder / "serve.py").write_text("mine")
    for out in (folder, run.path, run.path / "model", folder / "serve.py"):
        with pytest.raises(glotfit.RunError, match="Give --out a new folder"):
            glotfit.export(run, format="hf", out=out)


def test_the_rows_of_the_check_are_the_best_at_hand(classify, tmp_path):
    private, out = classify(keep_texts=False, **LSTM), tmp_path / "out"  # its rows come from the user's file
    assert checked(glotfit.export(private, format="hf", out=out))["on"] == "validation rows"
    bare = shutil.copytree(private.path / "model", tmp_path / "bare")
    assert checked(glotfit.export(bare, format="hf", out=out))["on"] == "made-up texts"
    assert (
        checked(glotfit.export(bare, format="hf", out=out, data=labelled_rows(30), check_rows=12))["rows"]
        == 12
    )


@pytest.mark.parametrize(
    "labels", [{"label": 0.3}, {"a": 0.7, "b": 1}, {"label": ["calm", "other"]}], ids=str
)
def test_every_kind_of_label_scores_as_in_the_run(classify, tmp_path, labels):
    other = {name: [] if isinstance(value, list) else 1 - value for name, value in labels.items()}
    rows = [{"text": row["text"]} | (labels if n % 3 else other) for n, row in enumerate(labelled_rows(80))]
    run = classify(data=rows[:40], test=rows[40:], label=list(labels), **LSTM)
    for name, score in checked(glotfit.export(run, format="hf", out=tmp_path / "out"))["scores"].items():
        assert score["run"] == pytest.approx(run.metrics["test"]["overall"][name])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["ctranslate2"], "Use onnx or hf"),
        (["flair"], "for language models"),
        (["hf", "--int8"], "--int8 is for"),
    ],
)
def test_misfits(classify, tmp_path, capsys, flags, message):
    assert (
        main(["export", str(classify(**LSTM).path), "--out", str(tmp_path / "out"), "--format", *flags]) == 2
    )
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_missing_extra_gives_its_install_line(classify, tmp_path, monkeypatch):
    monkeypatch.setattr("glotfit.errors.find_spec", lambda name: None)
    with pytest.raises(glotfit.SettingsError, match=r"pip install 'glotfit\[onnx\]'"):
        glotfit.export(classify(**LSTM), format="onnx", out=tmp_path / "out")


def test_a_name_and_one_method_give_a_task_the_hf_format(classify, tmp_path, monkeypatch):
    class Least(Exporter):
        models = "toys"

        def outputs(self, predictor, rows, executor, options):
            return predictor.raw_outputs(rows, executor, options)

    run = classify(**LSTM)
    monkeypatch.setattr(spec, "CLASSIFY", replace(spec.CLASSIFY, exporter=Least))
    check = checked(glotfit.export(run, format="hf", out=tmp_path / "out"))
    assert check["on"] == "validation rows"
    assert check["scores"]["roc_auc"]["export"] == pytest.approx(run.metrics["valid"]["overall"]["roc_auc"])


def test_a_task_without_exports_is_refused(classify, tmp_path, monkeypatch):
    run = classify(**LSTM)
    monkeypatch.setattr(spec, "CLASSIFY", replace(spec.CLASSIFY, exporter=None))
    with pytest.raises(glotfit.SettingsError, match="classify model cannot be exported"):
        glotfit.export(run, format="hf", out=tmp_path / "out")


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("translate", {"source_lang": "en", "target_lang": "pt-BR,fr"}),
        ("translate", {"source_lang": "en", "target_lang": "fr", "both_directions": True}),
        ("summarize", {"source": "en", "target": "fr"}),
        ("embed", {"source_lang": "en", "target_lang": "fr"}),
        ("lm", {"text": "en", "hidden_size": 8}),
    ],
)
@pytest.mark.usefixtures("unchecked_translations")
def test_the_stored_rows_score_as_in_the_run(encoder, encoder_decoder, tmp_path, task, options):
    rows = [{"en": row["en"], "pt-BR": row["de"], "fr": row["fr"]} for row in parallel_rows(12, langs=WORDS)]
    if task == "embed":
        options = options | {"model": encoder()}
    elif task != "lm":
        options = options | {"model": encoder_decoder("bart"), "beams": 1, "max_output_length": 4}
    settings = {"valid": "none", "max_steps": 4, "lr": 1e-2, "precision": "fp32"}
    run = glotfit.train(task, rows[:6], test=rows[6:], out=tmp_path / "run", **settings | options)
    check = checked(glotfit.export(run, format="hf", out=tmp_path / "out"))
    assert (check["on"], check["rows"]) == ("test rows", len(read_jsonl(run.path / "predictions/test.jsonl")))
    assert check["scores"]
    for name, score in check["scores"].items():
        assert score["run"] == pytest.approx(run.metrics["test"]["overall"][name])


def test_a_remote_run_is_checked_on_its_stored_rows(reviews, s3, tmp_path):
    data = shutil.copy(reviews, tmp_path / "gone.jsonl")
    glotfit.train("classify", data, out=f"{s3}/run", max_steps=2, **LSTM)
    data.unlink()
    assert checked(glotfit.export(f"{s3}/run", format="hf", out=tmp_path / "out"))["on"] == "validation rows"
