"""What is published holds nothing private, and is refused if it arrives damaged."""

import json

import pytest

import glotfit
from glotfit.tasks.classify.bpe import learn_tokenizer
from tests.support import TINY_LSTM, contents, stop_at
from tests.tiny import labelled_rows, parallel_rows, tagged_rows

PRIVATE = "Patient Examplesurname 张伟明, card 4111222233334444, mail someone@example.org:"


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-5] ^= 1
    path.write_bytes(content)


def test_no_piece_of_an_lstm_holds_a_name_or_a_number():
    tokenizer = learn_tokenizer([f"{PRIVATE} 김민준 ٤١١١ ab12cd"] * 50, 1000)
    pieces = set(tokenizer.get_vocab()) - set(tokenizer.all_special_tokens)
    assert max(map(len, pieces)) == 4
    assert all(len(piece) == 1 for piece in pieces if set(piece) & set("1234٤١张伟明김민준"))


@pytest.mark.usefixtures("unchecked_translations")
@pytest.mark.parametrize("task", ["classify", "tag", "lm", "embed", "translate"])
def test_no_file_names_a_path_or_holds_a_private_word(encoder, encoder_decoder, tmp_path, task):
    pairs = {"source_lang": "en", "target_lang": "de"}
    texts = [row | {"text": f"{PRIVATE} {row['text']}"} for row in labelled_rows(40)]
    words = PRIVATE.split()
    tagged = [
        {"tokens": words + row["tokens"], "tags": ["O"] * len(words) + row["tags"]} for row in tagged_rows(40)
    ]
    rows, options = {
        "classify": (texts, TINY_LSTM),
        "tag": (tagged, {"model": "lstm", "hidden_size": 8}),
        "lm": (texts, {"level": "word", "hidden_size": 8}),
        "embed": (parallel_rows(40), pairs | {"model": encoder()}),
        "translate": (parallel_rows(40), pairs | {"model": encoder_decoder("bart"), "beams": 1}),
    }[task]
    data = tmp_path / "secret-project.jsonl"
    data.write_text("".join(json.dumps(row) + "\n" for row in rows))
    run = glotfit.train(task, data, out=tmp_path / "run", **options | {"max_steps": 2})
    export = glotfit.export(run, format="hf", out=tmp_path / "out", trim=task in ("embed", "translate"))

    secrets = [str(tmp_path.parent), "secret-project", "22223333", "someone@"]
    if task != "lm":  # a dictionary of words is what --level word asks for, and the card says so
        secrets.append("surname")
    for folder in (run.path / "model", export):
        for name, content in contents(folder).items():
            assert [secret for secret in secrets if secret.encode() in content] == [], name
        is_learned = "vocabulary was learned from the training texts" in (folder / "README.md").read_text()
        assert is_learned == (task in ("classify", "tag", "lm"))


@pytest.mark.parametrize(
    ("kind", "file"), [(None, "model.safetensors"), ("hf", "model.safetensors"), ("onnx", "model.onnx")]
)
def test_one_wrong_bit_is_refused_until_the_user_vouches_for_it(classify, tmp_path, kind, file):
    run = classify(**TINY_LSTM)
    folder = glotfit.export(run, format=kind, out=tmp_path / "out") if kind else run.path / "model"
    whole = (folder / file).read_bytes()
    flip_a_bit(folder / file)
    with pytest.raises(glotfit.ModelError, match=f"{file} is missing or damaged"):
        glotfit.load(folder)

    (folder / file).write_bytes(whole)
    with (folder / "tokenizer.json").open("a") as tokenizer:
        tokenizer.write("\n")
    record = folder / ("export.json" if kind == "onnx" else "glotfit.json")
    with pytest.raises(glotfit.ModelError, match=f'delete "checksums" from {record.name}'):
        glotfit.load(folder)
    notes = json.loads(record.read_text())
    del notes["checksums"]
    record.write_text(json.dumps(notes))
    assert glotfit.load(folder)(["red"])[0]["prediction"]


def test_a_configuration_may_be_edited_but_damaged_weights_start_no_run(classify):
    run = classify()
    with (run.path / "model/config.json").open("a") as config:
        config.write("\n")
    assert glotfit.load(run)(["red"])[0]["prediction"]
    flip_a_bit(run.path / "model/model.safetensors")
    with pytest.raises(glotfit.ModelError, match="missing or damaged"):
        classify("child", data=labelled_rows(40, seed=3), model=run.path)


def test_a_damaged_starting_model_is_not_resumed(reviews, tmp_path):
    stop_at(2, "classify", reviews, out=tmp_path / "run", **TINY_LSTM)
    flip_a_bit(tmp_path / "run/checkpoints/start/model.safetensors")
    with pytest.raises(glotfit.ModelError, match="missing or damaged"):
        glotfit.resume(tmp_path / "run")
