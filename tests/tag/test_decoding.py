"""Scores, decoding and the CRF, each against an independent reference."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp
from seqeval.metrics import classification_report
from seqeval.scheme import IOB2, IOBES

from glotfit.config.commands import EvaluateOptions, PredictOptions
from glotfit.data import load_split
from glotfit.tasks.tag import steps
from glotfit.tasks.tag.data import DATA_SPEC
from glotfit.tasks.tag.decoding import CrfDecoder, Emissions, TagSet
from glotfit.tasks.tag.lstm import crf_losses
from glotfit.tasks.tag.pieces import windows
from glotfit.tasks.tag.predictor import Tagger
from glotfit.tasks.tag.scores import mistakes
from glotfit.tasks.tag.spans import Span, tag_names
from glotfit.tasks.tag.words import Words
from tests.tiny import as_conll

TAGS = tag_names(["A", "B"], plain=False)


class ScriptedTagger(Tagger):
    """Its logits for each word are given."""

    def __init__(self, logits):
        super().__init__(None, None, TagSet(TAGS, plain=False), 32)
        self.logits = logits

    def emissions(self, texts, executor):
        return [Emissions(own, words.joined) for own, words in zip(self.logits, texts, strict=True)]


def as_bioes(tags):
    ends = [after != f"I{tag[1:]}" for tag, after in zip(tags, [*tags[1:], "O"], strict=True)]
    return [
        {"B": "S", "I": "E", "O": "O"}[tag[0]] + tag[1:] if end else tag
        for tag, end in zip(tags, ends, strict=True)
    ]


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.data(), st.sampled_from([IOB2, IOBES]), st.integers(0, 1000))
def test_scores_equal_those_of_seqeval_in_strict_mode(data, scheme, seed):
    """From a file to the scores. The true tags are random, so many of their sequences are invalid."""
    prefixes = "BI" if scheme is IOB2 else "BIES"
    tags = st.sampled_from(["O", *(f"{prefix}-{label}" for prefix in prefixes for label in "AB")])
    truth = data.draw(st.lists(st.lists(tags, min_size=1, max_size=7), min_size=1, max_size=5))
    truth.append(["B-A" if scheme is IOB2 else "S-A"] * 36)  # so that the file's scheme is plain to see
    random = np.random.default_rng(seed)
    hints = [[[tag[1:] == name[1:] for name in TAGS] for tag in own] for own in truth]
    tagger = ScriptedTagger([random.normal(size=np.shape(own)) + 2 * np.array(own) for own in hints])

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "a.conll")
        path.write_text(as_conll({"tokens": ["w"] * len(own), "tags": own} for own in truth))
        options = EvaluateOptions.parse({})
        rows, _ = load_split(
            DATA_SPEC, [str(path)], options, labels=None, trained_columns=None, workdir=path.parent
        )
        scores = tagger.evaluate(rows, None, options).scores
        found = [columns["tags"] for _, columns in tagger.predict(rows, None, PredictOptions.parse({}), None)]

    found = found if scheme is IOB2 else list(map(as_bioes, found))
    report = classification_report(
        truth, found, mode="strict", scheme=scheme, output_dict=True, zero_division=0
    )
    assert scores["by_type"].keys() == {name for name in report if "avg" not in name}
    for name, ours in {"micro avg": scores["overall"], **scores["by_type"]}.items():
        theirs = [report[name][key] for key in ("precision", "recall", "f1-score", "support")]
        assert [ours[key] for key in ("precision", "recall", "f1", "spans")] == pytest.approx(theirs)


def path_score(logits, transitions, path):
    steps = itertools.pairwise([-1, *path, -1])
    return logits[range(len(path)), path].sum() + sum(transitions[step] for step in steps)


@pytest.mark.parametrize("learned", [True, False])
@pytest.mark.parametrize("seed", range(20))
def test_decoding_gives_the_best_valid_sequence_and_its_probabilities(seed, learned):
    random = np.random.default_rng(seed)
    logits, transitions = 2 * random.normal(size=(4, 5)), learned * random.normal(size=(6, 6))
    logits[:, 0] += seed % 4  # so that each word's best tag is sometimes valid as it is
    words = Words.of("a b-c", [(0, 1), (2, 4), (4, 5)])  # the hyphen is joined to the b
    tag_set = TagSet(TAGS, plain=False)

    def is_valid(path):
        tags = ["O", *(TAGS[tag] for tag in path)]
        continues = all(tag[0] != "I" or tag[1:] == before[1:] for before, tag in itertools.pairwise(tags))
        return continues and tags[3] == tags[2].replace("B-", "I-")

    paths = list(filter(is_valid, itertools.product(range(5), repeat=4)))
    scores = np.array([path_score(logits, transitions, list(path)) for path in paths])
    best, probabilities = np.array(paths[scores.argmax()]), np.exp(scores - logsumexp(scores))
    decoder = CrfDecoder(tag_set, transitions if learned else None)
    decoded = decoder.decode(words, Emissions(logits, words.joined), truth=[])

    assert tag_set.encode(words, decoded.spans).tolist() == best.tolist()
    assert decoded.loss == pytest.approx(-np.log(probabilities[0]))
    marginals = probabilities @ (np.array(paths) == best)
    inside = [(words.starts >= span.start) & (words.ends <= span.end) for span in decoded.spans]
    assert decoded.scores == pytest.approx([marginals[own].mean() for own in inside])


def test_the_crfs_loss_is_that_of_all_paths_whatever_the_padding():
    torch.manual_seed(0)
    logits, transitions, tags = 5 * torch.randn(3, 4, 3), torch.randn(4, 4), torch.randint(3, (3, 4))
    lengths = [4, 1, 2]
    losses = crf_losses(logits, tags, torch.arange(4) < torch.tensor(lengths)[:, None], transitions)
    for row, length in enumerate(lengths):
        paths = [tags[row, :length].tolist(), *map(list, itertools.product(range(3), repeat=length))]
        own, *all_scores = (path_score(logits[row].numpy(), transitions.numpy(), path) for path in paths)
        assert losses[row].item() == pytest.approx(logsumexp(all_scores) - own, abs=1e-4)


@pytest.mark.parametrize("size", [1, 2, 7, 30])
def test_each_piece_is_the_own_of_one_window_and_has_context(size):
    for pieces in range(1, 130):
        planned = windows(pieces, size)
        assert [piece for own in planned for piece in range(own.core_start, own.core_end)] == list(
            range(pieces)
        )
        for start, end, core_start, core_end in planned:
            assert 0 <= start <= core_start < core_end <= end <= min(pieces, start + size)
            assert not start or core_start - start >= size // 8


def test_kinds_of_mistake():
    truth = [Span(0, 2, "A"), Span(3, 5, "A"), Span(6, 9, "A"), Span(10, 12, "A")]
    found = [Span(0, 2, "A"), Span(3, 5, "B"), Span(6, 8, "A"), Span(13, 14, "A")]
    assert [own.kind for own in mistakes(truth, found)] == [
        "wrong type",
        "wrong bounds",
        "missed",
        "spurious",
    ]


def random_text(random, tag_set, size=12):
    words = Words.of(" ".join("w" * size))
    joined = np.append(False, random.random(size - 1) < 0.2)
    logits = 4 * random.normal(size=(size, len(tag_set.names)))
    logits[:, 0] += 8 * random.random()
    return words, Emissions(logits, joined)


@pytest.mark.parametrize("learned", [True, False])
@pytest.mark.parametrize("plain", [True, False])
def test_many_tags_are_decoded_as_a_matrix_of_all_steps_would(plain, learned, monkeypatch):
    random = np.random.default_rng(0)
    tag_set = TagSet(tag_names([f"T{number}" for number in range(150)], plain), plain)
    transitions = random.normal(size=(len(tag_set.names) + 1,) * 2) if learned else None
    sparse = CrfDecoder(tag_set, transitions)
    monkeypatch.setattr(steps, "SparseSteps", steps.DenseSteps)
    dense = CrfDecoder(tag_set, transitions)
    assert type(sparse.steps) is not type(dense.steps)
    for _ in range(5):
        text = random_text(random, tag_set)
        ours, theirs = (decoder.decode(*text, truth=[]) for decoder in (sparse, dense))
        assert ours.spans == theirs.spans
        assert ours.scores == pytest.approx(theirs.scores, abs=1e-3 if learned else 1e-9)
        assert ours.loss == pytest.approx(theirs.loss, abs=0.01 if learned else 1e-9, nan_ok=True)


@pytest.mark.parametrize("names", [TAGS, ["O", "A", "B"], ["S-A", "O", "B-A", "E-A", "I-A", "S-B"]])
def test_a_lower_probability_only_adds_spans_until_no_word_is_left(names):
    random = np.random.default_rng(0)
    decoder = CrfDecoder(TagSet(names, plain=False, native=names is TAGS))
    for _ in range(30):
        words, emissions = random_text(random, decoder.tag_set)
        everything = decoder.decode(words, emissions, min_probability=0)
        assert set(decoder.decode(words, emissions).spans) <= set(everything.spans)
        assert [span.start for span in everything.spans] == [
            0,
            *(span.end + 1 for span in everything.spans[:-1]),
        ]
        assert everything.spans[-1].end == len(words.text)
        for least in (0.001, 0.1, 0.9):
            assert (
                decoder.decode(words, emissions, min_probability=least)[:2] == everything.at_least(least)[:2]
            )


def test_a_name_that_the_best_path_misses_is_found_whole():
    words = Words.of("then Mira Tolvan left")
    sure = [1, 1e-5, 1e-4, 1e-5, 1e-5]
    logits = np.log([sure, [0.8, 0.2, 1e-5, 1e-5, 1e-5], [0.4, 1e-5, 0.6, 1e-5, 1e-5], sure])
    decoder = CrfDecoder(TagSet(TAGS, plain=False))
    assert decoder.decode(words, Emissions(logits, words.joined)).spans == []
    low = decoder.decode(words, Emissions(logits, words.joined), min_probability=0.05)
    assert low.spans == [Span(5, 16, "A")]
