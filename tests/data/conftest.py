"""Fixtures for the data layer. The sample rows are model-written and model-labelled."""

import csv
import io
import os
from pathlib import Path

import pytest

from glotfit.config.data import DataOptions
from glotfit.data import load_corpus, read_inputs
from glotfit.tasks import task_spec

REVIEWS = [
    ("The soup was cold, and the waiter shrugged.", "neg"),
    ('A "small" portion that fed three of us.', "pos"),
    ("Schöne Aussicht; das Frühstück kam pünktlich.", "pos"),
    ("Nobody answered the phone all week.", "neg"),
    ("It's the best bakery in town", "pos"),
    ("La chambre était bruyante et sale.", "neg"),
    ("Quick delivery | well packed", "pos"),
    ("El pedido llegó roto otra vez.", "neg"),
]


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def reviews():
    return list(REVIEWS)


@pytest.fixture
def write():
    """Writes text or bytes exactly as given, and returns the path."""

    def write(name, content, encoding="utf-8"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return name

    return write


@pytest.fixture
def as_csv():
    def as_csv(rows, header=("text", "label"), **dialect):
        buffer = io.StringIO()
        csv.writer(buffer, **{"lineterminator": "\n", **dialect}).writerows(
            [header, *rows] if header else rows
        )
        return buffer.getvalue()

    return as_csv


@pytest.fixture
def load(tmp_path):
    """Loads a corpus; unless `valid` is given, every row stays in `train`."""

    def load(*data, task="classify", valid=("none",), test=(), seed=0, folds=None, **options):
        options = DataOptions.parse(options)
        return load_corpus(
            task_spec(task).data_spec(),
            data,
            options,
            valid=valid,
            test=test,
            seed=seed,
            folds=folds,
            workdir=tmp_path / ".work",
        )

    return load


@pytest.fixture
def labelled(load):
    """The (text, label name) of every row."""

    def labelled(*data, **options):
        corpus = load(*data, **options)
        return [(row.text, corpus.labels.names[corpus.labels.encode(row)]) for row in corpus.train]

    return labelled


@pytest.fixture
def pairs(load):
    """The (language key, source, target) of every row."""

    def pairs(*data, task="translate", **options):
        return [(row.key, row.text, row.targets[0]) for row in load(*data, task=task, **options).train]

    return pairs


@pytest.fixture
def inputs():
    def inputs(*data, task="classify", keep=(), trained=None, notify=lambda finding: None, **options):
        options = DataOptions.parse(options)
        return list(
            read_inputs(
                task_spec(task).data_spec(), data, options, keep=keep, trained_columns=trained, notify=notify
            )
        )

    return inputs


@pytest.fixture
def finding():
    """The one finding whose message holds some words."""

    def finding(corpus, words):
        found = [each for each in corpus.findings if words in each.message]
        assert len(found) == 1, [each.message for each in corpus.findings]
        return found[0]

    return finding


@pytest.fixture
def public_data():
    folder = os.environ.get("GLOTFIT_DATA")
    if not folder:
        pytest.skip("GLOTFIT_DATA does not name the folder of public data sets")
    return Path(folder)
