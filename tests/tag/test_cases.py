"""Files as tools and people write them, which were once misread or refused. `cases/` is model-written."""

import shutil
from pathlib import Path

import pytest

import glotfit
from glotfit.errors import DataError
from glotfit.tasks.tag.spans import spans_of, true_spans
from tests.tag.test_reading import found, jsonl, said

CASES = Path(__file__).with_name("cases")
PLACES = {"New Arden", "Belmor", "Port Quill"}
LSTM = {"model": "lstm", "hidden_size": 8, "embedding_size": 8, "lr": 0.05, "max_steps": 30, "valid": "none"}


def mentions(corpus):
    return [(text, label.upper()) for spans in found(corpus) for text, label in spans]


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        *((name, 6) for name in ("token_rows.csv", "outside_zero.conll", "lower_case_tags.conll")),
        *((name, 6) for name in ("misc_space.conllu", "stacked_tags.conll", "doccano_crlf.jsonl")),
        *((name, 6) for name in ("prodigy_binary.jsonl", "token_spans.jsonl", "slots")),
        ("brat", 3),
    ],
)
def test_each_sentence_has_its_person_and_its_place(load, name, rows):
    corpus = load(CASES / name)
    assert [[label.upper() for _, label in spans] for spans in found(corpus)] == [["PER", "LOC"]] * rows
    assert set(mentions(corpus)) == {("Mira Tolvan", "PER"), *((place, "LOC") for place in PLACES)}
    assert not [own for own in corpus.findings if "disagree" in own.message or "skipped" in own.message]


def test_a_span_as_a_pair(load):
    spans = found(load(CASES / "span_as_pair.jsonl"))
    assert (len(spans), spans[2]) == (6, [("オスカー", "人名"), ("北の町", "地名")])


def test_included_ends_are_told_by_the_mention_where_no_space_tells_them(load):
    rows = [{"text": "我在北京住", "spans": [{"from": 2, "to": 3, "word": "北京", "type": "LOC"}]}]
    assert found(load("a.jsonl", jsonl(rows))) == [[("北京", "LOC")]]


def test_stacked_tags_are_nested_spans(load):
    corpus = load(CASES / "stacked_tags.conll")
    assert corpus.labels.names == ("LOC", "PER")
    assert said(corpus, "overlapping spans").lines == [1, 11, 39, 49]
    (row,) = load("a.conll", "a B-X|B-Y\nb B-Y|I-X\nc I-Y|I-X\n").train
    assert (spans_of(row), true_spans(row)) == ([(0, 5, "X")], [(0, 1, "Y"), (0, 5, "X"), (2, 5, "Y")])


def test_tags_that_look_like_a_scheme_are_plain_only_if_that_is_confirmed(load):
    content = "Ada b-per\nKing i-per\nran VERB\nto ADP\nthe DET\nold ADJ\nsea NOUN\n\n"
    with pytest.raises(DataError, match=r"(?s)'b-per', 'i-per' mark spans.*--label 2"):
        load("a.conll", content)
    assert load("a.conll", label="2").labels.plain


@pytest.mark.parametrize("tags", ["n v b i s n v a d e", "N-S V-P N-B ADJ DET N-S V-P ADV PRO O"])
def test_parts_of_speech_with_the_letters_of_a_scheme_stay_plain(load, tags):
    corpus = load("a.conll", "".join(f"w{at} {tag}\n" for at, tag in enumerate(tags.split())))
    assert [label for _, label in found(corpus)[0]] == tags.split()


def test_a_token_of_several_words_is_read_as_written_and_comes_back_whole(load, tmp_path):
    path = CASES / "multiword.conllu"
    corpus = load(path)
    assert next(iter(corpus.train)).text == "Elle parle du jardin."
    assert found(corpus)[0][2] == ("du", "ADP+DET")
    run = glotfit.train("tag", path, out=tmp_path / "run", **LSTM)
    lines = [line.split("\t") for line in path.read_text().split("\n")]
    untagged = ["\t".join([*line[:3], "_", *line[4:]] if line[1:] else line) for line in lines]
    (tmp_path / "new.conllu").write_text("\n".join(untagged))
    glotfit.predict(run, tmp_path / "new.conllu", out=tmp_path / "out.conllu")
    assert (tmp_path / "out.conllu").read_text().strip() == path.read_text().strip()


def test_an_entity_covers_all_of_a_token_of_several_words(load):
    words = [
        "1 Rue B-LOC",
        "2-3 du _",
        "2 de I-LOC",
        "3 le I-LOC",
        "4 Bac I-LOC",
        "5-6 au _",
        "5 à O",
        "6 le B-LOC",
    ]
    lines = ["{}\t{}\t_\tX\t_\t_\t0\troot\t_\tNER={}\n".format(*word.split()) for word in words]
    assert found(load("a.conllu", "".join(lines))) == [[("Rue du Bac", "LOC"), ("au", "LOC")]]


def doccano(done):
    return jsonl(
        {"id": n, "text": f"Mira has {n} cats", "label": [[0, 4, "PER"]] * done(n), "Comments": []}
        for n in range(60)
    )


