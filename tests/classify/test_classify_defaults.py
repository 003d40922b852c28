"""The default classifier: its folded and fitted head, its refit, and its linear baseline."""

import json
import re
import shutil
import tomllib

import numpy as np
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from sklearn.linear_model import LogisticRegression

import glotfit
from glotfit.data import LabelSpace
from glotfit.models import folding
from glotfit.plan import RefitPlan
from glotfit.tasks.classify import baseline, defaults
from glotfit.tasks.classify.data import names_as_texts
from glotfit.tasks.classify.linear import Targets, fit_linear
from glotfit.tasks.classify.settings import ClassifySettings
from tests.support import assert_resumes_exactly, logged, prepared, read_jsonl, weight_bytes, weights
from tests.tiny import labelled_rows, parallel_rows

TEXTS = ["red cat", "dog sings often " * 9, "green bird"]
OTHER_FOLDINGS = ["distilbert", "mpnet", "modernbert"]
GENTLE = {"lr": 3e-4}


def settings_of(run):
    return tomllib.loads((run.path / "config.toml").read_text())


def probabilities(run, texts=TEXTS, **options):
    records = glotfit.load(run, precision="fp32", **options).predict(texts)
    return np.array([[value for name, value in row.items() if name.startswith("p_")] for row in records])


def layers(folder):
    return hf.AutoConfig.from_pretrained(folder).num_hidden_layers


def verdict(run):
    return re.sub(r"\s+", " ", (run.path / "report.html").read_text())


# The folded head


@pytest.mark.parametrize("family", ["bert", "xlm-roberta", "roberta", "camembert", *OTHER_FOLDINGS])
def test_a_pipeline_gives_the_probabilities_of_a_folded_head(classify, encoder, family):
    run = classify(model=encoder(family), valid="none")
    assert settings_of(run)["head"] == "folded"
    ours = probabilities(run)
    assert np.ptp(ours[:, 0]) > 0.1
    np.testing.assert_allclose(probabilities(run, plain=True), ours, atol=1e-5)
    for dtype in (torch.float32, torch.float16):
        pipeline = hf.pipeline("text-classification", str(run.path / "model"), dtype=dtype, top_k=None)
        answers = pipeline(TEXTS, batch_size=3)  # with padding
        theirs = [[one["score"] for one in sorted(row, key=lambda one: one["label"])] for row in answers]
        np.testing.assert_allclose(theirs, ours, atol=0.01)


