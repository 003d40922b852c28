"""A model is used as it was trained, and records how that was."""

import json
import shutil
import subprocess
import sys
import zipfile
from functools import partial
from pathlib import Path

import pytest
import transformers as hf

import glotfit
from glotfit.tasks.seq2seq.outputs import FAULTS
from tests.support import assert_resumes_exactly, read_jsonl
from tests.tiny import parallel_rows
from tests.translation.samples import PO

SETTINGS = {"source_lang": "en", "target_lang": "de", "valid": "none", "beams": 1, "precision": "fp32"}
PAIRS = [
    {"source": "red %(a)s cat {b}", "target": "{b} rot %(a)s"},
    {"source": "dog <b>green</b> bird", "target": "<b>grün</b> hund"},
    {"source": "blue %s", "target": "%s blau"},
]
OTHER_PLACEHOLDERS = [
    {"source": "red %(x)s cat {y}", "target": "{y} rot %(x)s"},
    {"source": "dog <i>green</i> bird", "target": "<i>grün</i> hund"},
    {"source": "blue %d", "target": "%d blau"},
]


@pytest.fixture(scope="module")
def start(encoder_decoder, tmp_path_factory):
    """A tiny model that has tokens for markers, and none for any placeholder."""
    folder = tmp_path_factory.mktemp("start")
    tokenizer = hf.AutoTokenizer.from_pretrained(encoder_decoder("t5"))
    tokenizer.add_tokens(["[1]", "[2]"])
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(encoder_decoder("t5"))
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def run(start, tmp_path_factory):
    by_heart = {"max_steps": 100, "lr": 6e-3, "dropout": 0, "test": OTHER_PLACEHOLDERS}
    files = {kind: tmp_path_factory.mktemp(kind) / "pairs.csv" for kind in ("memory", "glossary")}
    files["memory"].write_text("en,de\nSave %s,%s sichern\ndog <u>green</u> bird today,Hund\n")
    files["glossary"].write_text("en,de\ninvoice,Faktura\n")
    out = tmp_path_factory.mktemp("run")
    run = glotfit.train("translate", PAIRS, model=start, out=out, **SETTINGS, **by_heart, **files)
    for path in files.values():
        path.unlink()
    return run


def rules_of(run):
    return json.loads((run.path / "model/glotfit.json").read_text())["text_rules"]


