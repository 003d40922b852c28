"""Translation and summarization, on a tiny random model of each family."""

import json
import subprocess
import sys

import pytest
import torch
import transformers as hf

import glotfit
from glotfit.config.train import DeviceOptions
from glotfit.engine.runtime import Runtime
from glotfit.models.sequences import ON_CPU
from glotfit.tasks.seq2seq.model import teacher_forcing
from tests.support import assert_resumes_exactly, logged, prepared, run_snippet, weights
from tests.tiny import WORDS, parallel_rows

PAIR = {"source_lang": "en", "target_lang": "de"}
BOTH = {"source_lang": "en", "target_lang": "de,fr"}
QUICK = {"valid": "none", "batch_size": 8, "beams": 1, "precision": "fp32"}
THREE_WAY = parallel_rows(8, langs=("en", "de", "fr"), longest=3)
# What each family's own tokenizer calls English and German.
CODES = {
    "mbart": ("en_XX", "de_DE"),
    "mbart50": ("en_XX", "de_DE"),
    "m2m100": ("en", "de"),
    "nllb": ("eng_Latn", "deu_Latn"),
}


@pytest.fixture
def train(encoder_decoder, tmp_path):
    def train(data, family="t5", task="translate", name="run", **options):
        settings = QUICK | {"model": encoder_decoder(family), "out": tmp_path / name}
        return glotfit.train(task, data, **settings | options)

    return train


@pytest.fixture
def opened(encoder_decoder, tmp_path):
    def opened(data, family, **options):
        return prepared(
            "translate", data, model=encoder_decoder(family), out=tmp_path / "open", **QUICK | options
        )

    return opened


def slow(*families):
    return [pytest.param(family, marks=pytest.mark.slow) for family in families]


def by_heart(steps):
    return {"max_steps": steps, "lr": 6e-3, "dropout": 0, "batch_size": 16}


@pytest.mark.parametrize(
    "family", ["t5", *slow("mt5", "bart", "mbart", "mbart50", "m2m100", "nllb", "marian", "pegasus")]
)
def test_mixed_pairs_answer_in_the_language_asked_for(train, family):
    run = train(THREE_WAY[:4], family, **BOTH, **by_heart(150))
    model, texts = glotfit.load(run, precision="fp32"), [row["en"] for row in THREE_WAY[:4]]
    scores = model.evaluate(THREE_WAY[:4], **BOTH)
    assert run.metrics["train"]["fast_path"] == (family != "pegasus")
    for lang in ("de", "fr"):
        assert model.predict(texts, target_lang=lang) == [row[lang] for row in THREE_WAY[:4]]
        assert scores["by_lang"][f"en-{lang}"]["chrf"] == pytest.approx(100)
    assert run_snippet(run, texts)["outputs"] == [row["de"] for row in THREE_WAY[:4]]
    with pytest.raises(glotfit.SettingsError, match="--target-lang"):
        model.predict(texts)


@pytest.mark.parametrize("family", CODES)
def test_ids_are_those_of_the_familys_own_tokenizer(opened, encoder_decoder, family):
    row, (source, target) = THREE_WAY[0], CODES[family]
    tokenizer = hf.AutoTokenizer.from_pretrained(encoder_decoder(family), src_lang=source, tgt_lang=target)
    expected = tokenizer(row["en"], text_target=row["de"])
    with opened([row], family, **PAIR) as fit:
        (ids,), (shifted,) = fit.task.sources.take([0]), fit.task.targets.take([0])
        inputs = fit.predictor.backend.model.config.decoder_start_token_id, *expected["labels"]
    assert ids.tolist() == expected["input_ids"]
    # mBART moves the language from the end of the labels to the decoder's start.
    assert tuple(shifted) == ((inputs[-1], *inputs[1:-1]) if family == "mbart" else inputs)


def test_marian_splits_targets_with_its_target_pieces(opened, encoder_decoder):
    row, tokenizer = THREE_WAY[0], hf.AutoTokenizer.from_pretrained(encoder_decoder("marian"))
    with opened([row], "marian", **PAIR) as fit:
        labels = fit.task.targets.take([0])[0][1:].tolist()
    assert labels == tokenizer(text_target=row["de"])["input_ids"] != tokenizer(row["de"])["input_ids"]


