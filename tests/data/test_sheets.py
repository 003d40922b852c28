"""The sheets of `suggest` and `audit` go back in as they are."""

import csv
import itertools
from pathlib import Path

import openpyxl
import pytest

from glotfit.commands.listing import sheet_row, write_sheet
from glotfit.data import Row
from glotfit.data.output import Destination
from glotfit.errors import DataError
from tests.support import write_jsonl

ENDINGS = ["xlsx", "csv", "tsv", "jsonl", "json", "parquet"]


def audited(text, label, new_label=None, line=2, file="data.csv", **fields):
    columns = {"label": label, "suggested": label[::-1], "score": 0.9}
    return sheet_row(Row(text, file=file, line=line, **fields), columns) | {"new_label": new_label}


def suggested(text, new_label=None, prediction="guess", **fields):
    row = Row(text, file="pool.csv", line=7, **fields)
    return sheet_row(row, {"prediction": prediction}) | {"new_label": new_label}


def sheet(name, *rows, classes=("neg", "pos")):
    write_sheet(Destination(name), list(rows), classes, ())
    return name


def labels_of(split):
    return {row.text: row.labels for row in split}


def warnings_of(corpus):
    return [finding.message for finding in corpus.findings if finding.level != "note"]


@pytest.fixture
def data(write, as_csv, reviews):
    return write("data.csv", as_csv(reviews, ("review_body", "sentiment")))


@pytest.mark.parametrize("ending", ENDINGS)
def test_filled_cells_correct_and_label_in_any_order(ending, data, reviews, load, labelled, finding):
    doubts = sheet(f"doubts.{ending}", audited(*reviews[0], "pos"), audited(*reviews[1]))
    new = [suggested("Left unlabelled today"), suggested("=1+1 is all I got", "odd"), suggested("Hi", " ")]
    new = sheet(f"next.{ending}", *new)
    expected = [(reviews[0][0], "pos"), *reviews[1:], ("=1+1 is all I got", "odd")]
    for files in itertools.permutations([data, doubts, new]):
        assert labelled(*files) == expected
    corpus = load(doubts, data, new, text="review_body", label="sentiment")
    assert corpus.columns == {"text": "review_body", "label": ["sentiment"]}
    assert (corpus.rows, corpus.skipped, [file.rows for file in corpus.files]) == (9, 0, [8, 0, 1])
    assert finding(corpus, "new_label labels 1 row and corrects 1.").level == "note"
    assert warnings_of(corpus) == []


def test_a_sheet_alone_gives_its_filled_rows(reviews, labelled):
    rows = [audited(*reviews[0], "pos"), audited(*reviews[1]), audited(*reviews[2], "neg")]
    assert labelled(sheet("a.xlsx", *rows), text="body") == [(reviews[0][0], "pos"), (reviews[2][0], "neg")]


def test_an_untouched_sheet_gives_no_labels(data, reviews, load, labelled, finding):
    untouched = sheet("next.csv", *(suggested(f"Text number {n}", None, "ab"[n % 2]) for n in range(9)))
    with pytest.raises(DataError, match="no cell of new_label is filled"):
        load(untouched)
    assert labelled(untouched, data) == reviews
    assert finding(load(untouched, data), "changes nothing").level == "warning"


def test_a_sheet_that_has_lost_its_texts_is_refused(data, load):
    row = {"comment" if name == "text" else name: cell for name, cell in suggested("A text", "pos").items()}
    with pytest.raises(DataError, match="but not its column text"):
        load(data, sheet("next.csv", row))


def test_predictions_are_labels_only_if_a_flag_says_so(write, as_csv, reviews, load, labelled):
    rows = [(text, label, 0.25, 0.75) for text, label in reviews]
    output = write("output.csv", as_csv(rows, ("text", "prediction", "p_neg", "p_pos")))
    with pytest.raises(DataError, match="no column looks like the label"):
        load(output)
    assert labelled(output, label="prediction") == reviews


def test_labels_may_be_in_a_column_of_their_own(data, reviews, labelled):
    rows = [suggested(f"A new text, number {n}") | {"sentiment": "pos"} for n in range(3)]
    assert labelled(data, sheet("next.csv", *rows)) == reviews + [(row["text"], "pos") for row in rows]


def test_a_named_label_wins_in_a_table_that_is_no_sheet(write, as_csv, reviews, labelled):
    own = write("own.csv", as_csv([(*row, "x") for row in reviews], ("text", "label", "new_label")))
    assert labelled(own, label="label") == reviews


