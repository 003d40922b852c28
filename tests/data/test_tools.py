"""The exports of labelling tools, chat, SQuAD and the classes of Hugging Face data sets."""

import csv
import io
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from glotfit.data import stage
from glotfit.errors import DataError
from tests.data import samples
from tests.data.samples import (
    LABELLED,
    PAIRS,
    ROWS,
    choice,
    json_lines,
    label_studio_row,
    label_studio_task,
    messages,
    verdict,
)
from tests.data.test_readers import read


def rows_of(corpus):
    return [(row.text, *row.labels) for row in corpus.train]


def test_label_studio_skips_and_votes(write, load, inputs, finding):
    tasks = [
        *LABELLED["label studio"],
        label_studio_task(10, "Still open"),
        label_studio_task(11, "Was skipped", choice("good", was_cancelled=True)),
        label_studio_task(12, "Two to one", choice("good"), choice("bad"), choice("bad")),
        label_studio_task(13, "A tie", choice("good"), choice("bad")),
        label_studio_task(
            14, "Was reviewed", choice("bad"), choice("bad"), choice("good", ground_truth=True)
        ),
    ]
    corpus = load(write("a.json", "[\n" + ",\n".join(map(json.dumps, tasks)) + "\n]"))
    assert rows_of(corpus) == [*ROWS, ("Two to one", "bad"), ("Was reviewed", "good")]
    lines = [
        finding(corpus, words).lines for words in ("is open", "cancelled", "majority's", "no answer has")
    ]
    assert (lines, corpus.skipped) == ([[8], [9], [10], [11]], 3)
    assert not any("total_annotations" in each.message for each in corpus.findings)
    assert [row.text for row in inputs("a.json")] == [task["data"]["text"] for task in tasks]


def test_an_export_that_nobody_has_annotated(write, load):
    with pytest.raises(DataError, match="is open"):
        load(write("a.json", json.dumps([label_studio_task(n, text) for n, (text, _) in enumerate(ROWS)])))


def test_the_annotation_wins_over_a_label_in_the_data(write, labelled):
    tasks = [{**task, "data": {**task["data"], "label": "old"}} for task in LABELLED["label studio"]]
    assert labelled(write("a.json", json.dumps(tasks))) == ROWS


@pytest.mark.parametrize("tool", ["label studio", "argilla"])
def test_long_names_of_classes_that_hardly_repeat(write, labelled, tool):
    rows = [(text, f"Payment by card declined, case {n % 5}") for n, text in enumerate(samples.TEXTS)]
    records = [label_studio_task(n, text, choice(label)) for n, (text, label) in enumerate(rows)]
    if tool == "argilla":
        records = [samples.argilla_record(text, label) for text, label in rows]
    assert labelled(write("a.json", json.dumps(records))) == rows


