"""Languages that the data does not name. The sample texts are model-written."""

import numpy as np
import pytest

import glotfit
from glotfit.config.data import DataOptions
from glotfit.data import Row, detection
from glotfit.data.detection import Detector, identifier, is_one_language
from glotfit.data.rows import detected
from glotfit.data.rows.detected import asked_languages, with_languages
from glotfit.data.unlabelled import with_unlabelled
from glotfit.runs.predictions import new_record
from glotfit.tasks import task_spec

ENGLISH = [
    "My new card has not arrived yet, and I ordered it two weeks ago.",
    "Why was I charged a fee for this transfer?",
    "I would like to change the address on my account.",
    "The cash machine kept my card this morning.",
]
GERMAN = [
    "Meine neue Karte ist noch nicht angekommen, obwohl ich sie längst bestellt habe.",
    "Warum wurde mir für diese Überweisung eine Gebühr berechnet?",
]
DOUBTFUL = ["ok", "pin reset", "visa or mastercard", "12345", "👍👍", "https://example.org/a?b=1", "ATM"]
JAPANESE = "新しいカードがまだ届いていません。"
CHEROKEE = "ᏂᎦᏓ ᎠᏂᏴᏫ ᏂᎨᎫᏓᎸᎾ ᎠᎴ ᎤᏂᏠᏱ ᎤᎾᏕᎿ"


def numbered(texts, count):
    return [f"{texts[n % len(texts)]} {n}" for n in range(count)]


@pytest.fixture
def table(write, as_csv):
    def table(texts, langs=None, name="a.csv"):
        rows = [(text, n % 2, *([langs[n]] if langs else [])) for n, text in enumerate(texts)]
        return write(name, as_csv(rows, ("text", "label", "lang")[: len(rows[0])]))

    return table


def keys(split):
    return [row.key for row in split]


def test_many_texts_at_once_have_the_librarys_own_scores(monkeypatch):
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    monkeypatch.setattr(detection, "_TEXTS_AT_ONCE", 4)
    library = LanguageIdentifier.from_model_file(MODEL_FILE)
    texts = [*ENGLISH, JAPANESE, *GERMAN, "WHERE IS MY CARD", "no no no no no no"]
    scores = identifier().log_likelihoods(texts, np.arange(len(library.nb_classes)))
    for text, own in zip(texts, scores, strict=True):
        ranked = dict(library.rank(text))
        for column, code in enumerate(library.nb_classes):
            if library.nb_classes.count(code) == 1:
                expected = ranked[code] - library.nb_pc[column]
                assert own[column] * len(text.encode()) ** 0.5 == pytest.approx(expected, rel=1e-4)


def test_english_data_is_one_language_with_its_doubtful_texts(table, load, finding):
    alone = Detector.of_model({})(DOUBTFUL)
    assert set(alone) - {"en"}
    corpus = load(table(ENGLISH + DOUBTFUL))
    assert corpus.lang_counts == {"en": 11}
    assert corpus.to_json()["detected_rows"] == 11
    assert "for 11 rows, so it was detected: 'en'" in finding(corpus, "detected").message


def test_a_real_minority_is_found_and_an_unknown_script_is_undetermined(table, load):
    corpus = load(table([*numbered(ENGLISH, 500), *GERMAN, JAPANESE, CHEROKEE, *DOUBTFUL]))
    assert corpus.lang_counts == {"de": 2, "en": 507, "ja": 1, "und": 1}
    assert corpus.detected_rows == 510


@pytest.mark.parametrize("texts", [["1 2", "3.5", "👍", "--"], ["xq zvk qqj", "0x1f kkz"], [CHEROKEE] * 2])
def test_data_in_no_known_language_stays_undetermined(table, load, texts):
    corpus = load(table(texts), text="text", label="label")
    assert (corpus.lang_counts, corpus.detected_rows) == ({"und": len(texts)}, 0)
    assert not any("detected" in each.message for each in corpus.findings)


def test_only_blank_cells_are_detected_and_they_take_the_datas_spelling(table, load):
    langs = ["eng_Latn", "eng_Latn", "fra_Latn", "", "", "", ""]
    test = table(["Das Wetter ist heute sehr schön."], ["German"], "b.csv")
    corpus = load(table([*ENGLISH, *GERMAN, "12345"], langs), test=[test])
    assert keys(corpus.train) == [*langs[:3], "eng_Latn", "German", "German", "eng_Latn"]
    assert corpus.detected_rows == 4


def test_named_data_does_not_open_the_model(table, load, monkeypatch):
    monkeypatch.setattr(detection, "identifier", pytest.fail)
    assert load(table(ENGLISH, ["en"] * 4)).detected_rows == 0
    assert load(table(ENGLISH), detect_lang=False).lang_counts == {"und": 4}
    assert asked_languages([Row("text", "de"), Row("", problem="it is empty")], {"en": 1}) == ["de", "und"]


