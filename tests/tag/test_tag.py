"""Taggers, from training to their use."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers

import glotfit
from glotfit.cli import main
from glotfit.errors import ModelError, SettingsError
from glotfit.tasks.tag.char_models import CharModels
from glotfit.tasks.tag.decoding import TagSet
from glotfit.tasks.tag.features import FeatureReader, learn_vocabulary
from glotfit.tasks.tag.pieces import PieceReader
from glotfit.tasks.tag.words import Words
from tests.support import (
    assert_resumes_exactly,
    contents,
    losses,
    read_jsonl,
    run_calls,
    run_snippet,
    start_until_step,
    weight_bytes,
    write_jsonl,
)
from tests.tiny import as_conll, tagged_rows

QUICK = {"batch_size": 16, "lr": 0.01, "precision": "fp32"}
LSTM = {"model": "lstm", "hidden_size": 16, "embedding_size": 16}
TEXT = "today cat runs often red"
SPANS = [("cat", "ANIMAL"), ("red", "COLOUR")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tag")
    write_jsonl(folder / "train.jsonl", tagged_rows(200))
    write_jsonl(folder / "test.jsonl", tagged_rows(40, seed=1))
    return folder


def train(folder, out, **options):
    return Path(glotfit.train("tag", folder / "train.jsonl", out=out, **QUICK | options))


@pytest.fixture(scope="module")
def char_models(folder):
    """A forward LSTM's run, and a backward GRU as a Flair file."""
    texts = [{"text": " ".join(row["tokens"])} for row in tagged_rows(60)]
    sizes = {"hidden_size": 8, "embedding_size": 4, "max_steps": 2, "precision": "fp32", "valid": "none"}
    forward = glotfit.train("lm", texts, out=folder / "forward", **sizes)
    other = {"backward": True, "cell": "gru", "projection_size": 6, "layers": 2}
    backward = glotfit.train("lm", texts, out=folder / "backward", **sizes | other)
    return [Path(forward), glotfit.export(backward, format="flair", out=folder / "flair")]


@pytest.fixture(scope="module")
def transformer(folder, encoder):
    options = {"model": encoder(), "epochs": 6, "test": folder / "test.jsonl", "by": "lang"}
    return train(folder, folder / "transformer", **options)


@pytest.fixture(scope="module")
def lstm(folder, char_models):
    """Its character models are gone once it is trained."""
    copy = shutil.copytree(char_models[0], folder / "copy")
    options = {"char_model": [copy, char_models[1]], "epochs": 8, "lr": 0.03, "test": folder / "test.jsonl"}
    run = train(folder, folder / "lstm", **LSTM | options)
    shutil.rmtree(copy)
    return run


@pytest.fixture(params=["transformer", "lstm"])
def run(request):
    return request.getfixturevalue(request.param)


def metrics(run):
    return json.loads((run / "metrics.json").read_text())


def found(model, text):
    (row,) = model([text])
    assert all(text[span["start"] : span["end"]] == span["text"] for span in row["prediction"])
    return [(span["text"], span["label"]) for span in row["prediction"]]


def test_it_learns_and_scores_by_language_and_type(run, folder):
    test = metrics(run)["test"]
    assert test["overall"]["f1"] > 0.8
    assert test["by_lang"].keys() == test["baseline_by_lang"].keys() == {"de", "en"}
    assert test["by_type"].keys() == {"ANIMAL", "COLOUR"}
    assert test["baseline_by_type"]["ANIMAL"]["f1"] == 1 > test["baseline_by_type"]["COLOUR"]["f1"]
    assert glotfit.evaluate(run, folder / "test.jsonl", precision="fp32")["overall"] == pytest.approx(
        test["overall"]
    )


def test_offsets_count_the_texts_own_characters(run):
    model = glotfit.load(run)
    for opening in ("", "  \t", "👩‍👩‍👧 e\u0301 ", "\u202bשלום\u202c ", "北京\n"):
        assert found(model, opening + TEXT)[-2:] == SPANS
    assert [row["prediction"] for row in model(["", "\u200b"])] == [None, []]


