"""Long texts are shortened before they are tokenized, and get the ids that the whole text would."""

import functools
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import transformers
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from glotfit.config.models import DEFAULT_ENCODER
from glotfit.models.loading import hub, pretrained
from glotfit.tokens import encode
from glotfit.tokens.words import by_words, word_memo
from tests.tiny import ALL_WORDS, word_tokenizer

LIMIT = 24
CHINESE = "的一是不了人我在有他这中大来上国个到说们"
THAI = "กขคงจฉชซญดตถทนบปผพฟมยรลวสหอะาเแ"
REPEATED = ["a", "ha", "-", "哈", "7", " ", "\n", " \t\n", "\u200b", "\x00", "𓀀", "e\u0301"]
KINDS = ["word level", "word piece", "byte-level BPE", "unsplit BPE", "unigram", "marian"]


def words(rng, size):
    return " ".join(rng.choices(ALL_WORDS, k=size // 5 + 1))


def stretch(rng, size):
    """About `size` characters of one kind."""
    kind = rng.randrange(6)
    if kind == 0:
        return words(rng, size)
    if kind == 1:
        return "".join(rng.choices(rng.choice([CHINESE, THAI, "abcdefgh", "0123456789"]), k=size))
    if kind == 2:
        return "".join(word + " " * rng.randrange(900) for word in rng.choices(ALL_WORDS, k=size // 450))
    return rng.choice(REPEATED) * size


def trained(kind):
    rng = random.Random(0)
    corpus = [stretch(rng, 40) for _ in range(400)]
    sizes = {"vocab_size": 500, "special_tokens": ["<s>", "<unk>"], "show_progress": False}
    if kind == "word piece":
        tokenizer = Tokenizer(models.WordPiece(unk_token="<unk>"))
        tokenizer.normalizer = normalizers.BertNormalizer()
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        trainer = trainers.WordPieceTrainer(**sizes)
    elif kind == "byte-level BPE":
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
        trainer = trainers.BpeTrainer(**sizes)
    elif kind == "unsplit BPE":
        tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True))
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(split=False)
        trainer = trainers.BpeTrainer(**sizes, max_token_length=16)
    else:
        # Scores that add up exactly, so that equal paths tie and a run's first tokens depend on its length.
        pieces = [
            *"▁" + CHINESE + THAI + "abcdefgh-7",
            "aaaaa",
            "haha",
            "---",
            "哈哈哈哈",
            CHINESE[:2],
            THAI[:2],
        ]
        pieces += ["▁" + word for word in ALL_WORDS]
        tokenizer = Tokenizer(
            models.Unigram([(piece, -2.0) for piece in ["<s>", "<unk>", *pieces]], unk_id=1)
        )
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Nmt(), normalizers.NFKC(), normalizers.Replace(Regex(" +"), " ")]
        )
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        trainer = None
    if trainer:
        tokenizer.train_from_iterator(corpus, trainer)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer)


@pytest.fixture(scope="module")
def tokenizer_of(encoder_decoder):
    @functools.cache
    def make(kind):
        if kind == "marian":
            return pretrained.load_tokenizer(encoder_decoder("marian"))
        return word_tokenizer() if kind == "word level" else trained(kind)

    def with_side(kind, truncation_side="right"):
        make(kind).truncation_side = truncation_side
        return make(kind)

    return with_side


def assert_same_as_whole(tokenizer, texts, side="text", special=True):
    ids, is_cut = encode(tokenizer, texts, LIMIT, side, special)
    for text, row, cut in zip(texts, ids, is_cut, strict=True):
        whole = functools.partial(tokenizer, **{side: text}, truncation=True, add_special_tokens=special)
        assert row == whole(max_length=LIMIT)["input_ids"]
        assert cut == (len(whole(max_length=LIMIT + 1)["input_ids"]) > LIMIT)


