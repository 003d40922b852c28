import pytest
from rouge_score.rouge_scorer import RougeScorer

from glotfit.metrics.generation import ROUGE, summarization, summary_rows, translation

TEXTS = {
    "ru": "Сегодня в городе хорошая погода",
    "zh": "今天城里的天气很好",
    "hi": "आज शहर में मौसम अच्छा है",
    "ar": "الطقس جميل في المدينة اليوم",
    "th": "วันนี้อากาศในเมืองดีมาก",
    "ja": "今日は町の天気がとてもいいです",
}


def rouge(outputs, references):
    return summarization(summary_rows(outputs, references))


@pytest.mark.parametrize("lang", TEXTS)
def test_identical_texts_score_100_in_every_script(lang):
    text = TEXTS[lang]
    assert rouge([text], [[text]]) == dict.fromkeys(ROUGE, 100)
    for named in (lang, "und"):
        assert translation([text], [[text]], named)[0] == pytest.approx({"bleu": 100, "chrf": 100})


def test_the_signature_names_the_tokenizer():
    assert "tok:zh" in translation([TEXTS["zh"]], [[TEXTS["zh"]]], "zh")[1]["bleu"]
    assert "tok:13a" in translation([TEXTS["ru"]], [[TEXTS["ru"]]], "ru")[1]["bleu"]


@pytest.mark.parametrize(("one", "other"), [("Köln", "Käln"), ("किताब", "कातिब")])
def test_words_that_differ_outside_ascii_do_not_match(one, other):
    assert rouge([one], [[other]])["rouge1"] == 0


def test_english_equals_rouge_score():
    output, reference = (
        "It's a well-known fact: 3.5 cats_sat (on) the MAT.",
        "The cats sat on a mat, it is known.",
    )
    expected = RougeScorer(ROUGE).score(reference, output)
    assert rouge([output], [[reference]]) == pytest.approx({n: 100 * expected[n].fmeasure for n in ROUGE})


def test_rows_may_have_different_numbers_of_references():
    outputs = ["the dog runs very fast", "a cat sleeps all day"]
    references = [["something else", outputs[0]], [outputs[1]]]
    assert translation(outputs, references, "en")[0]["bleu"] == pytest.approx(100)
    assert rouge(outputs, references)["rouge2"] == 100
