"""Pairs and windows as token ids, and the rules that join windows."""

import itertools
import random

import numpy as np
import pytest
import torch

from glotfit.data import LabelSpace
from glotfit.errors import SettingsError
from glotfit.tasks.classify.joins import AnyWindow, BestWindows, ExtremeWindows, window_join
from glotfit.tokens import bare_ids, encode_inputs, segments_of
from glotfit.tokens.windows import long_enough, pair_windows, passage_windows, text_windows
from tests.pairs import pair_tokenizer
from tests.tiny import sentence


@pytest.fixture(scope="module")
def tokenizer():
    return pair_tokenizer()


def words(count, seed=0):
    return sentence(random.Random(seed).choices(range(12), k=count), "en")


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("limit", [12, 13])
def test_pairs_are_the_librarys_own(side, limit):
    tokenizer = pair_tokenizer()
    tokenizer.truncation_side = side
    lengths = [(2, 3), (4, 5), (20, 2), (2, 20), (20, 21), (21, 20), (3000, 3), (300, 3000), (3000, 300)]
    inputs = [(words(first), words(second, 1)) for first, second in lengths]
    inputs += [(words(3),), (words(30),), (f"{words(1)} </s> {words(1)}", words(2))]
    for texts, ids, is_cut in zip(inputs, *encode_inputs(tokenizer, inputs, limit), strict=True):
        expected = tokenizer(*texts, truncation=True, max_length=limit)
        assert ids == expected["input_ids"]
        assert (segments_of(ids) or [0] * len(ids)) == expected["token_type_ids"]
        assert is_cut == (len(tokenizer(*texts)["input_ids"]) > limit)


@pytest.mark.parametrize("count", [11, 15, 16, 9000])
def test_windows_are_the_librarys_overflow(tokenizer, count):
    text = words(count)
    expected = tokenizer(text, truncation=True, max_length=12, stride=5, return_overflowing_tokens=True)
    assert list(text_windows(tokenizer, text, 12)) == expected["input_ids"]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("limit", [3, 12, 200])
def test_passages_cover_the_text_and_begin_at_its_sentences(limit, seed):
    tokenizer = pair_tokenizer()
    numbered = [f"w{number}." if number % 2 else f"w{number}" for number in range(800)]
    tokenizer.add_tokens(numbered)
    rng = random.Random(seed)
    lengths = [*rng.choices([1, 9, 20, 30, 100], k=3), 20, 20, *rng.choices([1, 9, 20], k=3)]
    unused = iter(range(0, 800, 2))  # so that no token comes twice
    sentences = [
        [numbered[next(unused) + (end == length)] for end in range(1, length + 1)] for length in lengths
    ]
    ids = [tokenizer.convert_tokens_to_ids(tokens) for tokens in sentences]
    text = " ".join(itertools.chain(*sentences))

    windows = [window[1:-1] for window in passage_windows(tokenizer, text, limit)]
    assert set(itertools.chain(*windows)) == set(itertools.chain(*ids))
    assert max(map(len, windows)) <= min(limit - 2, 64)
    if limit == 200:
        assert any(window[:20] == ids[4] for window in windows)


def test_each_window_begins_with_the_prompt(tokenizer):
    prompt = f"{words(1)}: "
    windows = list(text_windows(tokenizer, words(30), 12, prompt))
    assert {tuple(window[1:3]) for window in windows} == {tuple(bare_ids(tokenizer, prompt))}
    assert windows[-1][-4:-1] == bare_ids(tokenizer, words(30))[-3:]
    with pytest.raises(SettingsError, match="no space for text"):
        next(text_windows(tokenizer, words(30), 4, prompt))


@pytest.mark.parametrize(("lengths", "truncation"), [((2, 40), "only_second"), ((40, 2), "only_first")])
def test_the_short_text_of_a_pair_is_in_every_window(tokenizer, lengths, truncation):
    pair = [words(length, length) for length in lengths]
    expected = tokenizer(
        *pair, truncation=truncation, max_length=13, stride=4, return_overflowing_tokens=True
    )
    windows = list(pair_windows(tokenizer, *pair, 13))
    assert windows == expected["input_ids"]
    assert [window.segments for window in windows] == expected["token_type_ids"]


