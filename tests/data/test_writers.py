"""The output layer: every format is read back with another library than the one that wrote it."""

import bz2
import csv
import datetime
import gzip
import io
import json
import lzma
import re
import zipfile
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import openpyxl
import pandas
import polars
import pytest
from python_calamine import CalamineWorkbook

from glotfit.config.data import DataOptions
from glotfit.data import read_inputs
from glotfit.data.output import Destination, excel, spool
from glotfit.data.output.destination import REFUSED_ENDINGS
from glotfit.data.spec import DataSpec
from glotfit.errors import GlotfitError

ROWS = [
    {"id": "-a1", "text": "=HYPERLINK(1)", "prediction": None, "p_x": None},
    {
        "id": "007",
        "text": 'two\nlines, "quoted"\r\x1b[2J\u2028\x9b',
        "prediction": "-1",
        "p_x": -0.1234567890123,
    },
    {"id": "3", "text": "@home", "prediction": "+ plus", "p_x": 1e-9},
]
VECTORS = [{"prediction": value} for value in (None, np.array([0.1, 2], np.float32), None, [3.0, 4.0])]

read_excel = partial(pandas.read_excel, engine="openpyxl")


def saved(name, rows, **options):
    Destination(name).write(rows, **options)
    return Path(name)


def table(path, delimiter=","):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter=delimiter))


def sheet(path):
    return CalamineWorkbook.from_path(path).get_sheet_by_index(0).to_python()


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("new/a.TSV", "\t")])
def test_formulas_are_escaped_in_every_column(name, delimiter):
    assert table(saved(name, ROWS), delimiter) == [
        ["id", "text", "prediction", "p_x"],
        ["'-a1", "'=HYPERLINK(1)", "", ""],
        ["007", ROWS[1]["text"], "-1", "-0.1234567890123"],
        ["3", "'@home", "'+ plus", "1e-09"],
    ]


FORMULAS = [
    "=1+1",
    " =A1",
    "\t@SUM(1)",
    "-2+3",
    "+49-30-123456",
    "+cmd|' /C calc'!A0",
    "＝1+1",
    "- a lamp",
    "=1 2",
]
FORMULAS += ["+1 2+cmd|'x'!A0", "--1", "-(1)"]
HARMLESS = [
    "+49 30 123456",
    "+1 (555) 123-4567",
    "+4930123456",
    "-3",
    "-1,234.5",
    "-1e-05",
    "-5%",
    "-",
    "++",
    "=",
]
HARMLESS += ["\tindented", "'quoted'", "a=1", "it's"]


def test_whatever_can_run_is_escaped_and_nothing_else():
    rows = table(saved("a.csv", [{"=name": text} for text in FORMULAS + HARMLESS]))
    assert [cell for (cell,) in rows] == ["'=name", *(f"'{text}" for text in FORMULAS), *HARMLESS]


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.xlsx"])
@pytest.mark.parametrize("texts", [FORMULAS, [*FORMULAS, *HARMLESS, "'=1+1", "''@a", "<r>a & b</r>"]])
def test_glotfit_reads_its_own_files_back(name, texts):
    texts = [text for text in texts if text == text.strip()]
    saved(name, [{"id": text, "text": text, "note": text} for text in texts])
    rows = read_inputs(
        DataSpec("predict"), [name], DataOptions.parse({"id": "id"}), keep=["note"], notify=print
    )
    assert [(row.id, row.text, row.keep["note"]) for row in rows] == [(text,) * 3 for text in texts]


def test_apostrophes_are_text_in_a_file_that_leaves_formulas_bare():
    texts = ["@anna hello", "'@anna' is my name", "@bo thanks"]
    saved("a.csv", [{"id": number, "text": text} for number, text in enumerate(texts)], exact=True)
    rows = read_inputs(DataSpec("predict"), ["a.csv"], DataOptions.parse({}), notify=print)
    assert [row.text for row in rows] == texts


def test_excel_cells_are_never_formulas():
    texts = [*FORMULAS, "{=A1}", '<r></r></is></c><c r="B9"><f>1+1</f></c><c t="inlineStr"><is><r></r>']
    book = openpyxl.load_workbook(saved("a.xlsx", [{"=name": text} for text in texts]))
    cells = [cell for row in book.active.iter_rows() for cell in row]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in ["=name", *texts]]


