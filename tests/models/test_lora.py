"""`--lora`: the same adapters as PEFT's, small checkpoints, and a merged stock model."""

import shutil
import tomllib

import peft
import pytest
import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import load_file

import glotfit
from glotfit.engine.gradients import accumulate
from glotfit.engine.learner import trainable
from glotfit.models import lora
from glotfit.models.loading.pretrained import load_tokenizer
from tests.support import assert_resumes_exactly, losses, prepared, run_snippet, weight_bytes, weights
from tests.tiny import labelled_rows, parallel_rows, save_decoder

EXACT = {"lora": 4, "dropout": 0, "precision": "fp32", "valid": "none", "batch_size": 8}
PAIR = {"source_lang": "en", "target_lang": "de"}
TEXTS = ["red cat", "green dog runs today and never sleeps"]


@pytest.fixture
def job(encoder, encoder_decoder):
    """Gives the data and the settings of a tiny run of a task."""

    def of(task):
        if task == "classify":
            return labelled_rows(32), {"model": encoder()}
        return parallel_rows(32), {"model": encoder() if task == "embed" else encoder_decoder(), **PAIR}

    return of


def start_weights(run):
    return load_file(run.path / "checkpoints/start/model.safetensors")


def changed(run):
    start = start_weights(run)
    return {name for name, weight in weights(run).items() if not torch.equal(weight, start[name])}


def move_adapters(network):
    """They start at zero, where an adapter that is passed by would go unnoticed."""
    torch.manual_seed(1)
    for name, parameter in network.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.02)


def assert_gradients_are_pefts(fit, auto_class, loss_of):
    """The reference is the starting model inside `get_peft_model`, with the run's adapters copied in."""
    move_adapters(fit.predictor.torch_backend.network)
    loss = accumulate(fit.task, fit.loop.learner, fit.task.plan.batch(0), 0, 4096)
    ours = {
        name: weight
        for name, weight in fit.predictor.torch_backend.model.named_parameters()
        if "lora_" in name
    }

    reference = auto_class.from_pretrained(fit.run.start)
    targets = {name.partition(".lora_")[0] for name in ours}
    wrapped = peft.get_peft_model(
        reference, peft.LoraConfig(r=4, lora_alpha=lora.ALPHA, target_modules=targets)
    )
    assert not reference.load_state_dict(ours, strict=False).unexpected_keys
    expected = loss_of(wrapped, load_tokenizer(fit.run.start))
    expected.backward()
    theirs = {name: parameter.grad for name, parameter in trainable(reference).items()}

    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    assert all(gradient.any() for gradient in theirs.values())
    largest = max(float(gradient.abs().max()) for gradient in theirs.values())
    gradients = {name: parameter.grad for name, parameter in ours.items()}
    torch.testing.assert_close(gradients, theirs, rtol=1e-3, atol=2e-5 * largest)
    return targets


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("family", ["bert", "xlm-roberta", "mpnet", "modernbert"])
def test_a_classifiers_gradients_are_pefts(encoder, tmp_path, family, plain):
    rows = labelled_rows(8)

    def loss_of(model, tokenizer):
        batch = tokenizer([row["text"] for row in rows], padding=True, return_tensors="pt")
        labels = torch.tensor([model.config.label2id[row["label"]] for row in rows])
        return F.cross_entropy(model(**batch).logits, labels)

    options = {"model": encoder(family), "head": "stock", "plain": plain, **EXACT}
    with prepared("classify", rows, out=tmp_path / "run", **options) as fit:
        assert fit.predictor.torch_backend.fast_path != plain
        targets = assert_gradients_are_pefts(fit, transformers.AutoModelForSequenceClassification, loss_of)
    assert len(targets) == 2 * (4 if family == "modernbert" else 6)  # every linear layer of both layers


