import csv
import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from glotfit.data.output.writers import open_writer
from glotfit.errors import GlotfitError

RECORDS = [
    {"id": "-a1", "text": "=HYPERLINK(1)", "prediction": None, "p_x": None},
    {
        "id": "007",
        "text": 'two\nlines, "quoted"\r\x1b[2J\u2028\x9b',
        "prediction": "-1",
        "p_x": -0.1234567890123,
    },
    {"id": "3", "text": "@home", "prediction": "+ plus", "p_x": 1e-9},
]


def written(path, records, **options):
    with open_writer(path, **options) as writer:
        for record in records:
            writer.write(record)
    return path


def table(path, delimiter=","):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter=delimiter))


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("new/a.TSV", "\t")])
def test_formulas_are_escaped_but_ids_and_numbers_are_exact(name, delimiter):
    assert table(written(name, RECORDS), delimiter) == [
        ["id", "text", "prediction", "p_x"],
        ["-a1", "'=HYPERLINK(1)", "", ""],
        ["007", RECORDS[1]["text"], "-1", "-0.1234567890123"],
        ["3", "'@home", "'+ plus", "1e-09"],
    ]


def test_exact_output_is_not_escaped():
    assert table(written("a.csv", RECORDS, exact=True))[1][1] == "=HYPERLINK(1)"


def test_json_lines_and_parquet_are_lossless(capsys):
    written(None, RECORDS)
    printed = capsys.readouterr().out
    assert [json.loads(line) for line in printed.splitlines()] == RECORDS
    assert printed.replace("\n", "").isprintable()
    assert Path(written("a.jsonl", RECORDS)).read_text("utf-8") == printed
    assert pq.read_table(written("a.parquet", RECORDS)).to_pylist() == RECORDS


def test_parquet_types_may_show_late():
    records = [{"prediction": None, "kept": 1, "labels": []}] * 5000 + [
        {"prediction": np.ones(2, np.float32), "kept": "x", "labels": ["a"]}
    ]
    rows = pq.read_table(written("a.parquet", records)).to_pylist()
    assert (rows[0], rows[-1]) == (
        {"prediction": None, "kept": "1", "labels": []},
        {"prediction": [1, 1], "kept": "x", "labels": ["a"]},
    )


def test_vectors():
    records = [{"prediction": value} for value in (None, np.array([0.1, 2], np.float32), None, [3.0, 4.0])]
    expected = np.array([[np.nan] * 2, [0.1, 2], [np.nan] * 2, [3, 4]], np.float32)
    np.testing.assert_array_equal(np.load(written("a.npy", records)), expected)
    assert table(written("a.csv", records))[2] == ["[0.1, 2.0]"]
    with pytest.raises(GlotfitError, match="only vectors"):
        written("b.npy", RECORDS)


def test_plain_lines_stay_aligned():
    records = [{"prediction": value} for value in ("one\r\ntwo\u2028three", None, "=four")]
    assert Path(written("a.de", records)).read_bytes() == b"one two three\n\n=four\n"


def test_a_failure_leaves_the_old_file(write, tmp_path):
    def failing():
        yield RECORDS[0]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        written(write("a.csv", "old"), failing())
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.csv", "old")]
    for path in ("a.csv/inside.csv", "."):
        with pytest.raises(GlotfitError, match="cannot be written"):
            written(path, RECORDS)