def test_exact_output_is_not_escaped():
    assert table(saved("a.csv", ROWS, exact=True))[1][1] == "=HYPERLINK(1)"


def test_json_and_parquet_are_lossless(capsys):
    saved("-", ROWS)
    printed = capsys.readouterr().out
    assert [json.loads(line) for line in printed.splitlines()] == ROWS
    assert printed.replace("\n", "").isprintable()
    assert saved("a.jsonl", ROWS).read_text("utf-8") == printed
    assert json.loads(saved("a.json", ROWS).read_bytes()) == ROWS
    assert polars.read_parquet(saved("a.parquet", ROWS)).to_dicts() == ROWS
    with redirect_stdout(io.StringIO()) as notebook:
        saved("-", ROWS)
    assert notebook.getvalue() == printed


def test_json_has_no_nan_at_any_depth():
    rows = [{"prediction": np.float32("nan"), "kept": {"a": [float("inf"), np.float32(0.1)]}}]
    assert json.loads(saved("a.json", rows).read_text()) == [{"prediction": None, "kept": {"a": [None, 0.1]}}]


def test_parquet_types_may_show_late():
    early = {"prediction": None, "kept": 1, "labels": [], "number": 1}
    late = {"prediction": np.ones(2, np.float32), "kept": "x", "labels": ["a"], "number": 0.5}
    frame = polars.read_parquet(saved("a.parquet", [early] * 5000 + [late]))
    assert frame.row(0) == (None, "1", [], 1.0)
    assert frame.row(-1) == ([1, 1], "x", ["a"], 0.5)
    assert frame.schema["prediction"] == polars.List(polars.Float32)


@pytest.mark.parametrize(
    ("values", "stored"),
    [
        ([2**70, 1], [str(2**70), "1"]),
        ([2**53 + 1] * 4096 + [0.5], [str(2**53 + 1), "0.5"]),
        ([{}, {}], ["{}", "{}"]),
        ([{"a": 1}] * 4096 + [{"b": "x"}], [{"a": 1, "b": None}, {"a": None, "b": "x"}]),
        ([datetime.date(2020, 1, 2), None], [datetime.date(2020, 1, 2), None]),
    ],
)
def test_parquet_loses_no_kept_value(values, stored):
    column = polars.read_parquet(saved("a.parquet", [{"kept": value} for value in values]))["kept"].to_list()
    assert [column[0], column[-1]] == stored


def test_text_stays_text_in_excel():
    texts = ["=1+1", "{=A1}", "007", "1e5", "https://example.com", "<r>x</r>", " a\nb\x1b", "_x0041_", "TRUE"]
    rows = [{"text": text, "p": 0.25, "big": 2**60, "labels": ["a"], "flag": True} for text in texts]
    path = saved("a.XLSX", rows)
    assert sheet(path) == [list(rows[0]), *([text, 0.25, str(2**60), '["a"]', True] for text in texts)]
    cells = openpyxl.load_workbook(path).active["A"]
    assert {(cell.data_type, cell.hyperlink) for cell in cells} == {("s", None)}


def test_an_empty_last_row_is_a_row_in_excel():
    path = saved("a.xlsx", [{"prediction": "a"}, {"prediction": None}])
    assert list(openpyxl.load_workbook(path).active.values) == [("prediction",), ("a",), (None,)]


def test_what_does_not_fit_in_a_sheet_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(excel, "MAX_ROWS", 2)
    for rows, message in [
        (ROWS, "holds 2 rows"),
        ([{"text": "a"}, {"text": "😀" * 16_384}], "'text' in row 2 has more"),
        ([dict.fromkeys(map(str, range(16_385)))], "there are 16,385"),
    ]:
        with pytest.raises(GlotfitError, match=message):
            saved("a.xlsx", rows)
    assert not list(tmp_path.iterdir())
    assert sheet(saved("a.xlsx", [{"text": "a" * 32_767}] * 2))[2] == ["a" * 32_767]


def test_vectors():
    expected = np.array([[np.nan] * 2, [0.1, 2], [np.nan] * 2, [3, 4]], np.float32)
    np.testing.assert_array_equal(np.load(saved("a.npy", VECTORS, vector_width=2)), expected, strict=True)
    assert np.load(saved("a.npy", VECTORS[:1], vector_width=2)).shape == (1, 2)
    assert table(saved("a.csv", VECTORS))[2] == ["[0.1, 2.0]"]


