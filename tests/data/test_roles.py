"""Tables in the shapes in which data sets are published. The rows are generated."""

import json
import random

import pytest

from glotfit.errors import DataError

WORDS = "river stone bright walks under every market yellow quickly garden music old the of and".split()  # noqa: SIM905


def prose(words):
    return lambda n, rng: (
        " ".join(rng.choices(WORDS, k=rng.randint(words // 2 + 1, words * 2))).capitalize() + "."
    )


def among(*values):
    return lambda n, rng: rng.choice(values)


def serial(n, rng):
    return n + 1


def code(n, rng):
    return f"ed{rng.getrandbits(24):x}7"


def fraction(top):
    return lambda n, rng: round(rng.random() * top, 2)


SHORT, LONG, FLAG = prose(5), prose(30), among(0, 0, 1)


@pytest.fixture
def table(write, as_csv):
    """Writes a table from column generators: a dict for one with a header, a list for one without."""

    def table(columns, name="a.csv", rows=60):
        rng = random.Random(0)
        makers = list(columns.values() if isinstance(columns, dict) else columns)
        cells = [[make(n, rng) for make in makers] for n in range(rows)]
        if name.endswith(".jsonl"):
            return write(
                name, "".join(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in cells)
            )
        return write(name, as_csv(cells, list(columns) if isinstance(columns, dict) else None))

    return table


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ([among(1, 2, 3), LONG], {"text": "2", "label": ["1"]}),
        ([among("ham", "spam"), SHORT], {"text": "2", "label": ["1"]}),
        ([SHORT, among("3", "8,20", "27", "1,3,4"), code], {"text": "1", "label": ["2"], "id": "3"}),
        ([serial, among("en", "de"), SHORT, FLAG], {"text": "3", "label": ["4"], "lang": "2", "id": "1"}),
        ([SHORT, among("en", "de", "fr")], {"text": "1", "label": ["2"]}),
        ({"v1": among("ham", "spam"), "v2": SHORT, "": among("")}, {"text": "v2", "label": ["v1"]}),
        (
            {"Class Index": among(1, 2), "Title": SHORT, "Description": LONG},
            {"text": ["Title", "Description"], "label": ["Class Index"]},
        ),
        ({"Text": SHORT, "Language": among("Hindi", "Dutch")}, {"text": "Text", "label": ["Language"]}),
        (
            {"text": SHORT, "label": lambda n, rng: n % 2, "label_text": lambda n, rng: "ab"[n % 2]},
            {"text": "text", "label": ["label"]},
        ),
        (
            {"content": LONG, "a": FLAG, "b": among(0), "toxic": FLAG},
            {"text": "content", "label": ["a", "b", "toxic"]},
        ),
        (
            {"comment_text": LONG, "target": fraction(1), "insult": fraction(1)},
            {"text": "comment_text", "label": ["target"]},
        ),
        (
            {"Nachricht": SHORT, "Abteilung": among("Verkauf", "Technik")},
            {"text": "Nachricht", "label": ["Abteilung"]},
        ),
        (
            {
                "id": serial,
                "locale": among("de-DE"),
                "scenario": among("a", "b"),
                "intent": among("x", "y"),
                "utt": lambda n, rng: f"wake me at {n} please",
                "annot_utt": lambda n, rng: f"wake me at [time : {n}] please",
            },
            {"text": "utt", "label": ["intent"], "lang": "locale", "id": "id"},
        ),
        (
            {
                "review_id": code,
                "stars": among(1, 5),
                "review_body": LONG,
                "review_title": SHORT,
                "language": among("ja"),
            },
            {
                "text": ["review_title", "review_body"],
                "label": ["stars"],
                "lang": "language",
                "id": "review_id",
            },
        ),
    ],
)
def test_classifier_roles(table, load, columns, expected):
    corpus = load(table(columns))
    assert (corpus.columns, corpus.rows) == (expected, 60)


def test_a_file_sorted_by_label(table, load):
    corpus = load(table([lambda n, rng: 1 + n // 2500, SHORT], rows=2600))
    assert corpus.label_counts == {"1": 2500, "2": 100}


@pytest.mark.parametrize(
    ("task", "columns", "flag"),
    [
        ("classify", {"review": SHORT, "comment": LONG, "label": FLAG}, "--text review"),
        ("classify", {"text": SHORT, "team": among("a", "b"), "urgency": among("x", "y")}, "--label team"),
        (
            "classify",
            {"text": SHORT, "topic": among("a", "b"), "sentiment": among("x", "y")},
            "--label topic",
        ),
        ("classify", [among("gj04", "ks08"), FLAG, SHORT], "--label 2"),
        ("classify", {"id": serial, "text": SHORT}, "--label"),
        ("translate", [SHORT, SHORT, SHORT], "--source 1 --target 2"),
        ("translate", {"en": SHORT, "de": SHORT, "fr": SHORT}, "--source-lang en"),
    ],
)
def test_where_two_answers_are_plausible_it_stops_with_the_flag(table, load, task, columns, flag):
    with pytest.raises(DataError, match=flag):
        load(table(columns), task=task)


@pytest.mark.parametrize(
    ("task", "columns", "source", "target", "key"),
    [
        (
            "translate",
            [SHORT, SHORT, lambda n, rng: f"CC-BY 2.0 (France) Attribution: #{n}"],
            "1",
            ["2"],
            "und-und",
        ),
        ("translate", [serial, SHORT, code, SHORT], "2", ["4"], "und-und"),
        ("translate", {"English": SHORT, "French": SHORT}, "English", ["French"], "English-French"),
        ("translate", {"id": serial, "text_en": SHORT, "text_id": SHORT}, "text_en", ["text_id"], "en-id"),
        (
            "translate",
            {"source": among("ted", "news"), "english_sentence": SHORT, "hindi_sentence": SHORT},
            "english_sentence",
            ["hindi_sentence"],
            "english-hindi",
        ),
        (
            "translate",
            {"tgt": SHORT, "src": SHORT, "src_lang": among("cs"), "tgt_lang": among("uk")},
            "src",
            ["tgt"],
            "cs-uk",
        ),
        (
            "embed",
            {"id": serial, "positive": SHORT, "anchor": SHORT, "negative_1": SHORT},
            "anchor",
            ["positive"],
            "und-und",
        ),
        (
            "embed",
            {"id": serial, "sentence1": SHORT, "sentence2": SHORT, "label": FLAG},
            "sentence1",
            ["sentence2"],
            "und-und",
        ),
        ("summarize", [SHORT, LONG], "2", ["1"], "und"),
        (
            "summarize",
            {"dialogue": LONG, "summary1": SHORT, "topic1": SHORT, "summary2": SHORT},
            "dialogue",
            ["summary1", "summary2"],
            "und",
        ),
        (
            "summarize",
            {"title": SHORT, "summary": SHORT, "text": LONG, "lang": among("sw")},
            "text",
            ["summary"],
            "sw",
        ),
        ("summarize", {"title": SHORT, "abstract": LONG}, "abstract", ["title"], "und"),
        ("summarize", {"article": LONG, "abstract": SHORT}, "article", ["abstract"], "und"),
    ],
)
def test_pair_roles(table, load, task, columns, source, target, key):
    corpus = load(table(columns), task=task, detect_lang=False)
    assert (corpus.columns["source"], corpus.columns["target"], corpus.lang_counts) == (
        source,
        target,
        {key: 60},
    )


def test_scores_negatives_and_references(table, load):
    scored = load(
        table([among("news", "forum"), among(2012, 2015), serial, fraction(5), SHORT, SHORT]), task="embed"
    )
    assert (scored.columns["score"], scored.columns["source"]) == ("4", "5")

    def two(n, rng):
        return [SHORT(n, rng), SHORT(n, rng)]

    rows = load(table({"query": SHORT, "pos": two, "neg": two}, "a.jsonl"), task="embed").train
    assert [(len(row.targets), len(row.negatives)) for row in rows] == [(1, 2)] * 120


def test_nested_translations_go_the_same_way_in_every_file(write, load):
    write("a.jsonl", '{"translation": {"de": "Guten Tag", "en": "Good day"}}\n')
    write("b.jsonl", '{"translation": {"en": "Thank you", "de": "Vielen Dank"}}\n')
    corpus = load("a.jsonl", task="translate", test=["b.jsonl"])
    assert [(row.key, row.text) for row in corpus.test] == [("de-en", "Vielen Dank")]


def test_given_columns_by_name_case_or_position(table, load):
    name = table({"Premise": SHORT, "Hypothesis": SHORT, "a": FLAG, "b": FLAG})
    assert load(name, text="hypothesis", label=4).columns == {"text": "Hypothesis", "label": ["b"]}
    with pytest.raises(DataError, match=r"(?s)no column 'premis' for --text.*Did you mean 'Premise'"):
        load(name, text="premis")


def test_a_column_that_a_later_file_lacks_is_inferred_and_said(table, load, finding):
    train = table({"comment_text": SHORT, "toxic": FLAG, "insult": FLAG})
    test = table({"insult": FLAG, "toxic": FLAG, "content": LONG}, "b.csv")
    corpus = load(train, test=[test], text="comment_text", label="toxic")
    assert "'content'" in finding(corpus, "no column 'comment_text'").message
    assert corpus.files[1].columns == {"text": "content", "label": ["toxic"]}
