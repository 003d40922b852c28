"""Passages, keywords and their fusion with vectors, on scripted vectors."""

import random
import unicodedata
import zlib
from contextlib import nullcontext

import numpy as np
import pytest

from glotfit.data import Row
from glotfit.metrics.geometry import unit
from glotfit.tasks.embed.passages import PassageSplitter
from glotfit.tokens import bare_ids
from glotfit.vectors.search import index as indexes
from glotfit.vectors.search import ranking
from glotfit.vectors.search.rows import CorpusRows
from glotfit.vectors.search.sketches import lowest
from glotfit.vectors.search.terms import terms_of
from tests.tiny import WORDS, word_tokenizer

WIDTH = 48


def vector_of(text):
    """The sum of a random vector for each word."""
    words = [np.random.default_rng(zlib.crc32(word.encode())).normal(size=WIDTH) for word in text.split()]
    return unit(np.sum(words, 0)[None])[0].astype(np.float32)


def index_of(texts, vector=vector_of, embedded=None):
    def embed(rows):
        if embedded is not None:
            embedded.extend(row.text for row in rows)
        return nullcontext(vector(row.text) for row in rows)

    def split(row):
        ends = [at for at, character in enumerate(row.text) if character == "|"]
        return list(zip([0, *(end + 1 for end in ends)], [*ends, len(row.text)], strict=True))

    encoder = indexes.Encoder("scripted", WIDTH, split, embed)
    return indexes.index_of(CorpusRows.of(map(Row, texts)), encoder, lambda message: None)


def hits(index, query, count=10, match="both", passes=None, vector=vector_of):
    return next(ranking.ranked(index, [query], vector(query)[None], count, match, passes))


@pytest.mark.parametrize("seed", range(20))
def test_passages_fit_lose_nothing_and_end_with_sentences(seed):
    rng = random.Random(seed)
    sentences = [
        " ".join(rng.choices(["often", "never", "sleeps"], k=rng.randint(2, 6))) + "." for _ in range(60)
    ]
    text = "".join(each + rng.choice([" ", " ", " ", "\n", "\r\n\r\n"]) for each in sentences)
    tokenizer = word_tokenizer()
    passages = [text[start:end] for start, end in PassageSplitter(tokenizer, 40, "").bounds(Row(text))]
    assert " ".join(passages).split() == text.split()
    assert all(passage.strip().endswith(".") for passage in passages)
    assert max(len(bare_ids(tokenizer, passage)) for passage in passages) <= 42


def test_a_heading_stays_with_its_paragraph_and_a_text_without_spaces_is_divided():
    splitter = PassageSplitter(word_tokenizer(), 40, "")
    first, second = " ".join(WORDS["en"] * 2), " ".join(WORDS["de"] * 2)
    text = f"{first}\n\nred\n\n{second}"
    assert [text[start:end] for start, end in splitter.bounds(Row(text))] == [first, f"red\n\n{second}"]
    assert splitter.bounds(Row(first)) == [(0, len(first))]
    assert {end - start for start, end in splitter.bounds(Row("猫:" * 200))} <= set(range(10, 41))


@pytest.mark.parametrize(
    ("query", "right", "wrong"),
    [
        ("Versicherung", "die Krankenversicherungen zahlen", "die Verwaltung zahlt"),
        ("cafe", "ein CAFÉ", "ein Kaffee"),
        (unicodedata.normalize("NFD", "phở"), "bát phở", "bát phố"),
        ("istanbul", "İSTANBUL'da", "Ankara'da"),
        ("договор", "по договору", "по дороге"),
        ("مكتبة", "في المَكْتَبَة", "في المدرسة"),
        ("密码", "访客的无线密码是多少", "访客可以停车"),
        ("パスワード", "ゲストのパスワードです", "パンとスープ"),
        ("비밀번호", "비밀번호를 바꾸세요", "전화를 하세요"),
        ("รหัสผ่าน", "นี่คือรหัสผ่านของคุณ", "นี่คือรถของคุณ"),
        ("पासवर्ड", "आपका पासवर्ड यह है", "आपके पास यह है"),
        ("2024", "عام ٢٠٢٤", "عام ٢٠٤٢"),
        ("e4012", "错误Ｅ－４０１２。", "错误E-4021。"),
    ],
)
def test_keywords_match_in_any_script(query, right, wrong):
    assert hits(index_of([wrong, right, "🙂"]), query, match="keywords")[0].row == 1


def test_only_what_looks_like_a_code_is_one():
    tokens = ["(E-4012),", "INV/2024/7", "90210", "1990s", "24-hour", "1990", "3.14159", "e-mail"]
    codes = [term for token in tokens for term in terms_of(token) if term.startswith("#")]
    assert codes == ["#e4012", "#inv20247", "#90210"]


def scripted(cosines):
    """Vectors that have these cosines with that of any other text."""

    def vector(text):
        cosine = cosines.get(text, 1.0)
        return np.array([cosine, (1 - cosine**2) ** 0.5] + [0] * (WIDTH - 2), np.float32)

    return vector