@pytest.mark.parametrize("family", ["t5-untied", *slow("t5", "mbart", "mbart50", "m2m100", "nllb", "marian")])
def test_a_missing_language_is_refused_or_added(train, family):
    rows = [{"source": row["en"], "target": row["de"]} for row in THREE_WAY[:3]]
    options = {"source_lang": "en", "target_lang": "dex1", **by_heart(100)}
    with pytest.raises(glotfit.ModelError, match=r"(?s)dex1.*(codes|code\.).*--add-languages"):
        train(rows, family, **options)
    run, texts = train(rows, family, add_languages=True, **options), [row["source"] for row in rows]
    targets = [row["target"] for row in rows]
    assert glotfit.load(run, precision="fp32").predict(texts) == targets
    snippet = run_snippet(run, texts)
    assert snippet["outputs"] == targets
    model = snippet["model"]
    assert torch.equal(model.lm_head.weight, model.get_input_embeddings().weight) == (family != "t5-untied")


def test_an_untied_t5_survives_saving(train, encoder_decoder):
    run = train(THREE_WAY, "t5-untied", max_steps=1, lr=1e-12, **PAIR)
    ids = torch.tensor([[5, 6, 7, 2]])
    before, after = (
        hf.AutoModelForSeq2SeqLM.from_pretrained(folder)(input_ids=ids, labels=ids).logits
        for folder in (encoder_decoder("t5-untied"), run.path / "model")
    )
    torch.testing.assert_close(after, before)


@pytest.mark.slow
def test_short_and_long_targets_come_out_whole_and_the_limit_is_counted(train, capsys):
    long = " ".join(
        [word for lang in ("de", "fr", "en") for word in WORDS[lang]] + WORDS["de"][::-1] + WORDS["fr"][::-1]
    )
    rows = [{"source": "red", "target": "rot grün blau"}, {"source": "cat dog", "target": long}]
    model = glotfit.load(train(rows, "bart", **PAIR, **by_heart(150)), precision="fp32")
    assert model.predict(["red", "", "cat dog"], beams=3) == ["rot grün blau", None, long]
    assert model.evaluate(rows, max_output_length=20)["generation"]["unfinished"] == 1
    assert "1 outputs reached the length limit" in capsys.readouterr().err


@pytest.mark.parametrize("plain", [False, True])
def test_the_loss_is_the_same_at_any_padding(opened, plain):
    with opened(parallel_rows(6, longest=20), "bart", plain=plain, dropout=0, **PAIR) as fit:

        def loss(rows):
            sides = fit.task.sources.take(rows), fit.task.targets.take(rows)
            return fit.predictor.backend.network(*teacher_forcing(*sides, ON_CPU)).item()

        assert loss(range(6)) == pytest.approx(sum(loss([row]) for row in range(6)), rel=1e-5)


def test_scores_use_the_files_own_references_and_sacrebleu_agrees(train, tmp_path):
    rows = parallel_rows(8, longest=9)
    test = [row | {"de": row["de"] + " Ünknown, Wörter!"} for row in rows]
    run = train(rows, max_target_length=6, **PAIR, **by_heart(60))
    scores = glotfit.load(run, precision="fp32").evaluate(test)
    for lang in ("en", "de"):
        (tmp_path / f"test.{lang}").write_text("".join(row[lang] + "\n" for row in test))
    glotfit.predict(run, tmp_path / "test.en", out=tmp_path / "output.de", precision="fp32")
    command = [
        sys.executable,
        "-m",
        "sacrebleu",
        tmp_path / "test.de",
        "-i",
        tmp_path / "output.de",
        "-w",
        "4",
    ]
    theirs = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert 0 < scores["overall"]["bleu"] == pytest.approx(theirs["score"], abs=1e-3)
    assert scores["signatures"]["en-de bleu"] == theirs["signature"]
    assert run.metrics["train"]["targets_cut"]["en-de"] > 0


def test_both_directions_caps_and_samples(train, capsys):
    caps = {"max_train_rows": 10, "max_valid_rows": 12, "valid": parallel_rows(20, seed=1)}
    run = train(parallel_rows(30), both_directions=True, epochs=1, max_output_length=4, **caps, **PAIR)
    assert run.metrics["train"]["examples"] == 20
    assert set(run.metrics["valid"]["by_lang"]) == {"en-de", "de-en"}
    assert (
        logged(run, "evaluation")[0]["valid"]["overall"]["rows"]
        == run.metrics["valid"]["baseline"]["rows"]
        == 12
    )
    said = capsys.readouterr().err
    assert said.count("reference:") == 3
    assert "a fixed sample of 12 rows" in said


