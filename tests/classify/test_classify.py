import csv
import random
import tracemalloc

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import glotfit
from glotfit.cli import main
from glotfit.models.recurrent.classifier import LstmClassifierNetwork, LstmShape
from glotfit.models.sequences import Sequences
from glotfit.tasks.classify import bpe
from tests.support import assert_resumes_exactly, prepared, read_jsonl, run_snippet, weights, write_jsonl
from tests.tiny import labelled_rows

KINDS = {
    "folded": {},
    "stock": {"head": "stock", "lr": 5e-3, "head_lr": 5e-3},
    "mean": {"head": "mean"},
    "lstm": {"model": "lstm", "hidden_size": 16, "lr": 2e-2},
    "two-layer lstm": {"model": "lstm", "hidden_size": 16, "lr": 2e-2, "layers": 2, "bidirectional": False},
}


def probabilities(records):
    return np.array(
        [[value for name, value in record.items() if name.startswith("p_")] for record in records]
    )


def multilabel_rows(count, seed=0):
    return [
        {"text": row["text"], "loud": int(row["label"] == "loud"), "german": int(row["lang"] == "de")}
        for row in labelled_rows(count, seed)
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_it_learns_and_the_card_gives_the_same_outputs(classify, kind):
    test = labelled_rows(40, seed=1)
    run = classify(data=labelled_rows(200), epochs=8, test=test, **KINDS[kind])
    scores = run.metrics["test"]
    assert scores["overall"]["accuracy"] >= 0.9
    assert scores["baseline"]["accuracy"] == 0.5
    assert sum(lang["rows"] for lang in scores["by_lang"].values()) == 40
    assert (
        glotfit.evaluate(run, test, precision="fp32") | {"linear_baseline": scores["linear_baseline"]}
        == scores
    )
    stored = torch.tensor([row["output"] for row in read_jsonl(run.path / "predictions/test.jsonl")])
    card = run_snippet(run, [row["text"] for row in test])
    torch.testing.assert_close(card["logits"], stored, atol=0.01 if kind == "folded" else 1e-4, rtol=0)
    assert card["labels"][1] == "loud"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("plain", [False, True])
def test_a_short_text_is_the_same_alone_and_beside_a_long_one(classify, kind, plain):
    model = glotfit.load(classify(**KINDS[kind]), plain=plain, precision="fp32")
    alone, beside = model.predict(["red cat"]), model.predict(["dog sings often " * 12, "red cat"])
    assert probabilities(alone)[0] == pytest.approx(probabilities(beside)[1], abs=1e-6)


def test_an_untrained_pooler_starts_standardized_and_a_trained_one_is_kept(classify):
    def pooler(folder):
        return load_file(folder / "model.safetensors")["bert.pooler.dense.weight"]

    first = classify("first", head="stock")
    start = pooler(first.path / "checkpoints/start")
    assert start[0, 0] > 1
    assert torch.equal(start, torch.eye(len(start)) * start[0, 0])
    further = classify("further", model=first.path)
    assert torch.equal(pooler(further.path / "checkpoints/start"), pooler(first.path / "model"))


def test_multilabel(classify):
    run = classify(
        data=multilabel_rows(200), epochs=8, head="mean", test=multilabel_rows(40, 1), balance="label"
    )
    assert run.metrics["test"]["overall"]["roc_auc"] > 0.9
    (record,) = glotfit.load(run).predict(["hund grün singt"])
    assert sorted(record["prediction"]) == ["german", "loud"]


def test_soft_labels_are_learned_as_shares(classify):
    rows = [
        {"text": row["text"], "toxicity": 0.8 if row["label"] == "loud" else 0.3}
        for row in labelled_rows(200)
    ]
    run = classify(data=rows, label="toxicity", epochs=8, head="mean", valid="none")
    predicted = probabilities(glotfit.load(run).predict([row["text"] for row in rows]))[:, 1]
    assert (predicted[0::2].mean(), predicted[1::2].mean()) == pytest.approx((0.3, 0.8), abs=0.07)


def test_class_weights_and_smoothing_enter_the_loss(encoder, reviews, tmp_path):
    options = {"class_weights": "loud=3", "label_smoothing": 0.2, "valid": "none"}
    with prepared("classify", reviews, out=tmp_path, model=encoder(), **options) as fit:
        loss = fit.task.loss(torch.tensor([[0.25, 0.75]]).log(), np.array([1]))
    assert float(loss) == pytest.approx(-(0.5 * 0.1 * np.log(0.25) + 1.5 * 0.9 * np.log(0.75)))


def test_balancing_by_label_and_language(encoder, tmp_path):
    rows = [row for n, row in enumerate(labelled_rows(400)) if row["label"] == "calm" or n % 10 == 1]
    settings = {"model": encoder(), "balance": "label-lang", "valid": "none", "learn_names": False}
    with prepared("classify", rows, out=tmp_path, **settings) as fit:
        drawn = [(rows[n]["label"], rows[n]["lang"]) for n in fit.task.plan.order(0)]
    assert [drawn.count(group) for group in set(drawn)] == [60] * 4


def test_a_collapse_is_named_beside_the_baseline(encoder, reviews, tmp_path, capsys):
    command = f"train classify {reviews} --model {encoder()} --out {tmp_path} --epochs 2"
    assert main([*command.split(), "--lr", "5", "--head-lr", "5"]) == 0
    summary = capsys.readouterr().out
    assert "collapsed" in summary
    assert "majority baseline" in summary


def test_a_language_with_one_class_has_no_auc(classify):
    valid = [row for row in labelled_rows(60, 1) if row["lang"] == "en" or row["label"] == "calm"]
    scores = classify(valid=valid, epochs=2).metrics["valid"]
    assert scores["by_lang"]["de"]["roc_auc"] is None
    assert 0 <= scores["by_lang"]["en"]["roc_auc"] <= 1
    assert 0 <= scores["overall"]["roc_auc"] <= 1


def test_a_label_that_training_lacks_counts_as_wrong(classify):
    scores = glotfit.evaluate(classify(), labelled_rows(10, seed=7, labels=("odd",)))["overall"]
    assert (scores["rows"], scores["accuracy"], scores["loss"]) == (10, 0, None)


@pytest.mark.slow
def test_evaluation_holds_only_a_window_of_texts(classify, tmp_path):
    model, peaks = glotfit.load(classify(max_length=16)), []
    for count in (4500, 20_000):
        data = write_jsonl(tmp_path / f"{count}.jsonl", labelled_rows(count))
        tracemalloc.start()
        model.evaluate(data)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (peaks[1] - peaks[0]) / 15_500 < 300  # bytes a row: its logits, never its hidden states


def test_cuts_are_reported_and_the_limit_travels_with_the_model(classify, capsys):
    rows = labelled_rows(80)
    run = classify(max_length=8, valid="none", long_texts="cut")
    german = [len(row["text"].split()) > 6 for row in rows if row["lang"] == "de"]
    assert run.metrics["train"]["cut"]["de"] == pytest.approx(np.mean(german))
    assert f"de {np.mean(german):.1%}" in capsys.readouterr().err
    texts = ["cat " * 6 + "red", "cat " * 6 + "green dog"]
    model = glotfit.load(run)
    model.predict(texts, long_texts="cut")
    assert "2 of 2 texts are cut to 8 tokens (--max-length)." in capsys.readouterr().err
    # One text a batch: some processors round equal rows differently by their place in it.
    assert model.predict(texts[:1], long_texts="cut") == model.predict(texts[1:], long_texts="cut")
    with pytest.raises(ValueError, match="too long"):
        run_snippet(run, texts)


@pytest.mark.parametrize(("labels", "kept"), [(("x", "y"), []), (("x", "y", "z"), []), (("c", "d"), ["c"])])
def test_starting_from_a_classifier_with_other_labels(classify, capsys, labels, kept):
    first = classify("first", data=labelled_rows(60, labels=("a", "b", "c")), max_length=20)
    second = classify("second", data=labelled_rows(60, labels=labels), model=first, forget=True)
    old, new = weights(first), load_file(second.path / "checkpoints/start/model.safetensors")
    assert all(torch.equal(old[name], new[name]) for name in old if name.startswith(("bert.enc", "bert.emb")))
    # A folded head's rows are stored as two factors.
    old_rows, new_rows = (own["classifier.weight"] @ own["bert.pooler.dense.weight"] for own in (old, new))
    carried = [n for n, row in zip(labels, new_rows, strict=True) if (row == old_rows).all(1).any()]
    assert carried == kept
    assert ("keeps its rows for c" if kept else "The head is new") in capsys.readouterr().err
    assert "max_length = 20" in (second.path / "config.toml").read_text()


@pytest.mark.parametrize("kind", ["mean", "lstm"])
def test_a_multilabel_run_carries_over_to_one_of_its_columns(classify, kind):
    first = classify("first", data=multilabel_rows(60), valid="none", **KINDS[kind])
    rows = [{"text": row["text"], "loud": row["loud"]} for row in multilabel_rows(60)]
    second = classify("second", data=rows, model=first, valid="none", lr=1e-12, head_lr=1e-12, max_steps=1)
    before, after = (glotfit.load(run, precision="fp32").predict(["red cat"])[0] for run in (first, second))
    assert after["p_1"] == pytest.approx(before["p_loud"], abs=1e-5)


def test_predict_keeps_every_row_in_order(classify, tmp_path):
    source, out = tmp_path / "new.csv", tmp_path / "out.csv"
    source.write_text("id,text,note\n007,red cat,=1+1\n8,,b\n9,green dog sings,c\n")
    assert main(["predict", str(classify().path), str(source), "--keep", "note", "--out", str(out)]) == 0
    rows = list(csv.DictReader(out.open()))
    assert list(rows[0]) == ["id", "note", "prediction", "p_calm", "p_loud"]
    assert [(row["id"], bool(row["prediction"])) for row in rows] == [
        ("007", True),
        ("8", False),
        ("9", True),
    ]
    assert not rows[0]["note"].startswith("=")


def test_submission_and_top_k(classify, tmp_path):
    rows = [
        {"id": row["id"], "text": row["text"], "toxic": int(row["label"] == "loud")}
        for row in labelled_rows(40)
    ]
    run = classify(data=rows, valid="none")  # and so not calibrated
    glotfit.predict(run, rows, out=tmp_path / "s.csv", submission=True)
    written = list(csv.DictReader((tmp_path / "s.csv").open()))
    assert list(written[0]) == ["id", "toxic"]
    assert [float(row["toxic"]) for row in written] == pytest.approx(
        [r["p_1"] for r in glotfit.predict(run, rows)]
    )
    best = glotfit.predict(run, rows, top_k=1)[0]
    assert list(best) == ["id", "prediction", "label_1", "probability_1"]
    assert best["label_1"] == best["prediction"]


def test_the_lstm_learns_a_script_without_spaces(classify):
    def rows(seed):
        rng = random.Random(seed)
        filler = lambda: "".join(rng.choices("的了在是我有和就不人", k=rng.randint(2, 9)))  # noqa: E731
        return [
            {"text": filler() + word + filler(), "label": word} for word in ["足球", "音乐", "ฟุตบอล"] * 40
        ]

    assert (
        classify(data=rows(0), test=rows(1), epochs=5, **KINDS["lstm"]).metrics["test"]["overall"]["accuracy"]
        > 0.9
    )


def test_the_tokenizer_learns_text_without_spaces_in_words_of_bounded_length():
    tokenizer = bpe.learn_tokenizer(["มา" * 5000], 100)
    assert max(map(len, tokenizer.tokenize("มา" * 500))) == bpe.LONGEST_PIECE
    assert "FixedLength" not in tokenizer.backend_tokenizer.to_str()  # texts are read whole


def test_that_bound_leaves_the_tokenizer_of_ordinary_text_as_it_is(monkeypatch):
    rng = random.Random(0)
    chinese = ["，".join("".join(rng.choices("的了在是我有", k=60)) for _ in range(9)) for _ in range(9)]
    texts = [row["text"] for row in labelled_rows(50)] + chinese
    bounded = bpe.learn_tokenizer(texts, 200).backend_tokenizer.to_str()
    monkeypatch.setattr(bpe, "LONGEST_WORD", 10**6)
    assert bpe.learn_tokenizer(texts, 200).backend_tokenizer.to_str() == bounded


def test_the_lstm_freezes_its_lowest_layers_and_no_more_than_it_has(classify):
    with pytest.raises(glotfit.SettingsError, match="--freeze 3: this model has only 2 layers"):
        classify(freeze=3, **KINDS["two-layer lstm"])
    run = classify(freeze=1, max_steps=2, **KINDS["two-layer lstm"])
    start = load_file(run.path / "checkpoints/start/model.safetensors")
    frozen = {name for name, value in weights(run).items() if torch.equal(value, start[name])}
    assert frozen == {name for name in start if name.startswith("embedding") or name.endswith("_l0")}


def test_the_lstm_resumes_exactly(tmp_path, reviews):
    assert_resumes_exactly(
        tmp_path, 7, "classify", reviews, epochs=3, balance="label", **KINDS["two-layer lstm"]
    )


@pytest.mark.parametrize(("layers", "bidirectional"), [(1, True), (2, True), (2, False)])
@pytest.mark.parametrize("plain", [False, True], ids=["padded", "packed"])
def test_the_static_lstm_has_the_same_outputs_and_gradients(layers, bidirectional, plain):
    torch.manual_seed(0)
    network = LstmClassifierNetwork(LstmShape(20, 3, 6, 5, layers, bidirectional, dropout=0.0), plain)
    batch = Sequences([torch.randint(1, 20, (length,)).tolist() for length in (3, 7, 1, 5)])
    # A bucket of 6 rows by 12 tokens. The rows that fill it up have no weight.
    ids, mask = (torch.nn.functional.pad(part, (0, 5, 0, 2)) for part in (batch.padded_ids(0), batch.mask))
    fused, static = network(batch), network.static(ids, mask)
    torch.testing.assert_close(static[:4], fused)
    weighted = static.square().sum(1) @ mask.any(1).float()
    parameters = list(network.parameters())
    torch.testing.assert_close(
        torch.autograd.grad(weighted, parameters), torch.autograd.grad(fused.square().sum(), parameters)
    )