def test_an_entity_at_the_end_of_a_long_text_is_found(run):
    text = "today runs never sings often " * 1000 + "cat"
    (row,) = glotfit.load(run)([text])
    assert [(span["start"], span["end"], span["label"]) for span in row["prediction"]] == [
        (len(text) - 3, len(text), "ANIMAL")
    ]


@pytest.mark.parametrize("kind", ["transformer", "lstm"])
def test_every_word_of_a_long_row_is_learned_from(kind, encoder, tmp_path):
    """The spans lie far beyond the limit."""
    filler = "today runs often " * 8
    rows = [
        {
            "text": f"{filler * size}{animal}",
            "spans": [[len(filler) * size, len(filler) * size + 3, "ANIMAL"]],
        }
        for size in (1, 2)
        for animal in ("cat", "dog")
    ]
    model = LSTM | {"lr": 0.03} if kind == "lstm" else {"model": encoder(), "lr": 3e-3, "head_lr": 0.01}
    run = glotfit.train(
        "tag", rows, out=tmp_path / "run", max_length=12, epochs=30, valid="none", **QUICK | model
    )
    assert found(glotfit.load(run), filler + "dog") == [("dog", "ANIMAL")]


def test_tokens_come_back_as_conll(transformer, tmp_path):
    rows = tagged_rows(40, seed=1)
    (tmp_path / "in.conll").write_text("".join("\n".join(row["tokens"]) + "\n\n" for row in rows))
    for name in ("out.conll", "out.conllu", "out.jsonl"):
        glotfit.predict(transformer, tmp_path / "in.conll", out=tmp_path / name)
    answers = read_jsonl(tmp_path / "out.jsonl")
    assert [row["tokens"] for row in answers] == [row["tokens"] for row in rows]
    assert (tmp_path / "out.conll").read_text() == as_conll(answers)
    assert glotfit.evaluate(transformer, tmp_path / "out.conllu")["overall"]["f1"] == 1


def test_the_saved_model_is_the_librarys(transformer):
    model = hf.AutoModelForTokenClassification.from_pretrained(transformer / "model")
    assert model.config.id2label == dict(enumerate(["O", "B-ANIMAL", "I-ANIMAL", "B-COLOUR", "I-COLOUR"]))
    (spans,) = run_snippet(transformer, [TEXT])["spans"]
    assert [(TEXT[span["start"] : span["end"]].strip(), span["entity_group"]) for span in spans] == SPANS


@pytest.mark.parametrize("family", ["bert", "xlm-roberta", "distilbert", "mpnet", "modernbert"])
def test_the_fast_path_learns_as_the_plain_one(family, folder, encoder, tmp_path):
    options = {"model": encoder(family), "max_steps": 3, "dropout": 0, "valid": "none", "max_length": 10}
    fast = train(folder, tmp_path / "fast", micro_batch_tokens=60, **options)
    plain = train(folder, tmp_path / "plain", plain=True, **options)
    assert metrics(fast)["train"]["fast_path"]
    assert losses(fast) == pytest.approx(losses(plain), rel=1e-3)


@pytest.mark.parametrize("kind", ["transformer", "lora", "lstm"])
def test_it_resumes_exactly(kind, folder, encoder, char_models, tmp_path):
    options = {
        "transformer": {"model": encoder()},
        "lora": {"model": encoder(), "lora": 2},
        "lstm": LSTM | {"char_model": char_models},
    }[kind]
    assert_resumes_exactly(
        tmp_path, 3, "tag", folder / "train.jsonl", max_steps=6, eval_every=2, **QUICK | options
    )


def test_parts_of_speech(encoder, tmp_path):
    rows = [row | {"tags": [tag[2:] or "OTHER" for tag in row["tags"]]} for row in tagged_rows(100)]
    run = glotfit.train("tag", rows, out=tmp_path / "run", model=encoder(), epochs=6, **QUICK)
    assert found(glotfit.load(run), "red blue runs") == [
        ("red", "COLOUR"),
        ("blue", "COLOUR"),
        ("runs", "OTHER"),
    ]
    assert run.metrics["valid"]["baseline"]["f1"] == 1
    assert glotfit.check("tag", rows)["label_kind"] == "tags"
    assert glotfit.check("tag", tagged_rows(100))["label_kind"] == "spans"


