"""A damaged output is searched for again, and is never written. What is not words comes back unchanged."""

import json
import random
import re
from pathlib import Path

import pytest

import glotfit
from glotfit.tasks.seq2seq.outputs import GAP, Output
from glotfit.tasks.seq2seq.predictor import Search, Seq2SeqPredictor
from glotfit.tasks.seq2seq.translation.literals import are_kept, find_literals

PAIR = {"source_lang": "en", "target_lang": "de"}
CODE = [
    *("user_id", "__init__", "getUser()", "print(x)", "os.path", "README.md", "/usr/bin", "./run", "~/x"),
    *("src/app/main", "#fff", "@bob", "v1.2.3", "0x1F", "C++", "a=b", "-v", ".env", "std::vec", "$1"),
]
SYMBOLS = [*"~^\\_#&*@+=€©→§°", "!=", "->", ":-)", "東京"]


def rows_of(translator, texts, **options):
    Path("in.jsonl").write_text("".join(json.dumps({"source": text}) + "\n" for text in texts))
    translator.model.predict(Path("in.jsonl"), out="out.jsonl", **PAIR | options)
    return list(map(json.loads, Path("out.jsonl").read_bytes().splitlines()))


@pytest.fixture
def searches(monkeypatch):
    """Scripts a model's outputs in their order, and gives the searches that it was asked for."""

    def script(*outputs):
        waiting, asked = list(outputs), []

        def next_outputs(self, rows, executor, search):
            asked.extend([search] * len(rows))
            return [waiting.pop(0) for _ in rows]

        monkeypatch.setattr(Seq2SeqPredictor, "outputs", next_outputs)
        return asked

    return script


def said(text, unfinished=False):
    """An underscore is an unknown token."""
    if "_" not in text:
        return Output(text, 1, unfinished)
    faults = frozenset({"unknown_token"})
    return Output(text.replace("_", ""), 1, unfinished, faults=faults, with_gaps=text.replace("_", GAP))


DAMAGED = {
    "the output loops": said("Die Tür die Tür die Tür die Tür"),
    "the output is empty": said(""),
    "the model cannot write one of its characters": said("Schlie_en Sie die Tür auf"),
    "the output is in another script": said("Откройте дверь"),
    "the output is in another language": said("Ouvrez la porte de la maison, s'il vous plaît"),
    "the output does not end": said("Machen Sie die", unfinished=True),
}


@pytest.mark.parametrize("reason", DAMAGED)
def test_a_damaged_output_is_searched_for_again_and_then_left_open(translator, searches, capsys, reason):
    asked = searches(DAMAGED[reason], said("Die Tür öffnen"))
    assert rows_of(translator, ["Open the door"]) == [
        {"prediction": "Die Tür öffnen", "fault": "it is the model's second choice"}
    ]
    assert asked[0] == Search()
    assert asked[1].beams == 4
    assert asked[1].banned == [translator.model._loaded.predictor.tokenizer.unk_token_id]

    searches(DAMAGED[reason], DAMAGED[reason])
    assert rows_of(translator, ["Open the door"]) == [
        {"prediction": "Open the door", "untranslated": True, "fault": reason}
    ]
    assert f"line 1): 'Open the door': {reason}." in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize("output", ["-", "- - - - - - - -", "Passwort Passwort", "Enter the password"])
def test_dashes_doubles_and_copies_are_not_written(translator, output):
    translator.write = lambda text: output
    assert rows_of(translator, ["Enter the password"])[0]["untranslated"]


def test_a_second_search_does_without_the_signs_of_a_loop(translator, searches):
    asked = searches(said("Wort : : : : :"), said("Passwort"))
    assert translator("password") == "Passwort"
    assert translator.model._loaded.predictor.tokenizer.convert_tokens_to_ids(":") in asked[1].banned
    assert asked[1].no_repeat_ngram_size == 3


def test_a_gap_is_not_closed_by_leaving_the_character_out_or_by_saying_something_else(translator, searches):
    searches(said("_ndern"), said("ndern"))
    assert translator("Change") == "Change"
    asked = searches(said("_l und _pfel"))
    assert translator("Oil and apples") == "Oil and apples"
    assert len(asked) == 1


def test_a_second_search_can_show_which_capital_belongs_in_a_gap(translator, searches):
    searches(said("_nderungen speichern"), said("Speichern Sie änderungen"))
    assert rows_of(translator, ["Save changes"]) == [{"prediction": "Änderungen speichern"}]


@pytest.mark.parametrize("plain", [False, True])
def test_a_search_writes_no_banned_token_and_no_repeat(encoder_decoder, plain):
    loaded = glotfit.load(encoder_decoder("t5"), task="translate", plain=plain, precision="fp32")._loaded
    predictor, frame = loaded.predictor, loaded.predictor.frames.frame("en", "de")
    with loaded.running(loaded.options, loaded.screen()) as executor:
        (first,) = predictor.backend.generate([[5, 6, 2]], frame, Search(2, 12), executor)
        (second,) = predictor.backend.generate([[5, 6, 2]], frame, Search(2, 12, first, 2), executor)
    assert len(set(first)) < len(first) - 1
    assert not set(first) & set(second)
    assert len(set(zip(second, second[1:], strict=False))) == len(second) - 1  # noqa: RUF007


