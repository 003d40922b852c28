import gzip
import io
import itertools

import pytest

from glotfit.config.data import DataOptions
from glotfit.data import read_inputs
from glotfit.errors import DataError
from glotfit.tasks import task_spec


def test_no_row_is_dropped(write, inputs):
    notes = []
    name = write(
        "a.csv",
        b"id,content,shop\n7,Fine \xc3\xa9t\xc3\xa9,x\n8,,y\n,,\n9,too,many,z\n\n11,The end,v\n",
    )
    rows = inputs(name, keep=["shop"], notify=notes.append)
    assert [(row.id, row.text, row.keep["shop"], bool(row.problem)) for row in rows] == [
        ("7", "Fine été", "x", False),
        ("8", "", "y", True),
        (None, "", None, True),
        ("9", "", None, True),
        ("11", "The end", "v", False),
    ]
    assert sorted(line for note in notes for line in note.lines) == [3, 4, 5]


@pytest.mark.parametrize("name", ["a.txt", "a.de", "a"])
@pytest.mark.parametrize(
    "lines",
    [
        ["Yes, please", "No, thanks"],
        ["", '"Quoted', "", "a\tb", " "],
        ["1 of them", "1 more", "2 now"],
        ["Text me; soon", "Call me; later"],
        [],
    ],
)
def test_plain_text_is_one_text_a_line(write, inputs, name, lines):
    rows = inputs(write(name, "".join(line + "\n" for line in lines)))
    assert [row.text for row in rows] == [line if line.strip() else "" for line in lines]


def test_one_column_with_a_header(write, inputs):
    assert [row.text for row in inputs(write("a.csv", 'text\n"Yes, please"\n\nNo, thanks\n'))] == [
        "Yes, please",
        "",
        "No, thanks",
    ]
    assert [
        row.text for row in inputs(write("b.csv", "Anliegen\nHilfe\n"), trained={"text": "Anliegen"})
    ] == ["Hilfe"]


def test_the_trained_column_is_preferred(write, inputs):
    name = write("a.jsonl", '{"text": "the body", "title": "the title"}\n')
    assert inputs(name, trained={"text": "title", "label": ["y"]})[0].text == "the title"
    assert inputs(name, trained={"text": "comment_text"})[0].text == "the body"
    with pytest.raises(DataError, match="no column 'shop' for --keep"):
        inputs(name, keep=["shop"])


def test_pair_tasks_read_each_source_once(write, inputs):
    for lang in ("en", "de", "fr"):
        write(f"test.{lang}", f"One\t{lang}\nTwo\t{lang}\nThree\t{lang}\n")
    write("a.jsonl", '{"translation": {"de": "Guten Tag", "en": "Good day"}}\n')
    languages = {"task": "translate", "source_lang": "en", "target_lang": "de"}
    assert [(row.key, row.text) for row in inputs("test", **languages)][1:] == [
        ("en-de", "Two\ten"),
        ("en-de", "Three\ten"),
    ]
    assert inputs("test.en+test.de", task="translate")[0].text == "One\ten"
    assert [(row.key, row.text) for row in inputs("a.jsonl", **languages)] == [("en-de", "Good day")]


def test_standard_input_is_streamed(monkeypatch):
    class Endless(io.RawIOBase):
        source = itertools.cycle(b"some text\n")

        def readable(self):
            return True

        def readinto(self, buffer):
            buffer[:] = bytes(itertools.islice(self.source, len(buffer)))
            return len(buffer)

    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(Endless())))
    rows = read_inputs(task_spec("classify").data_spec(), ["-@de"], DataOptions(), notify=print)
    assert {(row.text, row.lang) for row in itertools.islice(rows, 30_000)} == {("some text", "de")}


def test_packed_standard_input(monkeypatch, inputs, as_csv, reviews):
    monkeypatch.setattr(
        "sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(as_csv(reviews).encode("utf-16"))))
    )
    assert [row.text for row in inputs("-")] == [text for text, _ in reviews]
