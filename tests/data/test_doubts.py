"""A doubtful reading is settled or asked about. The rows are model-written and model-labelled."""

import csv
import json
import shlex
from pathlib import Path

import pytest

from glotfit.cli import main
from glotfit.commands.relatives import relative_finder
from glotfit.config.data import DataOptions
from glotfit.config.train import DeviceOptions
from glotfit.data import LabelSpace, load_corpus, load_split
from glotfit.errors import DataError
from glotfit.tasks import task_spec
from tests.data import samples

CASES = Path(__file__).parent / "cases"


def case(name):
    return str(CASES / name)


@pytest.fixture
def table(write, as_csv):
    """A CSV with a text in each row, and these further columns."""

    def table(name="a.csv", text="text", **columns):
        rows = zip(*columns.values(), strict=True)
        rows = [(f"This is text {number} of {name}.", *cells) for number, cells in enumerate(rows)]
        return write(name, as_csv(rows, (text, *columns)))

    return table


@pytest.fixture
def scored(tmp_path):
    """The label of each row, as `evaluate` reads it for a stored model of this corpus."""

    def scored(corpus, path):
        labels = LabelSpace.from_dict(json.loads(json.dumps(corpus.labels.to_dict())))
        spec = task_spec("classify").data_spec()
        rows, _ = load_split(
            spec, [path], DataOptions(), labels=labels, trained_columns=corpus.columns, workdir=tmp_path
        )
        return [labels.name_of(row.labels[0]) if row.labels else row.score for row in rows]

    return scored


@pytest.mark.parametrize(
    ("name", "flags", "key", "expected"),
    [
        ("two_labels.csv", "--label sentiment", "labels", {"negative": 60, "positive": 60}),
        ("two_labels.csv", "--label category", "label_kind", "multiclass"),
        (
            "two_labels3.csv",
            "--label corrected_label",
            "columns",
            {"text": "text", "label": ["corrected_label"]},
        ),
        ("two_labels3.csv", "--label label", "columns", {"text": "text", "label": ["label"]}),
        ("pair_half.csv", "--text answer_text", "columns", {"text": "answer_text", "label": ["label"]}),
        ("pair_half.csv", "--text question --text answer_text", "unused_columns", []),
        ("multilabel_none.csv", "--empty-labels none", "rows", 120),
        ("multilabel_none.csv", "--empty-labels skip", "rows", 60),
    ],
)
def test_a_question_names_flags_that_work(capsys, name, flags, key, expected):
    assert main(["check", "classify", case(name)]) == 2
    assert flags in capsys.readouterr().err
    assert main(["check", "classify", case(name), "--json", *shlex.split(flags)]) == 0
    assert json.loads(capsys.readouterr().out)[key] == expected


def test_a_column_that_is_plainly_no_rival_draws_no_question(table, load):
    names = [f"Customer no. {number}" for number in range(12)]
    path = table(label="ab" * 6, topic="xyz" * 4, user_name=names, label_id=[0, 1] * 6)
    assert load(path).columns == {"text": "text", "label": ["label"]}


# Spellings


def test_spellings_of_one_label_are_merged(load, finding):
    corpus = load(case("label_case.csv"))
    assert corpus.label_counts == {"negative": 60, "positive": 60}
    assert "'Negative' as 'negative'" in finding(corpus, "--no-merge-labels").message
    assert {corpus.labels.encode(row) for row in corpus.train} == {0, 1}
    assert len(load(case("label_case.csv"), merge_labels=False).labels.names) == 4
    assert load(case("labels_01.csv"), case("labels_tf.csv")).label_counts == {"no": 60, "yes": 60}


@pytest.mark.parametrize(
    ("first", "second", "names"),
    [
        (["0", "1"], ["no", "Yes"], ("0", "1")),
        (["Ja", "Nein"], ["TRUE", "FALSE"], ("Nein", "Ja")),
        (["lost card", "top-up"], ["Lost_Card", "top up."], ("lost card", "top-up")),
        (["positive", "negative"], ["POS", "NEG"], ("negative", "positive")),
        (["a;b", "b", "a"], ["A;b", "B"], ("a", "b")),
        (["T", "F"], ["N", "T"], ("F", "N", "T")),
        (["ja", "no"], ["si", "no"], ("ja", "no", "si")),
        (["C", "C#"], ["C++", "C"], ("C", "C#", "C++")),
        (["-1", "1"], ["0", "1"], ("-1", "0", "1")),
    ],
)
def test_what_is_one_label_across_files(table, load, first, second, names):
    corpus = load(table(label=first * 6), table("b.csv", label=second * 3))
    assert corpus.labels.names == names
    assert None not in map(corpus.labels.encode, corpus.train)


