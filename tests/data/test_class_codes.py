"""Columns of numbers that carry their names, as Hugging Face's ClassLabel does."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import glotfit
from glotfit.data import LabelSpace

NAMES = ["world", "sport", "art"]


@pytest.fixture
def parquet():
    def parquet(codes, names=NAMES, name="a.parquet"):
        feature = {"_type": "ClassLabel", "names": names}
        if isinstance(codes[0], list):
            feature = {"_type": "Sequence", "feature": feature}
        info = {"info": {"features": {"text": {"_type": "Value", "dtype": "string"}, "label": feature}}}
        texts = [f"text number {n} of {name}" for n in range(len(codes))]
        table = pa.table({"text": texts, "label": codes}, metadata={"huggingface": json.dumps(info)})
        pq.write_table(table, name)
        return name

    return parquet


def encoded(corpus, split):
    return [corpus.labels.encode(row) for row in split]


def test_the_names_are_the_labels_in_the_order_of_their_numbers(parquet, load, finding):
    corpus = load(parquet([2, 0, -1, 1, 7]))
    assert (corpus.labels.names, encoded(corpus, corpus.train)) == (tuple(NAMES), [2, 0, 1])
    assert (finding(corpus, "is -1").lines, finding(corpus, "not one of").lines) == ([3], [5])


def test_the_numbers_stay_valid(parquet, load):
    labels = LabelSpace.from_dict(load(parquet([2, 0])).labels.to_dict())
    assert [labels.position(label) for label in ("art", "2", "0", "1")] == [1, 1, 0, None]
    assert (labels.as_in_data("art"), LabelSpace("binary", ("a", "b")).as_in_data("b")) == ("2", "b")


def test_names_that_are_numbers_win_over_codes(parquet, load):
    corpus = load(parquet([0, 1, 2], ["1", "2", "3"]), test=[parquet([0, 2], ["3", "2", "1"], "b.parquet")])
    assert (corpus.labels.names, encoded(corpus, corpus.test)) == (("1", "2", "3"), [2, 0])


def test_lists_of_codes_are_not_taken_for_vectors(parquet, load):
    corpus = load(parquet([[0, 1], [1, 0]] * 2 + [[1, 1]]))
    assert corpus.label_counts == {"world": 4, "sport": 5}


def test_naming_the_classes_holds_out_the_same_rows(parquet, write, as_csv, load):
    codes = [0] * 30 + [1] * 50 + [2] * 20
    plain = write("a.csv", as_csv([(f"text number {n} of a.parquet", code) for n, code in enumerate(codes)]))
    named, numbered = (load(name, valid=[]) for name in (parquet(codes), plain))
    assert [row.text for row in named.valid] == [row.text for row in numbered.valid]


def test_a_file_of_bare_numbers_goes_with_one_of_names(parquet, write, as_csv, load):
    named = parquet([0, 1, 2])
    bare = write("a.csv", as_csv([("one more", 2), ("and another", 0), ("the last", 1)]))
    corpus = load(named, test=[bare])
    assert encoded(corpus, corpus.test) == [2, 0, 1]
    assert load(named, bare).label_counts == dict.fromkeys(NAMES, 2)
    corpus = load(bare, test=[named])
    assert (corpus.labels.names, encoded(corpus, corpus.test)) == (("0", "1", "2"), [0, 1, 2])
    assert load(bare, named).label_counts == dict.fromkeys("012", 2)


def test_other_names_are_matched_by_number_with_a_warning(parquet, load, finding):
    corpus = load(parquet([0, 1, 2]), test=[parquet([2, 1], ["L0", "L1", "L2"], "b.parquet")])
    assert (encoded(corpus, corpus.test), finding(corpus, "by their numbers").level) == ([2, 1], "warning")


def test_a_split_of_minus_ones_is_not_scored(parquet, write, as_csv, load, finding):
    numbers = write("a.csv", as_csv([("one more", 1), ("and another", 0)]))
    hidden = write("b.csv", as_csv([("a third", -1), ("a fourth", -1)]))
    for train, test in [(parquet([0, 1]), parquet([-1, -1], name="b.parquet")), (numbers, hidden)]:
        corpus = load(train, test=[test])
        assert (corpus.test, finding(corpus, "not scored").file) == (None, test)


@pytest.mark.slow
def test_a_run_takes_numbers_in_flags_and_writes_them_in_submissions(parquet, write, tmp_path):
    tiny = {"model": "lstm", "hidden_size": 8, "embedding_size": 8, "max_steps": 2}
    glotfit.train("classify", parquet([0, 1, 2] * 10), class_weights={"2": 3}, out="run", **tiny)
    model = glotfit.load("run")
    name = model(["text number 1"])[0]["prediction"]
    model.predict(tmp_path / write("b.csv", "id,text\n7,text number 1\n"), out="out.csv", submission=True)
    assert (tmp_path / "out.csv").read_text().split() == ["id,label", f"7,{NAMES.index(name)}"]