@pytest.mark.parametrize("name", ["a.de", "a.pt", "a.txt", "csv", "a.csv.bak"])
def test_any_other_ending_gives_plain_lines_that_stay_aligned(name):
    rows = [{"prediction": value} for value in ("one\r\ntwo\u2028three", None, "=four")]
    assert saved(name, rows).read_bytes() == b"one two three\n\n=four\n"


@pytest.mark.parametrize("name", ["a.xls", "a.XML", "a.po", "a.po.gz", "a.tar.gz", "a.csv.zst", "a.gz.gz"])
def test_an_ending_that_cannot_be_written_is_refused_at_once(name):
    with pytest.raises(GlotfitError, match="cannot write"):
        Destination(name)


def unzip(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        (name,) = archive.namelist()
        assert name.startswith("a.") and not name.endswith(".zip")
        return archive.read(name)


@pytest.mark.parametrize("ending", ["csv", "tsv", "json", "jsonl", "parquet", "xlsx", "npy", "txt"])
def test_every_format_can_be_compressed(ending):
    plain = saved(f"a.{ending}", VECTORS, vector_width=2)
    unpackers = {"GZ": gzip.decompress, "bz2": bz2.decompress, "xz": lzma.decompress, "zip": unzip}
    for packing, unpack in unpackers.items():
        content = unpack(saved(f"a.{ending}.{packing}", VECTORS, vector_width=2).read_bytes())
        if ending == "xlsx":  # it records the time
            assert read_excel(io.BytesIO(content)).equals(read_excel(plain))
        else:
            assert content == plain.read_bytes()


READERS = {
    "csv": pandas.read_csv,
    "json": pandas.read_json,
    "parquet": pandas.read_parquet,
    "xlsx": read_excel,
}


@pytest.mark.parametrize("ending", READERS)
def test_a_column_that_the_first_row_lacks_is_kept(ending):
    frame = READERS[ending](saved(f"a.{ending}", [{"prediction": "a"}, {"id": "x", "prediction": "b"}]))
    assert frame.iloc[1].to_dict() == {"id": "x", "prediction": "b"}


@pytest.mark.parametrize("ending", ["csv", "parquet", "xlsx"])
def test_rows_that_were_set_aside_on_disk_come_back_whole(monkeypatch, ending):
    rows = [{"prediction": f"text {n}", "score": n / 2 if n % 2 else n} for n in range(7)]
    rows[4] = {"id": "x", **rows[4]}
    expected = READERS[ending](saved(f"a.{ending}", rows))
    monkeypatch.setattr(spool, "BATCH_ROWS", 2)
    assert READERS[ending](saved(f"b.{ending}", rows)).equals(expected)


@pytest.mark.parametrize("ending", ["csv", "parquet", "xlsx"])
def test_undecoded_bytes_are_written_as_valid_text(ending):
    frame = READERS[ending](saved(f"a.{ending}", [{"n\udcff": "caf\udce9"}]))
    assert frame.to_dict("records") == [{"n\ufffd": "caf\ufffd"}]


@pytest.mark.parametrize("ending", ["json", "parquet", "xlsx"])
def test_no_rows_give_a_valid_file(ending):
    assert READERS[ending](saved(f"a.{ending}", [])).empty


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl.gz", "a.json.zip", "a.xlsx", "a.parquet"])
def test_a_failure_leaves_the_old_file(name, write, tmp_path):
    def failing():
        yield ROWS[0]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        saved(write(name, "old"), failing())
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "old")]


@pytest.mark.parametrize("ending", ["csv", "parquet", "xlsx", "npy", "jsonl.gz", "csv.zip"])
def test_a_full_disk_is_a_clear_error(ending):
    Path(f"a.{ending}").symlink_to("/dev/full")
    with pytest.raises(GlotfitError, match="No space left"):
        saved(f"a.{ending}", VECTORS * 3000, vector_width=2)


def test_the_endings_that_the_manual_calls_refused_are_refused():
    page = (Path(__file__).parents[2] / "docs/formats.md").read_text()
    paragraph = page.partition("cannot write")[2].partition("\n\n")[0]
    endings = re.findall(r"`(\.\w+)`", paragraph)
    assert endings and set(endings) <= set(REFUSED_ENDINGS)
