from pathlib import Path

import pytest

import glotfit
from glotfit.tasks.seq2seq.outputs import DAMAGE, Output
from glotfit.tasks.seq2seq.predictor import Seq2SeqPredictor


class Scripted:
    """A real model with a function from text to text for its network. `read` is what that was given."""

    def __init__(self, model, monkeypatch):
        self.model = model
        self.monkeypatch = monkeypatch
        self.write = str.upper
        self.read = []
        self.most_words = None  # of an output

    def outputs(self, rows, *others):
        self.read += [row.text for row in rows]
        texts = [self.write(row.text) for row in rows]
        kept = [" ".join(text.split(" ")[: self.most_words]) for text in texts]
        return [Output(own, tokens=1, unfinished=own != text) for own, text in zip(kept, texts, strict=True)]

    def trust(self):
        """Take its outputs as they are, even a copy of the source or one with symbols of its own."""
        predictor = self.model._loaded.predictor
        rules = predictor.text_rules.model_copy(update={"tolerated": tuple(DAMAGE)})
        self.monkeypatch.setattr(predictor, "text_rules", rules)

    def __call__(self, text, **options):
        return self.model([text], **{"source_lang": "en", "target_lang": "de"} | options)[0]

    def file(self, name, content, out=None, **options):
        """The text of the translated file."""
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        out = Path(out or f"out{Path(name).suffix}")
        self.model.predict(Path(name), out=out, **{"source_lang": "en", "target_lang": "de"} | options)
        return out.read_bytes().decode()


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def untrained_translator(encoder_decoder):
    return glotfit.load(encoder_decoder("t5"), task="translate")


@pytest.fixture
def script(monkeypatch):
    def script(model):
        scripted = Scripted(model, monkeypatch)
        monkeypatch.setattr(Seq2SeqPredictor, "outputs", scripted.outputs)
        return scripted

    return script


@pytest.fixture
def translator(script, untrained_translator):
    """It writes in capitals, unless a test sets `write`."""
    return script(untrained_translator)
