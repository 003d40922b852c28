"""Which token, name and default model each language of a translation run gets."""

import json
import shutil

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file

import glotfit
from glotfit.models.loading import hub
from glotfit.tasks.seq2seq.frames import Framer, MissingLanguage
from tests.support import write_jsonl
from tests.tiny import parallel_rows

THREE_WAY = parallel_rows(4, langs=("en", "de", "fr"), longest=3)
TEXTS = [row["en"] for row in THREE_WAY]
QUICK = {"valid": "none", "max_steps": 1, "beams": 1, "precision": "fp32"}


def table(*targets):
    """Rows in which the first target has the German words, and each other the French."""
    first, *others = targets
    return [{"en": row["en"], first: row["de"]} | dict.fromkeys(others, row["fr"]) for row in THREE_WAY]


@pytest.fixture
def train(encoder_decoder, tmp_path):
    def train(family, *targets, data=None, **options):
        settings = QUICK | {"source_lang": "en", "target_lang": ",".join(targets), "out": tmp_path / "run"}
        model = encoder_decoder(family) if family else None
        return glotfit.train("translate", data or table(*targets), model=model, **settings | options)

    return train


def frames(run):
    return json.loads((run.path / "model/glotfit.json").read_text())["frames"]


@pytest.mark.parametrize(
    ("family", "targets", "named"),
    [
        ("m2m100", ["de", "zh-CN", "zh-TW"], "zh-CN and zh-TW"),
        ("m2m100", ["zh-CN", "zh-TW"], "zh-CN and zh-TW"),
        ("m2m100", ["pt", "pt-BR"], "pt and pt-BR"),
        ("t5", ["pt", "pt-BR"], "pt and pt-BR"),
    ],
)
def test_targets_that_share_a_token_are_named(train, capsys, family, targets, named):
    train(family, *targets)
    (warning,) = [line for line in capsys.readouterr().err.splitlines() if "share a token" in line]
    assert named in warning
    assert "--add-languages" in warning


@pytest.mark.parametrize(("family", "targets"), [("m2m100", ["de", "fr"]), ("nllb", ["zh-CN", "zh-TW"])])
def test_targets_with_tokens_of_their_own_need_no_more(train, capsys, family, targets):
    train(family, *targets, add_languages=True)
    said = capsys.readouterr().err
    assert "share a token" not in said
    assert "Added the token" not in said


@pytest.mark.parametrize("family", ["m2m100", "nllb", "mbart", "mbart50", "marian", "t5", "bart"])
def test_added_languages_give_each_form_its_own_input(train, capsys, family):
    run = train(family, "de", "de-AT", "de-CH", add_languages=True)
    assert "share a token" not in capsys.readouterr().err
    assert len({json.dumps(frame) for frame in frames(run).values()}) == 3


def test_added_tokens_start_as_the_shared_one_and_learn_to_differ(train, encoder_decoder):
    options = {"max_steps": 80, "lr": 6e-3, "dropout": 0, "add_languages": True}
    run = train("m2m100", "zh-CN", "zh-TW", **options)
    chinese = hf.AutoTokenizer.from_pretrained(encoder_decoder("m2m100")).get_lang_id("zh")
    embeddings = load_file(run.path / "checkpoints/start/model.safetensors")["model.shared.weight"]
    for frame in frames(run).values():
        assert frame["forced"] != chinese
        assert torch.equal(embeddings[frame["forced"]], embeddings[chinese])
    model = glotfit.load(run, precision="fp32")
    assert model(TEXTS, target_lang="zh-CN") == [row["de"] for row in THREE_WAY]
    assert model(TEXTS, target_lang="zh_TW") == [row["fr"] for row in THREE_WAY]


def test_a_prefix_that_hides_different_languages_is_refused(train):
    with pytest.raises(glotfit.ModelError, match=r"(?s)no way to say.*de and fr.*Leave the `prefix`"):
        train("t5", "de", "fr", prefix="translate: ", add_languages=True)


@pytest.fixture
def wanted_model(train, monkeypatch):
    """The model that a run would download first."""

    def stop(name, *_, weights=True):
        if "opus-mt" in name:
            raise glotfit.ModelError(name)
        raise LookupError(name)

    def wanted_model(*targets, **options):
        with pytest.raises(LookupError) as stopped:
            train(None, *targets, **options)
        return stopped.value.args[0]

    monkeypatch.setattr(hub, "locate", stop)
    return wanted_model


@pytest.mark.parametrize("lang", ["te", "eu", "mt", "tel_Telu"])
def test_the_default_has_a_language_that_m2m100_lacks(wanted_model, capsys, lang):
    assert wanted_model("de", lang) == "google/mt5-base"
    said = capsys.readouterr().err
    assert f"M2M100 lacks {lang}" in said
    assert "not pretrained" not in said


def test_m2m100_stays_the_default_where_it_has_or_is_given_the_languages(wanted_model):
    assert wanted_model("deu_Latn", "zh-TW", "nb", "fil") == "facebook/m2m100_418M"
    assert wanted_model("te", add_languages=True) == "facebook/m2m100_418M"


def test_the_default_has_the_languages_of_the_test_rows_too(wanted_model):
    test = [{"en": "a new sentence", "eu": "esaldi berri bat"}, {"en": "one more", "eu": "beste bat"}]
    assert wanted_model("de", test=test, target_lang=None) == "google/mt5-base"


def test_a_language_that_no_default_has_is_named_before_any_download(wanted_model, train, capsys):
    assert wanted_model("qu") == "google/mt5-base"
    said = capsys.readouterr().err
    assert all(words in said for words in ("not pretrained on qu", "nllb", "non-commercial"))
    rows = [{"source": row["en"], "target": row["de"]} for row in THREE_WAY]
    with pytest.raises(glotfit.ModelError, match="'dex1' is not a language code"):
        train(None, "dex1", data=rows)