@pytest.mark.parametrize("literal", CODE + SYMBOLS)
def test_a_literal_that_the_model_changes_gets_a_marker(translator, literal):
    translator.write = lambda text: text.replace(literal, "das").upper()
    assert translator(f"Type {literal} to go home") == f"TYPE {literal} TO GO HOME"
    assert translator.read == [f"Type {literal} to go home", "Type [1] to go home"]


def test_prose_has_no_literals():
    text = "He/she said: “it’s well-known (e.g. in the U.S.), and/or—at 'a.m.'—the file(s)… No!” Why?"
    assert find_literals(text, "en") == []


@pytest.mark.parametrize(
    ("source", "output", "is_kept"),
    [
        ("It costs 1,000.50 now", "Es kostet 1.000,50", True),
        ("It costs 1,000", "Il coûte 1 000", True),
        ("Take 3.5 of it", "Nimm 35 davon", False),
        ("Take 12 of them", "خذ ١٢ منها", True),
        ("Take 12 of them", "Nimm 21 davon", False),
        ("Amendment", "Antrag 1", False),
        ("At 3 pm", "Um 15 Uhr", True),
        ("At 3", "Um 15 Uhr", False),
        ("Two of 40", "40人中2人", True),
        ("On May 4", "5月4日", True),
        ("1.5 million users", "150万用户", True),
        ("1.5 million users", "250万用户", False),
        ("Open config.json", "Öffne die config.json-Datei", True),
        ("Open config.json", "Öffne Config.json", False),
        ("Play the mp3", "Spiel die MP3", True),
        ("Cats and dogs", "Katzen & Hunde", False),
    ],
)
def test_literals_are_compared_as_languages_write_them(source, output, is_kept):
    assert are_kept(source, output, "en") == is_kept


@pytest.mark.parametrize("text", ["user_id", "12:30", "<br/> ~ 5 €", '{"a": "the house"}', "v2 -> v3"])
def test_a_text_without_words_is_not_sent(translator, text):
    assert rows_of(translator, [text]) == [{"prediction": text}]
    assert translator.read == []


@pytest.mark.parametrize(
    "line",
    [
        "import Tabs from '@theme/Tabs';",
        "export const year = 2020;",
        "SELECT name FROM users WHERE id = 1;",
        "$ pip install garden",
    ],
)
def test_a_line_of_code_is_not_sent_and_is_listed(translator, line):
    expected = {"prediction": f"RUN IT\n{line}", "untranslated": True, "fault": "it looks like code"}
    assert rows_of(translator, [f"Run it\n{line}"]) == [expected]
    assert translator.read == ["Run it"]


def damaging(rng):
    """A model that drops, doubles and translates some of whatever is not a plain word."""

    def write(text):
        def damaged(token):
            return rng.choice([token[0]] * 6 + ["", token[0][1:], token[0] * 2, token[0].swapcase(), "ding"])

        words = re.sub(r"\b(?:Red|cat|runs|home|today)\b", lambda word: word[0].upper(), text)
        return re.sub(r"\S*[^A-Z\s]\S*", damaged, words)

    return write


@pytest.mark.parametrize("seed", range(3))
def test_each_random_symbol_and_token_of_code_comes_back_whole_or_is_listed(translator, seed):
    rng = random.Random(seed)
    translator.write = damaging(rng)

    def token():
        first, second = ("".join(rng.choices("bdfgkmxz", k=rng.randint(2, 5))) for _ in range(2))
        joined = first + rng.choice(["_", ".", "::", "=", "\\", "->", "X", "7", "@"]) + second
        made_up = [joined, f"{rng.choice('/#@$:')}{first}", f"{first}()", str(rng.randrange(10, 999))]
        return rng.choice(
            [*made_up, rng.choice(CODE), rng.choice(SYMBOLS), chr(rng.randrange(0x2190, 0x2300))]
        )

    inserted = [[token() for _ in range(rng.randint(1, 3))] for _ in range(150)]
    texts = [" ".join(["Red", *rng.sample([*own, "cat", "runs", "home"], len(own) + 3)]) for own in inserted]
    rows = rows_of(translator, texts)
    for tokens, text, row in zip(inserted, texts, rows, strict=True):
        if row.get("untranslated"):
            assert row["prediction"] == text
        else:
            assert "CAT" in row["prediction"]
            for own in tokens:
                assert row["prediction"].lower().count(own.lower()) == text.lower().count(own.lower())
                assert own in row["prediction"]
    assert sum("untranslated" in row for row in rows) < 15
    assert sum("fault" in row for row in rows) > 30
