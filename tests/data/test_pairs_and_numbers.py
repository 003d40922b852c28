"""Reading pairs of texts, numbers to predict and row weights."""

import pytest

import glotfit
from glotfit.errors import DataError, SettingsError
from glotfit.runs.predictions import new_record


def first(n):
    return f"A first text, number {n}"


def second(n):
    return f"And here is a second text with the number {n}"


def label(n):
    return "ab"[n % 2]


@pytest.fixture
def table(write, as_csv):
    """Writes a CSV file whose cells are functions of the row's number."""

    def table(name="a.csv", rows=40, **columns):
        cells = [[make(n) for make in columns.values()] for n in range(rows)]
        return write(name, as_csv(cells, header=list(columns)))

    return table


@pytest.mark.parametrize(
    "names",
    [
        ("premise", "hypothesis"),
        ("sentence1", "sentence2"),
        ("question1", "question2"),
        ("question", "sentence"),
        ("query", "passage"),
        ("Title", "Body"),
        ("title", "text"),
    ],
)
def test_a_pair_is_inferred_in_its_own_order(table, load, finding, names):
    corpus = load(table(**{names[1]: second, "label": label, names[0]: first}))
    assert corpus.columns["text"] == list(names)
    assert [row.texts for row in corpus.train] == [(first(n), second(n)) for n in range(40)]
    assert finding(corpus, "a pair of texts").level == "note"


