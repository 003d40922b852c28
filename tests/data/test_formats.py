import bz2
import gzip
import io
import json
import lzma
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from glotfit.errors import DataError


def zipped(content, **more):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in {
            "export/reviews": content,
            "README.md": b"notes",
            "__MACOSX/._r": b"",
            **more,
        }.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def workbook(**sheets):
    import openpyxl

    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    buffer = io.BytesIO()
    book.save(buffer)
    return buffer.getvalue()


def arrow(rows, open_writer):
    table, buffer = pa.Table.from_pylist(records(rows)), io.BytesIO()
    with open_writer(buffer, table.schema) as writer:
        writer.write_table(table)
    return buffer.getvalue()


def records(rows):
    return [{"text": text, "label": label} for text, label in rows]


def lines(values):
    return "".join(json.dumps(value) + "\n" for value in values)


FORMATS = {
    "json lines": lambda rows: lines(records(rows)),
    "nested": lambda rows: lines({"data": {"text": t}, "meta": {"gold": {"label": y}}} for t, y in rows),
    "sentences": lambda rows: lines({"text": t.split(" "), "label": y} for t, y in rows),
    "arrays": lambda rows: lines(rows),
    "array": lambda rows: json.dumps(records(rows)),
    "indented": lambda rows: json.dumps(records(rows), indent=2).replace('"\n  }', '",\n  }'),
    "commented": lambda rows: (
        "/* Reviews */\n"
        + json.dumps(records(rows), indent=2, ensure_ascii=False).replace('"label"', '// checked\n"label"')
    ),
    "run of objects": lambda rows: "\n".join(json.dumps(record, indent=1) for record in records(rows)),
    "wrapped": lambda rows: json.dumps({"version": 1, "data": records(rows)}, indent=1),
    "columns": lambda rows: json.dumps({"text": [t for t, _ in rows], "label": [y for _, y in rows]}),
    "pandas": lambda rows: json.dumps(
        {k: dict(enumerate(r[k] for r in records(rows))) for k in ("text", "label")}
    ),
    "pandas split": lambda rows: json.dumps({"columns": ["text", "label"], "data": rows}),
    "keyed": lambda rows: json.dumps({f"r{n}": record for n, record in enumerate(records(rows))}),
    "fasttext": lambda rows: "".join(f"__label__{y} {t}\n" for t, y in rows),
    "fasttext, label last": lambda rows: "".join(f"{t}\t__label__{y}\n" for t, y in rows),
    "parquet": lambda rows: arrow(rows, pq.ParquetWriter),
    "arrow file": lambda rows: arrow(rows, pa.ipc.new_file),
    "arrow stream": lambda rows: arrow(rows, pa.ipc.new_stream),
    "excel": lambda rows: workbook(Notes=[["Read me"]], Data=[["Reviews"], [], ["Text", "Label"], *rows]),
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress, zipped])
@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_is_known_by_its_content(write, labelled, reviews, kind, pack):
    content = FORMATS[kind](reviews)
    assert (
        labelled(write("wrong.csv", pack(content if isinstance(content, bytes) else content.encode())))
        == reviews
    )


def test_a_long_json_array_is_streamed_with_its_lines(write, load):
    rows = [(f"text {n} " + "é" * 100, n % 2) for n in range(3000)]
    read = list(load(write("a.json", json.dumps(records(rows), indent=1))).train)
    assert [row.text for row in read] == [text for text, _ in rows]
    assert read[-1].line == 2 + 4 * 2999


def test_comments_and_trailing_commas_keep_each_records_line(write, load):
    rows = [(f"text // {n}, ] " + "é" * 100, n % 2) for n in range(3000)]
    content = json.dumps(records(rows), indent=1, ensure_ascii=False).replace("\n }", ", /* seen */\n }")
    read = list(load(write("a.json", content)).train)
    assert [(row.text, row.line) for row in read] == [(text, 2 + 4 * n) for n, (text, _) in enumerate(rows)]
    with pytest.raises(DataError, match="line 4: this is not valid JSON"):
        load(write("b.json", '[{ // é\n"text": "a b",\n"label": 1\n"id": 2}, {"text": "c d", "label": 0}]'))


