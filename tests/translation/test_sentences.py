"""Long texts are divided and joined again, and outputs that are no translation are counted."""

import random

import pytest

from glotfit.tasks.seq2seq.outputs import faults_of


@pytest.mark.parametrize(
    ("lang", "sentences"),
    [
        ("en", ["It costs 3.50 in St. Louis. ", "Why?  ", "See https://example.org/a.b?c. ", "Done"]),
        ("de", ["Am 3. Mai kam z. B. niemand. ", "Gut."]),
        ("zh", ["今天下雨。", "我们在家！", "好吗？"]),
        ("hi", ["आज बारिश है। ", "हम घर पर हैं।"]),
        ("ar", ["هل أنت هنا؟ ", "نعم."]),
        ("en", ["<b>Note.</b> ", "<i>It is here.</i>"]),
    ],
)
def test_sentences_are_found_in_any_script(translator, lang, sentences):
    translator.write = str
    assert translator("".join(sentences), source_lang=lang, target_lang=lang) == "".join(sentences)
    assert len(translator.read) == len(sentences)


def test_spaces_between_sentences_follow_the_target_script(translator):
    words = {"It rains.": "下雨了。", "We stay.": "我们不走。"}
    translator.write = (words | {chinese: english for english, chinese in words.items()}).get
    assert translator("It rains. We stay.", target_lang="zh") == "下雨了。我们不走。"
    assert translator("下雨了。我们不走。", source_lang="zh", target_lang="en") == "It rains. We stay."


def test_lines_columns_and_wrapped_sentences_keep_their_layout(translator):
    text = (
        "Options:\n  --all\tshow every file\n\nThis sentence is long enough to be\n  wrapped by its author.\n"
    )
    assert translator(text) == text.upper().replace("--ALL", "--all")
    assert translator.read == [
        "Options:",
        "show every file",
        "This sentence is long enough to be wrapped by its author.",
    ]


@pytest.mark.parametrize("separator", [" ", ", ", " %s "])
def test_a_sentence_beyond_the_limit_is_divided_and_nothing_is_cut(translator, capsys, separator):
    text = separator.join(["red cat"] * 900)
    assert translator(text) == text.upper().replace("%S", "%s")
    assert len(translator.read) > 2
    assert "cut" not in capsys.readouterr().err


def test_a_sentence_whose_output_would_be_cut_is_translated_in_parts(translator, capsys):
    text = " ".join(f"word {number}" for number in range(50))
    translator.most_words = 20
    assert translator(text) == text.upper()
    assert "length limit" not in capsys.readouterr().err
    assert len(translator(text, max_output_length=20).split()) == 20
    assert "1 outputs reached the length limit" in capsys.readouterr().err


def test_without_splitting_only_what_would_be_cut_is_split(translator):
    translator("Red cat. Blue dog.", split_sentences=False)
    assert translator.read == ["Red cat. Blue dog."]
    long = " ".join(["Red cat."] * 900)
    assert translator(long, split_sentences=False) == long.upper()
    assert translator.read[1:] == ["Red cat."] * 900


def test_lines_stay_aligned(translator):
    assert (
        translator.file("in.en", "One. Two.\n\n \nThree\u2028four\n", "out.de")
        == "ONE. TWO.\n\n\nTHREE FOUR\n"
    )


@pytest.mark.parametrize("seed", range(3))
def test_no_character_of_any_text_is_lost_or_added(translator, seed):
    rng = random.Random(seed)
    parts = [
        *"ab.!? \n\n\t-{}<>%`'#。好",
        "  ",
        "\r\n",
        "<b>",
        "</b>",
        "<br>",
        "%s",
        "[1]",
        "Word ",
        "1. ",
        "🙂",
    ]
    parts += ["{n, plural, other {", "\ufffc", "\U000f4001", "\u2029", "\xa0", "e\u0301"]
    texts = [f"X{''.join(rng.choices(parts, k=rng.randrange(30)))}x" for _ in range(300)]
    translator.write = str
    assert translator.model(texts, source_lang="en", target_lang="en") == texts


@pytest.mark.parametrize(
    ("source", "output", "lang", "faults"),
    [
        ("A dog runs.", "Ein Hund Hund Hund Hund", "de", {"loops"}),
        ("A dog runs.", "狗在跑狗在跑狗在跑狗在跑", "zh", {"loops"}),
        ("No no no no!", "Nein nein nein nein nein!", "de", set()),
        ("It costs 1000000000000.", "Es kostet 1000000000000...", "de", set()),
        ("password", "- - - - - -", "fr", {"loops"}),
        ("Sign here ------", "Hier signieren ------", "de", set()),
        ("A dog runs.", " ", "de", {"empty"}),
        ("A dog runs.", "a dog  runs.", "ru", {"copies", "wrong_language"}),
        ("今天下雨。", "今天下雨。", "en", {"copies", "wrong_language"}),
        ("Visual Studio", "Visual Studio", "ru", {"copies"}),
        ("12:30", "12:30", "ru", set()),
        ("A dog runs.", "Ein Hund läuft.", "ru", {"wrong_script"}),
        ("A dog runs.", "犬が走る。", "ja", set()),
        ("Open Visual Studio Code", "打开 Visual Studio Code", "zh-CN", set()),
        ("A dog runs.", "Pas trči.", "sr", set()),
        ("A dog runs.", "Pas trči.", "sr-Cyrl", {"wrong_script"}),
        ("A dog runs.", "Собака бежит.", "und", set()),
        ("A dog runs.", "Собака бежит.", "qaa", set()),
    ],
)
def test_faults(source, output, lang, faults):
    assert faults_of(source, output, lang, may_copy=False) == faults


def test_an_unknown_token_in_an_output_is_a_fault(untrained_translator):
    predictor = untrained_translator._loaded.predictor
    word, unknown, end = predictor.tokenizer.encode("rot Ä")
    assert predictor._decode([word, unknown, end]).faults == {"unknown_token"}
    assert predictor._decode([word, end, unknown]).faults == set()


def test_predict_and_evaluate_count_the_faults(translator, capsys):
    outputs = {"a": "gut", "b": "und und und und", "c": "", "d": "d", "e": "хорошо", "f": "тоже"}
    translator.write = outputs.get
    assert translator.file("in.txt", "\n".join(outputs)).splitlines() == ["gut", *"bcdef"]
    said = " ".join(capsys.readouterr().err.split())
    assert "in.txt, line 2: 1 translation with a loop" in said
    assert "in.txt, lines 5, 6: 2 translations in the wrong script" in said

    counts = translator.model.evaluate(
        [{"source": text, "target": f"das ist {text}"} for text in outputs],
        source_lang="en",
        target_lang="de",
    )
    expected = {"loops": 1, "empty": 1, "copies": 1, "wrong_script": 2, "repaired": 0, "untranslated": 4}
    assert expected.items() <= counts["generation"].items()