def test_a_stored_model_matches_labels_as_training_did(table, load, scored):
    corpus = load(table(label=["yes", "no"] * 3))
    assert scored(corpus, table("b.csv", label=["Y", "NO", "1", "false"])) == ["yes", "no"] * 2
    assert scored(load(table(label=[0, 1] * 3)), table("b.csv", label=[0.1, 0.8])) == ["0", "1"]
    with pytest.raises(DataError, match="none of the labels"):
        scored(corpus, table("b.csv", label=["cat", "dog"]))


# Rows with no label


def test_n_a_is_no_class_unless_a_flag_says_so(table, load, scored):
    corpus = load(case("label_na.csv"))
    assert (corpus.label_counts, corpus.skipped) == ({"negative": 49, "positive": 47}, 24)
    kept = load(case("label_na.csv"), missing_labels="none")
    assert kept.label_counts["N/A"] == 24
    test = table(label=["N/A", "positive"])
    assert (scored(corpus, test), scored(kept, test)) == (["positive"], ["N/A", "positive"])
    assert scored(load(table(label=["a", "b", "skip"]), missing_labels="skip"), "a.csv") == ["a", "b"]


@pytest.mark.parametrize(
    ("labels", "value", "is_class"),
    [
        *[
            (["good", "bad"], value, False)
            for value in ("n/a", "#N/A", "NA", "nan", "NULL", "?", "-", "<NA>")
        ],
        (["0", "1"], "None", False),
        (["0", "1", "2"], "-99", False),
        (["low", "high"], "None", True),
        (["greeting", "order"], "unknown", True),
        (["EU", "APAC"], "NA", True),
        (["eng", "zho"], "nan", True),
        (["+", "0"], "-", True),
        ([".", "!"], "?", True),
    ],
)
def test_a_mark_is_a_class_among_its_own_kind(table, load, labels, value, is_class):
    corpus = load(table(label=[*labels, value] * 5))
    assert (value in corpus.labels.names, corpus.skipped) == (is_class, 0 if is_class else 5)


def test_marks_do_not_hide_the_kind_of_a_column(table, load):
    assert load(table(label=[number * 0.37 if number % 3 else "N/A" for number in range(60)])).rows == 40
    assert load("a.csv").labels.kind == "regression"


def test_a_format_that_tells_an_empty_answer_from_none_draws_no_question(write, load):
    answers = [["a", "b"], ["a"], [], None]
    records = [{"text": f"This is text {number}.", "labels": each} for number, each in enumerate(answers)]
    assert [row.labels for row in load(write("a.json", json.dumps(records))).train] == [
        ("a", "b"),
        ("a",),
        (),
    ]

    def task(number, choices):
        result = [{"from_name": "topic", "type": "choices", "value": {"choices": choices}}] if choices else []
        annotations = [] if choices is None else [{"result": result}]
        return {"id": number, "data": {"text": f"This is text {number}."}, "annotations": annotations}

    write("b.json", json.dumps([task(*each) for each in enumerate(answers)]))
    assert [row.labels for row in load("b.json").train] == [("a", "b"), ("a",), ()]
    assert load("b.json", empty_labels="skip").rows == 2


@pytest.mark.parametrize("columns", [{"lang": ["tr", "ru"] * 3}, {"length": range(6), "site": "abcabc"}])
def test_no_other_column_passes_for_the_label_of_a_file_to_score(table, load, scored, columns):
    corpus = load(table(toxic=[0, 1] * 3))
    with pytest.raises(DataError, match="no column looks like the label"):
        scored(corpus, table("b.csv", text="content", id=range(10, 16), **columns))
    assert scored(corpus, table("b.csv", text="content", bad=[1, 0] * 3, **columns)) == ["1", "0"] * 3


@pytest.mark.parametrize(
    "columns",
    [{"lang": ["tr", "ru"] * 3}, {"label": [""] * 6}, {"label": "??????"}, {"is_reply": [0, 1] * 3}],
)
def test_a_test_file_without_labels_is_kept_to_predict_from(table, load, columns):
    train = table(label=[0, 1] * 3, is_reply=[0, 0, 1] * 2)
    corpus = load(train, test=[table("b.csv", text="content", id=range(10, 16), **columns)])
    assert corpus.test is None
    assert [row.id for row in corpus.to_predict] == list(map(str, range(10, 16)))


def test_a_split_column_may_mark_test_rows_without_labels(table, load):
    corpus = load(table(label=[*"abab", "", ""], split=["train"] * 4 + ["test"] * 2))
    assert (corpus.split_sizes(), corpus.skipped, len(corpus.to_predict)) == ({"train": 4}, 0, 2)