def test_detection_changes_neither_the_split_nor_what_pairs_two_runs(table, load):
    name = table(numbered(ENGLISH + GERMAN, 2500))  # more than a batch on disk
    found, plain = (load(name, valid=(), detect_lang=detects) for detects in (True, False))
    assert set(keys(found.valid)) == set(keys(found.train)) == {"de", "en"}
    assert {row.lang for row in found.train} == {"und"}
    assert found.fingerprints() == plain.fingerprints()
    assert found.division.held == plain.division.held
    hashes = [[new_record(row, {})["hash"] for row in corpus.valid] for corpus in (found, plain)]
    assert hashes[0] == hashes[1]


def test_rows_beyond_the_sample_are_detected_too(table, load, monkeypatch):
    monkeypatch.setattr(detected, "SAMPLE_ROWS", 40)
    monkeypatch.setattr(detected, "_BLOCK_ROWS", 64)
    corpus = load(table(numbered(ENGLISH, 200) + numbered(GERMAN, 100)))
    assert keys(corpus.train) == ["en"] * 200 + ["de"] * 100


@pytest.mark.parametrize(("task", "key"), [("translate", "en-de"), ("embed", "en-de"), ("summarize", "en")])
def test_each_side_of_a_pair_is_detected_and_the_model_is_told_nothing(write, as_csv, load, task, key):
    rows = zip(ENGLISH[:2], GERMAN, strict=True)
    corpus = load(write("a.csv", as_csv(rows, ("source", "target"))), task=task)
    assert corpus.lang_counts == {key: 2}
    assert {(row.lang, row.target_lang) for row in corpus.train} == {("und", "und")}


def test_only_texts_that_show_one_language_are_plainly_one():
    assert is_one_language(numbered(ENGLISH, 200) + DOUBTFUL)
    assert not is_one_language(numbered(ENGLISH, 200) + GERMAN)
    assert not is_one_language(numbered(ENGLISH + DOUBTFUL, 200))
    assert not is_one_language([CHEROKEE] * 20)


def test_running_text_is_detected(write, load):
    assert load(write("a.txt", "\n".join(ENGLISH + GERMAN)), task="lm").lang_counts == {"de": 2, "en": 4}


def test_a_stream_remembers_the_languages_of_earlier_blocks(monkeypatch):
    monkeypatch.setattr(detected, "SAMPLE_ROWS", 4)
    rows = [*map(Row, ENGLISH + DOUBTFUL[:4]), Row(GERMAN[0]), Row(GERMAN[1], "Dutch")]
    notes = []
    assert keys(with_languages(rows, {"deu": 1}, notes.append)) == ["en"] * 8 + ["deu", "Dutch"]
    assert ["for 9 rows" in note.message for note in notes] == [True]


def test_a_text_that_a_model_is_asked_about_does_not_depend_on_the_others():
    rows = list(map(Row, [ENGLISH[0], GERMAN[0], JAPANESE, *DOUBTFUL]))
    known = {"eng_Latn": 900, "deu_Latn": 100}
    together = asked_languages(rows, known)
    assert together == ["eng_Latn", "deu_Latn", "ja", *["eng_Latn"] * len(DOUBTFUL)]
    assert together == [asked_languages([row], known)[0] for row in rows]


def test_unlabelled_texts_are_detected_and_spelt_as_the_training_data(table, load, write, tmp_path):
    corpus = load(table(ENGLISH[:2], ["eng", "eng"]))
    pool = write("pool.txt", "\n".join(ENGLISH[2:] + GERMAN))
    corpus = with_unlabelled(corpus, task_spec("classify").data_spec(), [pool], DataOptions(), tmp_path)
    assert keys(corpus.all_training) == ["eng"] * 4 + ["de"] * 2
    assert (corpus.languages, corpus.detected_rows) == ({"eng": 4, "de": 2}, 4)


def test_a_detected_language_does_not_narrow_an_embedders_search(encoder):
    pairs = [
        {
            "source": "The train to the coast leaves at nine.",
            "target": "It departs for the sea at nine o'clock.",
        },
        {"source": "She bought a new coat for the winter.", "target": "Her winter jacket is brand new."},
        {"source": "We could not find the key anywhere.", "target": "The key was nowhere to be found."},
        {
            "source": "Поезд к морю отправляется в девять часов.",
            "target": "Он уходит на побережье в девять утра.",
        },
    ]
    model = glotfit.load(encoder(), task="embed")
    detected, undetected = (model.evaluate(pairs, detect_lang=flag) for flag in (True, False))
    assert detected["overall"] == undetected["overall"]
    (russian,) = (scores for lang, scores in detected["by_lang"].items() if lang.startswith("ru"))
    assert russian["rows"] == 1 and russian["loss"] > 0  # alone, it would have no rival
