"""Whatever is left out of a row is named, and no structure is learnt as a string."""

import json

import pytest

from glotfit.data import Finding
from glotfit.errors import DataError


def text(n):
    return f"This is what customer number {n} wrote to us about the order"


def cycle(*values):
    return lambda n: values[n % len(values)]


@pytest.fixture
def records(write):
    def records(name="a.jsonl", **columns):
        rows = [{key: make(n) for key, make in columns.items()} for n in range(30)]
        return write(name, "".join(json.dumps(row) + "\n" for row in rows))

    return records


def levels_naming(corpus, column):
    return [finding.level for finding in corpus.findings if f"'{column}'" in finding.message]


def test_columns_with_nothing_to_learn_are_not_mentioned(records, load):
    name = records(
        text=text,
        label=cycle("a", "b"),
        user_id=lambda n: n // 3,
        sent=lambda n: f"2024-03-{n % 5 + 1:02d}",
        url=lambda n: f"https://example.org/{n}",
        licence=cycle("free to use"),
        price=lambda n: 17.5 * n + 3,
    )
    corpus = load(name, detect_lang=False)
    assert (corpus.to_json()["unused_columns"], corpus.findings) == ([], [])


@pytest.mark.parametrize(
    ("column", "make", "level"),
    [
        ("user_name", lambda n: f"Customer no. {n}", "warning"),
        ("sentiment", cycle("x", "y", "z"), "warning"),
        ("airline_sentiment", cycle("x", "y", "z"), "warning"),
        ("label_text", cycle("first", "second"), "note"),  # It says the same as the label.
        ("shop", cycle("x", "y", "z"), "note"),
        ("entities", lambda n: [[0, 4, "WORD"]], "note"),
    ],
)
def test_an_unused_column_is_named_once(records, load, column, make, level):
    columns = {"text": text, "label": cycle(0, 1), column: make}
    corpus = load(records(**columns), records("b.jsonl", **columns))
    assert (corpus.to_json()["unused_columns"], levels_naming(corpus, column)) == ([column], [level])


def test_a_choice_by_flag_leaves_only_a_note(records, load):
    name = records(title=lambda n: f"About order {n}", text=text, label=cycle(0, 1), topic=cycle(*"xyz"))
    corpus = load(name, text="text", label="label")
    assert (levels_naming(corpus, "title"), levels_naming(corpus, "topic")) == (["note"], ["note"])


def test_the_flag_in_a_warning_works(records, load, finding):
    name = records(text=text, label=cycle(0, 1), **{"Buyer's topic": cycle(*"xyz")})
    assert """--label 'Buyer'"'"'s topic' takes""" in finding(load(name), "could be the label").message


@pytest.mark.parametrize(
    ("columns", "flag"),
    [
        ({"source": cycle("web", "mail"), "verdict": cycle("ok", "spam", "ok")}, "--label verdict"),
        ({"year": cycle(2019, 2020, 2021), "mood": cycle("up", "down")}, "--label mood"),
        ({"shop": cycle(*"xyz"), "user_sentiment": cycle("up", "down")}, "--label user_sentiment"),
    ],
)
def test_a_question_offers_the_likeliest_label(records, load, columns, flag):
    with pytest.raises(DataError, match=f"as in {flag}"):
        load(records(text=text, **columns))


def test_unused_columns_of_pairs_and_of_joined_files(records, load):
    name = records(instruction=text, input=lambda n: f"Order {n} is late", output=lambda n: f"Sorry for {n}")
    assert levels_naming(load(name, task="translate"), "instruction") == ["warning"]
    for lang in ("en", "de"):
        records(
            f"news.{lang}.jsonl", id=str, text=lambda n, lang=lang: f"{lang} text {n}", topic=cycle(*"xy")
        )
    assert load("news.{lang}.jsonl", task="embed").to_json()["unused_columns"] == ["topic"]


def test_an_overflowing_row_is_named_wherever_it_is(write, load, inputs, finding):
    lines = [f"{'ab'[n % 2]},text number {n},," for n in range(2100)] + ["a,Well,it was fine,"]
    name = write("a.csv", "\n".join(["label,text,,", *lines]))
    notes = []
    inputs(name, notify=notes.append)
    with pytest.raises(DataError, match=r"(?s)line 2102: .*--extra-fields join"):
        load(name)
    assert finding(load(name, extra_fields="drop"), "unnamed column").lines == notes[0].lines == [2102]
    assert list(load(name, extra_fields="join").train)[-1].text == "Well,it was fine"


def test_further_references_in_training_are_named(records, load, finding):
    name = records(source=text, target=lambda n: [f"Short {n}", f"Brief {n}"])
    assert "30 rows" in finding(load(name, task="summarize"), "several targets").message