@pytest.mark.parametrize(
    ("columns", "text"),
    [
        ({"question": first, "answer": label}, "question"),
        ({"question": first, "answer": lambda n: ["yes", "no"][n % 2], "label": label}, "question"),
        ({"subject": lambda n: ["law", "art"][n // 20], "text": first, "label": label}, "text"),
    ],
)
def test_what_only_sounds_like_a_pair(table, load, columns, text):
    assert load(table(**columns)).columns["text"] == text


def test_further_columns_join_the_second_and_one_text_is_enough(write, load):
    path = write("a.csv", "x,y,z,label\na b,c d,e f,1\na b,,g h,0\n,i j,,1\nk l,,,0\n,,,1\n")
    corpus = load(path, text=["x", "y", "z"])
    assert [row.texts for row in corpus.train] == [("a b", "c d e f"), ("a b", "g h"), ("i j",), ("k l",)]
    assert (corpus.columns["text"], corpus.skipped) == (["x", "y", "z"], 1)


def test_two_unknown_texts_draw_a_question_that_offers_the_pair(table, load):
    with pytest.raises(DataError, match="--text left --text right"):
        load(table(left=first, right=second, label=label))


def test_other_tasks_take_one_text_column(table, load):
    with pytest.raises(SettingsError, match="reads one column"):
        load(table(x=first, y=second), task="lm", text=["x", "y"])


def test_checks_and_fingerprints_see_both_texts(table, load, finding):
    train = table(premise=lambda n: first(0), hypothesis=second, label=label)
    test = table("b.csv", premise=lambda n: first(0), hypothesis=lambda n: second(n + 38), label=label)
    corpus = load(train, test=[test], valid=[])
    assert "2 of 40 training rows" in finding(corpus, "left out of training").message
    assert not [each for each in corpus.findings if "duplicate" in each.message or "conflict" in each.message]
    assert len(corpus.valid) == 4
    assert load(train).train.fingerprint != load(test).train.fingerprint
    assert len({new_record(row, {})["hash"] for row in corpus.test}) == 40


@pytest.mark.parametrize("group", [None, "premise"])
def test_the_rows_of_a_first_text_are_held_out_together(table, load, group):
    path = table(rows=90, premise=lambda n: first(n // 3), hypothesis=second, label=label)
    corpus = load(path, valid=[], group=group)
    assert corpus.columns["text"] == ["premise", "hypothesis"]
    assert {row.text for row in corpus.valid}.isdisjoint(row.text for row in corpus.train)


def test_predicting_follows_the_model(table, inputs):
    both = table(title=first, text=second)
    assert inputs(both, trained={"text": "text"})[0].texts == (second(0),)
    assert inputs(both, trained={"text": ["title", "text"]})[0].texts == (first(0), second(0))
    findings = []
    rows = inputs(table("b.csv", text=second), trained={"text": ["title", "text"]}, notify=findings.append)
    assert rows[0].texts == (second(0),)
    assert ["only 'text' is read" in finding.message for finding in findings] == [True]


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda n: n * 1.37 - 9, "regression"),
        (lambda n: f"{n},{n * 7 % 9 + 1}5", "regression"),
        (lambda n: n / 41, "binary"),  # raters' shares
        (lambda n: n % 5 + 1, "multiclass"),
        (lambda n: n % 8 / 2 + 0.5, "multiclass"),
        (lambda n: n % 8 * 10, "multiclass"),
    ],
)
def test_only_real_numbers_are_a_regression_unasked(table, load, make, kind):
    path = table(text=first, label=make)
    assert load(path).labels.kind == kind
    asked = load(path, label_kind="regression")
    assert [row.score for row in asked.train] == [float(str(make(n)).replace(",", ".")) for n in range(40)]


def test_a_column_of_numbers_is_found_by_its_content(table, load):
    corpus = load(table(text=first, note=lambda n: "", price=lambda n: n * 1.37))
    assert (corpus.labels.kind, corpus.labels.names) == ("regression", ("price",))
    rated = table("b.csv", text=first, genre=label, stars=lambda n: n % 5)
    assert load(rated, label_kind="regression").labels.names == ("stars",)


def test_ratings_draw_a_hint(table, load, finding):
    assert finding(load(table(text=first, stars=lambda n: n % 5)), "--label-kind regression").level == "note"


def test_a_regression_has_no_limit_on_its_labels_and_passes_its_kind_on(table, load):
    test = table("b.csv", text=second, label=lambda n: n % 2)
    corpus = load(table(text=first, label=lambda n: n * 1.37), test=[test], max_labels=5)
    assert [corpus.labels.encode(row) for row in corpus.test][:2] == [[0.0], [1.0]]


def test_labels_that_are_no_numbers_are_skipped_and_far_ones_named(table, load, finding):
    odd = {3: "n/a", 4: "", 5: "inf", 6: "1e30", 7: "-9999", 8: "4000"}
    corpus = load(table(rows=60, text=first, label=lambda n: odd.get(n, n * 0.37)))
    assert (corpus.labels.kind, corpus.skipped) == ("regression", 5)
    assert finding(corpus, "not a number").lines == [7]
    assert finding(corpus, "N/A or the like").lines == [5, 9]
    assert finding(corpus, "far from the others").lines == [10]


@pytest.mark.parametrize(
    ("columns", "options", "cause"),
    [
        ({"label": lambda n: 2.5}, {}, "nothing to learn"),
        ({"label": label}, {}, "line 2: the label is not a number"),
        ({"x": lambda n: n, "y": lambda n: -n}, {"label": ["x", "y"]}, "one number"),
    ],
)
def test_what_cannot_be_a_regression(table, load, columns, options, cause):
    with pytest.raises(DataError, match=cause):
        load(table(text=first, **columns), label_kind="regression", **options)


@pytest.mark.parametrize("cell", ["-1", "heavy", "", "nan", "inf"])
def test_a_bad_weight_is_refused_at_its_line(table, cell):
    path = table(text=first, label=label, w=lambda n: cell if n == 7 else 2)
    with pytest.raises(DataError, match="line 9: the weight in column 'w'"):
        glotfit.check("classify", path, weight="w")


def test_weights(table):
    path = table(text=first, kind=label, w=lambda n: n % 4)
    found = glotfit.check("classify", path, weight="w", test=table("b.csv", text=second, kind=label))
    assert (found["columns"], found["rows"]) == ({"text": "text", "label": ["kind"], "weight": "w"}, 30)
    assert [each["level"] for each in found["findings"] if "weigh" in each["message"]] == ["note"]

    found = glotfit.check("classify", [path, "b.csv"], weight="w")
    assert any("b.csv: there is no column for --weight" in each["message"] for each in found["findings"])
    with pytest.raises(DataError, match="no column 'v' for --weight"):
        glotfit.check("classify", path, weight="v")
    with pytest.raises(DataError, match="the weight is 0"):
        glotfit.check("classify", table(text=first, label=label, w=lambda n: 0), weight="w")


def test_a_pair_from_aligned_files(write, load, inputs):
    for name, make in {"a.txt": first, "b.txt": second, "labels.txt": label}.items():
        write(name, "".join(f"{make(n)}\n" for n in range(20)))
    corpus = load("a.txt+b.txt+labels.txt")
    expected = [(first(n), second(n)) for n in range(20)]
    assert ([row.texts for row in corpus.train], corpus.labels.names) == (expected, ("a", "b"))
    assert [row.texts for row in inputs("a.txt+b.txt", trained=corpus.columns)] == expected


def test_a_pairs_score_is_its_label_and_a_stray_measurement_is_none(table, load, finding):
    path = table(genre=label, sentence1=first, sentence2=second, score=lambda n: n * 0.13)
    assert load(path).labels.names == ("score",)
    table("set/train.csv", text=first, label=label)
    table("set/test.csv", rows=120, id=lambda n: n, text=second, length=lambda n: n * 1.37)
    assert finding(load("set"), "is unlabelled")