def test_a_broken_json_line_is_skipped_and_a_broken_document_is_an_error(write, load, finding, reviews):
    corpus = load(write("a.jsonl", '{"text": "cut sho\n' + lines(records(reviews)) + "[1]\n"))
    assert (corpus.rows, corpus.skipped, finding(corpus, "not valid JSON").lines) == (8, 2, [1])
    with pytest.raises(DataError, match=r"b.json, line 7: this is not valid JSON"):
        load(write("b.json", json.dumps(records(reviews), indent=1).replace('"A ', "A ")))


def test_spreadsheet_numbers_rows_and_sheets(write, load):
    first, second = (
        [[], [], ["id", "text", "label"], [7, 1984, True], [8, "b c", 0]],
        [["text", "label"], *[["x y", n] for n in (1, 2)]],
    )
    name = write("a.xlsx", workbook(First=first, Second=second))
    with pytest.raises(DataError, match=r"(?s)'First', 'Second'.*--sheet"):
        load(name)
    corpus = load(name, sheet="first")
    assert [(row.id, row.text, row.line, corpus.labels.encode(row)) for row in corpus.train] == [
        ("7", "1984", 4, 1),
        ("8", "b c", 5, 0),
    ]
    assert load(name, sheet=2).labels.names == ("1", "2")


def test_a_far_away_cell_is_refused_before_memory_is_allotted(load):
    import openpyxl

    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "text", "stray"
    book.save("a.xlsx")
    with pytest.raises(DataError, match="XFD1048576"):
        load("a.xlsx")


def test_lines_that_start_with_their_label(write, labelled):
    rows = [("Where is the river ?", "LOC:other"), ("Who , then , wrote it ?", "HUM:ind")] * 3
    assert labelled(write("train.label", "".join(f"{y} {t}\n" for t, y in rows))) == rows


def test_a_folder_for_each_class(write, load, reviews):
    for n, (text, label) in enumerate(reviews):
        write(f"set/{'test' if n < 2 else 'train'}/{label}/{n}.txt", text + "\nMore.\n")
    write("set/train/pos/.DS_Store", b"\0\1")
    corpus = load("set")
    assert sorted((row.text, *row.labels) for row in corpus.train) == sorted(
        (t + "\nMore.", y) for t, y in reviews[2:]
    )
    assert [row.file for row in corpus.test] == ["set/test/neg/0.txt", "set/test/pos/1.txt"]
    assert load("set/train").label_counts == {"neg": 3, "pos": 3}


TMX = """<?xml version="1.0" encoding="{encoding}"?>
{doctype}
<tmx version="1.4"><header srclang="en-US"/><body>
<tu><tuv xml:lang="de-DE"><seg>Grüße &amp; Küsse</seg></tuv>
<tuv xml:lang="en-US"><seg>Love &amp; kisses</seg></tuv></tu>
<tu><note>x</note>
<tuv lang="EN-US"><seg>Press <bpt i="1">&lt;b&gt;</bpt>{word}<ept i="1">&lt;/b&gt;</ept></seg></tuv>
<tuv lang="DE-DE"><seg><hi>Start</hi> drücken</seg></tuv></tu>
<tu><tuv xml:lang="en-US"><seg>Alone</seg></tuv></tu>
</body></tmx>"""


@pytest.mark.parametrize("encoding", ["UTF-8", "UTF-16", "ISO-8859-1"])
def test_tmx(write, load, pairs, encoding):
    content = TMX.format(encoding=encoding, doctype='<!DOCTYPE tmx SYSTEM "tmx14.dtd">', word="Start")
    name = write("a.xml", content, encoding)
    assert pairs(name) == [
        ("en-US-de-DE", "Love & kisses", "Grüße & Küsse"),
        ("en-US-de-DE", "Press Start", "Start drücken"),
    ]
    assert pairs(name, source_lang="de", target_lang="en")[0] == ("de-en", "Grüße & Küsse", "Love & kisses")
    assert load(name, task="translate").skipped == 1


