"""Labels as people give them: in a file of their own, as marks in columns, or beside a conversation."""

import shutil

import pytest

from glotfit.errors import DataError
from tests.data.samples import PAIRS, ROWS, TEXTS, json_lines


def doccano_file(labels, first_id=0):
    rows = enumerate(zip(TEXTS, labels, strict=True), first_id)
    return json_lines([{"id": n, "text": text, "label": given, "Comments": []} for n, (text, given) in rows])


def test_doccano_with_a_file_for_each_annotator(write, load, finding):
    labels = [[label] for _, label in ROWS]
    write("out/admin.jsonl", doccano_file([[]] * 6))
    write("out/ann.jsonl", doccano_file([["other"], *labels[1:]]))
    write("out/bob.jsonl", doccano_file(labels))
    write("out/eve.jsonl", doccano_file([*labels[:5], []]))
    for data in ("out", shutil.make_archive("out", "zip", "out")):
        corpus = load(data)
        assert [(row.text, *row.labels) for row in corpus.train] == ROWS
        assert finding(corpus, "disagree").lines == [1]


def test_doccano_files_with_other_texts_are_concatenated(write, labelled):
    for first_id in (0, 10):
        write(f"out/{first_id}.jsonl", doccano_file([[label] for _, label in ROWS], first_id))
    assert labelled("out") == ROWS * 2


@pytest.mark.parametrize("mark", ["x", "X", "1", "✓"])
def test_columns_with_a_mark_for_each_label(write, as_csv, load, mark):
    rows = [[text, mark * (n < 4), mark * (n in (3, 4))] for n, text in enumerate(TEXTS)]
    with pytest.raises(DataError, match=r"(?s)line 7: .*--empty-labels none"):
        load(write("a.csv", as_csv(rows, ["text", "late", "torn"])))
    assert load("a.csv", empty_labels="skip").label_counts == {"late": 4, "torn": 2}
    assert load("a.csv", empty_labels="none").rows == 6


def test_a_category_beside_a_conversation_costs_no_exchange(write, pairs):
    messages = []
    for question, answer in PAIRS:
        messages += [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    write("a.jsonl", json_lines([{"messages": messages, "category": "Chat"}]))
    assert [row[1:] for row in pairs("a.jsonl")] == PAIRS