# The split column


def test_only_the_training_rows_of_a_split_column_are_trained_on(load, scored, inputs):
    corpus = load(case("split_column.csv"))
    assert (corpus.split_sizes(), corpus.skipped) == ({"train": 90, "test": 30}, 0)
    assert len(scored(corpus, case("split_column.csv"))) == 30
    assert (
        len(inputs(case("split_column.csv")))
        == load(case("split_column.csv"), split_column="none").rows
        == 120
    )


def test_a_split_column_in_a_sorted_file_under_any_name(table, load, scored):
    marks = ["Training"] * 2100 + ["dev"] * 6 + ["extra"] * 2
    corpus = load(table(label="ab" * 1054, data_split=marks))
    assert (corpus.rows, corpus.skipped) == (2100, 2)
    assert len(scored(corpus, "a.csv")) == len(load("a.csv", valid=[]).valid) == 6
    assert load(table(label="ab" * 4, use=["train", "train", "train", "test"] * 2)).rows == 6
    assert load(table(label="ab" * 4, use=["", "", "", "test"] * 2), split_column="use").rows == 6


def test_marks_that_do_not_split(table, load):
    assert load(table(label="ab" * 3, split=["test"] * 6)).rows == 6
    assert load(table(label=["train", "test"] * 3)).rows == 6
    assert load(table(split=["train", "test"] * 3), label="split").rows == 6
    assert load(table(label="ab" * 3, set=["training", "sales", "billing"] * 2)).rows == 6


def test_a_split_column_in_a_file_for_each_language(table, load):
    for lang in ("en", "de"):
        table(f"{lang}.csv", id=range(8), partition=["train", "train", "train", "test"] * 2)
    assert load("{lang}.csv", task="translate", source_lang="en").split_sizes() == {"train": 6, "test": 2}


# Texts and numbers


def test_a_text_with_an_unquoted_comma_is_whole(load):
    with (CASES / "unquoted_comma.csv").open(newline="") as file:
        expected = [",".join(cells[1:]).rstrip(",") for cells in csv.reader(file)][1:]
    assert [row.text for row in load(case("unquoted_comma.csv")).train] == expected


@pytest.mark.parametrize(
    ("header", "line", "text"),
    [
        ("text,label,", "Well, it is fine,a", "Well, it is fine"),
        ("text,label,", "Well, yes, it is fine,a,", "Well, yes, it is fine"),
        ("text,label,remark", "Well, it is fine,a,", "Well, it is fine"),
        ("label,text,Unnamed: 2", "a,It costs 1,500 euros", "It costs 1,500 euros"),
        ("label;text;", "a;It is fine; truly", "It is fine; truly"),
    ],
)
def test_texts_that_run_on_into_spare_columns(write, labelled, header, line, text):
    delimiter = ";" if ";" in header else ","
    rows = [{"text": f"This is text {number}.", "label": "ab"[number % 2]} for number in range(12)]
    lines = [delimiter.join(row.get(name, "") for name in header.split(delimiter)) for row in rows]
    assert labelled(write("a.csv", "\n".join([header, *lines, line])))[12:] == [(text, "a")]


def test_prices_are_a_regression_without_their_sentinel(load):
    corpus = load(case("regression_sentinel.csv"))
    assert (corpus.labels.kind, corpus.rows, corpus.skipped) == ("regression", 118, 2)
    assert 1.2 < corpus.labels.mean < 4.8


@pytest.mark.parametrize(
    "values",
    [
        ["1.1", "1.2", "1.3", "2.1", "2.2", "3.1"] * 5,  # amounts, or the numbers of an outline
        range(100, 130),
    ],
)
def test_numbers_that_may_be_amounts_or_classes(table, load, values):
    with pytest.raises(DataError, match=r"--label-kind regression.*--label-kind multiclass"):
        load(table(label=values))
    for kind in ("regression", "multiclass"):
        assert load("a.csv", label_kind=kind).labels.kind == kind


@pytest.mark.parametrize(
    ("prices", "advice"),
    [
        ([f"${number}.50" for number in range(8)], "no unit"),
        (["950", "1,200", "80", "2,450", "310", "15"], "between the thousands"),
        (["9,5", "1.200", "8,25", "2.450", "3,1", "15"], "between the thousands"),
    ],
)
def test_amounts_that_would_be_misread_are_refused(table, load, prices, advice):
    with pytest.raises(DataError, match=advice):
        load(table(price=prices * 3))
    assert load(table(price=[f"{number},125" for number in range(8)] * 3)).labels.mean == 3.625