@pytest.mark.parametrize("family", ["t5-untied", "bart"])
def test_a_summarizers_gradients_are_pefts(encoder_decoder, tmp_path, family):
    rows = [{"source": row["en"], "target": row["de"]} for row in parallel_rows(8)]
    options = {"model": encoder_decoder(family), "label_smoothing": 0, **EXACT}
    with prepared("summarize", rows, out=tmp_path / "run", **options) as fit:

        def loss_of(model, tokenizer):
            def padded(texts):
                ids = [text.tolist() for text in texts.take(range(8))]
                return tokenizer.pad({"input_ids": ids}, return_tensors="pt")

            targets = padded(fit.task.targets).input_ids
            logits = model(**padded(fit.task.sources), decoder_input_ids=targets[:, :-1]).logits
            return F.cross_entropy(logits.mT, targets[:, 1:], ignore_index=tokenizer.pad_token_id)

        assert fit.predictor.torch_backend.fast_path
        assert all("lora_" in name for name in trainable(fit.predictor.torch_backend.network))
        assert_gradients_are_pefts(fit, transformers.AutoModelForSeq2SeqLM, loss_of)


@pytest.mark.usefixtures("unchecked_translations")
@pytest.mark.parametrize("task", ["classify", "embed", "translate"])
def test_both_paths_train_the_same_stock_model(job, tmp_path, task):
    data, options = job(task)
    options |= EXACT | {"max_steps": 3, "optimizer": "sgd", "lr": 0.05, "gradient_checkpointing": True}
    fast = glotfit.train(task, data, out=tmp_path / "fast", **options)
    plain = glotfit.train(task, data, out=tmp_path / "plain", plain=True, **options)
    torch.testing.assert_close(weights(fast), weights(plain), atol=2e-5, rtol=0)
    assert weights(fast).keys() == start_weights(fast).keys()
    in_body = {name for name in changed(fast) if not name.startswith(("classifier.", "bert.pooler."))}
    assert len(in_body) >= 12
    assert all(weights(fast)[name].ndim == 2 and "embed" not in name for name in in_body)


@pytest.mark.parametrize("head", ["folded", "stock", "mean"])
def test_checkpoints_hold_adapters_and_the_merged_model_scores_as_they_did(classify, head):
    test = labelled_rows(30, seed=1)
    run = classify(lora=4, head=head, test=test, lr=1e-2)
    stored = load_file(max(run.path.glob("checkpoints/step-*")) / "weights.safetensors")
    assert all("lora_" in name or name.startswith("head.") for name in stored)
    assert sum("lora_" in name for name in stored) == 2 * 2 * 6
    assert not list(run.path.glob("model/adapter*"))
    merged = glotfit.load(run, precision="fp32").evaluate(test)
    assert merged["overall"]["loss"] == pytest.approx(run.metrics["test"]["overall"]["loss"], abs=1e-5)


def test_the_update_is_merged_into_the_exact_weights_in_bf16_too(classify):
    run = classify(lora=2, precision="bf16", head="stock", max_steps=3)
    name = "bert.encoder.layer.0.intermediate.dense.weight"
    update = weights(run)[name] - start_weights(run)[name]
    assert torch.linalg.matrix_rank(update, atol=1e-6) == 2  # rounded weights would leave one of full rank
    assert "bert.pooler.dense.weight" in changed(run)
    exact = classify("fp32", lora=2, head="stock", max_steps=3)
    assert losses(run) == pytest.approx(losses(exact), abs=0.02)


def test_frozen_layers_get_no_adapters(classify):
    run = classify(lora=4, freeze="1", head="stock")
    assert {name.split(".")[3] for name in changed(run) if ".layer." in name} == {"1"}


@pytest.mark.usefixtures("unchecked_translations")
@pytest.mark.parametrize("task", ["classify", "embed", "translate"])
def test_resumes_exactly(job, tmp_path, task):
    data, options = job(task)
    options |= {"lora": 4, "epochs": 2, "batch_size": 8, "precision": "bf16", "valid": "none"}
    assert_resumes_exactly(tmp_path, 3, task, data, **options)


def test_the_first_adapters_follow_the_seed_alone(classify):
    runs = []
    for name in (1, 2):
        torch.manual_seed(name)
        runs.append(classify(f"run{name}", lora=4, max_steps=2))
    assert weight_bytes(runs[0]) == weight_bytes(runs[1])


