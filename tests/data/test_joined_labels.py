"""Several labels in one cell, and the flags that say how labels are read."""

import json
import random

import pytest

from glotfit.config.data import DataOptions
from glotfit.data import LabelSpace, load_split
from glotfit.errors import DataError, SettingsError
from glotfit.tasks import task_spec

LISTS = [["price"], ["delivery", "price"], ["quality"], ["delivery"], ["price", "quality"]]


@pytest.fixture
def column(write, as_csv):
    def column(cells, name="a.csv"):
        return write(name, as_csv([(f"text number {n} of {name}", cell) for n, cell in enumerate(cells)]))

    return column


@pytest.fixture
def scored(tmp_path):
    """Each row's labels, as `evaluate` reads them for a model that was trained on `corpus`."""

    def scored(corpus, name, **options):
        stored = LabelSpace.from_dict(json.loads(json.dumps(corpus.labels.to_dict())))
        split, _ = load_split(
            task_spec("classify").data_spec(),
            [name],
            DataOptions.parse(options),
            labels=stored,
            trained_columns=corpus.columns,
            workdir=tmp_path,
        )
        return [row.labels for row in split]

    return scored


@pytest.mark.parametrize(
    "join",
    [
        *(
            mark.join
            for mark in ["#", " ", "|", "; ", ", ", " / ", "+", "&", "\n", "\t", "||", "::", "-", "、"]
        ),
        " and ".join,
        lambda labels: "{" + ",".join(labels) + "}",
        lambda labels: "[" + ", ".join(labels) + "]",
        lambda labels: str(tuple(labels)),
        lambda labels: " ".join("#" + label for label in labels),
    ],
)
def test_whatever_joins_them(column, load, finding, join):
    corpus = load(column(map(join, LISTS)))
    assert [list(row.labels) for row in corpus.train] == LISTS
    assert "--label-separator none" in finding(corpus, "joined by").message


@pytest.mark.parametrize(
    "names",
    [
        ["very good", "good", "bad", "very bad"],
        ["agree", "disagree", "strongly agree", "strongly disagree", "neither agree nor disagree"],
        ["World", "Sports", "Sci/Tech", "Home & Kitchen"],
        ["true", "false", "half-true", "mostly-true"],
        [
            f"{thing}#{aspect}"
            for thing in ("FOOD", "DRINKS", "ROOM")
            for aspect in ("QUALITY", "PRICE", "STYLE")
        ],
        ["Yes", "No", "Yes, somewhat", "No, not at all"],
        ["Berlin, Germany", "Munich, Germany", "Paris, France", "Lyon, France"],
        ["balance", "bill_balance", "time", "cook_time", "order", "order_status"],
        ["home", "home > garden", "home > garden > tools", "sport", "sport > tennis"],
        ["1", "2", "3", "1-2", "2-3"],
        ["1,5", "2,5", "3", "4"],
        ["(0, 5)", "(5, 9)", "(9, 20)"],
    ],
)
def test_class_names_stay_whole_and_draw_no_remark(column, load, names):
    corpus = load(column(names))
    remarks = [finding for finding in corpus.findings if "--label-kind regression" not in finding.message]
    assert (set(corpus.labels.names), corpus.labels.kind, remarks) == (set(names), "multiclass", [])


@pytest.mark.parametrize("mark", ["|", ", "])
def test_a_name_with_a_comma_inside_a_list(column, load, mark):
    lists = [["Arts, crafts"], ["Sport"], ["Food"], ["Arts, crafts", "Sport"], ["Food", "Sport"]]
    assert [list(row.labels) for row in load(column(map(mark.join, lists))).train] == lists


@pytest.mark.parametrize("mark", [" ", "|", "#", ","])
def test_a_long_tail_of_tags(column, load, mark):
    rng = random.Random(0)
    tags = [a + b for a in "abcdefghijklmnopqrst" for b in "abcdefghijklmnopqrst"]
    weights = [1 / rank for rank in range(1, len(tags) + 1)]
    lists = [list(dict.fromkeys(rng.choices(tags, weights, k=rng.randint(1, 5)))) for _ in range(400)]
    assert [list(row.labels) for row in load(column(map(mark.join, lists))).train] == lists


@pytest.mark.parametrize(
    "cells", [["good", "bad", "good/bad"], ["good"] * 1000 + ["bad"] * 1000 + ["ok", "good/ok", "ok/bad"]]
)
def test_a_doubtful_case_is_asked_about_and_the_flag_settles_it(column, load, cells):
    name = column(cells)
    with pytest.raises(DataError, match="--label-separator / "):
        load(name)
    assert load(name, label_separator="/").labels.kind == "multilabel"
    assert load(name, label_separator="none").labels.kind == "multiclass"