def test_a_run_is_a_start_for_the_next(run, folder, tmp_path):
    options = {"max_steps": 1, "lr": 1e-6, "head_lr": 1e-6, "test": folder / "test.jsonl"}
    further = train(folder, tmp_path / "further", model=run, **options)
    assert metrics(further)["test"]["overall"] == pytest.approx(metrics(run)["test"]["overall"], abs=0.01)


def test_types_that_differ_only_in_case_are_one(run, tmp_path):
    def respelt(rows, every):
        return [
            row | {"tags": [tag.title() for tag in row["tags"]]} if number % every == 0 else row
            for number, row in enumerate(rows)
        ]

    test = tagged_rows(40, seed=1)
    assert glotfit.evaluate(run, respelt(test, 1)) == glotfit.evaluate(run, test)
    options = QUICK | {"model": run, "max_steps": 2, "valid": "none"}
    rows = tagged_rows(30, seed=2)
    mixed = glotfit.train("tag", respelt(rows, 4), test=respelt(test, 2), out=tmp_path / "mixed", **options)
    plain = glotfit.train("tag", rows, test=test, out=tmp_path / "plain", **options)
    assert mixed.metrics["test"] == plain.metrics["test"]
    assert "'Animal' as 'ANIMAL'" in (mixed.path / "run.json").read_text()


def test_a_classifier_is_a_start_without_its_pooling_layer(classify, folder, tmp_path):
    run = train(folder, tmp_path / "tagger", model=classify(), max_steps=1)
    assert json.loads((run / "model/config.json").read_text())["num_hidden_layers"] == 2


def test_the_report_marks_mistakes_and_compare_pairs_the_rows(transformer, folder, encoder, tmp_path):
    options = {"model": encoder(), "test": folder / "test.jsonl", "max_steps": 1, "lr": 1e-5}
    weak = train(folder, tmp_path / "weak", **options)
    page = (weak / "report.html").read_text()
    assert "kind <b><bdi>missed</bdi>" in page
    assert "<bdi>ANIMAL</bdi></mark>" in page or "<bdi>COLOUR</bdi></mark>" in page
    assert metrics(transformer)["test"]["baseline_by_column"].keys() == {"de", "en"}

    private = train(folder, tmp_path / "private", keep_texts=False, **options | LSTM)
    assert not [name for name, content in contents(private).items() if b"sleeps" in content]
    assert glotfit.compare(private, transformer)["comparisons"][0]["verdict"] == "better"


def test_vectors_are_those_of_the_language_models(char_models, folder):
    texts = ["red cat " * 30 + "sings", "dog"]
    networks = CharModels.read(list(map(str, char_models)))
    reader = FeatureReader(learn_vocabulary([]), networks.infos)
    ours = networks.vectors([reader.read(Words.of(text)) for text in texts], torch.device("cpu"))
    sentences = [text.split() for text in texts]
    theirs = [glotfit.load(folder / name).word_vectors(sentences) for name in ("forward", "backward")]
    for own, *parts in zip(ours, *theirs, strict=True):
        np.testing.assert_allclose(own, np.hstack(parts), atol=1e-5)


def test_settings_of_the_other_kind_are_refused(folder, encoder, transformer, char_models, tmp_path):
    with pytest.raises(SettingsError, match="is for --model lstm"):
        train(folder, tmp_path / "a", model=encoder(), char_model=char_models)
    with pytest.raises(ModelError, match="is no language model"):
        train(folder, tmp_path / "a", char_model=transformer, **LSTM)
    with pytest.raises(ModelError, match="--char-model"):
        train(folder, tmp_path / "a", model=char_models[0])
    with pytest.raises(SettingsError, match="would be lost"):
        train(folder, char_models[0], char_model=char_models, overwrite=True, **LSTM)


def test_no_piece_reaches_across_a_bound_that_a_span_may_have():
    pieces = ["<unk>", "▁", "a", "在北", "在", "北", "京", "ไทย", "ไ", "ท", "ย"]
    backend = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], 0))
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    reader = PieceReader(backend, TagSet(["O"], plain=False), 32)
    (own,) = reader.pieces([Words.of("a 在北京 ไทย")])
    assert [pieces[piece] for piece in own.ids] == ["▁", "a", "▁", "在", "北", "京", "▁", "ไทย"]
    assert own.firsts.tolist() == [1, 3, 4, 5, 7, 7, 7]


