"""Runs on translations that have no id."""

import csv
import random
import shutil
from collections import Counter
from pathlib import Path

import pytest
import torch
import transformers as hf

import glotfit
from glotfit.vectors.relatives import RelativeFinder
from tests.support import read_jsonl, write_jsonl
from tests.tiny import WORDS, sentence

PARALLEL = Path(__file__).parents[1] / "data/parallel"


@pytest.fixture(scope="module")
def bilingual(encoder, tmp_path_factory):
    """A tiny encoder to which each German word is its English one."""
    folder = shutil.copytree(encoder("bert", 128), tmp_path_factory.mktemp("bilingual") / "model")
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    english, german = (tokenizer(" ".join(WORDS[lang]))["input_ids"] for lang in ("en", "de"))
    model = hf.AutoModel.from_pretrained(folder)
    with torch.no_grad():
        table = model.get_input_embeddings().weight
        table[german] = table[english]
    model.save_pretrained(folder)
    return folder


@pytest.fixture
def rows(tmp_path):
    """40 messages, each on two lines."""
    generator = random.Random(0)
    messages = {tuple(sorted(generator.sample(range(12), generator.randint(3, 6)))) for _ in range(60)}
    records = [
        {"text": sentence(words, lang), "lang": lang, "label": ("calm", "loud")[number % 2]}
        for number, words in enumerate(sorted(messages)[:40])
        for lang in ("en", "de")
    ]
    return write_jsonl(tmp_path / "rows.jsonl", records)


def group_sizes(run, split):
    records = read_jsonl(run.path / f"predictions/{split}.jsonl")
    return sorted(Counter(record.get("group") for record in records).values())


@pytest.mark.parametrize("keep_texts", [True, False])
def test_a_run_finds_its_groups_once(classify, bilingual, rows, monkeypatch, keep_texts):
    run = classify(data=rows, model=bilingual, keep_texts=keep_texts)
    assert group_sizes(run, "valid") == [2] * 4

    monkeypatch.setattr(RelativeFinder, "__call__", lambda *_: pytest.fail("it looked again"))
    assert classify(data=rows, model=bilingual, keep_texts=keep_texts).metrics == run.metrics
    assert group_sizes(glotfit.resume(run, epochs=2), "valid") == [2] * 4


def test_the_rows_of_folds_have_their_groups(classify, bilingual, rows):
    assert group_sizes(classify(data=rows, model=bilingual, folds=2), "valid") == [2] * 40


def test_an_lstm_says_that_it_cannot_look(classify, rows, capsys):
    classify(data=rows, model="lstm", hidden_size=8, embedding_size=8)
    assert "Only a pretrained encoder can find translations" in " ".join(capsys.readouterr().err.split())


@pytest.mark.pretrained
def test_real_translations(tmp_path):
    files = PARALLEL / "train.csv", PARALLEL / "test.csv"
    run = glotfit.train("classify", files[0], test=files[1], max_steps=1, out=tmp_path)
    with files[0].open(encoding="utf-8", newline="") as file:
        message_of = {row["text"]: number // 6 for number, row in enumerate(csv.DictReader(file))}
    held = Counter(message_of[record["text"]] for record in read_jsonl(tmp_path / "predictions/valid.jsonl"))
    assert set(held.values()) == {6}
    assert group_sizes(run, "test") == [6] * 12
