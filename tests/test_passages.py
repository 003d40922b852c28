"""A very long text is divided into passages, which are tagged or translated one at a time."""

from itertools import pairwise

import pytest

from glotfit.data import Row
from glotfit.tasks.passages import PASSAGE_CHARACTERS, passage_bounds
from glotfit.tasks.seq2seq.outputs import Output
from glotfit.tasks.seq2seq.translation.pipeline import Pipeline


@pytest.mark.parametrize(
    ("unit", "end"),
    [
        ("One line.\nAnd more. " * 20 + "\n\n", "\n\n"),
        ("Ask Dr. Lee about\nthe parcel. ", "parcel. "),
        ("今日は晴れです。", "。"),
        ("word ", " "),
        ("e\u0301\u0301", "\u0301\u0301"),
    ],
)
def test_passages_cover_the_text_and_end_at_the_best_place(unit, end):
    text = unit * (45_000 // len(unit))
    bounds = list(passage_bounds(text))
    assert "".join(text[start:last] for start, last in bounds) == text
    assert all(0 < last - start <= PASSAGE_CHARACTERS for start, last in bounds)
    assert all(text[:last].endswith(end) for (_, last), _ in pairwise(bounds))


def translated(text, translate, splits=True):
    """The translation, and the most sentences that the model was given at once."""
    batches = []

    def generate(rows, retry):
        batches.append(len(rows))
        return [Output(translate(row.text), 1, unfinished=False) for row in rows]

    pipeline = Pipeline(
        generate,
        lambda rows: [len(row.text) > 200 for row in rows],
        splits,
        marks=True,
        verifies=True,
        tolerated=frozenset(),
        limit_is_chosen=False,
        divides_unfinished=True,
        deepest_choice=4,
    )
    (output,) = pipeline.translate([Row(text, "en", target_lang="de")])
    return output.text, max(batches)


@pytest.mark.parametrize("splits", [True, False])
def test_a_long_text_keeps_its_layout_and_its_code(splits):
    code = "```\n" + "keep = this.\n\n" * 200 + "```"
    part = "  The cat sleeps at %s.\n\n" * 150 + code + "\n"
    text, most_sentences = translated(part * 9, str.upper, splits)
    assert text == ("  THE CAT SLEEPS AT %s.\n\n" * 150 + code + "\n") * 9
    assert most_sentences <= 450


def test_passages_without_spaces_between_them_gain_one_in_translation():
    text, _ = translated("今日は晴れです。" * 3000, lambda _: "It is sunny.")
    assert text == " ".join(["It is sunny."] * 3000)
