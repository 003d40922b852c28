import openpyxl
import pytest

from glotfit.errors import DataError
from tests.data.samples import ROWS, TEXTS
from tests.data.test_formats import workbook


def merged(rows, *ranges):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in ranges:
        book.active.merge_cells(cells)
    book.save("a.xlsx")
    return "a.xlsx"


def test_a_merged_cell_holds_for_all_its_rows(load):
    rows = sorted(ROWS, key=lambda row: row[1])
    grid = [
        [None, "Reviews of May"],
        [None, "label", "text"],
        *([None, label, text] for text, label in rows),
        [None, None, "No label"],
    ]
    corpus = load(merged(grid, "B1:C1", "B3:B5", "B6:B8"))
    assert ([(row.text, *row.labels) for row in corpus.train], corpus.skipped) == (rows, 1)


@pytest.mark.parametrize("saved_as", ["merged", "not merged", "csv"])
def test_a_header_of_two_rows(write, as_csv, load, saved_as):
    grid = [["Survey"], ["ID", "Review", "Topics", None], [None, None, "delivery", "price"]]
    grid += [[n, text, n % 2, int(n < 2)] for n, text in enumerate(TEXTS)]
    if saved_as == "csv":
        name = write("a.csv", as_csv(grid, None))
    else:
        name = merged(grid, *(["A2:A3", "B2:B3", "C2:D2"] if saved_as == "merged" else []))
    corpus = load(name)
    assert (corpus.rows, corpus.skipped, corpus.label_counts) == (6, 0, {"delivery": 3, "price": 2})


def test_a_first_row_with_a_gap_is_no_second_header(write, load):
    corpus = load(
        write("a.csv", "text,label,\nHello,,ask again\n" + "".join(f'"{t}",{y},\n' for t, y in ROWS))
    )
    assert (corpus.rows, corpus.skipped) == (6, 1)


@pytest.mark.parametrize("header", [[["text"]], [["Bewertung"]], []])
def test_a_sheet_for_each_class(write, load, finding, header):
    sheets = {name: header + [[text] for text, label in ROWS if label == name] for name in ("good", "bad")}
    corpus = load(write("a.xlsx", workbook(**sheets)))
    assert sorted((row.text, *row.labels) for row in corpus.train) == sorted(ROWS)
    assert finding(corpus, "each sheet is read as a class").level == "warning"


def test_sheets_that_may_not_be_classes_are_a_question(write, load):
    write("a.xlsx", workbook(Sheet1=[["text"], ["a b"], ["c d"]], Sheet2=[["text"], ["e f"]]))
    with pytest.raises(DataError, match="--label sheet"):
        load("a.xlsx")
    assert load("a.xlsx", label="sheet").label_counts == {"Sheet1": 2, "Sheet2": 1}


def test_a_sheet_for_each_split(write, load):
    write("a.xlsx", workbook(Train=[["text", "label"], *ROWS], Test=[["text", "label"], ["New text", "bad"]]))
    assert load("a.xlsx").split_sizes() == {"train": 6, "test": 1}
    assert load("a.xlsx#train").split_sizes() == load("a.xlsx", sheet="train").split_sizes() == {"train": 6}


@pytest.mark.parametrize("ranges", [[], ["A1:A3", "B1:B3", "C1:E1", "C2:D2"]])
def test_a_header_of_three_rows(load, ranges):
    grid = [
        ["ID", "Review", "Topics"],
        [None, None, "Order", None, "Item"],
        [None, None, "late", "dear", "torn"],
    ]
    grid += [[n, text, n % 2, int(n < 2), int(n < 1)] for n, text in enumerate(TEXTS)]
    titles = [] if ranges else [["Survey"], ["Exported", "2024-05-01"]]
    corpus = load(merged(titles + grid, *ranges))
    assert (corpus.rows, corpus.skipped, corpus.label_counts) == (6, 0, {"late": 3, "dear": 2, "torn": 1})


@pytest.mark.parametrize(
    "captions",
    [
        [["文本", "标签"]],
        [["Open-Ended Response", "Response"]],
        [["What did you think?", "How was it?"], ['{"ImportId":"QID1"}', '{"ImportId":"QID2"}']],
    ],
)
def test_captions_below_the_header_are_no_rows(labelled, captions):
    assert labelled(merged([["text", "label"], *captions, *ROWS * 2])) == ROWS * 2


def test_a_dictionary_may_begin_with_familiar_words(write, pairs):
    write("a.csv", "source,target\ntext,texte\ndog,chien\ncat,chat\ncow,vache\n")
    assert pairs("a.csv")[0][1:] == ("text", "texte")


def test_a_sheet_about_the_data_is_no_class(write, load):
    sheets = {name: [[text] for text, label in ROWS if label == name] for name in ("good", "bad")}
    write("a.xlsx", workbook(README=[["A sheet for each mood."]], **sheets))
    assert load("a.xlsx").label_counts == {"good": 3, "bad": 3}