@pytest.mark.parametrize("family", ["distilbert", "modernbert"])
def test_a_sentence_encoder_is_read_by_its_own_pooling(classify, encoder, family, tmp_path):
    start = shutil.copytree(encoder(family), tmp_path / "start")
    (start / "1_Pooling").mkdir()
    (start / "1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}')
    first = classify("first", model=start, valid="none", max_steps=1)
    run = classify("further", model=first.path, valid="none", max_steps=1)  # which has no 1_Pooling

    stock = hf.AutoModelForSequenceClassification.from_pretrained(run.path / "model")
    batch = hf.AutoTokenizer.from_pretrained(start)(TEXTS, padding=True, return_tensors="pt")
    np.testing.assert_allclose(stock(**batch).logits.softmax(1).detach(), probabilities(run), atol=1e-3)
    body, output = folding.unfold(stock)
    first_tokens = torch.layer_norm(body(**batch).last_hidden_state[:, 0], [32])
    np.testing.assert_allclose(output(first_tokens).softmax(1).detach(), probabilities(run), atol=1e-4)


@pytest.mark.parametrize("family", ["bert", "distilbert"])
def test_more_labels_than_the_encoder_is_wide(classify, encoder, family):
    rows = [row | {"label": f"t{number % 40}"} for number, row in enumerate(labelled_rows(120))]
    run = classify(data=rows, model=encoder(family), valid="none", max_steps=1)
    stock = hf.AutoModelForSequenceClassification.from_pretrained(run.path / "model")
    batch = hf.AutoTokenizer.from_pretrained(run.path / "model")(TEXTS, padding=True, return_tensors="pt")
    np.testing.assert_allclose(stock(**batch).logits.softmax(1).detach(), probabilities(run), atol=1e-3)


def test_unfolding_gives_back_the_same_bits_and_skips_the_added_layer(classify, encoder, reviews, tmp_path):
    first = classify("first")
    assert layers(first.path / "model") == layers(encoder()) + 1
    with prepared("classify", reviews, model=first.path, out=tmp_path / "further") as fit:
        assert len(fit.predictor.torch_backend.network.encoder.layers) == layers(encoder())
    start = load_file(tmp_path / "further/checkpoints/start/model.safetensors")
    assert start.keys() == weights(first).keys()
    assert all(torch.equal(start[name], value) for name, value in weights(first).items())


@pytest.mark.parametrize("family", OTHER_FOLDINGS)
def test_the_other_foldings_are_undone_for_any_head(classify, encoder, family):
    first = classify("first", model=encoder(family), valid="none", max_steps=1)
    further = classify("further", model=first.path, valid="none", max_steps=1)
    start = load_file(further.path / "checkpoints/start/model.safetensors")
    torch.testing.assert_close(start, weights(first), atol=0, rtol=0)
    for head in ("stock", "mean"):
        run = classify(head, model=first.path, head=head, valid="none", max_steps=1)
        assert layers(run.path / "model") == layers(encoder(family))
        assert json.loads((run.path / "model/glotfit.json").read_text())["head"] == head


def test_other_heads_and_tasks_start_from_the_encoder_alone(classify, encoder, tmp_path):
    first = classify("first", model=encoder("roberta"))
    stock = classify("stock", model=first.path, head="stock")
    mean = classify("mean", model=first.path, head="mean")
    embedder = glotfit.train("embed", parallel_rows(20), model=first.path, out=tmp_path / "e", max_steps=1)
    assert {layers(run.path / "model") for run in (stock, mean, embedder)} == {layers(encoder())}
    assert weights(stock)["classifier.dense.weight"].std() > 0.01
    assert weights(stock)["classifier.out_proj.weight"].abs().max() < 1


def test_an_added_layer_that_was_trained_elsewhere_is_run(classify):
    run = classify(valid="none")
    changed = weights(run)
    changed["bert.encoder.layer.2.attention.self.query.weight"] += 0.1
    changed["bert.encoder.layer.2.output.LayerNorm.bias"] += torch.linspace(-1, 1, 32)
    save_file(changed, run.path / "model/model.safetensors", {"format": "pt"})
    info = json.loads((run.path / "model/glotfit.json").read_text())
    del info["checksums"]  # as the refusal tells one who has changed the weights on purpose
    (run.path / "model/glotfit.json").write_text(json.dumps(info))
    answers = hf.pipeline("text-classification", str(run.path / "model"))(TEXTS)
    assert probabilities(run).max(1) == pytest.approx([one["score"] for one in answers], abs=1e-3)


def test_a_family_that_cannot_be_folded_keeps_the_stock_head(classify, encoder):
    assert settings_of(classify(model=encoder("electra")))["head"] == "stock"
    with pytest.raises(glotfit.SettingsError, match="electra architecture has no folded head"):
        classify("folded", model=encoder("electra"), head="folded")


def test_only_a_stock_model_invites_a_pipeline(classify):
    folded, mean = (
        (classify(head, head=head).path / "model/README.md").read_text() for head in ("folded", "mean")
    )
    assert "pipeline_tag: text-classification" in folded
    assert "library_name: transformers" in folded
    assert "pipeline" not in mean
    assert "random head" in mean


# The fitted head


def test_the_regression_is_that_of_scikit_learn():
    random = np.random.default_rng(0)
    features = random.normal(size=(60, 5)).astype(np.float32) / 2
    classes = (features[:, :3] + random.normal(size=(60, 3)) / 4).argmax(1)
    row_weights = np.tile(np.float32([0.2, 1.8]), 30)
    reference = LogisticRegression(C=10, tol=1e-8).fit(features, classes, row_weights).predict_proba(features)
    targets = Targets(torch.eye(3)[classes], torch.from_numpy(row_weights) * 7, "multiclass")
    dense = torch.from_numpy(features)
    for given in (dense, dense.to_sparse()):
        linear = fit_linear(given, targets, penalty=0.1)
        np.testing.assert_allclose(linear.logits(given).softmax(1), reference, atol=5e-3)


def test_the_head_is_fitted_before_the_first_step(classify):
    run = classify(
        data=labelled_rows(200), test=labelled_rows(40, seed=1), max_steps=1, lr=1e-9, head_lr=1e-9
    )
    assert run.metrics["test"]["overall"]["accuracy"] >= 0.85


@pytest.mark.parametrize(("options", "share"), [({}, 0.05), ({"balance": "label"}, 0.5)])
def test_the_head_starts_at_the_shares_that_training_will_see(classify, options, share):
    rows = [{"text": "red cat", "label": "rare" if number % 20 == 0 else "usual"} for number in range(400)]
    run = classify(data=rows, valid="none", max_steps=1, lr=1e-9, head_lr=1e-9, **options)
    [prediction] = glotfit.load(run).predict(["red cat"])
    assert prediction["p_rare"] == pytest.approx(share, abs=0.02)


@pytest.mark.parametrize(
    ("names", "texts"),
    [
        (("card_arrival", "PlayMusic", "alarm/set"), ["card arrival", "Play Music", "alarm set"]),
        (("体育", "政治"), ["体育", "政治"]),
        (("0", "1"), None),
        (("LABEL_0", "LABEL_1", "LABEL_2"), None),
        (("C11", "C12", "D11", "D12"), None),
    ],
)
def test_names_are_texts_only_if_they_are_words(names, texts):
    assert names_as_texts(LabelSpace("multiclass", names)) == texts


@pytest.mark.parametrize(
    ("names", "used"), [(("red", "green", "blue"), True), (("green", "blue", "red"), False)]
)
def test_names_are_used_only_where_they_fit_their_rows(classify, capsys, names, used):
    rows = labelled_rows(90, labels=names)
    for row, word in zip(rows, ["red", "green", "blue"] * 30, strict=True):
        row["text"] += f" {word}" * 8
    run = classify(data=rows, epochs=2)
    assert ("counts as one more row" in capsys.readouterr().err) == used
    assert run.metrics["train"]["examples"] == 2 * (81 + 3 * used)
    assert classify("without", data=rows, learn_names=False).metrics["train"]["examples"] == 81


# Defaults


def chosen(rows, labels=3, **given):
    space = LabelSpace("multiclass", tuple(map(str, range(labels))))
    settings = ClassifySettings.parse({"head": "folded", **given})
    return defaults.transformer_defaults(
        settings, hf.BertConfig(hidden_size=384), rows, space, has_pairs=False
    )


def test_the_size_of_the_data_chooses_what_learns_and_for_how_long():
    assert [chosen(rows).freeze for rows in (100, 1999, 2000)] == ["6", "6", "none"]
    assert [chosen(rows).epochs for rows in (100, 350, 1999, 2000, 60_000)] == [12, 7, 5, 3, 2]
    assert [chosen(rows, labels).lr for rows in (100, 2000) for labels in (3, 77)] == [1e-4, 2e-4, 5e-5, 1e-4]


def test_the_users_settings_win():
    assert chosen(100, freeze="none").freeze == "none"
    assert chosen(100, freeze="2").freeze == "2"
    assert chosen(100, lr=1e-5, epochs=2, warmup=0).model_dump(include={"lr", "epochs", "warmup"}) == {
        "lr": 1e-5,
        "epochs": 2,
        "warmup": 0,
    }


@pytest.mark.parametrize("head", ["stock", "mean"])
def test_the_other_heads_train_every_layer_and_never_refit(classify, head):
    settings = chosen(350, head=head)
    assert (settings.freeze, settings.lr, settings.epochs, settings.warmup) == ("none", 1e-4, 6, 0.1)
    assert classify(head=head, epochs=2).metrics["train"]["refit_step"] is None


# The refit


def test_a_refit_plan_adds_the_held_out_rows_only_after_the_judged_epochs():
    plan = RefitPlan(np.ones(22), batch_size=8, seed=0, groups=None, training_rows=20, judged_epochs=2)
    batches = [plan.batch(step) for step in range(12)]
    seen = [sorted(np.concatenate([b.rows for b in batches if b.epoch == epoch])) for epoch in range(4)]
    assert seen[:2] == [list(range(20))] * 2
    for rows in seen[2:]:
        assert rows[16:] == [20, 20, 21, 21]
        assert len(set(rows[:16])) == 16
    assert seen[2] != seen[3]
    assert plan.refit_step == 6


def test_a_refit_plan_keeps_groups_balanced():
    groups = np.tile([0, 0, 0, 0, 1], 110)
    plan = RefitPlan(np.ones(550), batch_size=8, seed=0, groups=groups, training_rows=500, judged_epochs=1)
    assert plan.order(0).max() < 500 <= plan.order(1).max()
    assert len(plan.order(1)) == 500
    assert groups[plan.order(1)].mean() == pytest.approx(0.5, abs=0.03)


def test_a_refit_is_judged_before_it_and_says_so_everywhere(classify, reviews, capsys):
    run = classify(epochs=3, judged_epochs=2, schedule="constant", warmup=0, test=labelled_rows(20, seed=1))
    train = run.metrics["train"]
    assert (train["refit_step"], train["best_step"], train["examples"]) == (18, 27, 3 * 72)
    assert [line["step"] for line in logged(run, "evaluation")] == [9, 18]
    for text in (capsys.readouterr().err, verdict(run), (run.path / "model/README.md").read_text()):
        assert "The validation scores are from step 18" in text

    def outputs(run, split):
        return [record["output"] for record in read_jsonl(run.path / f"predictions/{split}.jsonl")]

    # Up to the refit, the run is one that never sees the held-out rows.
    judged = classify("judged", epochs=2, schedule="constant", warmup=0, refit=False, eval_every=18)
    np.testing.assert_allclose(outputs(run, "valid"), outputs(judged, "valid"), atol=1e-5)
    # The saved model and the test scores are those of the last step.
    assert weight_bytes(run) != weight_bytes(judged)
    again = glotfit.evaluate(run, labelled_rows(20, seed=1), precision="fp32")
    assert again["overall"] == run.metrics["test"]["overall"]

    glotfit.calibrate(run, positive="loud")
    assert "suit the final model only roughly" in capsys.readouterr().err


def test_earlier_weights_never_make_a_refitted_model_more_confident(classify):
    options = {"data": labelled_rows(300), "epochs": 2, "lr": 1e-6, "head_lr": 1e-6}
    assert glotfit.calibrate(classify("judged", refit=False, **options), positive="loud")["scale"][0] > 1
    run = classify(**options)
    assert json.loads((run.path / "model/glotfit.json").read_text())["calibration"]["scale"] == [1]
    assert glotfit.calibrate(run, positive="loud")["scale"] == [1]
    assert glotfit.calibrate(run, labelled_rows(100, seed=1), positive="loud")["scale"][0] > 1


def test_a_named_validation_set_is_never_learned_from(classify, capsys):
    run = classify(epochs=3, valid=labelled_rows(20, seed=1), refit=True)
    assert run.metrics["train"]["examples"] == 3 * 80
    assert run.metrics["train"]["refit_step"] is None
    assert "never learns from --valid" in capsys.readouterr().err


@pytest.mark.parametrize("options", [{"refit": False}, {"patience": 5}, {"max_steps": 9}])
def test_no_refit_is_claimed_where_there_was_none(classify, options):
    run = classify(epochs=3, **options)
    assert run.metrics["train"]["refit_step"] is None
    assert "validation scores are from" not in verdict(run)


@pytest.mark.parametrize("step", [9, 21])
def test_a_refit_resumes_exactly(encoder, reviews, tmp_path, step):
    options = {"model": encoder(), "epochs": 3, "batch_size": 8, "freeze": "1", "ema": 0.9}
    whole = assert_resumes_exactly(tmp_path, step, "classify", reviews, **options)
    parts = json.loads((tmp_path / "parts/metrics.json").read_text())
    assert parts["valid"] == whole.metrics["valid"]


def test_training_a_refitted_run_further_does_not_judge_it_again(classify):
    run = classify(epochs=2)
    before = run.metrics["valid"]
    further = glotfit.resume(run, epochs=3)
    assert further.metrics["train"]["examples"] == 3 * 72
    assert further.metrics["valid"] == before


# The linear baseline


def test_the_baseline_reads_the_starting_models_vectors(classify, encoder):
    train = labelled_rows(60)
    test = labelled_rows(30, seed=1)
    run = classify(data=train, valid="none", test=test, head="stock", epochs=2)
    tokenizer = hf.AutoTokenizer.from_pretrained(encoder())
    model = hf.AutoModel.from_pretrained(encoder())

    def vectors(rows):
        means = [model(**tokenizer(row["text"], return_tensors="pt"))[0].mean(1) for row in rows]
        return torch.nn.functional.layer_norm(torch.cat(means), [32]).detach().numpy()

    centre = vectors(train).mean(0)
    spread = np.sqrt(((vectors(train) - centre) ** 2).sum(1).mean())
    # With one row of weights for two classes, scikit-learn's penalty is twice as heavy.
    reference = LogisticRegression(C=20).fit((vectors(train) - centre) / spread, [r["label"] for r in train])
    expected = reference.predict_proba((vectors(test) - centre) / spread)
    stored = torch.tensor([r["linear_output"] for r in read_jsonl(run.path / "predictions/test.jsonl")])
    np.testing.assert_allclose(stored.softmax(1), expected, atol=0.01)

    scores = run.metrics["test"]["linear_baseline"]
    assert scores.keys() == {"name", *run.metrics["test"]["overall"]}
    assert scores["name"] == "logistic regression on frozen vectors"
    assert scores["accuracy"] == reference.score(
        (vectors(test) - centre) / spread, [r["label"] for r in test]
    )


def test_the_verdict_says_when_training_did_not_beat_the_baseline(classify):
    options = {"data": labelled_rows(200), "test": labelled_rows(100, seed=1), "keep_texts": False}
    run = classify(model="lstm", hidden_size=8, max_steps=1, lr=1e-6, **options)
    assert run.metrics["test"]["linear_baseline"]["roc_auc"] == 1
    assert "Training did not beat the linear baseline, logistic regression on TF-IDF" in verdict(run)

    before = run.metrics["test"]["linear_baseline"]
    glotfit.calibrate(run, positive="loud")
    assert json.loads((run.path / "metrics.json").read_text())["test"]["linear_baseline"] == before
    assert "Training did not beat" in verdict(run)


def test_a_gain_is_paired_on_the_rows_that_the_baseline_scored(classify, monkeypatch):
    monkeypatch.setattr(baseline.VectorBaseline, "most_scored_rows", 50)
    monkeypatch.setattr(baseline.VectorBaseline, "most_fitted_rows", 4)
    run = classify(data=labelled_rows(200), test=labelled_rows(80, seed=1), epochs=3, **GENTLE)
    assert run.metrics["test"]["linear_baseline"]["rows"] == 50
    assert re.search(
        "Training clearly beat the linear baseline[^<]* on a sample of 50 of the rows", verdict(run)
    )


@pytest.mark.parametrize("options", [{}, {"model": "lstm", "hidden_size": 8}])
def test_the_baseline_reads_the_windows_of_long_texts(classify, options):
    def buried(rows):
        return [row | {"text": "often " * 20 + row["text"]} for row in rows]

    options = options | {"data": buried(labelled_rows(120)), "test": buried(labelled_rows(60, seed=1))}
    options |= {"valid": "none", "max_length": 16, "max_steps": 1}
    run = classify(long_texts="cut", **options)  # it reads as the classifier does in answering
    assert run.metrics["test"]["linear_baseline"]["roc_auc"] > 0.9


def test_freezing_nothing_is_another_run_than_the_default_that_froze_layers(classify, monkeypatch):
    monkeypatch.setattr(defaults, "LEAST_LAYERS_TO_FREEZE", 2)
    assert settings_of(classify())["freeze"] == "1"
    classify()
    with pytest.raises(glotfit.GlotfitError, match="--freeze was 1, and is now none"):
        classify(freeze="none")
    for _ in range(2):
        assert settings_of(classify("all", freeze="none"))["freeze"] == "none"


def test_a_regressions_card_does_not_call_it_a_classifier(classify):
    rows = [row | {"label": number / 7} for number, row in enumerate(labelled_rows(40))]
    card = (classify(data=rows, label_kind="regression").path / "model" / "README.md").read_text()
    assert "# A text regression model" in card


def test_a_transformer_on_many_rows_meets_tfidf(classify):
    run = classify(data=labelled_rows(2400), max_steps=1)
    assert run.metrics["valid"]["linear_baseline"]["name"] == "logistic regression on TF-IDF"
    assert run.metrics["valid"]["linear_baseline"]["accuracy"] == 1
