"""Translations and near-copies that have no id. The languages here are ciphers of one made-up language."""

import random
import zlib
from collections import Counter

import numpy as np
import pytest

from glotfit.config.data import DataOptions
from glotfit.data import load_corpus
from glotfit.data.rows.division import LearnedRows
from glotfit.errors import DataError
from glotfit.tasks.classify.data import DATA_SPEC
from glotfit.vectors import spelling
from glotfit.vectors.neighbors import exact_search
from glotfit.vectors.relatives import RelativeFinder
from tests.support import write_jsonl

ALPHABETS = {"en": "abcdefghijklmnop", "ru": "абвгдежзиклмнопр", "el": "αβγδεζηθικλμνξοπ"}
_TO_ENGLISH = str.maketrans("".join(ALPHABETS.values()), ALPHABETS["en"] * len(ALPHABETS))
WORDS = ["".join(random.Random(number).choices(ALPHABETS["en"], k=5)) for number in range(400)]


def message(number, lang):
    generator = random.Random(number)
    text = " ".join(generator.sample(WORDS, generator.randint(6, 24)))
    text = text.translate(str.maketrans(ALPHABETS["en"], ALPHABETS[lang]))
    return {"text": text, "lang": lang, "label": ("calm", "loud")[number % 2]}


def parallel(numbers, langs=tuple(ALPHABETS)):
    rows = [message(number, lang) for number in numbers for lang in langs]
    return random.Random(0).sample(rows, len(rows))


def meaning(row):
    return row.text.translate(_TO_ENGLISH)


def meanings(rows):
    return set(map(meaning, rows))


class Encoder:
    """The sum of a random vector for each word's meaning. It reads only `known` of the Greek words."""

    def __init__(self, known=1.0):
        self.known = known
        self.texts = 0

    def __call__(self, texts):
        self.texts += len(texts)
        return np.stack([sum(map(self._vector, text.split())) for text in texts])

    def _vector(self, word):
        is_known = word[0] not in ALPHABETS["el"] or zlib.crc32(word.encode()) % 100 < 100 * self.known
        seed = zlib.crc32((word.translate(_TO_ENGLISH) if is_known else word).encode())
        return np.random.default_rng(seed).standard_normal(256, np.float32)


@pytest.fixture
def divided(tmp_path):
    def divided(rows, embed=None, test=None, options=None, **arguments):
        return load_corpus(
            DATA_SPEC,
            [str(write_jsonl(tmp_path / "rows.jsonl", rows))],
            DataOptions.parse(options or {}),
            test=[str(write_jsonl(tmp_path / "other.jsonl", test))] if test else [],
            find_relatives=RelativeFinder(DATA_SPEC, embed or Encoder(), exact_search),
            workdir=tmp_path,
            **arguments,
        )

    return divided


@pytest.mark.parametrize("columns", [("text", "label", "lang"), ("text", "label")])
def test_translations_stay_on_one_side(divided, finding, columns):
    corpus = divided([{name: row[name] for name in columns} for row in parallel(range(200))])
    assert len(corpus.valid) == 60
    assert not meanings(corpus.valid) & meanings(corpus.train)
    assert set(Counter(row.group for row in corpus.valid).values()) == {3}
    assert finding(corpus, "600 rows seem to be translations or near-copies of one another, in 200 groups")


def test_a_language_that_the_encoder_reads_badly_is_matched_too(divided):
    corpus = divided(parallel(range(300)), Encoder(known=0.35))
    learned = meanings(corpus.train)
    assert np.mean([meaning(row) not in learned for row in corpus.valid]) >= 0.95


def test_translations_share_a_fold(divided):
    corpus = divided(parallel(range(60)), folds=4)
    assert len({(meaning(row), fold) for row, fold in zip(corpus.train, corpus.folds, strict=True)}) == 60
    assert len({(meaning(row), row.group) for row in corpus.train}) == 60