@pytest.mark.parametrize("family", ["qwen3", "llama", "gpt2"])
def test_a_decoder_without_a_padding_token_classifies(classify, tmp_path, family):
    test = labelled_rows(30, seed=1)
    model = save_decoder(tmp_path / "decoder", family)
    run = classify(model=model, lora=4, max_steps=3, test=test, valid="none")
    assert len(changed(run)) == 1 + 2 * (4 if family == "gpt2" else 7)  # the head, and two layers' matrices
    loaded = glotfit.load(run, precision="fp32")
    assert loaded.evaluate(test)["overall"] == pytest.approx(run.metrics["test"]["overall"], abs=1e-4)

    alone = [loaded.predict_proba([text])[0, 1] for text in TEXTS]
    assert loaded.predict_proba(TEXTS)[:, 1] == pytest.approx(alone, abs=1e-5)
    assert run_snippet(run, TEXTS)["probabilities"][:, 1].tolist() == pytest.approx(alone, abs=1e-5)


def test_a_decoder_embeds_rows_that_lack_a_negative(tmp_path):
    rows = [{"source": row["en"], "target": row["de"], "negative": ""} for row in parallel_rows(8)]
    rows[0]["negative"] = "rot hund"
    model = save_decoder(tmp_path / "decoder", "llama")
    run = glotfit.train("embed", rows, out=tmp_path / "run", model=model, max_steps=2, **EXACT)
    assert len(changed(run)) == 2 * 7


@pytest.mark.parametrize(
    ("task", "lr", "head_lr"), [("classify", 1e-3, 1e-3), ("embed", 1e-3, 2e-4), ("translate", 1e-3, None)]
)
def test_adapters_learn_faster_than_weights_would_and_a_head_does_not(job, tmp_path, task, lr, head_lr):
    data, options = job(task)
    with prepared(task, data, out=tmp_path / "run", lora=4, **options):
        settings = tomllib.loads((tmp_path / "run/config.toml").read_text())
    assert (settings["lr"], settings.get("head_lr")) == (lr, head_lr)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("classify", {"model": "lstm"}, "--lora is for transformers"),
        ("classify", {"freeze": "body"}, "leaves no layer for --lora"),
        ("classify", {"lora": 33}, "rank of this model's own matrices, 32"),
        ("classify", {"lora": 0}, "lora"),
        ("translate", {"add_languages": True}, "keeps the embeddings frozen"),
    ],
)
def test_what_cannot_work_is_refused_and_leaves_nothing(job, tmp_path, task, options, message):
    data, usual = job(task)
    with pytest.raises(glotfit.SettingsError, match=message):
        glotfit.train(task, data, out=tmp_path / "run", **usual | {"lora": 4} | options)
    assert not (tmp_path / "run").exists()


def test_a_language_model_refuses_it(tmp_path):
    (tmp_path / "corpus.txt").write_text("".join(row["en"] + "\n" for row in parallel_rows(40)))
    with pytest.raises(glotfit.SettingsError, match="--lora is for transformers"):
        glotfit.train("lm", tmp_path / "corpus.txt", out=tmp_path / "run", lora=4)


@pytest.mark.parametrize("beside_the_model", [False, True])
def test_an_adapter_from_elsewhere_must_be_merged_first(classify, encoder, tmp_path, beside_the_model):
    if beside_the_model:
        shutil.copytree(encoder(), tmp_path / "adapter")
    model = transformers.AutoModel.from_pretrained(encoder())
    peft.get_peft_model(model, peft.LoraConfig(r=2)).save_pretrained(tmp_path / "adapter")
    with pytest.raises(glotfit.ModelError, match="merge_and_unload"):
        classify(model=tmp_path / "adapter")


def test_without_peft_the_message_names_the_extra(classify, monkeypatch):
    monkeypatch.setattr("glotfit.errors.find_spec", lambda name: None)
    with pytest.raises(glotfit.SettingsError, match=r"pip install 'glotfit\[lora\]'"):
        classify(lora=4)
