"""Training and using models on pairs, numbers, weighted rows and long texts."""

import json
import random
import re

import numpy as np
import pytest
import transformers
from scipy import stats

import glotfit
from glotfit.data import Row
from glotfit.errors import SettingsError
from glotfit.exporters.vocabulary import find_usage
from tests.pairs import pair_rows, save_pair_encoder
from tests.support import TINY_LSTM, assert_resumes_exactly, losses, read_jsonl, run_snippet, weight_bytes
from tests.tiny import labelled_rows, parallel_rows, sentence

TINY = {"batch_size": 16, "lr": 3e-3, "precision": "fp32", "dropout": 0.0}
PAIRS = [
    *pair_rows(4, seed=9),
    {"premise": sentence([5, 6] * 4, "en"), "hypothesis": sentence([7] * 7, "en")},
]
TUPLES = [(row["premise"], row["hypothesis"]) for row in PAIRS]


@pytest.fixture(scope="module")
def pair_encoder(tmp_path_factory):
    return save_pair_encoder(tmp_path_factory.mktemp("pair-encoder"))


@pytest.fixture(scope="module")
def pair_run(tmp_path_factory, pair_encoder):
    out = tmp_path_factory.mktemp("pairs") / "run"
    settings = {"model": pair_encoder, "max_length": 20, "epochs": 8, "freeze": "1", **TINY}
    return glotfit.train("classify", pair_rows(160), test=pair_rows(40, seed=1), out=out, **settings)


def raw(model, data, **options):
    """A binary model's probabilities of its second label, before calibration."""
    rows = [{"id": str(number), **row} for number, row in enumerate(data)]
    results = model.predict(rows, submission=True, positive=model.labels[1], **options)
    return [result["label"] for result in results]


def test_a_pair_model_learns_from_the_segments(pair_run):
    assert pair_run.metrics["test"]["overall"]["accuracy"] > 0.9
    record = read_jsonl(pair_run.path / "predictions/test.jsonl")[0]
    assert record["text_pair"] == pair_rows(1, seed=1)[0]["hypothesis"]
    assert "first premise, then hypothesis" in (pair_run.path / "model/README.md").read_text()


@pytest.mark.parametrize("plain", [False, True])
def test_pair_outputs_are_the_librarys_own(pair_run, plain):
    expected = run_snippet(pair_run, TUPLES)["logits"].softmax(-1)[:, 1].tolist()
    model = glotfit.load(pair_run, plain=plain, precision="fp32")
    np.testing.assert_allclose(raw(model, PAIRS), expected, atol=2e-3)


@pytest.mark.parametrize("family", ["bert", "xlm-roberta", "distilbert"])
def test_the_stock_head_reads_pairs_as_the_library_does(classify, encoder, pair_encoder, family):
    start = pair_encoder if family == "bert" else encoder(family)
    run = classify(data=pair_rows(32), model=start, head="stock", max_length=20)
    expected = run_snippet(run, TUPLES)["logits"].softmax(-1)[:, 1].tolist()
    np.testing.assert_allclose(raw(glotfit.load(run, precision="fp32"), PAIRS), expected, atol=1e-5)


