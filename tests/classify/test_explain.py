"""`--explain`: the words that decided, and the nearest training rows."""

import csv
import functools
import json
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from transformers import AutoConfig, AutoModelForSequenceClassification, PreTrainedTokenizerFast

import glotfit
from glotfit.commands import explain as explain_command
from glotfit.data import Row
from glotfit.data.rows.split import RowFile
from glotfit.errors import SettingsError
from glotfit.tasks.classify.explanation import WordWeights
from glotfit.tokens.places import placed_tokens, word_bounds
from tests.stored.test_stored_runs import ARCHIVES, extracted
from tests.support import TINY_LSTM, contents, read_jsonl, read_only, write_jsonl
from tests.tiny import WORDS, labelled_rows, save_decoder, tagged_rows, word_tokenizer

pytestmark = pytest.mark.xdist_group("explain")
# In these rows the label follows from one word: red or rot for calm, and green or grün for loud.
ROWS = labelled_rows(120)
TELLING = {word for words in WORDS.values() for word in words[:2]}
TEXTS = [row["text"] for row in labelled_rows(12, seed=5)]
HARMLESS = "dog runs today often. "
LEARNING = {"epochs": 6, "batch_size": 8, "lr": 3e-3, "precision": "fp32", "max_length": 24}
LSTM = TINY_LSTM | {"hidden_size": 16, "embedding_size": 16, "max_steps": 60, "lr": 0.03, "dropout": 0}


@pytest.fixture(scope="module")
def trained(encoder, tmp_path_factory):
    """Gives the run of this name."""
    folder = tmp_path_factory.mktemp("explained")

    def transformer(out, rows=ROWS, **options):
        return glotfit.train("classify", rows, out=out, **{"model": encoder()} | LEARNING | options)

    def multilabel(out):
        rows = [row | {"label": ["loud"] * (row["label"] == "loud")} for row in ROWS]
        rows = [row | {"label": row["label"] + ["dog"] * ("dog" in row["text"])} for row in rows]
        return glotfit.train("classify", rows, out=out, empty_labels="none", **LSTM)

    def regression(out):
        rows = [row | {"label": 100 + 10 * (row["label"] == "loud") + n / 99} for n, row in enumerate(ROWS)]
        return transformer(out, rows, label_kind="regression")

    def pairs(out):
        rows = [row | {"text": "cat sleeps", "reply": row["text"]} for row in ROWS]
        return transformer(out, rows, text=["text", "reply"])

    makers = {
        "binary": lambda out: transformer(out, test=[row | {"label": "calm"} for row in labelled_rows(8, 9)]),
        "stock": lambda out: transformer(out, model=encoder("modernbert"), head="stock"),
        "lora": lambda out: transformer(out, lora=4, max_steps=2, epochs=None),
        "decoder": lambda out: transformer(out, model=save_decoder(folder / "qwen", "qwen3"), epochs=3),
        "lstm": lambda out: glotfit.train("classify", ROWS, out=out, **LSTM),
        "static": lambda out: glotfit.distill(run("binary"), student="static", out=out, precision="fp32"),
        "multilabel": multilabel,
        "regression": regression,
        "pairs": pairs,
    }
    run = functools.cache(lambda name: Path(makers[name](folder / name)))
    return run


@pytest.fixture
def copied(trained, tmp_path):
    """A run that has never explained."""
    return shutil.copytree(trained("lstm"), tmp_path / "run", ignore=shutil.ignore_patterns("tokens"))


def strongest(row):
    return row["words"][0]["text"]


def answers(rows):
    return [{key: value for key, value in row.items() if key not in ("words", "similar")} for row in rows]


def weights(rows):
    return [word["weight"] for row in rows for word in sorted(row["words"], key=lambda word: word["start"])]


@pytest.mark.parametrize("name", ["binary", "stock", "decoder", "lstm", "static", "regression"])
def test_the_telling_word_comes_first_and_the_answer_stays(trained, name):
    model = glotfit.load(trained(name))
    rows = model(TEXTS, explain=True)
    assert answers(rows) == model(TEXTS)
    # A model may have learned just one of the telling words, and take its absence for the other.
    without = model([" ".join(word for word in text.split() if word not in TELLING) for text in TEXTS])
    key, much = ("prediction", 2) if name == "regression" else ("p_loud", 0.3)
    decided = [row for row, other in zip(rows, without, strict=True) if abs(row[key] - other[key]) > much]
    assert len(decided) >= 4
    assert {strongest(row) for row in decided} <= TELLING
    for text, row in zip(TEXTS, rows, strict=True):
        assert all(word["text"] == text[word["start"] : word["end"]] in text.split() for word in row["words"])
        for key, value in (("words", "weight"), ("similar", "score")):
            values = [item[value] for item in row[key]]
            assert values == sorted(values, reverse=True)