@pytest.mark.parametrize(
    ("label", "kind"),
    [
        ([[0, 4, "WORD"]], "spans"),
        ([{"start": 0, "end": 4, "label": "WORD"}], "spans"),
        ('[{"start": 0, "end": 4, "labels": ["WORD"], "checked": true}]', "spans"),
        ("[(0, 4, 'WORD')]", "spans"),
        ([{"name": "good", "votes": 3}], "objects"),
        ("{'good': 3, 'bad': 1}", "objects"),
        ([["a", "b"], ["c"]], "lists of lists"),
        ("O B-PER I-PER O", "tags for each token"),
        ("<b>good</b>", "markup"),
        ("00:00:01,000 --> 00:00:02,500", "time codes"),
    ],
)
def test_a_structure_is_no_label(records, load, finding, label, kind):
    with pytest.raises(DataError, match=f"(?s)'label' holds {kind}.*--label topic"):
        load(records(text=text, label=lambda n: label if n % 3 else [], topic=cycle("x", "y")))
    corpus = load(records(text=text, label=lambda n: label if n == 7 else "ab"[n % 2]))
    assert (corpus.labels.names, finding(corpus, "skipped").lines) == (("a", "b"), [8])


def test_lists_of_votes_are_asked_about(records, load):
    name = records(text=text, labels=cycle(["a", "a", "b"], ["c", "c", "c"]))
    with pytest.raises(DataError, match=r"votes.*--label-kind multilabel"):
        load(name)
    assert load(name, label_kind="multilabel").labels.names == ("a", "b", "c")


def test_a_setting_of_another_task_draws_a_warning(records, load, inputs, finding):
    name = records(text=text, label=cycle(0, 1))
    assert (
        finding(load(name, task="lm", label_kind="binary"), "--label-kind has no effect").level == "warning"
    )
    notes = []
    inputs(name, negative="label", notify=notes.append)
    assert [note.message.split()[0] for note in notes] == ["--negative"]


@pytest.mark.parametrize("tags", [(0, 3), ("O", "B-ITEM")])
def test_tags_for_each_token_are_no_labels(records, load, tags):
    name = records(
        tokens=lambda n: text(n).split()[n % 4 :], ner_tags=lambda n: [tags[0]] * (11 - n % 4) + [tags[1]]
    )
    with pytest.raises(DataError, match="'ner_tags' holds tags for each token"):
        load(name)


@pytest.mark.parametrize("cell", [[{"speaker": "A", "said": "Hello there"}], [101, 2054, 102]])
def test_a_structure_is_no_text(records, load, finding, cell):
    with pytest.raises(DataError, match=r"'text' holds .*, not text"):
        load(records(text=lambda n: cell), task="lm")
    corpus = load(records(source=text, target=lambda n: [cell] if n == 7 else text(n + 1)), task="translate")
    assert finding(corpus, "skipped").lines == [8]


def test_text_that_is_written_like_a_structure_draws_a_warning(write, load, finding):
    name = write("a.txt", "".join(f'<item key="{n}">word</item>\n' for n in range(9)))
    assert "markup" in finding(load(name, task="lm", input_format="text"), "as if it were language").message


def test_each_positive_gives_a_pair_and_passages_give_their_text(records, load, finding):
    def passages(kind):
        return lambda n: [{"title": "Orders", "text": f"{kind} answer {n}.{k}"} for k in range(2)]

    name = records(query=text, positive_passages=passages("good"), negative_passages=passages("bad"))
    corpus = load(name, task="embed", valid=[])
    rows = sorted([*corpus.train, *corpus.valid], key=lambda row: row.line)
    assert [row.targets for row in rows[:2]] == [("good answer 0.0",), ("good answer 0.1",)]
    assert rows[1].negatives == ("bad answer 0.0", "bad answer 0.1")
    assert {row.text for row in corpus.train}.isdisjoint(row.text for row in corpus.valid)
    assert "'title'" in finding(corpus, "of each passage").message


def test_without_texts_only_declared_wording_is_kept(write, as_csv, load):
    rows = [("it's a secret: GrÃ¼ÃŸe", "a"), ("some text", "b"), ("some text", "b")]
    corpus = load(write("a.csv", as_csv(rows)), test=[write("b.csv", as_csv([("more", "secret label")]))])
    corpus.findings.append(Finding("note", "A check that was added later quotes a secret", [3], "a.csv"))
    assert json.dumps(corpus.to_json()).count("secret") == 3
    stored = json.dumps(corpus.to_json(keep_texts=False))
    assert "secret" not in stored
    assert all(words in stored for words in ("looks garbled", "give --encoding", "1 duplicate row", "line 3"))
