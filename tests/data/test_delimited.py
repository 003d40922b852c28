import csv
import gzip

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from glotfit.errors import DataError

SEEDED = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|"])
@pytest.mark.parametrize("header", [("text", "label"), ("TEXT ", " Label"), ("Bewertung", "Urteil"), None])
@pytest.mark.parametrize(
    "dialect",
    [
        {},
        {"quoting": csv.QUOTE_ALL, "lineterminator": "\r\n"},
        {"quotechar": "'", "lineterminator": "\r"},
        {"quotechar": "'", "quoting": csv.QUOTE_ALL},
        {"doublequote": False, "escapechar": "\\", "quoting": csv.QUOTE_ALL},
    ],
)
def test_every_dialect_gives_the_same_rows(write, as_csv, labelled, reviews, delimiter, header, dialect):
    assert labelled(write("a.dat", as_csv(reviews, header, delimiter=delimiter, **dialect))) == reviews


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "sep=;\n" + text,
        lambda text: "Customer reviews\n\n" + text,
        lambda text: "Customer reviews, 2024;\nExported by;the shop\n;\n" + text,
        lambda text: "```csv\n" + text + "```\n",
        lambda text: text.replace("\n", ";\n"),
        lambda text: text.replace("\n", ";;\n").replace(";;", "", 1),
        lambda text: text.replace("\n", "\n\n;\n  \n"),
        lambda text: text.replace(";pos", "; pos "),
        lambda text: text.replace(";pos", "; pos").replace(";neg", "; neg").replace(";label", "; label"),
        lambda text: "".join(f"{n - 1 if n else ''};{line}\n" for n, line in enumerate(text.splitlines())),
        lambda text: "".join(f"{f'{n};' if n else ''}{line}\n" for n, line in enumerate(text.splitlines())),
        lambda text: text.replace("text;label", "0;1"),
        lambda text: text.rstrip("\n"),
    ],
)
def test_an_untidy_file_equals_its_clean_twin(write, as_csv, load, labelled, reviews, change):
    name = write("a.csv", change(as_csv(reviews, delimiter=";")))
    assert labelled(name) == reviews
    assert load(name).skipped == 0


WORDS = st.sampled_from(["NA", "007", "it's", "café", "漢字", "a", "null", "1,5", "word", "-", "🙂", "\\"])
ODD = st.sampled_from([",", ";", "|", "\t", '"', "'", '""', "\n", "\r\n", "\u2028", "\x85", " ", "\n\n"])
TEXTS = (
    st.lists(WORDS | ODD, max_size=8)
    .flatmap(lambda rest: st.permutations([*rest, "some words"]))
    .map("".join)
)


@settings(SEEDED, max_examples=300)
@given(
    texts=st.lists(TEXTS, min_size=4, max_size=12),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    ending=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]),
    order=st.permutations(range(3)),
    packed=st.booleans(),
)
def test_random_tables_read_back_equal(
    write, as_csv, labelled, texts, delimiter, quoting, ending, encoding, order, packed
):
    expected = [(text, "ab"[n % 2]) for n, text in enumerate(texts)]
    header, *rows = (
        [row[i] for i in order]
        for row in [("id", "text", "label"), *((n, *e) for n, e in enumerate(expected))]
    )
    content = as_csv(rows, header, delimiter=delimiter, quoting=quoting, lineterminator=ending).encode(
        encoding
    )
    assert labelled(write("table", gzip.compress(content) if packed else content)) == expected


@settings(SEEDED, max_examples=150)
@given(
    st.lists(st.lists(WORDS | st.sampled_from(['"', ",", " ", "'"]), max_size=6), min_size=3, max_size=10),
    st.booleans(),
)
def test_random_tab_files_with_bare_quotes_read_back_equal(write, labelled, pieces, text_first):
    texts = ["".join(each[:3]) + "some words" + "".join(each[3:]) for each in pieces] + ['a 5" nail']
    expected = [(text, "ab"[n % 2]) for n, text in enumerate(texts)]
    lines = ["\t".join(row if text_first else row[::-1]) for row in [("text", "label"), *expected]]
    assert labelled(write("a.tsv", "\n".join(lines))) == expected


@pytest.mark.parametrize(
    "texts",
    [
        ['"Open and never closed', "in the middle", "at the end"],
        ['"Open here', "in the middle", 'closed there"'],
        ['"One of them', '"Two of them', '"Three of them'],
        ['"Wholly quoted"', "in the middle", '"Hello," she said'],
    ],
)
@pytest.mark.parametrize("before", [0, 1500])
def test_an_unmatched_quote_does_not_merge_tab_separated_rows(write, labelled, texts, before):
    rows = [(text, "ab"[n % 2]) for n, text in enumerate([f"row {n}" for n in range(before)] + texts)]
    assert labelled(write("a.tsv", "text\tlabel\n" + "".join(f"{t}\t{y}\n" for t, y in rows))) == rows


