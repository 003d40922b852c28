"""Flair's files. GLOTFIT_FLAIR_PYTHON names a Python that has Flair, for the tests against the real one."""

import json
import os
import subprocess

import numpy as np
import pytest
import torch

import glotfit
from tests.support import weights
from tests.tiny import labelled_rows

SMALL = {"hidden_size": 16, "embedding_size": 8, "max_steps": 3, "valid": "none", "precision": "fp32"}
WORDS = ["grün", "cat", "好", "runs"]
VECTORS = """
import json, sys
from flair.data import Dictionary, Sentence
from flair.embeddings import FlairEmbeddings
from flair.models import LanguageModel

words, own, *exports = sys.argv[1:]
dictionary = Dictionary()
for character in "\\n abcdefghijklmnopqrstuvwxyzü":
    dictionary.add_item(character)
LanguageModel(dictionary, False, hidden_size=12, nlayers=2, nout=5).save(own)
found = []
for path in (own, *exports):
    sentence = Sentence(words.split())
    FlairEmbeddings(path).embed(sentence)
    found.append([token.embedding.tolist() for token in sentence])
print(json.dumps(found))
"""


@pytest.fixture
def train(tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(row["text"] for row in labelled_rows(60)))
    return lambda name, **options: glotfit.train("lm", tmp_path / "text.txt", out=tmp_path / name, **options)


@pytest.mark.parametrize(("backward", "name"), [(False, "forward.pt"), (True, "backward.pt")])
def test_an_export_can_be_trained_further(train, tmp_path, backward, name):
    run = train("first", backward=backward, cell="gru", projection_size=5, **SMALL)
    path = glotfit.export(run, format="flair", out=tmp_path / "flair")
    assert path == tmp_path / "flair" / name
    torch.testing.assert_close(weights(train("second", model=path, lr=1e-12, max_steps=1)), weights(run))


def test_a_pickles_code_is_never_run(train, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for zipped in (True, False):
        torch.save({"dictionary": MakesFolder()}, tmp_path / "lm.pt", _use_new_zipfile_serialization=zipped)
        with pytest.raises(glotfit.ModelError, match=r"asks to run \w+\.mkdir"):
            train("run", model=tmp_path / "lm.pt")
    assert not (tmp_path / "made").exists()


def test_only_character_language_models_are_exported(train, classify, tmp_path):
    for run, message in (
        (classify(), "for language models"),
        (train("w", level="word", **SMALL), "--level char"),
    ):
        with pytest.raises(glotfit.SettingsError, match=message):
            glotfit.export(run, format="flair", out=tmp_path / "flair")


@pytest.mark.skipif(not os.environ.get("GLOTFIT_FLAIR_PYTHON"), reason="GLOTFIT_FLAIR_PYTHON is not set")
def test_real_flair_gives_the_same_vectors_in_both_directions_of_exchange(train, tmp_path):
    runs = [train("f", **SMALL), train("b", backward=True, cell="gru", projection_size=5, **SMALL)]
    paths = [tmp_path / "own.pt", *(glotfit.export(run, format="flair", out=tmp_path) for run in runs)]
    command = [os.environ["GLOTFIT_FLAIR_PYTHON"], "-c", VECTORS, " ".join(WORDS), *paths]
    theirs = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])
    runs.insert(0, train("continued", model=paths[0], lr=1e-12, max_steps=1))
    for run, expected in zip(runs, theirs, strict=True):
        np.testing.assert_allclose(glotfit.load(run).word_vectors([WORDS])[0], expected, atol=1e-5)