@pytest.mark.parametrize("done", [lambda n: n < 15, lambda n: n % 4 == 3, lambda n: n < 50])
def test_an_export_that_may_be_unfinished_asks(load, done):
    with pytest.raises(DataError, match=r"(?s)of 60 texts have no spans.*--empty-labels"):
        load("a.jsonl", doccano(done))
    for answer, rows in (("skip", sum(map(done, range(60)))), ("none", 60)):
        assert sum(load("a.jsonl", empty_labels=answer).split_sizes().values()) == rows


def test_a_few_texts_without_spans_are_kept(load):
    corpus = load("a.jsonl", doccano(lambda n: n % 5 > 0))
    assert (sum(corpus.split_sizes().values()), said(corpus, "12 texts with no spans").level) == (60, "note")


def test_a_rejected_span_is_left_out_and_whole_answers_are_not_joined(load):
    def verdicts(view):
        spans = [("Mira ran", 0, 4, "accept"), *(("Ivo met Mira", *own) for own in of_one_text)]
        return jsonl(
            {"text": text, "spans": [{"start": start, "end": end, "label": "PER"}]}
            | {"answer": answer, "_input_hash": len(text), "_view_id": view}
            for text, start, end, answer in spans
        )

    of_one_text = [(0, 3, "accept"), (8, 12, "accept"), (4, 7, "reject")]
    assert found(load("a.jsonl", verdicts("ner")))[1] == [("Ivo", "PER"), ("Mira", "PER")]
    assert said(load("a.jsonl", verdicts("ner_manual")), "no answer has a majority").lines == [2]


def test_spans_on_html_are_refused_by_name(load):
    with pytest.raises(DataError, match="line 2: the spans were marked on HTML"):
        load(CASES / "label_studio_html.json")


def test_brat_with_gaps_relations_and_windows_line_ends(load, tmp_path):
    folder = shutil.copytree(CASES / "brat", tmp_path / "brat")
    (folder / "doc0.txt").write_bytes(b"Memo\r\n\r\nMira and Ivo Dask")
    (folder / "doc0.ann").write_bytes(b"T1\tPER 6 10;19 23\tMira Dask\r\nR1\tKnows Arg1:T1 Arg2:T1\r\n")
    corpus = load("brat")
    assert found(corpus)[0] == [("Mira", "PER"), ("Dask", "PER")]
    assert said(corpus, "1 line with relations")


def test_a_span_for_each_token_is_joined_by_its_tags(load):
    tokens = [(0, 3, "B-PER"), (4, 8, "I-PER"), (9, 12, "O")]
    assert found(load("a.jsonl", jsonl([{"text": "Ivo Dask ran", "spans": tokens}]))) == [
        [("Ivo Dask", "PER")]
    ]


def test_single_words_to_predict_from_stay_rows(tmp_path):
    run = glotfit.train("tag", CASES / "token_rows.csv", out=tmp_path / "run", **LSTM | {"max_steps": 1})
    assert len(glotfit.predict(run, CASES / "token_rows.csv")) == 6
    cities = [{"text": city, "country": country} for country in "AB" for city in sorted(PLACES)[:1] * 4]
    assert len(glotfit.predict(run, cities)) == 8


INTENTS = [("move", "moved to"), ("write", "wrote from")]


def xsid(comment):
    sentences = []
    for intent, verb in INTENTS:
        for place in ("Belmor", "Arden", "Quill"):
            pairs = enumerate(
                zip(["Mira", *verb.split(), place], ["B-PER", "O", "O", "B-LOC"], strict=True), 1
            )
            lines = [f"{n}\t{token}\t{intent}\t{tag}\n" for n, (token, tag) in pairs]
            sentences.append(comment.format(intent) + "".join(lines))
    return "\n".join(sentences)


def rasa():
    examples = "    - [Mira](PER) {0} [Belmor](LOC)\n    - [Mira](PER) {0} [Arden](LOC)\n"
    return "nlu:\n" + "".join(
        f"- intent: {name}\n  examples: |\n{examples.format(verb)}" for name, verb in INTENTS
    )


@pytest.mark.parametrize("content", [xsid("# intent = {}\n"), xsid("")], ids=["comment", "column"])
def test_the_intents_of_conll_sentences_are_classes(tmp_path, content):
    (tmp_path / "a.conll").write_text(content)
    assert glotfit.check("classify", tmp_path / "a.conll")["labels"] == {"move": 3, "write": 3}


def test_the_intents_beside_slots_are_classes():
    assert glotfit.check("classify", CASES / "slots")["labels"].keys() == {"move", "write"}


@pytest.mark.parametrize(
    ("name", "content"), [("nlu.yml", rasa()), ("bot.conll", xsid("# intent = {}\n"))], ids=["rasa", "conll"]
)
def test_one_file_trains_a_bots_intents_and_its_slots(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    runs = [glotfit.train(task, tmp_path / name, out=tmp_path / task, **LSTM) for task in ("classify", "tag")]
    intent, slots = (glotfit.load(run)(["Mira wrote from Arden"])[0]["prediction"] for run in runs)
    assert intent == "write"
    assert [(span["text"], span["label"]) for span in slots] == [("Mira", "PER"), ("Arden", "LOC")]
    assert glotfit.evaluate(runs[0], tmp_path / name)["overall"]["accuracy"] == 1
