"""A tiny run of each kind."""

import functools
import shutil

import pytest

import glotfit
from glotfit.tasks.embed.sentence import Recipe, write_recipe
from tests.serving import use_byte_vocabulary
from tests.support import TINY_LSTM
from tests.tiny import labelled_rows, parallel_rows, tagged_rows

MARKUP = "<img class=live src=x onerror=alert(1)>"


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(scope="session", autouse=True)
def no_download_of_openais_vocabulary():
    use_byte_vocabulary()


@pytest.fixture(scope="session")
def trained(encoder, encoder_decoder, tmp_path_factory):
    """Gives the run of this name."""
    folder = tmp_path_factory.mktemp("served")

    def classifier(out):
        run = glotfit.train(
            "classify", labelled_rows(80), out=out, model=encoder(), max_steps=4, max_length=20
        )
        glotfit.calibrate(run, target_precision=0.9, positive="loud")
        return run

    def lstm(out):
        rows = labelled_rows(60, labels=("calm", MARKUP, "صاخب"))
        return glotfit.train("classify", rows, out=out, max_length=20, **TINY_LSTM)

    def regression(out):
        rows = [{"text": row["text"], "label": 100 + len(row["text"]) / 7} for row in labelled_rows(40)]
        return glotfit.train("classify", rows, out=out, label_kind="regression", **TINY_LSTM)

    def pairs(out):
        rows = [row | {"reply": row["text"][::-1]} for row in labelled_rows(40)]
        return glotfit.train("classify", rows, out=out, text=["text", "reply"], **TINY_LSTM)

    def zero_or_one(out):
        rows = [{"text": row["text"], "toxic": int(row["label"] == "loud")} for row in labelled_rows(40)]
        return glotfit.train("classify", rows, out=out, label="toxic", **TINY_LSTM)

    def embedder(out):
        base = shutil.copytree(encoder(), folder / "base")
        write_recipe(Recipe(prompts={"query": "query: ", "document": "passage: "}), base, 32, 24)
        options = {"model": base, "max_steps": 1, "source_lang": "en", "target_lang": "de"}
        return glotfit.train("embed", parallel_rows(20), out=out, **options)

    def translator(out):
        rows = parallel_rows(48, langs=("en", "de", "fr"), longest=4)
        options = {"source_lang": "en", "target_lang": "de,fr", "precision": "fp32", "beams": 1, "dropout": 0}
        options |= {"model": encoder_decoder("m2m100"), "max_steps": 120, "lr": 5e-3, "valid": "none"}
        return glotfit.train("translate", rows, out=out, **options)

    def language_model(out):
        rows = [{"text": row["text"]} for row in labelled_rows(80)]
        return glotfit.train("lm", rows, out=out, hidden_size=8, embedding_size=8, max_steps=1)

    def tagger(out):
        return glotfit.train("tag", tagged_rows(100), out=out, **TINY_LSTM | {"max_steps": 30, "lr": 0.05})

    classifiers = classifier, lstm, regression, pairs, zero_or_one
    makers = {make.__name__: make for make in (*classifiers, embedder, translator, language_model, tagger)}
    return functools.cache(lambda name: makers[name](folder / name))