def test_copies_are_corrected_in_every_split_and_keep_their_places(write, as_csv, reviews, load):
    rows = [*reviews[:6], (reviews[0][0].upper(), "pos")]
    data = write("data.csv", as_csv(rows))
    test = write("held.csv", as_csv(reviews[6:]))
    doubts = sheet("doubts.xlsx", audited(*reviews[0], "odd"), audited(*reviews[6], "neg", file=test))
    corpus = load(doubts, data, test=[test])
    assert [row.labels[0] for row in corpus.train] == ["odd", "pos", "pos", "neg", "pos", "neg", "odd"]
    assert [(row.file, row.line) for row in corpus.train] == [(data, line) for line in range(2, 9)]
    assert labels_of(corpus.test) == {reviews[6][0]: ("neg",), reviews[7][0]: ("neg",)}
    assert (corpus.rows, corpus.division.left_out["train"]) == (7, [])
    assert not any("conflict" in message or "no other file" in message for message in warnings_of(corpus))
    assert labels_of(load(data, test=[doubts, test]).test)[reviews[6][0]] == ("neg",)


def test_a_class_that_was_corrected_away_is_gone(write, as_csv, reviews, load):
    data = write("data.csv", as_csv([*reviews, ("A slip of the finger", "poss")]))
    doubts = sheet("doubts.csv", audited("A slip of the finger", "poss", "pos"))
    assert (load(data, doubts).labels.kind, load(data, doubts).label_counts) == (
        "binary",
        {"neg": 4, "pos": 5},
    )


def test_a_later_audit_overrules_the_sheet_that_it_doubted(data, load, finding):
    first = sheet("next.csv", suggested("A new text", "neg"))
    second = sheet("one.csv", audited("A new text", "neg", "pos", file=first))
    third = sheet("two.csv", audited("A new text", "pos", "odd", file=second))
    for files in itertools.permutations([first, second, third]):
        corpus = load(data, *files)
        assert (corpus.rows, labels_of(corpus.train)["A new text"]) == (9, ("odd",))
        assert warnings_of(corpus) == []
    assert finding(corpus, "new_label labels 1 row and corrects 1.").level == "note"
    with pytest.raises(DataError, match=r"next.csv, line 2: 'neg'\n  other.csv, line 2: 'pos'"):
        load(data, first, sheet("other.csv", suggested("a new  text", "pos")))


def test_a_correction_of_a_row_that_is_gone_touches_no_other(data, reviews, load, labelled, finding):
    doubts = sheet("doubts.csv", audited("The soup", "neg", "pos", line=2))
    assert labelled(data, doubts) == [*reviews, ("The soup", "pos")]
    assert finding(load(data, doubts), "no other file has the text").lines == [2]


@pytest.mark.parametrize("ending", ["xlsx", "csv"])
def test_awkward_texts_come_back_whole(ending, reviews, labelled):
    texts = ["=SUM(A1) it said", "-so bad", "two\r\nlines\x0b _x0041_", "007", "😀 long " * 9000]
    rows = [{"text": text, "label": label} for text, label in reviews + [(text, "neg") for text in texts]]
    data = str(write_jsonl(Path("data.jsonl"), rows))
    doubts = sheet(f"doubts.{ending}", *(audited(text, "neg", "pos") for text in texts))
    assert labelled(data, doubts) == reviews + [(text, "pos") for text in texts]
    new = sheet(f"next.{ending}", suggested(texts[-1], "pos"), suggested(texts[0], "neg"))
    assert labelled(new) == [(texts[-1], "pos"), (texts[0], "neg")]


def test_texts_that_a_spreadsheet_altered_are_found_by_their_place(write, as_csv, reviews, labelled):
    altered = {"007": "7", "long words " * 99: ("long words " * 99)[:300], "好吃 good": "?? good"}
    data = write("data.csv", as_csv([(text, "neg") for text in altered] + reviews))
    rows = [audited(text, "neg", "pos", line) for line, text in enumerate(altered.values(), 2)]
    assert labelled(data, sheet("doubts.csv", *rows)) == [(text, "pos") for text in altered] + reviews