def test_a_huge_text_is_known_to_be_long_by_its_first_piece(tokenizer):
    huge = words(50_000)
    piece = long_enough(tokenizer, huge, 12)
    assert len(piece) < len(huge) / 5
    assert encode_inputs(tokenizer, [(piece,)], 12) == encode_inputs(tokenizer, [(huge,)], 12)
    mostly_spaces = " " * 50_000 + words(3)
    assert long_enough(tokenizer, mostly_spaces, 12) == mostly_spaces


def test_two_long_texts_are_both_read_to_their_ends(tokenizer):
    first, second = words(20), words(50, 1)
    windows = list(pair_windows(tokenizer, first, second, 15))
    assert max(map(len, windows)) == 15
    middle = windows[-1].index(tokenizer.eos_token_id)
    assert windows[-1][middle - 3 : middle] == bare_ids(tokenizer, first)[-3:]
    assert windows[-1][-4:-1] == bare_ids(tokenizer, second)[-3:]


def test_a_huge_text_is_tokenized_only_as_far_as_it_is_read(tokenizer, monkeypatch):
    lengths = []

    def counting(tokenizer, text):
        lengths.append(len(text))
        return bare_ids(tokenizer, text)

    monkeypatch.setattr("glotfit.tokens.windows.bare_ids", counting)
    list(itertools.islice(text_windows(tokenizer, f"{words(100)} " * 10_000, 12), 3))
    assert 0 < sum(lengths) <= 20_000


def joined(join, outputs):
    return join.by_text(torch.as_tensor(outputs), np.array([len(outputs)]))[0]


@pytest.mark.parametrize("rare", [0, 1])
@pytest.mark.parametrize("filler", [1, 500])
def test_one_window_of_a_rare_class_decides_among_any_amount_of_filler(rare, filler):
    def ordered(pair):
        return pair if rare else pair[::-1]

    windows = torch.tensor([ordered([0.995, 0.005])] * filler + [ordered([0.12, 0.88])]).log()
    assert joined(BestWindows(ordered([0.9, 0.1])), windows).softmax(0)[rare] > 0.85


@pytest.mark.parametrize("label", range(3))
def test_evidence_for_any_class_outweighs_windows_that_say_nothing(label):
    windows = torch.zeros(50, 3)
    windows[20, label] = 5
    assert joined(BestWindows([1 / 3] * 3), windows).softmax(0)[label] > 0.8
    assert joined(AnyWindow(), windows)[label] == 5


@pytest.mark.parametrize("sign", [1, -1])
def test_a_number_follows_its_most_unusual_window(sign):
    windows = [[0.1], [-0.1]] * 20 + [[2.0 * sign]]
    assert joined(ExtremeWindows(0), windows).item() == pytest.approx(2 * sign, abs=0.01)


def test_a_reranker_from_elsewhere_goes_by_its_best_window():
    join = window_join(LabelSpace("regression", ("LABEL_0",)), priors=[], usual=0)
    assert joined(join, [[-11.0]] * 5 + [[8.0]]).item() == 8


@pytest.mark.parametrize(
    ("join", "width"), [(BestWindows([0.7, 0.3, 0.0]), 3), (AnyWindow(), 3), (ExtremeWindows(0.2), 1)]
)
def test_equal_windows_change_nothing_and_summaries_lose_nothing(join, width):
    outputs = torch.randn(30, width, generator=torch.Generator().manual_seed(0))
    if isinstance(join, BestWindows):
        outputs -= outputs.mean(1, keepdim=True)
    torch.testing.assert_close(joined(join, outputs[:1].repeat(4, 1)), outputs[0])
    in_parts = join.summary(torch.cat([join.summary(outputs[:17]), outputs[17:]]))
    torch.testing.assert_close(join.result(in_parts, 30), joined(join, outputs))
