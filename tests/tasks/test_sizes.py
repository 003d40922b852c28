"""A size that cannot fit in memory is refused before anything is allocated."""

from types import SimpleNamespace

import psutil
import pytest
from torch import nn

import glotfit
from glotfit.tasks.sizes import recurrent_weights
from tests.tiny import labelled_rows, parallel_rows

ROWS = labelled_rows(20)
TINY = {"model": "lstm", "hidden_size": 4, "embedding_size": 4, "max_steps": 1, "valid": "none"}
PAIR = {"source_lang": "en", "target_lang": "de", "max_steps": 1, "valid": "none"}


@pytest.mark.parametrize(("cell", "layers", "directions"), [("lstm", 1, 1), ("lstm", 3, 2), ("gru", 2, 1)])
def test_the_count_of_weights_is_torchs(cell, layers, directions):
    network = getattr(nn, cell.upper())(5, 7, layers, bidirectional=directions == 2)
    expected = sum(weight.numel() for weight in network.parameters())
    assert recurrent_weights(cell, 5, 7, layers, directions) == expected


@pytest.mark.parametrize(
    ("task", "name", "size"),
    [
        ("classify", "hidden_size", 10**6),
        ("classify", "hidden_size", 10**30),
        ("classify", "embedding_size", 10**12),
        ("classify", "layers", 10**6),
        ("lm", "hidden_size", 10**6),
        ("lm", "embedding_size", 10**12),
        ("lm", "projection_size", 10**12),
        ("lm", "layers", 10**6),
    ],
)
def test_a_network_that_is_too_large(tmp_path, task, name, size):
    with pytest.raises(glotfit.SettingsError, match="--" + name.replace("_", "-")):
        glotfit.train(task, ROWS, out=tmp_path / "run", **TINY | {name: size})
    assert not (tmp_path / "run").exists()


def test_a_sequence_that_is_too_long(tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=20_000))
    with pytest.raises(glotfit.SettingsError, match="Lower --sequence-length"):
        glotfit.train("lm", ROWS * 3, out=tmp_path / "run", sequence_length=10**6, **TINY)


@pytest.mark.parametrize(
    ("task", "name"),
    [
        ("classify", "vocabulary_size"),
        ("classify", "batch_size"),
        ("classify", "max_length"),
        ("lm", "sequence_length"),
        ("lm", "max_sequence_length"),
    ],
)
def test_a_limit_that_the_data_never_reaches_costs_nothing(tmp_path, task, name):
    run = glotfit.train(task, ROWS, out=tmp_path / "run", **TINY | {name: 10**12})
    assert run.metrics["train"]["steps"] == 1


def test_a_search_that_is_too_wide_or_too_long(encoder_decoder, tmp_path):
    options = PAIR | {"model": encoder_decoder("bart"), "out": tmp_path / "run"}
    for name in ("beams", "max_output_length"):
        with pytest.raises(glotfit.SettingsError, match="--" + name.replace("_", "-")):
            glotfit.train("translate", parallel_rows(4), **options | {name: 10**12})
        assert not (tmp_path / "run").exists()
    model = glotfit.load(glotfit.train("translate", parallel_rows(4), **options))
    with pytest.raises(glotfit.SettingsError, match="--beams"):
        model(["red"], beams=10**12)
