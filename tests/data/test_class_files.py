"""Reading `--classes`."""

import pandas as pd
import pytest

from glotfit.config.data import DataOptions
from glotfit.data.classes import Class, read_classes, stage_classes
from glotfit.errors import DataError

DESCRIBED = [Class("no", "It is refused, sadly"), Class("card_arrival", "", ["Où est ma carte ?", "late"])]
NAMED = [Class("no"), Class("science/technology"), Class("C++")]


def read(value, folder):
    (spec,) = stage_classes(value, folder)
    return read_classes(spec, DataOptions())


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("c.txt", "no\r\n\r\n science/technology \r\nC++", NAMED),
        ("c.txt", "no, science/technology, C++\n", NAMED),
        ("c.txt", "- a:\xa0the first\n- b\tthe second", [Class("a", "the first"), Class("b", "the second")]),
        ("c.json", '["no", "science/technology", "C++"]', NAMED),
        ("c.yml", "version: 2\nclasses:\n- no\n- science/technology\n- C++\n", NAMED),
        ("c.csv", "no\nscience/technology\nC++\n", NAMED),
        ("c.csv", "Label\nno\nscience/technology\nC++\n", NAMED),
        ("c.csv", "spam,unwanted\nham,wanted\n", [Class("spam", "unwanted"), Class("ham", "wanted")]),
        ("c.yaml", "no: It is refused, sadly\ncard_arrival:\n- Où est ma carte ?\n- late\n", DESCRIBED),
        (
            "c.yaml",
            "- no: It is refused, sadly\n- name: card_arrival\n"
            "  examples: |\n   - Où est ma carte ?\n   - late",
            DESCRIBED,
        ),
        (
            "c.json",
            '{"no": {"Description": "It is refused, sadly"},\n'
            '\t"card_arrival": {"examples": ["Où est ma carte ?", "late"]}}',
            DESCRIBED,
        ),
        (
            "c.csv",
            "id;class;description;examples\n1;no;It is refused, sadly;\n"
            "2;card_arrival;;Où est ma carte ?|late",
            DESCRIBED,
        ),
        (
            "c.tsv",
            "text\tlabel\tdescription\n\tno\tIt is refused, sadly\n"
            "Où est ma carte ?\tcard_arrival\t\nlate\tCard arrival\t\n",
            DESCRIBED,
        ),
    ],
)
def test_files(tmp_path, name, text, expected):
    (tmp_path / name).write_bytes(text.encode("utf-8-sig"))
    assert read(tmp_path / name, tmp_path) == expected


def test_values_from_python_and_a_workbook(tmp_path):
    assert read("no, science/technology,C++,", tmp_path) == read([c.name for c in NAMED], tmp_path) == NAMED
    assert read(["fruit, fresh", 7], tmp_path) == [Class("fruit, fresh"), Class("7")]
    assert read({c.name: c.description or c.examples for c in DESCRIBED}, tmp_path) == DESCRIBED
    records = [{"name": c.name, "description": c.description, "examples": c.examples} for c in DESCRIBED]
    assert read(records, tmp_path) == read(pd.DataFrame(records), tmp_path) == DESCRIBED
    pd.DataFrame(records).to_excel(tmp_path / "c.xlsx", index=False)
    assert read(tmp_path / "c.xlsx", tmp_path) == DESCRIBED


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.txt", "", "there is no class"),
        ("c.txt", "spam\nSpam\n", "only the class 'spam'"),
        ("c.yaml", "a: one\nb: two\na: three\n", "the key 'a' comes twice"),
        ("c.yaml", "a: one\nb: this: that\n", "not valid YAML.*line 2"),
        ("c.yaml", "a: {descripton: one}\nb: two\n", "the key 'descripton'"),
        ("c.json", '["a", "b"', "not valid JSON.*line 1"),
        ("c.json", "[" * 5000, "not valid"),
        ("c.json", '[["a"], "b"]', "stands where a text belongs"),
        ("c.csv", "class,description\na,one\nb,two\na,three\n", "two descriptions"),
        ("c.csv", "class,description\na,one\nb,two\n,three\n", "belongs to no class"),
    ],
    ids=lambda value: value[:20],
)
def test_faults(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(DataError, match=f"{name}: .*{message}"):
        read(tmp_path / name, tmp_path)


def test_a_path_that_is_not_there(tmp_path):
    with pytest.raises(DataError, match="neither a file nor a list"):
        read("clases.yaml", tmp_path)