@pytest.mark.parametrize("name", ["binary", "lora", "lstm", "static", "multilabel", "regression"])
def test_a_training_row_is_nearest_to_itself(trained, name):
    stored = next(iter(RowFile(trained(name) / "rows/train.arrow", 1)))
    label = {"regression": stored.score, "multilabel": sorted(stored.labels)}.get(
        name, "".join(stored.labels)
    )
    row, empty = glotfit.load(trained(name))([stored.text, " "], explain=True)
    expected = {"text": stored.text, "label": label, "score": pytest.approx(1, abs=2e-3)}
    assert expected in row["similar"]
    assert len(row["similar"]) == 3
    assert empty == dict.fromkeys(row)


@pytest.mark.parametrize("family", ["bert", "xlm-roberta", "distilbert", "mpnet", "modernbert"])
def test_the_fast_path_gives_the_words_of_the_plain_one(encoder, tmp_path, family):
    torch.manual_seed(0)
    changes = {"layer_types": ["full_attention", "sliding_attention"] * 2} if family == "modernbert" else {}
    config = AutoConfig.from_pretrained(encoder(family), num_hidden_layers=4, **changes)
    folder = shutil.copytree(encoder(family), tmp_path / "model")
    AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    texts = ["red cat runs", "dog sleeps today never rot", ("bird", "blue dog")]
    fast, plain = (glotfit.load(folder, plain=plain)(texts, explain=True) for plain in (False, True))
    np.testing.assert_allclose(weights(fast), weights(plain), rtol=0.01, atol=1e-3 * max(weights(plain)))
    assert [row["similar"] for row in fast] == [[], [], []]


@pytest.mark.parametrize("family", ["albert", "bart", "deberta-v2", "gpt2"])
def test_an_architecture_without_a_fast_path_explains(tmp_path, family):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    if family == "bart":
        sizes |= {"decoder_layers": 1, "decoder_attention_heads": 2}
    config = AutoConfig.for_model(family, vocab_size=60, pad_token_id=1, eos_token_id=2, **sizes)
    torch.manual_seed(0)
    AutoModelForSequenceClassification.from_config(config).save_pretrained(tmp_path)
    word_tokenizer().save_pretrained(tmp_path)
    model = glotfit.load(tmp_path)
    texts = ["red cat runs", "dog sleeps today never rot"]
    together = model(texts, explain=True)
    assert [sorted(word["text"] for word in row["words"]) for row in together] == [
        sorted(text.split()) for text in texts
    ]
    assert all(weights(together))
    alone = [model(text, explain=True)[0] for text in texts]
    np.testing.assert_allclose(weights(together), weights(alone), rtol=0.01, atol=1e-6)


@pytest.mark.parametrize("options", [{"precision": "int8"}, {"precision": "bf16"}, {"plain": True}])
def test_other_ways_to_run_find_the_same_words(trained, options):
    model = glotfit.load(trained("binary"), **options)
    with torch.inference_mode():
        rows = model(TEXTS, explain=True)
    assert answers(rows) == model(TEXTS)
    expected = glotfit.load(trained("binary"), precision="fp32")(TEXTS, explain=True)
    assert list(map(strongest, rows)) == list(map(strongest, expected))
    copy = pickle.loads(pickle.dumps(model))
    assert list(map(strongest, copy(TEXTS, explain=True))) == list(map(strongest, rows))


def test_several_labels_each_get_their_words(trained):
    (row,) = glotfit.load(trained("multilabel"))(["today green never dog sings"], explain=True)
    assert row["prediction"] == ["dog", "loud"]
    assert {word["text"] for word in row["words"][:2]} == {"green", "dog"}


def test_a_word_far_into_a_long_text_is_found_at_its_place(trained):
    model = glotfit.load(trained("binary"))
    text = "😀 " + " " * 21_000 + HARMLESS * 9 + "bird red sings . " + HARMLESS * 9
    (row,) = model([text], explain=True)
    assert row["prediction"] == "calm"
    assert (row["words"][0]["start"], strongest(row)) == (text.index("red"), "red")
    assert len(row["similar"]) == 3
    (cut,) = model([text], explain=True, long_texts="cut")
    assert max(word["end"] for word in cut["words"]) < text.index("red")


