"""`dedupe`: what counts as a duplicate, how groups form, what they cost, and the command."""

import random
import zlib
from pathlib import Path

import numpy as np
import pytest

import glotfit
from glotfit.cli import main
from glotfit.metrics.geometry import unit
from glotfit.vectors import duplicates, forest, wording
from tests.search.test_mine import ENGLISH, GERMAN, write_lines

GREETING = "Dear team, I hope that this message finds you well and that you had a pleasant weekend. " * 14
DIFFERENT = [
    (GREETING + "I was charged twice for the same order.", GREETING + "My parcel has still arrived late."),
    ("Please transfer 100 euros to Anna on Monday.", "Please transfer 900 euros to Anna on Monday."),
    ("Please transfer 100 euros to Anna on Monday.", "Please transfer 100 euros to Otto on Monday."),
    ("Take 5 mg of the drug twice a day.", "Take 50 mg of the drug twice a day."),
    ("Order 48213 has not arrived.", "Order 48231 has not arrived."),
    ("The flight goes from Paris to Berlin.", "The flight goes from Berlin to Paris."),
    ("The flight goes from Paris to Berlin.", "The flight goes from Berlin to Paris today."),
    (
        "The card that you sent me last week is working.",
        "The card that you sent me last week is not working.",
    ),
    (
        "I can log in to my account with the new password.",
        "I cant log in to my account with the new password.",
    ),
    ("请在星期之内给安娜的银行账户转账三百欧元", "请在星期之内给安娜的银行账户转账九百欧元"),
    ("என் பார்சல் இன்னும் வரவில்லை", "என் கடவுச்சொல்லை மறந்துவிட்டேன்"),
    ("ሰላም ነው እንዴት ነህ", "ዋጋው በጣም ውድ ነው"),
]
SAME = [
    ("Where is the card that I ordered?", "where is the card that i ordered"),
    ("Where is the card that I ordered?", "Where is the crad that I ordered?"),
    ("Where is the card that I ordered?", "Hi, where is the card that I ordered?"),
    ("Where is the card that I ordered?", "Where the is card that I ordered?"),
    ("Please send 1,000 euros to my brother.", "Please send 1000 euros to my brother."),
    ("Where is the card that I ordered?", "Wo ist die Karte die ich bestellte?"),
    ("How do I reset the password of my account?", "How can I reset the password of my account?"),
]
MEANING = dict(
    zip(
        ["wo", "ist", "die", "karte", "ich", "bestellte", "can", "that"],
        ["where", "is", "the", "card", "i", "ordered", "do", "the"],
        strict=True,
    )
)


def scripted(offset):
    """A model that adds up its words. It reads no Tamil or Amharic. An `offset` raises all cosines."""

    def vector(word):
        is_unknown = "\u0b80" <= word[0] <= "\u137f"
        meaning = "unknown" if is_unknown else MEANING.get(word, word)
        known, noise = (
            np.random.default_rng(zlib.crc32(key.encode())).normal(size=64) for key in (meaning, word)
        )
        return known + 0.1 * noise

    def embed(texts):
        sums = np.array([sum(map(vector, wording.words(text))) for text in texts])
        return unit(unit(sums) + offset).astype(np.float32)

    return embed


def grouped(texts, offset=0):
    embed = scripted(offset)
    return duplicates.from_data(texts, embed(texts), embed)


def queries(count):
    """Different texts that share many words."""
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=6)) for _ in range(150)]
    return [" ".join(["how do i", *rng.sample(words, 6)]) for _ in range(count)]


@pytest.mark.parametrize("offset", [0, 0.25])
@pytest.mark.parametrize("pair", DIFFERENT)
def test_texts_that_differ_in_what_matters_stay_apart(pair, offset):
    assert grouped(pair, offset).firsts.tolist() == [0, 1]


@pytest.mark.parametrize("pair", SAME)
def test_copies_rewordings_and_translations_are_joined(pair):
    assert grouped(pair).firsts.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("first", "second", "are_equal"),
    [
        ("1,234.5 kg", "1.234,5 kg", True),
        ("付1,000,000元", "付1000000元", True),
        ("10 000 euros", "10000 euros", True),
        ("٢٥ or ２５", "25 or 25", True),
        ("E-4012", "E 4012", True),
        ("1.5", "15", False),
        ("0.125", "125", False),
        ("-5 degrees", "5 degrees", False),
        ("from 5 to 10", "from 10 to 5", False),
        ("room 12", "room", False),
    ],
)
def test_numbers_are_compared_by_what_they_say(first, second, are_equal):
    assert (wording.numbers(first) == wording.numbers(second)) == are_equal


@pytest.mark.parametrize("offset", [0, 0.25])
def test_only_the_planted_copies_are_found_even_if_all_cosines_are_high(offset):
    texts = queries(300)
    texts += [text[:12] + text[13:] for text in texts[:20]] + [f"{text} please" for text in texts[20:40]]
    found = grouped(texts, offset)
    assert found.firsts.tolist() == [*range(300), *range(40)]
    assert 0.9 < found.precision <= 1


def test_a_copy_is_found_among_many_texts_that_differ_only_in_a_number():
    texts = [f"Your order {number} is on its way to you." for number in range(60)]
    assert grouped([*texts, "Your ordr 31 is on its way to you."]).firsts.tolist() == [*range(60), 31]