def test_a_model_learns_where_placeholders_go_and_not_what_they_are(run):
    assert rules_of(run) == {"placeholders": "numbered-markers", "split_sentences": True, "tolerated": []}
    assert run.metrics["test"]["overall"]["chrf"] == pytest.approx(100)
    assert run.metrics["test"]["overall"]["loss"] < 0.5
    assert not any(run.metrics["test"]["generation"][fault] for fault in FAULTS)
    texts = ["red https://example.org cat %1$d", "dog <a href='x'>green</a> bird"]
    assert glotfit.load(run)(texts) == ["%1$d rot https://example.org", "<a href='x'>grün</a> hund"]
    assert "`[1]`" in (run.path / "model/README.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"format": "ctranslate2"}, {"format": "hf"}])
def test_an_export_protects_them_alike(run, options):
    glotfit.export(run, out="export", **options)
    Path("a.json").write_text('{"a": "blue {name}", "b": "Save {name}", "c": "invoice"}')
    glotfit.predict("export", "a.json", out="de.json")
    assert Path("de.json").read_text() == '{"a": "{name} blau", "b": "{name} sichern", "c": "Faktura"}'


def test_a_run_keeps_its_memory_and_glossary_and_no_score_rests_on_the_memory(run):
    model = glotfit.load(run)
    assert model(["Save {name}", "invoice"]) == ["{name} sichern", "Faktura"]
    Path("newer.csv").write_text("en,de\ninvoice,Rechnung\n")
    assert model(["Save {name}", "invoice"], glossary="newer.csv") == ["{name} sichern", "Rechnung"]
    assert model.evaluate([{"source": "Save %s", "target": "%s sichern"}])["overall"]["chrf"] < 50


def test_a_run_refuses_a_pair_that_it_did_not_learn(run):
    model = glotfit.load(run)
    pairs = [{"en": "red cat", "es": "gato rojo"}]
    for call in (partial(model, ["red cat"]), partial(model.evaluate, pairs)):
        with pytest.raises(glotfit.SettingsError, match=r"does not translate 'en-es'.*are en-de"):
            call(target_lang="es")
    assert model(["blue %s"], source_lang="en-GB", target_lang="de-AT") == ["%s blau"]


def test_what_the_targets_have_is_no_damage(start, script):
    pairs = [{"source": f"{word} cat", "target": f"{word} billi hai"} for word in ("red", "blue", "green")]
    run = glotfit.train(
        "translate", pairs, model=start, out="run", max_steps=1, **SETTINGS | {"target_lang": "hi"}
    )
    assert "wrong_script" in rules_of(run)["tolerated"]
    translator = script(glotfit.load(run))
    translator.write = lambda text: "laal kutta"
    assert translator("red dog", target_lang="hi") == "laal kutta"


@pytest.mark.slow
def test_two_processes_write_the_same_file(run):
    Path("a.po").write_text(PO + '\nmsgid "blue %s"\nmsgstr ""\n')
    glotfit.predict(run, "a.po", out="one.po", precision="fp32")
    command = ["predict", run.path, "a.po", "--out", "two.po", "--processes", "2", "--precision", "fp32"]
    subprocess.run([sys.executable, "-m", "glotfit", *command], check=True)
    assert 'msgstr "%s blau"' in Path("one.po").read_text() == Path("two.po").read_text()


def test_a_file_for_another_language_is_refused(run):
    Path("a.po").write_text(PO.replace("Language: ", "Language: fr"))
    with pytest.raises(glotfit.SettingsError, match=r"states the target language 'fr'.*en-de"):
        glotfit.predict(run, "a.po", out="out.po")


def test_it_resumes_exactly(start, tmp_path):
    assert_resumes_exactly(
        tmp_path, 2, "translate", PAIRS, model=start, max_steps=4, batch_size=2, **SETTINGS
    )


@pytest.mark.parametrize(
    ("source", "target", "options", "placeholders", "splits"),
    [
        ("{en}", '{{"word": "{de}"}}', {}, "as-written", True),
        ("Red cat. {en}!", "Rot katze. {de}!", {}, "numbered-markers", False),
        ("{en}", "{de}", {"protect_placeholders": False, "split_sentences": False}, "as-written", False),
    ],
)
def test_pairs_that_are_no_sentence_translations_are_left_as_they_are(
    start, script, source, target, options, placeholders, splits
):
    rows = [{"en": row["en"].title(), "de": row["de"].title()} for row in parallel_rows(6)]
    pairs = [{"source": source.format(**row), "target": target.format(**row)} for row in rows]
    run = glotfit.train("translate", pairs, model=start, out="run", max_steps=1, **SETTINGS, **options)
    assert rules_of(run) == {"placeholders": placeholders, "split_sentences": splits, "tolerated": []}

    translator = script(glotfit.load(run))
    assert translator("Red %s. Blue cat.") == (
        "RED %S. BLUE CAT." if placeholders == "as-written" else "RED %s. BLUE CAT."
    )
    assert len(translator.read) == (2 if splits else 1)


def test_a_model_from_before_these_rules_reads_texts_as_it_did(script):
    with zipfile.ZipFile(Path(__file__).parents[1] / "stored/format-1.zip") as archive:
        archive.extractall(
            members=[name for name in archive.namelist() if name.startswith("translate/finished/")]
        )
    shutil.move("translate/finished/model", "model")
    translator = script(glotfit.load("model"))

    translator.write = lambda text: text.replace("cat", "Katze")
    assert translator("A cat. Hi %(name)s.") == "A Katze. Hi %(name)s."
    assert translator.read == ["A cat. Hi %(name)s."]

    # An output that breaks a placeholder is made again, but not for a score.
    translator.write = str.upper
    assert translator("A cat. Hi %(name)s.") == "A CAT. HI %(name)s."
    assert translator.read[2:] == ["A cat. Hi [1]."]
    pair = {"source": "Hi %(name)s, how are you", "target": "HI %(NAME)S, HOW ARE YOU"}
    assert translator.model.evaluate([pair])["overall"]["chrf"] == pytest.approx(100)

    long = " ".join(["Red cat."] * 300)
    assert translator(long) == long.upper()


@pytest.mark.parametrize("keep_texts", [True, False])
def test_the_report_counts_faulty_outputs(start, script, keep_texts):
    script(None).write = lambda text: "rot rot rot rot" if "cat" in text else text
    rows = [{"source": source, "target": "rot"} for source in ("red cat", "blue cat", "green dog")]
    run = glotfit.train(
        "translate", PAIRS, model=start, out="run", max_steps=1, test=rows, keep_texts=keep_texts, **SETTINGS
    )
    faults = [record["faults"] for record in read_jsonl(run.path / "predictions/test.jsonl")]
    assert faults == [
        ["loops", "untranslated"],
        ["loops", "untranslated"],
        ["untranslated", "wrong_language"],
    ]
    page = (run.path / "report.html").read_text()
    assert "3 of 3 outputs have a fault: 2 looping, 1 in the wrong language, 3 untranslated." in page
    assert "Faulty outputs" in page
    assert ("green dog" in page) == keep_texts