def test_several_questions_are_a_choice(write, load, labelled):
    def both(label, number):
        return {"result": choice(label)["result"] + choice("ab"[number // 3], name="shelf")["result"]}

    write(
        "a.json",
        json.dumps([label_studio_task(n, text, both(label, n)) for n, (text, label) in enumerate(ROWS)]),
    )
    with pytest.raises(DataError, match=r"(?s)mood.*shelf.*--label"):
        load("a.json")
    assert labelled("a.json", label="mood") == ROWS


def test_label_studio_translations_and_spans(write, load, pairs):
    def result(name, value):
        return {"result": [{"from_name": name, "value": value}]}

    tasks = [
        label_studio_task(n, f"{a} right now", result("de", {"text": [f"{b} und zwar jetzt"]}))
        for n, (a, b) in enumerate(PAIRS)
    ]
    assert pairs(write("a.json", json.dumps(tasks)))[0][1:] == (
        "Open the page right now",
        "Seite öffnen und zwar jetzt",
    )
    span = result("label", {"start": 4, "end": 8, "text": "lamp", "labels": ["ITEM"]})
    with pytest.raises(DataError, match="span"):
        load(
            write(
                "b.json", json.dumps([label_studio_task(n, text, span) for n, (text, _) in enumerate(ROWS)])
            )
        )


@pytest.mark.parametrize("container", ["json", "csv"])
def test_label_studio_with_a_row_for_each_annotation(write, load, finding, container):
    rows = [
        *LABELLED["label studio, min"],
        label_studio_row(10, "Has both", {"choices": ["good", "bad"]}),
        *(label_studio_row(11, "Two to one", label, n) for n, label in enumerate(["good", "bad", "bad"])),
        {"id": 12, "text": "Still open", "annotator": None, "annotation_id": None},
    ]
    content = json.dumps(rows)
    if container == "csv":
        writer = csv.DictWriter(buffer := io.StringIO(), sorted(rows[0]))
        writer.writeheader()
        writer.writerows(
            {key: json.dumps(v) if isinstance(v, dict) else v for key, v in row.items()} for row in rows
        )
        content = buffer.getvalue()
    corpus = load(write("export", content))
    assert rows_of(corpus) == [*ROWS, ("Has both", "good", "bad"), ("Two to one", "bad")]
    assert corpus.skipped == 1
    assert "1 task" in finding(corpus, "disagree").message


def test_prodigy_keeps_what_was_accepted(write, load, inputs, finding):
    records = [
        *LABELLED["prodigy"],
        verdict("Not this", "reject", label="good"),
        verdict("No idea", "ignore", label="good"),
        *(verdict("Has both", label=label) for label in ("good", "bad")),
        *(verdict("Two to one", answer, label="bad") for answer in ("accept", "reject", "accept")),
    ]
    corpus = load(write("a.jsonl", json_lines(records)))
    assert rows_of(corpus) == [*ROWS, ("Has both", "good", "bad"), ("Two to one", "bad")]
    assert [finding(corpus, words).lines for words in ("rejected it", "ignored it", "disagree")] == [
        [7],
        [8],
        [11],
    ]
    assert len(inputs("a.jsonl")) == len(records)


def test_prodigy_with_one_question_has_two_classes(write, load):
    records = [
        verdict(text, "accept" if label == "bad" else "reject", label="BROKEN") for text, label in ROWS
    ]
    assert load(write("a.jsonl", json_lines(records))).label_counts == {"BROKEN": 3, "not BROKEN": 3}


def test_doccano(write, load):
    open_task = {"id": 9, "text": "Still open", "label": [], "Comments": []}
    corpus = load(write("a.jsonl", json_lines([*LABELLED["doccano"], open_task])))
    assert (rows_of(corpus), corpus.skipped) == (ROWS, 1)
    early = [
        {
            "id": n,
            "text": text,
            "annotations": [{"label": (n + user // 2) % 2 + 5, "user": user} for user in range(3)],
        }
        for n, text in enumerate(samples.TEXTS)
    ]
    assert [label for _, label in rows_of(load(write("b.jsonl", json_lines(early))))] == ["5", "6"] * 3


def test_argilla_takes_submitted_responses_and_no_suggestion(load, finding):
    records = [
        *LABELLED["argilla, flat"],
        samples.argilla_flat("Only suggested"),
        samples.argilla_flat("Thrown away", ("good", "discarded")),
        samples.argilla_flat("One is a draft", ("good", "draft"), ("bad", "submitted")),
    ]
    pq.write_table(pa.Table.from_pylist(records), "a.parquet")
    corpus = load("a.parquet")
    assert rows_of(corpus) == [*ROWS, ("One is a draft", "bad")]
    assert [finding(corpus, words).lines for words in ("is open", "discarded")] == [[7], [8]]


def test_rasa(write, load, finding):
    content = """version: "3.1"
nlu:
- intent: no
  examples: |
    - Not to [Berlin](city), [thanks]{"entity": "tone"}
    - never: # not a comment
- synonym: Berlin
  examples: |
    - the capital
- examples:
  - text: |
      Sure, why not
    metadata: {tone: glad}
  intent: yes
"""
    corpus = load(Path(write("data/nlu.yml", content)).parent.name)
    assert [(row.text, *row.labels, row.line) for row in corpus.train] == [
        ("Not to Berlin, thanks", "no", 5),
        ("never: # not a comment", "no", 6),
        ("Sure, why not", "yes", 11),
    ]
    assert finding(corpus, "entities").lines == [5]
    assert finding(corpus, "'synonym'")


def test_chat(write, load, inputs, finding):
    records = [
        messages(
            ("system", "Be brief."),
            ("user", "One"),
            ("assistant", "Eins"),
            ("user", "Two"),
            ("assistant", "Zwei"),
        ),
        messages(("user", [{"type": "text", "text": "Three"}, {"type": "image_url"}]), ("assistant", "Drei")),
        messages(("user", "Four")),
    ]
    corpus = load(write("a.jsonl", json_lines(records)), task="translate")
    rows = list(corpus.train)
    assert [(row.text, *row.targets) for row in rows] == [("One", "Eins"), ("Two", "Zwei"), ("Three", "Drei")]
    assert rows[0].group == rows[1].group != rows[2].group
    assert [finding(corpus, words).lines for words in ("system prompts", "images", "no user's")] == [
        [1],
        [2],
        [3],
    ]
    assert [row.text for row in load("a.jsonl", task="lm").train] == [
        "Be brief.\nOne\nEins\nTwo\nZwei",
        "Three\nDrei",
        "Four",
    ]
    assert [row.text for row in inputs("a.jsonl", task="translate")] == ["Two", "Three", "Four"]


def test_a_labelled_conversation_is_one_text(write, labelled):
    records = [{**messages(("user", text), ("assistant", "I see")), "label": label} for text, label in ROWS]
    assert labelled(write("a.jsonl", json_lines(records))) == [
        (f"{text}\nI see", label) for text, label in ROWS
    ]


def test_squad(write, load):
    document = samples.squad(PAIRS)
    questions = document["data"][0]["paragraphs"][0]["qas"]
    questions += [
        {"id": "a", "question": "Which page?", "answers": []},
        {"question": "Why?", "is_impossible": True},
    ]
    corpus = load(write("a.json", json.dumps(document)), task="embed")
    rows = list(corpus.train)
    assert (corpus.rows, corpus.skipped, rows[1].text, rows[1].targets) == (
        4,
        1,
        "Which page?",
        ("Seite öffnen",),
    )
    assert rows[0].group == rows[1].group != rows[2].group
    assert load("a.json", task="lm").rows == 3


def test_the_names_of_classes():
    datasets = pytest.importorskip("datasets")
    classes = datasets.ClassLabel(names=["good", "bad"])
    features = {
        "text": datasets.Value("string"),
        "label": classes,
        "all": datasets.List(classes),
        "meta": {"old": classes},
    }
    columns = {"text": ["a b"], "label": [-1], "all": [[0, 1]], "meta": [{"old": 1}]}
    dataset = datasets.Dataset.from_dict(columns, datasets.Features(features))
    dataset.to_parquet("a.parquet")
    dataset.save_to_disk("saved")
    for path in ("a.parquet", "saved/data-00000-of-00001.arrow", *stage(dataset, Path("staged"))):
        table, rows = read(path)
        assert table.class_names == dict.fromkeys([1, 2, 3], ("good", "bad"))
        assert rows == [("a b", -1, [0, 1], 1)]