def test_a_pair_says_which_text_a_word_is_in(trained):
    replies = ["dog green runs", "dog runs " * 20 + "green sings"]
    pairs = [("cat sleeps", reply) for reply in replies] + [(" ", "bird green")]
    rows = glotfit.load(trained("pairs"))(pairs, explain=True)
    for pair, row in zip(pairs, rows, strict=True):
        assert all(pair[word["second"]][word["start"] : word["end"]] == word["text"] for word in row["words"])
        assert row["similar"][0].keys() == {"text", "text_pair", "label", "score"}
    assert [strongest(row) for row in rows[:2]] == ["green", "green"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("😀 Don't pay 3.5€, cafe\u0301!", ["😀", "Don't", "pay", "3.5", "€", "cafe\u0301"]),
        ("我喜欢足球比赛。", ["我", "喜欢", "足球", "比赛"]),
        ("私はサッカーが好きです", ["私", "は", "サッカー", "が", "好き", "です"]),
        ("ฉันชอบฟุตบอลมาก", ["ฉัน", "ชอบ", "ฟุตบอล", "มาก"]),
        ("मुझे क्रिकेट पसंद", ["मुझे", "क्रिकेट", "पसंद"]),
    ],
)
def test_words_are_whole_in_any_script(text, words):
    assert [text[start:end] for start, end in word_bounds(text)] == words


def test_tokens_give_their_weight_to_the_words_of_the_unnormalised_text():
    pieces = ["<unk>", "▁fi", "ne", "▁", "我喜欢", "足", "球", "▁ok"]
    inner = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], 0))
    inner.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
    inner.pre_tokenizer = pre_tokenizers.Metaspace()
    text = "ﬁNE 我喜欢足球 \uff2f\uff2b"
    tokens = list(placed_tokens(PreTrainedTokenizerFast(tokenizer_object=inner), text))
    assert tokens == [1, 2, 3, 4, 5, 6, 7]
    words = WordWeights(Row(text))
    words.add(tokens, np.array([1, 4, 100, 3, 7, 2, -1.0]))
    found = {word["text"]: word["weight"] for word in words.strongest()}
    assert found == pytest.approx({"足球": 9, "ﬁNE": 5, "喜欢": 2, "我": 1, "\uff2f\uff2b": -1})


def test_every_format_holds_the_keys(trained, tmp_path):
    model = glotfit.load(trained("lstm"))
    texts = ["", *TEXTS[:2]]
    expected = [[row["words"], row["similar"]] for row in model(texts, explain=True)]
    for ending in ("jsonl", "parquet", "csv", "xlsx"):
        model.predict(texts, out=tmp_path / f"out.{ending}", explain=True)
    transformed = model.transform(pa.table({"text": texts}), explain=True)
    header, *cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active.values
    tables = [
        transformed.to_pylist(),
        read_jsonl(tmp_path / "out.jsonl"),
        pq.read_table(tmp_path / "out.parquet").to_pylist(),
        list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines())),
        [dict(zip(header, row, strict=True)) for row in cells],
    ]
    for table in tables:
        values = [[row["words"], row["similar"]] for row in table[-2:]]
        assert [
            [json.loads(own) if isinstance(own, str) else own for own in row] for row in values
        ] == expected[1:]


def test_vectors_are_computed_once_and_kept_in_the_run(copied, capsys):
    first = glotfit.load(copied)(TEXTS, explain=True)
    assert "Computing the vectors" in capsys.readouterr().err
    (entry,) = copied.glob("checkpoints/tokens/*/vectors")
    assert glotfit.load(copied)(TEXTS, explain=True) == first
    assert "Computing" not in capsys.readouterr().err
    entry.write_bytes(b"damaged")
    assert glotfit.load(copied)(TEXTS, explain=True) == first

    glotfit.resume(copied, max_steps=70)  # other weights need other vectors
    capsys.readouterr()
    glotfit.load(copied)(TEXTS, explain=True)
    assert "Computing the vectors" in capsys.readouterr().err


def test_a_read_only_run_uses_the_cache(copied, capsys):
    with read_only(copied):
        rows = [glotfit.load(copied)(TEXTS, explain=True) for _ in range(2)]
    assert rows[0] == rows[1]
    assert rows[0][0]["similar"]
    assert capsys.readouterr().err.count("Computing the vectors") == 1


@pytest.mark.slow
def test_a_remote_run_gives_its_rows(s3):
    glotfit.train("classify", ROWS, out=f"{s3}/run", **TINY_LSTM)
    (row,) = glotfit.load(f"{s3}/run")(TEXTS[:1], explain=True)
    assert len(row["similar"]) == 3