def test_partly_parallel_data_keeps_its_other_rows_apart(divided):
    lone = [message(number, list(ALPHABETS)[number % 3]) for number in range(100, 400)]
    corpus = divided(parallel(range(60)) + lone, valid=["none"])
    assert Counter(Counter(row.group for row in corpus.train).values()) == {3: 60, 300: 1}


def test_a_translation_of_a_test_row_is_not_learned(divided, finding):
    corpus = divided(parallel(range(100), ["en"]), test=parallel(range(70, 130), ["ru", "el"]))
    assert (len(corpus.train) + len(corpus.valid), len(corpus.test)) == (70, 120)
    assert not meanings(corpus.test) & meanings(corpus.train)
    assert len({row.group for row in corpus.test}) == 60
    assert finding(corpus, "30 of 100 training rows have a text that the test data has too, or a translation")


def test_a_test_file_that_translates_every_training_row_is_refused(divided):
    with pytest.raises(DataError, match="or a translation or near-copy of one, so none is left"):
        divided(parallel(range(50), ["en"]), test=parallel(range(50), ["ru"]))


def test_a_translation_of_a_learned_row_is_not_held_out(divided):
    learned = list(divided(parallel(range(80), ["en"]), valid=["none"]).train)
    corpus = divided(parallel(range(160)), learned=LearnedRows.of(learned))
    assert len(corpus.valid) == 24
    assert not meanings(corpus.valid) & meanings(learned)


def test_the_encoder_reads_only_a_sample_of_data_that_is_not_parallel(divided):
    encoder = Encoder()
    corpus = divided([message(number, list(ALPHABETS)[number % 3]) for number in range(2500)], encoder)
    assert (encoder.texts, corpus.division.groups) == (500, {})


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (parallel(range(100), ["en"]), {}),
        ([message(n, lang) | {"id": n} for n in range(100) for lang in ALPHABETS], {}),
        ([row | {"author": n % 40} for n, row in enumerate(parallel(range(100)))], {"group": "author"}),
    ],
    ids=["one language", "ids", "--group"],
)
def test_the_encoder_reads_nothing_where_it_is_not_needed(divided, rows, options):
    encoder = Encoder()
    assert divided(rows, encoder, options=options).valid
    assert encoder.texts == 0


def test_ids_that_count_the_rows_link_nothing(divided):
    corpus = divided([row | {"id": number} for number, row in enumerate(parallel(range(100)))])
    assert not meanings(corpus.valid) & meanings(corpus.train)


def test_a_model_without_vectors_says_so(divided, finding):
    assert finding(divided(parallel(range(50)), lambda texts: None), "Only a pretrained encoder can find")


def test_near_copies_stay_on_one_side(divided, finding):
    rows = [row for row in parallel(range(300), ["en"]) if len(row["text"]) > 80][:100]
    corpus = divided(rows + [row | {"text": f"Re: {row['text'][1:]}"} for row in rows])
    assert len(corpus.valid) == 20
    assert not {row.text[-40:] for row in corpus.valid} & {row.text[-40:] for row in corpus.train}
    assert finding(corpus, "200 rows seem to be near-copies of one another, in 100 groups")


def copies_among(texts, labels=None):
    labels = np.zeros(len(texts), int) if labels is None else np.array(labels)
    return spelling.near_copies(spelling.minhash(texts), labels, 0.75)


def test_small_changes_make_no_chain():
    originals = copies_among([" ".join(WORDS[first : first + 30]) for first in range(300)])
    assert 1 < np.bincount(originals).max() < 15


def test_a_template_or_another_label_makes_no_copy():
    start = " ".join(WORDS[:30])
    assert copies_among([f"{start} {word}" for word in WORDS[:50]]).tolist() == list(range(50))
    assert copies_among([f"{start} good", f"{start} bad", f"{start} fine"], [0, 1, 0]).tolist() == [0, 1, 0]
    assert copies_among(["a", "", "\ud800", "b", "A"]).tolist() == [0, 1, 2, 3, 0]
