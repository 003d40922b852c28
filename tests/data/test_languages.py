import pytest

from glotfit.data.languages import canonical, english_name, is_language, same_language, unify


@pytest.mark.parametrize(
    "code", ["de", "DE", "deu", "ger", "de_DE", "de-de", "deu_Latn", "German", "german", "Deutsch"]
)
def test_spellings_of_german(code):
    assert same_language(code, "de")
    assert english_name(code) == "German"


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("zh", "cmn"),
        ("zh_CN", "zho_Hans"),
        ("sw", "swh_Latn"),
        ("ar", "arb_Arab"),
        ("en_XX", "en_GB"),
        ("no", "nob_Latn"),
        ("he", "iw"),
        ("xyzzy", "XYZZY"),
    ],
)
def test_same(a, b):
    assert same_language(a, b)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("zho_Hans", "zho_Hant"),
        ("zh_TW", "zh_Hans"),
        ("pt_BR", "pt_PT"),
        ("nan", "zh"),
        ("pes_Arab", "prs_Arab"),
        ("aka_Latn", "twi_Latn"),
        ("und", "en"),
        ("id", "ms"),
    ],
)
def test_different(a, b):
    assert not same_language(a, b)


def test_canonical():
    assert [canonical(code) for code in ("DEU", "pt_br", "nan", "Klingonish")] == [
        "de",
        "pt-BR",
        "nan",
        "klingonish",
    ]


def test_ordinary_names_are_not_languages():
    assert not any(
        map(
            is_language,
            ["txt", "csv", "tgt", "src", "text", "label", "neg", "pos", "utt", "ham", "doc", "NO_QUERY"],
        )
    )


def test_the_commonest_spelling_is_kept():
    spelling = unify({"DE": 1, "deu": 5, "zh": 1, "zh_Hans": 2, "zh_Hant": 2})
    assert spelling == {"DE": "deu", "deu": "deu", "zh": "zh", "zh_Hans": "zh_Hans", "zh_Hant": "zh_Hant"}
