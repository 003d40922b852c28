"""The model that each task starts from, where the user names none."""

import pytest

import glotfit
from glotfit.config.models import DEFAULT_ENCODER, DEFAULT_RETRIEVER, DEFAULT_TAGGER
from glotfit.models.loading import hub
from tests.tiny import parallel_rows, tagged_rows

ROWS = parallel_rows(8, longest=4)


def pairs(source, target, times=1, **more):
    return [{source: row["en"], target: " ".join([row["de"]] * times), **more} for row in ROWS]


class Asked(Exception):
    pass


@pytest.mark.parametrize(
    ("task", "rows", "options", "expected"),
    [
        ("tag", tagged_rows(8), {}, DEFAULT_TAGGER),
        ("tag", tagged_rows(8), {"preset": "fast"}, DEFAULT_ENCODER),
        ("embed", pairs("source", "target", times=3), {}, DEFAULT_ENCODER),
        ("embed", pairs("source", "target", times=9), {}, DEFAULT_RETRIEVER),
        ("embed", pairs("Question", "Answer"), {}, DEFAULT_RETRIEVER),
        ("embed", pairs("source", "target"), {"corpus": [{"text": "red cat"}]}, DEFAULT_RETRIEVER),
        ("embed", pairs("question", "answer"), {"teacher": "some/teacher"}, DEFAULT_ENCODER),
    ],
)
def test_the_start_suits_the_task_and_its_rows(task, rows, options, expected, tmp_path, monkeypatch):
    def locate(name, *arguments, **keywords):
        raise Asked(name)

    monkeypatch.setattr(hub, "locate", locate)
    with pytest.raises(Asked, match=expected):
        glotfit.train(task, rows, out=tmp_path / "run", valid="none", **options)
