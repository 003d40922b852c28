"""Our search against the library's `generate`."""

import json

import pytest

import glotfit
from glotfit.models.packed.incremental import IncrementalDecoder
from tests.tiny import parallel_rows

PAIR = {"source_lang": "en", "target_lang": "de", "precision": "fp32", "valid": "none"}
TEXTS = [row["en"] for row in parallel_rows(24, seed=5, longest=12)]


def half_trained(model, out, task="translate", **options):
    """Far enough to end its outputs, and unsure enough for beams to differ."""
    rows = [{"source": row["en"], "target": row["de"]} for row in parallel_rows(64)]
    return glotfit.train(task, rows, model=model, out=out, max_steps=25, lr=5e-3, **PAIR, **options)


@pytest.mark.parametrize("family", ["t5", "mt5", "bart", "mbart", "mbart50", "m2m100", "marian"])
def test_the_same_texts_as_the_library(encoder_decoder, tmp_path, family):
    run = half_trained(encoder_decoder(family), tmp_path, "summarize" if family == "bart" else "translate")
    ours, library = (glotfit.load(run, precision="fp32", plain=plain) for plain in (False, True))
    for options in ({"beams": 1}, {"beams": 4}, {"beams": 3, "max_output_length": 3}):
        assert ours.predict(TEXTS, **options) == library.predict(TEXTS, **options)


def test_finished_rows_leave_the_batch(encoder_decoder, tmp_path, monkeypatch):
    model, sizes, decode = (
        glotfit.load(half_trained(encoder_decoder(), tmp_path)),
        [],
        IncrementalDecoder.__call__,
    )
    monkeypatch.setattr(
        IncrementalDecoder, "__call__", lambda self, *a: sizes.append(len(a[0])) or decode(self, *a)
    )
    model.predict(TEXTS)
    assert sizes == sorted(sizes, reverse=True)
    assert sizes[0] == len(TEXTS) > sizes[-1]


@pytest.mark.parametrize(
    "edit",
    [{"min_new_tokens": 9}, {"bad_words_ids": [[16], [17], [18], [19]]}, {"eos_token_id": 40}],
    ids=str,
)
def test_edited_generation_settings_are_followed(encoder_decoder, tmp_path, edit):
    run = half_trained(encoder_decoder(), tmp_path)
    before, path = (
        glotfit.load(run, precision="fp32").predict(TEXTS),
        run.path / "model/generation_config.json",
    )
    path.write_text(json.dumps(json.loads(path.read_text()) | edit))
    ours, library = (
        glotfit.load(run, precision="fp32", plain=plain).predict(TEXTS) for plain in (False, True)
    )
    assert ours == library != before


@pytest.mark.pretrained
def test_t5_small(tmp_path):
    rows = [{"source": "A dog runs.", "target": "Ein Hund rennt."}, {"source": "Yes.", "target": "Ja."}]
    run = glotfit.train("translate", rows, model="google-t5/t5-small", out=tmp_path, max_steps=1, **PAIR)
    texts = ["Thanks.", "Two children play with a red ball in the garden behind the house.", "Where is it?"]
    ours, library = (
        glotfit.load(run, precision="fp32", plain=plain).predict(texts) for plain in (False, True)
    )
    assert ours == library