def test_summaries_with_several_references(train):
    rows = [
        {"text": row["en"], "summary": " ".join(row["en"].split()[:2])} for row in parallel_rows(6, longest=9)
    ]
    test = [{"text": row["text"], "summary1": "nie oft", "summary2": row["summary"]} for row in rows]
    unseen = [row | {"text": f"often {row['text']}"} for row in test]
    run = train(rows, task="summarize", test=unseen, **by_heart(80))
    scores = glotfit.load(run, precision="fp32").evaluate(test)
    assert scores["overall"]["rouge2"] == 100 > run.metrics["test"]["baseline"]["rouge2"]


@pytest.mark.parametrize(("freeze", "fixed"), [("embeddings", "shared"), ("encoder", "encoder.")])
def test_freezing(train, encoder_decoder, freeze, fixed):
    run = train(THREE_WAY, freeze=freeze, optimizer="adafactor", max_steps=2, **PAIR)
    start = hf.AutoModelForSeq2SeqLM.from_pretrained(encoder_decoder("t5")).state_dict()
    moved = [name for name, value in weights(run).items() if not torch.equal(value, start[name])]
    assert any(name.startswith("decoder.") for name in moved)
    assert not any(name.startswith(fixed) for name in moved)


@pytest.mark.parametrize(("family", "kept"), [("t5", False), ("bart", True)])
def test_t5_does_not_run_in_fp16(opened, family, kept):
    runtime, said = Runtime(DeviceOptions(device="cpu")), []
    runtime.precision = "fp16"  # as on a GPU
    with opened(THREE_WAY, family, **PAIR) as fit:
        runtime.adapt(fit.predictor, said.append)
    assert (runtime.precision == "fp16") == (not said) == kept


def test_a_loss_that_is_not_finite_keeps_the_last_good_weights(train, tmp_path):
    with pytest.raises(glotfit.RunError, match="not finite"):
        train(THREE_WAY, optimizer="sgd", lr=1e30, clip=0, max_steps=9, **PAIR)
    assert all(value.isfinite().all() for value in weights(tmp_path / "run").values())


@pytest.mark.parametrize("family", ["t5", "bart"])
def test_bf16_stays_near_fp32(train, family):
    options = {"test": parallel_rows(8, seed=1), "max_steps": 2, "max_output_length": 3, **PAIR}
    runs = [train(THREE_WAY, family, name=name, precision=name, **options) for name in ("bf16", "fp32")]
    half, full = (run.metrics["test"]["overall"]["loss"] for run in runs)
    assert half == pytest.approx(full, rel=0.02)


def test_an_encoder_is_refused(train, encoder):
    with pytest.raises(glotfit.ModelError, match="needs an encoder-decoder"):
        train(THREE_WAY, model=encoder(), **PAIR)


def test_it_resumes_exactly(encoder_decoder, tmp_path):
    options = QUICK | PAIR | {"model": encoder_decoder(), "valid": None, "epochs": 2, "max_output_length": 5}
    assert_resumes_exactly(tmp_path, 7, "translate", parallel_rows(40), **options)


@pytest.mark.pretrained
@pytest.mark.parametrize(("lang", "text"), [("cs", "Příliš žluťoučký kůň běží"), ("zh", "一只黄色的马在跑")])
def test_t5_small_warns_of_a_script_that_it_lacks(lang, text):
    rows = [{"en": f"Yellow horse {number} runs", lang: f"{text} {number}"} for number in range(20)]
    found = glotfit.check("translate", rows, model="google-t5/t5-small", source_lang="en", target_lang=lang)
    assert any("unknown" in each["message"] and "%" in each["message"] for each in found["findings"])


def test_unknown_tokens_are_reported_before_training(train, capsys):
    train(
        [{"en": row["en"], "cs": row["de"] + " kůň"} for row in THREE_WAY],
        source_lang="en",
        target_lang="cs",
        max_steps=1,
    )
    said = capsys.readouterr().err
    assert -1 < said.find("unknown") < said.find("step 1/1")