@pytest.mark.parametrize(
    ("cells", "options", "kind", "names"),
    [
        (["a|b", "a", "b"], {"label_separator": "none"}, "multiclass", ("a", "a|b", "b")),
        (["a|b", "a", "b"], {"label_kind": "multiclass"}, "multiclass", ("a", "a|b", "b")),
        (["a b", "c d"], {"label_separator": "space"}, "multilabel", ("a", "b", "c", "d")),
        (["a;b", "c;d"], {"label_kind": "multilabel"}, "multilabel", ("a", "b", "c", "d")),
        (["a", "b"], {"label_kind": "multilabel"}, "multilabel", ("a", "b")),
        (["a", "b"], {"label_kind": "multiclass"}, "multiclass", ("a", "b")),
        (["0", "0.5", "1"], {"label_kind": "multiclass"}, "multiclass", ("0", "0.5", "1")),
        (["a", "", "b"], {"empty_labels": "none"}, "multilabel", ("a", "b")),
        (["1", "", "0"], {"empty_labels": "none"}, "multilabel", ("0", "1")),
    ],
)
def test_the_flags_override(column, load, cells, options, kind, names):
    corpus = load(column(cells), **options)
    assert (corpus.labels.kind, corpus.labels.names, corpus.rows) == (kind, names, len(cells))
    assert None not in map(corpus.labels.encode, corpus.train)


def test_columns_of_flags_as_classes_or_with_blanks(write, load):
    name = write("a.csv", "text,cat,dog\none two,1,0\nthree four,0,1\nfive six,,1\n")
    classes = load(name, label_kind="multiclass")
    assert ([classes.labels.encode(row) for row in classes.train], classes.skipped) == ([0, 1], 1)
    blanks = load(name, empty_labels="none")
    assert [blanks.labels.encode(row) for row in blanks.train] == [[1, 0], [0, 1], [0, 1]]


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["a", "b", "c"], {"label_kind": "binary"}, "needs two labels, but there are 3"),
        (["['a']", "['a', 'b']"], {"label_kind": "multiclass"}, "line 3: the row has several labels"),
        (["a", "b"], {"label_kind": "binary", "label_separator": "#"}, "--label-separator"),
        (["a", "b"], {"label_kind": "multiclass", "empty_labels": "none"}, "--empty-labels"),
    ],
)
def test_a_kind_that_does_not_fit_is_refused(column, load, cells, options, message):
    with pytest.raises((DataError, SettingsError), match=message):
        load(column(cells), **options)


def test_a_model_reads_other_data_as_it_read_its_own(column, load, scored):
    joined = load(column(["a@b", "c@d", ""]), label_separator="@", empty_labels="none")
    other = column(["a@d", "", "c"], "b.csv")
    assert scored(joined, other) == [("a", "d"), (), ("c",)]
    assert scored(joined, other, empty_labels="skip") == [("a", "d"), ("c",)]
    assert scored(joined, column(["b;c"], "c.csv")) == [("b", "c")]
    whole = load(column(["a|b", "a", "b"]), label_kind="multiclass")
    assert scored(whole, "a.csv") == [("a|b",), ("a",), ("b",)]


def test_a_name_with_a_comma_is_known_in_data_to_score(column, load, scored):
    corpus = load(column(["['Arts, crafts', 'Sport']", "['Food']"]))
    other = column(["Arts, crafts", "Food, Arts, crafts"], "b.csv")
    assert scored(corpus, other) == [("Arts, crafts",), ("Food", "Arts, crafts")]


@pytest.mark.parametrize(
    ("first", "second"),
    [(["good", "bad"], ["0", "1"]), (["1", "5"], ["0.25", "0.5"]), (["3", "4"], ["good", "bad"])],
)
def test_files_with_different_kinds_of_label_do_not_merge(column, load, first, second):
    with pytest.raises(DataError, match=r"(?s)disagree on the label.*a\.csv.*b\.csv"):
        load(column(first), column(second, "b.csv"))


@pytest.mark.parametrize(
    ("first", "second"),
    [(["good"], ["bad"]), (["0", "1"], ["True", "False"]), (["0", "1"], ["0.5"]), (["0", "1"], ["1", "2"])],
)
def test_files_with_one_kind_of_label_do(column, load, first, second):
    corpus = load(column(first), column(second, "b.csv"))
    assert (corpus.rows, corpus.findings) == (len(first + second), [])


def test_files_with_no_label_in_common_are_asked_about(column, load, finding):
    with pytest.raises(DataError, match=r"(?s)no label in common.*--label-kind multiclass"):
        load(column(["good", "bad"]), column(["pos", "neg"], "b.csv"))
    corpus = load("a.csv", "b.csv", label_kind="multiclass")
    assert finding(corpus, "none of those in a.csv").level == "warning"
