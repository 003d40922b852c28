"""A trimmed model answers as before on its languages, and can still spell their new words."""

import json

import numpy as np
import pytest
import transformers as hf

import glotfit
from tests.tiny import WORDS, labelled_rows

OTHER = "привет мир кошка собака बिल्ली कुत्ता " * 3
LATIN = "abcdefghijklmnopqrstuvwxyz üäß xø z q "
NEW_WORDS = "zebra quøx"


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta"])
def test_each_kind_of_tokenizer(classify, tmp_path, family):
    blank = {"bert": hf.BertTokenizer, "roberta": hf.RobertaTokenizer, "xlm-roberta": hf.XLMRobertaTokenizer}[
        family
    ]()
    tokenizer = blank.train_new_from_iterator(
        [OTHER, LATIN, *map(" ".join, WORDS.values())] * 9, 600, show_progress=False
    )
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = hf.AutoConfig.for_model(
        family, vocab_size=len(tokenizer), pad_token_id=tokenizer.pad_token_id, **sizes
    )
    hf.AutoModel.from_config(config).save_pretrained(tmp_path / "base")
    tokenizer.save_pretrained(tmp_path / "base")
    run = classify(model=tmp_path / "base", valid="none")
    folder = glotfit.export(run, format="hf", out=tmp_path / "out", trim=True)

    trimmed, model = hf.AutoTokenizer.from_pretrained(folder), hf.AutoModel.from_pretrained(folder)
    assert len(trimmed) == len(model.get_input_embeddings().weight) < len(tokenizer) - 10
    assert trimmed.unk_token_id not in trimmed.encode(NEW_WORDS)
    if family != "roberta":  # bytes spell every script
        assert trimmed.unk_token_id in trimmed.encode("кошка")
    texts = [row["text"] for row in labelled_rows(20)]
    before, after = (
        [row["p_loud"] for row in glotfit.load(own, precision="fp32").predict(texts)] for own in (run, folder)
    )
    np.testing.assert_allclose(after, before, atol=1e-6)


@pytest.mark.pretrained
def test_the_default_model_keeps_the_characters_of_its_scripts(classify, tmp_path):
    rows = [*labelled_rows(16), {"text": "今日は晴れ", "lang": "ja", "label": "calm", "id": "ja"}]
    run = classify(data=rows, model=None, valid="none", max_steps=1)
    folder = glotfit.export(run, format="hf", out=tmp_path / "out", trim=True)
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    assert json.loads((folder / "config.json").read_text())["vocab_size"] < 30_000
    assert tokenizer.unk_token_id not in tokenizer.encode("Żółć İstanbul garçon 図書館でねこ 3€ 🙂")
    assert tokenizer.unk_token_id in tokenizer.encode("สวัสดี")


def test_it_trims_for_the_stored_rows_and_without_them_asks_for_data(classify, tmp_path, reviews):
    data = tmp_path / "gone.jsonl"
    data.write_bytes(reviews.read_bytes())
    run, private = classify("run", data=data), classify("private", data=data, keep_texts=False)
    data.unlink()
    assert glotfit.export(run, format="hf", out=tmp_path / "out", trim=True).is_dir()
    with pytest.raises(glotfit.DataError, match="--trim needs the run's training data"):
        glotfit.export(private, format="hf", out=tmp_path / "out", trim=True)
    assert glotfit.export(private, format="hf", out=tmp_path / "out", trim=True, data=reviews).is_dir()