@pytest.mark.parametrize(
    ("archive", "name"), [("format-1", "mean-head"), ("format-1-files", "excel"), ("format-2", "classify")]
)
def test_a_run_of_an_earlier_format_explains(tmp_path, archive, name):
    folder = extracted(next(path for path in ARCHIVES if path.stem == archive), name, tmp_path)
    (row,) = glotfit.load(folder / "finished")(TEXTS[:1], explain=True)
    assert row["words"]
    assert len(row["similar"]) == 3


def test_a_large_run_is_sampled(copied, monkeypatch, capsys):
    monkeypatch.setattr(explain_command, "MOST_TRAINING_ROWS", 5)
    rows = glotfit.load(copied)(TEXTS, explain=True)
    assert len({other["text"] for row in rows for other in row["similar"]}) <= 5
    assert "a fixed sample of 5 of the" in capsys.readouterr().err


def test_only_rows_that_were_labelled_and_learned_are_similar(tmp_path):
    unlabelled, valid = labelled_rows(20, seed=1), labelled_rows(20, seed=2)
    texts = [{"text": row["text"]} for row in unlabelled]
    run = glotfit.train("classify", ROWS, valid=valid, unlabelled=texts, out=tmp_path / "run", **TINY_LSTM)
    rows = glotfit.load(run)([row["text"] for row in unlabelled + valid], explain=True)
    assert {other["text"] for row in rows for other in row["similar"]} <= {row["text"] for row in ROWS}


def test_rows_that_a_parent_labelled_are_not_similar(trained, tmp_path):
    parent = shutil.copytree(trained("lstm") / "model", tmp_path / "parent")
    new = [{"text": "blue " + "cat " * count, "label": "blue"} for count in range(12)]
    texts = [{"text": row["text"]} for row in ROWS]
    options = {"model": parent, "unlabelled": texts, "forget": False, "max_steps": 2}
    model = glotfit.load(glotfit.train("classify", new, out=tmp_path / "run", **options))
    assert set(model.labels) == {"calm", "loud", "blue"}
    assert {other["label"] for row in model(TEXTS, explain=True) for other in row["similar"]} == {"blue"}


def test_a_run_without_texts_reads_the_data_and_stores_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GLOTFIT_CACHE", str(tmp_path / "cache"))
    data = write_jsonl(tmp_path / "data.jsonl", ROWS)
    run = glotfit.train("classify", data, out=tmp_path / "run", keep_texts=False, **TINY_LSTM)
    before = contents(tmp_path)
    assert not any(b'"words"' in content or b"<mark>" in content for content in before.values())
    assert glotfit.load(run)(TEXTS, explain=True)[0]["similar"]
    assert contents(tmp_path) == before

    data.unlink()
    (row,) = glotfit.load(run)(TEXTS[:1], explain=True)
    assert row["words"]
    assert row["similar"] == []
    assert "`similar` stays empty" in capsys.readouterr().err


def test_what_cannot_explain_says_so(trained, tmp_path):
    tagger = glotfit.train("tag", tagged_rows(20), out=tmp_path / "tagger", **TINY_LSTM)
    with pytest.raises(SettingsError, match="--explain is for classifiers, and this is a tag model"):
        glotfit.predict(tagger, TEXTS, explain=True)
    with pytest.raises(SettingsError, match="takes no --explain"):
        glotfit.predict(trained("lstm"), ROWS, explain=True, submission=True)


@pytest.mark.slow
def test_an_onnx_export_points_to_its_run(trained, tmp_path):
    glotfit.export(trained("static"), format="onnx", out=tmp_path / "onnx")
    with pytest.raises(SettingsError, match="Give the run that it was made from"):
        glotfit.predict(tmp_path / "onnx", TEXTS, explain=True)


def test_the_report_marks_the_words_of_its_mistakes(trained, tmp_path):
    """Every test row is labelled calm, so those with green are mistakes."""
    run = shutil.copytree(trained("binary"), tmp_path / "run")
    records = read_jsonl(run / "predictions/test.jsonl")
    for _ in range(2):
        mistakes = (run / "report.html").read_text().partition("<h2>Mistakes")[2]
        articles = re.findall(r"<article.*?</article>", mistakes, re.DOTALL)
        assert len(articles) == sum(row["prediction"] == "loud" for row in records) > 0
        assert all(re.search("<mark>(green|grün)</mark>", article) for article in articles)
        (run / "report.html").unlink()
        glotfit.calibrate(run, reset=True)
    assert "<mark>" in (trained("regression") / "report.html").read_text()