@pytest.mark.parametrize(
    ("query", "right", "wrong"),
    [
        ("E-4012", "Error E-4012 means that the tray is empty.", "Error E-4021 means a paper jam."),
        (
            "How do I fix error E-4012 on my printer?",
            "E-4012: " + "no toner " * 40,
            "How do I fix error E-4021 on my printer?",
        ),
        ("Anna Maier", "Anna Maier leads the sales team.", "Anna Meier leads the legal team."),
        (
            "Who is Anna Maier?",
            "The budget was drawn up by Anna Maier last week.",
            "Anna Meier is an engineer.",
        ),
    ],
)
@pytest.mark.parametrize("others", [0, 20])
def test_an_exact_code_or_name_beats_a_nearer_vector(query, right, wrong, others):
    cosines = {wrong: 0.8, right: 0.6} | {f"This is the note {n} on lunch.": n / 100 for n in range(others)}
    vector = scripted(cosines)
    index = index_of(cosines, vector)
    assert hits(index, query, match="vectors", vector=vector)[0].row == 0
    assert hits(index, query, vector=vector)[0].row == 1


def test_keywords_do_not_bury_an_answer_in_another_language(monkeypatch):
    cosines = {
        "Your parcel is on its way and will arrive tomorrow morning.": 0.7,
        "Wo ist mein Schlüssel geblieben, und wer hat ihn zuletzt gesehen?": 0.4,
        "Das Wetter ist heute schön, und wir gehen in den Garten.": 0.1,
        "The printer is on the second floor, beside the kitchen.": 0.1,
    }
    vector = scripted(cosines)
    index = index_of(cosines, vector)
    assert hits(index, "Wo ist mein Paket geblieben?", vector=vector)[0].row == 0
    monkeypatch.setattr(ranking, "FOREIGN_CREDIT", 0)
    assert hits(index, "Wo ist mein Paket geblieben?", vector=vector)[0].row == 1


def test_a_row_scores_as_its_best_passage_and_copies_keep_their_order():
    index = index_of(["red cat", "dog runs|red cat|red bird", "blue", "red cat"])
    found = hits(index, "red cat", count=3)
    assert [(hit.row, hit.start, hit.end) for hit in found] == [(0, 0, 7), (1, 9, 16), (3, 0, 7)]
    assert [hit.row for hit in hits(index, "bird", match="keywords")] == [1]
    assert hits(index, "?", match="keywords") == []
    assert len(hits(index_of(["?", "!"]), "?")) == 2


@pytest.mark.parametrize("seed", range(20))
def test_the_lowest_values_are_those_of_a_stable_sort(seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 30, rng.integers(1, 900))
    count, below = rng.integers(1, 40), rng.integers(1, 31)
    expected = [at for at in np.argsort(values, kind="stable") if values[at] < below][:count]
    assert lowest(values, count, below).tolist() == expected


@pytest.fixture
def large(monkeypatch):
    """Texts that count as very many."""
    monkeypatch.setattr(indexes, "MOST_EXACT_PASSAGES", 500)
    monkeypatch.setattr(ranking, "_LEAST_CANDIDATES", 20)
    monkeypatch.setattr(ranking, "_CANDIDATES_FOR_A_HIT", 4)
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefghijklmnop", k=5)) for _ in range(200)]
    return lambda count: [" ".join(rng.sample(words, 4)) for _ in range(count)]


def test_a_large_index_finds_what_an_exact_search_does_under_any_filter(large):
    index = index_of(large(2000))
    exact = indexes.Index(index.folder)
    exact.segments[0].sketches = None
    assert index.segments[0].sketches
    for match, step in [("both", 1), ("vectors", 1), ("keywords", 1), ("both", 2), ("both", 500)]:
        passes = np.arange(2000) % step == 0
        shares = []
        for query in large(20):
            found, true = (hits(each, query, 5, match, passes) for each in (index, exact))
            assert len(found) == len(true) and all(passes[hit.row] for hit in found)
            shares += [hit.score >= true[-1].score - 1e-5 for hit in found]
        assert np.mean(shares) >= 0.95


def test_one_long_text_does_not_take_every_place(large):
    index = index_of(["|".join(["red cat"] * 900), *large(100)])
    assert len({hit.row for hit in hits(index, "red cat", 5)}) == 5


def test_an_update_embeds_only_new_passages_and_forgets_old_texts(large, tmp_path):
    texts = [*large(1000), "red cat|blue dog"]
    first = index_of(texts)
    kept = (first.folder / "segment0/vectors.npy").stat().st_ino
    for change, new in [(["red cat|green bird", texts[5]], ["green bird"]), (["old dog"], ["old dog"])]:
        texts = [*change, *texts[:-2]]
        embedded = []
        index = index_of(texts, embedded=embedded)
        assert embedded == new and (index.folder / "segment0/vectors.npy").stat().st_ino == kept
        for text in [*change, *texts[-3:]]:
            query = text.split("|")[-1]
            expected = [row for row, other in enumerate(texts) if other == text]
            assert sorted(hit.row for hit in hits(index, query) if hit.cosine > 0.999) == expected
        assert all(hit.cosine < 0.999 for hit in hits(index, "blue dog"))
    assert hits(first, "blue dog")[0].row == 1000  # whoever has the earlier one open
    assert list((tmp_path / "cache/vectors").iterdir()) == [index.folder]

    embedded = []
    assert len(index_of(texts[:600], embedded=embedded).segments) == 1 and not embedded
