import json

import pytest

from glotfit.data import LabelSpace, Row
from glotfit.errors import DataError


@pytest.fixture
def encoded(write, as_csv, load):
    """The label space of some label cells, and each cell's encoding."""

    def encoded(cells, header=("label",), **options):
        rows = [
            (f"text number {n}", *(cell if isinstance(cell, tuple) else [cell]))
            for n, cell in enumerate(cells)
        ]
        corpus = load(write("a.csv", as_csv(rows, ("text", *header))), **options)
        assert LabelSpace.from_dict(json.loads(json.dumps(corpus.labels.to_dict()))) == corpus.labels
        return corpus.labels, [corpus.labels.encode(row) for row in corpus.train]

    return encoded


def test_spellings_of_one_and_zero(encoded):
    space, values = encoded(["True", "TRUE", "1", "1.0", " 1 ", "1,0", "false", "0", "0.0", "１"])
    assert (space.kind, space.names, space.soft) == ("binary", ("0", "1"), False)
    assert values == [1, 1, 1, 1, 1, 1, 0, 0, 0, 1]


@pytest.mark.parametrize(
    "names",
    [
        ("no", "yes"),
        ("neg", "pos"),
        ("not hate", "hate"),
        ("ham", "spam"),
        ("-1", "1"),
        ("safe", "unsafe"),
        ("NOT", "HOF"),
        ("2", "10"),
        ("cat", "dog"),
        ("00", "01"),
    ],
)
def test_the_negative_label_comes_first(encoded, names):
    assert encoded(names[::-1])[0].names == encoded(names)[0].names == names


def test_classes_are_ordered_and_true_stays_a_word_among_others(encoded):
    assert encoded(["true", "10", "half-true", "9.0"])[0].names == ("9", "10", "half-true", "true")


def test_shares_of_raters(encoded):
    space, values = encoded(["0", "0.25", "0,5", "1"])
    assert (space.kind, space.names, space.soft) == ("binary", ("0", "1"), True)
    assert values == [[1, 0], [0.75, 0.25], [0.5, 0.5], [0, 1]]
    space, values = encoded([(0.5, 0), (0, 0.75), (1, 0.25)], header=("rude", "funny"))
    assert (space.kind, space.soft, values) == ("multilabel", True, [[0.5, 0], [0, 0.75], [1, 0.25]])


def test_shares_do_not_count_against_the_label_limit(encoded):
    assert encoded([n / 3000 for n in range(3000)], max_labels=10)[0].soft


@pytest.mark.parametrize(
    "cells", [["a|b", "b", "a", "c"], ["a, b", "b", "a", "c"], ["['a', 'b']", "['b']", "['a']", '["c"]']]
)
def test_several_labels_in_a_cell(encoded, cells):
    space, values = encoded(cells)
    assert (space.kind, space.names, values[:2]) == ("multilabel", ("a", "b", "c"), [[1, 1, 0], [0, 1, 0]])


def test_a_comma_inside_a_label_name_is_not_a_list(encoded):
    assert encoded(["Arts, crafts", "Sport", "Food, drink", "Sport"])[0].kind == "multiclass"


def test_lists_vectors_and_fasttext(write, load):
    def space_and_first(name, content):
        corpus = load(write(name, content))
        return corpus.labels.names, corpus.labels.encode(next(iter(corpus.train)))

    def records(*labels):
        return "".join(
            json.dumps({"text": f"text {n}", "labels": each}) + "\n" for n, each in enumerate(labels)
        )

    assert space_and_first("a.jsonl", records([7, 2], [], [5])) == (("2", "5", "7"), [1, 0, 1])
    assert space_and_first("b.jsonl", records([0, 1, 0], [1, 1, 0])) == (("0", "1", "2"), [0, 1, 0])
    assert space_and_first("c.txt", "__label__b __label__a one\n__label__c two\n") == (
        ("a", "b", "c"),
        [1, 1, 0],
    )


def test_label_columns_in_another_order_and_case(write, load):
    write("a.csv", "text,rude,funny\none two,1,0\nthree four,0,1\n")
    corpus = load("a.csv", test=[write("b.csv", "FUNNY,Text,Rude\n0,five six,1\n-1,seven,-1\n")])
    assert [corpus.labels.encode(row) for row in corpus.test] == [[1, 0]]


def test_a_label_that_the_space_lacks_encodes_as_none():
    assert LabelSpace("multiclass", ("a", "b", "c")).encode(Row("x", labels=("d",))) is None
    assert LabelSpace("multilabel", ("a", "b")).encode(Row("x", labels=("a", "d"))) is None


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["a", "a", "a"], "nothing to learn"),
        ([1, 2] * 1000 + [n * 1.37 for n in range(40)], "measurements.*\n.*--label-kind regression"),
        (["", ""], "label"),
    ],
)
def test_nothing_to_learn_is_an_error(encoded, cells, cause):
    with pytest.raises(DataError, match=cause):
        encoded(cells)
