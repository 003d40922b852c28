"""`mine`: the margin, the precision that is estimated from the texts, and the command."""

import re
from pathlib import Path

import numpy as np
import pytest

import glotfit
from glotfit.cli import main
from glotfit.metrics.geometry import unit
from glotfit.vectors import margin, mining
from glotfit.vectors.neighbors import exact_search
from tests.tiny import sentence

# No two have the same words.
MEANINGS = [(a, b, c) for a in range(4) for b in range(4, 8) for c in range(8, 12) if (a + b + c) % 4 == 0]
ENGLISH, GERMAN = ([sentence(indices, lang) for indices in MEANINGS] for lang in ("en", "de"))


def write_lines(name, lines):
    Path(name).write_text("".join(line + "\n" for line in lines), encoding="utf-8")
    return name


def collections(partners, sources=500, targets=500, offset=0, seed=0, noise=0.35):
    """Texts on 40 topics. The first `partners` of each side translate each other.

    With a large `offset` all cosines are high, as E5's are.
    """
    rng = np.random.default_rng(seed)
    count = sources + targets - partners
    meanings = rng.normal(size=(40, 32))[rng.integers(40, size=count)] + rng.normal(size=(count, 32))
    own = meanings[:sources], np.concatenate([meanings[:partners], meanings[sources:]])
    first, second = (
        unit(side + noise * rng.normal(size=side.shape) + offset).astype(np.float32) for side in own
    )
    return [
        mining.Side(["text"] * len(side), exact_search(side, other, 4), exact_search(side, side, 5))
        for side, other in ((first, second), (second, first))
    ]


def true_count(mined, partners):
    return sum(match.source == match.target < partners for match in mined.matches)


@pytest.mark.parametrize("offset", [0, 4])
@pytest.mark.parametrize("partners", [25, 335, 500])
def test_the_pairs_are_precise_whatever_the_share_of_partners_and_the_cosines(partners, offset):
    mined = mining.at_precision(*collections(partners, offset=offset), 0.95)
    true = true_count(mined, partners)
    assert true >= 0.9 * len(mined.matches) and true >= 0.8 * partners
    assert mined.precision >= 0.95
    assert mined.precision == pytest.approx(true / len(mined.matches), abs=0.08)


@pytest.mark.parametrize("offset", [0, 4])
def test_a_small_collection_is_not_paired_off_with_a_large_one(offset):
    mined = mining.at_precision(*collections(25, sources=50, offset=offset), 0.95)
    assert true_count(mined, 25) == 25 >= 0.8 * len(mined.matches)


@pytest.mark.parametrize("seed", range(3))
def test_collections_without_translations_give_next_to_none(seed):
    assert len(mining.at_precision(*collections(0, seed=seed), 0.95).matches) <= 1


def test_a_lower_precision_takes_more_pairs_where_they_are_doubtful():
    sides = collections(100, noise=0.8)
    assert len(mining.at_precision(*sides, 0.3).matches) > len(mining.at_precision(*sides, 0.95).matches)


def test_a_given_margin_is_obeyed_and_its_precision_is_estimated():
    mined = mining.at_margin(*collections(25), 1.05)
    assert len(mined.matches) > 75
    assert mined.precision == pytest.approx(true_count(mined, 25) / len(mined.matches), abs=0.2)


@pytest.mark.parametrize(("sources", "targets", "found"), [(1, 1, 0), (1, 6, 1), (4, 5, 4)])
def test_a_few_texts_are_paired_without_an_estimate(sources, targets, found):
    mined = mining.at_precision(*collections(sources, sources, targets), 0.95)
    assert (true_count(mined, sources), len(mined.matches), mined.precision) == (found, found, None)


def test_margins_follow_their_definition_and_no_text_is_paired_twice():
    rng = np.random.default_rng(0)
    sources, targets = (unit(rng.standard_normal((count, 16), np.float32)) for count in (60, 50))
    cosines = sources @ targets.T
    means = np.sort(cosines, 1)[:, -4:].mean(1)[:, None] + np.sort(cosines, 0)[-4:].mean(0)
    found = margin.matches(exact_search(sources, targets, 4), exact_search(targets, sources, 4), 1.02)
    paired_sources, paired_targets, margins = map(list, zip(*found, strict=True))
    np.testing.assert_allclose(margins, (2 * cosines / means)[paired_sources, paired_targets], rtol=1e-5)
    assert margins == sorted(margins, reverse=True) and margins[-1] >= 1.02
    assert len(set(paired_sources)) == len(set(paired_targets)) == len(found) > 10


def test_mined_pairs_are_translations_that_training_reads(embedder, capsys):
    write_lines("a.txt", [*GERMAN[:12], GERMAN[5]])
    write_lines("b.txt", ENGLISH[:3:-1])
    pairs = glotfit.mine(embedder, "a.txt", "b.txt")
    expected = {(GERMAN[row], ENGLISH[row], row + 1, 16 - row) for row in range(4, 12)}
    found = [(row["source"], row["target"], row["source_line"], row["target_line"]) for row in pairs]
    assert set(found[:8]) == expected
    assert list(pairs[0]) == ["source", "target", "margin", "source_line", "target_line"]
    assert pairs == sorted(pairs, key=lambda pair: -pair["margin"])
    assert re.search(r"expected\s+precision\s+is\s+(0\.9\d|1\.00)", capsys.readouterr().err)

    for name in ("pairs.csv", "pairs.jsonl"):
        assert (
            main(["mine", str(embedder.path), "a.txt@de", "b.txt", "--target-lang", "en", "--out", name]) == 0
        )
        for task in ("translate", "embed"):
            check = glotfit.check(task, name)
            assert (check["rows"], check["langs"]) == (len(pairs), {"de-en": len(pairs)})
            assert (check["columns"]["source"], check["columns"]["target"]) == ("source", ["target"])
            assert "score" not in check["columns"]
    glotfit.mine(embedder, "a.txt", "b.txt", threshold=99, out="none.csv")
    assert Path("none.csv").read_text() == "source,target,margin,source_line,target_line\n"


@pytest.mark.slow
def test_an_onnx_export_mines_and_dedupes_as_its_run(embedder):
    export = glotfit.export(embedder, format="onnx", out="export")
    files = write_lines("a.en", ENGLISH), write_lines("a.de", GERMAN)

    def results(model, **options):
        return (
            sorted((row["source"], row["target"]) for row in glotfit.mine(model, *files, **options)),
            [row["group"] for row in glotfit.dedupe(model, list(files), **options)],
        )

    assert results(export) == results(embedder, precision="fp32")
    assert all(results(export))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("b.csv --out b.csv", "would be lost"),
        ("c.txt", "c.txt does not exist"),
        ("b.csv --threshold 1.1 --min-precision 0.9", "either --threshold or --min-precision"),
        ("b.csv --min-precision 95", "--min-precision cannot be"),
    ],
)
def test_refusals(embedder, capsys, arguments, message):
    write_lines("b.csv", ["text", "cat"])
    assert main(["mine", str(embedder.path), write_lines("a.txt", ENGLISH), *arguments.split()]) == 2
    assert message in capsys.readouterr().err
    assert Path("b.csv").read_text() == "text\ncat\n"