def test_a_sheet_that_was_saved_again_in_another_way(data, reviews, labelled):
    sheet("doubts.csv", audited(*reviews[2], "neg"), suggested("+1 for the crème", "pos"))
    with Path("doubts.csv").open(encoding="utf-8") as file:
        rows = [row[::-1] for row in csv.reader(file)]
    with Path("again.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([*rows, [""] * len(rows[0])])
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save("again.xlsx")
    expected = [*reviews[:2], (reviews[2][0], "neg"), *reviews[3:], ("+1 for the crème", "pos")]
    assert labelled(data, "again.csv") == labelled(data, "again.xlsx") == expected


@pytest.mark.parametrize("ending", ["xlsx", "csv"])
def test_flags_for_the_first_file_do_not_apply_to_a_sheet(ending, write, as_csv, reviews, labelled):
    data = write("data.txt", as_csv([row[::-1] for row in reviews], None, delimiter=";"), "cp1252")
    doubts = sheet(f"doubts.{ending}", audited(*reviews[2], "neg"))
    flags = {"header": False, "delimiter": ";", "encoding": "cp1252", "text": "2", "label": "1"}
    assert labelled(doubts, data, **flags) == [*reviews[:2], (reviews[2][0], "neg"), *reviews[3:]]


def test_a_class_keeps_its_leading_zeros(write, as_csv, reviews, load):
    data = write("data.csv", as_csv([(text, {"neg": "007", "pos": "010"}[label]) for text, label in reviews]))
    assert load(data, sheet("next.csv", suggested("A new text", 7))).label_counts == {"007": 5, "010": 4}


@pytest.mark.parametrize("ending", ["xlsx", "csv"])
@pytest.mark.parametrize("layout", ["lists", "joined", "columns"])
def test_several_labels(layout, ending, reviews, load):
    names = ["food", "Arts, crafts", "price"]
    sets = [names[:1], names[1:2], names[:2], names[1:], names[2:], names[::2], names[:1], names]
    cells = {
        "lists": lambda own: {"tags": own},
        "joined": lambda own: {"tags": "|".join(own)},
        "columns": lambda own: {name: int(name in own) for name in names},
    }[layout]
    rows = [{"text": text} | cells(own) for (text, _), own in zip(reviews, sets, strict=True)]
    data = str(write_jsonl(Path("data.jsonl"), rows))
    typed = ['["price"]', "food, price", "Arts, crafts", "Arts, crafts; food", "[]", "None"]
    doubts = [audited(text, own, new) for (text, _), own, new in zip(reviews, sets, typed, strict=False)]
    corpus = load(data, sheet(f"doubts.{ending}", *doubts), label_kind="multilabel")
    expected = [{"price"}, {"food", "price"}, {names[1]}, {*names[:2]}, set(), set(), {"food"}, {*names}]
    assert [set(row.labels) for row in corpus.train] == expected


def test_a_multi_label_sheet_alone_stays_multi_label(load):
    new = sheet("next.csv", suggested("One text", "food", ["food"]), suggested("Another", "price", []))
    assert load(new).labels.kind == "multilabel"


def test_a_pair_is_matched_by_both_texts(write, as_csv, reviews, load):
    rows = [("Is it good?", text, label) for text, label in reviews]
    data = write("data.csv", as_csv(rows, ("premise", "hypothesis", "label")))
    doubts = sheet("doubts.xlsx", audited("Is it good?", "neg", "pos", second=reviews[0][0]))
    assert [(*row.texts, *row.labels) for row in load(doubts, data).train] == [
        (*rows[0][:2], "pos"),
        *rows[1:],
    ]


def test_a_number_is_corrected(write, as_csv, reviews, load):
    data = write("data.csv", as_csv([(text, n + 0.25) for n, (text, _) in enumerate(reviews)]))
    own = write("own.csv", as_csv([(reviews[0][0], "9,5"), (reviews[1][0], "")], ("text", "new_label")))
    corpus = load(own, data, label_kind="regression")
    assert [row.score for row in corpus.train] == [9.5, *(n + 0.25 for n in range(1, 8))]


@pytest.mark.parametrize("classes", [["neg", "007"], ["a, b", "=c"], [f"class {n}" for n in range(500)]])
def test_excel_offers_the_classes_and_takes_a_new_one(classes, labelled):
    sheet("next.xlsx", suggested("One text"), suggested("Another"), suggested("A third"), classes=classes)
    book = openpyxl.load_workbook("next.xlsx")
    (rule,) = book.active.data_validations.dataValidation
    if "!" in rule.formula1:
        name, cells = rule.formula1.split("!")
        offered = [cell.value for (cell,) in book[name][cells]]
    else:
        offered = rule.formula1.strip('"').split(",")
    assert (offered, str(rule.sqref), rule.showErrorMessage) == (classes, "E2:E4", False)
    assert book.active["E2"].number_format == "@"
    book.active["E2"] = classes[0]
    book.active["E4"] = "brand new"
    book.save("next.xlsx")
    assert labelled("next.xlsx") == [("One text", classes[0]), ("A third", "brand new")]