def test_quoting_that_first_shows_late_in_a_tab_file_is_understood(write, as_csv, labelled):
    rows = [(f"row {n}", "ab"[n % 2]) for n in range(1500)] + [
        ('say "hi"', "a"),
        ("two\nlines", "b"),
        ("a\tb", "a"),
    ]
    assert labelled(write("a.tsv", as_csv(rows, delimiter="\t"))) == rows


def test_a_stray_quote_in_a_csv_costs_no_other_row(write, load, finding):
    corpus = load(write("a.csv", 'text,label\nfirst one,a\n"oops, no end,b\nthird one,b\n"fine, this",a\n'))
    assert [row.text for row in corpus.train] == ["first one", "third one", "fine, this"]
    assert finding(corpus, "quote is unmatched").lines == [3]


def test_words_for_missing_values_stay_text(write, load):
    corpus = load(
        write("a.csv", "text,label,lang\nNA,007,nan\nnull,None,nan\nNone,NA,en\n007,7,en\n"),
        missing_labels="none",
    )
    assert [(row.text, row.labels[0], row.lang) for row in corpus.train] == [
        ("NA", "007", "nan"),
        ("null", "None", "nan"),
        ("None", "NA", "en"),
        ("007", "7", "en"),
    ]


@pytest.mark.parametrize("header", [("label", "text"), None])
@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_a_field_of_megabytes(write, as_csv, labelled, reviews, header, delimiter):
    rows = [("long, long text " * 150_000, "pos"), *reviews]
    assert labelled(write("a.csv", as_csv([row[::-1] for row in rows], header, delimiter=delimiter))) == rows


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_a_field_of_many_lines(write, as_csv, labelled, reviews, delimiter):
    rows = [("one more line\n" * 50_000, "pos"), *reviews]
    assert labelled(write("a.csv", as_csv(rows, delimiter=delimiter))) == rows


def test_lines_are_counted_through_titles_and_line_breaks(write, load, finding):
    corpus = load(write("a.csv", 'Report\n\ntext,label\n"two\nlines",a\ntoo,many,fields\nlast one,b\n'))
    assert [row.line for row in corpus.train] == [4, 7]
    assert finding(corpus, "expected 2 fields, found 3").lines == [6]
    assert (corpus.rows, corpus.skipped) == (2, 1)


def test_many_unquoted_commas_stop_with_the_cause(write, load):
    content = "text,label\n" + "".join(f"well, row {n}{', too' * (n % 2)},{n % 2}\n" for n in range(30))
    with pytest.raises(
        DataError, match=r"(?s)a.csv, line 2: expected 2 fields, found 3.*commas without quotes"
    ):
        load(write("a.csv", content))


def test_a_lone_carriage_return_does_not_end_a_row(write, labelled):
    rows = labelled(write("a.csv", 'text,label\none\rtwo,"a"\n"three\rfour",b\nfive six,a\n'))
    assert rows == [("one\rtwo", "a"), ("three\rfour", "b"), ("five six", "a")]


def test_a_backslash_is_text_in_a_row_without_quotes(write, labelled):
    name = write("a.csv", 'label,text\na,"say \\"hi\\" now"\nb,open C:\\temp\\\na,"a \\"b\\", c"\n')
    assert labelled(name) == [('say "hi" now', "a"), ("open C:\\temp\\", "b"), ('a "b", c', "a")]


def test_flags_override_detection(write, labelled):
    name = write("a.txt", 'text@label\n"quoted, once"@a\nsecond one@b\n')
    assert labelled(name, delimiter="@") == [("quoted, once", "a"), ("second one", "b")]
    assert labelled(name, delimiter="@", quote="none")[0] == ('"quoted, once"', "a")
    assert labelled(name, delimiter="@", header=False, text=1, label=2)[0] == ("text", "label")


def test_a_repeated_header_is_not_a_row(write, as_csv, labelled, reviews):
    assert labelled(write("a.csv", as_csv(reviews[:4]) + as_csv(reviews[4:]))) == reviews


def test_a_decimal_comma(write, load):
    corpus = load(
        write("a.csv", "A dog runs.;A dog is running.;4,5\nIt rains.;We eat rice.;0,25\n"), task="embed"
    )
    assert [row.score for row in corpus.train] == [4.5, 0.25]


@pytest.mark.parametrize("block", [300, 333, 4096])
def test_rows_and_their_lines_do_not_depend_on_where_a_block_ends(write, load, monkeypatch, block):
    kinds = ["plain {},a", '"two\nlines, {}",b', "'=escaped {},a", '"stray {} quote,b', '"a ""b"" {}",a']
    lines = [kinds[0 if n < 30 else n * n % 7 % 5 - n % 2].format(n) for n in range(200)]
    name = write("a.csv", "\n".join(["text,label", *lines]))
    whole = [(row.line, row.text) for row in load(name).train]
    monkeypatch.setattr("glotfit.data.sources.decoding.BLOCK", block)
    assert [(row.line, row.text) for row in load(name).train] == whole
    assert len(whole) == 200