def test_a_far_number_that_may_be_a_mark(table, load):
    with pytest.raises(DataError, match="--missing-labels=9999"):
        load(table(label=[9999, *(number * 0.37 for number in range(40))]))
    assert load("a.csv", missing_labels="9999").rows == 40
    assert load("a.csv", missing_labels="none").rows == 41


def test_a_header_may_name_one_of_its_classes(table, load):
    corpus = load(table(churned=["churned", "stayed"] * 3))
    assert (corpus.rows, corpus.labels.positive.label) == (6, "churned")


# Labelling tools


def test_a_label_studio_export_that_was_cut_down(table, write, load):
    cells = ["price", "late, again", json.dumps({"choices": ["price", "late, again"]})] * 3
    expected = {"late, again": 6, "price": 6}
    assert load(table(id=range(9), label=cells)).label_counts == expected
    nested = [json.loads(cell) if "{" in cell else cell for cell in cells]
    records = [{"text": f"This is text {number}.", "label": cell} for number, cell in enumerate(nested)]
    assert load(write("a.json", json.dumps(records))).label_counts == expected
    with pytest.raises(DataError, match="--empty-labels"):
        load(table(label=[*cells, ""]))


def test_the_responses_of_a_pending_argilla_record_may_be_drafts(write, load, finding):
    records = [samples.argilla_record(text, label) for text, label in samples.ROWS]
    records.append(samples.argilla_record("Only a draft", "good", status="pending"))
    corpus = load(write("a.json", json.dumps(records)))
    assert (corpus.rows, corpus.skipped) == (len(samples.ROWS), 1)
    assert finding(corpus, "drafts").level == "warning"
    assert load("a.json", pending_records=True).skipped == 0


# What messages name


def test_a_missing_text_is_named(load):
    with pytest.raises(DataError, match="no column looks like the text"):
        load(case("no_text_column.csv"))


def test_a_key_is_placed_at_its_line(load, finding):
    corpus = load(f"{case('key_lines/en.json')}+{case('key_lines/de.json')}", task="translate")
    assert [row.line for row in corpus.train] == [3, 4, 7]
    assert finding(corpus, "target is empty").lines == [8]


def test_escaped_formulas_are_no_single_quotes(write, inputs):
    lines = [f"'={number}+1,'@ann said 'no'" for number in range(9)]
    rows = inputs(write("a.csv", "\n".join(["id,text", *lines])))
    assert [(row.id, row.text) for row in rows] == [(f"={number}+1", "@ann said 'no'") for number in range(9)]


def test_a_backup_in_a_folder_is_not_read(table, load):
    table("set/a.csv", label="abab")
    table("set/a.csv.bak", label="baba")
    assert (load("set").rows, load("set/a.csv.bak").rows) == (4, 4)


def _inference_rows(labels):
    return [
        (f"A cook stirs pot number {n} slowly.", f"Pot number {n} is on the stove.", labels[n % len(labels)])
        for n in range(12)
    ]


@pytest.mark.parametrize(
    "labels",
    [
        ("Entailment", "neutral", "contradiction"),
        ("yes", "no", "no"),
        ("duplicate", "not_duplicate", "other"),
    ],
)
def test_an_embedder_learns_only_the_pairs_that_are_labelled_as_alike(labels, load, write, as_csv):
    rows = _inference_rows(labels)
    corpus = load(write("pairs.csv", as_csv(rows, ("premise", "hypothesis", "label"))), task="embed")
    assert [row.text for row in corpus.train] == [row[0] for row in rows[::3]]


def test_a_topic_beside_an_embedders_pairs_leaves_out_none(load, write, as_csv):
    rows = _inference_rows(["positive", "neutral", "negative"])
    corpus = load(write("pairs.csv", as_csv(rows, ("question", "answer", "category"))), task="embed")
    assert len(corpus.train) == 12


def test_numbered_relations_of_an_embedders_pairs_are_asked_about(load, write, as_csv):
    file = write("pairs.csv", as_csv(_inference_rows([0, 1, 2]), ("premise", "hypothesis", "label")))
    with pytest.raises(DataError, match="--score label"):
        load(file, task="embed")
    assert [row.score for row in load(file, task="embed", score="label").train] == [0, 1, 2] * 4


@pytest.mark.parametrize("seed", range(8))
def test_groups_of_near_copies_leave_no_common_label_without_validation_rows(seed):
    spec = task_spec("classify").data_spec()
    finder = relative_finder(spec, None, DeviceOptions.parse({}))
    options = {"seed": seed, "find_relatives": finder, "workdir": Path("work")}
    corpus = load_corpus(spec, [case("label_na.csv")], DataOptions.parse({}), **options)
    assert {row.labels for row in corpus.valid} == {("negative",), ("positive",)}