def test_more_copies_than_a_text_has_neighbours_form_one_group():
    text = "Congratulations you have won a holiday for two and must answer today"
    copies = [text[:place] + text[place + 1 :] for place in range(15)] + [
        f"{text} {word}" for word in queries(1)[0].split()
    ]
    copies += [text[:place] + "x" + text[place:] for place in range(40, 55)]
    assert set(grouped([text, *copies, *queries(100)]).firsts[: len(copies) + 1]) == {0}


def test_a_chain_of_near_texts_is_no_group():
    angles = np.radians(np.arange(0, 180, 20))
    vectors = np.stack([np.cos(angles), np.sin(angles)], 1).astype(np.float32)
    assert duplicates.at_cosine(["a"] * 9, vectors, 0.9).firsts.tolist() == [0, 0, 2, 2, 4, 4, 6, 6, 8]

    words = " ".join(queries(10)).replace("how do i ", "").split()
    firsts = grouped([" ".join(words[start : start + 12]) for start in range(40)]).firsts
    assert max(np.arange(40) - firsts) in range(1, 5)


def test_a_threshold_does_not_join_different_numbers():
    vectors = np.ones((3, 1), np.float32)
    assert duplicates.at_cosine(["100 euros", "900 euros", "100 Euro"], vectors, 1).firsts.tolist() == [
        0,
        1,
        0,
    ]


@pytest.fixture
def small_forest(monkeypatch):
    monkeypatch.setattr(forest, "MOST_EXACT_VECTORS", 100)
    monkeypatch.setattr(forest, "LEAF_VECTORS", 64)


def test_the_forest_finds_near_pairs_and_no_neighbour_twice(small_forest):
    rng = np.random.default_rng(0)
    vectors = unit(np.tile(rng.normal(size=(500, 32)), (2, 1)) + 0.2 * rng.normal(size=(1000, 32)))
    found = forest.nearest_others(vectors.astype(np.float32), 4, np.zeros(1000, int))
    assert (found.positions[:, 0] == (np.arange(1000) + 500) % 1000).mean() > 0.98
    assert all(len({text, *others}) == 5 for text, others in enumerate(found.positions.tolist()))
    np.testing.assert_allclose(
        found.cosines, np.einsum("tw,tnw->tn", vectors, vectors[found.positions]), atol=1e-5
    )


@pytest.mark.parametrize("spread", [0, 0.01])
def test_one_cluster_costs_comparisons_in_proportion_to_its_size(small_forest, monkeypatch, spread):
    search_leaf = forest._search_leaf

    def comparisons(count):
        sizes = []
        monkeypatch.setattr(
            forest, "_search_leaf", lambda *given: (sizes.append(len(given[1])), search_leaf(*given))
        )
        vectors = unit(1 + spread * np.random.default_rng(0).standard_normal((count, 8), np.float32))
        assert not duplicates.at_cosine(["a"] * count, vectors, 0.9).firsts.any()
        return np.square(sizes).sum()

    assert 0 < comparisons(2000) <= 4.1 * comparisons(500)


def test_dedupe_groups_copies_and_translations(embedder):
    texts = [ENGLISH[0], ENGLISH[15], GERMAN[0], ENGLISH[0] + " ", GERMAN[15]]
    vectors = glotfit.load(embedder)(texts, normalize=True)
    threshold = float(min(vectors[0] @ vectors[2], vectors[1] @ vectors[4])) - 0.02
    rows = glotfit.dedupe(embedder, write_lines("texts.txt", texts), threshold=threshold)
    assert rows == [
        {"id": line, "text": text, "group": group}
        for line, (text, group) in enumerate(zip(texts, [1, 2, 1, 1, 2], strict=True), 1)
    ]
    rows = glotfit.dedupe(embedder, ["texts.txt", write_lines("more.txt", texts[1:2])], threshold=1)
    assert [row["group"] for row in rows] == [1, 2, 3, 1, 4, 2]
    assert (rows[-1]["file"], rows[-1]["id"]) == ("more.txt", 1)


def test_the_expected_precision_is_printed(embedder, capsys):
    texts = queries(80)
    rows = glotfit.dedupe(embedder, write_lines("texts.txt", [*texts, f"{texts[7]} please"]))
    assert [row["group"] for row in rows] == [*range(1, 81), 8]
    assert "The expected precision is" in " ".join(capsys.readouterr().err.split())


def test_a_second_text_column_is_asked_about_and_can_be_compared_too(embedder, capsys):
    Path("faq.csv").write_text(
        "id,question,answer\n"
        "1,When is the shop open?,Every day from nine to five.\n"
        "2,When is the shop open?,The red cat sells tickets for children at half price.\n"
        "3,When is the shop open?,Every day from nine to five.\n"
    )
    assert main(["dedupe", str(embedder.path), "faq.csv"]) == 2
    assert "--text question --text answer" in " ".join(capsys.readouterr().err.split())
    assert [row["group"] for row in glotfit.dedupe(embedder, "faq.csv", text="question")] == [1, 1, 1]
    rows = glotfit.dedupe(embedder, "faq.csv", text=["question", "answer"])
    assert [row["group"] for row in rows] == [1, 2, 1]
    assert rows[0]["text"] == "When is the shop open? Every day from nine to five."


def test_refusals(embedder, classify):
    with pytest.raises(glotfit.SettingsError, match="cannot be"):
        glotfit.dedupe(embedder, [{"text": "cat"}], threshold=2)
    with pytest.raises(glotfit.SettingsError, match="needs an embedder"):
        glotfit.dedupe(classify(model="lstm", max_steps=1), [{"text": "cat"}])
