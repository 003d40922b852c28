import pytest

from glotfit.data import Row, tokenizer_findings
from glotfit.tasks import task_spec

HINDI, CHINESE = "मैं तुम्हें कुछ दूँगा", "你好，世界"


def character_tokenizer(normalizer, alphabet):
    from tokenizers import Regex, Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    vocabulary = {token: n for n, token in enumerate(["[UNK]", *sorted(set(alphabet))])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "[UNK]"))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex("."), "isolated")
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, unk_token="[UNK]")


@pytest.fixture
def uncased():
    from tokenizers.normalizers import BertNormalizer

    return character_tokenizer(BertNormalizer(lowercase=True), HINDI + "helo wrd")


def test_shares_cut_and_unknown_for_each_language(uncased):
    texts = [("Hello", "en"), ("Hello world", "en"), ("мир", "ru")]
    rows = [Row(text, lang, file="a.csv", line=n) for n, (text, lang) in enumerate(texts, 2)]
    cut, unknown = tokenizer_findings(task_spec("classify").data_spec(), rows, uncased, 8)
    assert ("cut at 8 tokens: en 50.0%, ru 0.0%" in cut.message, cut.lines) == (True, [3])
    assert ("ru 100.0%, en 0.0%" in unknown.message, unknown.lines) == (True, [4])
    assert tokenizer_findings(task_spec("classify").data_spec(), rows, uncased, 8, cut=False) == [unknown]


def test_vowel_signs_that_an_uncased_tokenizer_drops(uncased):
    (finding,) = tokenizer_findings(
        task_spec("classify").data_spec(), [Row(HINDI, "hi"), Row("Hello", "en")] * 600, uncased, 99
    )
    assert finding.level == "warning"
    assert "rewrites" in finding.message
    assert "hi 100.0%, en 0.0%" in finding.message


def test_full_width_commas_matter_only_in_targets():
    from tokenizers.normalizers import NFKC

    tokenizer = character_tokenizer(NFKC(), CHINESE + ",Helo")
    assert (
        tokenizer_findings(
            task_spec("translate").data_spec(), [Row(CHINESE, "zh", ("Hello",), "en")], tokenizer, 99
        )
        == []
    )
    (finding,) = tokenizer_findings(
        task_spec("translate").data_spec(), [Row("Hello", "en", (CHINESE,), "zh")], tokenizer, 99
    )
    assert "target texts" in finding.message
    assert "zh 100.0%" in finding.message


def test_a_trace_of_unknown_tokens_advises_nothing_and_no_language_is_named(uncased):
    rows = [Row("hello world")] * 200 + [Row("hello ☃")]
    (finding,) = tokenizer_findings(task_spec("classify").data_spec(), rows, uncased, 99)
    assert (finding.level, "texts: <0.1%." in finding.message) == ("note", True)
    assert "--model" not in finding.message
