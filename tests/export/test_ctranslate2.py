import json
import re

import pytest

import glotfit
from tests.tiny import parallel_rows

pytestmark = pytest.mark.usefixtures("unchecked_translations")

ROWS = parallel_rows(48, langs=("en", "de", "fr"), longest=4)
NEW_ROWS = parallel_rows(48, seed=1, langs=("en", "de", "fr"), longest=4)
TEXTS = [row["en"] for row in ROWS[:10]]


def translator(model, out):
    options = {"source_lang": "en", "target_lang": "de,fr", "precision": "fp32", "beams": 1, "dropout": 0}
    return glotfit.train("translate", ROWS, model=model, out=out, max_steps=30, lr=5e-3, **options)


def answers(run, lang):
    return glotfit.load(run, precision="fp32").predict(TEXTS, target_lang=lang)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["t5", "mt5", "bart", "mbart", "mbart50", "m2m100", "nllb", "marian"])
def test_each_family_writes_the_runs_texts_in_each_language(encoder_decoder, tmp_path, without_torch, family):
    run = translator(encoder_decoder(family), tmp_path / "run")
    folder = glotfit.export(run, format="ctranslate2", out=tmp_path / "out", data=NEW_ROWS, trim=True)
    check = json.loads((folder / "export.json").read_text())["check"]
    assert int(check["agreement"].partition("%")[0]) >= 95
    assert check["scores"]["chrf"]["run"] > 0

    model = glotfit.load(folder)
    on_the_card = without_torch(folder, TEXTS, "outputs, generate(texts, notes['frames']['en-fr'])")
    # A translator makes one space of several, which only such a tiny model writes.
    on_the_card = [[re.sub(" +", " ", text) for text in texts] for texts in on_the_card]
    assert on_the_card == [model(TEXTS, target_lang=lang) for lang in ("de", "fr")]


@pytest.mark.slow
def test_a_summarizers_card_writes_the_exports_texts(encoder_decoder, tmp_path, without_torch):
    options = {"source": "en", "target": "de", "precision": "fp32", "max_steps": 30, "lr": 5e-3, "dropout": 0}
    run = glotfit.train("summarize", ROWS, model=encoder_decoder("t5"), out=tmp_path / "run", **options)
    folder = glotfit.export(run, format="ctranslate2", out=tmp_path / "out")
    (summaries,) = without_torch(folder, TEXTS, "outputs")
    assert any(summaries)
    assert summaries == glotfit.load(folder)(TEXTS)


def test_the_snippet_needs_no_torch_and_int8_is_smaller(encoder_decoder, tmp_path, without_torch):
    run = translator(encoder_decoder("m2m100"), tmp_path / "run")
    whole, small = (
        glotfit.export(run, format="ctranslate2", out=tmp_path / str(n), int8=n) for n in (False, True)
    )
    german, french = without_torch(whole, TEXTS, "outputs, generate(texts, notes['frames']['en-fr'])")
    assert german == answers(run, "de") != french == answers(run, "fr")
    assert (small / "model.bin").stat().st_size < 0.6 * (whole / "model.bin").stat().st_size