@pytest.mark.parametrize(
    "doctype",
    [
        '<!DOCTYPE tmx [<!ENTITY a "ha"><!ENTITY e "&a;&a;">]>',
        '<!DOCTYPE tmx [<!ENTITY e SYSTEM "{}">]>',
        '<!DOCTYPE tmx SYSTEM "{}">',
    ],
)
def test_xml_entities_are_never_expanded_or_fetched(write, pairs, doctype):
    local = Path(write("local.dtd", '<!ENTITY e "expanded">')).resolve().as_uri()
    with pytest.raises(DataError, match="entities"):
        pairs(write("a.tmx", TMX.format(encoding="UTF-8", doctype=doctype.format(local), word="&e;")))


PO = r"""# A catalogue.
msgid ""
msgstr ""
"Language: de\n"
"Content-Type: text/plain; charset={}\n"

#: forms.py:3
msgctxt "button"
msgid "Say \"yes\""
msgstr ""
"Sag "
"\"schön\""

#, fuzzy
msgid "Unsure"
msgstr "Unsicher"

msgid "Not done"
msgstr ""

msgid "%d file"
msgid_plural "%d files"
msgstr[0] "%d Datei"
msgstr[1] "%d Dateien"

#~ msgid "Old"
#~ msgstr "Alt"
"""


@pytest.mark.parametrize("encoding", ["UTF-8", "ISO-8859-1"])
def test_po(write, load, pairs, encoding):
    name = write("django.po", PO.format(encoding), encoding)
    assert pairs(name, source_lang="en") == [
        ("en-de", 'Say "yes"', 'Sag "schön"'),
        ("en-de", "%d file", "%d Datei"),
        ("en-de", "%d files", "%d Dateien"),
    ]
    assert load(name, task="translate").skipped == 2


@pytest.mark.parametrize(
    ("sound", "broken", "line"),
    [('"Unsicher"', '"Unsicher', 16), ('msgid "Not', 'msgd "Not', 18), ('done"\nmsgstr ""', 'done"', 18)],
)
def test_a_broken_po_entry_is_an_error_with_its_line(write, pairs, sound, broken, line):
    with pytest.raises(DataError, match=f"a.po, line {line}: this is not valid PO syntax"):
        pairs(write("a.po", PO.format("UTF-8").replace(sound, broken)))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"text,label\n", "has no rows"),
        (b"<!DOCTYPE html><html>Sign in</html>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\x80\x04\x95pickled", "pickle"),
        (gzip.compress(b"text,label\n" * 500)[:-20], "cut short"),
        (b"PAR1\x15\x04 and no more", "cut short"),
        (bytes(range(256)) * 8, "is not text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_data_is_named(write, load, content, cause):
    with pytest.raises(DataError, match=cause):
        load(write("a.csv", content))


def test_a_zip_of_splits_is_a_folder(write, as_csv, load, reviews):
    content = zipped(
        b"", **{"export/train.csv": as_csv(reviews), "export/test.csv": as_csv([("New text", "pos")])}
    )
    assert load(write("a.zip", content)).split_sizes() == {"train": 8, "test": 1}


def test_json_as_python_writes_it(write, load):
    rows = [
        {"text": text, "label": label} for text, label in [("a, ]", 0), ("b c", float("nan")), ("d e", 1)]
    ]
    corpus = load(write("a.json", json.dumps(rows).replace("1}", "1,},")))
    assert ([row.text for row in corpus.train], corpus.skipped) == (["a, ]", "d e"], 1)


@pytest.mark.parametrize("end", [-1, -3, -12])
def test_a_json_array_that_was_cut_short(write, load, reviews, end):
    with pytest.raises(DataError, match="ends too early"):
        load(write("a.json", json.dumps(records(reviews))[:end]))


def test_lists_in_rows_that_are_arrays_stay_lists(write, load):
    corpus = load(write("a.jsonl", lines([["One long text", ["a", "b"]], ["Some more text", ["b"]]] * 2)))
    assert corpus.label_counts == {"a": 2, "b": 4}