@pytest.mark.parametrize(
    ("lang", "code"),
    [
        ("ps", "pbt_Arab"),
        ("ps-AF", "pbt_Arab"),
        ("qu", "quy_Latn"),
        ("que", "quy_Latn"),
        ("ff", "fuv_Latn"),
        ("tmh-Tfng", "taq_Tfng"),
        ("ar", "arb_Arab"),
        ("ku", "kmr_Latn"),
        ("ku-Arab", "ckb_Arab"),
        ("zh", "zho_Hans"),
        ("zh-TW", "zho_Hant"),
        ("no", "nob_Latn"),
        ("ff-Adlm", None),
    ],
)
def test_nllb_matches_a_language_to_its_variant(encoder_decoder, lang, code):
    folder = encoder_decoder("nllb")
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    framer = Framer(hf.AutoConfig.from_pretrained(folder), tokenizer, translates=True, prefix=None, added={})
    if code is None:
        with pytest.raises(MissingLanguage):
            framer.frame("en", lang)
    else:
        assert framer.frame("en", lang).forced == tokenizer.convert_tokens_to_ids(code)


def test_the_choice_of_a_variant_is_said(train, capsys):
    train("nllb", "ps", "ar")
    said = capsys.readouterr().err
    assert "ps is taken as this model's variant of it, pbt_Arab" in said
    assert "arb_Arab" not in said


def test_one_known_source_language_beside_unnamed_rows_is_the_default(encoder_decoder, tmp_path):
    rows = [{"source": row["en"], "target": row["de"], "target_lang": "de"} for row in THREE_WAY]
    unnamed = write_jsonl(tmp_path / "unnamed.jsonl", rows[:2])
    named = write_jsonl(tmp_path / "named.jsonl", [row | {"source_lang": "en"} for row in rows[2:]])
    run = glotfit.train("translate", [unnamed, named], model=encoder_decoder(), out=tmp_path / "run", **QUICK)
    assert list(frames(run)) == ["und-de", "en-de"]
    assert list(glotfit.evaluate(run, unnamed, max_output_length=2)["by_lang"]) == ["en-de"]


@pytest.fixture
def edited_model(encoder_decoder, tmp_path):
    def edited_model(family, file, **values):
        folder = shutil.copytree(encoder_decoder(family), tmp_path / family)
        (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | values))
        return folder

    return edited_model


T5_TASKS = {"summarization": {}, "translation_en_to_de": {}, "translation_en_to_fr": {}}


@pytest.mark.parametrize(
    ("family", "file", "values", "source"),
    [
        ("t5", "config.json", {"task_specific_params": T5_TASKS}, "en"),
        ("marian", "tokenizer_config.json", {"source_lang": "eng", "target_lang": "mul"}, "en"),
        ("marian", "tokenizer_config.json", {"source_lang": "gem"}, "und"),
    ],
)
def test_a_model_from_elsewhere_has_its_true_pairs_and_no_other(edited_model, family, file, values, source):
    model = glotfit.load(edited_model(family, file, **values), task="translate")
    predictor = model._loaded.predictor
    assert predictor.known_directions == [(source, "de"), (source, "fr")]
    assert predictor.check_direction(None, "fra") == (source, "fr")
    with pytest.raises(glotfit.SettingsError, match=rf"does not translate 'en-es'.*{source}-de, {source}-fr"):
        model(["red cat"], source_lang="en", target_lang="es")


def test_a_marian_model_with_three_letter_codes_has_one_pair(edited_model):
    folder = edited_model("marian", "tokenizer_config.json", source_lang="eng", target_lang="deu")
    (folder / "vocab.json").write_text((folder / "vocab.json").read_text().replace(">>", ""))
    model = glotfit.load(folder)
    assert model._loaded.predictor.known_directions == [("en", "de")]
    for languages in ({"target_lang": "es"}, {"source_lang": "fr"}):
        with pytest.raises(glotfit.SettingsError, match="pairs are en-de"):
            model(["red cat"], **languages)


@pytest.mark.parametrize(
    ("licence", "targets", "options", "is_opus"),
    [
        ("cc-by-4.0", ["de"], {}, True),
        ("cc-by-nc-4.0", ["de"], {}, False),
        ("apache-2.0", ["es"], {}, False),  # its tokenizer has no such target
        ("apache-2.0", ["cs"], {}, False),  # the hub has no such model
        ("apache-2.0", ["de", "fr"], {}, False),
        ("apache-2.0", ["de"], {"both_directions": True}, False),
    ],
)
def test_one_pair_starts_from_opus_mt_where_that_is_permissive(
    train, edited_model, monkeypatch, licence, targets, options, is_opus
):
    folder = edited_model("marian", "config.json")
    (folder / "README.md").write_text(f"---\nlicense: {licence}\n---\n")

    def locate(name, *_, **__):
        if name in ("Helsinki-NLP/opus-mt-en-de", "Helsinki-NLP/opus-mt-en-es"):
            return folder
        raise (glotfit.ModelError if "opus-mt" in name else LookupError)(name)

    monkeypatch.setattr(hub, "locate", locate)
    if is_opus:
        base = json.loads((train(None, *targets).path / "model/glotfit.json").read_text())["base"]
        assert (base["name"], base["license"]) == ("Helsinki-NLP/opus-mt-en-de", licence)
    else:
        with pytest.raises(LookupError, match="m2m100"):
            train(None, *targets, **options)
