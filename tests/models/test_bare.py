"""Models that are opened without transformers, against the same files in the library."""

import json
import pickle
import shutil
import subprocess
import sys

import pytest
import torch
import transformers as hf

import glotfit
from glotfit.models.comparison import FastPathCheck
from glotfit.models.loading import bare, pretrained
from glotfit.models.sequences import ON_CPU
from glotfit.runs.records import MODEL_INFO
from glotfit.tokens import encode_inputs
from glotfit.tokens.windows import pair_windows
from tests.tiny import labelled_rows, word_tokenizer

FAMILIES = ["bert", "roberta", "xlm-roberta", "camembert", "distilbert"]
TEXTS = [row["text"] for row in labelled_rows(6, seed=3)]


def opened(auto_class, folder, only_answers):
    with pretrained.only_answering(only_answers):
        return pretrained.load_model(auto_class, folder, pretrained.load_config(folder))


def with_head(auto_class, source, folder, **save_options):
    labels = {"id2label": {0: "O", 1: "B-X", 2: "I-X"}, "label2id": {"O": 0, "B-X": 1, "I-X": 2}}
    torch.manual_seed(0)
    model = getattr(hf, auto_class).from_pretrained(source, **labels)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)  # so that no bias or norm is idle
    model.save_pretrained(folder, **save_options)
    word_tokenizer().save_pretrained(folder)
    return folder


def is_bare(model):
    return isinstance(model._loaded.predictor.torch_backend.model, bare.BareModel)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_stock_classifier_answers_as_in_the_library(encoder, tmp_path, family):
    folder = with_head("AutoModelForSequenceClassification", encoder(family), tmp_path)
    ours, library = (glotfit.load(folder, plain=plain) for plain in (False, True))
    assert is_bare(ours)
    assert not is_bare(library)
    assert ours.predict_proba(TEXTS) == pytest.approx(library.predict_proba(TEXTS), abs=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("auto_class", ["AutoModel", "AutoModelForTokenClassification"])
def test_the_same_weights_under_the_same_names(encoder, tmp_path, family, auto_class):
    folder = with_head("AutoModelForTokenClassification", encoder(family), tmp_path)
    ours, library = (opened(auto_class, folder, only_answers) for only_answers in (True, False))
    assert isinstance(ours, bare.BareModel)
    expected = {name: weight for name, weight in library.state_dict().items() if "pooler" not in name}
    torch.testing.assert_close(dict(ours.state_dict()), expected, rtol=0, atol=0)


def test_weights_in_several_files_are_left_to_the_library(encoder, tmp_path):
    folder = with_head("AutoModelForSequenceClassification", encoder(), tmp_path, max_shard_size="20KB")
    assert not is_bare(glotfit.load(folder))


def test_a_run_answers_without_importing_transformers(classify, reviews):
    run = classify(max_steps=2)
    script = (
        "import sys; from glotfit.cli import main; main(sys.argv[1:]); "
        "print(sorted({'transformers', 'scipy', 'sklearn', 'torch._dynamo'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", script, "predict", str(run.path), str(reviews), "--device", "cpu"]
    *rows, imported = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert len(rows) == 80
    assert imported == "[]"


@pytest.mark.parametrize("family", ["bert", "distilbert"])
def test_a_copy_can_be_checked_on_another_device_without_its_files(classify, encoder, family):
    run = classify(model=encoder(family), max_steps=1)
    model = glotfit.load(run)
    copy = pickle.loads(pickle.dumps(model))
    shutil.rmtree(run.path)
    assert is_bare(copy)
    assert copy(TEXTS) == model(TEXTS)
    bare_model = copy._loaded.predictor.torch_backend.model
    in_library = bare.in_library(bare_model).state_dict()
    assert all(
        torch.equal(weight, in_library[name])
        for name, weight in bare_model.state_dict().items()
        if name in in_library
    )
    FastPathCheck(bare_model, 32, torch.device("cpu"), torch.no_grad, learns=False).check(ON_CPU)


def test_an_edited_activation_is_followed(classify):
    run = classify(max_steps=1)
    path = run.path / "model/config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"hidden_act": "tanh"}))
    ours, library = (glotfit.load(run, precision="fp32", plain=plain) for plain in (False, True))
    assert not is_bare(ours)
    assert ours.predict_proba(TEXTS) == pytest.approx(library.predict_proba(TEXTS), abs=1e-4)


@pytest.mark.pretrained
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "FacebookAI/xlm-roberta-base",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        "distilbert/distilbert-base-uncased",
    ],
)
def test_a_saved_tokenizer_gives_the_ids_of_the_library(tmp_path, name):
    hf.AutoTokenizer.from_pretrained(name).save_pretrained(tmp_path)
    (tmp_path / MODEL_INFO).touch()
    ours, library = bare.saved_tokenizer(tmp_path), pretrained.load_tokenizer(tmp_path)
    assert ours.pad_token_id == library.pad_token_id
    assert set(ours.all_special_ids) == set(library.all_special_ids)

    texts = ["Ünïcödé  and\tCAPS 東京 🙂", "a <mask> [SEP] </s> b ", "many words " * 30]
    inputs = [(text,) for text in texts] + [(texts[0], text) for text in texts]

    def encoded(tokenizer):
        rows, is_cut = encode_inputs(tokenizer, inputs, 24)
        rows += pair_windows(tokenizer, texts[0], texts[2], 24)
        return [(ids, getattr(ids, "segments", None)) for ids in rows], is_cut

    assert encoded(ours) == encoded(library)