def test_a_tagger_from_elsewhere_needs_no_training(transformer, folder, tmp_path):
    """It marks the beginning of a span with I, as one that was trained on IOB1 does."""
    foreign = shutil.copytree(transformer / "model", tmp_path / "foreign")
    (foreign / "glotfit.json").unlink()
    scores = glotfit.evaluate(foreign, folder / "test.jsonl")
    assert scores["by_type"]["ANIMAL"] == metrics(transformer)["test"]["by_type"]["ANIMAL"]
    assert found(glotfit.load(foreign, label_names="O,I-X,B-X,I-Y,B-Y"), TEXT) == [("cat", "X"), ("red", "Y")]


@pytest.mark.parametrize("kind", ["lstm", pytest.param("transformer", marks=pytest.mark.slow)])
def test_an_onnx_export_answers_alike_without_torch(kind, request, tmp_path):
    run = request.getfixturevalue(kind)
    export = glotfit.export(run, format="onnx", out=tmp_path / "onnx")
    texts = [TEXT, f"😀 {TEXT} " * 30]
    code = "import sys, json, glotfit; print(json.dumps(glotfit.load(sys.argv[1])(sys.argv[2:])))"
    code += "; assert 'torch' not in sys.modules"
    done = subprocess.run([sys.executable, "-c", code, export, *texts], capture_output=True, check=True)
    for ours, theirs in zip(json.loads(done.stdout), glotfit.load(run, precision="fp32")(texts), strict=True):
        assert ours["prediction"] == [pytest.approx(span, abs=1e-4) for span in theirs["prediction"]]

    variables = {"folder": str(export), "texts": [TEXT]}
    exec((export / "README.md").read_text().split("```python\n")[-1].split("```")[0], variables)
    if kind == "transformer":
        assert variables["piece_tags"][0][2] == "B-ANIMAL"
    small = glotfit.export(run, format="onnx", out=tmp_path / "small", int8=True)
    assert found(glotfit.load(small), TEXT) == SPANS


@pytest.mark.full
def test_two_processes_learn_as_one(folder, encoder, char_models, tmp_path):
    common = {"task": "tag", "data": folder / "train.jsonl", "max_steps": 4, "dropout": 0, **QUICK}
    jobs = {"transformer": {"model": encoder()}, "lstm": LSTM | {"char_model": char_models}}
    jobs |= {f"{name}-fsdp": job | {"strategy": "fsdp"} for name, job in jobs.items()}
    run_calls(tmp_path, [["train", common | job | {"out": tmp_path / name}] for name, job in jobs.items()])
    for name, job in jobs.items():
        alone = glotfit.train(**common | job | {"strategy": "ddp"}, out=tmp_path / f"{name}-alone")
        assert losses(tmp_path / name) == pytest.approx(losses(alone), rel=1e-3)


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_bits(folder, encoder, tmp_path):
    command = [
        "train",
        "tag",
        folder / "train.jsonl",
        "--model",
        encoder(),
        "--max-steps",
        60,
        "--save-every",
        5,
    ]
    process = start_until_step([*command, "--out", tmp_path / "killed"], tmp_path / "killed", 13)
    process.kill()
    process.communicate()
    assert not (tmp_path / "killed/metrics.json").exists()
    assert main(["resume", str(tmp_path / "killed")]) == 0
    assert main([*map(str, command), "--out", str(tmp_path / "whole")]) == 0
    assert weight_bytes(tmp_path / "killed") == weight_bytes(tmp_path / "whole")


@pytest.mark.pretrained
def test_a_tagger_from_the_hub():
    model = glotfit.load("dslim/bert-base-NER")
    rows = [
        {
            "tokens": ["Angela", "Merkel", "visited", "Azerbaijan", "."],
            "tags": ["B-PER", "I-PER", "O", "B-LOC", "O"],
        }
    ]
    assert model.evaluate(rows)["overall"]["f1"] == 1
    text = "😀 The weather was fine and we went for a walk. " * 60 + "Then we flew to Copenhagen."
    assert found(model, text) == [("Copenhagen", "LOC")]