def test_trimming_keeps_the_words_of_both_texts(pair_encoder):
    row = Row(sentence([4], "en"), second=sentence([5], "en"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(pair_encoder)
    assert set(tokenizer(*row.texts)["input_ids"]) <= find_usage([row], tokenizer, (), "text").ids


def test_an_lstm_reads_pairs(tmp_path):
    run = glotfit.train("classify", pair_rows(32), out=tmp_path / "run", max_length=80, **TINY_LSTM)
    model = glotfit.load(run, precision="fp32")
    expected = run_snippet(run, TUPLES)["logits"].softmax(-1)[:, 1].tolist()
    np.testing.assert_allclose(raw(model, PAIRS), expected, atol=1e-5)
    assert raw(model, [PAIRS[0] | {"hypothesis": TUPLES[4][1]}]) != raw(model, PAIRS[:1])


def priced_rows(count, seed=0, offset=50_000.0, scale=1000.0):
    """The price is the share of one word in the text, far from 0 and with a large spread."""
    rng = random.Random(seed)
    rows = []
    for _ in range(count):
        special = rng.randint(0, 7)
        indices = [0] * special + rng.choices(range(4, 12), k=8 - special)
        rng.shuffle(indices)
        rows.append({"text": sentence(indices, "en"), "price": offset + scale * (special + rng.random() / 7)})
    return rows


@pytest.fixture(scope="module")
def price_run(tmp_path_factory, encoder):
    out = tmp_path_factory.mktemp("prices") / "run"
    return glotfit.train(
        "classify", priced_rows(120), test=priced_rows(40, 1), out=out, model=encoder(), epochs=3, **TINY
    )


def test_a_regression_is_scored_in_its_own_scale(price_run):
    rows = priced_rows(40, 1)
    model = glotfit.load(price_run, precision="fp32")
    predictions = np.array([result["prediction"] for result in model([row["text"] for row in rows])])
    labels = np.array([row["price"] for row in rows])
    expected = {
        "pearson": stats.pearsonr(predictions, labels)[0],
        "spearman": stats.spearmanr(predictions, labels)[0],
        "mae": np.abs(predictions - labels).mean(),
        "rmse": np.sqrt(((predictions - labels) ** 2).mean()),
    }
    stored = price_run.metrics["test"]
    for scores in (stored["overall"], model.evaluate(rows)["overall"]):
        assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-3)
    assert expected["rmse"] < stored["baseline"]["rmse"] / 3
    assert stored["baseline"]["pearson"] is None
    assert stored["linear_baseline"]["rmse"] < stored["baseline"]["rmse"] / 2
    assert model([None]) == [{"prediction": None}]
    assert model.predict([{"id": "7", **rows[0]}], submission=True)[0].keys() == {"id", "price"}

    pipeline = transformers.pipeline("text-classification", str(price_run.path / "model"))
    assert pipeline(rows[0]["text"])[0]["score"] == pytest.approx(predictions[0], abs=10)


@pytest.mark.parametrize("options", [{"head": "stock"}, {"head": "mean"}, TINY_LSTM], ids=str)
def test_every_head_saves_the_labels_scale_and_learns_alike_at_any(classify, options):
    large = classify("large", priced_rows(40), **options)
    small = classify("small", priced_rows(40, offset=0.0, scale=1e-4), label_kind="regression", **options)
    np.testing.assert_allclose(losses(large), losses(small), rtol=2e-3)
    texts = [row["text"] for row in priced_rows(3, 1)]
    predictions = [result["prediction"] for result in glotfit.load(large, precision="fp32")(texts)]
    np.testing.assert_allclose(run_snippet(large, texts)["predictions"].tolist(), predictions, rtol=1e-5)
    assert all(45_000 < prediction < 62_000 for prediction in predictions)


def test_the_report_and_compare_of_a_regression(price_run, tmp_path):
    page = (price_run.path / "report.html").read_text()
    assert re.search(r"RMSE is [\d.]+ \(likely .* clearly better than the mean baseline", page)
    assert "ridge regression on frozen vectors" in page
    assert (
        re.search(r'aria-label="Predicted against labelled".*?</svg>', page, re.DOTALL)[0].count("<circle")
        == 40
    )

    weak = glotfit.train(
        "classify", priced_rows(120), test=priced_rows(40, 1), out=tmp_path / "weak", **TINY_LSTM
    )
    comparison = json.dumps(glotfit.compare(price_run, weak))
    assert all(name in comparison for name in ("rmse", "mae", "pearson", "spearman"))


def test_what_a_regression_refuses(price_run, classify):
    with pytest.raises(SettingsError, match="nothing to calibrate"):
        glotfit.calibrate(price_run)
    with pytest.raises(SettingsError, match="--top-k"):
        glotfit.load(price_run)(["a"], top_k=2)
    for name, value in {"class_weights": "balanced", "balance": "label", "best_by": "accuracy"}.items():
        with pytest.raises(SettingsError, match="regression"):
            classify(data=priced_rows(20), **{name: value})
    with pytest.raises(SettingsError, match="for binary labels"):
        classify(best_by="rmse")


def test_a_regression_goes_on_from_an_earlier_one(price_run, classify):
    run = classify(
        data=priced_rows(40, 2), test=priced_rows(40, 1), model=price_run.path, lr=1e-7, head_lr=1e-7
    )
    before = price_run.metrics["test"]["overall"]["rmse"]
    assert run.metrics["test"]["overall"]["rmse"] == pytest.approx(before, rel=0.01)


def test_weights_settle_a_conflict_and_only_their_ratios_count(classify):
    def rows(scale):
        honest = labelled_rows(40)
        flipped = [row | {"label": {"calm": "loud", "loud": "calm"}[row["label"]]} for row in honest]
        return [row | {"w": scale} for row in honest] + [row | {"w": 8 * scale} for row in flipped]

    settings = {"weight": "w", "valid": "none", "epochs": 12, "batch_size": 40}
    settings |= {"dropout": 0.0, "lr": 1e-2}
    run = classify("small", rows(1), **settings)
    assert glotfit.evaluate(run, labelled_rows(40))["overall"]["accuracy"] < 0.1
    assert weight_bytes(classify("large", rows(1024), **settings)) == weight_bytes(run)


def test_a_weight_is_worth_so_many_copies(classify):
    rows = labelled_rows(6)
    settings = {"valid": "none", "batch_size": 16, "epochs": 3, "dropout": 0.0, "head": "mean"}
    weighted = [row | {"w": 3 if number < 2 else 1} for number, row in enumerate(rows)]
    first = classify("weighted", weighted, weight="w", **settings)
    second = classify("copied", rows + rows[:2] * 2, **settings)
    np.testing.assert_allclose(losses(first), losses(second), rtol=1e-4)


def buried_rows(count, seed=0):
    """The word that tells the label comes after more filler than one window holds."""
    rng = random.Random(seed)
    rows = []
    for number in range(count):
        indices = rng.choices(range(4, 12), k=rng.randint(16, 30))
        indices.insert(rng.randint(12, len(indices)), number % 3)
        rows.append({"text": sentence(indices, "en"), "label": "abc"[number % 3]})
    return rows


def test_training_on_long_texts_reads_windows_and_finds_buried_evidence(classify, capsys):
    test = buried_rows(30, 1)
    run = classify(data=buried_rows(90), test=test, max_length=12, epochs=8, freeze="1")
    assert "longer than 12 tokens, so training reads them in windows" in capsys.readouterr().err
    assert run.metrics["test"]["overall"]["accuracy"] > 0.9
    model = glotfit.load(run)
    assert model.evaluate(test)["overall"]["accuracy"] > 0.9
    assert "are cut" not in capsys.readouterr().err
    assert model.evaluate(test, long_texts="cut")["overall"]["accuracy"] < 0.6
    assert "Without --long-texts cut, each is read whole" in capsys.readouterr().err


@pytest.mark.parametrize("options", [{}, TINY_LSTM], ids=["transformer", "lstm"])
@pytest.mark.parametrize(
    ("long_rows", "given", "expected"), [(3, None, "cut"), (15, None, "windows"), (15, "cut", "cut")]
)
def test_training_reads_windows_where_many_rows_are_long(classify, options, long_rows, given, expected):
    rows = buried_rows(30)
    rows[long_rows:] = [row | {"text": sentence([n % 3, n % 11], "en")} for n, row in enumerate(rows)][
        long_rows:
    ]
    run = classify(data=rows, valid="none", **options | {"max_length": 12, "epochs": 1}, long_texts=given)
    assert json.loads((run.path / "model/glotfit.json").read_text())["long_texts"] == expected
    assert f'long_texts = "{expected}"' in (run.path / "config.toml").read_text()

    model = glotfit.load(run)
    texts = [rows[0]["text"]]
    assert model(texts) == model(texts, long_texts="windows") != model(texts, long_texts="cut")


def test_a_classifier_of_short_texts_reads_long_ones_whole(classify, monkeypatch):
    model = glotfit.load(classify(max_length=18, epochs=4), precision="fp32")
    short = [row["text"] for row in labelled_rows(5, 1)]
    assert model(short, long_texts="cut") == model(short)

    filler = sentence(random.Random(0).choices(range(4, 12), k=60), "en")
    texts = [f"{filler} {sentence([word] * 2, 'en')}" for word in (0, 1)]
    first, second = model(texts, long_texts="cut")
    assert first == second
    calm, loud = model(texts)
    assert calm["p_calm"] > loud["p_calm"] + 0.1

    monkeypatch.setattr("glotfit.tasks.long_texts.BLOCK_ROWS", 3)
    assert model(texts)[1]["p_loud"] == pytest.approx(loud["p_loud"], abs=1e-4)


def test_check_counts_long_texts_and_does_not_warn_of_them(encoder):
    def advice(**options):
        found = glotfit.check("classify", buried_rows(9), model=encoder(), max_length=12, **options)
        return [each["level"] for each in found["findings"] if "longer than 12" in each["message"]]

    assert advice() == ["note"]
    assert advice(long_texts="windows") == []


def test_training_says_where_windows_end(classify, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GLOTFIT_CACHE", str(tmp_path / "cache"))  # its key lacks the patched limit
    monkeypatch.setattr("glotfit.tasks.training_tokens.MOST_TRAINING_TOKENS", 24)
    classify(data=buried_rows(9), max_length=12, long_texts="windows")
    assert "9 of 9 training texts are learnt from their first windows alone" in capsys.readouterr().err


def test_all_of_it_together_resumes_exactly(tmp_path, pair_encoder):
    rows = [row | {"label": n * 1.37, "w": 1 + n % 3} for n, row in enumerate(pair_rows(24))]
    settings = {
        "model": pair_encoder,
        "weight": "w",
        "long_texts": "windows",
        "max_length": 10,
        "freeze": "1",
    }
    assert_resumes_exactly(tmp_path, 3, "classify", rows, epochs=3, batch_size=8, **settings)


def test_an_embedder_takes_the_mean_of_its_windows(tmp_path, encoder):
    rows = parallel_rows(16, longest=20)
    settings = {"model": encoder(), "max_length": 10, "epochs": 2, "freeze": "1", "precision": "fp32"}
    run = glotfit.train("embed", rows, out=tmp_path / "run", **settings)
    cut = glotfit.train("embed", rows, out=tmp_path / "cut", long_texts="cut", **settings)
    assert losses(run) != losses(cut)

    windows = [sentence(range(0, 8), "en"), sentence(range(4, 12), "en")]
    text = sentence(range(12), "en")
    for model in (glotfit.load(run), glotfit.load(cut)):
        parts = model(windows, long_texts="cut", precision="fp32")
        vectors = model([text, windows[0]], precision="fp32")
        np.testing.assert_allclose(vectors, [parts.mean(0), parts[0]], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["transformer", "lstm"])
def test_onnx_of_a_regression_on_pairs(classify, pair_encoder, tmp_path, kind):
    rows = [row | {"label": 700 + n * 1.37} for n, row in enumerate(pair_rows(40))]
    options = TINY_LSTM if kind == "lstm" else {"model": pair_encoder}
    run = classify(data=rows, max_length=20 if kind == "transformer" else 80, **options)
    glotfit.export(run, format="onnx", out=tmp_path / "export/model")
    predictions = glotfit.load(run, precision="fp32").predict(PAIRS)
    exported = run_snippet(tmp_path / "export", TUPLES)["predictions"]
    np.testing.assert_allclose(exported, [result["prediction"] for result in predictions], atol=2e-3)