def mixed_texts(seed, count):
    rng = random.Random(seed)
    for _ in range(count):
        sizes = [rng.choice([1, 3, 20, 99, 300, 700, 3000]) + rng.randrange(9) for _ in range(5)]
        sizes.insert(rng.randrange(6), 5000 + rng.randrange(99))
        yield "".join(stretch(rng, size) for size in sizes)


@pytest.mark.parametrize("truncation_side", ["right", "left"])
@pytest.mark.parametrize("kind", KINDS)
def test_random_texts_get_the_ids_of_the_whole(tokenizer_of, kind, truncation_side):
    assert_same_as_whole(tokenizer_of(kind, truncation_side), list(mixed_texts(kind + truncation_side, 20)))


def untidy_texts(seed):
    rng = random.Random(seed)
    parts = [*ALL_WORDS, *REPEATED, *" " * 40, "Dog", "´", "ﬁ", "\u00a0", "…", "<s>", "<mask>", "▁", CHINESE]
    return ["".join(rng.choices(parts, k=rng.randrange(40))) for _ in range(200)]


@pytest.mark.parametrize("kind", KINDS)
def test_tokenizing_by_words_gives_the_same_ids(tokenizer_of, kind, monkeypatch):
    monkeypatch.setattr("glotfit.tokens.words.MOST_CHARACTERS", 2000)
    tokenizer = tokenizer_of(kind)
    with by_words({}):
        assert (word_memo(tokenizer) is not None) == (kind in ("word level", "word piece"))
        for seed in range(2):
            assert_same_as_whole(tokenizer, untidy_texts(seed) + list(mixed_texts(seed, 2)), special=not seed)


def test_targets_without_special_tokens(tokenizer_of):
    assert_same_as_whole(tokenizer_of("marian"), list(mixed_texts(0, 10)), "text_target", special=False)


@pytest.mark.slow
def test_a_word_whose_first_tokens_depend_on_its_length(tokenizer_of):
    tokenizer = tokenizer_of("unigram")
    texts = ["a" * length for length in (290_001, 290_003)]
    first, second = encode(tokenizer, texts, LIMIT)[0]
    assert first != second
    assert_same_as_whole(tokenizer, texts)


class Counting:
    """A tokenizer that counts the characters that it is given."""

    def __init__(self, tokenizer):
        self.tokenizer = tokenizer
        self.truncation_side = tokenizer.truncation_side
        self.characters = 0

    def __call__(self, text, **options):
        self.characters += sum(map(len, text))
        return self.tokenizer(text, **options)


HUGE = {
    "words": "the red cat runs. " * 100_000,
    "no spaces": (CHINESE + THAI) * 40_000,
    "white space": "red cat" + " \t\n" * 600_000 + "dog runs",
}


@pytest.mark.parametrize("name", list(HUGE))
@pytest.mark.parametrize("truncation_side", ["right", "left"])
@pytest.mark.parametrize("kind", ["word level", "word piece", "unigram"])
def test_little_of_a_huge_text_is_tokenized(tokenizer_of, kind, truncation_side, name):
    tokenizer = Counting(tokenizer_of(kind, truncation_side))
    encode(tokenizer, [HUGE[name]], LIMIT)
    assert 0 < tokenizer.characters < len(HUGE[name]) / 50


def test_threads_with_different_limits_share_a_tokenizer(tokenizer_of):
    tokenizer = tokenizer_of("word piece")
    texts = [words(random.Random(0), 200)] * 8
    limits = list(range(4, 20)) * 8
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda limit: encode(tokenizer, texts, limit)[0], limits)
    assert [{len(row) for row in ids} for ids in results] == [{limit} for limit in limits]


@pytest.mark.pretrained
@pytest.mark.parametrize("model", [DEFAULT_ENCODER, "google-t5/t5-small"])
def test_real_tokenizers(model):
    tokenizer = pretrained.load_tokenizer(hub.locate(model, print, weights=False))
    assert_same_as_whole(tokenizer, list(mixed_texts(1, 10)))
    with by_words({}):
        assert word_memo(tokenizer) is not None
        assert_same_as_whole(tokenizer, untidy_texts(0))
